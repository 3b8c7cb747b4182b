limits:
  per-client: 1/min
