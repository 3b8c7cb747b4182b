//! `replay` and `simulate`.

mod costs;
mod formats;
mod lacking;
mod order;
mod page;
mod reports;
mod simulated;

use std::fs;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::BINARY;

/// 1 January 2026, at midnight UTC.
const START: i64 = 1_767_225_600;

/// A folder with `policy.yaml` and logs, in which commands are run.
struct Desk(TempDir);

impl Desk {
    fn new(policy: &str) -> Self {
        Self(TempDir::new().unwrap()).with("policy.yaml", policy)
    }

    fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        fs::write(self.0.path().join(name), content).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn run_with(&self, arguments: &[&str], input: &[u8]) -> Output {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(&self.0).stdin(Stdio::piped());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// `line` is split at its spaces.
    fn run(&self, line: &str) -> Output {
        self.run_with(&Vec::from_iter(line.split(' ')), b"")
    }

    fn printed(&self, line: &str) -> String {
        succeeded(self.run(line))
    }

    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.printed(&format!("{line} --json"))).unwrap()
    }

    fn replay(&self, arguments: &str) -> Value {
        self.json(&format!("replay -c policy.yaml {arguments}"))
    }

    /// Such as `a.log:3 refused`, in the order that they were decided.
    fn decisions(&self, arguments: &str) -> Vec<String> {
        let printed = self.printed(&format!("replay -c policy.yaml --decisions {arguments}"));
        let columns = printed.lines().map(|line| Vec::from_iter(line.split('\t')));
        columns.map(|columns| format!("{} {}", columns[0], columns[5])).collect()
    }

    /// What a command that has to fail says.
    fn complaint(&self, line: &str) -> String {
        let output = self.run(line);
        assert_eq!(output.status.code(), Some(1), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }
}

fn succeeded(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Requests, allowed, refused and unreadable.
fn totals(report: &Value) -> [u64; 4] {
    ["requests", "allowed", "refused", "unreadable"].map(|key| report[key].as_u64().unwrap())
}

/// A line in the combined format, so many seconds after [`START`].
fn combined(address: &str, second: i64, path: &str, status: u16, agent: &str) -> String {
    let time = jiff::Timestamp::from_second(START + second).unwrap().strftime("%d/%b/%Y:%H:%M:%S +0000");
    format!("{address} - - [{time}] \"GET {path} HTTP/1.1\" {status} 512 \"-\" \"{agent}\"\n")
}

fn line(address: &str, second: i64) -> String {
    combined(address, second, "/", 200, "curl/8.5.0")
}

fn gzip(text: &str) -> Vec<u8> {
    let folder = Desk::new("").with("text", text);
    Command::new("gzip").args(["-c", "text"]).current_dir(&folder.0).output().unwrap().stdout
}
