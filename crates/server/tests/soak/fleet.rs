//! The nodes.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;
use tidegate_testbed::Port;
use tokio::process::Command;
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::sleep;

use crate::faults::Surroundings;
use crate::now;
use crate::report::Check;
use crate::support::greedy::GREEDY_LIMITS;
use crate::support::{Tidegate, Wire, eventually};

pub(crate) const NODES: usize = 3;
/// This one is never restarted, so that a leak has time to show.
pub(crate) const STEADY: usize = 0;
const TOKEN: &str = "a-token-for-the-soak";

/// Where a node listens, before and after a restart.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Doors {
    pub(crate) gateway: SocketAddr,
    pub(crate) service: SocketAddr,
    admin: SocketAddr,
}

pub(crate) fn address(port: &Port) -> SocketAddr {
    ([127, 0, 0, 1], port.number()).into()
}

pub(crate) struct Fleet {
    binary: PathBuf,
    /// With what all nodes share filled in.
    policy: String,
    ports: [[Port; 3]; NODES],
    nodes: Vec<RwLock<Tidegate>>,
}

impl Fleet {
    pub(crate) async fn start(binary: PathBuf, surroundings: &Surroundings) -> Self {
        let policy = include_str!("policy.yaml").replace("GREEDY_LIMITS", GREEDY_LIMITS);
        let policy = surroundings.fill_in(&policy).replace("TOKEN", TOKEN);
        let ports = [(); NODES].map(|()| [(); 3].map(|()| Port::reserve()));
        let mut fleet = Self { binary, policy, ports, nodes: Vec::new() };
        for index in 0..NODES {
            let node = fleet.launch(index).await;
            fleet.nodes.push(RwLock::new(node));
        }
        fleet.until_well().await;
        fleet
    }

    pub(crate) fn doors(&self) -> [Doors; NODES] {
        let addresses = self.ports.each_ref().map(|ports| ports.each_ref().map(address));
        addresses.map(|[gateway, service, admin]| Doors { gateway, service, admin })
    }

    pub(crate) async fn node(&self, index: usize) -> RwLockReadGuard<'_, Tidegate> {
        self.nodes[index].read().await
    }

    /// Each turn has a new limit, other pools, another cache lifetime and another access log.
    fn policy(&self, index: usize, turn: usize) -> String {
        let Doors { gateway, service, admin } = self.doors()[index];
        let words = [
            ("GATEWAY", gateway.to_string()),
            ("SERVICE", service.to_string()),
            ("ADMIN", admin.to_string()),
            ("NAME_TURN", format!("limit-{turn}")),
            ("SECONDS_TURN", format!("{}s", 1 + turn / 2 % 2)),
            ("LOG_TURN", ["a.log", "b.log", "'off'"][turn % 3].to_owned()),
        ];
        words.iter().fold(self.policy.clone(), |policy, (word, value)| policy.replace(word, value))
    }

    async fn launch(&self, index: usize) -> Tidegate {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("policy.yaml"), Tidegate::complete(&self.policy(index, 0))).unwrap();
        Tidegate::launch(folder, Command::new(&self.binary).args(["serve", "-c", "policy.yaml"])).await
    }

    /// Ends a node with a signal such as `TERM`, and starts another in its place.
    pub(crate) async fn restart(&self, index: usize, signal: &str) {
        let mut node = self.nodes[index].write().await;
        assert!(end(&mut node, signal).await, "node {index} did not end in order");
        *node = self.launch(index).await;
    }

    /// Waits until every node has its store, its database and its upstream.
    pub(crate) async fn until_well(&self) {
        let signs = [
            ("tidegate_store_up", &[][..], 1),
            ("tidegate_store_nodes", &[], NODES as u64),
            ("tidegate_ledger_up", &[], 1),
            ("tidegate_upstream_breaker_state", &["pool=\"api\"", "state=\"closed\""], 1),
        ];
        for index in 0..NODES {
            for (name, labels, wanted) in signs {
                let holds = async || {
                    sleep(Duration::from_millis(50)).await;
                    self.node(index).await.metric_with(name, labels).await == wanted
                };
                eventually(&format!("{name} to be {wanted} on node {index}"), holds).await;
            }
        }
    }

    /// Reloads whatever else is going on, now and then after a policy with a mistake. Returns how often.
    pub(crate) async fn keep_reloading(&self, mut rng: Rng, end: Duration) -> usize {
        let mut turn = 0;
        while now() < end {
            turn += 1;
            let index = if rng.bool() { STEADY } else { rng.usize(..NODES) };
            let node = self.node(index).await;
            if rng.u8(..5) == 0 {
                let failures = node.log_lines("kept the running policy").len();
                fs::write(node.policy_path(), "limits: {mistaken: often}").unwrap();
                node.logs_times("kept the running policy", failures + 1).await;
            }
            node.reload(&self.policy(index, turn)).await;
            drop(node);
            sleep(Duration::from_millis(rng.u64(1000..6000))).await;
        }
        turn
    }

    /// Calls the steady node's admin API, and again while it answers 503.
    pub(crate) async fn manage(&self, line: &str, body: &Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (method, path) = line.split_once(' ').unwrap();
        let request = format!(
            "{method} {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut answer = Value::Null;
        eventually(line, async || {
            let mut wire = Wire::connect(self.doors()[STEADY].admin).await;
            wire.send(&request).await;
            let (status, text) = (wire.head().await.status(), wire.rest().await);
            assert!(status / 100 == 2 || status == 503, "{line}: {status} {text}");
            answer = serde_json::from_str(&text).unwrap();
            status != 503
        })
        .await;
        answer
    }

    pub(crate) async fn stop(self) -> Check {
        let mut failures = 0;
        for node in self.nodes {
            failures += usize::from(!end(&mut node.into_inner(), "TERM").await);
        }
        Check::at_most("Nodes that panicked or did not stop in order", failures, 0)
    }
}

/// Whether the node lived and ended as it should.
async fn end(node: &mut Tidegate, signal: &str) -> bool {
    node.signal(signal).await;
    let is_in_order = node.exit_code().await == (signal != "KILL").then_some(0);
    is_in_order && ["panicked", "cutting off"].iter().all(|text| node.log_lines(text).is_empty())
}
