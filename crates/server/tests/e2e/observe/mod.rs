//! The access log, its replay, and the examples for monitoring.

mod agreement;
mod log;
mod monitoring;
mod names;
mod output;
mod unheard;

use std::fs;

use serde_json::Value;

use crate::support::{Message, Tidegate, Wire, eventually};

const ACME: &str = "acme-hunter2-hunter2";
const BOLT: &str = "bolt-hunter2-hunter2";
const ACCOUNTS: &str = "
plans: {free: {scopes: [read]}, pro: {scopes: [read, write]}}
accounts:
  acme: {plan: pro, keys: ['sha256:b7c790254768af6010a4c4831fc45453016591e728bcac56a5e948246cbc7b30']}
  bolt: {plan: free, keys: ['sha256:6108b3a63331a5c75af1205e558bf6a663a3a718fcd908fe6d7e5a4aa61a700b']}
";

/// `headers` are whole lines.
async fn get(wire: &mut Wire, target: &str, headers: &[&str]) -> Message {
    let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
    wire.exchange(format!("GET {target} HTTP/1.1\r\nHost: api.test\r\n{headers}\r\n")).await
}

/// Waits until the file has so many lines.
async fn lines(tidegate: &Tidegate, file: &str, count: usize) -> Vec<Value> {
    let read = || fs::read_to_string(tidegate.folder.path().join(file)).unwrap_or_default();
    eventually("the log's lines", async || read().matches('\n').count() >= count).await;
    let lines: Vec<Value> = read().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(lines.len(), count, "{lines:?}");
    lines
}
