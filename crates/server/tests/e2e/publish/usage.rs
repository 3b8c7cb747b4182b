//! A caller's own standing.

use serde_json::json;

use super::{call, gateway, json};
use crate::support::{Tidegate, Upstream, curl, eventually};

const USAGE: &str = "/.well-known/tidegate/usage";

#[tokio::test]
async fn it_spends_nothing_and_answers_a_caller_who_is_refused() {
    let (gateway, upstream) = gateway("").await;
    for (left, status) in [(2, 200), (1, 200), (0, 429), (0, 429)] {
        let answer = call(&gateway, "free", USAGE).await;
        assert_eq!(answer.header("cache-control"), Some("no-store"));
        assert!(!answer.text().contains("hidden"), "{}", answer.text());
        let usage = json(&answer);
        assert_eq!((&usage["account"], &usage["limits"][0]["remaining"]), (&json!("free"), &json!(left)));
        assert_eq!(usage["quotas"][0]["used"], 2 - left);
        assert_eq!(call(&gateway, "free", "/").await.status(), status);
    }
    assert_eq!(upstream.targets(), ["/", "/"]);
}

#[tokio::test]
async fn it_shows_the_bill_and_cannot_be_flooded() {
    let (gateway, _upstream) = gateway("").await;
    assert_eq!(call(&gateway, "pro", "/search").await.status(), 200);
    let usage = json(&call(&gateway, "pro", USAGE).await);
    assert_eq!(usage["limits"][0]["limit"], 1000);
    let quota = &usage["quotas"][0];
    assert_eq!(json!([quota["used"], quota["billed"], quota["amount"]]), json!([5, 4, "0.008"]));
    let (mut wire, request) =
        (gateway.connect().await, format!("GET {USAGE} HTTP/1.1\r\nhost: a\r\nx-api-key: pro\r\n\r\n"));
    eventually("a refusal", async || wire.exchange(&request).await.status() == 429).await;
    assert_eq!(call(&gateway, "free", USAGE).await.status(), 200);
}

#[tokio::test]
async fn a_wrong_or_missing_key_is_charged_even_under_an_open_route() {
    let (gateway, _upstream) = gateway("").await;
    for (key, status) in [("wrong", 401), ("", 401), ("wrong", 401), ("wrong", 429)] {
        assert_eq!(call(&gateway, key, USAGE).await.status(), status);
    }
    assert_eq!(gateway.get("/").await.status(), 429);
}

#[tokio::test]
async fn it_follows_networks_origins_and_its_setting() {
    let (denying, upstream) = gateway("networks: {deny: 127.0.0.0/8}").await;
    for path in [USAGE, "/limits"] {
        assert_eq!(call(&denying, "pro", path).await.status(), 403);
    }
    let policy = "limits: {all: 5/hour}\nconsumers: {usage: /me}\ncors: {origins: 'https://a.test'}";
    let moved = Tidegate::before(&upstream.url, policy).await;
    for (origin, is_allowed) in [("https://a.test", true), ("https://b.test", false)] {
        for (method, status) in [("OPTIONS", 204), ("GET", 200)] {
            let answer = curl(&["-X", method, "-H", &format!("origin: {origin}"), &moved.url("/me")]).await;
            assert_eq!(answer.status(), status);
            assert_eq!(answer.header("access-control-allow-origin"), is_allowed.then_some(origin));
        }
    }
    assert_eq!(json(&moved.get("/me").await)["limits"][0]["remaining"], 5);

    let plain = Upstream::start().await;
    for policy in ["limits: {all: 5/hour}", "identity: {api_key: {}}\nconsumers: {usage: off}"] {
        Tidegate::before(&plain.url, policy).await.get(USAGE).await;
    }
    assert_eq!(plain.targets(), [USAGE, USAGE]);
}
