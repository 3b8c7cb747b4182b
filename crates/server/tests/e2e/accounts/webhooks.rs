//! What `check` requires of a webhook, and which usage triggers one.

use std::fs;

use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::mpsc;

use super::{Outcome, Shop, tidegate};
use crate::support::{Upstream, curl, full, soon};

async fn check_webhook(settings: &str) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("policy.yaml");
    fs::write(&path, format!("quotas: {{calls: 1/day}}\nwebhook: {{{settings}}}")).unwrap();
    tidegate(&["check", "-c", path.to_str().unwrap()], &[], "").await
}

#[tokio::test]
async fn a_remote_http_url_requires_allow_http() {
    for (settings, expected_code) in [
        ("url: 'http://billing.invalid/hunter2'", 1),
        ("url: 'HTTP://localhost@billing.invalid/hunter2', allow_http: false", 1),
        ("url: 'http://billing.invalid/hunter2', allow_http: true", 0),
        ("url: 'http://127.0.0.1/hunter2'", 0),
        ("url: 'https://billing.invalid/hunter2'", 0),
    ] {
        let outcome = check_webhook(&format!("{settings}, secret: whsec_dGhlIGtleQ==")).await;
        assert_eq!(outcome.code, expected_code, "{settings}: {outcome:?}");
        assert_eq!(outcome.errors.contains("allow_http: true"), expected_code == 1, "{outcome:?}");
        assert!(!outcome.errors.contains("hunter2") && !outcome.output.contains("whsec_"), "{outcome:?}");
    }
}

#[tokio::test]
async fn an_estimate_that_settles_below_the_threshold_triggers_no_event() {
    let (sender, mut bodies) = mpsc::unbounded_channel();
    let receiver = Upstream::with(move |request| {
        let sender = sender.clone();
        async move {
            sender.send(request.into_body().collect().await.unwrap().to_bytes()).unwrap();
            Response::new(full(""))
        }
    })
    .await;
    let shop = Shop::open(&format!(
        "service: {{listen: 0}}\nwebhook: {{url: '{}', secret: hunter2, thresholds: [50%]}}\n\
         quotas: {{tokens: {{included: 100/PERIOD, cost: {{estimate: 60, from: 'header:x-cost'}}}}}}",
        receiver.url
    ))
    .await;
    let (key, service) = (shop.sign_up("acme", "free").await, shop.gateway.listener("service", 0).await);
    let post_json = async |path: &str, body: Value| {
        curl(&["-d", &body.to_string(), &format!("http://{service}{path}")]).await.json()
    };
    for cost in [10, 45] {
        let decision = post_json("/v1/check", json!({"headers": {"x-api-key": key}})).await;
        // A report rolls the estimate up.
        shop.get("/v1/usage").await;
        post_json("/v1/settle", json!({"reservation": decision["reservation"], "cost": cost})).await;
    }
    let event: Value = serde_json::from_slice(&soon("an event", bodies.recv()).await.unwrap()).unwrap();
    assert_eq!(event["data"]["used"], 55);
}

#[tokio::test]
async fn check_prints_a_command_that_converts_a_plain_secret() {
    let outcome = check_webhook("url: 'https://billing.invalid/', secret: hunter2").await;
    assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    let script = outcome.output.lines().find(|line| line.contains("echo ")).unwrap();
    let output = Command::new("sh").args(["-c", script]).env("SECRET", "hunter2").output().await.unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "whsec_aHVudGVyMg==\n");
}
