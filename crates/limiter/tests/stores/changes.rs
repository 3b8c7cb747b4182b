//! Reloads and resets.

use tidegate::Attribute;

use crate::fleet::ask;
use crate::{ALGORITHMS, Store, terms};

on_every_store!(
    a_reload_keeps_usage_under_the_limits_name,
    a_raised_limit_outlives_no_refusal,
    a_changed_algorithm_still_limits,
    nodes_with_different_histories_share_a_counter,
    a_reset_on_one_node_reaches_all,
);

async fn a_reload_keeps_usage_under_the_limits_name(store: &Store) {
    let mut api = store.fleet("limits: {hourly: 10/hour}");
    assert_eq!((api.burst("/").await, api.wait("/").await), (10, Some(360_000)));
    api.reload("limits: {other: {rate: 999/hour, by: global}, hourly: 10/hour}");
    assert_eq!(api.wait("/").await, Some(360_000));
    api.reload("limits: {renamed: 10/hour}");
    assert_eq!(api.burst("/").await, 10);
}

async fn a_raised_limit_outlives_no_refusal(store: &Store) {
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
        let policy = |count| format!("limits: {{it: {{{}}}}}", terms(algorithm, count, "hour"));
        let mut api = store.fleet(&policy(10));
        assert_eq!(api.burst("/").await, 10);
        api.reload(&policy(13));
        assert_eq!(api.burst("/").await, 3, "{algorithm}");
        api.reload(&policy(5));
        assert_eq!(api.burst("/").await, 0, "{algorithm}");
    }
}

async fn a_changed_algorithm_still_limits(store: &Store) {
    let policy = |algorithm| format!("limits: {{it: {{{}}}}}", terms(algorithm, 5, "hour"));
    for (before, after) in ALGORITHMS.into_iter().flat_map(|before| ALGORITHMS.map(|after| (before, after))) {
        let mut api = store.fleet(&policy(before));
        assert_eq!(api.rush(9, "/").await, 5);
        api.reload(&policy(after));
        assert!(api.rush(9, "/").await <= 5, "{before} to {after}");
        api.advance(2 * 3_600_000);
        assert_eq!(api.rush(9, "/").await, 5, "{before} to {after}");
    }
}

async fn nodes_with_different_histories_share_a_counter(store: &Store) {
    let mut api = store.fleet("limits: {it: 10/hour}");
    for policy in ["limits: {first: 1/s}", "limits: {second: 99/hour, it: 10/hour}"] {
        api.nodes[1] = api.nodes[1].with_policy(api.policy(policy)).unwrap();
    }
    assert_eq!(api.burst("/").await, 10);
}

async fn a_reset_on_one_node_reaches_all(store: &Store) {
    for algorithm in ALGORITHMS.into_iter().filter(|name| *name != "leaky-bucket") {
        let own = terms(algorithm, 5, "hour");
        let api = store.fleet(&format!("limits: {{own: {{{own}}}, all: {{rate: 99/day, by: global}}}}"));
        assert_eq!((api.burst("/").await, api.burst("/?peer=2").await), (5, 5));
        let client = [(Attribute::Ip, "192.0.2.1".to_owned())];
        assert_eq!(api.nodes[1].counters(&client, None).await.unwrap()[0].remaining, 0);
        assert_eq!(api.nodes[0].reset(&client, None).await.unwrap()[0].remaining, 5);
        assert!(ask(&api.nodes[0], "/").await.is_allowed(), "{algorithm}: at once on the node that took it");
        api.advance(500);
        assert!(
            ask(&api.nodes[1], "/").await.is_allowed(),
            "{algorithm}: on others, once refusals are forgotten"
        );
        assert_eq!((api.burst("/").await, api.burst("/?peer=2").await), (3, 0));
        assert_eq!(api.nodes[2].counters(&[], Some("all")).await.unwrap()[0].remaining, 84);
    }
}
