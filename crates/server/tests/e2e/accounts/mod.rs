//! Accounts, keys, credits and usage, through the admin API and the commands over it.

mod api;
mod billing_days;
mod changes;
mod commands;
mod databases;
mod full_disk;
mod openapi;
mod story;
mod webhooks;

use std::process::Stdio;
use std::sync::LazyLock;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::{BINARY, Message, Tidegate, Upstream, curl, soon};

const POLICY: &str = r#"
plans: {free: {scopes: [read]}, pro: {priority: 10, scopes: [read, write]}}
routes:
  - {name: edit, path: /edit, scopes: [write]}
  - {name: catalog, path: /catalog/**, auth: optional, cache: true}
  - {name: rest, path: /**}
quotas:
  calls:
    included: 1000/PERIOD
    overrides:
      - {when: {plan: pro}, included: 2/PERIOD, then: bill, price: "0.1"}
"#;

/// A running node, and its admin API.
struct Shop {
    gateway: Tidegate,
    admin: String,
    token: String,
    _upstream: Upstream,
}

/// A period that no test sees the end of. One of so many hours is counted from the Unix epoch.
static PERIOD: LazyLock<String> = LazyLock::new(|| {
    let now = Timestamp::now().as_second() / 3600;
    let hours = (1001..).step_by(24).find(|hours| (100..hours - 100).contains(&(now % hours)));
    format!("{}h", hours.unwrap())
});

impl Shop {
    async fn open(policy: &str) -> Self {
        Self::with_token("sesame", policy).await
    }

    async fn with_token(token: &str, policy: &str) -> Self {
        let upstream = Upstream::start().await;
        let policy = format!("admin: {{listen: 127.0.0.1:0, token: {token}}}\n{policy}");
        let gateway = Tidegate::before(&upstream.url, &policy.replace("PERIOD", &PERIOD)).await;
        let admin = format!("http://{}", gateway.listener("admin", 0).await);
        Self { gateway, admin, token: token.to_owned(), _upstream: upstream }
    }

    /// `call` is a method and a target. The body goes with no `Content-Type`.
    async fn send(&self, call: &str, body: &str) -> Message {
        let (method, target) = call.split_once(' ').unwrap();
        let (token, url) =
            (format!("Authorization: Bearer {}", self.token), format!("{}{target}", self.admin));
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, body).unwrap();
        let data = format!("@{}", file.path().display());
        let data: &[&str] = if body.is_empty() { &[] } else { &["--data-binary", &data] };
        curl(&[&["-X", method, "-H", &token, "-H", "Content-Type:", &url], data].concat()).await
    }

    async fn ok(&self, call: &str, body: Value) -> Value {
        let answer = self.send(call, &if body.is_null() { String::new() } else { body.to_string() }).await;
        assert_eq!(answer.status() / 100, 2, "{call}: {}", answer.text());
        serde_json::from_slice(&answer.body).unwrap_or_default()
    }

    async fn get(&self, target: &str) -> Value {
        self.ok(&format!("GET {target}"), Value::Null).await
    }

    /// Makes an account, and returns a key of it.
    async fn sign_up(&self, account: &str, plan: &str) -> String {
        self.ok(&format!("PUT /v1/accounts/{account}"), json!({"plan": plan})).await;
        text(&self.ok(&format!("POST /v1/accounts/{account}/keys"), Value::Null).await["key"])
    }

    /// The status of each of so many calls to the gateway.
    async fn calls(&self, key: &str, path: &str, count: usize) -> Vec<u16> {
        let (mut wire, mut statuses) = (self.gateway.connect().await, Vec::new());
        for _ in 0..count {
            let request = format!("GET {path} HTTP/1.1\r\nHost: api.test\r\nX-API-Key: {key}\r\n\r\n");
            statuses.push(wire.exchange(request).await.status());
        }
        statuses
    }

    async fn status(&self, key: &str) -> u16 {
        self.calls(key, "/", 1).await[0]
    }

    async fn command(&self, arguments: &[&str], input: &str) -> Outcome {
        let arguments = [arguments, &["--admin", &self.admin]].concat();
        tidegate(&arguments, &[("TIDEGATE_ADMIN_TOKEN", &self.token)], input).await
    }

    /// What a command that must succeed prints.
    async fn prints(&self, line: &str) -> String {
        let outcome = self.command(&line.split(' ').collect::<Vec<_>>(), "").await;
        assert_eq!(outcome.code, 0, "{line}: {outcome:?}");
        outcome.output
    }
}

#[derive(Debug)]
struct Outcome {
    code: i32,
    output: String,
    errors: String,
}

async fn tidegate(arguments: &[&str], variables: &[(&str, &str)], input: &str) -> Outcome {
    let mut command = Command::new(BINARY);
    command.args(arguments).env_clear().envs(variables.iter().copied()).kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let ended = soon("a command", child.wait_with_output()).await.unwrap();
    let [output, errors] = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Outcome { code: ended.status.code().unwrap(), output, errors }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

/// The named members of each object in a list.
fn columns(list: &Value, names: &str) -> Value {
    let row = |object: &Value| names.split(' ').map(|name| object[name].clone()).collect::<Value>();
    list.as_array().unwrap().iter().map(row).collect()
}
