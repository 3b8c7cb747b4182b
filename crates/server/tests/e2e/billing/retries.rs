//! How the providers' Python SDKs react to a rejection that a prompt retry cannot fix.

use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

use super::{Shop, obedient_api};

/// Importing an SDK takes seconds of CPU time. One that obeys `Retry-After` sleeps for days.
const SDK_TIMEOUT: Duration = Duration::from_secs(180);

#[tokio::test]
async fn an_sdk_neither_sleeps_nor_retries_once_a_monthly_quota_is_exhausted() {
    let api = obedient_api().await;
    let shop = Shop::open(&api.url, "quotas: {calls: 1/month}").await;
    let (_, key_header) = shop.enrol("acme", "free").await;
    assert_eq!(shop.statuses("GET /", &[&key_header]).await, [200, 429]);
    let sdk_path = std::env::var("PYTHON_SDK_PATH").expect("scripts/test sets PYTHON_SDK_PATH");
    for provider in ["anthropic", "openai"] {
        let mut python = Command::new("python3");
        python.args(["-c", include_str!("sdk_client.py"), provider, &shop.node.url("")]);
        python.arg(key_header.trim_start_matches("X-API-Key: "));
        python.env("PYTHONPATH", &sdk_path).env("no_proxy", "*").kill_on_drop(true);
        let output = timeout(SDK_TIMEOUT, python.output()).await.expect("the SDK is sleeping").unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(String::from_utf8_lossy(&output.stdout), "429 0\n", "{provider}: {stderr}");
    }
}
