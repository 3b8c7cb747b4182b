{% macro bucket(limit) -%}
rate: {{ limit.per_minute }}/min, burst: {{ limit.burst }}
{%- endmacro %}
{% macro other_algorithm(tight) -%}
{# A leaky bucket that is any slower would hold the load back. #}
{% if algorithm == "leaky-bucket" %}{{ "rate: 1/12h, queue: 0" if tight else "rate: 1000000/s, queue: 10000" }}
{%- else %}rate: {{ 1 if tight else 1000000000 }}/12h{% endif %}, algorithm: {{ algorithm }}
{%- endmacro %}
{% macro leasable(limit) -%}
{# A tolerance is a share of the count as well as of the burst. #}
{% if tolerance %}rate: {{ limit.burst }}/12h, tolerance: 5%
{%- elif algorithm and algorithm != "token-bucket" %}{{ other_algorithm(limit.burst == 1) }}
{%- else %}{{ bucket(limit) }}{% endif %}
{%- endmacro %}
workers: {{ workers }}
clients: {max_connections: {{ max_connections }}, idle_timeout: 75s}
{% if ports.valkey %}
store: redis://127.0.0.1:{{ ports.valkey }}
{% elif max_counters %}
store: {max_counters: {{ max_counters }}}
{% endif %}
{% set metered = feature in ["sqlite", "postgres", "jwt"] %}
{% if metered or feature == "sketch" %}
admin: 127.0.0.1:{{ ports.admin }}
{% endif %}
{% if metered %}
database: {{ database }}
plans: {free: {}, pro: {}}
quotas:
  calls: {included: 1000000000/month}
{% elif feature == "access_log" %}
access_log: access.log
{% elif feature == "cache" %}
routes:
  - {name: cached, path: "/**", cache: true}
{% endif %}
identity:
  trusted_proxies: [{{ "127.0.0.1" if api == "proxy" }}]
  {% if feature == "jwt" %}
  jwt: {jwks: jwks.json, issuer: "https://id.example.com", audience: api}
  {% endif %}

{% if api == "proxy" %}
listen:
  address: 127.0.0.1:{{ ports.tidegate }}
  {% if protocol == "tls" %}
  tls: {cert: cert.pem, key: key.pem}
  {% endif %}
{% if feature in ["fixed_pool", "adaptive_pool"] %}
upstream: api
upstreams:
  api:
    servers: ["http://127.0.0.1:{{ ports.upstream }}"]
    {% if tight_feature %}
    concurrency: {{ 2 if feature == "fixed_pool" else "{min: 1, max: 2}" }}
    queue: 0
    {% else %}
    concurrency: {{ 1000 if feature == "fixed_pool" else "adaptive" }}
    {% endif %}
{% else %}
upstream: http://127.0.0.1:{{ ports.upstream }}
{% endif %}
{% else %}
service:
  listen: 127.0.0.1:{{ ports.tidegate }}
{% endif %}

{% if api == "grpc" and routes %}
  envoy_configs: [ratelimit.yaml]
{% else %}
{% if routes %}
routes:
  {% for route in range(routes) %}
  - {name: route-{{ route }}, path: "/route-{{ route }}/**"}
  {% endfor %}
{% endif %}

limits:
  {% for route in range(routes) %}
  route-{{ route }}: { {{ leasable(limits.address) }}, by: ip, when: {route: route-{{ route }}} }
  {% else %}
  address: { {{ leasable(limits.address) }}, by: ip }
  {% endfor %}
  {% if limit_count == 3 %}
  key: { {{ leasable(limits.key) }}, by: "{{ 'account' if feature == 'jwt' else 'header:x-api-key' if api in ['proxy', 'forward_auth'] else 'attr:key' }}" }
  global: { {{ leasable(limits.global) }}, by: global }
  {% endif %}
  {% if feature == "concurrent" %}
  slots: { {{ "concurrent: 1, by: global" if tight_feature else "concurrent: 1000, by: ip" }} }
  {% elif feature == "settled" %}
  {# Each answer costs 2. #}
  units:
    rate: {{ "2/hour" if tight_feature else "60/min" }}
    burst: {{ 2 if tight_feature else 10000000 }}
    cost: {estimate: 1, from: "header:content-length"}
  {% endif %}
{% endif %}
