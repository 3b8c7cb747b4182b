//! Which JWTs pass, and who they name.

use std::fs;

use serde_json::json;

use crate::provider::Provider;
use crate::support::{NOW, SECRET, World, ask, identity, is_cached};

const FROM_FILE: &str = "jwt: {jwks: keys.json, issuer: [id, other], audience: api}";

#[tokio::test]
async fn every_algorithm_passes_by_key_set_and_by_pem() {
    let world = World::new();
    let names = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"];
    world.write("keys.json", world.jwks(&names));
    let tokens = world.sign(names.map(|name| json!({"key": name})));
    let by_set = world.verifier(FROM_FILE);
    for (index, name) in names.iter().enumerate() {
        let by_pem = world.verifier(&format!("jwt: {{key: {name}.pub.pem, audience: api}}"));
        assert_eq!(ask(&by_set, &tokens[index]).await, "valid", "{name}");
        assert_eq!(ask(&by_pem, &tokens[index]).await, "valid", "{name}");
        let (message, signature) = tokens[index].rsplit_once('.').unwrap();
        let forged = format!("{message}.{}AAAAAAAA{}", &signature[..8], &signature[16..]);
        assert_eq!(ask(&by_set, &forged).await, "the token's signature is wrong", "{name}");
        assert_ne!(ask(&by_pem, &tokens[(index + 1) % names.len()]).await, "valid", "{name}");
    }
}

#[tokio::test]
async fn a_certificate_stands_for_its_key() {
    let world = World::new();
    for (name, token) in ["RS256", "ES256"].iter().zip(world.sign([json!({}), json!({"key": "ES256"})])) {
        let private = fs::read_to_string(world.folder.path().join(format!("{name}.pem"))).unwrap();
        let key = rcgen::KeyPair::from_pem(&private).unwrap();
        world.write("cert.pem", rcgen::CertificateParams::default().self_signed(&key).unwrap().pem());
        assert_eq!(ask(&world.verifier("jwt: {key: cert.pem, audience: api}"), &token).await, "valid");
    }
}

#[tokio::test]
async fn wrong_tokens_are_refused_with_their_reason() {
    let world = World::new();
    let provider = Provider::start(world.jwks(&["RS256"])).await;
    let public_key = fs::read_to_string(world.folder.path().join("RS256.pub.pem")).unwrap();
    let cases = [
        (json!({}), "valid"),
        (json!({"header": {"kid": null}}), "valid"),
        (json!({"claims": {"aud": ["web", "api"], "exp": 1e300}}), "valid"),
        (json!({"claims": {"exp": NOW - 2}}), "expired"),
        (json!({"claims": {"exp": -1}}), "expired"),
        (json!({"claims": {"exp": null}}), "no expiry"),
        (json!({"claims": {"exp": "never"}}), "not a number"),
        (json!({"claims": {"nbf": NOW + 3}}), "not valid yet"),
        (json!({"claims": {"iss": "id2"}}), "another issuer"),
        (json!({"claims": {"iss": ["id"]}}), "another issuer"),
        (json!({"claims": {"iss": null}}), "another issuer"),
        (json!({"claims": {"aud": "web"}}), "another audience"),
        (json!({"claims": {"aud": null}}), "another audience"),
        (json!({"claims": {"sub": "ann\r\nx-plan: pro"}}), "control characters"),
        (json!({"claims": {"n".repeat(1000): vec![1; 1000]}}), "too many claims"),
        (json!({"claims": {"padding": "x".repeat(16 << 10)}}), "too long"),
        (json!({"claims": {"token_type": "refresh"}}), "not an access token"),
        (json!({"claims": {"type": "refresh"}}), "not an access token"),
        (json!({"claims": {"typ": "Offline"}}), "not an access token"),
        (json!({"claims": {"typ": "Bearer", "cnf": {"x5t#S256": "abc"}}}), "valid"),
        (json!({"claims": {"cnf": {"jkt": "abc"}}}), "DPoP"),
        (json!({"alg": "none"}), "algorithm"),
        (json!({"secret": public_key}), "algorithm"),
        (json!({"key": "RS256-other", "header": {"kid": "RS256"}}), "signature"),
        (json!({"key": "ES256", "header": {"kid": "RS256"}}), "algorithm"),
        (json!({"header": {"crit": ["b64"], "b64": true}}), "extension"),
    ];
    let tokens = world.sign(cases.clone().map(|(order, _)| order));
    for keys in [format!("jwks: '{}'", provider.url), "key: RS256.pub.pem".to_owned()] {
        let verifier = world.verifier(&format!("jwt: {{{keys}, issuer: id, audience: api}}"));
        for (token, (order, expected)) in tokens.iter().zip(&cases) {
            let said = ask(&verifier, token).await;
            assert!(
                said.contains(expected) && (said == "valid") == (*expected == "valid"),
                "{order}: {said}"
            );
        }
        for junk in ["", "..", "a.b.c", "e30.e30.", "é", "opaque"] {
            assert_eq!(ask(&verifier, junk).await, "the token is malformed");
        }
        for end in 0..tokens[0].len() {
            assert_ne!(ask(&verifier, &tokens[0][..end]).await, "valid");
        }
    }
    assert_eq!(provider.calls(), 1);
}

