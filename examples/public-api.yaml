# yaml-language-server: $schema=../schema/policy.schema.json
# An application that is open to the public, behind a load balancer.
listen: 0.0.0.0:8080
upstream: http://127.0.0.1:3000
admin:
  listen: 127.0.0.1:9090

identity:
  # The load balancer. Without this, all of its clients count as one.
  trusted_proxies: [10.0.0.0/8]

routes:
  - {name: health, path: /health, cost: 0}
  - {name: search, path: /search/**, cost: 5}
  - {name: login, path: /login, method: POST}

limits:
  per-address:
    rate: 10/s
    burst: 20
    by: ip
    overrides:
      # A partner's network.
      - {when: {ip: 198.51.100.0/24}, rate: 200/s}
  daily: {rate: 10000/day, by: ip, unless: {ip: 198.51.100.0/24}}
  logins: {rate: 5/15min, algorithm: sliding-log, by: ip, when: {route: login}}
  # Refuses nothing. Its metrics show what it would do.
  trial: {rate: 100/min, by: [ip, user_agent], shadow: true}
