//! Costs that are known only from the response.

use http::StatusCode;
use tidegate::{Costs, Decision};

use crate::fleet::remaining;
use crate::{ALGORITHMS, Fleet, Store, terms};

on_every_store!(
    an_estimate_is_reserved_and_then_settled_once,
    the_real_cost_is_charged_even_into_debt,
    only_some_statuses_count,
    a_refund_goes_only_to_the_window_that_was_charged,
    overlapping_refunds_give_back_only_what_has_not_drained,
    no_order_of_refunds_leaves_more_room_than_the_real_costs_would,
    each_limit_takes_its_own_figure,
);

fn estimating(store: &Store, algorithm: &str) -> Fleet {
    let terms = terms(algorithm, 100, "min");
    store.fleet(&format!("limits: {{tokens: {{{terms}, cost: {{estimate: 20, from: 'header:x-cost'}}}}}}"))
}

async fn settle(mut decision: Decision, cost: u64) -> u64 {
    decision.settle(StatusCode::OK, &Costs::all(cost)).await;
    assert!(!decision.is_open());
    remaining(&decision)[0]
}

/// Leaky buckets hold requests, and a decision that is dropped while it is held may give its place back.
async fn admitted(fleet: &Fleet, count: usize) -> Vec<Decision> {
    let mut decisions = Vec::new();
    for _ in 0..count {
        decisions.push(fleet.send("/").await);
    }
    decisions.retain(Decision::is_allowed);
    decisions
}

async fn an_estimate_is_reserved_and_then_settled_once(store: &Store) {
    for algorithm in ALGORITHMS {
        let fleet = estimating(store, algorithm);
        let mut open = admitted(&fleet, 9).await;
        assert_eq!(open.len(), 5, "{algorithm}");
        assert!(open.iter().all(Decision::is_open) && !fleet.send("/").await.is_open());

        open[0].settle(StatusCode::OK, &Costs::all(5)).await;
        open[0].settle(StatusCode::OK, &Costs::all(0)).await;
        assert_eq!(remaining(&open[0]), [15], "{algorithm}");
        open[1].settle(StatusCode::OK, &Costs::default()).await;
        assert!(!fleet.passes("/").await, "{algorithm}: with no figure the estimate stays");
        open[2].settle(None, &Costs::all(15)).await;
        assert_eq!(admitted(&fleet, 3).await.len(), 1, "{algorithm}: every node sees the room at once");
    }
    let fleet = estimating(store, "token-bucket");
    drop(fleet.send("/").await);
    assert_eq!(remaining(&fleet.send("/").await), [60], "a dropped decision stays charged");
}

async fn the_real_cost_is_charged_even_into_debt(store: &Store) {
    let waits = [102_000, 102_000, 60_000, 60_000, 100_800, 60_000];
    for (algorithm, wait) in ALGORITHMS.into_iter().zip(waits) {
        let fleet = estimating(store, algorithm);
        assert_eq!(settle(fleet.send("/").await, 250).await, 0, "{algorithm}");
        assert_eq!(fleet.wait("/").await, Some(wait), "{algorithm}");
        fleet.advance(wait as u64);
        assert!(fleet.passes("/").await, "{algorithm}");
    }
}

async fn only_some_statuses_count(store: &Store) {
    for algorithm in ALGORITHMS {
        let terms = terms(algorithm, 3, "min");
        let fleet = store.fleet(&format!("limits: {{failed: {{{terms}, count: {{status: [401, 5xx]}}}}}}"));
        for status in [200, 401, 200, 403, 302, 503, 200, 200, 500] {
            let mut decision = fleet.send("/").await;
            assert!(decision.is_allowed(), "{algorithm}");
            decision.settle(StatusCode::from_u16(status).unwrap(), &Costs::all(77)).await;
        }
        assert!(!fleet.passes("/").await, "{algorithm}");
    }
}

async fn a_refund_goes_only_to_the_window_that_was_charged(store: &Store) {
    for algorithm in ALGORITHMS {
        let fleet = estimating(store, algorithm);
        let old = fleet.send("/").await;
        fleet.advance(120_000);
        let open = admitted(&fleet, 5).await;
        assert_eq!((open.len(), settle(old, 0).await), (5, 0), "{algorithm}");
    }
    let fleet = estimating(store, "token-bucket");
    let half_drained = fleet.send("/").await;
    fleet.advance(6000);
    assert_eq!(remaining(&fleet.send("/").await), [70]);
    assert_eq!(settle(half_drained, 0).await, 80);
}

async fn overlapping_refunds_give_back_only_what_has_not_drained(store: &Store) {
    let fleet = estimating(store, "token-bucket");
    let (beneath, above) = (fleet.send("/").await, fleet.send("/").await);
    assert_eq!(settle(beneath, 0).await, 80);
    fleet.advance(12_000);
    assert_eq!(settle(fleet.send("/").await, 100).await, 0);
    assert_eq!(settle(above, 0).await, 0);

    let fleet = estimating(store, "token-bucket");
    assert_eq!(settle(fleet.send("/").await, 60).await, 40);
    let on_top = fleet.send("/").await;
    fleet.advance(18_000);
    assert_eq!(settle(fleet.send("/").await, 0).await, 50);
    assert_eq!(settle(on_top, 0).await, 70, "in a bucket that stayed well filled, none of it has drained");
}

/// Against a bucket that was charged the real costs from the start, and the estimates of those still open.
async fn no_order_of_refunds_leaves_more_room_than_the_real_costs_would(store: &Store) {
    const MILLIS_PER_UNIT: u64 = 600;
    let (fleet, mut random) = (estimating(store, "token-bucket"), fastrand::Rng::with_seed(1));
    let (mut now, mut charged, mut open) = (0, Vec::<(u64, u64)>::new(), Vec::<(usize, Decision)>::new());
    for _ in 0..600 {
        match random.u8(0..5) {
            0 => {
                let units = random.u64(0..25);
                fleet.advance(units * MILLIS_PER_UNIT);
                now += units;
            }
            1 | 2 => {
                let decision = fleet.send("/").await;
                if decision.is_allowed() {
                    open.push((charged.len(), decision));
                    charged.push((now, 20));
                }
            }
            _ if open.is_empty() => {}
            _ => {
                let (index, decision) = open.swap_remove(random.usize(..open.len()));
                charged[index].1 = random.u64(0..20);
                let empty_at = charged.iter().fold(0, |empty_at, (at, cost)| empty_at.max(*at) + cost);
                let room = settle(decision, charged[index].1).await;
                assert!(room <= 100 - empty_at.saturating_sub(now), "{room} at {now}");
            }
        }
    }
    assert!(charged.len() > 100);
}

async fn each_limit_takes_its_own_figure(store: &Store) {
    let fleet = store.fleet(
        "limits:
  calls: 100/min
  input: {rate: 100/min, cost: {estimate: 10, from: 'json:in'}, by: global}
  output: {rate: 100/min, cost: {estimate: 0, from: response-bytes}, store: local}
  trial: {rate: 5/min, cost: {estimate: 10, from: 'json:in'}, shadow: true}",
    );
    let mut decision = fleet.send("/").await;
    decision.settle(StatusCode::OK, &Costs::all(3).with("output", 40).with("calls", 9)).await;
    assert_eq!(remaining(&decision), [99, 97, 60, 5]);
}
