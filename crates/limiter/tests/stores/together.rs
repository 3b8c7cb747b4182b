//! Several limits on one request. On a Cluster their counters lie in different slots.

use crate::fleet::remaining;
use crate::{ALGORITHMS, Store, terms};

on_every_store!(
    a_refusal_by_one_limit_charges_no_other,
    a_refusal_by_the_widest_limit_gives_the_others_back,
    a_race_on_several_limits_never_admits_too_many,
    two_refusals_name_the_longer_wait,
    a_shadow_limit_only_counts,
    counters_never_run_together,
);

async fn a_refusal_by_one_limit_charges_no_other(store: &Store) {
    let api = store
        .fleet("limits: {all: {rate: 20/min, by: global}, exports: {rate: 2/min, when: {path: /exports}}}");
    assert_eq!((api.burst("/exports").await, api.burst("/").await), (2, 18));
}

async fn a_refusal_by_the_widest_limit_gives_the_others_back(store: &Store) {
    for algorithm in ALGORITHMS {
        let own = terms(algorithm, 10, "min");
        let api = store.fleet(&format!(
            "limits:
              own: {{{own}}}
              tenant: {{rate: 12/min, by: query:tenant}}
              exports: {{rate: 2/min, by: global, when: {{path: /exports}}}}"
        ));
        assert_eq!(api.burst("/exports?tenant=acme&peer=9").await, 2);
        assert_eq!(api.burst("/exports?tenant=acme").await, 0);
        assert_eq!(api.burst("/?tenant=acme").await, 10, "{algorithm}");
    }
}

async fn a_race_on_several_limits_never_admits_too_many(store: &Store) {
    let api = store.fleet("limits: {own: 20/min, all: {rate: 50/min, by: global}}");
    let targets = ["/?peer=1", "/?peer=2", "/?peer=3", "/?peer=4"];
    let passed = futures_util::future::join_all(targets.map(|target| api.rush(100, target))).await;
    assert!(passed.iter().all(|passed| *passed <= 20), "{passed:?}");
    assert_eq!(passed.iter().sum::<usize>(), 50);
}

async fn two_refusals_name_the_longer_wait(store: &Store) {
    for (own, all) in [("min", "hour"), ("hour", "min")] {
        let api = store.fleet(&format!("limits: {{own: 1/{own}, all: {{rate: 1/{all}, by: global}}}}"));
        assert!(api.passes("/").await);
        // Later rounds meet remembered refusals.
        for _ in 0..9 {
            assert_eq!(api.wait("/").await, Some(3_600_000), "own: 1/{own}");
        }
    }
}

async fn a_shadow_limit_only_counts(store: &Store) {
    let api = store.fleet("limits: {real: 5/min, trial: {rate: 2/min, by: global, shadow: true}}");
    for (left, would_refuse) in
        [([4, 1], false), ([3, 0], false), ([2, 0], true), ([1, 0], true), ([0, 0], true)]
    {
        let decision = api.send("/").await;
        assert!(decision.is_allowed());
        assert_eq!(remaining(&decision), left);
        assert_eq!(decision.limits().any(|limit| limit.refuses), would_refuse);
    }
    assert!(!api.passes("/").await);
}

async fn counters_never_run_together(store: &Store) {
    let api = store.fleet(
        "limits: {a: {rate: 1/min, by: [query:x, query:y]}, b: {rate: 1/min, by: [query:x, query:y]}}",
    );
    for query in
        ["x=ab&y=c", "x=a&y=bc", "x=a:&y=b", "x=a&y=:b", "x=a%00&y=b", "x={a}&y=b", "x=}&y={", "x=%ff&y=b"]
    {
        assert_eq!(api.burst(&format!("/?{query}")).await, 1, "{query}");
    }
    assert_eq!(api.burst("/?x=decoy&x=ab&y=c").await, 0);
    assert_eq!(api.burst("/?x=decoy&y=c").await, 1);
}
