//! The policies in `examples`, each held to what its comments promise. Envoy's and forward auth's are with their protocols.

mod language_model;
mod open_apis;
mod paced;
mod paid;

use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use crate::documents::in_repository;
use crate::support::{BINARY, Message, Tidegate, soon};

/// The value of every token and secret.
const SECRET: &str = "a-secret-of-the-examples-and-their-tests";
const SECRETS: [&str; 5] =
    ["TIDEGATE_ADMIN_TOKEN", "WEBHOOK_SECRET", "STORE_SECRET", "SUPPLIER_TOKEN", "MODEL_API_KEY"];
const API: &str = "http://127.0.0.1:3000";

/// An example on free ports, with each of `edits` made. Tests change addresses, and shrink allowances and
/// lengthen periods so that they need not wait or hurry.
fn policy(name: &str, edits: &[(&str, &str)]) -> String {
    let mut policy = fs::read_to_string(in_repository("examples").join(name)).unwrap();
    for (shipped, edited) in edits {
        assert!(policy.contains(shipped), "{name} has no {shipped}");
        policy = policy.replace(shipped, edited);
    }
    let listeners = ["0.0.0.0:8080", "127.0.0.1:8080", "127.0.0.1:9090"];
    listeners.iter().fold(policy + "workers: 1\n", |policy, address| policy.replace(address, "127.0.0.1:0"))
}

fn tidegate(line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(line.split(' ')).env_clear().envs(SECRETS.map(|name| (name, SECRET))).kill_on_drop(true);
    command
}

async fn serve(policy: &str) -> Tidegate {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    let node = Tidegate::launch(folder, &mut tidegate("serve -c policy.yaml")).await;
    if policy.contains("\nstore:") {
        node.logs_times("is connected", policy.matches("url: redis").count()).await;
    }
    node
}

/// What a command over the node's admin API prints.
async fn manage(node: &Tidegate, line: &str) -> String {
    let admin = node.listener("admin", 0).await.to_string();
    let output = soon(line, tidegate(line).env("TIDEGATE_ADMIN_URL", admin).output()).await.unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Makes an account, and returns the header that carries its key.
async fn sign_up(node: &Tidegate, account: &str, plan: &str) -> String {
    manage(node, &format!("accounts set {account} --plan {plan}")).await;
    format!("Authorization: Bearer {}", manage(node, &format!("keys create {account}")).await)
}

/// The account's invoice, as `included,credits,billed,amount` for each period.
async fn invoice(node: &Tidegate, account: &str) -> Vec<String> {
    let csv = manage(node, &format!("usage --account {account} --csv")).await;
    csv.lines().skip(1).map(|row| row.splitn(5, ',').last().unwrap().to_owned()).collect()
}

async fn call(node: &Tidegate, line: &str, header: &str) -> Message {
    node.connect().await.exchange(format!("{line} HTTP/1.1\r\nHost: api.test\r\n{header}\r\n\r\n")).await
}

/// How many of `count` calls pass, sent to each node in turn. The rest must get 429.
async fn passes(nodes: &[Tidegate], count: usize, line: &str, header: &str) -> usize {
    let mut passed = 0;
    for node in nodes.iter().cycle().take(count) {
        let answer = call(node, line, header).await;
        assert!(matches!(answer.status(), 200 | 429), "{answer:?}");
        passed += usize::from(answer.status() == 200);
    }
    passed
}