#[tokio::test]
async fn algorithms_are_pinned_by_the_key_and_by_the_policy() {
    let world = World::new();
    world.write("keys.json", world.jwks(&["RS256"]));
    let [rs, ps] = world.sign([json!({}), json!({"alg": "PS256"})]);
    assert_eq!(ask(&world.verifier(FROM_FILE), &ps).await, "the token's algorithm is not accepted");
    let pinned = world.verifier("jwt: {key: RS256.pub.pem, audience: api, algorithms: PS256}");
    assert_eq!(ask(&pinned, &ps).await, "valid");
    assert_eq!(ask(&pinned, &rs).await, "the token's algorithm is not accepted");
}

#[tokio::test]
async fn with_no_audience_set_other_apis_tokens_are_refused() {
    let world = World::new();
    let [named, unnamed, forged] = world.sign([
        json!({"secret": SECRET}),
        json!({"secret": SECRET, "alg": "HS512", "claims": {"aud": null}}),
        json!({"secret": "guess", "claims": {"aud": null}}),
    ]);
    let verifier = world.verifier(&format!("jwt: {{secret: {SECRET}}}"));
    assert!(ask(&verifier, &named).await.contains("names an audience"));
    assert_eq!(ask(&verifier, &unnamed).await, "valid");
    assert_eq!(ask(&verifier, &forged).await, "the token's signature is wrong");
    let open = world.verifier(&format!("jwt: {{secret: {SECRET}, any_audience: true}}"));
    assert_eq!(ask(&open, &named).await, "valid");
}

#[tokio::test]
async fn a_token_that_calls_itself_an_id_token_passes_only_if_the_policy_says_so() {
    let world = World::new();
    let sign = |claims| json!({"secret": SECRET, "claims": claims});
    let [keycloak, cognito, refresh, access @ ..] = world.sign(
        [
            json!({"typ": "ID"}),
            json!({"token_use": "id"}),
            json!({"typ": "Refresh"}),
            json!({"typ": "Bearer", "nonce": "n"}),
            json!({"token_use": "access"}),
            json!({"at_hash": "h", "azp": "api", "scope": "read"}),
        ]
        .map(sign),
    );
    let by_default = world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api}}"));
    let lenient = world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api, id_tokens: true}}"));
    for token in [keycloak, cognito] {
        assert_eq!(ask(&by_default, &token).await, "the token is an ID token, not an access token");
        assert_eq!(ask(&lenient, &token).await, "valid");
    }
    for token in access {
        assert_eq!(ask(&by_default, &token).await, "valid");
    }
    assert_eq!(ask(&lenient, &refresh).await, "the token is not an access token");
}

#[tokio::test]
async fn a_cached_token_allocates_nothing_and_holds_only_while_it_is_valid() {
    let world = World::new();
    let provider = Provider::start(world.jwks(&["ES256"])).await;
    let [token] = world.sign([json!({"key": "ES256", "claims": {"nbf": NOW + 10, "exp": NOW + 60}})]);
    let verifier = world.verifier(&format!("jwt: {{jwks: '{}', issuer: id, audience: api}}", provider.url));
    world.pass(7);
    assert_eq!(ask(&verifier, &token).await, "the token is not valid yet");
    world.pass(1);
    assert_eq!(ask(&verifier, &token).await, "valid");
    world.pass(53);
    assert_eq!(allocation_counter::measure(|| assert!(is_cached(&verifier, &token))).count_total, 0);
    world.pass(1);
    assert_eq!(ask(&verifier, &token).await, "the token has expired");
}

#[test]
fn the_cache_keeps_to_its_size() {
    let world = World::new();
    let order = |n| json!({"secret": SECRET, "claims": {"jti": n, "padding": "x".repeat(1000)}});
    let tokens = world.sign::<100>(std::array::from_fn(order));
    let verifier = world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api, cache_size: 20KB}}"));
    tokens.iter().for_each(|token| drop(identity(&verifier, token)));
    let kept = tokens.iter().filter(|token| is_cached(&verifier, token)).count();
    assert!((1..20).contains(&kept), "{kept}");
}

#[test]
fn claims_say_who_is_calling() {
    let world = World::new();
    let claims = json!({
        "azp": "web", "account": 42, "plan": "pro", "scope": "read  write", "roles": ["a b", "c"], "admin": true,
        "https://example.com/org": {"id": "acme"}, "billing": {"tier": "gold"}, "groups": ["billing admin"],
        "cnf": {"jkt": null},
    });
    let [token] = world.sign([json!({"secret": SECRET, "claims": claims})]);
    let with = |names: &str| {
        identity(
            &world.verifier(&format!("jwt: {{secret: {SECRET}, audience: api, claims: {{{names}}}}}")),
            &token,
        )
    };
    let named = |who: &tidegate::Identity| json!([who.user, who.app, who.account, who.plan, who.scopes]);
    assert_eq!(named(&with("")), json!(["ann", "web", "42", "pro", ["read", "write"]]));
    let mapped = with(
        "user: [email, azp], app: roles, account: 'https://example.com/org.id', plan: billing.tier, scopes: roles",
    );
    assert_eq!(named(&mapped), json!(["web", null, "acme", "gold", ["a b", "c"]]));
    assert_eq!(with("scopes: groups").scopes, ["billing admin"]);
    for (name, value) in [("admin", "true"), ("roles", "c"), ("billing.tier", "gold"), ("iss", "id")] {
        assert!(mapped.claims.contains(&(name.to_owned(), value.to_owned())), "{name}");
    }
}
