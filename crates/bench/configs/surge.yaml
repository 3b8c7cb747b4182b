workers: 1
clients: {max_connections: {{ max_connections }}}
listen: 127.0.0.1:{{ ports.tidegate }}
admin: 127.0.0.1:{{ ports.admin }}
database: tidegate.db
plans: {free: {priority: 1}, pro: {priority: 10}}
routes:
  - {name: api, path: "/**", auth: required, cache: {{ "true" if cache else "false" }}}
upstream: api
upstreams:
  api:
    servers: ["http://127.0.0.1:{{ upstream_port }}"]
    {% if concurrency %}
    concurrency: {{ concurrency }}
    {% endif %}
