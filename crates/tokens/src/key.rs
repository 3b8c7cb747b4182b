//! Verification keys, each tied to the algorithms that it is for.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

use crate::algorithm::{self, Algorithm, HMAC, RSA};
use crate::cache::{Digest, digest};

/// In bytes: 2,048 bits.
const SHORTEST_MODULUS: usize = 256;
const SHORTEST_SECRET: usize = 32;

#[derive(Clone)]
pub(crate) struct Key {
    pub(crate) id: Option<String>,
    pub(crate) algorithms: Vec<Algorithm>,
    pub(crate) material: DecodingKey,
    /// Tells whether the key that verified a cached token is still in the set.
    pub(crate) fingerprint: Digest,
}

impl Key {
    fn unnamed(material: DecodingKey, algorithms: &[Algorithm], source: &[u8]) -> Self {
        Self { id: None, algorithms: algorithms.to_vec(), material, fingerprint: digest(source) }
    }

    pub(crate) fn from_secret(secret: &[u8]) -> Result<Self, &'static str> {
        if secret.starts_with(b"-----BEGIN") {
            return Err("this is a key in PEM form, not a secret; put it in a file and name that in `key`");
        }
        (DecodingKey::from_secret(secret).ok())
            .filter(|_| secret.len() >= SHORTEST_SECRET)
            .map(|material| Self::unnamed(material, &HMAC, secret))
            .ok_or("a secret under 32 bytes can be guessed from any token; use a longer one")
    }

    pub(crate) fn from_pem(pem: &[u8]) -> Result<Self, &'static str> {
        const EXPECTED: &str =
            "expected a public key in PEM form: RSA of at least 2,048 bits, P-256, P-384, P-521 or Ed25519";
        if String::from_utf8_lossy(pem).contains("PRIVATE KEY-----") {
            return Err("this is a private key; give its public half, from `openssl pkey -pubout`");
        }
        let material = DecodingKey::from_rsa_pem(pem)
            .or_else(|_| DecodingKey::from_ec_pem(pem))
            .or_else(|_| DecodingKey::from_ed_pem(pem))
            .map_err(|_| EXPECTED)?;
        let algorithms = match (material.family(), material.try_get_as_bytes().map_or(0, <[u8]>::len)) {
            (AlgorithmFamily::Rsa, SHORTEST_MODULUS..) => &RSA[..],
            (AlgorithmFamily::Ec, 65) => &[Algorithm::Es256],
            (AlgorithmFamily::Ec, 97) => &[Algorithm::Es384],
            (AlgorithmFamily::Ec, 133) => &[Algorithm::Es512],
            (AlgorithmFamily::Ed, 32) => &[Algorithm::EdDsa],
            _ => return Err(EXPECTED),
        };
        Ok(Self::unnamed(material, algorithms, pem))
    }

    /// The keys of a JWKS that can verify a signature. A secret in one is public, so it is skipped too.
    pub(crate) fn from_set(json: &[u8]) -> Result<Vec<Self>, &'static str> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let set: Set =
            serde_json::from_slice(json).map_err(|_| "expected a JWKS: JSON with a list of `keys`")?;
        Ok(set.keys.iter().filter_map(Self::from_jwk).collect())
    }

    fn from_jwk(jwk: &Value) -> Option<Self> {
        let text = |name: &str| jwk[name].as_str();
        let verifies = jwk["key_ops"].as_array().is_none_or(|uses| uses.iter().any(|one| one == "verify"));
        if !verifies || text("use").is_some_and(|purpose| purpose != "sig") {
            return None;
        }
        // Providers differ on padding and on leading zeros.
        let bytes = |name: &str| URL_SAFE_NO_PAD.decode(text(name)?.trim_end_matches('=')).ok();
        let number =
            |name: &str| Some(bytes(name)?.into_iter().skip_while(|byte| *byte == 0).collect::<Vec<_>>());
        let point = |width: usize| {
            let padded = |digits: Vec<u8>| Some([vec![0; width.checked_sub(digits.len())?], digits].concat());
            Some(DecodingKey::from_ec_der(&[vec![4], padded(number("x")?)?, padded(number("y")?)?].concat()))
        };
        let (material, algorithms) = match (text("kty")?, text("crv")) {
            ("RSA", _) => {
                let modulus = number("n").filter(|modulus| modulus.len() >= SHORTEST_MODULUS)?;
                (DecodingKey::from_rsa_raw_components(&modulus, &number("e")?), &RSA[..])
            }
            ("EC", Some("P-256")) => (point(32)?, &[Algorithm::Es256][..]),
            ("EC", Some("P-384")) => (point(48)?, &[Algorithm::Es384][..]),
            ("EC", Some("P-521")) => (point(66)?, &[Algorithm::Es512][..]),
            ("OKP", Some("Ed25519")) => {
                (DecodingKey::from_ed_der(&bytes("x").filter(|x| x.len() == 32)?), &[Algorithm::EdDsa][..])
            }
            _ => return None,
        };
        let mut key = Self::unnamed(material, algorithms, jwk.to_string().as_bytes());
        key.id = text("kid").map(str::to_owned);
        if let Some(only) = text("alg") {
            key.algorithms = vec![algorithm::named(only).filter(|only| algorithms.contains(only))?];
        }
        Some(key)
    }
}
