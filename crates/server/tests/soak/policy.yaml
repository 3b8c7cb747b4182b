# Words in capitals are filled in for each node. Those that end in _TURN change with each reload.
listen: GATEWAY
service: {listen: SERVICE}
admin: {listen: ADMIN, token: TOKEN}
store: {url: "STORE", timeout: 2s, nodes: 3}
database: DATABASE
access_log: LOG_TURN
identity: {trusted_proxies: [127.0.0.1/32]}
clients: {max_connections: 400, max_buffered_bytes: 16MiB}
cache: {size: 1MiB}
upstream: api
upstreams:
  api: {servers: "UPSTREAM", response_timeout: 3s, stream_timeout: 3s, connect_timeout: SECONDS_TURN}
  narrow:
    servers: "UPSTREAM"
    concurrency: 2
    queue: {size: 5, wait: 1s}
    response_timeout: 3s
    connect_timeout: SECONDS_TURN
  greedy: {servers: "UPSTREAM", connect_timeout: SECONDS_TURN}
plans: {free: {priority: 1}, pro: {priority: 10}}
routes:
  - {name: open, path: /open/**, auth: optional}
  - {name: greedy, path: /greedy/**, auth: optional, upstream: greedy}
  - {name: catalog, path: /catalog/**, cache: {ttl: SECONDS_TURN, stale_while_revalidate: 2s, stale_if_error: 5s}}
  - {name: queued, path: /queued, upstream: narrow}
limits: GREEDY_LIMITS
  NAME_TURN: {rate: 1000/s, by: account, when: {authenticated: true}}
  strangers: {rate: 5/s, algorithm: sliding-log, by: ip, when: {path: /open/stranger}}
  exact: {rate: 3/s, by: global, on_store_failure: deny, when: {path: /open/exact}}
  divided: {rate: 3/s, by: global, when: {path: /open/divided}}
  tolerant: {rate: 480/min, burst: 200, tolerance: 10%, by: global, when: {path: /open/tolerant}}
  held: {rate: 2/s, algorithm: leaky-bucket, by: global, when: {path: /open/held}}
  exports: {concurrent: 3, by: global, when: {path: /open/export}}
  streams: {concurrent: 500, by: global, when: {path: [/chat, /socket]}}
  pace: {rate: 100000/s, by: account, when: {path: /chat}, cost: {estimate: 50, from: "json:tokens"}}
quotas:
  calls:
    included: 300/month
    overrides: [{when: {plan: pro}, then: bill, price: "0.002"}]
  tokens: {included: unlimited, when: {path: /chat}, cost: {estimate: 50, from: "json:tokens"}}
