{% macro bucket(limit) -%}
{max_tokens: {{ limit.burst }}, tokens_per_fill: {{ limit.per_minute }}, fill_interval: 60s}
{%- endmacro %}

{% macro local_rate_limit() -%}
"@type": type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit
stat_prefix: limits
filter_enabled: {default_value: {numerator: 100}}
filter_enforced: {default_value: {numerator: 100}}
max_dynamic_descriptors: 100000
{%- endmacro %}

stats_config:
  stats_matcher: {reject_all: true}

static_resources:
  listeners:
  - address:
      socket_address: {address: 127.0.0.1, port_value: {{ ports.envoy }}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: gateway
          generate_request_id: false
          use_remote_address: true
          xff_num_trusted_hops: 1
          http_filters:
          {% if routes %}
          - name: per-route
            typed_config:
              {{ local_rate_limit()|indent(14) }}
          {% endif %}
          - name: limits
            typed_config:
              {{ local_rate_limit()|indent(14) }}
              token_bucket: {{ bucket(limits.global) }}
              rate_limits:
              {% if not routes %}
              - actions: [{remote_address: {}}]
              {% endif %}
              - actions: [{request_headers: {header_name: x-api-key, descriptor_key: key}}]
              descriptors:
              {% if not routes %}
              - {entries: [{key: remote_address}], token_bucket: {{ bucket(limits.address) }}}
              {% endif %}
              - {entries: [{key: key}], token_bucket: {{ bucket(limits.key) }}}
          - name: router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
              suppress_envoy_headers: true
          route_config:
            virtual_hosts:
            - name: api
              domains: ["*"]
              {% if routes %}
              # A prefix tree: a plain list of routes is searched one by one.
              matcher:
                matcher_tree:
                  input:
                    name: path
                    typed_config:
                      "@type": type.googleapis.com/envoy.type.matcher.v3.HttpRequestHeaderMatchInput
                      header_name: ":path"
                  prefix_match_map:
                    map:
                      {% for route in range(routes) %}
                      /route-{{ route }}/:
                        action:
                          name: route
                          typed_config:
                            "@type": type.googleapis.com/envoy.config.route.v3.Route
                            match: {prefix: /}
                            route: {cluster: api}
                            typed_per_filter_config:
                              per-route:
                                {{ local_rate_limit()|indent(32) }}
                                token_bucket: {{ bucket(limits.address) }}
                                always_consume_default_token_bucket: false
                                rate_limits: [{actions: [{remote_address: {}}]}]
                                descriptors:
                                - {entries: [{key: remote_address}], token_bucket: {{ bucket(limits.address) }}}
                      {% endfor %}
              {% else %}
              routes:
              - {match: {prefix: /}, route: {cluster: api}}
              {% endif %}
      {% if protocol == "tls" %}
      transport_socket:
        name: tls
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.DownstreamTlsContext
          common_tls_context:
            tls_certificates:
            - {certificate_chain: {filename: cert.pem}, private_key: {filename: key.pem}}
      {% endif %}

  clusters:
  - name: api
    load_assignment:
      cluster_name: api
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {address: 127.0.0.1, port_value: {{ ports.upstream }}}
