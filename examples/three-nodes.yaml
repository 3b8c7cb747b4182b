# yaml-language-server: $schema=../schema/policy.schema.json
# A paid API on three nodes, which all run this file. Valkey shares their limits, and PostgreSQL their accounts and usage.
listen: 0.0.0.0:8080
upstream: http://127.0.0.1:3000
admin: {listen: 127.0.0.1:9090, token: "${TIDEGATE_ADMIN_TOKEN}"}

store:
  url: ${STORE_URL:-redis://127.0.0.1:6379}
  secret: ${STORE_SECRET}
  # Gives each node its share if the store is down as they start.
  nodes: 3
database: ${DATABASE_URL:-postgres://tidegate@127.0.0.1/tidegate}

identity:
  # The load balancer. Without this, all strangers count as one.
  trusted_proxies: [10.0.0.0/8]

plans:
  free: {priority: 1}
  pro: {priority: 10}

limits:
  strangers: {rate: 60/min, by: ip, unless: {authenticated: true}}
  pace:
    rate: 10/s
    burst: 20
    by: account
    when: {authenticated: true}
    overrides:
      - {when: {plan: pro}, rate: 500/s, burst: 1000}

quotas:
  calls:
    included: 1000/hour
    overrides:
      - {when: {plan: pro}, included: 100000/month, then: bill, price: "0.002", cap: 1000000}
