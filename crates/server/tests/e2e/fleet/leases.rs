//! `tolerance`: deciding locally on permits that are paid for.

use std::time::{Duration, Instant};

use tidegate_testbed::{Redis, Relay};

use super::{Fleet, STRICT, admin, rush};

fn policy(store: &Redis, terms: &str) -> String {
    format!("store: {{url: '{}', {STRICT}}}\nlimits: {{all: {{{terms}, by: global}}}}", store.url())
}

/// What the store has left to give, which leaves out the permits that nodes hold.
async fn unsold(fleet: &Fleet) -> usize {
    let answer: serde_json::Value =
        serde_json::from_slice(&admin(&fleet.nodes[0], "GET /v1/counters?limit=all").await.body).unwrap();
    answer["counters"][0]["remaining"].as_u64().unwrap() as usize
}

#[tokio::test]
async fn uneven_traffic_is_admitted_within_the_tolerance_with_few_calls() {
    let store = Redis::start();
    let fleet = Fleet::start(3, &policy(&store, "rate: 4000/year, tolerance: 10%")).await;
    let (calls, start) = (store.calls("evalsha"), Instant::now());
    let [busy, quiet, idle] = [0, 1, 2].map(|node| &fleet.nodes[node..=node]);
    let early = rush(idle, 1, 50, "/").await;
    let (most, some) = tokio::join!(rush(busy, 2, 2100, "/"), rush(quiet, 1, 400, "/"));
    let admitted = early + most + some;
    assert!((3600..=4000).contains(&admitted), "{admitted} passed");
    let heartbeats = 3 * (start.elapsed().as_millis() as u64 / 500);
    let calls = store.calls("evalsha") - calls;
    assert!(calls < heartbeats + 465, "{calls} calls for 4,650 requests");
}

#[tokio::test]
async fn a_refilling_limit_stays_within_the_tolerance_on_both_sides() {
    let store = Redis::start();
    let fleet = Fleet::start(2, &policy(&store, "rate: 1000/10s, tolerance: 10%")).await;
    let start = Instant::now();
    let mut admitted = rush(&fleet.nodes[..1], 1, 1, "/").await;
    let refilling_since = Instant::now();
    let last_round = loop {
        let round = Instant::now();
        let (most, some) =
            tokio::join!(rush(&fleet.nodes[..1], 8, 25, "/"), rush(&fleet.nodes[1..], 1, 10, "/"));
        admitted += most + some;
        if most < 200 && start.elapsed() > Duration::from_secs(3) {
            break round;
        }
    };
    let allowance = |time: Duration| 1000 + time.as_millis() as usize / 10;
    let bounds = allowance(last_round - refilling_since) - 100..=allowance(start.elapsed()) + 1;
    assert!(bounds.contains(&admitted), "{admitted} is outside {bounds:?}");
}

#[tokio::test]
async fn a_killed_node_loses_no_more_than_the_tolerance() {
    let store = Redis::start();
    let mut fleet = Fleet::start(2, &policy(&store, "rate: 2000/year, tolerance: 10%")).await;
    let before = rush(&fleet.nodes[1..], 4, 50, "/").await;
    fleet.nodes.pop().unwrap().signal("KILL").await;
    assert!(unsold(&fleet).await < 2000 - before, "the node held no lease");
    let admitted = before + rush(&fleet.nodes, 8, 250, "/").await;
    assert!((1800..2000).contains(&admitted), "{admitted} passed");
    fleet.all_report("tidegate_store_nodes", 1).await;
}

#[tokio::test]
async fn unused_permits_go_back_when_a_node_is_idle_or_stops() {
    let store = Redis::start();
    let mut fleet = Fleet::start(2, &policy(&store, "rate: 100000/year, tolerance: 10%")).await;
    assert_eq!(rush(&fleet.nodes[1..], 4, 25, "/").await, 100);
    crate::support::eventually("an idle lease's return", async || unsold(&fleet).await == 99_900).await;

    assert_eq!(rush(&fleet.nodes[1..], 4, 25, "/").await, 100);
    fleet.nodes[1].signal("TERM").await;
    assert_eq!(fleet.nodes[1].exit_code().await, Some(0));
    assert_eq!(unsold(&fleet).await, 99_800);
}

#[tokio::test]
async fn only_a_keys_first_request_waits_for_a_distant_store() {
    const ROUND_TRIP: Duration = Duration::from_millis(600);
    let (near, far) = (Redis::start(), Redis::start());
    let relay = Relay::start(far.port(), ROUND_TRIP);
    let policy = format!(
        "store: {{url: '{}', {STRICT}}}\nstores: {{world: {{url: '{}', {STRICT}}}}}\nlimits:
          regional: 1000/year
          worldwide: {{rate: 100000/year, tolerance: 5%, store: world}}",
        near.url(),
        relay.url()
    );
    let fleet = Fleet::launch(1, &policy).await;
    fleet.all_report("tidegate_store_up", 2).await;
    let (mut client, mut waited) = (fleet.nodes[0].connect().await, Vec::new());
    for request in 0..100 {
        let start = Instant::now();
        assert_eq!(client.get("/").await.status(), 200);
        waited.extend((start.elapsed() >= ROUND_TRIP).then_some(request));
    }
    assert_eq!(waited, [0]);
}
