//! Calls with several descriptors: all or none, refunds and debt.

use std::time::Duration;

use crate::calls::{rule, summary};
use crate::{ALGORITHMS, Fleet, Store, terms};

on_every_store!(
    a_refused_call_spends_nothing,
    quotas_refuse_only_together,
    a_quota_group_is_over_when_any_member_is,
    a_reported_cost_is_charged_beyond_a_file_limit,
    a_rejected_unit_cost_is_charged_only_to_the_exceeded_limit,
    check_changes_nothing_and_consume_always_charges,
    a_refund_stops_at_zero,
    a_refund_shows_at_once_and_applies_in_a_refused_call,
    a_log_gives_back_its_newest_amounts,
    debt_is_charged_in_full_and_paid_off,
    debt_is_charged_whatever_refuses_and_however_often,
    the_deepest_debt_is_exact,
    a_refusal_waits_for_the_limit_that_it_used_up,
    a_limit_that_lacks_its_value_is_named_once,
);

/// On one node, so that what it remembers is tried too.
async fn expect(api: &Fleet, steps: &[(&str, &str)]) {
    for (index, (call, expected)) in steps.iter().enumerate() {
        assert_eq!(summary(&rule(&api.nodes[0], call).await, call), *expected, "step {index}: {call}");
    }
}

/// Nothing is held, so a leaky bucket that has just let something through admits no more.
fn after_spending(algorithm: &str, summary: &'static str) -> &'static str {
    if algorithm == "leaky-bucket" { "ok 0" } else { summary }
}

async fn a_refused_call_spends_nothing(store: &Store) {
    let api =
        store.fleet("limits: {users: {rate: 2/min, by: 'attr:user'}, teams: {rate: 3/min, by: 'attr:team'}}");
    let steps = [
        ("user=ann | team=x | org=o @9/min", "ok 1 2 8"),
        ("user=ann | team=x | org=o @9/min", "ok 0 1 7"),
        ("user=ann | team=x | org=o @9/min", "over 0! 1 7"),
        ("user=bob | team=x", "ok 1 0"),
        ("user=bob | team=x", "over 1 0!"),
        ("user=bob +0 | org=o @9/min +0", "ok 1 7"),
    ];
    expect(&api, &steps).await;
}

/// Starts a fleet on a ratelimit file with the domain `shop`.
fn start_with_descriptors(store: &Store, descriptors: &str) -> Fleet {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("domain: shop\ndescriptors:{descriptors}")).unwrap();
    store.fleet(&format!("service: {{envoy_configs: '{}'}}", file.path().display()))
}

async fn quotas_refuse_only_together(store: &Store) {
    let api = start_with_descriptors(
        store,
        "
        - {key: small, quota_mode: true, rate_limit: {unit: minute, requests_per_unit: 1}}
        - {key: large, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 2}}
        - {key: user, rate_limit: {unit: hour, requests_per_unit: 9}}",
    );
    let call = "small=1 | large=1 | user=ann";
    expect(&api, &[(call, "ok 0 1 8"), (call, "ok 0! 0 7"), (call, "over 0! 0! 7"), ("user=ann +0", "ok 7")])
        .await;
    assert_eq!(rule(&api.nodes[1], call).await.refusal().unwrap().headers()["retry-after"], "60");
    api.advance(60_000);
    expect(&api, &[(call, "ok 0 0! 6")]).await;
}

async fn a_quota_group_is_over_when_any_member_is(store: &Store) {
    let api = start_with_descriptors(
        store,
        "
        - key: backend_name
          quota_mode: true
          rate_limit: {unit: hour, requests_per_unit: 1000}
          descriptors:
            - {key: tenant, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 2}}
            - {key: model_name_override, quota_mode: true, rate_limit: {unit: hour, requests_per_unit: 9}}
        - {key: user, rate_limit: {unit: hour, requests_per_unit: 9}}",
    );
    let one_group = "backend_name=a | backend_name=a tenant=x";
    let two_groups =
        "backend_name=a | backend_name=a tenant=x | backend_name=b | backend_name=b tenant=x | user=ann";
    let steps = [
        (one_group, "ok 999 1"),
        (one_group, "ok 998 0"),
        (one_group, "over 998 0!"),
        (two_groups, "ok 997 0! 999 1 8"),
        (two_groups, "ok 996 0! 998 0 7"),
        (two_groups, "over 996 0! 998 0! 7"),
        ("backend_name=a tenant=x | backend_name=a model_name_override=m", "ok 0! 8"),
        ("backend_name=a tenant=x | unknown=1", "over 0! -"),
    ];
    expect(&api, &steps).await;
}

