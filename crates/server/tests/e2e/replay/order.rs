//! The order in which lines are decided, and the memory that it takes.

use std::io::Write;
use std::process::{Command, Stdio};

use super::{BINARY, Desk, START, gzip, line, totals};

const POLICY: &str = "limits: {api: 1/s}";

#[test]
fn lines_up_to_an_hour_late_are_decided_in_their_place_with_ties_in_file_order() {
    // Two lines a second, each late by a time of its own, dealt out to three files.
    let mut written: Vec<_> =
        (0..30_000_i64).map(|number| (number / 2 + number * 7919 % 3601, number / 2)).collect();
    written.sort_by_key(|(written, _)| *written);
    let (mut texts, mut expected) = ([const { String::new() }; 3], Vec::new());
    for (place, (_, second)) in written.into_iter().enumerate() {
        texts[place % 3] += &line("203.0.113.7", second);
        expected.push((second, place % 3, place / 3 + 1));
    }
    expected.sort_unstable();
    let expected = expected
        .iter()
        .enumerate()
        .map(|(place, (_, file, line))| format!("{file}:{line} {}", ["allowed", "refused"][place % 2]));
    let desk = Desk::new(POLICY).with("0", &texts[0]).with("1", gzip(&texts[1])).with("2", &texts[2]);
    assert!(desk.decisions("0 1 2").into_iter().eq(expected));
}

#[test]
fn rotated_files_go_in_any_order_and_one_wrong_date_spoils_no_other_line() {
    let hours = |from: i64| String::from_iter((from..from + 6000).map(|step| line("203.0.113.7", 10 * step)));
    let future = line("203.0.113.7", 50 * 365 * 86_400);
    let desk = Desk::new(POLICY).with("old", future + &hours(0)).with("new", hours(6000));
    assert_eq!(totals(&desk.replay("new old")), [12_001, 12_001, 0, 0]);
}

#[test]
fn a_line_later_than_the_window_is_listed_and_makes_up_no_burst() {
    let log = String::from_iter((0..9000).chain([5]).map(|step| line("203.0.113.7", 10 * step)));
    let desk = Desk::new(POLICY).with("a.log", log);
    let report = desk.replay("a.log");
    assert_eq!(
        (totals(&report), report["unreadable_lines"][0]["line"].as_u64()),
        ([9000, 9000, 0, 1], Some(9001))
    );
    assert_eq!(totals(&desk.replay("a.log --window 2d")), [9001, 9000, 1, 0]);
}

/// The most memory that the command has held by the time it has been sent so many days, each with new clients.
#[cfg(target_os = "linux")]
#[test]
fn ten_days_take_the_memory_of_one() {
    let desk = Desk::new(POLICY);
    let mut command = Command::new(BINARY);
    command.args(["replay", "-c", "policy.yaml", "--json"]).current_dir(&desk.0);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut peaks = Vec::new();
    for day in 0..10 {
        let lines = (0..43_200).map(|step| {
            let (time, client) = (START + day * 86_400 + 2 * step, step * 3 / 4);
            format!("{{\"ts\":{time},\"ip\":\"11.{day}.{}.{}\"}}\n", client / 256, client % 256)
        });
        child.stdin.as_mut().unwrap().write_all(String::from_iter(lines).as_bytes()).unwrap();
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
        peaks.push(peak.parse::<u64>().unwrap() / 1024);
    }
    let report = serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(totals(&report)[0], 432_000);
    // The reader is ahead of the decisions, so the first day has been decided only once the second is sent.
    assert!(peaks[9] <= peaks[1] + 12, "mebibytes by day: {peaks:?}");
}

#[test]
fn a_carriage_return_ends_a_line_only_in_a_log_with_no_line_feeds() {
    let log = String::from_iter((0..4000).map(|second| line("192.0.2.1", second)));
    let desk = Desk::new("limits: {api: 5/day}")
        .with("ends.log", log.replace('\n', "\r"))
        .with("inside.log", log.replace("curl", "cu\rrl"));
    for name in ["ends.log", "inside.log"] {
        assert_eq!(totals(&desk.replay(name)), [4000, 5, 3995, 0], "{name}");
    }
}
