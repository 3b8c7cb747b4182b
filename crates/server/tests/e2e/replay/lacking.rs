//! Policies that ask for more than a log can tell.

use std::net::TcpListener;

use serde_json::json;

use super::{Desk, line, totals};

#[test]
fn a_limit_that_the_log_cannot_answer_is_named_and_has_no_figures() {
    let policy = "
limits:
  address: 2/min
  tenant: {rate: 1/min, by: 'header:x-tenant'}
  logins: {rate: 1/min, by: 'form:username'}
  tokens: {rate: 1/min, cost: {estimate: 1, from: 'json:usage.total'}}
quotas: {calls: 1/day}";
    let desk = Desk::new(policy).with("a.log", line("203.0.113.7", 0).repeat(3));
    let report = desk.replay("a.log");
    assert_eq!(totals(&report), [3, 2, 1, 0]);
    let lacking = [
        ("tenant", "header:x-tenant"),
        ("logins", "form:username"),
        ("tokens", "figure:json:usage.total"),
        ("calls", "account"),
    ];
    let summary = desk.printed("replay -c policy.yaml a.log");
    for (place, (name, lacks)) in (1..).zip(lacking) {
        assert_eq!(report["limits"][place], json!({"name": name, "judged": false, "lacks": [lacks]}));
        assert!(summary.contains(&format!("`{name}` is not judged: the logs lack {lacks}")), "{summary}");
    }
    assert!(desk.complaint("replay -c policy.yaml a.log --fail-above 90%").contains("not judged: tenant"));

    let desk = desk.with("policy.yaml", "limits: {tenant: {rate: 1/min, by: 'header:x-tenant'}}");
    assert!(desk.printed("replay -c policy.yaml a.log").contains("no limit could be judged"));
    assert_eq!(totals(&desk.replay("a.log --assume-absent")), [3, 1, 2, 0]);
}

#[test]
fn a_logged_user_is_verified_only_where_that_is_said() {
    let policy = "
plans: {free: , pro: }
accounts: {acme: {plan: pro}}
routes: [{name: all, path: /**, auth: required}]
quotas: {calls: {included: 1/day, overrides: [{when: {plan: pro}, included: 2/day}]}}";
    let by = |user: &str| line("203.0.113.7", 0).replacen("- -", &format!("- {user}"), 1);
    let desk = Desk::new(policy).with("a.log", by("acme").repeat(3) + &by("zed").repeat(2) + &by("-"));
    let report = desk.replay("a.log");
    assert_eq!((totals(&report), &report["limits"][0]["judged"]), ([6, 6, 0, 0], &json!(false)));

    let report = desk.replay("a.log --map account=remote_user");
    assert_eq!((totals(&report), &report["unauthorized"]), ([6, 3, 2, 0], &json!(1)));
    assert_eq!(totals(&desk.replay("a.log --map account=remote_user --set plan=pro")), [6, 4, 1, 0]);
}

#[test]
fn a_credential_that_a_proxy_redacts_is_no_client() {
    let log = r#"{"ts": 1767225600.5, "request": {"remote_ip": "203.0.113.7", "uri": "/", "headers": {"Authorization": ["REDACTED"]}}}"#;
    let policy =
        "limits: {token: {rate: 1/s, by: 'header:authorization'}, key: {rate: 1/s, by: 'header:x-key'}}";
    let report = Desk::new(policy).with("a.log", log).replay("a.log");
    assert_eq!([&report["limits"][0]["judged"], &report["limits"][1]["judged"]], [false, true]);
}

#[test]
fn no_store_is_opened_and_no_secret_is_needed() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let policy = "
admin: {token: '${REPLAY_UNSET_TOKEN}'}
store: {url: 'redis://HERE', password: '${REPLAY_UNSET_PASSWORD}'}
database: usage.db
identity: {jwt: {jwks: 'http://HERE/keys'}, introspection: {url: 'http://HERE', client_secret: '${REPLAY_UNSET}'}}
limits: {api: {rate: '${REPLAY_UNSET_RATE:-2/min}', tolerance: 5%}}";
    let desk = Desk::new(&policy.replace("HERE", &server.local_addr().unwrap().to_string()));
    let desk = desk.with("a.log", line("203.0.113.7", 0).repeat(3));
    assert_eq!(totals(&desk.replay("a.log")), [3, 2, 1, 0]);
    desk.printed("simulate -c policy.yaml --clients 1");
    assert!(server.accept().is_err());
    assert_eq!(desk.0.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_mistake_in_the_policy_is_shown_at_its_line() {
    let complaint =
        Desk::new("listen: 8080\nlimits:\n  api: {rate: 1/s, brust: 5}").complaint("replay -c policy.yaml");
    assert!(complaint.contains("policy.yaml, line 3") && complaint.contains("burst"), "{complaint}");
}

#[test]
fn a_secret_that_is_not_set_does_not_hide_a_mistakes_line() {
    let admin = "admin: {listen: 127.0.0.1:9090, token: '${TIDEGATE_TEST_UNSET}'}";
    let desk = Desk::new(&format!("{admin}\nlimits: {{api: {{rate: 5/min, brust: 2}}}}"));
    let complaint = desk.complaint("replay -c policy.yaml");
    assert!(complaint.contains("line 2") && complaint.contains("burst"), "{complaint}");
}

#[test]
fn a_name_in_the_policy_may_be_a_number() {
    let policy =
        "plans: {pro: {}}\naccounts: {1001: {plan: pro}}\nlimits: {404: {rate: 1/min, when: {plan: pro}}}";
    let desk = Desk::new(policy).with("a.log", line("192.0.2.1", 0).repeat(2));
    assert_eq!(totals(&desk.replay("--set account=1001 a.log")), [2, 1, 1, 0]);
}
