use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidegate_core::{Admission, Algorithm, DAY, Micros, Rate, Rule, SECOND};

use crate::model::Model;
use crate::{Client, START};

fn rules() -> impl Strategy<Value = Rule> {
    let count =
        prop_oneof![4 => 0..12u64, 1 => Just(997), 1 => Just(99_999_989), 1 => Just(3_153_599_999_999_983)];
    let period = prop::sample::select(vec![1000, 1001, SECOND, 7 * SECOND, 3600 * SECOND, 365 * DAY]);
    (count, period, 0..6u8, prop::option::of(0..20u64), 0..4u64).prop_filter_map(
        "in range",
        |(count, period, which, size, wait)| {
            let algorithm = match which {
                0 => Algorithm::TokenBucket {
                    burst: size,
                    wait: Duration::from_micros((period * wait / 3).min(DAY)),
                },
                1 => Algorithm::LeakyBucket { queue: size },
                2 => Algorithm::FixedWindow,
                3 => Algorithm::AnchoredWindow,
                4 => Algorithm::SlidingWindow,
                _ => Algorithm::SlidingLog,
            };
            Rule::new(Rate::new(count, Duration::from_micros(period)).ok()?, algorithm).ok()
        },
    )
}

/// Times and costs that land on and beside the rule's edges.
fn requests(rule: Rule) -> impl Strategy<Value = Vec<(Micros, u64)>> {
    let (period, unit, size) = (rule.rate().period().length(), rule.time_for(1), rule.size());
    let gap = prop_oneof![
        4 => Just(0),
        2 => 0..3u64,
        2 => unit.saturating_sub(1)..unit + 2,
        2 => 0..period / 3,
        1 => period - 1..period + 2,
        1 => 0..3 * period,
    ];
    let cost =
        prop_oneof![4 => Just(1), 2 => 0..4u64, 2 => 0..size + 2, 1 => Just(size), 1 => Just(u64::MAX)];
    prop::collection::vec((gap, cost), 1..40).prop_map(|mut steps| {
        let mut now = START;
        for (time, _) in &mut steps {
            now += *time;
            *time = now;
        }
        steps
    })
}

fn scenarios() -> impl Strategy<Value = (Rule, Vec<(Micros, u64)>)> {
    rules().prop_flat_map(|rule| (Just(rule), requests(rule)))
}

/// Units that pass now, one after another, without the `wait` of a token bucket.
fn admits_units(model: &Model, rule: &Rule, now: Micros, units: u64) -> bool {
    let mut model = model.clone();
    model.record(now, units - 1);
    model
        .admits(now, 1)
        .is_some_and(|delay| delay == 0 || matches!(rule.algorithm(), Algorithm::LeakyBucket { .. }))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3000, max_global_rejects: 3000, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_verdict_agrees_with_the_whole_history((rule, requests) in scenarios()) {
        let (mut client, mut model) = (Client::default(), Model::new(&rule));
        let fresh = model.clone();
        for (now, cost) in requests {
            let verdict = client.spend(&rule, now, cost);
            let expected = model.admits(now, cost);
            match verdict.admission {
                Admission::Admitted { delay } => {
                    prop_assert_eq!(expected, Some(delay));
                    model.record(now, cost);
                }
                Admission::NotYet { retry_after } => {
                    prop_assert_eq!(expected, None);
                    prop_assert!(model.admits(now + retry_after, cost).is_some(), "waiting passes");
                    prop_assert!(model.admits(now + retry_after - 1, cost).is_none(), "and no shorter wait does");
                    prop_assert!(client.clone().passes(&rule, now + retry_after, cost));
                }
                Admission::Never => prop_assert_eq!(fresh.admits(now, cost), None),
            }

            let remaining = verdict.remaining;
            prop_assert!(remaining == 0 || admits_units(&model, &rule, now, remaining), "the remainder is admitted");
            prop_assert!(!admits_units(&model, &rule, now, remaining + 1), "and no more");

            let whole = Client::default().spend(&rule, now, 0).remaining;
            if whole > 0 {
                prop_assert!(admits_units(&model, &rule, verdict.whole_at, whole), "it is whole when it says");
                prop_assert!(verdict.whole_at == now || !admits_units(&model, &rule, verdict.whole_at - 1, whole));
            }
        }
    }

    #[test]
    fn a_refund_never_leaves_more_than_if_the_charge_had_not_been_made(
        (rule, requests) in scenarios(),
        pick: prop::sample::Index,
    ) {
        // Without its first request an anchored window would have started elsewhere, which is no measure of a refund.
        prop_assume!(rule.algorithm() != Algorithm::AnchoredWindow || pick.index(requests.len()) == requests.len() - 1);
        let (mut client, mut without) = (Client::default(), Model::new(&rule));
        let mut taken = None;
        for (index, &(now, cost)) in requests.iter().enumerate() {
            if !client.passes(&rule, now, cost) {
                continue;
            }
            if index == pick.index(requests.len()) && cost > 0 {
                taken = Some((cost, client.counter, now));
            } else {
                without.record(now, cost);
            }
        }
        let Some((amount, receipt, charged_at)) = taken else { return Ok(()) };
        let now = requests[requests.len() - 1].0;
        client.refund(&rule, now, amount, &receipt);
        let remaining = client.spend(&rule, now, 0).remaining;
        prop_assert!(remaining == 0 || admits_units(&without, &rule, now, remaining));
        if charged_at == now {
            prop_assert!(!admits_units(&without, &rule, now, remaining + 1), "an immediate refund is in full");
        }
    }

    #[test]
    fn without_delay_a_request_passes_exactly_when_it_would_not_be_held((rule, requests) in scenarios(), nodes in 1..5u64) {
        let mut client = Client::default();
        for (now, cost) in requests {
            let run = |operation: tidegate_core::Operation, at| {
                let Client { mut counter, mut log, .. } = client.clone();
                rule.verdict(&operation, &operation.read(&mut counter, &mut log, at), false).admission
            };
            let (planned, prompt) = (rule.plan(cost, None), rule.without_delay(&rule.plan(cost, None)));
            match run(prompt, now) {
                Admission::NotYet { retry_after } => {
                    prop_assert_eq!(run(planned, now + retry_after), Admission::AT_ONCE);
                    prop_assert_eq!(run(prompt, now + retry_after), Admission::AT_ONCE);
                    prop_assert_ne!(run(planned, now + retry_after - 1), Admission::AT_ONCE);
                }
                other => {
                    prop_assert_eq!(other.delay(), 0);
                    prop_assert_eq!(other, run(planned, now));
                }
            }
            prop_assert_eq!(run(rule.share(&prompt, nodes), now).delay(), 0);
            client.spend(&rule, now, cost);
        }
    }

    #[test]
    fn a_clock_that_goes_back_gives_nothing((rule, requests) in scenarios(), behind in 1..400 * DAY) {
        let mut client = Client::default();
        for (now, cost) in requests {
            let remaining = client.spend(&rule, now, cost).remaining;
            prop_assert!(client.clone().spend(&rule, now - behind, 0).remaining <= remaining);
        }
    }
}
