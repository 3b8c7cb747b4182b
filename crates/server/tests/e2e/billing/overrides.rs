//! Overrides with a separate counter, in the ledger and in every report.

use serde_json::{Value, json};

use super::{ANN, Shop, obedient_api};

const POLICY: &str = "
consumers: {docs: /limits}
routes: [{name: internal, path: /internal, private: true}]
limits:
  api:
    rate: 100/hour
    by: account
    overrides: [{when: {path: /login}, rate: 5/hour}, {when: {route: internal}, rate: 7/hour}]
quotas:
  calls:
    included: 20/month
    cost: {estimate: 1, from: 'header:x-cost'}
    overrides: [{when: {path: /export}, included: 3/month}, {when: {path: /search}, cost: 5}]";

fn select_columns(rows: &Value, names: &[&str]) -> Value {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| Value::from_iter(names.iter().map(|name| row[name].clone()))).collect()
}

#[tokio::test]
async fn a_quota_override_with_its_own_allowance_has_its_own_usage_and_credits() {
    let api = obedient_api().await;
    let shop = Shop::open(&api.url, POLICY).await;
    assert_eq!(shop.statuses("GET /search", &[ANN]).await, [200; 2]);
    assert_eq!(shop.statuses("GET /export", &[ANN, "X-Cost: 3"]).await, [200, 429]);
    let credits = json!({"quota": "calls[path=/export]", "amount": 1, "idempotency_key": "order-1"});
    shop.manage("POST /v1/accounts/ann/credits", credits).await;
    assert_eq!(shop.statuses("GET /export", &[ANN]).await, [200, 429]);
    assert_eq!([shop.used("ann", "calls").await, shop.used("ann", "calls[path=/export]").await], [10, 4]);

    let usage = shop.call("GET /.well-known/tidegate/usage", &[ANN]).await.json();
    let expected = json!([["calls", 10], ["calls[path=/export]", 0]]);
    assert_eq!(select_columns(&usage["quotas"], &["name", "remaining"]), expected);
}

#[tokio::test]
async fn operators_see_every_counter_and_consumers_the_public_ones() {
    let api = obedient_api().await;
    let shop = Shop::open(&api.url, POLICY).await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200; 6]);
    assert_eq!(shop.statuses("GET /login", &[ANN]).await, [200; 2]);
    let columns = ["name", "scope", "remaining"];
    let expected =
        [json!(["api", null, 94]), json!(["api", "path=/login", 3]), json!(["api", "route=internal", 7])];

    let lookup = shop.manage("GET /v1/counters?account=ann", Value::Null).await;
    assert_eq!(select_columns(&lookup["counters"], &columns), json!(expected));
    let usage = shop.call("GET /.well-known/tidegate/usage", &[ANN]).await.json();
    assert_eq!(select_columns(&usage["limits"], &columns), json!(expected[..2]));
    assert!(shop.call("GET /limits", &[]).await.text().contains("These requests have a separate allowance."));
}
