# yaml-language-server: $schema=../schema/policy.schema.json
# An API that is sold by the call. Free keys may only read, and stop at 1,000 calls an hour unless they
# have bought credits. Pro keys are billed for what they use beyond their monthly allowance.
listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000
admin: {listen: 127.0.0.1:9090, token: "${TIDEGATE_ADMIN_TOKEN}"}

plans:
  free: {priority: 1, scopes: [read]}
  pro: {priority: 10, scopes: [read, write]}

routes:
  - {name: health, path: /health, auth: none, cost: 0}
  - {name: write, method: [POST, PUT, PATCH, DELETE], scopes: [write]}
  - {name: search, path: /search/**, scopes: [read], cost: 5}
  - {name: read, path: /**, scopes: [read]}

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
    purchase_url: https://example.com/credits
    unless: {route: health}
    overrides:
      - {when: {plan: pro}, included: 100000/month, then: bill, price: "0.002", cap: 1000000}

# Tells your billing system when an account has used 80% and 100% of its allowance.
webhook:
  url: http://127.0.0.1:4000/tidegate
  secret: ${WEBHOOK_SECRET}
