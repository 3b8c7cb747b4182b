//! Credentials, permissions and quotas on the request's path.

mod bodies;
mod checks;
mod costs;
mod crashes;
mod keys;
mod overrides;
mod proxies;
mod quotas;
mod retries;
mod settlement;
mod slots;
mod tokens;
mod upgrades;

use std::net::SocketAddr;

use http::Response;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate::policy::file::Digest;

use crate::support::{Message, Tidegate, Upstream, Wire, eventually, full};

/// The headers with the keys of the listed accounts: two on the plan `free`, and one on `pro`.
const ANN: &str = "X-API-Key: secret-of-ann";
const BOB: &str = "X-API-Key: secret-of-bob";
const PAT: &str = "X-API-Key: secret-of-pat";
const ADMIN: &str = "Authorization: Bearer secret-of-the-admin";

/// About two weeks away, so that no monthly period ends during a test.
fn billing_day() -> i8 {
    (TimeZone::UTC.to_datetime(Timestamp::now()).day() + 13) % 28 + 1
}

fn digest(key: &str) -> Digest {
    Digest(tidegate_ledger::digest(key.as_bytes()))
}

/// A node with a gateway, a decision service, the admin API and three listed accounts.
struct Shop {
    node: Tidegate,
    service: SocketAddr,
    admin: SocketAddr,
    /// The part of the policy that every test shares.
    base: String,
}

impl Shop {
    async fn open(upstream: &str, policy: &str) -> Self {
        Self::open_in(TempDir::new().unwrap(), upstream, policy).await
    }

    async fn open_in(folder: TempDir, upstream: &str, policy: &str) -> Self {
        let accounts = [("ann", "free"), ("bob", "free"), ("pat", "pro")].map(|(name, plan)| {
            let (digest, day) = (digest(&format!("secret-of-{name}")), billing_day());
            format!("  {name}: {{plan: {plan}, billing_day: {day}, keys: [{{id: {name}-1, digest: '{digest}'}}]}}\n")
        });
        let base = format!(
            "upstream: {upstream}
service: {{listen: 0}}
admin: {{listen: 0, token: secret-of-the-admin}}
plans: {{free: {{scopes: [read]}}, pro: {{scopes: [read, write]}}}}
accounts:\n{}",
            accounts.concat()
        );
        let node = Tidegate::start_in(folder, &format!("{base}{policy}")).await;
        Self {
            service: node.listener("service", 0).await,
            admin: node.listener("admin", 0).await,
            node,
            base,
        }
    }

    async fn reload(&self, policy: &str) {
        self.node.reload(&format!("{}{policy}", self.base)).await;
    }

    /// Signals the node and waits for it to end.
    async fn stop(mut self, signal: &str) -> TempDir {
        self.node.signal(signal).await;
        assert_eq!(self.node.exit_code().await, (signal != "KILL").then_some(0));
        self.node.folder
    }

    async fn call(&self, line: &str, headers: &[&str]) -> Message {
        call(self.node.address, line, headers, "").await
    }

    async fn statuses<const N: usize>(&self, line: &str, headers: &[&str]) -> [u16; N] {
        let mut statuses = [0; N];
        for status in &mut statuses {
            *status = self.call(line, headers).await.status();
        }
        statuses
    }

    /// Calls the decision service.
    async fn ask(&self, path: &str, body: Value) -> Message {
        call(self.service, &format!("POST {path}"), &[], &body.to_string()).await
    }

    /// Calls the admin API, which must succeed.
    async fn manage(&self, line: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let answer = call(self.admin, line, &[ADMIN], &body).await;
        assert_eq!(answer.status() / 100, 2, "{line}: {}", answer.text());
        if answer.body.is_empty() { Value::Null } else { answer.json() }
    }

    /// Makes an account in the database. Returns its key's id, and the header that carries the key.
    async fn enrol(&self, account: &str, plan: &str) -> (String, String) {
        let terms = json!({"plan": plan, "billing_day": billing_day()});
        self.manage(&format!("PUT /v1/accounts/{account}"), terms).await;
        let key = self.manage(&format!("POST /v1/accounts/{account}/keys"), json!({})).await;
        (key["id"].as_str().unwrap().to_owned(), format!("X-API-Key: {}", key["key"].as_str().unwrap()))
    }

    async fn usage(&self, account: &str) -> Vec<Value> {
        let answer = self.manage(&format!("GET /v1/usage?account={account}"), Value::Null).await;
        answer["usage"].as_array().unwrap().clone()
    }

    /// The units in the ledger, from every source.
    async fn used(&self, account: &str, quota: &str) -> u64 {
        let rows = self.usage(account).await.into_iter().filter(|row| row["quota"] == quota);
        rows.flat_map(|row| ["included", "credits", "billed"].map(|source| row[source].as_u64().unwrap()))
            .sum()
    }

    async fn comes_to_have_used(&self, account: &str, quota: &str, units: u64) {
        let what = format!("{account} to have used {units} of {quota}");
        eventually(&what, async || self.used(account, quota).await == units).await;
    }
}

/// Sends a request such as `GET /path` on a connection of its own, and leaves the answer unread.
async fn send(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Wire {
    let length = (!body.is_empty()).then(|| format!("Content-Length: {}", body.len()));
    let headers = headers.iter().copied().chain(length.as_deref()).flat_map(|header| [header, "\r\n"]);
    let mut wire = Wire::connect(address).await;
    wire.send(format!("{line} HTTP/1.1\r\nHost: api.test\r\n{}\r\n{body}", String::from_iter(headers))).await;
    wire
}

async fn call(address: SocketAddr, line: &str, headers: &[&str], body: &str) -> Message {
    send(address, line, headers, body).await.message().await
}

fn remaining(answer: &Message) -> u64 {
    answer.header("x-ratelimit-remaining").unwrap_or_else(|| panic!("{answer:?}")).parse().unwrap()
}

/// Each header of a request that could pass for an identity header and has a value, in order of name.
fn identity_in(request: &Message) -> Vec<String> {
    let alike = request.headers.iter().filter(|(name, value)| name.contains("tidegate") && !value.is_empty());
    let mut lines: Vec<_> = alike.map(|(name, value)| format!("{name}: {value}")).collect();
    lines.sort();
    lines
}

const ANNS_IDENTITY: [&str; 4] =
    ["x-tidegate-account: ann", "x-tidegate-key: ann-1", "x-tidegate-plan: free", "x-tidegate-scopes: read"];

/// A client's own identity headers, as curl's options.
const CLAIMS: [&str; 5] = [
    "-HX-Tidegate-Account: pat",
    "-Hx-tidegate-account: bob",
    "-HX-Tidegate-User: root",
    "-HX_Tidegate_Plan: pro",
    "-HX-Tidegate_Scopes: write",
];

/// Answers with the status in the request's `X-Status`, and copies its `X-Cost`.
async fn obedient_api() -> Upstream {
    Upstream::with(async |request| {
        let status = request.headers().get("x-status").map_or("200", |status| status.to_str().unwrap());
        let mut response = Response::builder().status(status).body(full("done")).unwrap();
        if let Some(cost) = request.headers().get("x-cost") {
            response.headers_mut().insert("x-cost", cost.clone());
        }
        response
    })
    .await
}
