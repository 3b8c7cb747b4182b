//! The admin API itself.

use serde_json::{Value, json};

use super::{POLICY, Shop, columns, text};

const LISTED: &str = "accounts: {house: {plan: pro, keys: [{id: own, digest: 'DIGEST'}]}}";

fn with_listed_account(policy: &str) -> String {
    let digest = tidegate::policy::file::Digest(tidegate_ledger::digest(b"house-key"));
    format!("{policy}\n{}", LISTED.replace("DIGEST", &digest.to_string()))
}

#[tokio::test]
async fn a_change_to_an_account_holds_when_the_call_returns() {
    let shop = Shop::open(POLICY).await;
    let (key, put) = (shop.sign_up("a%2Fb%20%C3%BC", "free").await, "PUT /v1/accounts/a%2Fb%20%C3%BC");
    assert_eq!(shop.calls(&key, "/edit", 1).await, [403]);
    shop.ok(put, json!({"plan": "pro", "name": "A and B", "billing_day": 31})).await;
    assert_eq!(shop.calls(&key, "/edit", 1).await, [200]);

    let account = shop.ok(put, json!({"disabled": true, "name": null})).await;
    let shown = columns(&json!([account]), "id name plan billing_day disabled");
    assert_eq!((shown, shop.status(&key).await), (json!([["a/b ü", null, "pro", 31, true]]), 401));
    shop.ok(put, json!({"disabled": false})).await;
    assert_eq!(shop.status(&key).await, 200);

    shop.ok(&put.replace("PUT", "DELETE"), Value::Null).await;
    assert_eq!(shop.send(&put.replace("PUT", "GET"), "").await.status(), 404);
    shop.ok(put, json!({"plan": "pro"})).await;
    assert_eq!(shop.status(&key).await, 401);
    assert_eq!(columns(&shop.get("/v1/usage").await["usage"], "account included"), json!([["a/b ü", 2]]));
}

#[tokio::test]
async fn keys_are_narrowed_rotated_and_revoked() {
    let shop = Shop::open(POLICY).await;
    shop.ok("PUT /v1/accounts/acme", json!({"plan": "pro"})).await;
    let options = json!({"name": "ci", "scopes": ["read"], "expires": "2200-01-01"});
    let first = shop.ok("POST /v1/accounts/acme/keys", options).await;
    let rotate =
        async |key: &Value, body| shop.ok(&format!("POST /v1/keys/{}/rotate", text(&key["id"])), body).await;
    let second = rotate(&first, Value::Null).await;
    let third = rotate(&second, json!({"overlap": "0s"})).await;
    let fourth = shop.ok("POST /v1/accounts/acme/keys", Value::Null).await;
    for _ in 0..2 {
        shop.ok(&format!("DELETE /v1/keys/{}", text(&fourth["id"])), Value::Null).await;
    }
    let listed = shop.get("/v1/accounts/acme/keys").await;
    for (key, status, word) in [
        (&first, 200, "active"),
        (&second, 401, "expired"),
        (&third, 200, "active"),
        (&fourth, 401, "revoked"),
    ] {
        assert_eq!(shop.status(&text(&key["key"])).await, status);
        assert!(
            columns(&listed["keys"], "id status").as_array().unwrap().contains(&json!([key["id"], word]))
        );
        assert!(!listed.to_string().contains(&text(&key["key"])));
    }
    assert_eq!((&third["name"], &third["expires"]), (&json!("ci"), &json!("2200-01-01T00:00:00Z")));
    assert_eq!(shop.calls(&text(&third["key"]), "/edit", 1).await, [403]);
    assert!(shop.gateway.log_lines("tg_").is_empty());
}

