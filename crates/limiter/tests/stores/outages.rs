//! Usage that is admitted while the store is unavailable is written back, once.

use std::time::{Duration, Instant};

use http::StatusCode;
use tidegate::{Attribute, Costs};
use tidegate_testbed::{FaultProxy, Loss, Redis, wait_until};

use crate::fleet::ask;
use crate::{ALGORITHMS, Fleet, Store, terms};

/// A server above `maxmemory` rejects every script and keeps its data.
fn set_available(servers: &[Redis], fleet: &Fleet, is_available: bool) {
    for server in servers {
        server.run(&format!("CONFIG SET maxmemory {}", u8::from(!is_available)));
    }
    fleet.wait_for_store(is_available);
}

/// One limit of `count` an hour for each algorithm, with the algorithm as its name and path.
fn format_limits(count: u64, extra_keys: &str) -> String {
    let format_limit =
        |name| format!("{name}: {{{}, when: {{path: /{name}}}, {extra_keys}}}", terms(name, count, "hour"));
    format!("limits: {{{}}}", ALGORITHMS.map(format_limit).join(", "))
}

/// Reads the store itself.
async fn get_remaining(fleet: &Fleet, limit: &str, peer: u8) -> u64 {
    let client = [(Attribute::Ip, format!("192.0.2.{peer}"))];
    fleet.nodes[0].counters(&client, Some(limit)).await.unwrap()[0].remaining
}

async fn wait_for_remaining(fleet: &Fleet, limit: &str, expected: u64) {
    let deadline = Instant::now() + Duration::from_secs(10);
    while get_remaining(fleet, limit, 1).await != expected && Instant::now() < deadline {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(get_remaining(fleet, limit, 1).await, expected, "{limit}");
}

#[tokio::test]
async fn repeated_outages_admit_one_limit_in_total() {
    let store = Store::redis();
    let fleet = Fleet::with_fallback(&store.url().unwrap(), 2, &format_limits(20, ""));
    let mut admitted = [0; ALGORITHMS.len()];
    for is_available in [false, true].repeat(4) {
        set_available(store.servers(), &fleet, is_available);
        for (total, algorithm) in admitted.iter_mut().zip(ALGORITHMS) {
            *total += fleet.burst(&format!("/{algorithm}")).await;
        }
    }
    assert_eq!(admitted, [20; ALGORITHMS.len()]);
}

#[tokio::test]
async fn the_units_that_one_node_admitted_are_written_back_on_every_topology() {
    for store in [Store::valkey(), Store::cluster(), Store::sharding_proxy(false)] {
        let fleet = Fleet::with_fallback(&store.url().unwrap(), 2, &format_limits(100, ""));
        let send_to_each = async |cost: u64| {
            for (algorithm, peer) in
                ALGORITHMS.into_iter().flat_map(|name| [1, 2, 3].map(|peer| (name, peer)))
            {
                assert!(fleet.rush(1, &format!("/{algorithm}?peer={peer}&cost={cost}")).await == 1);
            }
        };
        send_to_each(10).await;
        set_available(store.servers(), &fleet, false);
        send_to_each(7).await;
        set_available(store.servers(), &fleet, true);
        for algorithm in ALGORITHMS {
            // A leaky bucket's schedule also reserves the other node's release times.
            let expected = if algorithm == "leaky-bucket" { 76 } else { 83 };
            for peer in 1..=3 {
                assert_eq!(get_remaining(&fleet, algorithm, peer).await, expected, "{algorithm}");
            }
        }
    }
}

#[tokio::test]
async fn usage_that_is_written_back_expires_by_the_time_of_its_admission() {
    let store = Store::redis();
    let fleet = Fleet::with_fallback(&store.url().unwrap(), 1, &format_limits(100, ""));
    let reference = Store::memory().fleet(&format_limits(100, ""));
    set_available(store.servers(), &fleet, false);
    for (minutes, cost) in [(20, 30), (30, 40), (15, 20)] {
        for fleet in [&fleet, &reference] {
            fleet.advance(minutes * 60_000);
            for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
                assert!(fleet.passes(&format!("/{algorithm}?cost={cost}")).await);
            }
        }
    }
    set_available(store.servers(), &fleet, true);
    for minutes in [0, 18, 30, 60, 60] {
        fleet.advance(minutes * 60_000);
        reference.advance(minutes * 60_000);
        for algorithm in ALGORITHMS {
            let expected = get_remaining(&reference, algorithm, 1).await;
            let actual = get_remaining(&fleet, algorithm, 1).await;
            // A bucket is written back in whole units.
            assert!(
                actual <= expected && expected - actual <= u64::from(algorithm == "token-bucket"),
                "{algorithm}: {actual}, {expected}"
            );
        }
    }
}

