http:
  routers:
    api: {rule: "PathPrefix(`/`)", service: api}
  services:
    api:
      loadBalancer:
        servers: [{url: "http://127.0.0.1:3000"}]
