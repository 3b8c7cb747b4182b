//! Credentials, quotas and reservations in the check API.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{ANN, Shop, remaining};
use crate::support::{Upstream, eventually};

const POLICY: &str = "
routes: [{name: edit, method: PUT, scopes: [write]}]
limits:
  tokens: {rate: 1000/720h, algorithm: sliding-log, by: account, when: {path: /chat}, cost: {estimate: 100, from: 'json:n'}}
  exports: {concurrent: 2, by: account, when: {path: /export}}
  logins: {rate: 1/hour, by: 'json:user', count: {status: [401]}, when: {path: /login}}
quotas:
  calls: {included: 3/month, when: {path: /call}}
  words: {included: 1000/month, when: {path: /chat}, cost: {estimate: 100, from: 'json:n'}}";

async fn open() -> (Shop, Upstream) {
    let api = Upstream::start().await;
    (Shop::open(&api.url, POLICY).await, api)
}

/// `fields`, as a check of Ann's.
fn anns(path: &str, mut fields: Value) -> Value {
    (fields["path"], fields["headers"]["x-api-key"]) = (path.into(), "secret-of-ann".into());
    fields
}

impl Shop {
    async fn check(&self, path: &str, fields: Value) -> Value {
        self.ask("/v1/check", anns(path, fields)).await.json()
    }

    async fn settle(&self, checked: &Value, mut report: Value) -> u16 {
        report["reservation"] = checked["reservation"].as_str().expect("a reservation").into();
        self.ask("/v1/settle", report).await.status()
    }
}

#[tokio::test]
async fn checks_and_the_gateway_spend_one_quota() {
    let (shop, _api) = open().await;
    for headers in [json!({}), json!({"x-api-key": "secret-of-nobody"})] {
        let claims = json!({"account": "ann"});
        let answer =
            shop.ask("/v1/check", json!({"path": "/call", "headers": headers, "attributes": claims})).await;
        assert_eq!((answer.status(), &answer.json()["allowed"]), (401, &json!(false)));
        assert!(answer.header("www-authenticate").is_some() && !answer.text().contains("secret-of"));
    }
    assert_eq!(shop.check("/call", json!({"method": "PUT"})).await["status"], 403);
    let dry = shop.check("/call", json!({"dry_run": true, "settle_within_ms": 9000})).await;
    assert_eq!(
        json!([dry["allowed"], dry["limits"][0]["remaining"], dry["reservation"]]),
        json!([true, 3, null])
    );

    let first = shop.check("/call", json!({})).await;
    let identity = json!({"account": "ann", "plan": "free", "api_key": "ann-1", "user": null, "app": null, "scopes": ["read"]});
    assert_eq!((&first["identity"], &first["reservation"]), (&identity, &Value::Null));
    assert_eq!(shop.used("ann", "calls").await, 1);
    assert_eq!(remaining(&shop.call("GET /call", &[ANN]).await), 1);
    assert_eq!(shop.check("/call", json!({"cost": 2})).await["status"], 429);
    assert_eq!(shop.check("/call", json!({})).await["status"], 200);
    assert_eq!(shop.check("/call", json!({"dry_run": true})).await["violated-policies"], json!(["calls"]));
    assert_eq!(shop.used("ann", "calls").await, 3);
}

#[tokio::test]
async fn a_batch_spends_a_quota_in_order() {
    let (shop, _api) = open().await;
    let answer =
        shop.ask("/v1/check/batch", json!({"checks": vec![anns("/call", json!({})); 100]})).await.json();
    let statuses: Vec<_> =
        answer["results"].as_array().unwrap().iter().map(|it| it["status"].clone()).collect();
    assert_eq!(statuses, [&[200; 3][..], &[429; 97]].concat());
    assert_eq!(shop.used("ann", "calls").await, 3);
}

