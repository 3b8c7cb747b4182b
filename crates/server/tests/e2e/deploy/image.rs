use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use super::{deployed, replaced, single_node_policy};
use crate::support::{BINARY, Tidegate, Upstream};

fn instruction(name: &str) -> String {
    deployed("Dockerfile").lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

#[test]
fn it_builds_with_the_projects_rust_and_runs_as_a_numbered_user() {
    assert!(instruction("FROM").starts_with(concat!("rust:", env!("CARGO_PKG_RUST_VERSION"), "-")));
    assert!(instruction("USER").split(':').all(|id| id.parse::<u32>().unwrap() > 0));
}

#[tokio::test]
async fn its_command_serves_the_policy_and_keeps_the_database_in_its_volume() {
    let (upstream, folder, volume) =
        (Upstream::start().await, TempDir::new().unwrap(), TempDir::new().unwrap());
    fs::write(folder.path().join("policy.yaml"), single_node_policy(&upstream.url)).unwrap();
    let arguments = replaced(&instruction("CMD"), &[("/etc/tidegate", folder.path().to_str().unwrap())]);
    let variable =
        replaced(&instruction("ENV"), &[(&instruction("VOLUME"), volume.path().to_str().unwrap())]);
    let mut command = Command::new(BINARY);
    command.args(serde_json::from_str::<Vec<String>>(&arguments).unwrap());
    command
        .env_clear()
        .envs(variable.split_once('='))
        .env("TIDEGATE_ADMIN_TOKEN", "a-token-for-the-admin-api");
    let node = Tidegate::launch(folder, &mut command).await;
    assert_eq!(node.get("/").await.status(), 200);
    assert!(volume.path().join("tidegate.db").exists());
}
