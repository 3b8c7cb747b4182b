use tidegate_core::surge::Health::{Error, Good, RateLimited, Resting, Unknown, Unreachable};
use tidegate_core::surge::{Breaker, BreakerState, Health, Origin};
use tidegate_core::{Micros, SECOND};

use crate::world::MS;

/// Each thousand targets share a template.
fn build_origin((client, target): (u64, u64)) -> Origin {
    Origin { client, target, template: target / 1000 }
}

/// Whether the request was let through.
fn send(breaker: &mut Breaker, now: Micros, request: (u64, u64), health: Health) -> bool {
    let origin = build_origin(request);
    breaker.admit(now, origin).map(|pass| breaker.note(now, pass, origin, health)).is_ok()
}

/// Maps a request's index to its client and target.
type RequestGenerator = fn(u64) -> (u64, u64);

fn down() -> Breaker {
    let mut breaker = Breaker::default();
    assert_eq!((0..9).filter(|_| send(&mut breaker, 0, (1, 1), Unreachable)).count(), 3);
    breaker
}

#[test]
fn a_server_that_keeps_failing_gets_only_a_few_probes_while_another_is_available() {
    for health in [Error, Unreachable] {
        let mut breaker = Breaker::default();
        let is_sent = |index: &u64| {
            let (now, origin) = (index * MS, build_origin((*index, index * 1000)));
            breaker.admit_preferred(now, origin).map(|pass| breaker.note(now, pass, origin, health)).is_ok()
        };
        let sent_count = (0..60_000).filter(is_sent).count();
        assert!((12..50).contains(&sent_count), "{health:?} {sent_count}");
    }
}

#[test]
fn a_single_server_that_keeps_failing_gets_a_small_share_of_the_requests() {
    let cases: [(Health, RequestGenerator, usize); 4] = [
        (Unreachable, |index| (index, index * 1000), 20),
        (Error, |_| (1, 1), 40),
        (Error, |index| (index % 7, index % 11 * 1000), 1200),
        // Targets differ, so only the template is rejected, after the first 2 seconds.
        (Error, |index| (index % 7, index % 997), 2200),
    ];
    for (health, generate, max_count) in cases {
        let mut breaker = Breaker::default();
        let sent_count =
            (0..60_000).filter(|index| send(&mut breaker, index * MS, generate(*index), health)).count();
        assert!((12..max_count).contains(&sent_count), "{health:?} {sent_count}");
    }
}

#[test]
fn requests_that_always_fail_never_cause_a_healthy_one_to_be_rejected() {
    let failing: [RequestGenerator; 6] = [
        |_| (1, 1000),
        |index| (1 + index % 2, 1000 + index % 1000),
        |index| (1, 1000 + index * 1000),
        |index| (1 + index, 1000),
        |index| (1 + index % 50, 1000 + index % 47 * 1000),
        // Client 1 fails on one template, and many other clients on all of them.
        |index| if index % 2 == 0 { (1, 1000) } else { (1 + index, index % 3 * 1000) },
    ];
    let healthy: [RequestGenerator; 4] =
        [|_| (0, 0), |_| (0, 1000), |index| (1, index % 1000), |index| (u64::MAX - index, index * 1000)];
    for (failing_index, generate_failing) in failing.into_iter().enumerate() {
        for generate_healthy in healthy {
            for (health, is_after_outage) in [(Error, false), (Error, true), (Resting(30 * SECOND), false)] {
                let mut breaker = if is_after_outage { down() } else { Breaker::default() };
                for index in 50..1500 {
                    let now = index * 20 * MS;
                    send(&mut breaker, now, generate_failing(index), health);
                    let is_rejected =
                        index % 400 == 399 && !send(&mut breaker, now, generate_healthy(index), Good);
                    assert!(!is_rejected, "{failing_index} {health:?} {index}");
                }
            }
        }
    }
}

#[test]
fn a_template_with_healthy_and_failing_targets_is_not_rejected() {
    let mut breaker = Breaker::default();
    for index in 0..500 {
        let now = index * 100 * MS;
        send(&mut breaker, now, (1, 2 * index), Error);
        assert!(index % 50 != 5 || send(&mut breaker, now, (1, 2 * index + 1), Good), "{index}");
    }
}

