//! Several processes on one real store.
//!
//! The testbed's calls block, so these tests keep their load on another thread.

mod faults;
mod leases;
mod load;
mod operating;
mod outages;
mod races;

use futures_util::future::join_all;

use self::load::{Load, Tally, rush};
use crate::support::{Message, Tidegate, Upstream, Wire, eventually};

/// For tests of exactness: a busy machine never looks like a failed store, and a real failure shows as 503.
const STRICT: &str = "timeout: 30s, on_store_failure: deny";

struct Fleet {
    nodes: Vec<Tidegate>,
    upstream: Upstream,
}

impl Fleet {
    /// Starts the nodes, and waits until they have counted each other.
    async fn start(size: usize, policy: &str) -> Self {
        let fleet = Self::launch(size, policy).await;
        fleet.all_report("tidegate_store_nodes", size as u64).await;
        fleet.all_report("tidegate_store_up", 1).await;
        fleet
    }

    async fn launch(size: usize, policy: &str) -> Self {
        let mut fleet = Self { nodes: Vec::new(), upstream: Upstream::start().await };
        fleet.nodes = join_all((0..size).map(|_| fleet.node(policy))).await;
        fleet
    }

    async fn node(&self, policy: &str) -> Tidegate {
        Tidegate::start(&self.complete(policy)).await
    }

    fn complete(&self, policy: &str) -> String {
        format!("{policy}\nadmin: {{listen: '127.0.0.1:0', token: {TOKEN}}}\nupstream: {}", self.upstream.url)
    }

    async fn all_report(&self, name: &str, value: u64) {
        for node in &self.nodes {
            eventually(&format!("{name} {value}"), async || node.metric(name).await == value).await;
        }
    }

    /// How many of `count` requests pass, sent one at a time to each node in turn.
    async fn burst(&self, count: usize, path: &str) -> usize {
        let mut tally = Tally::default();
        for node in self.nodes.iter().cycle().take(count) {
            tally.add(node.get(path).await.status());
        }
        tally.admitted()
    }
}

const TOKEN: &str = "a-token-for-the-fleet-tests";

async fn admin(node: &Tidegate, method_and_path: &str) -> Message {
    let request =
        format!("{method_and_path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
    Wire::connect(node.listener("admin", 0).await).await.exchange(request).await
}
