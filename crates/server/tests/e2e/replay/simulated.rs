//! Made-up traffic.

use serde_json::Value;

use super::{Desk, totals};

fn count(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

#[test]
fn each_scenario_has_its_own_outcome() {
    let run = |scenario| Desk::new("").json(&format!("simulate --limit 20/min --scenario {scenario}"));
    let steady = run("steady");
    assert!(totals(&steady)[0] > 1000 && totals(&steady)[2] == 0);
    assert!(count(&run("bursts")["clients_refused"]) > 25);

    let sale = run("flash-sale");
    assert!(count(&sale["clients"]) == 300 && count(&sale["clients_refused"]) > 25);
    assert!(sale["limits"][0]["first_refusal"].as_str().unwrap() >= "2024-01-01T00:04:00");

    let abused = run("abuser");
    assert_eq!(
        [count(&abused["clients_refused"]), abused["abusive"].as_array().unwrap().len() as u64],
        [1, 1]
    );
    assert_eq!(abused["abusive"][0]["client"], abused["most_refused"][0]["client"]);
}

#[test]
fn a_price_of_millionths_needs_no_quotes() {
    let policy = "quotas:
  tokens: {included: 9/hour, then: bill, price: 0.0000015, overrides: [{when: {method: PUT}, price: 0.0000002}]}";
    let report = Desk::new(policy).json("simulate -c policy.yaml --scenario steady");
    assert!(count(&report["requests"]) > 0 && count(&report["refused"]) == 0);
}

#[test]
fn a_shadow_does_not_slow_the_traffic_that_it_is_tried_on() {
    let desk = Desk::new("limits: {api: 100/min, trial: {rate: 5/min, shadow: true}}");
    let report = desk.json("simulate -c policy.yaml --scenario steady --clients 3");
    assert!(count(&report["refused"]) == 0 && count(&report["shadow_refused"]) > 100);
}

#[test]
fn steady_traffic_keeps_within_a_limit_whatever_it_counts_by() {
    for by in ["user_agent", "path", "[host, method]", "global"] {
        let desk = Desk::new(&format!("limits: {{api: {{rate: 100/min, by: {by}}}}}"));
        let [requests, _, refused, _] =
            totals(&desk.json("simulate -c policy.yaml --scenario steady --clients 10"));
        assert!(requests > 100 && refused == 0, "by {by}: {refused} of {requests}");
    }
}

#[test]
fn the_seed_decides_the_traffic() {
    let run = |seed| {
        Desk::new("").printed(&format!("simulate --limit 5/min --clients 3 --decisions --seed {seed}"))
    };
    assert_eq!(run(7), run(7));
    assert_ne!(run(7), run(8));
}

#[test]
fn traffic_meets_every_route_limit_and_plan_of_a_policy() {
    let policy = r#"
plans: {free: {scopes: read}, pro: {scopes: [read, write]}}
routes:
  - {name: edit, path: "/users/{id}", method: [PUT, DELETE], scopes: write}
  - {name: search, host: "*.example.com", path: /search/**, auth: required, cost: 5}
  - {name: login, path: /login, auth: optional}
limits:
  anonymous: {rate: 20/min, unless: {authenticated: true}}
  logins: {rate: 5/15min, by: "form:username", count: {status: 401}, when: {route: login}}
  tokens: {rate: 90000/min, by: account, cost: {estimate: 2000, from: "json:usage.total"}, when: {path: /chat}}
  office: {rate: 30/min, when: {ip: 192.0.2.0/24, "header:x-app": "desk*"}}
  exports: {concurrent: 3, when: {path: /exports/**}}
  paying: {rate: 30/min, by: account, when: {plan: pro}}
  calls: {rate: 60/min, by: account, overrides: [{when: {account: acme}, rate: 30/min}]}"#;
    let report = Desk::new(policy).json("simulate -c policy.yaml --scenario steady");
    assert_eq!(count(&report["allowed"]), count(&report["requests"]), "{report:#}");
    assert_eq!(report["routes"].as_array().unwrap().len(), 4);
    for limit in report["limits"].as_array().unwrap() {
        assert!(count(&limit["allowed"]) > 0, "{limit}");
    }
}

#[test]
fn at_a_windows_edge_only_fixed_and_anchored_windows_pass_two_limits() {
    let printed = |algorithm: &str| {
        let desk = Desk::new(&format!("limits: {{api: {{rate: 100/min, algorithm: {algorithm}}}}}"));
        desk.printed("simulate -c policy.yaml --scenario window-edge --decisions")
    };
    // The first 200 requests are the two bursts.
    let passed =
        |algorithm| printed(algorithm).lines().take(200).filter(|line| line.contains("allowed")).count();
    assert_eq!(["fixed-window", "anchored-window", "sliding-log"].map(passed), [200, 200, 101]);
}

#[test]
fn the_chart_in_the_docs_is_what_the_command_makes() {
    let command = "simulate --limit 100/min --scenario window-edge --algorithms --svg algorithms.svg";
    let desk = Desk::new("");
    assert_eq!(desk.json(command)["compared"].as_array().unwrap().len(), 5);
    let published = include_str!("../../../../../docs/algorithms.svg");
    assert!(desk.read("algorithms.svg") == published, "in docs, run `tidegate {command}`");
}

#[test]
fn a_run_that_would_never_end_is_refused_at_once() {
    assert!(Desk::new("").complaint("simulate --limit 100000000/s").contains("--pace"));
}

#[test]
fn half_the_duration_has_half_the_requests_however_long_the_period() {
    let requests = |duration: &str| {
        let command = format!("simulate --limit 2400/day --scenario steady --clients 5{duration}");
        count(&Desk::new("").json(&command)["requests"])
    };
    let day = requests("");
    assert!(day > 1200 && requests(" --duration 12h").abs_diff(day / 2) <= 5, "{day}");
    assert!(requests(" --duration 1h").abs_diff(day / 24) <= 5);
}
