//! `concurrent` limits.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join_all, poll_immediate};
use tidegate::{Attribute, Costs, Decision, Limiter, Policy, VirtualClock};
use tidegate_testbed::Redis;

use crate::fleet::{ask, remaining};
use crate::{Fleet, Store};

on_every_store!(
    a_slot_is_held_until_it_is_settled_or_dropped,
    slots_and_rates_are_taken_together_or_not_at_all,
    an_override_or_a_reload_keeps_what_is_held,
    a_slot_that_was_reset_frees_nobody_elses,
);

/// A dropped decision's release is sent in the background.
async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), waiting).await.unwrap();
}

async fn free(node: &Limiter, limit: &str, peer: u8) -> u64 {
    let client = [(Attribute::Ip, format!("192.0.2.{peer}"))];
    node.counters(&client, Some(limit)).await.unwrap()[0].remaining
}

async fn hold(fleet: &Fleet, count: usize, target: &str) -> Vec<Decision> {
    let mut decisions = join_all((0..count).map(|_| fleet.send(target))).await;
    decisions.retain(Decision::is_allowed);
    decisions
}

async fn a_slot_is_held_until_it_is_settled_or_dropped(store: &Store) {
    let fleet = store.fleet("limits: {exports: {concurrent: 3}}");
    let mut held = hold(&fleet, 20, "/?cost=7").await;
    assert!(held.len() == 3 && held.iter().all(Decision::is_open));
    assert_eq!(fleet.wait("/").await, Some(1000));
    assert!(fleet.passes("/?peer=2").await && !fleet.send("/?peer=2&cost=0").await.is_open());

    held[0].settle(None, &Costs::default()).await;
    held[0].settle(None, &Costs::default()).await;
    let next = hold(&fleet, 6, "/").await;
    assert_eq!((held[0].is_open(), next.len()), (false, 1));
    drop((held, next));
    until(async || free(&fleet.nodes[0], "exports", 1).await == 3).await;
}

async fn slots_and_rates_are_taken_together_or_not_at_all(store: &Store) {
    let fleet = store.fleet(
        "limits: {own: {concurrent: 2}, node: {concurrent: 50, by: global, store: local}, all: {rate: 3/day, by: global}}",
    );
    let mut held = vec![ask(&fleet.nodes[0], "/").await, ask(&fleet.nodes[0], "/").await];
    assert_eq!(remaining(&ask(&fleet.nodes[0], "/").await), [0, 48, 1]);
    held.push(ask(&fleet.nodes[0], "/?peer=2").await);
    assert!(held.iter().all(Decision::is_allowed) && !ask(&fleet.nodes[0], "/?peer=3").await.is_allowed());
    until(async || free(&fleet.nodes[0], "own", 3).await == 2).await;
    assert_eq!(free(&fleet.nodes[0], "node", 1).await, 47);
}

async fn an_override_or_a_reload_keeps_what_is_held(store: &Store) {
    let mut fleet = store.fleet("limits: {l: 5/day}");
    assert_eq!(fleet.burst("/").await, 5);
    fleet.reload(
        "limits: {l: {concurrent: 2, overrides: [
            {when: {path: /more}, concurrent: 3}, {when: {path: /any}, concurrent: unlimited}]}}",
    );
    let held = [hold(&fleet, 9, "/").await, hold(&fleet, 9, "/more").await, hold(&fleet, 9, "/any").await];
    assert_eq!(held.each_ref().map(Vec::len), [2, 3, 9]);
    fleet.reload("limits: {l: {concurrent: 4}}");
    assert_eq!(free(&fleet.nodes[0], "l", 1).await, 2);
    drop(held);
    until(async || free(&fleet.nodes[0], "l", 1).await == 4).await;
}

async fn a_slot_that_was_reset_frees_nobody_elses(store: &Store) {
    let fleet = store.fleet("limits: {l: {concurrent: 1, by: global}}");
    let mut old = fleet.send("/").await;
    fleet.nodes[0].reset(&[], Some("l")).await.unwrap();
    fleet.advance(1);
    let new = fleet.send("/").await;
    old.settle(None, &Costs::default()).await;
    assert!(new.is_allowed() && !fleet.passes("/").await);
}

