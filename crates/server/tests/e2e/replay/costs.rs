//! What is known only from the response, and Tidegate's own log.

use serde_json::{Value, json};

use super::{Desk, START, combined, totals};

/// Tidegate's own lines, each so many milliseconds after [`START`] and with its own keys.
fn own_log(lines: &[(i64, Value)]) -> String {
    let lines = lines.iter().enumerate().map(|(number, (millis, own))| {
        let time = START * 1_000_000 + millis * 1000;
        let mut line =
            json!({"time_us": time, "seq": number, "client": "203.0.113.7", "method": "GET", "target": "/"});
        line.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        format!("{line}\n")
    });
    // The gateway writes a line when its response ends, so not in the order of its decisions.
    lines.rev().collect()
}

/// Each line says what its decision has to be.
fn assert_agrees(policy: &str, lines: &[(i64, Value)]) {
    let desk = Desk::new(policy).with("a.log", own_log(lines));
    let agreement = &desk.replay("a.log")["agreement"];
    assert_eq!(*agreement, json!({"same": lines.len(), "different": 0}), "{:#?}", desk.decisions("a.log"));
}

#[test]
fn the_logged_status_and_bytes_settle_a_charge() {
    let answered = |statuses: &[u16]| {
        String::from_iter(statuses.iter().map(|status| combined("203.0.113.7", 0, "/", *status, "curl")))
    };
    let desk = Desk::new("limits: {failures: {rate: 2/hour, count: {status: [401]}}}");
    let desk = desk.with("a.log", answered(&[200, 200, 401, 200, 401, 200]));
    assert_eq!(totals(&desk.replay("a.log")), [6, 5, 1, 0]);

    // Each answer has 512 bytes.
    let desk = desk
        .with("policy.yaml", "limits: {bytes: {rate: 1000/hour, cost: {estimate: 1, from: response-bytes}}}");
    assert_eq!(totals(&desk.replay("a.log")), [6, 2, 4, 0]);
}

#[test]
fn an_estimate_is_held_until_its_figure_comes() {
    let call = |tokens: Option<u64>, decision| json!({"figures": {"json:usage.total": tokens}, "status": 200, "duration_us": 1_000_000, "decision": decision});
    assert_agrees(
        "limits: {tokens: {rate: 100/day, cost: {estimate: 60, from: 'json:usage.total'}}}",
        &[
            (0, call(Some(10), "allowed")),
            (999, call(None, "refused")),
            (1000, call(None, "allowed")),
            (9000, call(None, "refused")),
        ],
    );
}

#[test]
fn a_status_is_settled_when_the_head_comes() {
    let call =
        |decision| json!({"status": 200, "settled_us": 5000, "duration_us": 1_000_000, "decision": decision});
    let policy = "limits: {failures: {rate: 1/day, count: {status: 401}}}";
    assert_agrees(policy, &[(0, call("allowed")), (4, call("refused")), (5, call("allowed"))]);
}

#[test]
fn a_slot_is_held_for_the_logged_duration() {
    let call = |decision| json!({"duration_us": 1_000_000, "decision": decision});
    let lines =
        [(0, call("allowed")), (500, call("allowed")), (999, call("refused")), (1000, call("allowed"))];
    assert_agrees("limits: {exports: {concurrent: 2}}", &lines);

    let desk = Desk::new("limits: {exports: {concurrent: 2}}")
        .with("a.log", combined("203.0.113.7", 0, "/", 200, "app"));
    assert_eq!(
        desk.replay("a.log")["limits"][0],
        json!({"name": "exports", "judged": false, "lacks": ["duration"]})
    );
}

#[test]
fn a_time_that_is_the_responses_can_be_taken_back_to_the_requests() {
    let ended =
        |time, took| format!(r#"{{"msec": {}, "ip": "203.0.113.7", "request_time": {took}}}"#, START + time);
    let desk =
        Desk::new("limits: {exports: {concurrent: 1}}").with("a.log", [ended(5, 1), ended(10, 9)].join("\n"));
    assert_eq!(desk.decisions("a.log --time-is-end"), ["a.log:2 allowed", "a.log:1 refused"]);
    assert!(desk.printed("replay -c policy.yaml a.log --time-is-end").contains("logged to the second"));
}

#[test]
fn a_block_lasts_on_the_logs_time() {
    let call = |decision| json!({"decision": decision});
    let lines =
        [(0, call("allowed")), (1, call("refused")), (59_000, call("refused")), (61_000, call("allowed"))];
    assert_agrees("limits: {api: {rate: 1/s, block: 1min}}", &lines);
}

#[test]
fn the_gateways_own_log_gives_identities_digests_costs_and_the_order_of_ties() {
    let policy = "
routes: [{name: edit, path: /edit, scopes: write}]
limits:
  logins: {rate: 1/day, by: 'form:username', when: {path: /login}}
  abroad: {rate: 3/day, by: account, when: {country: DE}}";
    let call = |mut own: Value, decision: &str| {
        own["decision"] = decision.into();
        (0, own)
    };
    let login = |digest| json!({"target": "/login", "cost": 9, "digests": {"form:username": digest}});
    let abroad = |cost| json!({"account": "acme", "attributes": {"country": "DE"}, "caller_cost": cost});
    assert_agrees(
        policy,
        &[
            call(login("9c11"), "allowed"),
            call(login("77e0"), "allowed"),
            call(login("9c11"), "refused"),
            call(abroad(2), "allowed"),
            call(abroad(2), "refused"),
            call(abroad(1), "allowed"),
            call(json!({"credential": "wrong"}), "unauthorized"),
            call(json!({"target": "/edit"}), "unauthorized"),
            call(json!({"target": "/edit", "user": "u", "scopes": ["read"]}), "forbidden"),
            call(json!({"target": "/edit", "user": "u", "scopes": ["read", "write"]}), "allowed"),
        ],
    );
}

#[test]
fn a_different_decision_is_counted_and_a_digest_meets_no_condition() {
    let log = own_log(&[(0, json!({"decision": "refused", "digests": {"header:x-key": "9c11"}}))]);
    let desk =
        Desk::new("limits: {api: 1/s, own: {rate: 1/s, when: {'header:x-key': abc}}}").with("a.log", log);
    let report = desk.replay("a.log");
    assert_eq!(report["agreement"], json!({"same": 0, "different": 1}));
    assert_eq!(report["limits"][1]["lacks"], json!(["header:x-key in clear"]));
}
