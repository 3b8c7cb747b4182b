//! From `identity.jwt` to the keys and algorithms that it names.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate::policy::file::{Jwt, Place, Text};
use tidegate::{Policy, PolicyError};

use crate::algorithm::{Algorithm, HMAC};
use crate::clock::Clock;
use crate::endpoint::Endpoint;
use crate::given;
use crate::key::Key;
use crate::key_set::KeySet;
use crate::subject::accepts_any_issuer;

pub(super) enum Keys {
    Fixed(Vec<Key>),
    Fetched(Arc<KeySet>),
}

impl PartialEq for Keys {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Fixed(a), Self::Fixed(b)) => {
                a.iter().map(|key| key.fingerprint).eq(b.iter().map(|key| key.fingerprint))
            }
            (Self::Fetched(a), Self::Fetched(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

pub(crate) fn jwks_file(written: &Jwt) -> Option<Text<PathBuf>> {
    let jwks = written.jwks.as_ref().filter(|jwks| !jwks.contains("://"))?;
    Some(Text { value: PathBuf::from(&jwks.value), place: jwks.place })
}

impl Keys {
    pub(super) fn new(
        policy: &Policy,
        written: &Jwt,
        previous: Option<&Self>,
        clock: &Clock,
    ) -> Result<Self, PolicyError> {
        let fixed = |place: Place, keys: Result<Vec<Key>, &str>| match keys {
            Ok(keys) if keys.is_empty() => Err(policy.error_at(place, "this set has no usable public key")),
            Ok(keys) => Ok(Self::Fixed(keys)),
            Err(message) => Err(policy.error_at(place, message)),
        };
        match (&written.jwks, &written.key, &written.secret) {
            (Some(url), None, None) => match jwks_file(written) {
                Some(path) => fixed(path.place, Key::from_set(&policy.read_file(&path)?)),
                None => key_set(policy, written, url, previous, clock).map(Self::Fetched),
            },
            (None, Some(path), None) => {
                fixed(path.place, Key::from_pem(&policy.read_file(path)?).map(|key| vec![key]))
            }
            (None, None, Some(secret)) => {
                fixed(secret.place, Key::from_secret(secret.expose().as_bytes()).map(|key| vec![key]))
            }
            (_, key, secret) => {
                let extra = secret.iter().map(|text| text.place).chain(key.iter().map(|text| text.place));
                let near = written.issuer.iter().chain(written.audience.iter()).map(|text| text.place);
                let place = extra.chain(near).next().unwrap_or_default();
                Err(policy.error_at(place, "`identity.jwt` needs exactly one of `jwks`, `key` and `secret`"))
            }
        }
    }

    pub(super) fn could_verify(&self, algorithm: Algorithm) -> bool {
        match self {
            Self::Fixed(keys) => keys.iter().any(|key| key.algorithms.contains(&algorithm)),
            Self::Fetched(_) => !HMAC.contains(&algorithm),
        }
    }
}

fn key_set(
    policy: &Policy,
    written: &Jwt,
    url: &Text<String>,
    previous: Option<&Keys>,
    clock: &Clock,
) -> Result<Arc<KeySet>, PolicyError> {
    let endpoint = Endpoint::new(policy, url, written.ca.as_ref(), written.allow_http, written.timeout)?;
    if let Some(refresh) = written.refresh.filter(|refresh| refresh.as_secs() < 2) {
        return Err(policy.error_at(refresh.place, "this must be at least 2s"));
    }
    let refresh = given(written.refresh).unwrap_or(Duration::from_secs(300));
    match previous {
        Some(Keys::Fetched(old)) if old.endpoint == endpoint && old.refresh == refresh => Ok(Arc::clone(old)),
        _ => KeySet::new(endpoint, refresh, clock)
            .map(Arc::new)
            .map_err(|error| policy.error_at(url.place, error)),
    }
}

/// A provider can sign all its tenants' tokens with one key set, so the keys alone do not identify the issuer.
pub(super) fn check_issuer(policy: &Policy, settings: &Jwt) -> Result<(), PolicyError> {
    match (settings.issuer.iter().next(), accepts_any_issuer(settings), &settings.jwks) {
        (Some(issuer), true, _) => {
            Err(policy.error_at(issuer.place, "`any_issuer: true` contradicts `issuer`; remove one of them"))
        }
        (None, false, Some(jwks)) => Err(policy.error_at(
            jwks.place,
            "`jwks` requires `issuer`, since the provider's other tenants may sign with the same keys\n\
             set `issuer` to the `iss` claim of your tokens, or `any_issuer: true` to accept every issuer",
        )),
        _ => Ok(()),
    }
}

/// Empty if the policy leaves it to the keys.
pub(super) fn pinned(policy: &Policy, written: &Jwt, keys: &Keys) -> Result<Vec<Algorithm>, PolicyError> {
    const MISMATCH: &str = "the key is not for this algorithm; HS256, HS384 and HS512 go with `secret`, \
        and the others with a public key of their kind";
    let checked = |name: &Text<Algorithm>| {
        Some(name.value)
            .filter(|algorithm| keys.could_verify(*algorithm))
            .ok_or_else(|| policy.error_at(name.place, MISMATCH))
    };
    written.algorithms.iter().map(checked).collect()
}
