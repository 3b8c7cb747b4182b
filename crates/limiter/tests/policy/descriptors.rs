//! How Envoy's descriptors meet the policy's own limits.

use std::time::Duration;

use http::HeaderMap;
use tidegate::{Descriptor, Policy};

use crate::{Harness, at_once};

#[test]
fn entries_are_attributes_and_the_domain_is_one_too() {
    let api = Harness::new(
        "limits:
          users: {rate: 5/min, by: 'attr:user', when: {domain: shop}, if_missing: skip}
          clients: {rate: 3/min, by: ip}
          domains: {rate: 9/min, by: domain, when: {'attr:kind': bulk}}",
    );
    api.expect(&[
        ("user=ann", "ok 4"),
        ("user=ann | user=bob | colour=red", "ok 3 4 -"),
        ("blog> user=ann", "ok -"),
        ("remote_address=2001:db8::1", "ok 2"),
        ("remote_address=[2001:DB8::2]:443 user=cy", "ok 1"),
        ("remote_address=nonsense", "ok -"),
        ("kind=bulk +4", "ok 5"),
        ("blog> kind=bulk", "ok 8"),
    ]);
    api.call("remote_address=192.0.2.1 +2");
    assert_eq!(api.burst("/"), 1, "the gateway's requests count on the same counter");
}

#[test]
fn a_counter_that_several_descriptors_reach_is_charged_once() {
    let api = Harness::new(
        "limits: {all: {rate: 10/min, by: global, overrides: [{when: {'attr:plan': trial}, rate: 7/min}]}}",
    );
    api.expect(&[
        ("a=1 | b=2 | c=3", "ok 9 9 9"),
        ("a=1 +3 | b=2 +2", "ok 6 6"),
        ("a=1 | plan=trial", "ok 2 2"),
    ]);
    assert_eq!(api.limiter.stats().limits[0].allowed, 3);
}

#[test]
fn a_limit_falls_back_only_if_no_descriptor_has_its_values() {
    let api = Harness::new("limits: {users: {rate: 5/min, by: 'attr:user', unless: {'attr:user': root}}}");
    api.expect(&[
        ("remote_address=192.0.2.1 | user=ann", "ok - 4"),
        ("remote_address=192.0.2.1 | user=root", "ok - -"),
        ("remote_address=192.0.2.1 | user=", "ok 4 -"),
    ]);
    let api = Harness::new(
        "limits:
          users: {rate: 5/min, by: 'attr:user', if_missing: deny}
          tokens: {rate: 50/min, by: 'attr:team', overdraw: true}",
    );
    api.expect(&[("a=1 | user=ann", "ok - 4"), ("a=1", "over 0!"), ("team=x +20", "over 0!")]);
    api.expect(&[("team=x +0 | user=bob +0", "ok 30 5")]);
    assert!(str::from_utf8(api.rule("a=1").refusal().unwrap().body()).unwrap().contains("lacks attr:user"));
}

#[test]
fn the_lists_of_networks_hold_for_the_whole_call() {
    let api = Harness::new(
        "networks: {allow: 192.0.2.0/24, exempt: 192.0.2.9}\nlimits: {users: {rate: 5/min, by: 'attr:user'}}",
    );
    api.expect(&[
        ("user=ann | remote_address=192.0.2.1", "ok 4 -"),
        ("user=ann | remote_address=192.0.2.9", "ok - -"),
        ("user=ann | remote_address=198.51.100.1", "over -! -!"),
    ]);
}

#[test]
fn the_callers_limit_replaces_those_that_the_entries_lead_to() {
    let api = Harness::new("limits: {users: {rate: 1/min, by: 'attr:user'}, all: {rate: 6/min, by: global}}");
    api.expect(&[
        ("user=ann @2/min", "ok 1"),
        ("user=ann @2/min", "ok 0"),
        ("user=ann @2/min", "over 0!"),
        ("user=ann @4/min", "ok 0"),
        ("user=ann @2/hour | user=bob @3/min", "ok 1 2"),
        ("user=ann", "ok 0"),
        ("user=cy @100/min +2", "over 1!"),
    ]);
    let refusal = api.rule("user=ann @2/min").refusal().unwrap();
    assert_eq!(refusal.headers()["ratelimit-policy"], "\"caller-limit\";q=2;w=60");
}

#[test]
fn a_status_has_the_time_to_be_whole_or_else_to_retry() {
    let api = Harness::new(
        "limits: {users: {rate: 6/min, by: 'attr:user'}, trial: {rate: 1/min, by: global, shadow: true}}",
    );
    let ruling = api.rule("user=ann +6");
    let (status, mut headers) = (ruling.status(0), HeaderMap::new());
    assert_eq!((status.name, status.rate), ("users", "6/min".parse().ok()));
    assert_eq!(status.reset_after, Some(Duration::from_secs(60)));
    ruling.write_headers(&mut headers);
    assert_eq!(headers["ratelimit"], "\"users\";a=0;w=60;c=6");

    api.advance(1500);
    assert_eq!(api.rule("user=ann").status(0).reset_after, Some(Duration::from_millis(8500)));
    assert_eq!(api.rule("user=ann +7").status(0).reset_after, None);
}

#[test]
fn a_limit_that_would_delay_refuses() {
    let api = Harness::new("limits: {paced: {rate: 10/s, algorithm: leaky-bucket, by: global}}");
    assert!(api.rule("a=1").is_allowed());
    assert_eq!(api.rule("a=1").status(0).reset_after, Some(Duration::from_millis(100)));
    assert!(!api.rule("a=1").is_allowed());
    api.advance(100);
    assert!(api.rule("a=1").is_allowed());
}

#[test]
fn a_look_stays_free_under_a_limit_with_its_own_cost() {
    let api = Harness::new("limits: {calls: {rate: 10/min, by: global, cost: 2}}");
    api.expect(&[("a=1 +7", "ok 8"), ("a=1 +0", "ok 8"), ("a=1 -1", "ok 10")]);
}

#[test]
fn overdraw_charges_ordinary_requests_too_and_is_exact() {
    let api = Harness::new("limits: {strict: {rate: 2/min, overdraw: true}}");
    assert!(api.passes("/") && api.passes("/"));
    assert_eq!(api.send("/").retry_after(), Some(Duration::from_secs(60)));
    api.advance(60_000);
    assert!(api.passes("/"));
    let error = Policy::from_yaml("limits: {a: {rate: 2/min, overdraw: true, tolerance: 5%}}").unwrap_err();
    assert!(error.message().contains("`overdraw` is exact"), "{error}");
}

#[test]
fn a_call_has_from_1_to_64_descriptors() {
    let api = Harness::new("limits: {all: {rate: 10/min, by: global}}");
    let ask =
        |count| at_once(api.limiter.decide_descriptors("shop", &vec![Descriptor::new(&[]); count])).unwrap();
    assert!(ask(0).is_err() && ask(65).is_err());
    assert_eq!(ask(64).unwrap().status(63).remaining, 9);
}
