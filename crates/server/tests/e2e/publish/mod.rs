//! The consumers' page and their own usage.

mod page;
mod retrying;
mod usage;

use tidegate::policy::file::Digest;

use crate::support::{Message, Tidegate, Upstream, curl};

const POLICY: &str = include_str!("policy.yaml");

/// Each plan has an account of its name, whose key is that name too.
async fn gateway(more: &str) -> (Tidegate, Upstream) {
    let account = |plan: &str| {
        let digest = Digest(tidegate_ledger::digest(plan.as_bytes()));
        format!("{plan}: {{plan: {plan}, keys: ['{digest}']}}")
    };
    let upstream = Upstream::start().await;
    let policy = format!("{POLICY}accounts: {{{}, {}}}\n{more}", account("free"), account("pro"));
    (Tidegate::before(&upstream.url, &policy).await, upstream)
}

async fn call(gateway: &Tidegate, key: &str, path: &str) -> Message {
    curl(&["-H", &format!("x-api-key: {key}"), &gateway.url(path)]).await
}

fn json(message: &Message) -> serde_json::Value {
    serde_json::from_slice(&message.body).unwrap()
}
