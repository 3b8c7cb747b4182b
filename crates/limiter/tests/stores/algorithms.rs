//! Each algorithm's rule, with the requests spread over the nodes.

use futures_util::FutureExt;

use crate::fleet::remaining;
use crate::{ALGORITHMS, Store, terms};

on_every_store!(
    a_race_admits_exactly_the_limit,
    a_client_that_waits_as_told_passes_and_no_sooner,
    a_token_bucket_refills_and_holds_its_burst,
    a_leaky_bucket_books_every_nodes_departures_on_one_schedule,
    windows_end_where_their_algorithm_says,
    a_sliding_log_frees_each_entry_after_one_period,
    a_cost_spends_looks_or_never_fits,
    state_goes_only_once_it_equals_a_new_clients,
    extreme_rates_are_exact,
    calendar_periods_renew_at_local_midnight,
    grace_admits_more_than_clients_are_told,
    mixed_traffic_gets_the_answers_of_a_single_node,
);

async fn a_race_admits_exactly_the_limit(store: &Store) {
    for algorithm in ALGORITHMS {
        let api = store.fleet(&format!("limits: {{it: {{{}}}}}", terms(algorithm, 50, "min")));
        assert_eq!(api.rush(500, "/").await, 50, "{algorithm}");
    }
}

async fn a_client_that_waits_as_told_passes_and_no_sooner(store: &Store) {
    for algorithm in ALGORITHMS {
        let api = store.fleet(&format!("limits: {{it: {{{}}}}}", terms(algorithm, 5, "min")));
        api.advance(7000);
        let mut held = Vec::new();
        for _ in 0..5 {
            held.push(api.send("/").await);
        }
        let wait = api.wait("/").await.unwrap() as u64;
        api.advance(wait - 1);
        assert_eq!(api.send("/").await.refusal().unwrap().headers()["retry-after"], "1", "{algorithm}");
        api.advance(1);
        assert!(api.passes("/").await, "{algorithm}");
    }
}

async fn a_token_bucket_refills_and_holds_its_burst(store: &Store) {
    let api = store.fleet("limits: {it: {rate: 6/min, burst: 8}}");
    assert_eq!((api.burst("/").await, api.wait("/").await), (8, Some(10_000)));
    api.advance(25_000);
    assert_eq!((api.burst("/").await, api.wait("/").await), (2, Some(5000)));
    api.advance(600_000);
    assert_eq!((remaining(&api.send("/").await), api.burst("/").await), (vec![7], 7));
}

async fn a_leaky_bucket_books_every_nodes_departures_on_one_schedule(store: &Store) {
    for (terms, delays) in
        [("algorithm: leaky-bucket, queue: 3", [0, 10, 20, 30]), ("burst: 2, wait: 25s", [0, 0, 10, 20])]
    {
        let api = store.fleet(&format!("limits: {{it: {{rate: 6/min, {terms}}}}}"));
        let mut held = Vec::new();
        for delay in delays {
            let decision = api.send("/").await;
            assert_eq!((decision.is_allowed(), decision.delay().as_secs()), (true, delay), "{terms}");
            held.push(decision);
        }
        assert!(!api.passes("/").await);
        let mut now = 0;
        for (mut decision, due) in held.into_iter().zip(delays) {
            api.advance((due - now) * 1000);
            now = due;
            assert!(decision.ready().now_or_never().is_some(), "{terms}");
        }
    }
}

async fn windows_end_where_their_algorithm_says(store: &Store) {
    // Ten are spent 45 seconds into a minute, and more are asked for at 60, 90 and 105.
    for (algorithm, passed) in
        [("fixed-window", [10, 0, 0]), ("anchored-window", [0, 0, 10]), ("sliding-window", [0, 5, 2])]
    {
        let api = store.fleet(&format!("limits: {{it: {{rate: 10/min, algorithm: {algorithm}}}}}"));
        api.advance(45_000);
        assert_eq!(api.burst("/").await, 10);
        for (millis, passed) in [15_000, 30_000, 15_000].into_iter().zip(passed) {
            api.advance(millis);
            assert_eq!(api.burst("/").await, passed, "{algorithm}");
        }
    }
}

async fn a_sliding_log_frees_each_entry_after_one_period(store: &Store) {
    let api = store.fleet("limits: {it: {rate: 10/min, algorithm: sliding-log}}");
    assert!(api.passes("/?cost=3").await);
    api.advance(20_000);
    assert_eq!(api.burst("/").await, 7);
    assert_eq!((api.wait("/?cost=3").await, api.wait("/?cost=4").await), (Some(40_000), Some(60_000)));
    api.advance(40_000);
    assert_eq!(api.burst("/").await, 3);
}

