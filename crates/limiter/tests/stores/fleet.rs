//! A store, and several limiters on it that stand for a fleet's nodes.

use std::cell::Cell;
use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use http::HeaderMap;
use tidegate::{Clock, Decision, Limiter, Policy, Request, VirtualClock};
use tidegate_testbed::{Cluster, Redis, ShardingProxy, wait_until};

const NODES: usize = 3;

pub(crate) struct Store {
    servers: Servers,
    /// Each fleet gets a prefix of its own.
    fleets: Cell<usize>,
}

enum Servers {
    None,
    One(Redis),
    Cluster(Box<Cluster>),
    Proxy(Box<ShardingProxy>),
}

impl Store {
    pub(crate) fn memory() -> Self {
        Self::on(Servers::None)
    }

    pub(crate) fn redis() -> Self {
        Self::on(Servers::One(Redis::start()))
    }

    pub(crate) fn valkey() -> Self {
        Self::on(Servers::One(Redis::valkey()))
    }

    pub(crate) fn cluster() -> Self {
        Self::on(Servers::Cluster(Box::new(Cluster::start())))
    }

    pub(crate) fn sharding_proxy(uses_hash_tags: bool) -> Self {
        Self::on(Servers::Proxy(Box::new(ShardingProxy::start(uses_hash_tags))))
    }

    fn on(servers: Servers) -> Self {
        Self { servers, fleets: Cell::new(0) }
    }

    pub(crate) fn servers(&self) -> &[Redis] {
        match &self.servers {
            Servers::None => &[],
            Servers::One(server) => std::slice::from_ref(server),
            Servers::Cluster(cluster) => &cluster.nodes,
            Servers::Proxy(proxy) => &proxy.shards,
        }
    }

    /// `None` in memory.
    pub(crate) fn url(&self) -> Option<String> {
        match &self.servers {
            Servers::Proxy(proxy) => Some(proxy.url()),
            _ => self.servers().first().map(Redis::url),
        }
    }

    /// Nodes with fresh counters. In memory they are clones of one limiter.
    pub(crate) fn fleet(&self, policy: &str) -> Fleet {
        let number = self.fleets.replace(self.fleets.get() + 1);
        // Under `deny`, a fault of the store cannot pass for the right answer.
        let section = self.url().map_or("store: memory".to_owned(), |url| {
            format!("store: {{url: '{url}', prefix: test{number}, timeout: 30s, on_store_failure: deny}}")
        });
        let mut fleet = Fleet { nodes: Vec::new(), clock: VirtualClock::new(), section, turn: Cell::new(0) };
        fleet.nodes = match self.servers {
            Servers::None => vec![fleet.node(policy, &fleet.clock); NODES],
            _ => (0..NODES).map(|_| fleet.node(policy, &fleet.clock)).collect(),
        };
        fleet
    }

    /// Every key has a prefix, a version and an expiry, and none shows whom it counts.
    pub(crate) fn assert_keys_are_tidy(&self) {
        for server in self.servers() {
            for key in server.keys() {
                let name = String::from_utf8_lossy(&key);
                assert!(name.starts_with("test") && name.split(':').nth(1) == Some("1"), "{name}");
                assert!(!name.contains("192.0.2.") && !name.contains("acme"), "{name}");
                assert_ne!(server.query::<i64>(&[&b"PTTL"[..], &key]), -1, "{name} never expires");
            }
        }
    }
}

pub(crate) struct Fleet {
    pub(crate) nodes: Vec<Limiter>,
    pub(crate) clock: VirtualClock,
    section: String,
    turn: Cell<usize>,
}

impl Fleet {
    /// `node_count` nodes under `on_store_failure: local`, once each has counted the others.
    pub(crate) fn with_fallback(url: &str, node_count: usize, policy: &str) -> Self {
        let section = format!("store: {{url: '{url}', timeout: 30s}}");
        let mut fleet = Self { nodes: Vec::new(), clock: VirtualClock::new(), section, turn: Cell::new(0) };
        fleet.nodes = (0..node_count).map(|_| fleet.node(policy, &fleet.clock)).collect();
        fleet.wait_for_store(true);
        let has_counted = |node: &Limiter| node.stats().stores[0].nodes == node_count as u64;
        wait_until("the nodes have counted each other", || fleet.nodes.iter().all(has_counted));
        fleet
    }

    pub(crate) fn wait_for_store(&self, is_up: bool) {
        let has_state = |node: &Limiter| node.stats().stores[0].is_up == is_up;
        wait_until(&format!("is_up is {is_up} on every node"), || self.nodes.iter().all(has_state));
    }

    pub(crate) fn policy(&self, policy: &str) -> Policy {
        Policy::from_yaml(&format!("{}\n{policy}", self.section)).unwrap()
    }

    /// Another node on the same store.
    pub(crate) fn node(&self, policy: &str, clock: impl Into<Clock>) -> Limiter {
        Limiter::with_clock(self.policy(policy), clock).unwrap()
    }

    pub(crate) fn reload(&mut self, policy: &str) {
        self.nodes = self.nodes.iter().map(|node| node.with_policy(self.policy(policy)).unwrap()).collect();
    }

    pub(crate) fn advance(&self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }

    pub(crate) fn set_time(&self, time: &str) {
        self.clock.set(time.parse::<jiff::Timestamp>().unwrap().try_into().unwrap());
    }

    /// Asks the next node in turn.
    pub(crate) async fn send(&self, target: &str) -> Decision {
        ask(&self.nodes[self.turn.replace(self.turn.get() + 1) % self.nodes.len()], target).await
    }

    pub(crate) async fn passes(&self, target: &str) -> bool {
        self.send(target).await.is_allowed()
    }

    /// The wait that a refusal names, in milliseconds.
    pub(crate) async fn wait(&self, target: &str) -> Option<u128> {
        let decision = self.send(target).await;
        assert!(!decision.is_allowed(), "{target} passed");
        decision.retry_after().map(|wait| wait.as_millis())
    }

    /// How many of 30 requests pass, one after another.
    pub(crate) async fn burst(&self, target: &str) -> usize {
        let mut decisions = Vec::new();
        for _ in 0..30 {
            decisions.push(self.send(target).await);
        }
        passed(&decisions)
    }

    /// How many of `count` requests pass, sent to all the nodes at once.
    pub(crate) async fn rush(&self, count: usize, target: &str) -> usize {
        passed(&join_all((0..count).map(|_| self.send(target))).await)
    }
}

/// The query's `cost` is the caller's cost, and its `peer` the last number of the caller's address.
pub(crate) async fn ask(node: &Limiter, target: &str) -> Decision {
    let number =
        |name| target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.parse::<u64>().ok());
    let headers = HeaderMap::new();
    let peer = IpAddr::from([192, 0, 2, number("peer=").unwrap_or(1) as u8]);
    let request = Request::of("GET", target, &headers).peer(peer);
    let decision = node.decide(&number("cost=").map_or(request, |cost| request.cost(cost))).await;
    assert!(decision.refusal().is_none_or(|refusal| refusal.status() == 429), "the store failed");
    decision
}

pub(crate) fn remaining(decision: &Decision) -> Vec<u64> {
    decision.limits().map(|limit| limit.remaining).collect()
}

/// Decisions are counted together, since a held one that is dropped may give its place back.
fn passed(decisions: &[Decision]) -> usize {
    decisions.iter().filter(|decision| decision.is_allowed()).count()
}
