//! What clients are told.

use http::HeaderMap;
use serde_json::{Value, json};

use crate::Harness;

const START: u64 = 1_704_067_200;

fn lines(headers: &HeaderMap) -> Vec<String> {
    let mut lines: Vec<_> =
        headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())).collect();
    lines.sort();
    lines
}

fn body(api: &Harness, request: &str) -> Value {
    serde_json::from_slice(api.send(request).refusal().unwrap().body()).unwrap()
}

#[test]
fn allowed_and_refused_answers_carry_the_binding_limit() {
    let api = Harness::new("limits: {loose: 100/min, api: 1/2s}");
    let reset = format!("x-ratelimit-reset: {}", START + 2);
    let rate = [r#"ratelimit-policy: "api";q=1;w=2"#, r#"ratelimit: "api";a=0;w=2"#];
    let trio = ["x-ratelimit-limit: 1", "x-ratelimit-remaining: 0", &reset];
    assert_eq!(lines(&api.headers("/")), [&rate[..], &trio].concat());

    api.advance(300);
    let refused =
        [&["content-type: application/problem+json"], &rate[..], &["retry-after: 2"], &trio].concat();
    assert_eq!(lines(&api.headers("/")), refused);
    let problem = json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "detail": "Rate limit exceeded.",
        "violated-policies": ["api"],
    });
    assert_eq!(body(&api, "/"), problem);
    api.advance(2000);
    assert!(api.passes("/"));
}

#[test]
fn retry_after_is_never_zero_and_is_the_longest_wait() {
    let api = Harness::new("limits: {minute: {rate: 1/min, algorithm: fixed-window}}");
    assert!(api.passes("/"));
    api.advance(59_999);
    assert_eq!(api.headers("/")["retry-after"], "1");

    let api = Harness::new("limits: {short: 1/s, long: 1/hour, idle: 9/s}");
    assert!(api.passes("/"));
    let headers = api.headers("/");
    assert!(
        headers["retry-after"] == "3600" && headers["ratelimit"] == r#""long";a=0;w=3600"#,
        "{headers:?}"
    );
    assert_eq!(body(&api, "/")["violated-policies"], json!(["short", "long"]));
    assert!(!api.headers("/|cost: 2").contains_key("retry-after"), "it can never fit");
}

#[test]
fn the_remainder_after_a_long_pause_is_exact() {
    let api = Harness::new("limits: {api: 6/min}");
    assert_eq!(api.burst("/"), 6);
    api.advance(120_000);
    assert_eq!(api.headers("/")["x-ratelimit-remaining"], "5");
    assert_eq!(api.burst("/"), 5);
}

#[test]
fn each_dialect_can_be_chosen() {
    for (dialect, expected) in [
        ("none", &[][..]),
        ("ietf", &[r#"ratelimit-policy: "api";q=50;w=1"#, r#"ratelimit: "api";a=3;w=1;c=2"#]),
        ("ietf-11", &[r#"ratelimit-policy: "api";q=50;w=1"#, r#"ratelimit: "api";r=3;t=1"#]),
        ("ietf-7", &["ratelimit-policy: 50;w=1", "ratelimit: limit=5, remaining=3, reset=1"]),
        (
            "ietf-6",
            &[
                "ratelimit-limit: 5",
                "ratelimit-policy: 50;w=1",
                "ratelimit-remaining: 3",
                "ratelimit-reset: 1",
            ],
        ),
    ] {
        let api = Harness::new(&format!("{{headers: {dialect}, limits: {{api: 5/100ms}}}}"));
        assert_eq!(lines(&api.headers("/|cost: 2")), expected);
    }
}

#[test]
fn an_upstreams_own_fields_are_joined_and_never_loosened() {
    let api = Harness::new("limits: {'a b:c': 3153600000000000/year}");
    for (theirs, remaining) in [("5", "5"), ("9999999999999999", "999999999999999")] {
        let upstream = [
            ("x-ratelimit-remaining", theirs),
            ("ratelimit", r#"theirs;a=1, "A B:C";a=2"#),
            ("ratelimit-policy", "100;w=60"),
        ];
        let mut headers = HeaderMap::from_iter(
            upstream.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())),
        );
        api.send("/").write_headers(&mut headers);
        assert_eq!(Vec::from_iter(headers.get_all("x-ratelimit-remaining")), [remaining]);
        let members = |name| sfv::Parser::new(headers[name].as_bytes()).parse::<sfv::List>().unwrap().len();
        assert_eq!((members("ratelimit"), members("ratelimit-policy")), (2, 1));
    }
}

#[test]
fn a_grpc_client_gets_resource_exhausted() {
    let api = Harness::new("limits: {api: 1/2s}");
    assert!(api.passes("/"));
    let refusal = api.send("POST /pkg.Service/Call|content-type: application/grpc+proto").refusal().unwrap();
    let headers = refusal.headers();
    assert!(
        refusal.status() == 200 && refusal.body().is_empty() && headers["content-type"] == "application/grpc"
    );
    assert!(headers["grpc-status"] == "8" && headers["grpc-retry-pushback-ms"] == "2000", "{headers:?}");
}

#[test]
fn preflights_spend_only_their_own_cap() {
    let api = Harness::new("limits: {api: 10/min}");
    let preflight = "OPTIONS /|origin: https://app.test|access-control-request-method: PUT";
    assert_eq!(
        (0..11).filter(|_| api.passes(preflight) && api.passes("PUT /|origin: https://app.test")).count(),
        10
    );
    assert_eq!((0..1000).filter(|_| api.passes(preflight)).count(), 600 - 11);
    assert!(!api.passes("OPTIONS /"), "this is no preflight");
    assert_eq!(Harness::new("{cors: {preflights: 3/min}, limits: {api: 10/min}}").burst(preflight), 3);
    assert_eq!(Harness::new("limits: {api: {rate: 2/min, when: {method: OPTIONS}}}").burst(preflight), 2);
    let api = Harness::new("limits: {all: {rate: 50000/s, by: global}}");
    assert_eq!((0..7000).filter(|_| api.passes(preflight)).count(), 6000);
}

#[test]
fn a_page_can_read_a_refusal_but_another_site_cannot_use_a_visitors_cookie() {
    let api = Harness::new("limits: {api: 0/s}");
    let may_send_credentials = |api: &Harness, more: &str| {
        let headers = api.headers(&format!("/|origin: https://app.test{more}"));
        assert_eq!(headers["access-control-allow-origin"], "https://app.test");
        assert!(headers["access-control-expose-headers"].to_str().unwrap().contains("retry-after"));
        headers.contains_key("access-control-allow-credentials")
    };
    assert!(may_send_credentials(&api, "|authorization: Bearer x"));
    assert!(may_send_credentials(&api, "|cookie: id=1|sec-fetch-site: same-site"));
    assert!(!may_send_credentials(&api, "|cookie: id=1|sec-fetch-site: cross-site"));

    let api = Harness::new("{cors: {origins: https://app.test}, limits: {api: 0/s}}");
    assert!(may_send_credentials(&api, "|cookie: id=1"));
    assert!(!api.headers("/|origin: https://other.test").contains_key("access-control-allow-origin"));
}
