//! Events at thresholds.

use std::collections::HashMap;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tidegate_core::SECOND;
use tidegate_ledger::{Terms, Webhook};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::site::*;

on_both!(
    each_threshold_is_delivered_once_through_failures_and_restarts,
    an_estimate_that_is_given_back_raises_nothing,
    an_open_estimate_does_not_count_towards_a_threshold,
    the_estimate_of_a_crashed_node_counts_towards_a_threshold
);

/// Answers one request, checks its signature, and gives its id and body.
async fn receive(listener: &TcpListener, status: u16) -> (String, Value) {
    let accepted = tokio::time::timeout(std::time::Duration::from_secs(60), listener.accept());
    let (mut stream, mut headers) = (BufReader::new(accepted.await.unwrap().unwrap().0), HashMap::new());
    let mut line = String::new();
    while stream.read_line(&mut line).await.unwrap() > 2 {
        headers.extend(
            line.trim_end().split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned())),
        );
        line.clear();
    }
    let mut body = vec![0; headers["content-length"].parse().unwrap()];
    stream.read_exact(&mut body).await.unwrap();
    let answer = format!("HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    stream.write_all(answer.as_bytes()).await.unwrap();

    let signed =
        [format!("{}.{}.", headers["webhook-id"], headers["webhook-timestamp"]).as_bytes(), &body].concat();
    let signature =
        BASE64_STANDARD.decode(headers["webhook-signature"].strip_prefix("v1,").unwrap()).unwrap();
    let key = aws_lc_rs::hmac::Key::new(aws_lc_rs::hmac::HMAC_SHA256, b"the key");
    aws_lc_rs::hmac::verify(&key, &signed, &signature).unwrap();
    (headers["webhook-id"].clone(), serde_json::from_slice(&body).unwrap())
}

async fn each_threshold_is_delivered_once_through_failures_and_restarts(site: Site) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let webhook =
        Webhook::new(&format!("http://{}/", listener.local_addr().unwrap()), "whsec_dGhlIGtleQ==").ok();
    let (ledger, terms) =
        (site.open().await, Arc::new(Terms { thresholds: vec![80, 100], ..terms("10/day") }));
    ledger.set_webhook(webhook.clone()).unwrap();
    spend(&ledger, &terms, 7).await.unwrap();
    let crossing = spend(&ledger, &terms, 1).await.unwrap();
    site.pass(1, &[&ledger]).await;
    let (id, body) = receive(&listener, 500).await;
    let data = json!({
        "account": "acme", "quota": "calls", "threshold": 80, "included": 10, "used": 8,
        "period_start": "2027-01-10T00:00:00Z", "period_end": "2027-01-11T00:00:00Z",
    });
    assert_eq!((&body["type"], &body["data"]), (&json!("quota.threshold"), &data));
    ledger.adjust(&crossing, |_| Some(0)).await.unwrap();
    until("it is pending", async || {
        ledger.figures().webhooks_pending * ledger.figures().webhook_failures == 1
    })
    .await;
    ledger.close().await.unwrap();

    let ledger = site.open().await;
    ledger.set_webhook(webhook).unwrap();
    site.set(site.now() + SECOND);
    assert_eq!(receive(&listener, 204).await, (id, body));
    assert_eq!(drain(&ledger, &terms).await, 3);
    site.pass(1, &[&ledger]).await;
    assert_eq!(receive(&listener, 200).await.1["data"]["threshold"], 100);
    until("both are delivered", async || ledger.figures().webhooks_delivered == 2).await;
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_events"), 2);
    assert_eq!(site.number("SELECT COUNT(due) FROM tg_events"), 0);
}

async fn an_estimate_that_is_given_back_raises_nothing(site: Site) {
    let (ledger, terms) =
        (site.open().await, Arc::new(Terms { thresholds: vec![80, 100], ..terms("100/day") }));
    let estimate = spend(&ledger, &terms, 100).await.unwrap();
    ledger.adjust(&estimate, |_| Some(85)).await.unwrap();
    assert_eq!(totals(&ledger).await, ["85+0+0=0"]);
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_events"), 1);
    assert_eq!(site.number("SELECT used FROM tg_events WHERE percent = 80"), 85);
    assert_eq!(drain(&ledger, &terms).await, 15);
    totals(&ledger).await;
    assert_eq!(site.number("SELECT used FROM tg_events WHERE percent = 100"), 100);
}

fn build_estimated_terms() -> Arc<Terms> {
    Arc::new(Terms { thresholds: vec![50, 100], is_estimated: true, ..terms("100/day") })
}

/// The sum of the thresholds of the events that can be delivered.
fn sum_due_thresholds(site: &Site) -> i64 {
    site.number("SELECT COALESCE(SUM(percent), 0) FROM tg_events WHERE due = 0")
}

async fn an_open_estimate_does_not_count_towards_a_threshold(site: Site) {
    let (ledger, terms) = (site.open().await, build_estimated_terms());
    // On PostgreSQL, the roll-ups are another node's too.
    let peer = if site.server.is_some() { site.open().await } else { ledger.clone() };
    let estimate = spend(&ledger, &terms, 100).await.unwrap();
    assert_eq!(totals(&peer).await, ["100+0+0=0"]);
    assert_eq!(sum_due_thresholds(&site), 0);
    ledger.adjust(&estimate, |_| Some(10)).await.unwrap();
    drop(estimate);
    site.pass(1, &[&peer, &ledger]).await;
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_events"), 0);

    let (unadjusted, open) =
        (spend(&ledger, &terms, 45).await.unwrap(), spend(&ledger, &terms, 45).await.unwrap());
    site.pass(1, &[&peer, &ledger]).await;
    assert_eq!(sum_due_thresholds(&site), 0);
    drop(unadjusted);
    site.pass(1, &[&peer, &ledger]).await;
    assert_eq!(sum_due_thresholds(&site), 50);
    drop(open);
    site.pass(1, &[&peer, &ledger]).await;
    assert_eq!(sum_due_thresholds(&site), 150);
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_estimates"), 0);
}

async fn the_estimate_of_a_crashed_node_counts_towards_a_threshold(site: Site) {
    let ledger = site.open().await;
    let _estimate = spend(&ledger, &build_estimated_terms(), 60).await.unwrap();
    totals(&ledger).await;
    ledger.crash().await;
    assert_eq!(sum_due_thresholds(&site), 0);
    site.pass(6, &[&site.open().await]).await;
    assert_eq!(sum_due_thresholds(&site), 50);
}

#[tokio::test]
async fn a_plan_with_no_allowance_passes_no_threshold() {
    let (site, mut terms) = (Site::sqlite(), billing("0/day", "1", None));
    Arc::make_mut(&mut terms).thresholds = vec![80, 100];
    let ledger = site.open().await;
    spend(&ledger, &terms, 3).await.unwrap();
    assert_eq!(totals(&ledger).await, ["0+0+3=3"]);
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_events"), 0);
}

#[test]
fn a_webhook_needs_an_http_url_and_a_key() {
    for (url, secret) in
        [("ftp://127.0.0.1", "s"), ("hook", "s"), ("http://127.0.0.1", ""), ("http://[::1]", "whsec_!")]
    {
        assert!(Webhook::new(url, secret).is_err(), "{url} {secret}");
    }
}
