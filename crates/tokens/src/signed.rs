//! A JWT taken apart. Nothing in it is believed yet.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::algorithm::{self, Algorithm};
use crate::claims::Claims;
use crate::key::Key;
use crate::{MALFORMED, Reason};

pub(crate) const WRONG_ALGORITHM: Reason = "the token's algorithm is not accepted";

/// Keys that a token carries or points to (`jwk`, `jku`, `x5u`, `x5c`) are never read.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
    typ: Option<serde_json::Value>,
    crit: Option<IgnoredAny>,
}

pub(crate) struct Signed<'a> {
    pub(crate) token: &'a str,
    header: Header,
    message: &'a str,
    payload: &'a str,
    signature: &'a str,
}

impl<'a> Signed<'a> {
    /// `None` unless it has three parts, of which the first is a JOSE header.
    pub(crate) fn parse(token: &'a str) -> Option<Self> {
        let (message, signature) = token.rsplit_once('.')?;
        let (header, payload) = message.split_once('.').filter(|(_, payload)| !payload.contains('.'))?;
        Some(Self { token, header: decode(header)?, message, payload, signature })
    }

    pub(crate) fn key_id(&self) -> Option<&str> {
        self.header.kid.as_deref()
    }

    pub(crate) fn header_type(&self) -> Option<&str> {
        self.header.typ.as_ref()?.as_str()
    }

    pub(crate) fn algorithm(&self) -> Result<Algorithm, Reason> {
        if self.header.crit.is_some() {
            return Err("the token needs an extension that is not supported");
        }
        algorithm::named(&self.header.alg).ok_or(WRONG_ALGORITHM)
    }

    pub(crate) fn is_signed_by(&self, key: &Key, algorithm: Algorithm) -> bool {
        algorithm::verifies(algorithm, &key.material, self.message.as_bytes(), self.signature)
    }

    pub(crate) fn claims(&self) -> Result<Claims, Reason> {
        decode(self.payload).ok_or(MALFORMED)
    }
}

fn decode<T: DeserializeOwned>(part: &str) -> Option<T> {
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(part).ok()?).ok()
}
