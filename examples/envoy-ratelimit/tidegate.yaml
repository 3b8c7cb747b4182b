# The policy for envoy.yaml in this folder:  tidegate serve -c tidegate.yaml

service:
  listen: 127.0.0.1:8081
  # Files in envoyproxy/ratelimit's own format, or folders of them.
  envoy_configs: [ratelimit]

limits:
  per-client: {rate: 100/min, by: ip, when: {domain: shop}}
  # Envoy only looks before the request, and reports the real cost after the response.
  tokens: {rate: 1000/hour, by: "attr:team", overdraw: true, if_missing: skip}
