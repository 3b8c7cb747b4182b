# A first policy for one node, under systemd or in a container.
listen: 0.0.0.0:8080
upstream: http://127.0.0.1:3000
admin:
  listen: 127.0.0.1:9090
  token: ${TIDEGATE_ADMIN_TOKEN}
# The policy's own folder is read-only. The unit and the image both set this variable.
database: ${STATE_DIRECTORY}/tidegate.db
clients:
  drain_timeout: 25s
limits:
  per-address: 100/min