const TEAM_LIMITS: &str = "
    - {key: team, rate_limit: {unit: hour, requests_per_unit: 1000}}
    - {key: org, rate_limit: {unit: hour, requests_per_unit: 9000}}";

async fn a_reported_cost_is_charged_beyond_a_file_limit(store: &Store) {
    let api = start_with_descriptors(store, TEAM_LIMITS);
    let steps = [
        ("team=x +900 | org=o +900 | own=1 @1000/hour +900", "ok 100 8100 100"),
        ("team=x +0 | own=1 @1000/hour +0", "ok 100 100"),
        ("team=x +300 | org=o +300 | own=1 @1000/hour +300", "over 0! 7800 0!"),
        ("team=x +0 | own=1 @1000/hour +0", "over 0! 0!"),
        ("team=x -250", "ok 50"),
        ("team=y +5000", "over 0!"),
        ("team=y +0", "over 0!"),
    ];
    expect(&api, &steps).await;
}

async fn a_rejected_unit_cost_is_charged_only_to_the_exceeded_limit(store: &Store) {
    let api = start_with_descriptors(store, TEAM_LIMITS);
    let steps = [
        ("team=x +1000 | team=y +1000", "ok 0 0"),
        ("team=x +0 | team=y +0", "ok 0 0"),
        ("team=x | org=o", "over 0! 9000"),
        ("team=x | org=o", "over 0! 9000"),
        ("team=y", "over 0!"),
        ("team=x +0 | team=y +0 | org=o +0", "over 0! 0! 9000"),
        ("team=x -5 | team=y -5", "ok 3 4"),
    ];
    expect(&api, &steps).await;
}

async fn check_changes_nothing_and_consume_always_charges(store: &Store) {
    for options in ["", ", overdraw: true", ", algorithm: fixed-window, tolerance: 1%"] {
        let api = store.fleet(&format!("limits: {{teams: {{rate: 10/hour, by: 'attr:team'{options}}}}}"));
        let steps = [
            ("check: team=x +10 | own=1 @10/hour +10", "ok 10 10"),
            ("consume: team=x +6 | own=1 @10/hour +2", "ok 4 8"),
            ("check: team=x +5 | own=1 @10/hour +9", "over 4! 8!"),
            ("check: team=x -5 | own=1 @10/hour +8", "ok 4 8"),
            ("consume: team=x +6 | own=1 @10/hour", "over 0! 7"),
            ("check: team=x +0", "over 0!"),
            ("consume: team=x -3", "ok 1"),
        ];
        expect(&api, &steps).await;
    }
    let api = store.fleet("limits: {teams: {rate: 10/hour, by: 'attr:team', block: 1h}}");
    expect(&api, &[("team=x +6", "ok 4"), ("check: team=x +6", "over 4!"), ("team=x", "ok 3")]).await;
}

async fn a_refund_stops_at_zero(store: &Store) {
    for algorithm in ALGORITHMS {
        let api =
            store.fleet(&format!("limits: {{users: {{{}, by: 'attr:user'}}}}", terms(algorithm, 10, "min")));
        let steps = [
            ("user=ann -3", "ok 10"),
            ("user=ann +6", after_spending(algorithm, "ok 4")),
            ("user=ann -2", "ok 6"),
            ("user=ann +0", "ok 6"),
            ("user=ann -18446744073709551615", "ok 10"),
            ("user=ann +9", after_spending(algorithm, "ok 1")),
        ];
        expect(&api, &steps).await;
    }
}

async fn a_refund_shows_at_once_and_applies_in_a_refused_call(store: &Store) {
    let api = store.fleet("limits: {users: {rate: 2/min, by: 'attr:user'}}");
    let steps = [
        ("user=ann +2 | user=bob +2", "ok 0 0"),
        ("user=ann", "over 0!"),
        ("user=ann -1 | user=bob", "over 1 0!"),
        ("user=ann", "ok 0"),
    ];
    expect(&api, &steps).await;

    let api =
        store.fleet("limits: {all: {rate: 1000/hour, algorithm: fixed-window, by: global, tolerance: 10%}}");
    expect(&api, &[("a=1 +1000", "ok 0"), ("a=1", "over 0!"), ("a=1 -5", "ok 5"), ("a=1", "ok 4")]).await;
}

