//! Which limits count a request, and what they keep.

use std::time::Duration;

use http::HeaderMap;
use tidegate::{Attribute, Identity, Request};

use crate::{Harness, at_once};

#[test]
fn a_refusal_by_one_limit_charges_no_other() {
    let api = Harness::new("limits: {all: 20/min, exports: {rate: 2/min, when: {path: /exports}}}");
    assert_eq!(api.burst("/exports"), 2);
    assert_eq!(api.burst("/"), 18);
}

#[test]
fn a_shadow_limit_only_counts() {
    let api = Harness::new("limits: {real: 5/min, trial: {rate: 2/min, shadow: true}}");
    assert_eq!(api.headers("/")["x-ratelimit-limit"], "5");
    assert_eq!(api.burst("/"), 4);
    let stats = api.limiter.stats();
    let (real, trial) = (&stats.limits[0], &stats.limits[1]);
    assert_eq!(
        (real.allowed, real.refused, trial.allowed, trial.shadow_refused, trial.refused),
        (5, 46, 2, 3, 0)
    );
}

#[test]
fn a_cost_is_the_limits_then_the_callers_then_the_routes() {
    let api = Harness::new(
        "
        routes: [{name: search, path: /search, cost: 5}, {name: free, path: /free, cost: 0}]
        limits: {units: 100/min, requests: {rate: 100/min, cost: 1}}",
    );
    let remaining = |request| api.send(request).limits().map(|limit| limit.remaining).collect::<Vec<_>>();
    assert_eq!(remaining("/search"), [95, 99]);
    assert_eq!(remaining("/search|cost: 10"), [85, 98]);
    assert_eq!(remaining("/free"), [85, 97]);
    assert_eq!(remaining("/x/../free"), [84, 96], "a free route is an exemption");
}

#[test]
fn the_first_override_that_matches_inherits_all_but_the_burst_of_another_rate() {
    let api = Harness::new(
        "
        limits:
          calls:
            rate: 2/min
            burst: 4
            by: header:plan
            overrides:
              - {when: {header:plan: staff}, rate: unlimited}
              - {when: {header:plan: [pro, staff]}, rate: 9/min}
              - {when: {header:plan: bursty}, burst: 7}
              - {when: {header:plan: costly}, cost: 2}
              - {when: {header:plan: banned}, rate: 0/s}",
    );
    let passed = ["free", "staff", "pro", "bursty", "costly", "banned"]
        .map(|plan| api.burst(&format!("/|plan: {plan}")));
    assert_eq!(passed, [4, 50, 9, 7, 2, 0]);
}

#[test]
fn a_missing_value_is_counted_by_address_unless_the_limit_says_otherwise() {
    let policy =
        |choice: &str| Harness::new(&format!("limits: {{keys: {{rate: 3/min, by: header:x-key{choice}}}}}"));
    let api = policy("");
    assert_eq!([api.burst("/"), api.burst("/|x-key:"), api.burst("/|peer: 192.0.2.2")], [3, 0, 3]);
    assert_eq!(api.burst("/|x-key: 192.0.2.1"), 3, "a value cannot pose as an address");
    assert_eq!(policy(", if_missing: skip").burst("/"), 50);

    let refusal = policy(", if_missing: deny").send("/").refusal().unwrap();
    assert_eq!((refusal.status().as_u16(), refusal.headers().get("retry-after")), (429, None));
    assert!(str::from_utf8(refusal.body()).unwrap().contains("lacks header:x-key"));

    let headers = HeaderMap::new();
    assert_eq!(at_once(api.limiter.decide(&Request::of("", "", &headers))).unwrap().limits().count(), 0);
}

#[test]
fn counters_never_run_together() {
    let api = Harness::new(
        "limits: {a: {rate: 1/min, by: [query:x, query:y]}, b: {rate: 1/min, by: [query:x, query:y]}}",
    );
    for query in ["x=ab&y=c", "x=a&y=bc", "x=a:&y=b", "x=a&y=:b", "x=a%00&y=b", "x=a&y=%00b"] {
        assert_eq!(api.burst(&format!("/?{query}")), 1, "{query}");
    }
}

