//! Fetching a key set, as it changes and as its provider fails.

use std::sync::Arc;

use futures_util::future::{join, join_all};
use serde_json::{Value, json};
use tidegate_tokens::{Known, Verifier};

use crate::provider::Provider;
use crate::support::{World, ask, is_cached, until};

const UNKNOWN: &str = "the token is not signed by a known key";

/// A provider that publishes the old key, and a token by each key.
struct Scene {
    world: World,
    provider: Arc<Provider>,
    verifier: Verifier,
    keys: Value,
    old: String,
    new: String,
}

fn settings(provider: &Provider, more: &str) -> String {
    format!("jwt: {{jwks: '{}', issuer: id, audience: api, timeout: 60s, {more}}}", provider.url)
}

impl Scene {
    async fn new() -> Self {
        let world = World::new();
        let keys = world.jwks(&["ES256-old", "ES256-new"])["keys"].take();
        let [old, new] = world.sign([json!({"key": "ES256-old"}), json!({"key": "ES256-new"})]);
        let provider = Provider::start(json!({"keys": [keys[0]]})).await;
        Self { verifier: world.verifier(&settings(&provider, "")), world, provider, keys, old, new }
    }
}

#[tokio::test]
async fn a_new_key_is_fetched_at_once_and_once_for_all() {
    let Scene { provider, verifier, keys, old, new, .. } = Scene::new().await;
    assert_eq!(ask(&verifier, &old).await, "valid");
    provider.reply(200, json!({"keys": keys}));
    assert!(matches!(verifier.known(new.as_bytes()), Known::Unchecked));
    assert_eq!(join_all((0..50).map(|_| ask(&verifier, &new))).await, ["valid"; 50]);
    assert_eq!(provider.calls(), 2);
    assert!(is_cached(&verifier, &old));
}

#[tokio::test]
async fn a_fetch_from_before_the_rotation_does_not_refuse_the_new_key() {
    let Scene { provider, verifier, keys, old, new, .. } = Scene::new().await;
    let gate = provider.gate.write().await;
    let rotate = async {
        until(|| provider.calls() == 1).await;
        provider.reply(200, json!({"keys": keys}));
        drop(gate);
        ask(&verifier, &new).await
    };
    assert_eq!(join(ask(&verifier, &old), rotate).await, ("valid", "valid"));
}

#[tokio::test]
async fn unknown_keys_cause_few_fetches() {
    let Scene { world, provider, verifier, keys, new, .. } = Scene::new().await;
    for _ in 0..100 {
        assert_eq!(ask(&verifier, &new).await, UNKNOWN);
    }
    assert_eq!(provider.calls(), 3);
    provider.reply(200, json!({"keys": keys}));
    world.pass(2);
    assert_eq!(ask(&verifier, &new).await, "valid");
}

#[tokio::test]
async fn a_removed_key_takes_its_cached_tokens_with_it() {
    for lull in [300, 600] {
        let Scene { world, provider, verifier, keys, old, .. } = Scene::new().await;
        assert_eq!(ask(&verifier, &old).await, "valid");
        provider.reply(200, json!({"keys": [keys[1]]}));
        world.pass(lull);
        assert_eq!(is_cached(&verifier, &old), lull == 300);
        until(|| !is_cached(&verifier, &old)).await;
        assert_eq!(ask(&verifier, &old).await, UNKNOWN);
    }
}

#[tokio::test]
async fn keys_outlast_an_outage_and_a_reload() {
    let Scene { world, provider, verifier, keys, old, new } = Scene::new().await;
    provider.reply(503, "");
    assert_eq!(ask(&verifier, &old).await, "unavailable");
    provider.reply(200, json!({"keys": [keys[0]]}));
    world.pass(2);
    assert_eq!(ask(&verifier, &old).await, "valid");

    let oversize = json!({"keys": keys, "padding": "x".repeat(1 << 20)}).to_string();
    for (status, body) in [(200, "<html>"), (200, "{}"), (200, &oversize), (500, "")] {
        provider.reply(status, body);
        world.pass(3600);
        assert_eq!(ask(&verifier, &old).await, "valid");
        assert_eq!(ask(&verifier, &new).await, "unavailable");
    }
    assert!(is_cached(&world.reload(&settings(&provider, ""), Some(&verifier)), &old));
    let stricter =
        world.reload(&settings(&provider, "").replace("issuer: id", "issuer: other"), Some(&verifier));
    assert_eq!(ask(&stricter, &old).await, "the token is from another issuer");
    assert_eq!(ask(&world.reload(&settings(&provider, "leeway: 3s"), Some(&verifier)), &old).await, "valid");
}

#[tokio::test]
async fn keys_expire_after_max_stale_without_a_successful_fetch() {
    let Scene { world, provider, verifier, keys, .. } = Scene::new().await;
    let [token] = world.sign([json!({"key": "ES256-old", "claims": {"exp": 9e9}})]);
    assert_eq!(ask(&verifier, &token).await, "valid");
    provider.reply(503, "");
    for seconds in [43_200, 43_199] {
        world.pass(seconds);
        assert_eq!(ask(&verifier, &token).await, "valid");
    }
    world.pass(1);
    assert!(!is_cached(&verifier, &token));
    assert_eq!(ask(&verifier, &token).await, "unavailable");

    let extended = world.reload(&settings(&provider, "max_stale: 48h"), Some(&verifier));
    assert_eq!(ask(&extended, &token).await, "valid");
    provider.reply(200, json!({"keys": keys}));
    world.pass(10);
    assert_eq!(ask(&verifier, &token).await, "valid");
}

#[tokio::test]
async fn unusable_keys_are_skipped() {
    let Scene { provider, verifier, mut keys, old, new, .. } = Scene::new().await;
    keys[1]["use"] = "enc".into();
    let (secret, short) =
        (json!({"kty": "oct", "k": "AAAA"}), json!({"kty": "RSA", "n": "AQAB", "e": "AQAB"}));
    provider.reply(200, json!({"keys": [7, {"kty": "future"}, secret, short, keys[1], keys[0]]}));
    assert_eq!(ask(&verifier, &old).await, "valid");
    assert_eq!(ask(&verifier, &new).await, UNKNOWN);
}

#[tokio::test]
async fn https_needs_a_trusted_authority_and_is_never_left_for_http() {
    let Scene { world, provider: plain, keys, old, .. } = Scene::new().await;
    let secure = Provider::serve(json!({"keys": keys}), true).await;
    world.write("ca.pem", &secure.certificate);
    world.write("other.pem", &plain.certificate);
    assert_eq!(ask(&world.verifier(&settings(&secure, "ca: ca.pem")), &old).await, "valid");
    assert_eq!(ask(&world.verifier(&settings(&secure, "ca: other.pem")), &old).await, "unavailable");

    secure.reply(307, &plain.url);
    assert_eq!(ask(&world.verifier(&settings(&secure, "ca: ca.pem")), &old).await, "unavailable");
    assert_eq!(plain.calls(), 0);

    secure.reply(200, json!({"keys": keys}));
    plain.reply(307, &secure.url);
    assert_eq!(ask(&world.verifier(&settings(&plain, "ca: ca.pem")), &old).await, "valid");
}
