//! Limits and quotas on `json:` and `form:` fields.

use http::Response;
use serde_json::{Value, json};

use super::{GZIP, JSON, SCRIPT_DIRECTORY, compress_gzip, format_post_head, post_body};
use crate::billing::{ANN, Shop};
use crate::support::{Upstream, Wire, full, run};

const MODEL_QUOTAS: &str = "
quotas:
  small: {included: 100/month, when: {'json:model': small}}
  large: {included: 1000/month, cost: 100, when: {'json:model': large}}";

fn build_prompt(padding_bytes: usize, model: &str) -> String {
    format!(r#"{{"prompt": "{}", "model": "{model}"}}"#, "x".repeat(padding_bytes))
}

async fn get_model_usage(shop: &Shop) -> [u64; 2] {
    [shop.used("ann", "small").await, shop.used("ann", "large").await]
}

#[tokio::test]
async fn a_long_sdk_prompt_is_billed_only_for_its_model() {
    let api = Upstream::with(async |request| {
        http_body_util::BodyExt::collect(request.into_body()).await.unwrap();
        Response::builder().header("content-type", "application/json").body(full("{}")).unwrap()
    })
    .await;
    let shop = Shop::open(&api.url, MODEL_QUOTAS).await;
    let script = format!("{SCRIPT_DIRECTORY}/sdks.cjs");
    let output = run("node", &[&script, &shop.node.url(""), "secret-of-ann", "small"]).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    assert_eq!(get_model_usage(&shop).await, [2, 0]);
}

#[tokio::test]
async fn a_quota_rejects_a_body_that_cannot_be_inspected() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, MODEL_QUOTAS).await;
    let utf16 = Vec::from_iter(build_prompt(0, "large").encode_utf16().flat_map(u16::to_le_bytes));
    for (header, body, expected_status) in [
        ("Accept: */*", build_prompt(2_000_000, "small").into_bytes(), 200),
        (GZIP, compress_gzip(&build_prompt(100_000, "small")), 200),
        ("Content-Encoding: br", b"opaque".to_vec(), 415),
        (GZIP, b"not gzip data".to_vec(), 415),
        ("Accept: */*", utf16, 415),
        ("Accept: */*", br#"{"model": ["large"]}"#.to_vec(), 415),
    ] {
        let response = post_body(shop.node.address, "/", &[ANN, JSON, header], &body).await;
        assert_eq!(response.status(), expected_status, "{header}");
        assert!(expected_status != 200 || response.body == body);
    }
    assert_eq!(get_model_usage(&shop).await, [2, 0]);

    shop.reload(&format!("clients: {{max_inspected_body_bytes: 64KiB}}{MODEL_QUOTAS}")).await;
    let prompt = build_prompt(70_000, "small");
    for (header, body) in [(GZIP, compress_gzip(&prompt)), ("Accept: */*", prompt.into_bytes())] {
        assert_eq!(post_body(shop.node.address, "/", &[ANN, JSON, header], body).await.status(), 413);
    }
    assert_eq!(get_model_usage(&shop).await, [2, 0]);
}

#[tokio::test]
async fn the_check_api_inspects_the_whole_body() {
    let shop = Shop::open("http://127.0.0.1:1", MODEL_QUOTAS).await;
    let headers = json!({"x-api-key": "secret-of-ann", "content-type": "application/json"});
    let check = json!({"method": "POST", "headers": headers, "body": build_prompt(200_000, "small")});
    assert_eq!(shop.ask("/v1/check", check.clone()).await.status(), 200);
    assert_eq!(shop.ask("/v1/check/batch", json!({"checks": [check]})).await.status(), 200);
    assert_eq!(get_model_usage(&shop).await, [2, 0]);
}

#[tokio::test]
async fn each_matching_element_of_a_batch_is_counted() {
    let api = Upstream::start().await;
    let policy = "limits: {calls: {rate: 5/hour, when: {'json:method': tools/call}}}
quotas: {billed: {included: 100/month, when: {'json:method': tools/call}}}";
    let shop = Shop::open(&api.url, policy).await;
    for (call_count, expected_status) in [(20, 429), (3, 200), (3, 429), (2, 200), (1, 429), (0, 200)] {
        let calls = vec![json!({"method": "tools/call"}); call_count];
        let others = (0..10).map(|index| json!({"method": format!("other/{index}")}));
        let batch = Value::from_iter(others.chain(calls)).to_string();
        let response = post_body(shop.node.address, "/", &[ANN, JSON], batch).await;
        assert_eq!(response.status(), expected_status, "{call_count} calls");
    }
    assert_eq!(shop.used("ann", "billed").await, 5);
}

#[tokio::test]
async fn a_body_that_rules_out_a_match_is_streamed() {
    let (listener, url) = Wire::listen().await;
    let policy = "routes: [{method: DELETE, scopes: write}]
limits: {logins: {rate: 100/s, by: 'form:user'}}";
    let shop = Shop::open(&url, &format!("{policy}{MODEL_QUOTAS}")).await;
    for (content_type, first_bytes) in [
        ("application/connect+json", &b"\0\0\0\0\x02{}"[..]),
        ("application/octet-stream", b"\x89PNG\r\n\x1a\n"),
        ("text/plain", &[b'x'; 2000]),
    ] {
        let head = format_post_head("/", &[ANN, &format!("Content-Type: {content_type}")], 1 << 30);
        let mut client = shop.node.connect().await;
        client.send([head.as_bytes(), first_bytes].concat()).await;
        assert_eq!(Wire::next(&listener).await.head().await.header("content-type"), Some(content_type));
    }
}
