//! What only a shared store does.

use std::time::Duration;

use futures_util::FutureExt;
use tidegate::{Attribute, Limiter, VirtualClock};
use tidegate_testbed::Redis;

use crate::fleet::ask;
use crate::{ALGORITHMS, Fleet, Store, terms};

#[tokio::test]
async fn a_flushed_script_is_sent_again_and_each_request_is_charged_once() {
    for store in [Store::redis(), Store::valkey(), Store::cluster()] {
        let api = store.fleet("limits: {own: 40/min, all: {rate: 99/min, by: global}}");
        for passed in [9, 9, 9, 9, 4] {
            store.servers().iter().for_each(|server| server.run("SCRIPT FLUSH"));
            assert_eq!(api.rush(9, "/").await, passed);
        }
        assert_eq!(api.rush(99, "/?peer=2").await + api.rush(99, "/?peer=3").await, 59);
    }
}

#[tokio::test]
async fn a_clock_that_is_behind_gets_no_extra_permits() {
    let store = Store::redis();
    for algorithm in ALGORITHMS {
        let policy = format!("limits: {{it: {{{}}}}}", terms(algorithm, 10, "min"));
        let mut api = store.fleet(&policy);
        let behind = VirtualClock::starting_at(api.clock.now() - Duration::from_secs(300));
        assert!(api.passes("/").await);
        api.nodes[1] = api.node(&policy, &behind);
        assert_eq!(api.burst("/").await, 9, "{algorithm}");
    }
}

#[tokio::test]
async fn a_key_expires_when_its_counter_is_whole_again() {
    // One of ten a minute is spent as a minute begins.
    for (algorithm, seconds) in ALGORITHMS.into_iter().zip([6, 6, 60, 60, 120, 60]) {
        let store = Store::redis();
        let api = store.fleet(&format!("limits: {{it: {{{}}}}}", terms(algorithm, 10, "min")));
        let start = std::time::Instant::now();
        assert!(api.passes("/").await);
        let server = &store.servers()[0];
        let lives: Vec<u128> = server.keys().iter().map(|key| server.query(&[&b"PTTL"[..], key])).collect();
        // On a virtual clock, keys are given a minute to spare.
        let life = (seconds + 60) * 1000;
        let expected = life - start.elapsed().as_millis() - 1..=life;
        assert!(lives.iter().any(|life| expected.contains(life)), "{algorithm}: {lives:?}");
    }
}

#[tokio::test]
async fn prefixes_keep_fleets_apart_and_a_local_limit_stays_on_its_node() {
    let store = Store::redis();
    for _ in 0..2 {
        let api =
            store.fleet("limits: {shared: 10/min, own: {rate: 2/min, store: local, when: {path: /own}}}");
        assert_eq!((api.burst("/own").await, api.burst("/").await), (6, 4));
    }
}

#[tokio::test]
async fn a_refusal_by_the_store_gives_a_local_limit_back() {
    let store = Store::redis();
    let api = store
        .fleet("limits: {own: {rate: 5/min, store: local}, exports: {rate: 1/min, when: {path: /exports}}}");
    assert_eq!((api.burst("/exports").await, api.burst("/").await), (1, 14));
}

#[tokio::test]
async fn regions_keep_their_own_counters_and_share_the_limit_that_names_a_second_store() {
    let (world, stores) = (Redis::start(), [Store::redis(), Store::valkey()]);
    let policy = |region: &str| {
        format!(
            "region: {region}\nstores: {{world: {{url: '{}', timeout: 30s}}}}\nlimits:
              own: {{rate: 10/min, overrides: [{{when: {{region: ap}}, rate: 4/min}}]}}
              all: {{rate: 16/min, by: global, store: world}}",
            world.url()
        )
    };
    let [eu, ap] = [stores[0].fleet(&policy("eu")), stores[1].fleet(&policy("ap"))];
    assert_eq!((eu.burst("/").await, ap.burst("/").await), (10, 4));
    assert_eq!((ap.burst("/?peer=2").await, eu.burst("/?peer=2").await), (2, 0));
}

#[tokio::test]
async fn a_limit_too_small_to_lease_is_exact() {
    let store = Store::redis();
    let api = store.fleet("limits: {it: {rate: 20/min, tolerance: 5%}}");
    assert_eq!(api.rush(200, "/").await, 20);
}

