//! What a report says.

use serde_json::json;

use super::{Desk, combined, line, totals};

/// Client `n` of twenty searches `n` times in a minute; a scraper and a scanner do more.
fn crowd() -> String {
    let ordinary =
        (1..=20).flat_map(|client| (0..client).map(move |second| (format!("203.0.113.{client}"), second)));
    let ordinary = ordinary.map(|(address, second)| combined(&address, second, "/search", 200, "app"));
    let scraper = (0..600).map(|step| combined("198.51.100.1", step / 10, "/search", 200, "scraper"));
    let scanner = (0..30).map(|step| combined("198.51.100.2", 60 * step, "/old", 404, "scanner"));
    ordinary.chain(scraper).chain(scanner).collect()
}

const ROUTED: &str = "
routes: [{name: search, path: /search}]
limits: {searches: {rate: 18/min, algorithm: fixed-window, when: {route: search}}}";

#[test]
fn it_says_who_was_refused_by_which_limit_and_when() {
    let report = Desk::new(ROUTED).with("a.log", crowd()).replay("a.log");
    assert_eq!(totals(&report), [840, 255, 585, 0]);
    assert_eq!([&report["clients"], &report["clients_refused"]], [22, 3]);
    let second = &report["most_refused"][1];
    assert_eq!([&second["client"], &second["limits"]], [&json!("203.0.113.20"), &json!({"searches": 2})]);
    assert_eq!(
        [&second["first_refusal"], &second["last_refusal"]],
        ["2026-01-01T00:00:18Z", "2026-01-01T00:00:19Z"]
    );
    let steps = report["timeline"]["steps"].as_array().unwrap();
    assert_eq!(steps.iter().map(|step| step["refused"].as_u64().unwrap()).sum::<u64>(), 585);
}

#[test]
fn shadows_and_delays_are_counted_apart() {
    let policy =
        "limits: {paced: {rate: 1/s, algorithm: leaky-bucket, queue: 2}, trial: {rate: 1/min, shadow: true}}";
    let report = Desk::new(policy).with("a.log", line("203.0.113.7", 0).repeat(4)).replay("a.log");
    assert_eq!(totals(&report), [4, 3, 1, 0]);
    assert_eq!(
        [&report["delayed"], &report["shadow_refused"], &report["limits"][1]["shadow_refused"]],
        [2, 2, 2]
    );
    assert_eq!([&report["mean_delay_ms"], &report["longest_delay_ms"]], [1500.0, 2000.0]);
}

#[test]
fn another_policy_is_compared_request_by_request() {
    let other =
        ROUTED.replace("18/min", "20/min").replace("}}}", "}}, old: {rate: 25/day, when: {path: /old}}}");
    let report =
        Desk::new(ROUTED).with("a.log", crowd()).with("b.yaml", other).replay("a.log --compare b.yaml");
    let other = &report["compared"][0];
    assert_eq!([&other["refused"], &other["newly_refused"], &other["newly_allowed"]], [585, 5, 5]);
    assert_eq!(
        [&report["most_changed"][0]["client"], &report["most_changed"][0]["refused_by_other"]],
        [&json!("198.51.100.2"), &json!(5)]
    );
}

#[test]
fn suggested_limits_pass_check_and_refuse_only_the_abusers() {
    let desk = Desk::new(ROUTED).with("a.log", crowd());
    let report = desk.replay("a.log --suggest new.yaml");
    let abusive =
        report["abusive"].as_array().unwrap().iter().map(|it| format!("{} {}", it["client"], it["reasons"]));
    assert_eq!(
        Vec::from_iter(abusive),
        [
            r#""198.51.100.1" ["sent 600 in a minute, where the median client's peak is 10"]"#,
            r#""198.51.100.2" ["30 of 30 got 404, as in scanning for paths"]"#,
        ]
    );
    assert_eq!(
        report["suggestions"][0]["peak_per_minute"],
        json!({"p50": 10, "p90": 18, "p99": 20, "max": 20})
    );
    assert_eq!(report["suggestions"][0]["rate"], "40/min");
    assert!(desk.printed("check -c new.yaml").contains("0 warnings"));
    let again = desk.json("replay -c new.yaml a.log");
    assert_eq!(
        [&again["clients_refused"], &again["most_refused"][0]["client"]],
        [&json!(1), &json!("198.51.100.1")]
    );
}

