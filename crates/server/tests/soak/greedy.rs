//! Greedy clients beside the ordinary traffic, on the node that is watched for leaks.

use std::time::Duration;

use tokio::time::sleep;

use crate::fleet::{Fleet, STEADY};
use crate::now;
use crate::report::Check;
use crate::support::greedy::{Behavior, ClientOrigin, GreedyClient};

/// More than the policy's `max_connections`.
const HTTP1_CONNECTION_COUNT: usize = 450;
const ACTIVE_TIME: Duration = Duration::from_secs(2);
/// Most of the memory samples fall in the pauses, so their median shows a leak and not a greedy client's buffers.
const PAUSE_TIME: Duration = Duration::from_secs(10);

pub(crate) async fn run_each_in_turn(fleet: &Fleet, end: Duration) {
    let origin = ClientOrigin::direct(2);
    let clients = Behavior::ALL.into_iter().flat_map(|behavior| {
        let http1 =
            GreedyClient { behavior, origin, connection_count: HTTP1_CONNECTION_COUNT, stream_count: None };
        let http2 = GreedyClient { connection_count: 10, stream_count: Some(40), ..http1 };
        std::iter::once(http1).chain((behavior != Behavior::WebSocket).then_some(http2))
    });
    for client in clients.cycle().take_while(|_| now() + ACTIVE_TIME + PAUSE_TIME < end) {
        let running = client.start(fleet.doors()[STEADY].gateway);
        sleep(ACTIVE_TIME).await;
        drop(running);
        sleep(PAUSE_TIME).await;
    }
}

/// Shows that the greedy clients exhausted each resource. The other checks show that nobody else suffered.
pub(crate) async fn check_evictions(fleet: &Fleet) -> Vec<Check> {
    let (node, mut checks) = (fleet.node(STEADY).await, Vec::new());
    for resource in ["connections", "buffered_bytes"] {
        let eviction_count = node.metric_with("tidegate_evictions_total", &[resource]).await as usize;
        checks.push(Check::within(
            format!("Evictions for `{resource}`"),
            eviction_count,
            1..=u32::MAX as usize,
        ));
    }
    checks
}