#[test]
fn verified_attributes_come_only_from_an_identity() {
    let api = Harness::new(
        "
        limits:
          anonymous: {rate: 1/min, unless: {authenticated: true}}
          calls: {rate: 2/min, by: account, when: {authenticated: true}, overrides: [{when: {plan: pro}, rate: 4/min}]}",
    );
    let (headers, mut identity) = (HeaderMap::new(), Identity::default());
    identity.account = Some("acme".into());
    let burst = |identity: &Identity| {
        let request = Request::of("GET", "/", &headers).identity(identity);
        (0..9).filter(|_| at_once(api.limiter.decide(&request)).unwrap().is_allowed()).count()
    };
    assert_eq!((api.burst("/|account: acme|plan: pro"), burst(&identity)), (1, 2));
    identity.plan = Some("pro".into());
    assert_eq!(burst(&identity), 2, "a better plan keeps what was used");
}

#[test]
fn a_reload_keeps_usage_under_the_limits_name() {
    let mut api = Harness::new("limits: {hourly: 10/hour}");
    assert_eq!(api.burst("/"), 10);
    let before = api.send("/").retry_after();
    api.reload("limits: {other: 999/s, hourly: 10/hour}");
    assert_eq!(api.send("/").retry_after(), before);
    api.reload("limits: {hourly: 12/hour}");
    assert_eq!(api.burst("/"), 2);
    assert_eq!(api.limiter.stats().limits[0].allowed, 12);
    api.reload("limits: {renamed: 12/hour}");
    assert_eq!(api.burst("/"), 12);
}

#[test]
fn days_and_months_are_the_calendars() {
    let api = Harness::new("limits: {monthly: 3/month}");
    api.set_time("2027-01-31T23:59:58Z");
    assert_eq!((api.burst("/"), api.send("/").retry_after()), (3, Some(Duration::from_secs(2))));
    api.advance(2000);
    assert_eq!((api.burst("/"), api.send("/").retry_after()), (3, Some(Duration::from_secs(28 * 86_400))));

    let api = Harness::new("{timezone: asia/singapore, limits: {daily: 5/day}}");
    api.set_time("2027-01-01T15:59:59Z");
    assert_eq!(api.burst("/"), 5);
    api.advance(1000);
    assert_eq!(api.burst("/"), 5);

    let api = Harness::new("limits: {daily: {rate: 1/day, timezone: Europe/Berlin}}");
    api.set_time("2027-10-30T22:00:00Z");
    assert_eq!((api.burst("/"), api.send("/").retry_after()), (1, Some(Duration::from_secs(25 * 3600))));
}

#[test]
fn an_operator_reads_and_resets_one_client_and_not_the_global_limit() {
    let api = Harness::new(
        "limits: {address: 5/min, tenant: {rate: 7/min, by: header:x-tenant}, all: {rate: 9/min, by: global}}",
    );
    assert_eq!((api.burst("/|x-tenant: acme"), api.burst("/|peer: 192.0.2.2|x-tenant: acme")), (5, 2));
    let tenant = [("header:X-Tenant".parse::<Attribute>().unwrap(), "acme".to_owned())];
    let address = [(Attribute::Ip, "192.0.2.1".to_owned())];
    let remaining = |client: &[(Attribute, String)], limit| {
        let counters = at_once(api.limiter.counters(client, limit)).unwrap()?;
        Ok::<_, tidegate::CounterError>(
            counters.iter().map(|counter| (counter.name, counter.remaining)).collect::<Vec<_>>(),
        )
    };
    assert_eq!(remaining(&tenant, None).unwrap(), [("tenant", 0)]);
    at_once(api.limiter.reset(&tenant, None)).unwrap().unwrap();
    assert_eq!(remaining(&tenant, None).unwrap(), [("tenant", 7)]);
    assert_eq!(remaining(&address, Some("address")).unwrap(), [("address", 0)]);
    assert_eq!(remaining(&[], Some("all")).unwrap(), [("all", 2)]);
    assert!(remaining(&[], Some("tenant")).unwrap_err().to_string().contains("counts by `header:x-tenant`"));
    assert!(remaining(&address, Some("adress")).unwrap_err().to_string().contains("did you mean `address`"));
}