#[tokio::test]
async fn a_lost_request_or_reply_neither_loses_usage_nor_counts_it_twice() {
    let server = Redis::start();
    let proxy = FaultProxy::start(server.port());
    let fleet = Fleet::with_fallback(&proxy.url(), 1, "limits: {api: 100/hour}");
    assert!(fleet.passes("/").await);
    let key = server.keys().into_iter().find(|key| !key.starts_with(b"tidegate:1:{000}")).unwrap();

    let mut expected = 99;
    for losses in [[Loss::Reply, Loss::Request], [Loss::Request, Loss::Reply], [Loss::Reply, Loss::Reply]] {
        // The first loss affects the request's charge, and the second its write-back.
        proxy.schedule_losses(&key, &losses);
        assert!(fleet.passes("/?cost=5").await && fleet.passes("/?cost=3").await);
        wait_until("the write-back is sent", || proxy.pending_loss_count() == 0);
        fleet.wait_for_store(true);
        expected -= 8;
        wait_for_remaining(&fleet, "api", expected).await;
    }
}

#[tokio::test]
async fn refunds_and_debts_reach_the_store_whichever_side_of_an_outage_they_are_on() {
    let store = Store::redis();
    let limits = format_limits(1000, "cost: {estimate: 50, from: 'header:x-cost'}");
    let fleet = Fleet::with_fallback(&store.url().unwrap(), 2, &limits);
    let algorithms = ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket");
    let reserve = async || {
        let mut decisions = Vec::new();
        for algorithm in algorithms.clone().flat_map(|name| [name; 2]) {
            decisions.push(fleet.send(&format!("/{algorithm}")).await);
        }
        decisions
    };
    let settle = async |decisions: Vec<tidegate::Decision>, costs: [u64; 2]| {
        for (mut decision, cost) in decisions.into_iter().zip(costs.into_iter().cycle()) {
            assert!(decision.is_open());
            decision.settle(StatusCode::OK, &Costs::all(cost)).await;
        }
    };
    let before_outage = reserve().await;
    set_available(store.servers(), &fleet, false);
    settle(before_outage, [1, 60]).await;
    settle(reserve().await, [2, 70]).await;
    let during_outage = reserve().await;
    set_available(store.servers(), &fleet, true);
    settle(during_outage, [4, 80]).await;
    for algorithm in algorithms.clone() {
        wait_for_remaining(&fleet, algorithm, 1000 - 217).await;
    }
}

#[tokio::test]
async fn a_flood_of_clients_during_an_outage_does_not_displace_an_exhausted_counter() {
    let server = Redis::start();
    let section = format!("store: {{url: '{}', timeout: 30s, max_counters: 50}}", server.url());
    let policy = format!("{section}\nlimits: {{api: {{rate: 10/day, by: 'query:id'}}}}");
    let node = tidegate::Limiter::new(tidegate::Policy::from_yaml(&policy).unwrap()).unwrap();
    server.run("CONFIG SET maxmemory 1");
    wait_until("the store is unavailable", || node.stats().stores[0].outages > 0);
    assert!(ask(&node, "/?id=exhausted&cost=10").await.is_allowed());
    for id in 0..2000 {
        assert!(ask(&node, &format!("/?id={id}")).await.is_allowed());
    }
    server.run("CONFIG SET maxmemory 0");
    wait_until("the store is available", || node.stats().stores[0].is_up);
    assert!((40..70).contains(&server.keys().len()), "{} keys", server.keys().len());
    assert!(!ask(&node, "/?id=exhausted").await.is_allowed());
}

#[tokio::test]
async fn a_reload_of_the_store_timeout_keeps_the_usage_of_an_outage() {
    let (store, limits) = (Store::redis(), "limits: {api: 10/hour}");
    let url = store.url().unwrap();
    let mut fleet = Fleet::with_fallback(&url, 1, limits);
    set_available(store.servers(), &fleet, false);
    assert!(fleet.passes("/?cost=6").await);
    let policy = tidegate::Policy::from_yaml(&format!("store: {{url: '{url}', timeout: 20s}}\n{limits}"));
    fleet.nodes[0] = fleet.nodes[0].with_policy(policy.unwrap()).unwrap();
    assert_eq!(fleet.burst("/").await, 4);
    set_available(store.servers(), &fleet, true);
    wait_for_remaining(&fleet, "api", 0).await;
}

#[tokio::test]
async fn a_limit_below_the_node_count_holds_during_an_outage() {
    let store = Store::redis();
    let limits = "limits:
      two: {rate: 2/hour, when: {path: /two}}
      large: {rate: 100/hour, when: {path: /large}}
      slots: {concurrent: 2, when: {path: /slots}}";
    let fleet = Fleet::with_fallback(&store.url().unwrap(), 5, limits);
    set_available(store.servers(), &fleet, false);
    let admitted =
        [fleet.burst("/two").await, fleet.burst("/large?cost=30").await, fleet.burst("/slots").await];
    assert_eq!(admitted, [2, 3, 2]);
}
