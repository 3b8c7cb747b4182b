# The policy for the proxies in this folder:  tidegate serve -c tidegate.yaml
# Each of them listens on 127.0.0.1:8080, asks this service, and sends what is allowed to 127.0.0.1:3000.

service:
  listen: 127.0.0.1:8081
  # Needed on any other address. Give the proxy the same value, in place of `the-service-token`.
  # token: "${TIDEGATE_SERVICE_TOKEN}"

limits:
  per-client: {rate: 100/min, by: ip}
  logins: {rate: 5/15min, by: ip, when: {method: POST, path: /login}}
