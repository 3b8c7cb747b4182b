//! Where the lines go, and what happens when they cannot.

use std::fs::{self, File};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::process::Command;

use super::lines;
use crate::support::{BINARY, ReservedPort, Tidegate};

fn refusing(upstream: &ReservedPort) -> String {
    format!("limits: {{api: 0/s}}\nupstream: {}", upstream.url())
}

async fn logging_to_stdout(folder: TempDir, stdout: impl Into<Stdio>) -> Tidegate {
    let upstream = ReservedPort::new().url();
    let arguments =
        ["serve", "--listen", "127.0.0.1:0", "--limit", "0/s", "--access-log", "--upstream", &upstream];
    Tidegate::launch(folder, Command::new(BINARY).args(arguments).stdout(stdout)).await
}

#[tokio::test]
async fn it_follows_reloads_and_rotation() {
    let upstream = ReservedPort::new();
    let policy = refusing(&upstream);
    let tidegate = Tidegate::start(&policy).await;
    tidegate.get("/unlogged").await;
    tidegate.reload(&format!("{policy}\naccess_log: a.log")).await;
    tidegate.get("/first").await;
    assert_eq!(lines(&tidegate, "a.log", 1).await[0]["target"], "/first");

    fs::rename(tidegate.folder.path().join("a.log"), tidegate.folder.path().join("a.log.1")).unwrap();
    tidegate.get("/rotated").await;
    assert_eq!(lines(&tidegate, "a.log", 1).await[0]["target"], "/rotated");

    fs::write(tidegate.policy_path(), Tidegate::complete(&format!("{policy}\naccess_log: no/b.log")))
        .unwrap();
    tidegate.logs("cannot open the access log").await;
    tidegate.reload(&format!("{policy}\naccess_log: b.log")).await;
    tidegate.get("/moved").await;
    assert_eq!(lines(&tidegate, "b.log", 1).await[0]["target"], "/moved");
}

#[tokio::test]
async fn the_flag_can_turn_the_policys_log_off() {
    let folder = TempDir::new().unwrap();
    let (log, policy) = (folder.path().join("a.log"), refusing(&ReservedPort::new()));
    fs::write(folder.path().join("policy.yaml"), Tidegate::complete(&format!("{policy}\naccess_log: a.log")))
        .unwrap();
    let arguments = ["serve", "-c", "policy.yaml", "--access-log", "off"];
    let tidegate = Tidegate::launch(folder, Command::new(BINARY).args(arguments)).await;
    assert_eq!(tidegate.get("/").await.status(), 429);
    assert!(!log.exists());
}

#[tokio::test]
async fn a_shutdown_loses_no_line() {
    let folder = TempDir::new().unwrap();
    let stdout = File::create(folder.path().join("out")).unwrap();
    let mut tidegate = logging_to_stdout(folder, stdout).await;
    let mut wire = tidegate.connect().await;
    for _ in 0..200 {
        wire.get("/").await;
    }
    drop(wire);
    tidegate.signal("TERM").await;
    assert_eq!(tidegate.exit_code().await, Some(0));
    lines(&tidegate, "out", 200).await;
}

#[tokio::test]
async fn a_pipe_that_nobody_reads_stops_neither_requests_nor_the_exit() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut tidegate = logging_to_stdout(TempDir::new().unwrap(), writer).await;
    let (mut wire, long) = (tidegate.connect().await, format!("/{}", "a".repeat(7000)));
    const SENT: u64 = 3000;
    for _ in 0..SENT {
        assert_eq!(wire.get(&long).await.status(), 429);
    }
    drop(wire);
    tidegate.signal("TERM").await;
    let warning = tidegate.logs("is not being read").await;
    let kept: u64 = warning.split("its last ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
    assert!(kept * 7000 <= 16 << 20 && kept < SENT, "{warning}");
    assert_eq!(tidegate.exit_code().await, Some(0));
    drop(reader);
}

#[tokio::test]
async fn a_file_that_cannot_grow_drops_lines_and_says_so() {
    let (folder, upstream) = (TempDir::new().unwrap(), ReservedPort::new());
    fs::write(folder.path().join("policy.yaml"), Tidegate::complete(&refusing(&upstream))).unwrap();
    let script = "trap '' XFSZ; ulimit -f 1; exec \"$0\" serve -c policy.yaml --access-log a.log";
    let tidegate = Tidegate::launch(folder, Command::new("sh").args(["-c", script, BINARY])).await;
    assert_eq!(tidegate.get(&"/a".repeat(1000)).await.status(), 429);
    tidegate.logs("the access log has dropped 1 lines: File too large").await;
    assert_eq!(tidegate.get("/").await.status(), 429);
}

#[tokio::test]
async fn sigusr1_reopens_the_log_sigusr2_is_ignored_and_sigquit_drains() {
    let upstream = ReservedPort::new();
    let mut tidegate = Tidegate::start(&format!("{}\naccess_log: a.log", refusing(&upstream))).await;
    let log_path = tidegate.folder.path().join("a.log");
    fs::rename(&log_path, log_path.with_extension("1")).unwrap();
    tidegate.signal("USR2").await;
    tidegate.signal("USR1").await;
    tidegate.logs("reopened the access log").await;
    assert!(log_path.exists());
    tidegate.get("/after").await;
    assert_eq!(lines(&tidegate, "a.log", 1).await[0]["target"], "/after");

    tidegate.signal("QUIT").await;
    assert_eq!(tidegate.exit_code().await, Some(0));
}