#[tokio::test]
async fn settling_replaces_the_estimate_once() {
    let (shop, _api) = open().await;
    let spent = async || {
        let left = shop.check("/chat", json!({"dry_run": true})).await["limits"][0]["remaining"].clone();
        [1000 - left.as_u64().unwrap(), shop.used("ann", "words").await]
    };
    let checked = shop.check("/chat", json!({})).await;
    assert_eq!(spent().await, [100, 100]);
    for mistaken in
        [json!({"cost": -1}), json!({"costs": {"wrods": 1}}), json!({"status": 7}), json!({"cots": 1})]
    {
        assert_eq!(shop.settle(&checked, mistaken).await, 400);
    }
    assert_eq!(join_all((0..8).map(|_| shop.settle(&checked, json!({"cost": 30})))).await, [200; 8]);
    assert_eq!(shop.settle(&checked, json!({"cost": 500, "status": 500})).await, 200);
    assert_eq!(spent().await, [30, 30]);

    for (report, totals) in [
        (json!({"cost": 10, "costs": {"words": 200}}), [40, 230]),
        (json!({}), [140, 330]),
        (json!({"cost": 10, "status": 502}), [150, 330]),
    ] {
        assert_eq!(shop.settle(&shop.check("/chat", json!({})).await, report).await, 200);
        assert_eq!(spent().await, totals);
    }
    for unknown in ["none", "1-2-3"] {
        assert_eq!(shop.settle(&json!({"reservation": unknown}), json!({})).await, 404);
    }
}

#[tokio::test]
async fn a_status_gives_back_what_does_not_count() {
    let (shop, _api) = open().await;
    let login = json!({"method": "POST", "headers": {"content-type": "application/json"}, "body": r#"{"user": "zoe"}"#});
    for status in [200, 200, 401] {
        assert_eq!(
            shop.settle(&shop.check("/login", login.clone()).await, json!({"status": status})).await,
            200
        );
    }
    assert_eq!(shop.check("/login", login).await["status"], 429);
}

#[tokio::test]
async fn a_slot_is_held_until_it_is_settled_or_expires() {
    let (shop, _api) = open().await;
    let (first, _second) = (shop.check("/export", json!({})).await, shop.check("/export", json!({})).await);
    assert_eq!(shop.check("/export", json!({})).await["violated-policies"], json!(["exports"]));
    assert_eq!(shop.statuses("GET /export", &[ANN]).await, [429]);
    assert_eq!([shop.settle(&first, json!({})).await, shop.settle(&first, json!({})).await], [200; 2]);
    assert_eq!(shop.statuses("GET /export", &[ANN]).await, [200; 3]);

    let brief = json!({"settle_within_ms": 1});
    let (chat, export) = (shop.check("/chat", brief.clone()).await, shop.check("/export", brief).await);
    eventually("the slot", async || shop.check("/export", json!({})).await["status"] == 200).await;
    assert_eq!(
        [shop.settle(&chat, json!({"cost": 1})).await, shop.settle(&export, json!({})).await],
        [404; 2]
    );
    assert_eq!(shop.check("/export", json!({})).await["status"], 429);
    assert_eq!(shop.used("ann", "words").await, 100);
}

#[tokio::test]
async fn a_check_that_asks_for_a_reservation_is_not_billed_for_a_5xx() {
    let (shop, _api) = open().await;
    let asking = json!({"settle_within_ms": 600_000});
    for (status, used) in [(503, 0), (200, 1)] {
        let checked = shop.check("/call", asking.clone()).await;
        assert_eq!(shop.settle(&checked, json!({"status": status, "cost": 3})).await, 200);
        assert_eq!(shop.used("ann", "calls").await, used);
    }
    assert_eq!(shop.check("/elsewhere", asking).await["reservation"], Value::Null);

    shop.reload("quotas: {calls: {included: 3/month, count: {status: [2xx]}}}").await;
    assert_eq!(shop.settle(&shop.check("/", json!({})).await, json!({"status": 404})).await, 200);
    assert_eq!(shop.used("ann", "calls").await, 1, "a `count` gets a reservation unasked");
}
