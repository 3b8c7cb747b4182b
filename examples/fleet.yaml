# yaml-language-server: $schema=../schema/policy.schema.json
# One file for every node of a fleet in several regions. Each node's environment says where it is.
listen: 0.0.0.0:8080
upstream: http://127.0.0.1:3000
admin:
  listen: 127.0.0.1:9090
region: ${REGION:-eu}

identity:
  trusted_proxies: [10.0.0.0/8]

store:
  url: ${REGIONAL_STORE:-redis://127.0.0.1:6379}
  secret: ${STORE_SECRET}
  nodes: 3
stores:
  world:
    url: ${WORLD_STORE:-redis://127.0.0.1:6380}
    secret: ${STORE_SECRET}
    timeout: 1s

limits:
  # Exact within a region.
  per-address:
    rate: 100/min
    grace: 10%
    overrides:
      - {when: {region: ap}, rate: 200/min}
  # Better refused than guessed at while the store is down.
  logins: {rate: 5/15min, algorithm: sliding-log, when: {path: /login}, on_store_failure: deny}
  # One total for all regions, decided on each node from leases.
  everyone: {rate: 50000/s, by: global, tolerance: 5%, store: world}
  # What one node can bear.
  this-node: {rate: 20000/s, by: global, store: local}
