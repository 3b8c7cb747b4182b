//! `tidegate demo`

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{BINARY, Tidegate, curl, run};

#[tokio::test]
async fn the_demo_shows_every_outcome_reloads_and_cleans_up() {
    let (folder, taken) = (TempDir::new().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (guide, port) = (folder.path().join("guide"), taken.local_addr().unwrap().port().to_string());
    let mut command = Command::new(BINARY);
    command.args(["demo", "--port", &port, "--admin-port", "0"]).stdout(File::create(&guide).unwrap());
    command.env("TMPDIR", folder.path());
    let mut demo = Tidegate::launch(folder, &mut command).await;

    let own = demo.get("/hello").await;
    assert_eq!((own.status(), own.header("x-ratelimit-remaining")), (200, Some("9")));
    let status = demo.logs("paying client").await;
    let is_untouched =
        |group| status.split('|').find(|part| part.contains(group)).unwrap().contains(" 0 refused");
    assert_eq!(["paying client", "surge", "abuser"].map(is_untouched), [true, true, false], "{status}");

    let guide = fs::read_to_string(guide).unwrap();
    let printed = |label| guide.lines().find_map(|line| line.trim().strip_prefix(label)).unwrap().trim();
    let (dashboard, token) = printed("dashboard ").split_once("#token=").unwrap();
    let live = curl(&["-H", &format!("Authorization: Bearer {token}"), &format!("{dashboard}v1/live")]).await;
    let live: Value = serde_json::from_slice(&live.body).unwrap();
    let is_positive = |count: &Value| count.as_u64().unwrap() > 0;
    assert!(live["traffic"]["total"].as_object().unwrap().values().all(is_positive), "{live}");
    assert!(live["load"]["queued"].as_array().unwrap().iter().any(is_positive), "{live}");
    assert!(is_positive(&live["cache"]["routes"][0]["requests"]["hit"]), "{live}");
    assert!(curl(&[printed("consumers ")]).await.text().contains("per-client"));

    let suggested: Vec<_> = guide.lines().filter(|line| line.contains(" -c ")).collect();
    assert_eq!(suggested.len(), 3);
    for line in suggested {
        assert!(run("sh", &["-c", line]).await.status.success(), "{line}");
    }
    let policy = Path::new(printed("policy "));
    fs::write(policy, fs::read_to_string(policy).unwrap().replace("burst: 10", "burst: 77")).unwrap();
    demo.logs("reloaded the policy").await;
    assert_eq!(demo.get("/hello").await.header("x-ratelimit-limit"), Some("77"));

    demo.signal("INT").await;
    assert_eq!(demo.exit_code().await, Some(0));
    assert!(!policy.parent().unwrap().exists());
}