async fn a_log_gives_back_its_newest_amounts(store: &Store) {
    let api = store.fleet("limits: {all: {rate: 10/min, algorithm: sliding-log, by: global}}");
    for (call, summary) in [("a=1 +4", "ok 6"), ("a=1 +3", "ok 3"), ("a=1 +2", "ok 1"), ("a=1 -4", "ok 5")] {
        expect(&api, &[(call, summary)]).await;
        api.advance(10_000);
    }
    api.advance(20_000);
    expect(&api, &[("a=1 +0", "ok 9")]).await;
}

async fn debt_is_charged_in_full_and_paid_off(store: &Store) {
    // The seconds until 25 units are down to the limit of 10.
    for (algorithm, seconds) in ALGORITHMS.into_iter().zip([90, 90, 60, 60, 96, 60]) {
        let terms = terms(algorithm, 10, "min");
        let api = store.fleet(&format!("limits: {{all: {{{terms}, by: global, overdraw: true}}}}"));
        expect(&api, &[("a=1 +4", after_spending(algorithm, "ok 6")), ("a=1 +21", "over 0!")]).await;
        let look = rule(&api.nodes[1], "a=1 +0").await;
        assert_eq!(look.status(0).reset_after, Some(Duration::from_secs(seconds)), "{algorithm}");
        api.advance(seconds * 1000 - 1);
        assert!(!rule(&api.nodes[2], "a=1 +0").await.is_allowed(), "{algorithm}");
        api.advance(1);
        assert!(rule(&api.nodes[2], "a=1 +0").await.is_allowed(), "{algorithm}");
    }
}

async fn debt_is_charged_whatever_refuses_and_however_often(store: &Store) {
    let api = store.fleet(
        "limits:
          users: {rate: 1/min, by: 'attr:user'}
          nodes: {rate: 0/min, by: 'attr:node', store: local}
          tokens: {rate: 100/min, by: 'attr:team', overdraw: true}",
    );
    let call = "user=ann | team=x +30";
    let steps = [
        (call, "ok 0 70"),
        (call, "over 0! 40"),
        (call, "over 0! 10"),
        ("node=1 | team=x +5", "over 0! 5"),
        ("user=bob | team=x +30", "over 1 0!"),
        ("team=x -40 | user=bob +0", "ok 15 1"),
    ];
    expect(&api, &steps).await;
}

async fn the_deepest_debt_is_exact(store: &Store) {
    for algorithm in ALGORITHMS {
        let terms = terms(algorithm, 10, "min");
        let api = store.fleet(&format!("limits: {{all: {{{terms}, by: global, overdraw: true}}}}"));
        let (most, back) = ("a=1 +18446744073709551615", format!("a=1 -{}", (1u64 << 52) - 3));
        expect(&api, &[(most, "over 0!"), (most, "over 0!"), (most, "over 0!"), (&back, "ok 7")]).await;
    }
}

async fn a_refusal_waits_for_the_limit_that_it_used_up(store: &Store) {
    // The seconds until 6 more fit beside the 6 that were charged. A log's wait errs high.
    for (algorithm, seconds) in ALGORITHMS.into_iter().zip([12, 36, 60, 60, 80, 60]) {
        let terms = terms(algorithm, 10, "min");
        let api = store.fleet(&format!(
            "limits: {{users: {{rate: 1/s, by: 'attr:user'}}, teams: {{{terms}, by: 'attr:team', overdraw: true}}}}"
        ));
        expect(&api, &[("user=ann", "ok 0")]).await;
        let wait =
            async |call| rule(&api.nodes[0], call).await.refusal().unwrap().headers()["retry-after"].clone();
        if algorithm != "leaky-bucket" {
            assert_eq!(wait("user=ann | team=y +5").await, "1", "{algorithm}");
        }
        let call = "user=ann | team=x +6";
        assert_eq!(wait(call).await, seconds.to_string(), "{algorithm}");
        api.advance(seconds * 1000);
        assert!(rule(&api.nodes[0], call).await.is_allowed(), "{algorithm}");
    }
}

async fn a_limit_that_lacks_its_value_is_named_once(store: &Store) {
    let terms = "{rate: 1/s, by: 'attr:user', if_missing: deny}";
    let api = store.fleet(&format!("limits: {{a: {terms}, b: {terms}}}"));
    let refusal = rule(&api.nodes[0], "x=1 | y=1").await.refusal().unwrap();
    assert!(str::from_utf8(refusal.body()).unwrap().contains(r#"["a","b"]"#), "{refusal:?}");
}
