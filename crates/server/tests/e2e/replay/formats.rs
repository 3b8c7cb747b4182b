//! Each format of log, as real servers write it and as files get mangled.

use std::path::Path;

use serde_json::{Value, json};

use super::{Desk, combined, gzip, line, succeeded, totals};
use crate::support::{FrontProxy, Upstream, eventually, full};

const SEARCHES: &str = "limits:
  search: {rate: 2/day, algorithm: sliding-log, by: [ip, user_agent], when: {path: /search, 'query:q': a}}";

/// Three searches with one user agent and one with another, through a real proxy.
async fn logs_of(name: &str, files: &[&str]) -> Desk {
    let api = Upstream::with(async |_| http::Response::new(full("ok"))).await;
    let api = api.url.trim_start_matches("http://").parse().unwrap();
    let config = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/replay/proxies").join(name);
    let proxy = FrontProxy::start_from(&config, name, api, api).await;
    for agent in [r#"say "hi" 1"#, r#"say "hi" 2"#, r#"say "hi" 1"#, r#"say "hi" 1"#] {
        proxy.send("/search?q=a", &["-A", agent]).await;
    }
    let mut desk = Desk::new(SEARCHES);
    for file in files {
        let text = || std::fs::read_to_string(proxy.folder.path().join(file)).unwrap_or_default();
        eventually("the log", async || text().matches("/search").count() >= 4 && text().ends_with('\n'))
            .await;
        desk = desk.with(file, text());
    }
    desk
}

