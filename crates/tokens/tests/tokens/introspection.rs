//! Opaque tokens.

use futures_util::FutureExt;
use futures_util::future::{join, join_all};
use serde_json::json;

use crate::provider::Provider;
use crate::support::{NOW, SECRET, World, ask, identity, is_cached, until};

const INACTIVE: &str = "the token is not active";

fn settings(provider: &Provider, more: &str) -> String {
    format!("introspection: {{url: '{}', timeout: 60s, {more}}}", provider.url)
}

#[tokio::test]
async fn simultaneous_askers_share_one_call_that_outlives_the_first() {
    let world = World::new();
    let provider = Provider::start(json!({"active": true, "client_id": "web", "scope": "read"})).await;
    let settings = settings(&provider, "client_id: 'a:b', client_secret: 'c d'");
    let verifier = world.verifier(&settings);
    assert_eq!(ask(&verifier, "t&x=+").now_or_never(), None);
    assert_eq!(join_all((0..50).map(|_| ask(&verifier, "t&x=+"))).await, ["valid"; 50]);

    let who = identity(&world.reload(&settings, Some(&verifier)), "t&x=+");
    assert_eq!(json!([who.app, who.scopes]), json!(["web", ["read"]]));
    let seen = provider.seen.lock();
    assert_eq!(seen.len(), 1);
    assert_eq!(seen[0].body(), "token=t%26x%3D%2B&token_type_hint=access_token");
    // a%3Ab:c+d
    assert_eq!(seen[0].headers()["authorization"], "Basic YSUzQWI6Yytk");
}

#[tokio::test]
async fn answers_are_kept_no_longer_than_they_hold() {
    let cases = [
        (json!({"active": true}), 30, "valid"),
        (json!({"active": true, "exp": NOW + 3600}), 30, "valid"),
        (json!({"active": true, "exp": NOW + 10}), 10, "valid"),
        (json!({"active": false}), 5, INACTIVE),
    ];
    for (answer, seconds, said) in cases {
        let (world, provider) = (World::new(), Provider::start(&answer).await);
        let verifier = world.verifier(&settings(&provider, ""));
        assert_eq!(ask(&verifier, "t").await, said);
        provider.reply(500, "");
        world.pass(seconds - 1);
        assert_eq!(ask(&verifier, "t").await, said, "{answer}");
        world.pass(1);
        assert_eq!(ask(&verifier, "t").await, "unavailable", "{answer}");
    }
}

#[tokio::test]
async fn another_apis_token_passes_only_where_that_is_asked_for() {
    let (world, provider) = (World::new(), Provider::start(json!({"active": true, "aud": "web"})).await);
    let refusal = "the token names an audience, and this API is configured with none";
    for (more, said) in [("", refusal), ("any_audience: true", "valid")] {
        assert_eq!(ask(&world.verifier(&settings(&provider, more)), "t").await, said);
    }
}

#[tokio::test]
async fn an_active_token_must_still_be_for_this_api() {
    let (world, provider) = (World::new(), Provider::start("").await);
    let verifier = world.verifier(&settings(&provider, "issuer: id, audience: api"));
    let cases = [
        ("token_type", json!("Bearer"), "valid"),
        ("token_type", json!("refresh_token"), "the token is not an access token"),
        ("iss", json!("other"), "the token is from another issuer"),
        ("aud", json!(["web"]), "the token is for another audience"),
        ("exp", json!(NOW), "the token has expired"),
        ("nbf", json!(NOW + 60), "the token is not valid yet"),
        ("active", json!("false"), "unavailable"),
        ("padding", json!("x".repeat(64 << 10)), "unavailable"),
    ];
    for (token, (name, value, said)) in cases.into_iter().enumerate() {
        let mut answer = json!({"active": true, "iss": "id", "aud": "api"});
        answer[name] = value;
        provider.reply(200, answer);
        assert_eq!(ask(&verifier, &token.to_string()).await, said, "{name}");
    }
}

#[tokio::test]
async fn a_flood_is_bounded_and_evicts_nothing() {
    let (world, provider) = (World::new(), Provider::start(json!({"active": true})).await);
    let verifier =
        world.verifier(&settings(&provider, "concurrency: 4, calls_per_second: 50, cache_size: 2KB"));
    assert_eq!(ask(&verifier, "good").await, "valid");
    provider.reply(200, json!({"active": false}));
    let wrong: Vec<_> = (0..500).map(|n| format!("wrong-{n}")).collect();
    let gate = provider.gate.write().await;
    let release = async {
        until(|| provider.calls() >= 5).await;
        assert_eq!(provider.calls(), 5);
        drop(gate);
    };
    let (said, ()) = join(join_all(wrong.iter().map(|token| ask(&verifier, token))), release).await;
    assert_eq!(said.iter().filter(|said| **said == INACTIVE).count(), 49);
    assert_eq!(provider.calls(), 50);
    assert!(is_cached(&verifier, "good"));
}

#[tokio::test]
async fn a_silent_or_redirecting_provider_is_unavailable() {
    let (world, elsewhere) = (World::new(), Provider::start(json!({"active": true})).await);
    let provider = Provider::start("").await;
    provider.reply(307, &elsewhere.url);
    assert_eq!(ask(&world.verifier(&settings(&provider, "")), "t").await, "unavailable");
    assert_eq!(elsewhere.calls(), 0);

    let _gate = elsewhere.gate.write().await;
    let verifier = world.verifier(&format!("introspection: {{url: '{}', timeout: 20ms}}", elsewhere.url));
    assert_eq!(ask(&verifier, "t").await, "unavailable");
}

#[tokio::test]
async fn beside_jwts_only_opaque_tokens_reach_the_provider() {
    let (world, provider) = (World::new(), Provider::start(json!({"active": true})).await);
    let [good, unsigned] = world.sign([json!({"secret": SECRET}), json!({"alg": "none"})]);
    let verifier =
        world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api}}\n  {}", settings(&provider, "")));
    assert_eq!(ask(&verifier, &good).await, "valid");
    assert_eq!(ask(&verifier, &unsigned).await, "the token's algorithm is not accepted");
    assert_eq!(provider.calls(), 0);
    assert_eq!(ask(&verifier, "opaque.with.dots").await, "valid");
}
