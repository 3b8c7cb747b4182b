upstream: api
database: demo.db
consumers: {docs: /limits}

# The sample clients run on this machine, and give their addresses in X-Forwarded-For.
identity:
  trusted_proxies: [127.0.0.1]

plans:
  free: {priority: 1}
  pro: {priority: 10}

# The sample API says how many of its workers are busy.
signals:
  api-load: {header: x-load, target: 80%}

routes:
  - {name: catalog, path: /catalog/**, cache: {ttl: 5s}}
  - {name: search, path: /search, cost: 2}
  - {name: login, path: /login}
  - {name: report, path: /report}

limits:
  # 10 at once, then one a second. A search spends 2.
  per-client: {rate: 60/min, burst: 10, by: ip, unless: {authenticated: true}}
  per-account:
    rate: 5/s
    by: account
    when: {authenticated: true}
    overrides:
      - {when: {plan: pro}, rate: 100/s}
  # A sixth try within a minute earns a block.
  logins: {rate: 5/min, algorithm: sliding-log, block: 10min, by: ip, when: {route: login}}
  # Held in a queue, and sent on at an even pace.
  reports: {rate: 3/s, algorithm: leaky-bucket, queue: 20, by: global, when: {route: report}}
  # Lowered while the API is busy.
  searches: {rate: 20/s, by: ip, adaptive: api-load, when: {route: search}}
  # Refuses nobody, and shows who a tighter limit would refuse.
  tighter: {rate: 5/s, by: account, shadow: true, when: {authenticated: true}}

quotas:
  # Tiny, so that they run out while you watch.
  calls:
    included: 15/day
    when: {authenticated: true}
    overrides:
      - {when: {plan: pro}, included: 50/day, then: bill, price: "0.002"}