#[test]
fn failing_requests_cannot_take_every_probe_after_a_recovery() {
    let mut breaker = Breaker::default();
    let is_served = |index: &u64| {
        let now = index * 10 * MS;
        send(&mut breaker, now, (*index, index * 1000), Error);
        let health = if now < 30 * SECOND { Error } else { Good };
        index % 50 == 7 && send(&mut breaker, now, (0, 0), health) && health == Good
    };
    assert!((1..3600).find(is_served).is_some());
}

#[test]
fn one_connection_failure_among_errors_is_not_an_outage() {
    for error_count in [2, 20] {
        let mut breaker = Breaker::default();
        for _ in 0..error_count {
            send(&mut breaker, 0, (1, 1), Error);
        }
        send(&mut breaker, 0, (2, 2000), Unreachable);
        assert!(send(&mut breaker, 0, (0, 0), Good), "{error_count}");
    }
}

#[test]
fn probes_that_connect_and_hang_do_not_prolong_an_outage() {
    let mut breaker = down();
    for index in 100..500 {
        if let Ok(pass) = breaker.admit(index * 10 * MS, build_origin((1, 1000))) {
            breaker.record_connection(index * 10 * MS, pass);
        }
    }
    assert!(send(&mut breaker, 4990 * MS, (0, 0), Good));
    assert_eq!(breaker.state(4990 * MS), BreakerState::Closed);
}

#[test]
fn the_retry_after_of_an_error_applies_to_its_client_and_target() {
    let mut breaker = Breaker::default();
    send(&mut breaker, 0, (1, 1), Resting(7 * SECOND));
    assert!(send(&mut breaker, MS, (1, 2), Good) && send(&mut breaker, MS, (2, 1), Good));
    assert_eq!(breaker.admit(3 * SECOND, build_origin((1, 1))), Err(4 * SECOND));
    assert!(send(&mut breaker, 7 * SECOND, (1, 1), Good) && breaker.is_quiet());
}

#[test]
fn a_server_that_fails_a_third_of_its_requests_stays_in_use() {
    let (mut breaker, mut rng) = (Breaker::default(), fastrand::Rng::with_seed(3));
    for n in 0..1_000_000 {
        assert!(send(&mut breaker, n * 100, (n, n), if rng.u8(..3) == 0 { Error } else { Good }));
    }
}

#[test]
fn probes_that_are_cancelled_or_hang_block_nothing() {
    let (mut breaker, origin) = (down(), Origin::default());
    assert_eq!(breaker.admit(400 * MS, origin), Err(600 * MS));
    let probes = [(); 3].map(|()| breaker.admit(SECOND, origin).unwrap());
    assert!(breaker.admit(SECOND, origin).is_err());
    breaker.note(SECOND, probes[0], origin, Unknown);
    assert!(breaker.admit(SECOND, origin).is_ok() && breaker.admit(SECOND, origin).is_err());
    assert!(breaker.admit(3 * SECOND, origin).is_ok());
}

#[test]
fn traffic_ramps_back() {
    let (mut breaker, origin) = (down(), Origin::default());
    let admitted: Vec<_> = (4..19)
        .map(|step| {
            let now = step * 250 * MS;
            let passes: Vec<_> = (0..500).filter_map(|_| breaker.admit(now, origin).ok()).collect();
            passes.iter().for_each(|pass| breaker.note(now, *pass, origin, Good));
            passes.len()
        })
        .collect();
    assert_eq!(admitted[..9], [3, 6, 12, 24, 48, 96, 192, 384, 500]);
    assert!(breaker.is_quiet());
}

#[test]
fn a_rate_limit_applies_to_every_request_despite_late_successes() {
    let (mut breaker, origin) = (Breaker::default(), Origin::default());
    let earlier = breaker.admit(0, origin).unwrap();
    send(&mut breaker, 0, (1, 1), RateLimited(7 * SECOND));
    breaker.note(MS, earlier, origin, Good);
    assert_eq!(breaker.admit(SECOND, origin), Err(6 * SECOND));
    assert_eq!(breaker.state(7 * SECOND), BreakerState::Probing);
}
