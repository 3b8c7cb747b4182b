//! Fuzz targets for logs and their layouts.
//!
//! To set up a replay takes far longer than to read a line, so only `log_replays` goes on to a policy and a report.

use clap::Parser;
use tempfile::NamedTempFile;
use tidegate_testbed::{fuzz, fuzz_text};

use crate::Replay;
use crate::field::Set;
use crate::log::Logs;

const POLICY: &str = "routes: [{path: '/items/{id}'}]
limits:
  pace: 1/min
  slots: {concurrent: 1, by: 'param:id'}
  failures: {rate: 1/day, by: user_agent, count: {status: 401}}
  bytes: {rate: 1k/s, cost: {estimate: 1, from: response-bytes}}";

const COMBINED: &str =
    r#"203.0.113.7 - ann [15/Mar/2024:10:00:00 +0100] "GET /items/7?a=\x22 HTTP/1.1" 401 512 "-" "curl/8""#;

const LINES: [&str; 5] = [
    COMBINED,
    r#"[2024-03-15T10:00:00.5Z] "GET /items/7 HTTP/2" 200 - 0 9 31 30 "10.0.0.1, ::1" "a" "id" "h" "u""#,
    r#"h2 2024-03-15T10:00:00Z lb 192.0.2.1:1 - 0.1 -1 0 200 200 1 2 "GET http://h:80/?q HTTP/2.0" "a" -"#,
    r#"{"ts":1710496800.25,"request":{"remote_ip":"::1","method":"GET","uri":"/","headers":{"User-Agent":["a"]}},"duration":0.1,"size":5,"status":200}"#,
    r#"{"time_us":1710496800000000,"seq":1,"client":"192.0.2.1","method":"GET","target":"/items/7","decision":"allowed","caller_cost":2,"duration_us":9,"settled_us":5,"released_us":7,"delay_us":1,"bytes":3}"#,
];

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    replay: Replay,
}

/// How many lines were requests or unreadable.
fn read(log: &NamedTempFile, options: &[&str]) -> anyhow::Result<u64> {
    let mut requests = 0;
    let flaws = Logs::of_file(log.path(), options)?.play(Set::default(), |_| {
        requests += 1;
        Ok(())
    })?;
    Ok(requests + flaws.count)
}

fn assert_all_are_counted(count: impl Fn(&NamedTempFile) -> u64) {
    let file = NamedTempFile::new().unwrap();
    fuzz(&LINES, |line| {
        // Twice, so that some are refused. The first line keeps the file from passing for gzip or UTF-16.
        let log = [b"\n", line, b"\n", line, b"\n"].concat();
        std::fs::write(&file, &log).unwrap();
        let lines = log.split(|byte| *byte == b'\n').filter(|line| line.iter().any(u8::is_ascii_graphic));
        assert!(count(&file) >= lines.count() as u64, "a line went uncounted");
    });
}

#[test]
fn log_lines() {
    assert_all_are_counted(|log| read(log, &[]).unwrap());
}

#[test]
fn log_replays() {
    let policy = NamedTempFile::new().unwrap();
    std::fs::write(&policy, POLICY).unwrap();
    assert_all_are_counted(|log| {
        let [policy, log] = [&policy, log].map(|file| file.path().to_str().unwrap());
        let command = Command::parse_from(["replay", "-c", policy, "--assume-absent", log]);
        let report = serde_json::to_value(command.replay.report().unwrap()).unwrap();
        ["requests", "unreadable"].map(|key| report[key].as_u64().unwrap()).iter().sum()
    });
}

#[test]
fn log_formats() {
    let seeds = [
        r#"$remote_addr - $remote_user [$time_local] "$request" $status ${bytes_sent} "$_" "$http_user_agent""#,
        r#"log_format main '$remote_addr $_ $_ [$time_local] ' "\t$request_uri $arg_a $cookie_b";"#,
    ];
    let log = NamedTempFile::new().unwrap();
    std::fs::write(&log, COMBINED).unwrap();
    fuzz_text(&seeds, |layout| {
        if let Ok(counted) = read(&log, &[&format!("--log-format={layout}")]) {
            assert_eq!(counted, 1);
        }
    });
}