#[tokio::test]
async fn leases_keep_the_total_within_the_tolerance_when_one_node_gets_most_of_the_traffic() {
    async fn flood(api: &Fleet) -> usize {
        let mut passed = 0;
        for request in 0..3000 {
            // The last node takes a lease and is never asked again.
            let node = if request < 60 { 2 } else { usize::from(request % 20 == 0) };
            passed += usize::from(ask(&api.nodes[node], "/").await.is_allowed());
            tokio::task::yield_now().await;
        }
        passed
    }
    for store in [Store::redis(), Store::cluster()] {
        for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
            let terms = terms(algorithm, 2000, "hour");
            let passed = flood(&store.fleet(&format!("limits: {{it: {{{terms}, tolerance: 10%}}}}"))).await;
            assert!((1800..=2000).contains(&passed), "{algorithm}: {passed}");
        }
    }
}

#[tokio::test]
async fn a_cluster_spreads_clients_over_its_primaries() {
    let store = Store::cluster();
    let api = store.fleet("limits: {it: 1/min}");
    for peer in 0..240 {
        assert!(api.passes(&format!("/?peer={peer}")).await);
    }
    let shares: Vec<_> = store.servers().iter().map(|server| server.keys().len()).collect();
    assert!(shares.iter().all(|share| (55..=105).contains(share)), "{shares:?}");
}

#[tokio::test]
async fn every_unused_permit_goes_back_however_many_purchases_it_came_from() {
    let store = Store::redis();
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
        let policy = format!("limits: {{it: {{rate: 9000/year, algorithm: {algorithm}, tolerance: 10%}}}}");
        let (api, mut spent) = (store.fleet(&policy), 0);
        for visit in [3, 6, 7, 20, 50] {
            let node = api.node(&policy, &api.clock);
            for _ in 0..visit {
                assert!(ask(&node, "/").await.is_allowed());
                // A call to the store, behind which any purchase arrives.
                left(&node).await;
                api.advance(1);
            }
            node.close().await;
            spent += visit;
            assert_eq!(left(&api.nodes[0]).await, 9000 - spent, "{algorithm}, after a visit of {visit}");
        }
    }
}

async fn left(node: &Limiter) -> u64 {
    node.counters(&[(Attribute::Ip, "192.0.2.1".to_owned())], None).await.unwrap()[0].remaining
}

#[tokio::test]
async fn a_request_whose_answer_is_read_late_keeps_its_turn() {
    let store = Store::redis();
    let api = store.fleet("limits: {it: {rate: 1/hour, algorithm: leaky-bucket, queue: 3}}");
    let node = &api.nodes[0];
    // Once connected, one poll is enough to send a charge.
    left(node).await;
    let mut first = std::pin::pin!(ask(node, "/"));
    assert!(first.as_mut().now_or_never().is_none());
    let mut second = ask(node, "/").await;
    assert!(second.ready().now_or_never().is_none());
    assert!(first.await.ready().now_or_never().is_some());
    api.advance(3_600_000);
    assert!(second.ready().now_or_never().is_some());
}

#[tokio::test]
async fn a_remembered_refusal_counts_what_the_node_has_charged_since() {
    let store = Store::redis();
    for algorithm in ALGORITHMS {
        let policy = format!("limits: {{it: {{{}}}}}", terms(algorithm, 10, "hour"));
        let mut waits = Vec::new();
        for api in [store.fleet(&policy), Store::memory().fleet(&policy)] {
            let mut decisions = Vec::new();
            for (pause, cost) in [(0, 1), (60_000, 6), (60_000, 4), (100, 3), (100, 4)] {
                api.advance(pause);
                decisions.push(ask(&api.nodes[0], &format!("/?cost={cost}")).await);
            }
            waits.push(decisions[4].retry_after().unwrap());
        }
        assert_eq!(waits[0], waits[1], "{algorithm}");
    }
}

#[tokio::test]
async fn a_store_that_no_limiter_uses_any_more_gives_its_leases_back() {
    let (store, policy) = (Store::redis(), "limits: {it: {rate: 9000/year, tolerance: 10%}}");
    let api = store.fleet(policy);
    let node = api.node(policy, &api.clock);
    for _ in 0..20 {
        assert!(ask(&node, "/").await.is_allowed());
        left(&node).await;
    }
    assert!(left(&api.nodes[0]).await < 8980);
    drop(node);
    let returned = async { while left(&api.nodes[0]).await != 8980 {} };
    tokio::time::timeout(Duration::from_secs(30), returned).await.unwrap();
}
