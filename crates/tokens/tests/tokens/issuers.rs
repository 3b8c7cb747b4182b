//! Which issuers are accepted, and how their users are kept apart.

use serde_json::json;
use tidegate_tokens::{Answer, Verifier};

use crate::provider::Provider;
use crate::support::{SECRET, World, identity};

#[test]
fn jwks_requires_an_issuer_or_any_issuer() {
    let world = World::new();
    world.write("keys.json", world.jwks(&["ES256"]));
    let check = |settings: &str| Verifier::check(&world.policy(&format!("jwt: {{{settings}}}")));
    for jwks in ["keys.json", "'https://localhost/keys'"] {
        let error = check(&format!("jwks: {jwks}, audience: api")).unwrap_err();
        assert!(error.message().contains("`any_issuer: true`") && error.line() == Some(3), "{error}");
        check(&format!("jwks: {jwks}, any_issuer: false")).unwrap_err();
        check(&format!("jwks: {jwks}, any_issuer: true")).unwrap();
    }
    let error = check("jwks: keys.json, issuer: id, any_issuer: true").unwrap_err();
    assert!(error.message().contains("contradicts `issuer`"), "{error}");
}

#[test]
fn equal_subjects_from_two_issuers_are_different_users() {
    let world = World::new();
    world.write("keys.json", world.jwks(&["ES256"]));
    let tokens =
        world
            .sign([("id", "ann"), ("other", "ann"), ("id", "other#ann"), ("id#other", "ann")].map(
                |(iss, sub)| json!({"key": "ES256", "claims": {"iss": iss, "sub": sub, "org": "acme"}}),
            ));
    let get_names = |settings: &str| {
        let verifier = world.verifier(&format!("jwt: {{jwks: keys.json, audience: api, {settings}}}"));
        let identities = tokens.each_ref().map(|token| identity(&verifier, token));
        (
            identities.each_ref().map(|identity| identity.user.clone().unwrap()),
            identities.each_ref().map(|identity| identity.account.clone().unwrap()),
        )
    };
    let (users, accounts) = get_names("issuer: [id, other, 'id#other'], claims: {account: sub}");
    assert_eq!(users, ["ann", "other#ann", "id#other#ann", "id%23other#ann"]);
    assert_eq!(accounts, users);

    let (users, accounts) = get_names("any_issuer: true, claims: {account: org}");
    assert_eq!(users, ["id#ann", "other#ann", "id#other#ann", "id%23other#ann"]);
    assert_eq!(accounts, ["acme"; 4]);
}

#[tokio::test]
async fn an_introspected_subject_is_the_jwt_user_only_under_the_same_issuer() {
    let world = World::new();
    for (issuer, expected) in [("id", "ann"), ("other", "other#ann")] {
        let provider = Provider::start(json!({"active": true, "iss": issuer, "sub": "ann"})).await;
        let verifier = world.verifier(&format!(
            "jwt: {{secret: {SECRET}, issuer: id}}\n  introspection: {{url: '{}'}}",
            provider.url
        ));
        let Answer::Valid(identity) = verifier.ask(b"opaque").await else { panic!("the token is rejected") };
        assert_eq!(identity.user.as_deref(), Some(expected));
    }
}
