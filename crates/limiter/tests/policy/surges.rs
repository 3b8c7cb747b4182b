//! What clients are told of `concurrent`, `block` and `adaptive`.

use std::net::IpAddr;

use http::HeaderMap;
use tidegate::{Decision, Identity, Policy, Request};

use crate::{Harness, at_once};

const ADAPTIVE: &str =
    "plans: {free: {priority: 1}, trial: {priority: 1}, team: {priority: 5}, pro: {priority: 9}}
limits: {l: {rate: 1000/min, by: plan, adaptive: cpu}}";

impl Harness {
    fn send_on(&self, plan: Option<&str>) -> Decision {
        let (headers, mut identity) = (HeaderMap::new(), Identity::default());
        identity.plan = plan.map(str::to_owned);
        let request = Request::of("GET", "/", &headers).peer(IpAddr::from([192, 0, 2, 1]));
        at_once(self.limiter.decide(&request.identity(&identity))).unwrap()
    }
}

#[test]
fn slots_are_told_when_they_refuse_or_stand_alone() {
    let harness =
        Harness::new("limits: {jobs: {concurrent: 1}, calls: {rate: 100/min, when: {path: /paced}}}");
    let headers = harness.headers("/");
    assert_eq!(headers["ratelimit-policy"], r#""jobs";q=1;qu="concurrent-requests""#);
    assert_eq!(headers["ratelimit"], r#""jobs";a=0"#);
    assert_eq!(harness.headers("/paced")["x-ratelimit-limit"], "100");

    let _held = harness.send("/");
    harness.advance(86_400_000);
    let headers = harness.headers("/paced");
    let told = ["retry-after", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
    assert_eq!(told.map(|name| headers[name].to_str().unwrap()), ["1", "1", "0", "1704153601"]);
}

#[test]
fn no_slot_is_held_where_no_response_is_seen() {
    let (harness, headers) = (Harness::new("limits: {jobs: {concurrent: 1, by: global}}"), HeaderMap::new());
    let unseen =
        at_once(harness.limiter.decide(&Request::of("GET", "/", &headers).without_response())).unwrap();
    let ruling = harness.rule("a=b");
    assert!(unseen.is_allowed() && !unseen.is_open() && ruling.is_allowed() && harness.passes("/"));
}

#[test]
fn a_flood_of_blocked_clients_stays_under_the_cap() {
    let harness =
        Harness::new("store: {max_counters: 2000}\nlimits: {l: {rate: 1/s, by: 'query:id', block: 1h}}");
    for id in 0..10_000 {
        assert!(harness.passes(&format!("/?id={id}")));
        harness.passes(&format!("/?id={id}"));
    }
    harness.advance(5000);
    let blocked = (0..10_000).filter(|id| !harness.passes(&format!("/?id={id}|cost: 0"))).count();
    assert!((500..=2000).contains(&blocked), "{blocked}");
}

#[test]
fn pressure_lowers_the_lowest_plans_first_down_to_the_floor() {
    let harness = Harness::new(ADAPTIVE);
    for (level, expected) in [
        (0.0, [1000, 1000, 1000, 1000, 1000]),
        (0.125, [550, 1000, 1000, 1000, 1000]),
        (0.375, [100, 550, 550, 1000, 1000]),
        (0.75, [100, 100, 100, 100, 1000]),
        (7.0, [100, 100, 100, 100, 100]),
        (f64::NAN, [1000, 1000, 1000, 1000, 1000]),
    ] {
        harness.limiter.set_pressure("cpu", level);
        harness.limiter.set_pressure("other", 1.0);
        let plans = [None, Some("free"), Some("trial"), Some("team"), Some("pro")];
        assert_eq!(
            plans.map(|plan| harness.send_on(plan).limits().next().unwrap().limit),
            expected,
            "{level}"
        );
    }
    assert_eq!((harness.limiter.pressure("cpu"), harness.limiter.pressure("other")), (Some(0.0), None));
}

#[test]
fn a_lowered_rate_is_told_and_keeps_what_was_used_across_reloads() {
    for algorithm in ["token-bucket", "fixed-window", "anchored-window", "sliding-window", "sliding-log"] {
        let policy = format!(
            "limits: {{l: {{rate: 40/min, algorithm: {algorithm}, adaptive: {{signal: cpu, floor: 25%}}}}}}"
        );
        let mut harness = Harness::new(&policy);
        assert!(harness.passes("/|cost: 4"));
        harness.limiter.set_pressure("cpu", 1.0);
        harness.reload(&policy);
        let headers = harness.headers("/");
        assert_eq!(headers["ratelimit-policy"], r#""l";q=10;w=60"#);
        assert_eq!((&headers["x-ratelimit-limit"], harness.burst("/")), (&"10".parse().unwrap(), 5));
        assert_eq!(harness.headers("/|cost: 11")["retry-after"], "5", "it fits once the pressure falls");
        assert!(!harness.headers("/|cost: 41").contains_key("retry-after"));
        harness.limiter.set_pressure("cpu", 0.0);
        assert_eq!(harness.burst("/"), 30, "{algorithm}");
    }
}

#[test]
fn pressure_lowers_slots_too() {
    let harness = Harness::new("limits: {l: {concurrent: 20, adaptive: cpu}}");
    harness.limiter.set_pressure("cpu", 1.0);
    assert_eq!([(); 3].map(|()| harness.send("/")).map(|held| held.is_allowed()), [true, true, false]);
}

#[test]
fn mistakes_say_how_to_mend_them() {
    for (keys, mend) in [
        ("by: ip", "needs a `rate`"),
        ("rate: 1/s, concurrent: 2", "write two limits"),
        ("concurrent: 2, burst: 3", "`burst` is for a `rate`"),
        ("concurrent: 2, overrides: [{when: {path: /a}, rate: 1/s}]", "all have `concurrent`"),
        ("concurrent: 2, tolerance: 5%", "`concurrent` is exact"),
        ("rate: 1/s, block: 1m, tolerance: 5%", "`block` is exact"),
        ("rate: 1/s, block: 10", "with its unit"),
    ] {
        let error = Policy::from_yaml(&format!("limits: {{l: {{{keys}}}}}")).unwrap_err().to_string();
        assert!(error.contains(mend), "{error}");
    }
}
