use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use super::{deployed, replaced, seconds_to_stop, single_node_policy};
use crate::support::{BINARY, Tidegate, Upstream, run};

/// The unit, with its binary and its policy where the test has them.
fn unit_in(folder: &TempDir) -> String {
    let changes = [("/usr/local/bin/tidegate", BINARY), ("/etc/tidegate", folder.path().to_str().unwrap())];
    replaced(&deployed("systemd/tidegate.service"), &changes)
}

fn settings<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

fn command(line: &str, state: &TempDir) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap());
    command.args(words).env_clear().env("STATE_DIRECTORY", state.path());
    command.env("TIDEGATE_ADMIN_TOKEN", "a-token-for-the-admin-api");
    command
}

/// Like systemd, it stops at the first line that fails.
async fn reloads(unit: &str, node: &Tidegate, state: &TempDir) -> bool {
    for line in settings(unit, "ExecReload") {
        let line = line.replace("$MAINPID", &node.id().to_string());
        if !command(&line, state).output().await.unwrap().status.success() {
            return false;
        }
    }
    true
}

#[tokio::test]
async fn systemd_finds_no_fault_in_the_unit_and_little_exposure() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("tidegate.service");
    fs::write(&path, unit_in(&folder)).unwrap();
    // An unknown key is only a warning, so there must be none about this unit.
    let verified = run("systemd-analyze", &["verify", path.to_str().unwrap()]).await;
    let complaints = String::from_utf8_lossy(&verified.stderr);
    assert!(verified.status.success() && !complaints.contains("tidegate"), "{complaints}");
    let rated =
        run("systemd-analyze", &["security", "--offline=true", "--threshold=20", path.to_str().unwrap()])
            .await;
    assert!(rated.status.success(), "{}", String::from_utf8_lossy(&rated.stdout));
}

#[tokio::test]
async fn the_units_commands_start_reload_and_stop_a_node() {
    let (upstream, folder, state) =
        (Upstream::start().await, TempDir::new().unwrap(), TempDir::new().unwrap());
    let (unit, policy) = (unit_in(&folder), single_node_policy(&upstream.url));
    let setting = |key| settings(&unit, key).next().unwrap();
    assert!(setting("TimeoutStopSec").parse::<u64>().unwrap() >= seconds_to_stop(&policy));

    fs::write(folder.path().join("policy.yaml"), &policy).unwrap();
    let mut node = Tidegate::launch(folder, &mut command(setting("ExecStart"), &state)).await;
    assert_eq!(node.get("/").await.header("x-ratelimit-limit"), Some("100"));
    assert!(state.path().join("tidegate.db").exists());
    assert_eq!(fs::read_dir(&node.folder).unwrap().count(), 1, "it wrote beside the policy");

    // The file is unchanged, so only the signal can cause this reload.
    assert!(reloads(&unit, &node, &state).await);
    node.logs("reloaded the policy").await;
    fs::write(node.policy_path(), replaced(&policy, &[("limits:", "limitz:")])).unwrap();
    assert!(!reloads(&unit, &node, &state).await);
    assert_eq!(node.get("/").await.status(), 200);

    node.signal("TERM").await;
    assert_eq!(node.exit_code().await, Some(0));
}
