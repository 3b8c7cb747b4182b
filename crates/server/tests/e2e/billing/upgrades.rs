//! Protocol upgrades under a quota.

use serde_json::json;

use super::{ANN, Shop, send};
use crate::support::{Upstream, Wire};

const WEBSOCKET_HEADERS: [&str; 3] = [ANN, "Connection: Upgrade", "Upgrade: WebSocket"];

#[tokio::test]
async fn an_upgrade_that_a_quota_cannot_meter_is_rejected() {
    for source in ["json:usage.total_tokens", "trailer:x-cost", "response-bytes"] {
        let api = Upstream::start().await;
        let cost = format!("cost: {{estimate: 10, from: '{source}'}}, count: {{status: [2xx]}}");
        let shop = Shop::open(&api.url, &format!("quotas: {{units: {{included: 99/month, {cost}}}}}")).await;
        let rejection = shop.call("GET /", &WEBSOCKET_HEADERS).await;
        assert_eq!((rejection.status(), api.requests().len()), (400, 0), "{source}");
        assert!(rejection.text().contains("WebSocket"));
        let question = json!({"headers": {"x-api-key": "secret-of-ann", "upgrade": "websocket"}});
        assert_eq!(shop.ask("/v1/check", question).await.status(), 400);
        assert_eq!(shop.used("ann", "units").await, 0);

        assert_eq!(shop.statuses("GET /", &WEBSOCKET_HEADERS[1..]).await, [401]);
        assert_eq!(shop.statuses("GET /", &[ANN, "Connection: Upgrade", "Upgrade: h2c"]).await, [200]);
    }
}

#[tokio::test]
async fn an_accepted_upgrade_counts_as_a_success() {
    let (server, url) = Wire::listen().await;
    let policy = "quotas: {calls: {included: 9/month, count: {status: [2xx]}}}
limits: {tokens: {rate: 99/720h, cost: {estimate: 10, from: 'json:n'}, count: {status: [2xx]}}}";
    let shop = Shop::open(&url, policy).await;
    let mut client = send(shop.node.address, "GET /", &WEBSOCKET_HEADERS, "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    upstream
        .send("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        .await;
    assert_eq!(client.head().await.status(), 101);
    let lookup = shop.manage("GET /v1/counters?ip=127.0.0.1", json!(null)).await;
    assert_eq!((shop.used("ann", "calls").await, &lookup["counters"][0]["remaining"]), (1, &json!(89)));
}
