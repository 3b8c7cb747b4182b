//! Real clients.

use std::os::unix::fs::MetadataExt;
use std::process::Output;

use tempfile::TempDir;
use tokio::process::Command;

use super::{Message, soon};

pub(crate) async fn run(program: &str, arguments: &[&str]) -> Output {
    let output = soon(program, Command::new(program).args(arguments).kill_on_drop(true).output()).await;
    output.unwrap_or_else(|error| panic!("cannot run {program}: {error}"))
}

/// The final response, or curl's complaint.
pub(crate) async fn try_curl(arguments: &[&str]) -> Result<Message, String> {
    let output = run("curl", &[&["-q", "-sSi", "--noproxy", "*", "--path-as-is"], arguments].concat()).await;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    let mut rest = output.stdout.as_slice();
    loop {
        let (head, body) = rest.split_at(rest.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
        let message = Message::new(str::from_utf8(head).unwrap(), body.to_vec());
        if message.status() != 100 {
            return Ok(message);
        }
        rest = body;
    }
}

pub(crate) async fn curl(arguments: &[&str]) -> Message {
    try_curl(arguments).await.unwrap()
}

/// How many responses were 2xx, 3xx, 4xx and 5xx.
pub(crate) async fn h2load(arguments: &[&str]) -> [u32; 4] {
    let report = String::from_utf8(run("h2load", arguments).await.stdout).unwrap();
    let counts = report.lines().find_map(|line| line.strip_prefix("status codes: ")).expect(&report);
    counts.split(' ').filter_map(|word| word.parse().ok()).collect::<Vec<_>>().try_into().unwrap()
}

/// Headless, and able to reach only loopback.
pub(crate) fn chromium(profile: &TempDir) -> Command {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
        --disable-component-update --disable-sync --no-proxy-server";
    let mut command = Command::new("chromium");
    command.args(flags.split(' ')).arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
    // Its sandbox does not start as root.
    command.args((profile.path().metadata().unwrap().uid() == 0).then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", profile.path().display())).kill_on_drop(true);
    command
}

/// A page as Chromium shows it once its scripts have run, followed by the browser's own log.
pub(crate) async fn browse(url: &str) -> String {
    let profile = TempDir::new().unwrap();
    let output = chromium(&profile).args(["--virtual-time-budget=10000", "--dump-dom", url]).output();
    let output = soon("chromium", output).await.expect("cannot run chromium");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into()
}
