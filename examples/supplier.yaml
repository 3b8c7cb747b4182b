# yaml-language-server: $schema=../schema/policy.schema.json
# Keeps five nodes together under a supplier's 20 calls a second. Each runs this file beside a service,
# which calls http://127.0.0.1:8080 in place of the supplier.
listen: 127.0.0.1:8080
upstream: supplier

upstreams:
  supplier:
    servers: https://api.supplier.example/v2
    withhold: [address, identity]
    set_headers: {Authorization: "Bearer ${SUPPLIER_TOKEN}"}

store:
  url: ${STORE_URL:-redis://127.0.0.1:6379}
  secret: ${STORE_SECRET}
  timeout: 2s
  # Without the store the nodes have no common schedule, so callers get 503.
  on_store_failure: deny

limits:
  # Under 20, since calls that leave evenly do not arrive evenly. A call waits for at most 10 seconds.
  contract: {rate: 18/s, algorithm: leaky-bucket, queue: 180, by: global}
