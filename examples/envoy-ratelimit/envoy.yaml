# From this folder:  envoy -c envoy.yaml
# It listens on 127.0.0.1:8080, asks Tidegate on 8081, and sends what is allowed to 127.0.0.1:3000.

static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: api
                # Without this, a client could choose its own `remote_address`.
                use_remote_address: true
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /chat}
                          route: {cluster: api}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": &per_route type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                              rate_limits:
                                - actions: [{remote_address: {}}]
                                # An earlier filter should set x-team from a verified credential.
                                - actions: &team [{request_headers: {header_name: x-team, descriptor_key: team}}]
                                  hits_addend: {number: 0}
                                - actions: *team
                                  hits_addend: {format: "%RESP(x-tokens-used)%"}
                                  apply_on_stream_done: true
                        - match: {prefix: /exports}
                          route: {cluster: api}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": *per_route
                              rate_limits:
                                - actions: [{generic_key: {descriptor_value: exports}}, {remote_address: {}}]
                        - match: {prefix: /}
                          route: {cluster: api}
                          typed_per_filter_config:
                            envoy.filters.http.ratelimit:
                              "@type": *per_route
                              rate_limits:
                                - actions: [{remote_address: {}}]
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: shop
                      # By default Envoy waits 20 ms, and then lets the request through.
                      timeout: 1s
                      failure_mode_deny: true
                      status_on_error: {code: ServiceUnavailable}
                      # Envoy labels a rejection's body text/plain unless the type is set here.
                      response_headers_to_add:
                        - header: {key: content-type, value: application/problem+json}
                          append_action: OVERWRITE_IF_EXISTS_OR_ADD
                      # Leave enable_x_ratelimit_headers off: Tidegate sends the rate headers.
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: tidegate}
                          initial_metadata: [{key: x-tidegate-token, value: the-service-token}]
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: tidegate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: tidegate
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
    - name: api
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