fn assert_one_search_refused(report: &Value, format: &str) {
    assert_eq!(report["files"][0]["format"], format, "{report:#}");
    assert_eq!((&report["limits"][0]["allowed"], &report["refused"]), (&json!(3), &json!(1)), "{report:#}");
    assert_eq!(report["unreadable"], 0, "{report:#}");
    assert_eq!(report["most_refused"][0]["user_agent"], r#"say "hi" 1"#);
}

#[tokio::test]
async fn nginx_logs_are_read_in_its_default_format_a_custom_one_and_json() {
    let desk = logs_of("nginx", &["access.log", "own.log", "json.log"]).await;
    assert_one_search_refused(&desk.replay("access.log"), "combined");
    assert_one_search_refused(&desk.replay("json.log"), "json");
    let pasted =
        "log_format own '$msec|$remote_addr|$request_method|$request_uri|$status|'\n '\"$http_user_agent\"';";
    let output =
        desk.run_with(&["replay", "-c", "policy.yaml", "--json", "--log-format", pasted, "own.log"], b"");
    assert_one_search_refused(&serde_json::from_str(&succeeded(output)).unwrap(), "log_format");
}

#[tokio::test]
async fn caddy_traefik_and_envoy_logs_are_recognised() {
    for name in ["caddy", "traefik", "envoy"] {
        assert_one_search_refused(&logs_of(name, &["access.log"]).await.replay("access.log"), name);
    }
}

#[test]
fn other_formats_are_recognised_file_by_file() {
    let common = r#"203.0.113.7 - jo doe [01/Jan/2026:02:00:01 +0200] "GET /search?q=a HTTP/1.1" 200 5"#;
    let balanced = r#"203.0.113.7:4711 10.0.0.1:80 0.000 0.012 0.000 200 200 34 5 "GET https://a.example:443/search?q=a HTTP/1.1" "curl" - -"#;
    let formats = [
        ("common", common.to_owned()),
        ("nginx-main", format!(r#"{common} "-" "curl" "-""#)),
        ("apache-vhost", format!(r#"a.example:443 {common} "-" "curl""#)),
        ("ingress-nginx", format!(r#"{common} "-" "curl" 80 0.004 [web-80] [] 10.0.0.1:80 5 0.004 200 9f2"#)),
        ("traefik-clf", format!(r#"{common} "-" "curl" 7 "api@file" "http://10.0.0.1" 4ms"#)),
        ("aws-elb", format!("2026-01-01T00:00:01.000000Z web {balanced}")),
        ("aws-alb", format!(r#"h2 2026-01-01T00:00:01.000000Z app/web/50d {balanced} arn:x "Root=1" "-" "-" 0"#)),
        (
            "istio",
            r#"[2026-01-01T00:00:01.000Z] "GET /search?q=a HTTP/1.1" 200 - via_upstream - "-" 0 5 4 3 "-" "curl" "9f2" "a.example" "10.0.0.1:80" outbound|80||web 10.0.0.2:1 10.0.0.3:80 203.0.113.7:4711 - default"#.to_owned(),
        ),
        ("json", r#"{"timestamp": 1767225601000, "ip": "203.0.113.7", "path": "/search?q=a"}"#.to_owned()),
    ];
    let policy = "limits: {search: {rate: 1/s, when: {path: /search, 'query:q': a}}}";
    let desk = formats.iter().fold(Desk::new(policy), |desk, (name, line)| desk.with(name, line));
    let report = desk.replay(&formats.each_ref().map(|(name, _)| *name).join(" "));
    assert_eq!(report["files"], json!(formats.map(|(name, _)| json!({"file": name, "format": name}))));
    assert_eq!(totals(&report), [9, 1, 8, 0]);
}

#[test]
fn any_json_is_read_with_mapped_fields() {
    let log = r#"{"at": "2026-01-01 09:00:00", "http": {"peer": "203.0.113.7", "who": "acme"}}"#;
    let desk = Desk::new("limits: {calls: {rate: 1/min, by: account}}").with("a.log", [log; 3].join("\n"));
    let mapped = "a.log --map time=at --map ip=http.peer --map account=http.who";
    let report = desk.replay(&format!("{mapped} --timezone Asia/Tokyo"));
    assert_eq!((totals(&report), &report["from"]), ([3, 1, 2, 0], &json!("2026-01-01T00:00:00Z")));
    assert_eq!(report["most_refused"][0]["client"], "account acme");

    assert!(desk.complaint(&format!("replay -c policy.yaml {mapped}")).contains("no line could be read"));
    let misspelt = format!("replay -c policy.yaml {mapped}m --timezone UTC");
    assert!(desk.complaint(&misspelt).contains("no line has a `http.whom`"));
}

#[test]
fn compression_encoding_and_line_ends_change_nothing() {
    let text = line("2001:db8::1", 0) + &line("2001:db8::2", 1) + "\n  \n" + &line("203.0.113.7", 2);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let variants = [
        text.trim_end().into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        text.split_inclusive('\n').flat_map(gzip).collect(),
        text.replace("2001:db8::2", "\0\0\u{feff}2001:db8::2").into_bytes(),
    ];
    for bytes in variants {
        let desk = Desk::new("limits: {api: {rate: 1/min, by: [ip, user_agent]}}").with("a.log", &bytes);
        assert_eq!(desk.decisions("a.log"), ["a.log:1 allowed", "a.log:2 refused", "a.log:5 allowed"]);
        let piped = succeeded(desk.run_with(&["replay", "-c", "policy.yaml", "--json"], &bytes));
        assert_eq!(totals(&serde_json::from_str(&piped).unwrap()), [3, 2, 1, 0]);
    }
}

#[test]
fn a_damaged_line_counts_if_it_has_what_the_policy_needs() {
    let whole = combined("203.0.113.7", 0, "/search", 200, "curl");
    let cut = |before: &str| format!("{}\n", &whole[..whole.find(before).unwrap()]).into_bytes();
    let lines = [
        cut("rl\""),
        cut("rch HTTP"),
        cut(":00 +"),
        b"\xff\xfe\x00 nonsense\n".to_vec(),
        whole.replace("GET /search HTTP/1.1", r"\x16\x03\x01").into_bytes(),
        whole.bytes().map(|byte| if byte == b'c' { 0xe9 } else { byte }).collect(),
        whole.replace("curl", &"x".repeat(1 << 20)).into_bytes(),
        whole.replace("203.0.113.7", "203.0.113").into_bytes(),
        whole.clone().into_bytes(),
        cut("TP/1.1"),
    ];
    let unreadable = |policy: &str| {
        let report = Desk::new(policy).with("a.log", lines.concat()).replay("a.log");
        let listed = report["unreadable_lines"].as_array().unwrap();
        assert_eq!([totals(&report)[0], totals(&report)[3]], [10 - listed.len() as u64, listed.len() as u64]);
        Vec::from_iter(listed.iter().map(|line| line["line"].as_u64().unwrap()))
    };
    assert_eq!(unreadable("limits: {api: 1/s}"), [3, 4, 7, 8]);
    assert_eq!(unreadable("limits: {api: {rate: 1/s, when: {path: /search}}}"), [2, 3, 4, 5, 7, 8]);
    assert_eq!(unreadable("limits: {api: {rate: 1/s, by: user_agent}}"), [1, 2, 3, 4, 7, 8, 10]);
}

#[test]
fn a_gzip_that_is_cut_short_gives_its_start_and_says_so() {
    let packed = gzip(&String::from_iter((0..5000).map(|second| line("203.0.113.7", second))));
    let report = Desk::new("limits: {api: 1/s}").with("a.gz", &packed[..packed.len() / 2]).replay("a.gz");
    assert!((1000..4000).contains(&totals(&report)[0]), "{:?}", totals(&report));
    assert_eq!(report["notes"][0], "a.gz is damaged or cut short.");
}

#[test]
fn a_logged_forwarding_header_is_believed_from_trusted_proxies_alone() {
    let through = |peer: &str, header: &str| line(peer, 0).replace('\n', &format!(" \"{header}\"\n"));
    let log = [
        through("10.0.0.1", "203.0.113.7"),
        through("10.0.0.1", "203.0.113.8"),
        through("10.0.0.2", "192.0.2.1, 203.0.113.7, 10.0.0.1"),
        through("198.51.100.1", "203.0.113.8"),
    ];
    let desk = Desk::new("identity: {trusted_proxies: 10.0.0.0/8}\nlimits: {api: 1/min}")
        .with("a.log", log.concat());
    assert_eq!(
        desk.decisions("a.log"),
        ["a.log:1 allowed", "a.log:2 allowed", "a.log:3 refused", "a.log:4 allowed"]
    );

    let report = desk.with("policy.yaml", "limits: {api: 1/min}").replay("a.log");
    assert_eq!(report["most_refused"][0]["client"], "10.0.0.1");
    assert!(report["notes"][0].as_str().unwrap().contains("identity.trusted_proxies"));
}

#[test]
fn a_cut_line_that_runs_on_into_the_next_is_unreadable() {
    let json =
        "{\"time\":\"2024-03-15T10:00:00Z\",\"ip\":\"203.0.113.7\",\"path\":\"/search\",\"status\":200}\n";
    for whole in [&combined("203.0.113.7", 0, "/search", 200, "curl"), json] {
        for cut in [whole.find("rch").unwrap(), whole.find("200").unwrap(), whole.len() - 3, whole.len() - 1]
        {
            let log = [whole, &whole[..cut], whole, whole].concat();
            let report = Desk::new("limits: {api: 9/s}").with("a.log", &log).replay("a.log");
            assert_eq!(totals(&report), [2, 2, 0, 1], "{log}");
            assert_eq!(report["unreadable_lines"][0]["reason"], "cut short and joined to the next line");
        }
    }
    let pretence = combined("203.0.113.7", 0, "/", 200, r#"+0000] \"GET / +0000] "#);
    assert_eq!(
        totals(&Desk::new("limits: {api: 9/s}").with("a.log", pretence).replay("a.log")),
        [1, 1, 0, 0]
    );
}

#[test]
fn joined_lines_of_a_load_balancer_are_unreadable_wherever_the_cut_is() {
    let middle = r#"203.0.113.7:4711 10.0.0.1:80 0.000 0.012 0.000 200 200 34 5 "GET https://a.example:443/ HTTP/1.1" "a 1 2 \"GET b" - -"#;
    let time = "2026-01-01T00:00:01.000000Z";
    let alb = format!(r#"h2 {time} app/web {middle} arn:a/67 "Root=1-5" "-" "-" 0 {time} "forward" "-""#);
    for whole in [alb, format!("{time} web {middle}")] {
        let cuts = whole.find("203").unwrap()..=whole.len();
        let joined = String::from_iter(cuts.clone().map(|cut| format!("{}{whole}\n", &whole[..cut])));
        let report =
            Desk::new("limits: {api: 9/s}").with("a.log", format!("{whole}\n{joined}")).replay("a.log");
        assert_eq!(totals(&report), [1, 1, 0, cuts.count() as u64], "{whole}");
    }
}

#[test]
fn names_that_look_like_numbers_stay_as_they_are_written() {
    let policy = "# Café
region: &version 2.10
routes: [{name: 1.50, path: /a}, {name: *version, path: /b}]
limits:
  1.10: {rate: 1/day, when: {route: '1.50'}}
  1.1: {rate: 9/day, when: {route: '2.10'}}
  0x10: 9/day";
    let log = ["/a", "/a", "/b"].map(|path| combined("203.0.113.7", 0, path, 200, "curl")).concat();
    let report = Desk::new(policy).with("a.log", log).replay("a.log");
    let names = |list: &str, key: &str| {
        Value::from_iter(report[list].as_array().unwrap().iter().map(|it| it[key].clone()))
    };
    assert_eq!(names("limits", "name"), json!(["1.10", "1.1", "0x10"]));
    assert_eq!((names("routes", "route"), totals(&report)), (json!(["1.50", "2.10"]), [3, 2, 1, 0]));
}

#[test]
fn a_policy_past_its_limit_is_refused_and_not_read_in_part() {
    let desk = Desk::new(&format!("limits: {{a: 1/s}}\n#{}\nregion: eu", " ".repeat(32 << 20)));
    assert!(desk.with("a.log", "").complaint("replay -c policy.yaml a.log").contains("limit of 32 MiB"));
}

#[test]
fn a_parameter_that_is_named_as_a_secret_is_in_no_report() {
    let desk = Desk::new("routes: [{path: '/reset/{token}'}]\nlimits: {api: 0/s}")
        .with("a.log", combined("203.0.113.7", 0, "/reset/a1b2?x=1", 200, "curl"));
    assert_eq!(desk.replay("a.log")["most_refused"][0]["path"], "/reset/***");
    assert!(desk.printed("replay -c policy.yaml --decisions a.log").contains("\t/reset/***\t"));
}

/// The client column of `--decisions`.
fn replay_clients(policy: &str, log: &str) -> Vec<String> {
    let printed = Desk::new(policy).with("a.log", log).printed("replay -c policy.yaml --decisions a.log");
    printed.lines().map(|line| line.split('\t').nth(2).unwrap().to_owned()).collect()
}

#[test]
fn a_forwarded_list_in_the_address_field_is_resolved_with_the_trusted_proxies() {
    let lists = [
        "203.0.113.7, 10.0.0.2, 10.0.0.1",
        "192.0.2.66,203.0.113.8,10.0.0.1",
        "192.0.2.66:4711, 203.0.113.9:4711, 10.0.0.1:80",
        "unknown, 203.0.113.10",
    ];
    let text_log = String::from_iter(lists.map(|list| line(list, 0)));
    let json_log = lists.map(|list| json!({"time": 1_767_225_600, "ip": list}).to_string()).join("\n");
    for log in [text_log, json_log] {
        let clients = replay_clients("identity: {trusted_proxies: 10.0.0.0/8}\nlimits: {api: 1/s}", &log);
        assert_eq!(clients, ["203.0.113.7", "203.0.113.8", "203.0.113.9", "203.0.113.10"]);
        assert_eq!(
            replay_clients("limits: {api: 1/s}", &log),
            ["10.0.0.1", "10.0.0.1", "10.0.0.1", "203.0.113.10"]
        );
    }
}

#[test]
fn a_load_balancers_ipv6_address_has_a_port_and_no_brackets() {
    let rest = r#"10.0.0.1:80 0.000 0.012 0.000 200 200 34 5 "GET https://a.test:443/ HTTP/1.1" "curl" - -"#;
    let lines = ["2001:db8:0:0:1:2:3:4:46532", "2001:db8::1:2:3:4:46532", "2001:db8::1:2:3:4:8443"]
        .map(|address| format!("h2 2026-01-01T00:00:01.000000Z app/web/50d {address} {rest}\n"));
    assert_eq!(replay_clients("limits: {api: 1/s}", &lines.concat()), ["2001:db8::/64"; 3]);
}

#[test]
fn a_common_log_time_without_an_offset_is_read_with_a_timezone() {
    let desk = Desk::new("limits: {api: 1/s}")
        .with("a.log", line("203.0.113.7", 9 * 3600).replace(" +0000", ""))
        .with("b.log", "01/Jan/2026:09:00:00 203.0.113.7\n01/Jan/2026:00:00:00 +0000 203.0.113.7\n");
    let report = desk.replay("a.log --timezone Asia/Tokyo");
    assert_eq!((totals(&report), &report["from"]), ([1, 1, 0, 0], &json!("2026-01-01T00:00:00Z")));
    assert!(desk.complaint("replay -c policy.yaml a.log").contains("--timezone"));

    let mut arguments = Vec::from_iter("replay -c policy.yaml --json --timezone Asia/Tokyo b.log".split(' '));
    arguments.extend(["--log-format", "$time_local $remote_addr"]);
    assert_eq!(
        totals(&serde_json::from_str(&succeeded(desk.run_with(&arguments, b""))).unwrap()),
        [2, 1, 1, 0]
    );
}

#[test]
fn empty_input_fails_unless_another_log_has_requests() {
    for content in [Vec::new(), b"\n \n".to_vec(), gzip("")] {
        let desk =
            Desk::new("limits: {api: 1/s}").with("a.log", content).with("b.log", line("203.0.113.7", 0));
        for arguments in ["a.log", "a.log --json", "a.log --decisions", "-"] {
            assert!(desk.complaint(&format!("replay -c policy.yaml {arguments}")).contains("is empty"));
        }
        assert_eq!(totals(&desk.replay("a.log b.log")), [1, 1, 0, 0]);
    }
}

#[test]
fn a_json_value_may_be_padded_with_spaces() {
    let log = r#"{"time": " 2026-01-01T00:00:00Z ", "ip": " 203.0.113.7", "method": "GET ", "path": " /a"}"#;
    let desk = Desk::new("limits: {api: {rate: 0/s, when: {method: GET, path: /a}}}").with("a.log", log);
    assert_eq!(totals(&desk.replay("a.log")), [1, 0, 1, 0]);
}
