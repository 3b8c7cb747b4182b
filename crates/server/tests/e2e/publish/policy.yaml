consumers:
  docs: /limits
  title: Weather API limits
  currency: USD
  base_url: https://api.example.com
plans:
  free: {scopes: [read]}
  pro: {scopes: [read, write]}
routes:
  - {name: hidden-route, path: /hidden/**, private: true}
  - {name: edit, path: "/stations/{id}", method: [PUT, DELETE], scopes: [write]}
  - {name: search, path: /search/**, auth: required, cost: 5}
  - {name: rest, path: /**, auth: none}
limits:
  anonymous: {rate: 3/hour, unless: {authenticated: true}}
  calls:
    rate: 2/hour
    by: account
    if_missing: skip
    overrides:
      - {when: {account: hidden-account}, rate: 7771/s}
      - {when: {"header:x-hidden": hidden-value}, rate: 7772/s}
      - {when: {ip: 10.77.7.0/24}, rate: 7773/s}
      - {when: {plan: pro}, rate: 500/hour, burst: 1000}
  exports: {concurrent: 3, by: account, when: {path: /exports/**, plan: pro}}
  hidden-limit: {rate: 1/hour, private: true, when: {path: /scrape}}
  hidden-shadow: {rate: 7774/s, shadow: true}
  hidden-by-route: {rate: 7775/s, when: {route: hidden-route}}
  hidden-by-path: {rate: 7776/s, when: {path: /hidden/export}}
quotas:
  hidden-quota: {included: 7777/year, private: true}
  included:
    included: 1000/month
    timezone: Europe/Berlin
    overrides: [{when: {plan: pro}, included: 1/year, then: bill, price: "0.002", cap: 1000}]
