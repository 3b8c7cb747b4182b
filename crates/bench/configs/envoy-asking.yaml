{% macro endpoint(name) -%}
load_assignment:
  cluster_name: {{ name }}
  endpoints:
  - lb_endpoints:
    - endpoint:
        address:
          socket_address: {address: 127.0.0.1, port_value: {{ ports[name] }}}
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
          - name: limits
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
              domain: api
              # A call that timed out would let its request through unchecked, and cheaply.
              timeout: 5s
              failure_mode_deny: true
              rate_limit_service:
                transport_api_version: V3
                grpc_service: {envoy_grpc: {cluster_name: limitador}}
          - name: router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              dynamic_stats: false
              suppress_envoy_headers: true
          route_config:
            virtual_hosts:
            - name: api
              domains: ["*"]
              rate_limits:
              - actions: [{remote_address: {}}, {request_headers: {header_name: x-api-key, descriptor_key: key}}]
              routes:
              - {match: {prefix: /}, route: {cluster: upstream}}

  clusters:
  - name: upstream
    {{ endpoint("upstream")|indent(4) }}
  - name: limitador
    typed_extension_protocol_options:
      envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
        "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
        explicit_http_config: {http2_protocol_options: {}}
    {{ endpoint("limitador")|indent(4) }}
