//! A Cluster whose slots are half moved, and stay so for as long as a test likes.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{Either, select};
use tidegate::{Attribute, Costs, Limiter, Policy, VirtualClock};
use tidegate_testbed::{Cluster, Move, wait_until};

use crate::fleet::{ask, remaining};

fn node(cluster: &Cluster, timeout: &str, limits: &str, clock: &VirtualClock) -> Limiter {
    let policy = format!("store: {{url: '{}', timeout: {timeout}}}\nlimits: {limits}", cluster.url());
    Limiter::with_clock(Policy::from_yaml(&policy).unwrap(), clock).unwrap()
}

/// Outages, and decisions made without the store.
fn troubles(node: &Limiter) -> (u64, u64) {
    let store = &node.stats().stores[0];
    (store.outages, store.fallen_back)
}

fn refused_for_moves(cluster: &Cluster) -> usize {
    let counts = cluster.nodes.iter().filter_map(|server| server.info("errorstat_TRYAGAIN"));
    counts.map(|count| count.trim_start_matches("count=").parse::<usize>().unwrap()).sum()
}

#[tokio::test]
async fn a_log_may_run_empty_on_either_side_of_a_move() {
    for are_keys_carried in [false, true] {
        let (cluster, clock) = (Cluster::start(), VirtualClock::new());
        let limits = "{log: {rate: 3/min, algorithm: sliding-log, when: {path: /}}, \
            slots: {concurrent: 1, when: {path: /slot}}}";
        let node = node(&cluster, "30s", limits, &clock);
        assert_eq!(remaining(&ask(&node, "/?cost=2").await), [1]);
        clock.advance(Duration::from_secs(61));
        let mut slot = ask(&node, "/slot").await;
        for one in cluster.moves() {
            one.begin();
            are_keys_carried.then(|| one.carry_keys());
        }

        assert_eq!(remaining(&ask(&node, "/").await), [2]);
        assert_eq!(remaining(&ask(&node, "/").await), [1]);
        slot.settle(None, &Costs::default()).await;
        node.reset(&[(Attribute::Ip, "192.0.2.1".to_owned())], Some("log")).await.unwrap();
        assert_eq!(troubles(&node), (0, 0));
    }
}

const SPLIT: &str = "{all: 5/hour, writes: {rate: 5/hour, when: {path: /write}}}";

#[tokio::test]
async fn a_call_whose_keys_are_apart_waits_for_the_move_and_holds_up_no_other() {
    let cluster = Cluster::start();
    let node = node(&cluster, "30s", SPLIT, &VirtualClock::new());
    assert!(ask(&node, "/").await.is_allowed());
    let moves = cluster.moves();
    moves.iter().for_each(Move::begin);

    // One of its counters is on the source, and the other would be made on the target.
    let waiting = pin!(ask(&node, "/write"));
    let others = pin!(async {
        for left in [4, 3, 2] {
            assert_eq!(remaining(&ask(&node, "/?peer=2").await), [left]);
        }
    });
    let Either::Right(((), waiting)) = select(waiting, others).await else { panic!("it did not wait") };
    for one in moves {
        one.carry_keys();
        one.finish();
    }
    assert_eq!((remaining(&waiting.await), troubles(&node)), (vec![3, 4], (0, 0)));
}

#[tokio::test]
async fn a_move_that_stalls_is_no_outage() {
    let (cluster, clock) = (Cluster::start(), VirtualClock::new());
    let first = node(&cluster, "2s", SPLIT, &clock);
    assert!(ask(&first, "/").await.is_allowed());
    cluster.moves().iter().for_each(Move::begin);
    assert_eq!((remaining(&ask(&first, "/write").await), troubles(&first)), (vec![3, 4], (0, 1)));
    assert_eq!((remaining(&ask(&first, "/?peer=2").await), troubles(&first)), (vec![4], (0, 1)));

    // With one of their keys gone, the nodes' counts cannot be reached either.
    let (server, log) = (cluster.nodes.iter().flat_map(|it| it.keys().into_iter().map(move |key| (it, key))))
        .find(|(_, key)| key.ends_with(b":log"))
        .unwrap();
    let before = refused_for_moves(&cluster);
    server.query::<()>(&[&b"DEL"[..], &log]);
    wait_until("a heartbeat is put off", || refused_for_moves(&cluster) > before);
    let second = node(&cluster, "2s", SPLIT, &clock);
    wait_until("a new node has connected", || second.stats().stores[0].is_up);
    assert_eq!([troubles(&first), troubles(&second)], [(0, 1), (0, 0)]);
}
