//! Envoy's `redis_proxy` in front of independent Redis servers.

use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::{Port, Redis, wait_until};

/// A proxy that routes each script by its first key.
#[derive(Debug)]
pub struct ShardingProxy {
    /// The servers behind the proxy.
    pub shards: [Redis; 3],
    process: Child,
    port: Port,
}

impl ShardingProxy {
    /// Starts the shards and the proxy. With `uses_hash_tags`, it hashes only the `{TAG}` of a key.
    pub fn start(uses_hash_tags: bool) -> Self {
        let (shards, port) = (std::array::from_fn(|_| Redis::start()), Port::reserve());
        let format_address = |port| format!("{{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}");
        let endpoints = shards
            .each_ref()
            .map(|shard| format!("{{endpoint: {{address: {}}}}}", format_address(shard.port())))
            .join(", ");
        let config = format!(
            "static_resources:
  listeners:
  - address: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.redis_proxy
        typed_config:
          '@type': type.googleapis.com/envoy.extensions.filters.network.redis_proxy.v3.RedisProxy
          stat_prefix: redis
          settings: {{op_timeout: 30s, enable_hashtagging: {uses_hash_tags}}}
          prefix_routes: {{catch_all_route: {{cluster: shards}}}}
  clusters:
  - name: shards
    connect_timeout: 30s
    lb_policy: MAGLEV
    load_assignment: {{cluster_name: shards, endpoints: [{{lb_endpoints: [{endpoints}]}}]}}",
            format_address(port.number())
        );
        let process = Command::new("envoy")
            .args(["--config-yaml", &config, "--concurrency", "1"])
            .args(["--disable-hot-restart", "--log-level", "error"])
            .stdin(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start envoy, which scripts/test installs: {error}"));
        let proxy = Self { shards, process, port };
        wait_until("envoy listens", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port.number())).is_ok()
        });
        proxy
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port.number())
    }
}

impl Drop for ShardingProxy {
    fn drop(&mut self) {
        // Both fail only if the process has already exited.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