#[test]
fn suggestions_by_account_pass_check_too() {
    let policy =
        "routes: [{name: home, path: /}]\nplans: {free: }\nlimits: {calls: {rate: 1/s, by: account}}";
    let log = line("203.0.113.7", 0) + &combined("203.0.113.7", 0, "/other", 200, "app");
    let desk = Desk::new(policy).with("a.log", log);
    desk.replay("a.log --set account=acme --suggest new.yaml");
    assert_eq!(desk.read("new.yaml").matches("by: account").count(), 2);
    desk.printed("check -c new.yaml");
}

#[test]
fn the_command_fails_only_above_the_share_given() {
    let desk = Desk::new("limits: {api: 3/min}").with("a.log", line("203.0.113.7", 0).repeat(4));
    desk.printed("replay -c policy.yaml a.log --fail-above 25%");
    assert!(desk.complaint("replay -c policy.yaml a.log --fail-above 24.9%").contains("1 of 4 requests"));
    assert_eq!(desk.run("replay -c policy.yaml a.log --fail-above 0.25").status.code(), Some(2));

    let desk = desk.with("b.log", "noise\n");
    desk.printed("replay -c policy.yaml a.log b.log --fail-above 40%");
    assert!(desk.complaint("replay -c policy.yaml a.log b.log --fail-above 39%").contains("since 1 line"));
}

#[test]
fn a_report_overwrites_no_log_and_no_policy() {
    let desk = Desk::new("limits: {api: 3/min}").with("a.log", line("203.0.113.7", 0)).with("b.log", "");
    desk.complaint("replay -c policy.yaml --html a.log b.log");
    desk.complaint("replay -c policy.yaml --suggest policy.yaml a.log");
    assert_eq!(
        [desk.read("a.log"), desk.read("policy.yaml")],
        [line("203.0.113.7", 0), "limits: {api: 3/min}".into()]
    );
}

#[test]
fn no_output_has_a_credential_or_a_control_character() {
    let secrets = ["hunter2", "Zx9Qw8Er7Ty6Ui5Op4", "opensesame"];
    let log = combined(
        "203.0.113.7",
        0,
        r"/a\x1b[2J/Zx9Qw8Er7Ty6Ui5Op4?pw=hunter2",
        200,
        r"\x07\xc2\x9b token=hunter2",
    );
    let log = log.replacen("- -", "- opensesame", 1).repeat(30) + "cut ?pw=hunter2\n";
    let desk = Desk::new("limits: {api: {rate: 1/min, by: api_key}}").with("a.log", log);
    let run =
        |options| desk.printed(&format!("replay -c policy.yaml a.log --map api_key=remote_user {options}"));
    for shown in [
        run("--html a.html"),
        run("--json"),
        run("--decisions"),
        run("--decisions --json"),
        desk.read("a.html"),
    ] {
        assert!(shown.contains("api_key #"), "{shown}");
        assert!(secrets.iter().all(|secret| !shown.contains(secret)), "{shown}");
        assert!(!shown.contains(|c: char| c.is_control() && !"\n\t".contains(c)), "{shown:?}");
    }
    assert!(
        desk.run("replay -c policy.yaml a.log").stderr.is_empty(),
        "there is no terminal for a progress bar"
    );
}

#[test]
fn a_report_replaces_an_earlier_one_but_not_a_log_from_syslog() {
    let syslog = format!("<134>{}", line("192.0.2.1", 0));
    let desk = Desk::new("limits: {api: 1/min}").with("sys.log", &syslog).with("a.log", line("192.0.2.1", 0));
    for option in ["html", "svg"] {
        desk.complaint(&format!("replay -c policy.yaml --{option} sys.log a.log"));
        assert_eq!(desk.read("sys.log"), syslog);
        for _ in 0..2 {
            desk.replay(&format!("--{option} report.{option} a.log"));
        }
    }
}

#[test]
fn whole_seconds_are_blamed_only_where_finer_times_would_help() {
    for (terms, notes) in [("{rate: 10/s, burst: 1}", 1), ("0/s", 0)] {
        let desk =
            Desk::new(&format!("limits: {{api: {terms}}}")).with("a.log", line("192.0.2.1", 0).repeat(2));
        assert_eq!(desk.replay("a.log")["notes"].as_array().unwrap().len(), notes, "{terms}");
    }
}