/// Takes, drops, settles and abandons decisions at random, and then finds every slot free.
async fn churn(store: Store, turns: usize) {
    let fleet = store.fleet(
        "limits: {own: {concurrent: 4}, all: {concurrent: 20, by: global}, node: {concurrent: 15, by: global, store: local}}",
    );
    let (mut random, mut held) = (fastrand::Rng::with_seed(1), Vec::<(u8, Decision)>::new());
    let mut admitted = 0;
    for _ in 0..turns {
        let peer = random.u8(0..8);
        let target = format!("/?peer={peer}");
        match random.u8(0..8) {
            0 | 1 if !held.is_empty() => drop(held.swap_remove(random.usize(..held.len()))),
            2 if !held.is_empty() => {
                held.swap_remove(random.usize(..held.len())).1.settle(None, &Costs::default()).await
            }
            3 | 4 => {
                let mut abandoned = pin!(fleet.send(&target));
                for _ in 0..random.u8(1..4) {
                    if poll_immediate(&mut abandoned).await.is_some() {
                        break;
                    }
                    tokio::task::yield_now().await;
                }
            }
            _ => {
                let decision = fleet.send(&target).await;
                admitted += usize::from(decision.is_allowed());
                held.extend(decision.is_allowed().then_some((peer, decision)));
            }
        }
        assert!(held.len() <= 20 && held.iter().filter(|(other, _)| *other == peer).count() <= 4);
        fleet.clock.advance(Duration::from_micros(random.u64(0..3)));
    }
    assert!(admitted > turns / 5, "{admitted}");
    drop(held);
    for (node, peer) in fleet.nodes.iter().cycle().zip(0..8) {
        for (limit, size) in [("own", 4), ("all", 20), ("node", 15)] {
            until(async || free(node, limit, peer).await == size).await;
        }
    }
}

#[tokio::test]
async fn churn_leaves_every_slot_free_in_memory() {
    churn(Store::memory(), 100_000).await;
}

#[tokio::test]
async fn churn_leaves_every_slot_free_on_redis() {
    churn(Store::redis(), 100_000).await;
}

#[tokio::test]
async fn churn_leaves_every_slot_free_on_a_cluster() {
    churn(Store::cluster(), 5000).await;
}

#[tokio::test]
async fn a_live_node_keeps_its_slots_and_a_dead_ones_come_back_within_a_lease() {
    const POLICY: &str = "limits: {l: {concurrent: 10, by: global}}";
    let store = Store::redis();
    let fleet = store.fleet(POLICY);
    // On a clock that stands still, a node never renews.
    let (live, dead) = (&fleet.nodes[0], fleet.node(POLICY, &VirtualClock::new()));
    let held = join_all([live; 3].into_iter().chain([&dead; 6]).map(|node| ask(node, "/"))).await;
    assert!(held.iter().all(Decision::is_allowed));

    for (millis, expected) in [(4999, 1), (5000, 1), (1, 7), (9000, 7), (9000, 7)] {
        let calls = || live.stats().stores[0].calls;
        let before = calls();
        fleet.advance(millis);
        until(async || millis == 1 || calls() > before).await;
        let mut passing = ask(&fleet.nodes[1], "/").await;
        assert!(passing.is_allowed());
        passing.settle(None, &Costs::default()).await;
        until(async || free(&fleet.nodes[1], "l", 1).await == expected).await;
    }
    live.close().await;
    assert_eq!(free(&fleet.nodes[1], "l", 1).await, 10);
}

#[tokio::test]
async fn without_its_store_a_node_keeps_to_its_share_of_the_slots() {
    let server = Redis::start();
    let policy =
        format!("store: {{url: '{}', timeout: 30s}}\nlimits: {{l: {{concurrent: 3}}}}", server.url());
    let clock = VirtualClock::new();
    let node = Limiter::with_clock(Policy::from_yaml(&policy).unwrap(), &clock).unwrap();
    let before = ask(&node, "/").await;
    drop(server);
    until(async || !node.stats().stores[0].is_up).await;

    let during = [ask(&node, "/").await, ask(&node, "/").await];
    clock.advance(Duration::from_secs(3600));
    assert!(during.iter().all(Decision::is_allowed) && !ask(&node, "/").await.is_allowed());
    drop(before);
    assert!(ask(&node, "/").await.is_allowed());
}
