//! Weighted costs, compressed responses, responses without a cost, and the retry advice in a rejection.

use std::io::Write;

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use http::StatusCode;
use tidegate::{Costs, Policy};

use crate::costs::{charged, fields};
use crate::{Harness, at_once};

fn get_validation_error(limit_keys: &str) -> String {
    let policy = Policy::from_yaml(&format!("limits: {{tokens: {{rate: 1000/day, {limit_keys}}}}}"));
    policy.expect_err(limit_keys).to_string()
}

#[test]
fn integer_weights_multiply_their_paths() {
    let body = r#"{"usage": {"in": 10, "out": 7, "usd": 0.07, "x-cached": 2, "all tokens": 17}, "list": [{"n": 3}]}"#;
    for (source, expected) in [
        ("json:usage.in + 4 * usage.out", 38),
        ("json:2*usage.in+usage.out*4", 48),
        ("json:usage.in + 4 * json:usage.out + 9 * absent", 38),
        ("json:2 * list.*.n + list[*].n * 10", 36),
        ("json:100 * usage.usd", 7),
        ("json:10 * usage.usd", 1),
        ("json:usage.x-cached + usage.all tokens", 19),
        ("json:18446744073709551615 * usage.in", 100_000_000),
    ] {
        assert_eq!(charged(source, "", body, ""), expected, "{source}");
    }
}

#[test]
fn any_other_operator_is_a_validation_error() {
    for expression in [
        "json:usage.in - usage.out",
        "json:usage.in-usage.out",
        "json:usage.in / 2",
        "json:usage.in * usage.out",
        "json:1.5 * usage.in",
        "json:usage.in * 0.5",
        "json:-2 * usage.in",
        "json:0 * usage.in",
        "json:2 * 3 * usage.in",
        "json:2 * (usage.in + usage.out)",
        "json:max(usage.in, usage.out)",
        "json:usage.in + 100",
        "json:4 usage.in",
        "json:usage.in + 4usage.out",
        "json:usage.in usage.out",
        "json:usage.in x 4",
        "json:usage.in || usage.out",
        "json:usage.in + header:x-cost",
        "json:usage.in + response-bytes",
        "header:x-in+x-out",
        "trailer:x-cost*4",
    ] {
        let error = get_validation_error(&format!("cost: {{estimate: 1, from: '{expression}'}}"));
        assert!(error.contains("no other operator") || error.contains("only `json:` takes"), "{error}");
    }
}

#[test]
fn a_json_source_needs_an_estimate() {
    for keys in ["cost: {from: 'json:n'}", "overrides: [{when: {path: /chat}, cost: {from: 'json:n'}}]"] {
        assert!(get_validation_error(keys).contains("needs an `estimate`"), "{keys}");
    }
    assert!(Policy::from_yaml("quotas: {tokens: {included: unlimited, cost: {from: 'json:n'}}}").is_err());
}

#[test]
fn a_redirect_or_client_error_without_a_value_is_free_unless_count_lists_it() {
    for (count, status, reported, expected_cost) in [
        ("", 304, None, 0),
        ("", 308, None, 0),
        ("", 400, None, 0),
        ("", 429, None, 0),
        ("", 400, Some(7), 7),
        ("", 200, None, 100),
        ("", 502, None, 100),
        ("count: {status: [2xx, 4xx]}", 400, None, 100),
        ("count: {status: [2xx, 304]}", 304, None, 100),
        ("count: {status: [2xx]}", 101, None, 100),
    ] {
        let cost = "cost: {estimate: 100, from: 'json:n'}";
        let mut decision =
            Harness::new(&format!("limits: {{it: {{rate: 1000/day, {cost}, {count}}}}}")).send("/");
        at_once(decision.settle(StatusCode::from_u16(status).unwrap(), &Costs::all(reported))).unwrap();
        assert_eq!(1000 - decision.limits().next().unwrap().remaining, expected_cost, "{status} {count}");
    }
    assert_eq!(charged("trailer:x-cost", "grpc-status: 3", "", ""), 0);
}

#[test]
fn a_rate_limit_without_an_estimate_still_counts_client_errors() {
    let mut decision = Harness::new("limits: {it: {rate: 3/hour, cost: {from: 'header:x-cost'}}}").send("/");
    at_once(decision.settle(StatusCode::UNAUTHORIZED, &Costs::default())).unwrap();
    assert_eq!(decision.limits().next().unwrap().remaining, 2);
}

#[test]
fn a_cost_is_read_from_a_compressed_body() {
    let body = format!(r#"{{"text": "{}", "n": 42}}"#, "word ".repeat(50_000));
    let (mut gzip, mut deflate) =
        (GzEncoder::new(Vec::new(), Compression::fast()), ZlibEncoder::new(Vec::new(), Compression::fast()));
    gzip.write_all(body.as_bytes()).and(deflate.write_all(body.as_bytes())).unwrap();
    for (coding, encoded, expected) in [
        ("GZIP", gzip.finish().unwrap(), Some(42)),
        ("deflate", deflate.finish().unwrap(), Some(42)),
        ("gzip", body.into_bytes(), None),
    ] {
        for chunk_bytes in [7, usize::MAX] {
            let api = Harness::new("limits: {it: {rate: 1000/day, cost: {estimate: 100, from: 'json:n'}}}");
            let mut reader =
                api.send("/").reader(StatusCode::OK, &fields(&format!("content-encoding: {coding}")));
            encoded.chunks(chunk_bytes).for_each(|chunk| reader.data(chunk));
            let expected = expected.map_or_else(Costs::default, |cost| Costs::default().with("it", cost));
            assert_eq!(reader.costs(), expected, "{coding}");
        }
    }
}

#[test]
fn a_long_or_futile_wait_disables_automatic_retries() {
    for (limit, expected) in [
        ("rate: 1/min", None),
        ("rate: 1/61s", Some("false")),
        ("rate: 1/s, block: 1h", Some("false")),
        ("rate: 1/s, cost: 2", Some("false")),
        ("rate: 1/s, by: 'header:x-team', if_missing: deny", Some("false")),
    ] {
        let api = Harness::new(&format!("limits: {{it: {{{limit}}}}}"));
        api.burst("/");
        let headers = api.headers("/");
        assert_eq!(headers.get("x-should-retry").map(|value| value.to_str().unwrap()), expected, "{limit}");
    }
}
