routes:
  - {name: search, path: /search, cost: 5}

limits:
  per-client: {rate: 12/hour, by: ip}
