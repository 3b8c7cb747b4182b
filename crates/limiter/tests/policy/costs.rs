//! Reading a cost from a response.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode};
use tidegate::{Admission, Costs, Identity, Policy, QuotaAnswer, Request};

use crate::{Harness, at_once};

const ESTIMATE: u64 = 500;

fn reading(from: &str) -> Harness {
    Harness::new(&format!(
        "limits: {{l: {{rate: 100M/day, cost: {{estimate: {ESTIMATE}, from: '{from}'}}}}}}"
    ))
}

pub(crate) fn fields(lines: &str) -> HeaderMap {
    let pairs = lines.split('|').filter_map(|line| line.split_once(": "));
    pairs.map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

/// What a response is charged, which is the same wherever its body is cut.
pub(crate) fn charged(from: &str, head: &str, body: &str, trailers: &str) -> u64 {
    let costs = (1..=body.len().clamp(1, 40)).map(|piece| {
        let mut decision = reading(from).send("/");
        let mut reader = decision.reader(StatusCode::OK, &fields(head));
        at_once(decision.settle_head(&reader)).unwrap();
        body.as_bytes().chunks(piece).for_each(|piece| reader.data(piece));
        reader.trailers(&fields(trailers));
        at_once(decision.settle(StatusCode::OK, &reader.costs())).unwrap();
        100_000_000 - decision.limits().next().unwrap().remaining
    });
    costs.reduce(|first, next| if first == next { first } else { panic!("{first} or {next}") }).unwrap()
}

#[test]
fn a_figure_comes_from_a_header_a_trailer_or_the_length() {
    assert_eq!(charged("header:x-cost", "x-cost: 7", "", "x-cost: 9"), 7);
    assert_eq!(charged("header:x-cost", "x-cost: 7.2", "", ""), 8);
    assert_eq!(charged("trailer:x-cost", "", "body", "x-cost: 9"), 9);
    assert_eq!(charged("response-bytes", "", "twelve bytes", ""), 12);
    for wrong in ["", "x-cost: -1", "x-cost: NaN", "x-cost: inf", "x-cost: many"] {
        assert_eq!(charged("header:x-cost", wrong, "", ""), ESTIMATE, "{wrong}");
    }
    assert_eq!(charged("header:x-cost", "x-cost: 1e300", "", ""), 100_000_000);
}

#[test]
fn a_json_figure_is_the_one_at_its_path() {
    for (body, cost) in [
        (
            r#"{"text": "\"usage\": {\"total\": 1}", "a": {"usage": {"total": 2}}, "usage": {"total": 42}}"#,
            42,
        ),
        (r#"{"us\u0061ge": {"details": {"total": 1}, "total": "42"}, "total": 3}"#, 42),
        ("{\"usage\": {\"total\": 1}}\n{\"usage\": {\"total\": 42}}\n{\"usage\": null}\n", 42),
        (r#"{"usage": {"total": 0}}"#, 0),
        (r#"{"usage": {"total": 4"#, ESTIMATE),
        (r#"{"usage": {"total": [4]}}"#, ESTIMATE),
        ("<html>]]}}", ESTIMATE),
    ] {
        assert_eq!(charged("json:usage.total", "", body, ""), cost, "{body}");
    }
    assert_eq!(charged("json:n", "content-encoding: unknown", r#"{"n": 1}"#, ""), ESTIMATE);
    assert_eq!(charged("json:$[*].n", "", r#"[{"n": 1}, {"n": 2}]"#, ""), 2);
    assert!(
        reading("json:n").send("/").needs_plain_body() && !reading("header:n").send("/").needs_plain_body()
    );
}

#[test]
fn the_last_event_that_has_a_field_gives_it() {
    let head = "content-type: text/event-stream; charset=utf-8";
    let events = "\u{feff}data: {\"start\": {\"in\": 30}, \"out\": 1}\n\n\
        data: {\"broken\n\n\
        event: delta\ndata:{\"out\":\ndata: 12}\n\n\
        : {\"out\": 98}\nid: {\"out\": 99}\ndata: {\"out\": null}\n\n\
        data: [DONE]\n\n";
    for ending in ["\n", "\r\n", "\r"] {
        let events = events.replace('\n', ending);
        assert_eq!(charged("json:out", head, &events, ""), 12);
        assert_eq!(charged("json:start.in + out + absent", head, &events, ""), 42);
    }
}

#[test]
fn rate_headers_show_what_the_head_settles() {
    let harness = Harness::new(
        "limits: {l: {rate: 100/day, cost: {estimate: 50, from: 'header:x-cost'}, count: {status: 2xx}}}",
    );
    for (status, remaining) in
        [(StatusCode::OK, "93"), (StatusCode::BAD_GATEWAY, "93"), (StatusCode::OK, "86")]
    {
        let (mut decision, mut headers) = (harness.send("/"), fields("x-cost: 7"));
        at_once(decision.settle_head(&decision.reader(status, &headers))).unwrap();
        decision.write_headers(&mut headers);
        assert_eq!(
            (decision.is_open(), &headers["x-ratelimit-remaining"]),
            (false, &remaining.parse().unwrap())
        );
    }
}

#[test]
fn an_override_inherits_the_half_of_a_cost_that_it_leaves_out() {
    let harness = Harness::new(
        "limits: {l: {rate: 100/day, by: path, cost: {estimate: 50, from: response-bytes}, overrides: [
            {when: {path: /small}, cost: {estimate: 5}}, {when: {path: /flat}, cost: 9}]}}",
    );
    let seen = ["/", "/small", "/flat"].map(|path| harness.send(path));
    let seen = seen.map(|decision| (decision.is_open(), decision.limits().next().unwrap().remaining));
    assert_eq!(seen, [(true, 50), (true, 95), (false, 91)]);
}

#[test]
fn the_estimate_stands_where_no_response_is_seen() {
    let (harness, headers) = (reading("json:n"), HeaderMap::new());
    let request = Request::of("GET", "/", &headers).peer(IpAddr::from([192, 0, 2, 1]));
    for request in [request.without_response(), request.dry_run(true)] {
        let decision = at_once(harness.limiter.decide(&request)).unwrap();
        assert_eq!((decision.is_open(), decision.limits().next().unwrap().remaining), (false, 99_999_500));
    }
}

#[test]
fn a_ledger_is_told_each_quotas_final_cost() {
    let harness = Harness::new(
        "limits: {l: {rate: 9/day, count: {status: 401}}}
quotas:
  calls: 10/day
  tokens: {included: 1000/day, cost: {estimate: 100, from: 'json:n'}}
  errors: {included: 10/day, count: {status: 4xx}}",
    );
    let (headers, mut identity) = (HeaderMap::new(), Identity::default());
    identity.account = Some("acme".to_owned());
    let request = Request::of("GET", "/", &headers).peer(IpAddr::from([192, 0, 2, 1]));
    let mut planned = harness.limiter.plan(&request.identity(&identity).metered());
    for (index, remaining) in [9, 900, 9].into_iter().enumerate() {
        planned.answer(
            index,
            QuotaAnswer { admission: Admission::AT_ONCE, remaining: Some(remaining), renews_at: 0 },
        );
    }
    let mut decision = at_once(planned.charge()).unwrap();
    assert!(decision.is_open() && decision.needs_plain_body());
    at_once(decision.settle(StatusCode::OK, &Costs::all(130))).unwrap();
    assert_eq!(Vec::from_iter(decision.quotas().map(|quota| quota.cost)), [1, 130, 0]);
    assert_eq!(Vec::from_iter(decision.limits().map(|limit| limit.remaining)), [9, 9, 870, 10]);
}

#[test]
fn a_refused_credential_counts_by_its_own_status() {
    for (status, last) in [(401, 429), (403, 401)] {
        let harness = Harness::new(&format!(
            "routes: [{{auth: required}}]\nlimits: {{l: {{rate: 2/min, count: {{status: {status}}}}}}}"
        ));
        let statuses = [(); 3].map(|()| harness.send("/").refusal().unwrap().status().as_u16());
        assert_eq!(statuses, [401, 401, last]);
    }
}

#[test]
fn mistakes_say_how_to_mend_them() {
    for (keys, mend) in [
        ("cost: {from: 'heder:x'}", "did you mean `header`?"),
        ("cost: {from: 'json:a..b'}", "keys joined by dots"),
        ("cost: {from: json}", "`json:PATH`"),
        ("count: {status: [40x]}", "a class such as `4xx`"),
        ("count: {status: 700}", "a class such as `4xx`"),
        ("count: {status: 401}, tolerance: 5%", "`count` is exact"),
    ] {
        let error =
            Policy::from_yaml(&format!("limits: {{l: {{rate: 1/s, {keys}}}}}")).unwrap_err().to_string();
        assert!(error.contains(mend), "{error}");
    }
}

#[test]
fn a_callers_cost_of_nothing_only_looks_whatever_a_limits_own_cost() {
    let api = Harness::new(
        "limits: {fixed: {rate: 9/min, cost: 3}, guessed: {rate: 9/min, cost: {estimate: 4, from: 'header:x'}}}
quotas: {calls: {included: 9/day, cost: 5}}",
    );
    let (headers, mut identity) = (HeaderMap::new(), Identity::default());
    identity.account = Some("acme".into());
    let request = Request::of("GET", "/", &headers).peer(IpAddr::from([192, 0, 2, 1])).identity(&identity);
    assert_eq!(api.limiter.plan(&request.cost(0).metered()).quota(0).unwrap().cost, 0);
    for (cost, remaining) in [(0, [9, 9, 9]), (1, [6, 5, 4]), (0, [6, 5, 4])] {
        let decision = at_once(api.limiter.decide(&request.cost(cost))).unwrap();
        assert_eq!(Vec::from_iter(decision.limits().map(|limit| limit.remaining)), remaining);
    }
}
