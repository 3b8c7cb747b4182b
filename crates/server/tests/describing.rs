//! What `check` and `explain` say of costs, slots, blocks, quotas and permissions.

#![cfg(test)]

use std::process::Command;

const POLICY: &str = r#"
identity: {api_key: {}}
plans: {free: {scopes: [read]}, pro: {priority: 10, scopes: [read, write]}}
accounts:
  acme: {plan: pro, keys: "sha256:d0c04f4b1951e4aeaaec8223ed2039e542f3aae805a6fa7f6d794e5afff5d272"}
routes:
  - {name: edit, path: /edit, scopes: [write]}
  - {name: login, path: /login, auth: optional}
limits:
  strangers: {rate: 9/min, unless: {authenticated: true}}
  logins: {rate: 5/15min, by: "form:user", ignore_case: true, count: {status: [401, 5xx]}, block: 10m, when: {route: login}}
  tokens: {rate: 9000/min, by: "header:x-team", cost: {estimate: 2000, from: "json:usage.total"}, when: {path: /edit}}
  exports: {concurrent: 30, by: global, adaptive: cpu}
signals: {cpu: {host: cpu, target: 80%}}
quotas:
  calls:
    included: 1000/hour
    overrides:
      - {when: {plan: pro}, included: 100000/month, then: bill, price: "0.002", cap: 1000001}
"#;

/// Standard output and standard error.
fn run(policy: &str, arguments: &[&str]) -> String {
    let folder = tempfile::TempDir::new().unwrap();
    std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let output = command.current_dir(&folder).args(arguments).args(["-c", "policy.yaml"]).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert!(output.status.success(), "{text}");
    text
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in:\n{text}"));
}

#[test]
fn check_describes_every_kind_of_term() {
    let report = run(POLICY, &["check"]);
    assert_says(
        &report,
        &[
            "counts each form:user in any letter case, when route is login",
            "only a status of 401 or 5xx stays charged",
            "a client that exceeds it is refused for 10m",
            "reserves 2,000, then settles from json:usage.total",
            "exports: 30 in flight at once",
            "the signal `cpu` can lower it to 3 in flight at once",
            "calls: quota of 1,000 per hour included, then any credits, then refused",
            "then billed at 0.002 a unit for up to 1,000,001 units",
            "1,100,001 units per month, and the account's credits (a bill of 2000.002)",
            "route edit: needs a credential, with the scope write",
            "plan pro: priority 10, with the scopes read and write",
            "4 limits, 1 quota, 2 routes",
        ],
    );
    assert!(!report.contains("forward auth"), "{report}");
}

#[test]
fn check_names_what_a_listener_with_no_response_cannot_enforce() {
    let report = run(&format!("service: {{}}{POLICY}"), &["check"]);
    let limits: Vec<_> = report.split("\n\n").collect();
    assert_says(
        limits[1],
        &["see no body, so they have no form:user", "see no response, so every status counts"],
    );
    assert_says(limits[2], &["see no response, so the estimate stands as the cost"]);
    assert_says(limits[3], &["cannot hold a slot, so it does not apply to them"]);
    assert_says(limits[4], &["Envoy's rate limit calls have no account"]);
}

#[test]
fn check_warns_of_a_quotas_hidden_override() {
    let policy = "quotas:\n  q:\n    included: 5/day\n    overrides:
      - {when: {path: /a/**}, cost: 2}\n      - {when: {path: /a/b}, cost: 3}";
    assert_says(&run(policy, &["check"]), &["line 6: the override on line 5 matches these requests first"]);
}

#[test]
fn explain_follows_a_caller_through_permissions_and_quotas() {
    let stranger = run(POLICY, &["explain", "/edit", "-H", "x-api-key: hunter2"]);
    assert_says(&stranger, &["refused with 401", "caller:   anonymous", "exports: a caller who is kept out"]);
    assert!(!stranger.contains("hunter2"));
    let free = run(POLICY, &["explain", "/edit", "--account", "x", "--plan", "free"]);
    assert_says(&free, &["refused with 403, because it needs the scope write"]);
    assert_says(
        &run(POLICY, &["explain", "/edit", "--account", "acme"]),
        &[
            "caller:   account acme, plan pro, scopes read write",
            "calls: quota of 100,000 per month",
            "reserves 2,000, counted against ip",
            "takes a slot, counted against everyone together",
        ],
    );
    assert_says(&run(POLICY, &["explain", "/edit", "-H", "x-api-key: sesame"]), &["caller:   account acme"]);
    let login = run(POLICY, &["explain", "/login", "-d", "user=Ann&password=hunter2"]);
    assert_says(&login, &["counted against form:user \"Ann\"", "calls: there is no account"]);
    assert!(!login.contains("hunter2") && !login.contains("refused with"), "{login}");
}

#[test]
fn check_and_explain_name_the_separate_counter_of_an_override() {
    let policy = "limits: {api: {rate: 100/s, overrides: [{when: {path: /login}, rate: 5/min}]}}";
    let remark = "has its own counter, `path=/login`, so its worst case adds to the limit's";
    assert_says(&run(policy, &["check"]), &[remark, "excludes the requests of overrides", "0 warnings"]);
    assert_says(&run(policy, &["explain", "/login"]), &[remark]);
}

#[test]
fn replay_separates_the_counter_of_an_override_on_a_logged_field() {
    let policy = "limits: {api: {rate: 100/s, overrides: [{when: {'query:op': login}, rate: 2/min}]}}";
    let format_line =
        |op| format!("{{\"time\":\"2027-01-01T00:00:00Z\",\"ip\":\"192.0.2.1\",\"op\":\"{op}\"}}\n");
    let log = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&log, format_line("view").repeat(20) + &format_line("login").repeat(3)).unwrap();
    let report = run(policy, &["replay", log.path().to_str().unwrap(), "--map", "query:op=op", "--json"]);
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!([&report["allowed"], &report["refused"]], [22, 1], "{report}");
}

#[test]
fn check_states_that_requests_in_flight_can_exceed_a_quota() {
    let policy = "quotas: {tokens: {included: 10000/month, cost: {estimate: 2000, from: 'json:n'}}}";
    let bound =
        "worst case: unbounded: whatever requests in flight cost beyond their estimates, on top of 10,000";
    assert_says(&run(policy, &["check"]), &[bound, "up to 5 can be in flight at once"]);
}

#[test]
fn replay_does_not_lower_the_estimate_of_an_interrupted_response() {
    let policy = "limits: {tokens: {rate: 150/day, cost: {estimate: 100, from: 'json:n'}}}";
    for (is_interrupted, expected_allowed) in [(false, 2), (true, 1)] {
        let format_line = |second: u8| {
            format!(
                r#"{{"time_us":179876160{second}000000,"seq":1,"client":"192.0.2.1","method":"GET","path":"/","decision":"allowed","status":200,"figures":{{"json:n":5}},"interrupted":{is_interrupted},"released_us":10,"duration_us":10}}"#
            ) + "\n"
        };
        let log = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&log, format_line(0) + &format_line(5)).unwrap();
        let report = run(policy, &["replay", log.path().to_str().unwrap(), "--json"]);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&report).unwrap()["allowed"], expected_allowed);
    }
}
