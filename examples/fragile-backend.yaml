# yaml-language-server: $schema=../schema/policy.schema.json
# A server that can take only 20 requests a second. Peaks wait in a queue for up to 5 seconds.
listen: 127.0.0.1:8080
upstream: http://127.0.0.1:3000

limits:
  pace: {rate: 20/s, algorithm: leaky-bucket, queue: 100, by: global}
  # Keeps one client from filling the queue.
  share: {rate: 5/s, burst: 25, by: ip}