#[tokio::test]
async fn a_mistake_is_explained_and_changes_nothing() {
    let shop = Shop::open(&with_listed_account(POLICY)).await;
    shop.sign_up("acme", "free").await;
    let credits =
        |quota: &str, amount: Value| json!({"quota": quota, "amount": amount, "idempotency_key": "k"});
    shop.ok("POST /v1/accounts/acme/credits", credits("calls", json!(5))).await;
    let good_key = json!({"account": "acme", "key": "imported-1"});
    let import = |second: Value| json!({"accounts": [{"id": "new"}], "keys": [good_key, second]});
    for (call, body, status, words) in [
        ("PUT /v1/accounts/new", json!({"plan": "proo"}), 400, "did you mean `pro`"),
        ("PUT /v1/accounts/new", json!({"plann": "pro"}), 400, "unknown field `plann`"),
        ("PUT /v1/accounts/new", json!(["pro"]), 400, "JSON object"),
        ("PUT /v1/accounts/new", json!({"billing_day": 32}), 400, "from 1 to 31"),
        ("PUT /v1/accounts/new", json!({"name": "x".repeat(70_000)}), 413, "at most"),
        ("PUT /v1/accounts/a%1Bb", json!({}), 400, "control characters"),
        ("PUT /v1/accounts/%FF", json!({}), 400, "UTF-8"),
        ("PUT /v1/accounts/house", json!({"plan": "free"}), 409, "policy file"),
        ("DELETE /v1/accounts/house", json!({}), 409, "policy file"),
        ("POST /v1/accounts/house/keys", json!({}), 409, "policy file"),
        ("DELETE /v1/keys/own", json!({}), 409, "policy file"),
        ("DELETE /v1/keys/key_0", json!({}), 404, "no key"),
        ("POST /v1/accounts/new/keys", json!({}), 404, "no account"),
        ("POST /v1/accounts/acme/keys", json!({"expires": "2001-01-01"}), 400, "has passed"),
        ("POST /v1/accounts/acme/keys", json!({"scopes": ["a, b"]}), 400, "one word"),
        ("POST /v1/accounts/acme/credits", credits("call", json!(5)), 400, "did you mean `calls`"),
        ("POST /v1/accounts/acme/credits", credits("calls", json!(6)), 409, "was used for 5"),
        ("POST /v1/accounts/acme/credits", credits("calls", json!(-5)), 400, "amount"),
        ("POST /v1/accounts/acme/credits", json!({"quota": "calls", "amount": 5}), 400, "idempotency_key"),
        ("POST /v1/accounts/acne/credits", credits("calls", json!(5)), 404, "no account"),
        ("POST /v1/keys/import", import(json!({"account": "acme"})), 400, "keys[1]"),
        ("POST /v1/keys/import", import(json!({"account": "acne", "key": "imported-2"})), 404, "no account"),
        ("GET /v1/usage?acount=acme", json!({}), 400, "did you mean `account`"),
        ("GET /v1/usage?account=", json!({}), 400, "no value"),
        ("GET /v1/usage?from=2030-02-01&to=2030-01-01", json!({}), 400, "before"),
        ("GET /v1/usage?after=nonsense", json!({}), 400, "cursor"),
        ("GET /v1/usage?format=csv&limit=5", json!({}), 400, "whole"),
        ("GET /v1/accounts?limit=0", json!({}), 400, "from 1"),
        ("POST /v1/cache/purge", json!({}), 400, "one of"),
        ("POST /v1/accounts/acme", json!({}), 405, "GET, PUT, DELETE"),
    ] {
        let answer = shop.send(call, &body.to_string()).await;
        assert!(answer.status() == status && answer.text().contains(words), "{call}: {}", answer.text());
    }
    let accounts = columns(&shop.get("/v1/accounts").await["accounts"], "id plan source");
    assert_eq!(accounts, json!([["acme", "free", "database"], ["house", "pro", "policy"]]));
    assert_eq!(
        columns(&shop.get("/v1/accounts/acme/credits/history").await["credits"], "amount"),
        json!([[5]])
    );
    assert_eq!(shop.status("imported-1").await, 401);
}

#[tokio::test]
async fn a_listed_account_takes_credits_and_its_usage_is_split_by_label() {
    let shop = Shop::open(&with_listed_account(&format!("{POLICY}region: eu"))).await;
    shop.ok(
        "POST /v1/accounts/house/credits",
        json!({"quota": "calls", "amount": 1, "idempotency_key": "k"}),
    )
    .await;
    shop.calls("house-key", "/", 3).await;
    shop.calls("house-key", "/edit", 3).await;
    let usage = shop.get("/v1/usage?account=house&quota=calls&current=true&by=key,route,region").await;
    assert_eq!(
        columns(&usage["usage"], "key route region included credits billed amount"),
        json!([["own", "edit", "eu", 0, 0, 3, "0.3"], ["own", "rest", "eu", 2, 1, 0, "0"]])
    );
    let start = text(&usage["usage"][0]["period_start"]);
    for (query, rows) in
        [(format!("from={start}"), 1), (format!("to={start}"), 0), ("account=hous".into(), 0)]
    {
        assert_eq!(shop.get(&format!("/v1/usage?{query}")).await["usage"].as_array().unwrap().len(), rows);
    }
}

#[tokio::test]
async fn the_standing_follows_the_terms_that_the_account_meets() {
    let shop = Shop::open(
        "plans: {free: {}, pro: {}}
quotas:
  searches:
    included: 5/PERIOD
    when: {path: /search}
    overrides: [{when: {method: POST}, included: 1/PERIOD}, {when: {account: 'a*m*e'}, included: 7/PERIOD}]
  perks: {included: unlimited, when: {plan: pro}}",
    )
    .await;
    let key = shop.sign_up("acme", "free").await;
    shop.sign_up("ace", "pro").await;
    let standing = async |account: &str| {
        let answer = shop.get(&format!("/v1/accounts/{account}/quotas")).await;
        columns(&answer["quotas"], "quota included used remaining")
    };
    let post_counter = json!(["searches[method=POST]", 1, 0, 1]);
    shop.calls(&key, "/search", 3).await;
    assert_eq!(standing("acme").await, json!([["searches", 7, 3, 4], post_counter]));
    assert_eq!(shop.calls(&key, "/search", 5).await, [200, 200, 200, 200, 429]);
    assert_eq!(standing("acme").await, json!([["searches", 7, 7, 0], post_counter]));
    assert_eq!(standing("ace").await, json!([["searches", 5, 0, 5], post_counter, ["perks", null, 0, null]]));
}

#[tokio::test]
async fn a_node_with_no_database_says_so() {
    let shop = Shop::open("limits: {api: 5/s}").await;
    for call in ["GET /v1/usage", "GET /v1/accounts", "PUT /v1/accounts/a", "DELETE /v1/keys/k"] {
        let answer = shop.send(call, "").await;
        assert!(answer.status() == 409 && answer.text().contains("no database"), "{call}");
    }
    assert!(!shop.send("GET /metrics", "").await.text().contains("tidegate_ledger"));
}

#[tokio::test]
async fn a_quotas_zone_is_shown_even_if_it_is_only_an_offset() {
    let shop = Shop::open("timezone: UTC+8\nquotas: {calls: 5/month}").await;
    assert_eq!(shop.get("/v1/quotas").await["quotas"][0]["tiers"][0]["timezone"], "UTC+08");
}
