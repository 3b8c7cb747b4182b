//! Rejections that need no body are sent before it is read.

use std::time::Duration;

use super::{FORM, format_post_head, post_body};
use crate::billing::{ANN, Shop, remaining};
use crate::support::{Message, Upstream, eventually};

const LOGIN_LIMIT: &str = "logins: {rate: 1/hour, by: 'form:user'}";

/// The first response to a request whose body is never sent.
async fn send_head_only(shop: &Shop, headers: &[&str]) -> Message {
    let head = format_post_head("/", &[headers, &[FORM, "Expect: 100-continue"]].concat(), 1000);
    shop.node.connect().await.exchange(head).await
}

#[tokio::test]
async fn an_exhausted_limit_rejects_before_the_body_and_is_charged_all_or_none() {
    let api = Upstream::start().await;
    let policy = format!("access_log: access.log\nlimits: {{address: 2/hour, {LOGIN_LIMIT}}}");
    let shop = Shop::open(&api.url, &policy).await;
    for (user, expected_status) in [("ann", 200), ("ann", 429), ("bob", 200)] {
        let response = post_body(shop.node.address, "/", &[FORM], format!("user={user}")).await;
        assert_eq!((response.status(), remaining(&response)), (expected_status, 0));
    }
    let response = send_head_only(&shop, &[]).await;
    assert_eq!(response.status(), 429);
    assert_eq!(response.json()["violated-policies"][0], "address");
    assert_eq!(shop.node.metric_with("tidegate_requests_total", &["refused"]).await, 2);
    let log_path = shop.node.folder.path().join("access.log");
    eventually("4 access log lines, of which one is the early rejection", async || {
        let log = std::fs::read_to_string(&log_path).unwrap();
        log.lines().count() == 4 && log.contains(r#""refused_by":["address"]"#)
    })
    .await;
}

#[tokio::test]
async fn network_lists_permissions_and_quotas_reject_before_the_body() {
    let api = Upstream::start().await;
    for (section, expected_status) in [
        ("networks: {deny: 127.0.0.0/8}", 403),
        ("routes: [{path: /, scopes: write}]", 403),
        ("quotas: {calls: 0/month}", 429),
        ("quotas: {calls: 1/month}", 100),
    ] {
        let shop = Shop::open(&api.url, &format!("{section}\nlimits: {{{LOGIN_LIMIT}}}")).await;
        assert_eq!(send_head_only(&shop, &[ANN]).await.status(), expected_status, "{section}");
    }
}

#[tokio::test]
async fn an_early_rejection_starts_a_block() {
    let api = Upstream::start().await;
    let policy = format!("limits: {{address: {{rate: 1/hour, block: 48h}}, {LOGIN_LIMIT}}}");
    let shop = Shop::open(&api.url, &policy).await;
    assert_eq!(post_body(shop.node.address, "/", &[FORM], "user=ann").await.status(), 200);
    let response = send_head_only(&shop, &[]).await;
    assert_eq!(response.status(), 429);
    let retry_after = Duration::from_secs(response.header("retry-after").unwrap().parse().unwrap());
    assert!(retry_after > Duration::from_hours(47));
}
