//! The keyed limiter and the memory store under it.

#![cfg(test)]

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use tidegate::{Algorithm, BuildError, NeverFits, RateLimiter, VirtualClock};

const ALGORITHMS: [Algorithm; 6] = [
    Algorithm::TOKEN_BUCKET,
    Algorithm::LeakyBucket { queue: Some(999) },
    Algorithm::FixedWindow,
    Algorithm::AnchoredWindow,
    Algorithm::SlidingWindow,
    Algorithm::SlidingLog,
];

#[test]
fn many_threads_on_one_key_admit_exactly_the_limit() {
    for (algorithm, second_limit) in
        ALGORITHMS.into_iter().flat_map(|algorithm| [(algorithm, false), (algorithm, true)])
    {
        let builder = RateLimiter::builder().limit_with("1000/hour", algorithm).clock(&VirtualClock::new());
        let limiter = if second_limit { builder.limit("5000/day") } else { builder }.build().unwrap();
        let admitted = AtomicUsize::new(0);
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    admitted
                        .fetch_add((0..1000).filter(|_| limiter.check("key").is_allowed()).count(), Relaxed)
                });
            }
        });
        assert_eq!(admitted.into_inner(), 1000, "{algorithm:?}");
    }
}

#[test]
fn several_limits_are_charged_together_or_not_at_all() {
    let clock = VirtualClock::new();
    let limiter = RateLimiter::builder().limit("2/s").limit("5/day").clock(&clock).build().unwrap();
    let mut passed = Vec::new();
    for _ in 0..4 {
        passed.push((0..10).filter(|_| limiter.check("key").is_allowed()).count());
        clock.advance(Duration::from_secs(1));
    }
    assert_eq!(passed, [2, 2, 1, 0]);
    let refused = limiter.check("key");
    assert_eq!((refused.limit(), refused.retry_after()), (5, Some(Duration::from_secs(86_400 - 4))));

    limiter.reset("key");
    assert_eq!(limiter.check_n("key", 0).remaining(), 2);
}

#[test]
fn those_who_wait_go_in_order_and_one_who_leaves_spends_nothing() {
    let clock = VirtualClock::new();
    let limiter = RateLimiter::builder().limit("2/2s").clock(&clock).build().unwrap();
    let context = &mut Context::from_waker(Waker::noop());
    assert!(limiter.check_n("key", 2).is_allowed());

    let mut leaves = Box::pin(limiter.wait("key"));
    let (mut large, mut small) = (pin!(limiter.wait_n("key", 2)), pin!(limiter.wait("key")));
    assert!(leaves.as_mut().poll(context).is_pending());
    assert!(large.as_mut().poll(context).is_pending() && small.as_mut().poll(context).is_pending());
    drop(leaves);

    clock.advance(Duration::from_secs(1));
    assert!(small.as_mut().poll(context).is_pending(), "it would fit, but it is not its turn");
    assert!(large.as_mut().poll(context).is_pending());
    clock.advance(Duration::from_secs(1));
    assert!(large.poll(context).is_ready() && small.as_mut().poll(context).is_pending());
    clock.advance(Duration::from_secs(1));
    assert!(small.poll(context).is_ready());

    assert_eq!(pin!(limiter.wait_n("key", 3)).poll(context), Poll::Ready(Err(NeverFits)));
}

#[tokio::test]
async fn waiting_works_on_the_system_clock() {
    let limiter = RateLimiter::new("1/20ms").unwrap();
    let start = std::time::Instant::now();
    for _ in 0..4 {
        assert!(limiter.wait("key").await.unwrap().is_allowed());
    }
    assert!(start.elapsed() >= Duration::from_millis(59));
}

#[test]
fn a_flood_of_new_clients_stays_under_the_cap_and_frees_no_abuser() {
    for (cap, algorithm) in [50, 5000]
        .into_iter()
        .flat_map(|cap| [(cap, ALGORITHMS[0]), (cap, ALGORITHMS[2]), (cap, ALGORITHMS[5])])
    {
        let clock = VirtualClock::new();
        let limiter = RateLimiter::builder()
            .limit_with("5/hour", algorithm)
            .max_counters(cap)
            .clock(&clock)
            .build()
            .unwrap();
        assert!(limiter.check_n("abuser", 5).is_allowed());
        for client in 0..20 * cap {
            clock.advance(Duration::from_micros(10));
            assert!(limiter.check(&client).is_allowed());
        }
        assert!(!limiter.check("abuser").is_allowed());
        let stats = limiter.stats();
        assert!(
            stats.counters <= cap && stats.evicted >= 19 * cap as u64 && stats.evicted_exhausted == 0,
            "{stats:?}"
        );
    }
}

#[test]
fn dropping_an_exhausted_counter_is_counted_and_spares_one_that_is_being_refused() {
    let limiter =
        RateLimiter::builder().limit("1/hour").max_counters(100).clock(&VirtualClock::new()).build().unwrap();
    assert!(limiter.check("abuser").is_allowed() && !limiter.check("abuser").is_allowed());
    assert!((0..1000).all(|client| limiter.check(&client).is_allowed()));
    assert_eq!(limiter.stats().evicted_exhausted, 901);
    assert!(!limiter.check("abuser").is_allowed());
}

#[test]
fn clients_that_call_once_do_not_pile_up() {
    let clock = VirtualClock::new();
    let limiter = RateLimiter::builder().limit("1/s").clock(&clock).build().unwrap();
    for client in 0..200_000 {
        clock.advance(Duration::from_millis(1));
        assert!(limiter.check(&client).is_allowed());
    }
    assert!(limiter.stats().counters < 5000, "{:?}", limiter.stats());
}

#[test]
fn a_limiter_that_cannot_be_built_says_why() {
    assert!(RateLimiter::new("100").unwrap_err().to_string().contains("such as `100/min`"));
    assert_eq!(RateLimiter::builder().build().unwrap_err(), BuildError::NoLimit);
    let on_mars = RateLimiter::builder().limit("1/day").timezone("Mars/Olympus").build();
    assert_eq!(on_mars.unwrap_err(), BuildError::TimeZone("Mars/Olympus".into()));
}
