//! `form:NAME` and `json:PATH`.

use std::net::IpAddr;

use tidegate::Request;

use crate::costs::fields;
use crate::{Harness, at_once};

const FORM: &str = "content-type: application/x-www-form-urlencoded";
const JSON: &str = "content-type: application/json";
const PARTS: &str = "content-type: multipart/form-data; boundary=\"b\"";
const SMALL_INSPECTION: &str = "clients: {max_inspected_body_bytes: 1KiB}\n";

impl Harness {
    fn posts(&self, peer: u8, head: &str, body: &str) -> bool {
        let (headers, target) = (fields(head), head.split('|').find(|line| line.starts_with('/')));
        let request =
            Request::of("POST", target.unwrap_or("/"), &headers).peer(IpAddr::from([192, 0, 2, peer]));
        at_once(self.limiter.decide(&request.body(body.as_bytes(), true))).unwrap().is_allowed()
    }
}

fn part(disposition: &str, value: &str) -> String {
    format!("--b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n")
}

#[test]
fn no_spelling_of_a_name_escapes_its_counter() {
    let parts = [
        part("name=\"user\"", "ann") + "--b--\r\n",
        part("name=user", "x") + &part("NAME=\"us\\er\"", "ann") + &part("name=user", "y") + "--b--",
        part("filename=\"; name=other\"; name=user", "ann").replace('\r', ""),
    ];
    let plain = [
        (FORM, "user=ann"),
        (FORM, "a=1&%75ser=%61nn"),
        (FORM, "user=+ann%00"),
        (FORM, "user[]=ann"),
        (FORM, "[user]=ann"),
        (FORM, "user=decoy&user=ann"),
        (FORM, "user=ann&user=decoy"),
        (FORM, "USER=a&User=b&uSer=c&user=1&user=2&user=3&user=4&user=ann&useR=d"),
        (JSON, r#"{"user": "ann"}"#),
        (JSON, "\u{feff}{\"\\u0075ser\": \"\\u0061nn\"}"),
        (JSON, r#"{"user": "decoy", "user": "ann"}"#),
        (JSON, r#"{"user": "decoy", "Uſer": "ann"}"#),
        (JSON, r#"{"x": "&user=decoy&", "user": "ann"}"#),
        ("content-type: text/plain", r#"{"user": "ann"}"#),
        ("", "user=ann"),
        ("/?user=ann", "user=decoy"),
    ];
    for by in ["form:user", "json:user"] {
        for (head, body) in plain.into_iter().chain(parts.iter().map(|body| (PARTS, &**body))) {
            let harness = Harness::new(&format!("limits: {{l: {{rate: 1/min, by: '{by}'}}}}"));
            assert!(harness.posts(1, FORM, "user=bob") && harness.posts(1, head, body), "{by} {body}");
            assert!(!harness.posts(2, FORM, "user=ann"), "{by} {body}");
            assert!(harness.posts(1, JSON, r#"{"user": "Ann"}"#), "{by} {body}");
        }
    }
    let harness = Harness::new("limits: {l: {rate: 1/min, by: 'form:user'}}");
    assert!(harness.posts(1, JSON, "user=ann") && !harness.posts(2, FORM, "user=ann"));
}

#[test]
fn a_body_that_may_hide_a_name_is_counted_by_its_address_or_refused() {
    let padding = "x".repeat(1024);
    let hiding = [
        (FORM, format!("pad={padding}&user=ann")),
        (FORM, format!("user=DECOY&pad={padding}&user=ann")),
        (JSON, format!(r#"{{"user": "DECOY", "pad": "{padding}", "user": "ann"}}"#)),
        (JSON, r#"{"user": "DECOY", "user": ["ann"]}"#.to_owned()),
        (FORM, "user=DECOY1&user=DECOY2&user=DECOY3&user=ann&user=DECOY4".to_owned()),
        ("content-encoding: gzip", "user=DECOY".to_owned()),
        ("content-type: application/json; charset=utf-16", r#"{"user": "DECOY"}"#.to_owned()),
        (PARTS, part("name=user", "DECOY") + &part("name*=utf-8''user", "ann")),
        (PARTS, part("name=user\r\nContent-Transfer-Encoding: quoted-printable", "DECOY")),
    ];
    for (if_missing, expected) in [("address", [true, false]), ("skip", [true, false]), ("deny", [false; 2])]
    {
        for (head, body) in &hiding {
            let harness = Harness::new(&format!(
                "{SMALL_INSPECTION}limits: {{l: {{rate: 1/min, by: 'form:user', if_missing: {if_missing}}}}}"
            ));
            let passed = ["a", "b"].map(|decoy| harness.posts(1, head, &body.replace("DECOY", decoy)));
            assert_eq!(passed, expected, "{if_missing} {body:.60}");
            assert!(harness.posts(1, FORM, "user=bob"));
        }
    }
}

#[test]
fn letter_case_is_folded_on_request() {
    for (one, other) in
        [("Ann", "aNN"), ("STRASSE", "straẞe"), ("ÉVA", "e\u{301}va"), ("ΟΔΟΣ", "οδος"), ("ａnn", "ann")]
    {
        for (ignore_case, is_other) in [(true, false), (false, true)] {
            let harness = Harness::new(&format!(
                "limits: {{l: {{rate: 1/min, by: [ip, 'json:login.name'], ignore_case: {ignore_case}}}}}"
            ));
            let posts =
                |peer, name| harness.posts(peer, JSON, &format!(r#"{{"login": {{"name": "{name}"}}}}"#));
            assert_eq!([posts(1, one), posts(1, other), posts(2, one)], [true, is_other, true], "{one}");
        }
    }
}

#[test]
fn a_doubtful_body_meets_a_when_and_no_unless() {
    let padded = format!(r#"{{"kind": "cheap", "pad": "{}"}}"#, "x".repeat(1024));
    for condition in ["when: {'json:kind': dear}", "unless: {'json:kind': cheap}"] {
        let harness = Harness::new(&format!("{SMALL_INSPECTION}limits: {{l: {{rate: 0/s, {condition}}}}}"));
        assert!(harness.posts(1, JSON, r#"{"kind": "cheap"}"#));
        for body in [r#"{"kind": "dear"}"#, r#"{"kind": "cheap", "kind": "dear"}"#, &padded] {
            assert!(!harness.posts(1, JSON, body), "{condition} {body:.40}");
        }
    }
    let harness = Harness::new("limits: {l: {rate: 0/s, unless: {'json:kind': cheap}}}");
    assert!(!harness.posts(1, &format!("{JSON}|/?kind=cheap"), "{}"));
}

#[test]
fn a_body_is_wanted_only_where_a_limit_could_read_it() {
    let harness = Harness::new(
        "limits:
  all: 5/s
  logins: {rate: 5/s, by: 'form:user', when: {path: /login, method: POST}}
  chats: {rate: 5/s, when: {path: /chat, 'json:model': large}}",
    );
    let headers = fields("");
    let wanted = [("POST", "/Login/"), ("GET", "/login"), ("POST", "/chat"), ("POST", "/upload")]
        .map(|(method, path)| harness.limiter.policy().needs_body(&Request::of(method, path, &headers)));
    assert_eq!(wanted, [true, false, true, false]);
}

fn build_batch(methods: &[&str]) -> String {
    serde_json::Value::from_iter(methods.iter().map(|method| serde_json::json!({"method": method})))
        .to_string()
}

#[test]
fn batch_elements_are_charged_to_their_own_counters_all_or_none() {
    let harness = Harness::new("limits: {l: {rate: 3/min, by: 'json:method'}, requests: 3/min}");
    for (methods, expected) in [
        (&["a", "b", "a"][..], true),
        (&["b", "b", "a", "a"], false),
        (&["b", "b", "a"], true),
        (&["b"], false),
        (&["c", "c", "c"], true),
    ] {
        assert_eq!(harness.posts(1, JSON, &build_batch(methods)), expected, "{methods:?}");
    }
}

#[test]
fn batch_elements_have_the_cost_of_their_override() {
    let harness = Harness::new(
        "limits: {l: {rate: 12/min, overrides: [
          {when: {'json:method': ping}, rate: unlimited},
          {when: {'json:method': search}, cost: 5}]}}",
    );
    assert!(!harness.posts(1, JSON, &build_batch(&["search"; 3])));
    assert!(harness.posts(1, JSON, &build_batch(&["ping"; 50])));
    assert!(harness.posts(1, JSON, &build_batch(&["search", "ping", "search"])));
    assert!(!harness.posts(1, JSON, &build_batch(&["ping", "search"])));
}

#[test]
fn a_condition_matches_within_one_batch_element() {
    let harness =
        Harness::new("limits: {l: {rate: 0/min, when: {'json:method': call, 'json:params.name': drop}}}");
    let separate =
        r#"[{"method": "call", "params": {"name": "list"}}, {"method": "get", "params": {"name": "drop"}}]"#;
    assert!(harness.posts(1, JSON, separate));
    assert!(!harness.posts(1, JSON, &separate.replace("get", "call")));
}

#[test]
fn elements_with_no_field_count_once_and_decoys_hide_none() {
    let harness = Harness::new("limits: {l: {rate: 1/min, by: 'json:method'}}");
    assert!(harness.posts(1, JSON, r#"[1, 2, {"a": 3}, [4]]"#) && !harness.posts(1, JSON, "[]"));

    let harness = Harness::new("limits: {l: {rate: 0/min, when: {'json:method': call}}}");
    let decoys = Vec::from_iter((0..100).map(|index| format!("decoy-{index}")));
    let methods = Vec::from_iter(decoys.iter().map(String::as_str).chain(["call"]));
    assert!(harness.posts(1, JSON, &build_batch(&methods[..50])));
    assert!(!harness.posts(1, JSON, &build_batch(&methods)));
}

#[test]
fn a_batch_that_cannot_be_inspected_is_rejected_by_a_limit_on_its_elements() {
    let (call, padding) = (r#"{"method": "call"}"#, " ".repeat(2000));
    let policy =
        format!("{SMALL_INSPECTION}limits: {{calls: {{rate: 5/hour, when: {{'json:method': call}}}}}}");
    for (head, body, is_allowed) in [
        (JSON.to_owned(), format!("[{call},{padding}{call}]"), false),
        (JSON.to_owned(), format!("{padding}[{call},{call}]"), false),
        (format!("{JSON}|content-encoding: br"), "opaque".to_owned(), false),
        (format!("{JSON}; charset=utf-16be"), "\0[\0]".to_owned(), false),
        (JSON.to_owned(), format!("{{{padding}\"method\": \"call\"}}"), true),
        (JSON.to_owned(), format!("[{call},{call}]"), true),
    ] {
        assert_eq!(Harness::new(&policy).posts(1, &head, &body), is_allowed, "{head} {}", body.len());
    }
}
