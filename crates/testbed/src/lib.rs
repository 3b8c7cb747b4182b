//! Real stores for tests: each runs on loopback in a temporary folder and is killed when dropped.
//!
//! Every call blocks, and panics if it cannot do its job, so a missing program fails the test.

mod cluster;
mod fault_proxy;
mod fuzz;
mod pooler;
mod port;
mod postgres;
mod relay;
mod secured;
mod sentinel;
mod server;
mod sharding_proxy;

use std::thread::sleep;
use std::time::{Duration, Instant};

pub use cluster::{Cluster, Move};
pub use fault_proxy::{FaultProxy, Loss};
pub use fuzz::{fuzz, fuzz_text};
pub use pooler::Pooler;
pub use port::Port;
pub use postgres::Postgres;
pub use relay::Relay;
pub use secured::Secured;
pub use sentinel::Sentinel;
pub use server::Redis;
pub use sharding_proxy::ShardingProxy;

/// Polls until `condition` holds, and panics after a time that even a busy machine does not need.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(10));
    }
}
