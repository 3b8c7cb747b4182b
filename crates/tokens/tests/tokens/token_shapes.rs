//! The headers and claims with which providers mark the type, audience and client of a token.

use serde_json::{Value, json};

use crate::support::{SECRET, World, ask, identity};

/// Each case is a header `typ`, claims, and a part of the expected result.
async fn assert_results<const N: usize>(settings: &str, cases: [(&str, Value, &str); N]) {
    let world = World::new();
    let tokens = world.sign(
        cases
            .each_ref()
            .map(|(typ, claims, _)| json!({"secret": SECRET, "header": {"typ": typ}, "claims": claims})),
    );
    let verifier = world.verifier(&format!("jwt: {{secret: {SECRET}, {settings}}}"));
    for (token, (typ, claims, expected)) in tokens.iter().zip(cases) {
        let result = ask(&verifier, token).await;
        assert!(result.contains(expected), "{typ} {claims}: {result}");
    }
}

#[tokio::test]
async fn logout_tokens_and_other_typed_tokens_are_rejected() {
    const REJECTED: &str = "not an access token";
    let events = json!({"http://schemas.openid.net/event/backchannel-logout": {}});
    let cases = [
        ("logout+jwt", json!({}), REJECTED),
        ("application/Logout+JWT", json!({}), REJECTED),
        ("secevent+jwt", json!({}), REJECTED),
        ("token-introspection+jwt", json!({}), REJECTED),
        ("JWT", json!({"typ": "Logout"}), REJECTED),
        ("JWT", json!({"typ": "InitialAccessToken"}), REJECTED),
        ("JWT", json!({"events": events}), REJECTED),
        ("JWT", json!({"events": {"concert": true}, "type": "customer"}), "valid"),
        ("at+jwt", json!({}), "valid"),
        ("application/at+JWT", json!({}), "valid"),
        ("application/okta-internal-at+jwt", json!({}), "valid"),
        ("JOSE", json!({}), "valid"),
    ];
    assert_results("audience: api", cases.clone()).await;
    assert_results("audience: api, id_tokens: true", cases).await;
}

#[tokio::test]
async fn an_unmarked_id_token_is_recognized_by_its_claims() {
    const REJECTED: &str = "is an ID token";
    let cases = [
        ("JWT", json!({"nonce": "n"}), REJECTED),
        ("JWT", json!({"at_hash": "h", "azp": "api"}), REJECTED),
        ("JWT", json!({"c_hash": "h"}), REJECTED),
        ("id_token+jwt", json!({}), REJECTED),
        ("JWT", json!({"nonce": "n", "scp": ["read"]}), "valid"),
        ("JWT", json!({"nonce": "n", "token_use": "access"}), "valid"),
        ("at+jwt", json!({"nonce": "n"}), "valid"),
    ];
    assert_results("audience: api", cases.clone()).await;
    assert_results("audience: api, id_tokens: true", cases.map(|(typ, claims, _)| (typ, claims, "valid")))
        .await;
}

#[tokio::test]
async fn client_id_is_matched_only_when_there_is_no_audience() {
    let cases = [
        ("JWT", json!({"aud": null, "client_id": "api", "token_use": "access"}), "valid"),
        ("JWT", json!({"aud": [], "client_id": "api"}), "valid"),
        ("JWT", json!({"aud": null, "client_id": "web"}), "another audience"),
        ("JWT", json!({"aud": "web", "client_id": "api"}), "another audience"),
        ("JWT", json!({"aud": []}), "another audience"),
    ];
    assert_results("audience: api", cases).await;
}

#[tokio::test]
async fn an_empty_audience_is_no_audience() {
    let cases = [
        ("JWT", json!({"aud": []}), "valid"),
        ("JWT", json!({"aud": ""}), "valid"),
        ("JWT", json!({"aud": ["", "web"]}), "names an audience"),
    ];
    assert_results("issuer: id", cases).await;
}

#[test]
fn app_is_read_from_each_providers_claim() {
    let world = World::new();
    let names = ["client_id", "azp", "cid", "appid"];
    let tokens = world.sign(names.map(|name| json!({"secret": SECRET, "claims": {name: "web"}})));
    let verifier = world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api}}"));
    for (name, token) in names.iter().zip(tokens) {
        assert_eq!(identity(&verifier, &token).app.as_deref(), Some("web"), "{name}");
    }
}
