//! The signature algorithms of RFC 7518 and RFC 8037.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm as Known, DecodingKey};
pub(crate) use tidegate::policy::file::JwtAlgorithm as Algorithm;
use tidegate::policy::file::Scalar;

use self::Algorithm::*;

pub(crate) const RSA: [Algorithm; 6] = [Rs256, Rs384, Rs512, Ps256, Ps384, Ps512];
pub(crate) const HMAC: [Algorithm; 3] = [Hs256, Hs384, Hs512];

/// An `alg` matches in its exact spelling only.
pub(crate) fn named(name: &str) -> Option<Algorithm> {
    Algorithm::EXAMPLES.contains(&name).then(|| Algorithm::parse(name).ok())?
}

/// `signature` is in base64, as the token has it.
pub(crate) fn verifies(algorithm: Algorithm, key: &DecodingKey, message: &[u8], signature: &str) -> bool {
    let known = match algorithm {
        Rs256 => Known::RS256,
        Rs384 => Known::RS384,
        Rs512 => Known::RS512,
        Ps256 => Known::PS256,
        Ps384 => Known::PS384,
        Ps512 => Known::PS512,
        Es256 => Known::ES256,
        Es384 => Known::ES384,
        Es512 => return verifies_p521(key, message, signature).is_some(),
        EdDsa => Known::EdDSA,
        Hs256 => Known::HS256,
        Hs384 => Known::HS384,
        Hs512 => Known::HS512,
    };
    jsonwebtoken::crypto::verify(signature, message, key, known).unwrap_or(false)
}

/// `jsonwebtoken` reads such a key, but has no algorithm for it.
fn verifies_p521(key: &DecodingKey, message: &[u8], signature: &str) -> Option<()> {
    let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, key.try_get_as_bytes().ok()?);
    key.verify(message, &URL_SAFE_NO_PAD.decode(signature).ok()?).ok()
}
