//! What the nodes hold: the steady one's memory, descriptors and threads, and everybody's slots and places.

use std::fs;
use std::time::Duration;

use serde_json::Value;
use tokio::time::sleep;

use crate::bounds::EXPORT_SLOTS;
use crate::fleet::{Fleet, NODES, STEADY};
use crate::now;
use crate::report::Check;
use crate::support::Tidegate;

/// Long enough for reservations and leases to lapse, and for idle connections to the upstream to close.
const COMING_TO_REST: Duration = Duration::from_secs(15);
/// Connections to the store and the database, and threads, that are made when they are first needed.
const MADE_ON_DEMAND: usize = 6;
const MEMORY_NOISE_KIB: usize = 2048;
const STREAM_SLOTS: usize = 500;

/// These are zero on a node at rest.
const GAUGES: [&str; 6] = [
    "tidegate_buffered_bytes",
    "tidegate_connections",
    "tidegate_waiting_requests",
    "tidegate_upstream_in_flight",
    "tidegate_upstream_queued",
    "tidegate_ledger_pending_records",
];

pub(crate) struct Resources {
    descriptors: usize,
    threads: usize,
    /// One for each second. Pages of the binary are left out.
    memory_kib: Vec<usize>,
}

impl Resources {
    pub(crate) async fn before_traffic(fleet: &Fleet) -> Self {
        let node = fleet.node(STEADY).await;
        Self { descriptors: descriptors(&node), threads: node.status("Threads"), memory_kib: Vec::new() }
    }

    pub(crate) async fn watch(&mut self, fleet: &Fleet, end: Duration) {
        while now() < end {
            self.memory_kib.push(fleet.node(STEADY).await.status("RssAnon"));
            if self.memory_kib.len().is_multiple_of(60) {
                eprintln!("== {:.0?}: {} KiB", now(), median(&self.memory_kib[self.memory_kib.len() - 60..]));
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    pub(crate) async fn checks(&self, fleet: &Fleet) -> Vec<Check> {
        sleep(COMING_TO_REST).await;
        let node = fleet.node(STEADY).await;
        let quarter =
            |index| median(self.memory_kib.chunks_exact(self.memory_kib.len() / 4).nth(index).unwrap());
        let flat = |name: &str, before: usize, after, noise| {
            Check::at_most(format!("{name} (from {before})"), after, before + noise)
        };
        let mut checks = vec![
            flat("KiB of memory, second quarter to last", quarter(1), quarter(3), MEMORY_NOISE_KIB),
            flat("Descriptors at rest", self.descriptors, descriptors(&node), MADE_ON_DEMAND),
            flat("Threads at rest", self.threads, node.status("Threads"), MADE_ON_DEMAND),
        ];
        for name in GAUGES {
            let mut sum = 0;
            for index in 0..NODES {
                sum += fleet.node(index).await.metric(name).await as usize;
            }
            checks.push(Check::at_most(format!("`{name}` at rest"), sum, 0));
        }
        for (limit, slots) in [("exports", EXPORT_SLOTS), ("streams", STREAM_SLOTS)] {
            let answer = fleet.manage(&format!("GET /v1/counters?limit={limit}"), &Value::Null).await;
            let free = answer["counters"][0]["remaining"].as_u64().unwrap() as usize;
            checks.push(Check::within(format!("Free slots of `{limit}` at rest"), free, slots..=slots));
        }
        checks
    }
}

fn descriptors(node: &Tidegate) -> usize {
    fs::read_dir(format!("/proc/{}/fd", node.id())).unwrap().count()
}

fn median(samples: &[usize]) -> usize {
    *samples.to_vec().select_nth_unstable(samples.len() / 2).1
}
