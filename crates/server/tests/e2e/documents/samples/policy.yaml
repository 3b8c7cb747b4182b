listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000
service: {listen: 127.0.0.1:8081}
admin: {listen: 127.0.0.1:9090}
workers: 1

plans: {free: {}, pro: {}}
accounts:
  # The key is `the-key-of-the-pages`.
  reader: {plan: free, keys: ["sha256:a94cfffaeab87ee80ff83d1e515ee59f6ac83030063852f8691e6833dd6ae608"]}
signals:
  db: {target: 0.8}
limits:
  per-client: {rate: 10/min, adaptive: db}
  daily: {rate: 1000/day, by: "header:x-api-key"}
  pace: {rate: 10/min, by: account, overrides: [{when: {plan: pro}, rate: 20/min}]}
quotas:
  calls: 1000/month
