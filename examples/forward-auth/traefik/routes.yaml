http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [tidegate]
      service: api

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000

  middlewares:
    tidegate:
      chain:
        middlewares: [tidegate-prepare, tidegate-ask, tidegate-tidy]

    # An empty value removes a header. With `trustForwardHeader`, a client's own copies would be believed.
    tidegate-prepare:
      headers:
        customRequestHeaders:
          X-Tidegate-Token: the-service-token
          X-Forwarded-Method: ""
          X-Forwarded-Uri: ""

    tidegate-ask:
      forwardAuth:
        address: http://127.0.0.1:8081/v1/auth/traefik
        # Behind a load balancer: make this true, and list the balancer both in the entry point's
        # `forwardedHeaders.trustedIPs` and in Tidegate's `identity.trusted_proxies`.
        # The balancer must then overwrite or remove X-Forwarded-Host.
        trustForwardHeader: false
        # These go to the API in place of the client's own, however spelt. Traefik cannot give the
        # rate headers to an allowed client, so the API may copy them to its answer.
        authResponseHeadersRegex: (?i)^((x-)?ratelimit|x.tidegate.)

    tidegate-tidy:
      headers:
        customRequestHeaders:
          X-Tidegate-Token: ""
