//! Exactness across processes, and what it costs the store.

use std::time::Instant;

use tidegate_testbed::{Cluster, Redis};

use super::{Fleet, STRICT, rush};

/// Over a year, time adds nothing while a test runs. The leaky bucket holds requests, so it has its own test.
const ALGORITHMS: [&str; 5] =
    ["token-bucket", "fixed-window", "anchored-window", "sliding-window", "sliding-log"];

/// A limit for each algorithm, on the path of its name.
fn policy(url: &str, count: usize) -> String {
    let limit = |name| {
        format!(
            "\n  {name}: {{rate: {count}/year, algorithm: {name}, by: query:key, when: {{path: /{name}}}}}"
        )
    };
    format!("store: {{url: '{url}', {STRICT}}}\nlimits:{}", ALGORITHMS.map(limit).concat())
}

#[tokio::test]
async fn with_one_permit_left_exactly_one_of_two_nodes_admits() {
    let store = Redis::start();
    let fleet = Fleet::start(2, &policy(&store.url(), 5)).await;
    for (round, algorithm) in ALGORITHMS.iter().cycle().take(50).enumerate() {
        let path = format!("/{algorithm}?key={round}");
        assert_eq!((fleet.burst(4, &path).await, rush(&fleet.nodes, 2, 1, &path).await), (4, 1), "{path}");
    }
}

#[tokio::test]
async fn four_processes_and_256_connections_admit_exactly_1000() {
    let (redis, valkey, cluster) = (Redis::start(), Redis::valkey(), Cluster::start());
    for (url, algorithms) in
        [(redis.url(), &ALGORITHMS[..]), (valkey.url(), &ALGORITHMS[..1]), (cluster.url(), &ALGORITHMS[4..])]
    {
        let fleet = Fleet::start(4, &policy(&url, 1000)).await;
        for algorithm in algorithms {
            assert_eq!(rush(&fleet.nodes, 256, 6, &format!("/{algorithm}")).await, 1000, "{algorithm}");
        }
        assert_eq!(fleet.upstream.requests().len(), 1000 * algorithms.len());
    }
}

#[tokio::test]
async fn nodes_share_a_leaky_buckets_queue() {
    let store = Redis::start();
    let limit = "{rate: 1/hour, algorithm: leaky-bucket, queue: 9}";
    let fleet =
        Fleet::start(2, &format!("store: {{url: '{}', {STRICT}}}\nlimits: {{it: {limit}}}", store.url()))
            .await;
    let mut answers = tokio::task::JoinSet::new();
    for node in fleet.nodes.iter().cycle().take(40) {
        let mut wire = node.connect().await;
        answers.spawn(async move { wire.get("/").await.status() });
    }
    let mut tally = super::Tally::default();
    for _ in 0..31 {
        tally.add(answers.join_next().await.unwrap().unwrap());
    }
    assert_eq!(tally.admitted(), 1);
    let held = async |node: &crate::support::Tidegate| node.metric("tidegate_waiting_requests").await;
    crate::support::eventually("nine to be held", async || {
        held(&fleet.nodes[0]).await + held(&fleet.nodes[1]).await == 9
    })
    .await;
}

#[tokio::test]
async fn a_flood_costs_the_store_a_few_calls_a_second() {
    let store = Redis::start();
    let fleet = Fleet::start(1, &policy(&store.url(), 5)).await;
    assert_eq!(fleet.burst(6, "/token-bucket").await, 5);
    let (start, calls) = (Instant::now(), store.calls("evalsha"));
    assert_eq!(rush(&fleet.nodes, 4, 1000, "/token-bucket").await, 0);
    // Twice a second there is a heartbeat, and each connection may find the refusal forgotten.
    // A call that was sent just before the start may be counted after it.
    let (calls, half_seconds) =
        (store.calls("evalsha") - calls, start.elapsed().as_millis() as u64 / 500 + 2);
    assert!(calls <= 5 * half_seconds, "{calls} calls");
}
