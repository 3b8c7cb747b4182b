use tidegate_core::{Admission, Algorithm, DAY, Rule, SECOND};

use crate::{Client, START};

const BUCKET: Algorithm = Algorithm::TOKEN_BUCKET;
const ALL_BUT_LEAKY: [Algorithm; 5] = [
    BUCKET,
    Algorithm::FixedWindow,
    Algorithm::AnchoredWindow,
    Algorithm::SlidingWindow,
    Algorithm::SlidingLog,
];

fn rule(rate: &str, algorithm: Algorithm) -> Rule {
    Rule::new(rate.parse().unwrap(), algorithm).unwrap()
}

#[test]
fn a_rate_that_does_not_divide_a_second_does_not_drift() {
    let rule = rule("3000/s", Algorithm::TokenBucket { burst: Some(50), wait: Default::default() });
    let mut client = Client::default();
    let passed = (0..=100_000).filter(|step| client.passes(&rule, START + step * 100, 1)).count();
    assert_eq!(passed, 30_050);
}

#[test]
fn ten_idle_years_overflow_nothing() {
    for algorithm in ALL_BUT_LEAKY {
        let (rule, mut client) = (rule("1000000/hour", algorithm), Client::default());
        client.spend(&rule, START, 1);
        client.expires = u64::MAX;
        assert_eq!(client.spend(&rule, START + 3650 * DAY, 1).remaining, 999_999, "{algorithm:?}");
    }
}

#[test]
fn a_cost_above_the_limit_never_fits_and_spends_nothing() {
    for algorithm in ALL_BUT_LEAKY.into_iter().chain([Algorithm::LeakyBucket { queue: None }]) {
        let (rule, mut client) = (rule("10/min", algorithm), Client::default());
        assert_eq!(client.spend(&rule, START, 11).admission, Admission::Never);
        assert!(client.passes(&rule, START, 10));
    }
}

#[test]
fn refusals_do_not_keep_state_alive_or_end_it_early() {
    for algorithm in [BUCKET, Algorithm::AnchoredWindow, Algorithm::SlidingLog] {
        let (rule, mut client) = (rule("1/20s", algorithm), Client::default());
        assert_eq!((0..30).filter(|call| client.passes(&rule, START + call * 2 * SECOND, 1)).count(), 3);
    }
}

#[test]
fn a_changed_rate_or_algorithm_keeps_what_was_used() {
    for (before, after) in ALL_BUT_LEAKY.into_iter().flat_map(|a| ALL_BUT_LEAKY.map(|b| (a, b))) {
        let mut client = Client::default();
        client.spend(&rule("7/hour", before), START, 3);
        client.spend(&rule("7/hour", before), START + 1000, 3);
        assert_eq!(
            client.spend(&rule("20/min", after), START + 2000, 1).remaining,
            13,
            "{before:?} to {after:?}"
        );
        assert!(!client.passes(&rule("5/hour", before), START + 3000, 1));
    }
}

#[test]
fn a_large_log_stays_small_and_refuses_at_most_a_thousandth_more() {
    let (rule, mut client) = (rule("20000/s", Algorithm::SlidingLog), Client::default());
    let mut admitted = std::collections::VecDeque::new();
    for now in (START..START + 4 * SECOND).step_by(37) {
        while admitted.pop_front_if(|at| *at + SECOND <= now).is_some() {}
        if client.passes(&rule, now, 1) {
            admitted.push_back(now);
            assert!(admitted.len() <= 20_000);
        } else {
            assert!(admitted.len() >= 19_980, "refused at {}", admitted.len());
        }
        assert!(client.log.len() < 5000);
    }
}
