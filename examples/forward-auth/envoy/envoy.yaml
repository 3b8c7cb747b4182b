# From this folder:  envoy -c envoy.yaml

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
                # Appends the client's address to X-Forwarded-For. Without it, a client could choose its own.
                use_remote_address: true
                # Many servers would read a client's X_Tidegate_Account as X-Tidegate-Account.
                common_http_protocol_options: {headers_with_underscores_action: DROP_HEADER}
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - {match: {prefix: /}, route: {cluster: api}}
                http_filters:
                  # Only Tidegate says who is calling.
                  - name: envoy.filters.http.header_mutation
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation
                      mutations:
                        request_mutations:
                          - remove: x-tidegate-account
                          - remove: x-tidegate-plan
                          - remove: x-tidegate-key
                          - remove: x-tidegate-user
                          - remove: x-tidegate-app
                          - remove: x-tidegate-scopes
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      # Envoy takes Tidegate's own 503 for an error too.
                      status_on_error: {code: ServiceUnavailable}
                      allowed_headers:
                        patterns: [{safe_regex: {regex: ".*"}}]
                      http_service:
                        server_uri: {uri: "http://tidegate", cluster: tidegate, timeout: 1s}
                        path_prefix: /v1/auth/envoy
                        authorization_request:
                          headers_to_add: [{key: x-tidegate-token, value: the-service-token}]
                        authorization_response:
                          allowed_upstream_headers:
                            patterns: [{prefix: x-tidegate-}]
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: x-ratelimit-
                              - prefix: ratelimit
                              - exact: access-control-expose-headers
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
