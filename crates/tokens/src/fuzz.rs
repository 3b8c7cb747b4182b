//! Fuzz targets for tokens and their claims.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey};
use tidegate::{Policy, VirtualClock};
use tidegate_testbed::fuzz_text;

use crate::{Known, Verifier};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

#[test]
fn jwt_claims() {
    let policy = format!("identity: {{jwt: {{secret: '{SECRET}', audience: api}}}}");
    let policy = Policy::from_yaml(&policy).unwrap();
    let verifier = Verifier::with_clock(&policy, None, &VirtualClock::new()).unwrap().unwrap();
    let seeds = [
        r#"{"alg":"HS256"}|{"exp":9e9,"nbf":-1,"aud":["api"],"sub":7,"scope":"a b","org":{"id":[true,null]}}"#,
        r#"{"alg":"HS256","kid":"k"}|{"exp":1e300,"aud":"api","account":"a\u0041","plan":["x","y"]}"#,
    ];
    fuzz_text(&seeds, |text| {
        assert!(!matches!(verifier.known(text.as_bytes()), Known::Valid(_)));
        let message = Vec::from_iter(text.split('|').map(|part| URL_SAFE_NO_PAD.encode(part))).join(".");
        let verdict = |secret: &str| {
            let key = EncodingKey::from_secret(secret.as_bytes()).unwrap();
            let signature = jsonwebtoken::crypto::sign(message.as_bytes(), &key, Algorithm::HS256).unwrap();
            verifier.known(format!("{message}.{signature}").as_bytes())
        };
        if let Known::Valid(who) = verdict(SECRET) {
            // They go to the upstream in headers.
            let names = [&who.user, &who.app, &who.account, &who.plan].into_iter().flatten();
            assert!(
                names.chain(&who.scopes).all(|name| !name.is_empty() && !name.contains(char::is_control))
            );
        }
        assert!(!matches!(verdict(&SECRET.to_uppercase()), Known::Valid(_)));
    });
}
