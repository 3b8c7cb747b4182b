//! What the ledger holds after a response that ends early or reports no cost.

use serde_json::json;

use super::{ANN, Shop, obedient_api, send};
use crate::support::Wire;

const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nContent-Type: text/event-stream\r\n\r\n";

fn build_policy(source: &str) -> String {
    format!("quotas: {{units: {{included: 1000000/month, cost: {{estimate: 100, from: '{source}'}}}}}}")
}

#[tokio::test]
async fn a_stream_that_ends_early_is_charged_what_it_reported() {
    let event = format!("data: {{\"in\": 10000, \"out\": 10000, \"text\": \"{}\"}}\n\n", "x".repeat(200));
    for (source, expected_cost) in [("json:in + 4 * out", 50_000), ("response-bytes", event.len() as u64)] {
        let (server, url) = Wire::listen().await;
        let shop = Shop::open(&url, &build_policy(source)).await;
        for (stream_count, is_closed_by_client) in [(1, true), (2, false)] {
            let mut client = send(shop.node.address, "GET /", &[ANN], "").await;
            let (mut upstream, _) = Wire::accept(&server).await;
            upstream.send(format!("{STREAM_HEAD}{:x}\r\n{event}\r\n", event.len())).await;
            client.until("\n\n\r\n").await;
            let (closing, mut peer) =
                if is_closed_by_client { (client, upstream) } else { (upstream, client) };
            closing.close();
            assert_eq!(peer.rest().await, "");
            shop.comes_to_have_used("ann", "units", stream_count * expected_cost).await;
        }
    }
}

#[tokio::test]
async fn a_304_or_client_error_without_a_cost_is_not_billed() {
    for source in ["json:usage.total_tokens", "header:x-cost", "trailer:x-cost"] {
        let api = obedient_api().await;
        let shop = Shop::open(&api.url, &build_policy(source)).await;
        assert_eq!(
            send(shop.node.address, "GET /", &[ANN, "X-Status: 304"], "").await.head().await.status(),
            304
        );
        assert_eq!(shop.statuses("GET /", &[ANN, "X-Status: 400"]).await, [400]);
        let check = shop.ask("/v1/check", json!({"headers": {"x-api-key": "secret-of-ann"}})).await.json();
        let settlement = json!({"reservation": check["reservation"], "status": 404});
        assert_eq!(shop.ask("/v1/settle", settlement).await.status(), 200);
        assert_eq!(shop.used("ann", "units").await, 0, "{source}");
    }
}

#[tokio::test]
async fn an_interrupted_settlement_can_only_raise_the_estimate() {
    let api = obedient_api().await;
    let shop = Shop::open(&api.url, &build_policy("json:usage.total_tokens")).await;
    for (reported, expected_total) in [(5, 100), (700, 800)] {
        let check = shop.ask("/v1/check", json!({"headers": {"x-api-key": "secret-of-ann"}})).await.json();
        let settlement = json!({"reservation": check["reservation"], "cost": reported, "interrupted": true});
        assert_eq!(shop.ask("/v1/settle", settlement).await.status(), 200);
        assert_eq!(shop.used("ann", "units").await, expected_total);
    }
}
