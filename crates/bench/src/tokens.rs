//! An identity provider's key, and a JWT for each client.

use std::sync::{LazyLock, OnceLock};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use serde_json::json;

use crate::client::Client;
use crate::scenario::PROXY;

static KEY: LazyLock<EcdsaKeyPair> =
    LazyLock::new(|| EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).expect("a key can be made"));
static TOKENS: [OnceLock<String>; PROXY.clients] = [const { OnceLock::new() }; PROXY.clients];

pub(crate) fn key_set() -> String {
    // The first byte says that the point is not compressed.
    let (x, y) = KEY.public_key().as_ref()[1..].split_at(32);
    let key = json!({"kty": "EC", "crv": "P-256", "kid": "1", "x": BASE64.encode(x), "y": BASE64.encode(y)});
    json!({"keys": [key]}).to_string()
}

pub(crate) fn of(client: Client) -> &'static str {
    TOKENS[client.key].get_or_init(|| {
        let claims = json!({
            "iss": "https://id.example.com", "aud": "api", "exp": jiff::Timestamp::now().as_second() + 86_400,
            "sub": format!("user-{}", client.key), "account": client.account(), "plan": "free", "scope": "read write",
        });
        let parts = [json!({"alg": "ES256", "typ": "JWT", "kid": "1"}), claims];
        let signed = parts.map(|part| BASE64.encode(part.to_string())).join(".");
        let signature = KEY.sign(&SystemRandom::new(), signed.as_bytes()).expect("any text can be signed");
        format!("{signed}.{}", BASE64.encode(signature))
    })
}

/// A key or a token with one character changed, which in a token is the signature's.
pub(crate) fn altered(credential: &str) -> String {
    let (start, end) = credential.split_at(credential.len() - 10);
    format!("{start}{}{}", if end.starts_with('A') { 'B' } else { 'A' }, &end[1..])
}