async fn a_cost_spends_looks_or_never_fits(store: &Store) {
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
        let api = store.fleet(&format!("limits: {{it: {{rate: 10/min, algorithm: {algorithm}}}}}"));
        assert_eq!(api.wait("/?cost=11").await, None);
        assert_eq!(api.wait(&format!("/?cost={}", u64::MAX)).await, None);
        assert_eq!(remaining(&api.send("/?cost=7").await), [3]);
        assert_eq!(api.burst("/?cost=4").await, 0);
        assert_eq!(remaining(&api.send("/?cost=0").await), [3]);
        assert_eq!(
            api.burst("/?cost=3").await,
            1,
            "{algorithm}: a dearer refusal does not stop a cheaper call"
        );
    }
}

async fn state_goes_only_once_it_equals_a_new_clients(store: &Store) {
    let api = store.fleet("limits: {it: 1/20s}");
    let mut passed = 0;
    for _ in 0..30 {
        passed += usize::from(api.passes("/").await);
        api.advance(2000);
    }
    assert_eq!(passed, 3);
}

async fn extreme_rates_are_exact(store: &Store) {
    let api = store.fleet("limits: {it: {rate: 1000000/hour}}");
    assert!(api.passes("/").await);
    api.advance(10 * 365 * 86_400_000);
    assert_eq!(remaining(&api.send("/").await), [999_999]);

    let api = store.fleet("limits: {it: {rate: 99999989/s, burst: 9999998900}}");
    assert!(api.passes("/?cost=9999998900").await);
    api.advance(1000);
    assert_eq!((api.passes("/?cost=99999990").await, api.passes("/?cost=99999989").await), (false, true));

    let api = store.fleet("limits: {it: {rate: 1/year, algorithm: token-bucket}}");
    assert_eq!((api.burst("/").await, api.wait("/").await), (1, Some(365 * 86_400_000)));
    assert_eq!(store.fleet("limits: {it: 0/s}").wait("/").await, None);
}

async fn calendar_periods_renew_at_local_midnight(store: &Store) {
    for (terms, last_minute, hours) in [
        ("rate: 3/month", "2028-01-31T23:59:00Z", 29 * 24),
        ("rate: 3/day, timezone: Asia/Singapore", "2027-01-01T15:59:00Z", 24),
        ("rate: 3/day, timezone: Europe/Berlin", "2027-03-27T22:59:00Z", 23),
        ("rate: 3/day, timezone: Europe/Berlin", "2027-10-30T21:59:00Z", 25),
    ] {
        let api = store.fleet(&format!("limits: {{it: {{{terms}}}}}"));
        api.set_time(last_minute);
        assert_eq!((api.burst("/").await, api.wait("/").await), (3, Some(60_000)), "{terms}");
        api.advance(60_000);
        assert_eq!((api.burst("/").await, api.wait("/").await), (3, Some(hours * 3_600_000)), "{terms}");
    }
}

async fn grace_admits_more_than_clients_are_told(store: &Store) {
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
        let api =
            store.fleet(&format!("limits: {{it: {{rate: 20/min, algorithm: {algorithm}, grace: 10%}}}}"));
        let first = api.send("/").await;
        let standing = first.limits().next().unwrap();
        assert_eq!((standing.limit, standing.remaining), (20, 19), "{algorithm}");
        assert_eq!(api.burst("/").await, 21, "{algorithm}");
    }
}

async fn mixed_traffic_gets_the_answers_of_a_single_node(store: &Store) {
    let mut seed = 7_u64;
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (seed >> 33) % below
    };
    for algorithm in ALGORITHMS {
        let policy = format!("limits: {{it: {{{}}}}}", terms(algorithm, 13, "hour"));
        let (api, model) = (store.fleet(&policy), Store::memory().fleet(&policy));
        let mut held = Vec::new();
        for step in 0..200 {
            let pause = [0, 0, 0, 100, 60_000, 900_000][random(6) as usize];
            let target = format!("/?peer={}&cost={}", random(2), random(5));
            api.advance(pause);
            model.advance(pause);
            let pair = [api.send(&target).await, model.send(&target).await];
            // A remembered refusal's wait does not know what other nodes have charged in the half second since.
            let [got, wanted] = pair.each_ref().map(|it| {
                (it.is_allowed().then(|| remaining(it)), it.retry_after().filter(|_| pause >= 500))
            });
            assert_eq!(got, wanted, "{algorithm}, step {step}: {target}");
            held.push(pair);
        }
    }
}
