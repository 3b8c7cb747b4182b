//! Mistakes in the policy, and the files that it names. Nothing here makes a call.

use serde_json::json;
use tidegate_tokens::Verifier;

use crate::support::{SECRET, World, identity, is_cached};

#[test]
fn mistakes_are_shown_at_their_line() {
    let world = World::new();
    world.write("keys.json", world.jwks(&["ES256"]));
    world.write("empty.json", json!({"keys": []}));
    let cases = [
        ("jwt: {audience: api}", "exactly one of"),
        ("jwt: {jwks: keys.json, key: ES256.pub.pem}", "exactly one of"),
        ("jwt: {jwks: 'http://id.invalid/keys'}", "allow_http"),
        ("jwt: {jwks: 'ftp://localhost/keys'}", "https://"),
        ("jwt: {jwks: 'http://[::1]/keys', algorithms: HS256}", "not for this algorithm"),
        ("jwt: {jwks: 'http://localhost/keys', refresh: 1s}", "at least 2s"),
        ("jwt: {jwks: 'https://localhost/keys', ca: keys.json}", "no certificate"),
        ("jwt: {jwks: missing.json}", "cannot read"),
        ("jwt: {jwks: empty.json}", "no usable"),
        ("jwt: {jwks: keys.json, audience: api, any_audience: true}", "contradicts"),
        ("jwt: {key: ES256.pem}", "private key"),
        ("jwt: {key: keys.json}", "PEM"),
        ("jwt: {key: ES256.pub.pem, algorithms: RS256}", "not for this algorithm"),
        ("jwt: {secret: '-----BEGIN PUBLIC KEY----- MFkwEwYHKoZI'}", "not a secret"),
        ("jwt: {secret: hunter2}", "32 bytes"),
        ("introspection: {url: 'http://id.invalid/'}", "allow_http"),
        ("introspection: {url: 'http://localhost/', client_secret: hunter2}", "go together"),
    ];
    for (identity, expected) in cases {
        let error = Verifier::check(&world.policy(identity)).unwrap_err();
        assert!(error.message().contains(expected) && error.line() == Some(3), "{identity}: {error}");
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
    Verifier::check(&world.policy("jwt: {jwks: 'http://id.invalid/keys', issuer: id, allow_http: true}"))
        .unwrap();
    assert!(Verifier::new(&world.policy("ipv6_prefix: 56"), None).unwrap().is_none());
}

#[test]
fn a_reload_sees_a_changed_key_file() {
    const SETTINGS: &str = "jwt: {jwks: keys.json, issuer: id, audience: api}";
    let world = World::new();
    world.write("keys.json", world.jwks(&["ES256"]));
    assert_eq!(Verifier::files(&world.policy(SETTINGS)), [world.folder.path().join("keys.json")]);
    let [token] = world.sign([json!({"key": "ES256"})]);
    let verifier = world.verifier(SETTINGS);
    identity(&verifier, &token);
    assert!(is_cached(&world.reload(SETTINGS, Some(&verifier)), &token));
    assert!(!is_cached(&world.reload(&format!("jwt: {{secret: {SECRET}}}"), Some(&verifier)), &token));
    world.write("keys.json", world.jwks(&["ES256-new"]));
    assert!(!is_cached(&world.reload(SETTINGS, Some(&verifier)), &token));
}
