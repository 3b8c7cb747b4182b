//! A primary and a replica under a Sentinel.

use crate::{Port, Redis, wait_until};

/// Two servers and the Sentinel that picks their primary.
#[derive(Debug)]
pub struct Sentinel {
    /// The primary at the start, then the replica.
    pub servers: [Redis; 2],
    sentinel: Redis,
}

impl Sentinel {
    /// The name under which the primary is watched.
    pub const MASTER: &str = "mymaster";

    /// Starts all three, and waits until the replica could take over.
    pub fn start() -> Self {
        let primary = Redis::start();
        let (name, port) = (Self::MASTER, primary.port());
        let replica = Redis::configured(&format!("replicaof 127.0.0.1 {port}"));
        wait_until("the replica is in step", || replica.info("master_link_status").as_deref() == Some("up"));
        let watch = format!(
            "sentinel monitor {name} 127.0.0.1 {port} 1\nsentinel down-after-milliseconds {name} 1000\n\
             sentinel failover-timeout {name} 3000"
        );
        let sentinel = Redis::launch("redis-sentinel", Port::reserve(), &watch);
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<Vec<String>> = sentinel.query(&["SENTINEL", "REPLICAS", name]);
            replicas.concat().windows(2).any(|field| field == ["master-link-status", "ok"])
        });
        Self { servers: [primary, replica], sentinel }
    }

    /// The Sentinel's URL.
    pub fn url(&self) -> String {
        self.sentinel.url()
    }

    /// The server that the Sentinel now names as the primary.
    pub fn primary(&self) -> &Redis {
        let (_, port): (String, u16) =
            self.sentinel.query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", Self::MASTER]);
        self.servers.iter().find(|server| server.port() == port).expect("one of the two servers")
    }

    /// Orders a failover and waits for it. The old primary takes writes for some seconds more.
    pub fn fail_over(&self) {
        let old = self.primary().port();
        wait_until("the sentinel starts a failover", || {
            self.sentinel.try_query::<()>(&["SENTINEL", "FAILOVER", Self::MASTER]).is_ok()
        });
        self.wait_for_successor(old);
    }

    /// Kills the primary, and waits until the Sentinel has noticed and promoted the replica.
    pub fn kill_primary(&mut self) {
        let old = self.primary().port();
        self.servers.iter_mut().filter(|server| server.port() == old).for_each(Redis::kill);
        self.wait_for_successor(old);
    }

    fn wait_for_successor(&self, old: u16) {
        wait_until("the replica is promoted", || self.primary().port() != old);
    }
}
