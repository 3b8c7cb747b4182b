//! Verifying JWTs.

mod settings;

use std::sync::Arc;
use std::time::Duration;

use tidegate::policy::file::Jwt;
use tidegate::{Identity, Policy, PolicyError};

use self::settings::Keys;
pub(crate) use self::settings::jwks_file;
use crate::algorithm::Algorithm;
use crate::cache::{Digest, ValidTokens, digest};
use crate::claims::{self, Claims, DEFAULT_LEEWAY, EXPIRED};
use crate::clock::{Clock, Time};
use crate::key::Key;
use crate::key_set::Held;
use crate::signed::{Signed, WRONG_ALGORITHM};
use crate::subject::SubjectNamespace;
use crate::{Answer, Known, Reason, given, token_type};

const WRONG_SIGNATURE: Reason = "the token's signature is wrong";
/// Bounds the work for a token that names no key.
const MOST_KEYS_TRIED: usize = 8;
const DEFAULT_MAX_STALE: Duration = Duration::from_hours(24);

pub(crate) struct JwtVerifier {
    written: Jwt,
    namespace: SubjectNamespace,
    keys: Keys,
    pinned: Vec<Algorithm>,
    clock: Clock,
    /// With the fingerprint of the key that signed each.
    valid: ValidTokens<Digest>,
}

impl JwtVerifier {
    pub(crate) fn new(
        policy: &Policy,
        written: &Jwt,
        previous: Option<&Arc<Self>>,
        clock: &Clock,
    ) -> Result<Arc<Self>, PolicyError> {
        claims::check_audience_settings(policy, &written.audience, written.any_audience)?;
        let keys = Keys::new(policy, written, previous.map(|old| &old.keys), clock)?;
        let (pinned, namespace) =
            (settings::pinned(policy, written, &keys)?, SubjectNamespace::from_policy(policy));
        settings::check_issuer(policy, written)?;
        if let Some(same) =
            previous.filter(|old| old.written == *written && old.keys == keys && old.namespace == namespace)
        {
            return Ok(Arc::clone(same));
        }
        Ok(Arc::new(Self {
            pinned,
            namespace,
            keys,
            written: written.clone(),
            clock: clock.clone(),
            valid: ValidTokens::new(given(written.cache_size)),
        }))
    }

    pub(crate) fn cached(&self, token: &[u8]) -> Option<Arc<Identity>> {
        let now = self.clock.now();
        let (identity, signer) = self.valid.get(digest(token), now)?;
        match &self.keys {
            Keys::Fixed(_) => Some(identity),
            Keys::Fetched(set) => {
                let held = set.current(now)?;
                self.get_valid_keys(&held, now)
                    .iter()
                    .any(|key| key.fingerprint == signer)
                    .then_some(identity)
            }
        }
    }

    fn get_valid_keys<'a>(&self, held: &'a Held, now: Time) -> &'a [Key] {
        held.get_valid_keys(now, given(self.written.max_stale).unwrap_or(DEFAULT_MAX_STALE))
    }

    /// Unchecked if newer keys might verify it.
    pub(crate) fn verify(&self, signed: &Signed) -> Known {
        match &self.keys {
            Keys::Fixed(keys) => match self.verify_with(signed, keys) {
                Known::Unchecked => Known::Invalid(WRONG_SIGNATURE),
                known => known,
            },
            Keys::Fetched(set) => {
                let now = self.clock.now();
                let held = set.current(now);
                self.verify_with(signed, held.as_ref().map_or(&[], |held| self.get_valid_keys(held, now)))
            }
        }
    }

    pub(crate) async fn ask(&self, signed: &Signed<'_>) -> Answer {
        let mut known = self.verify(signed);
        let mut is_failing = false;
        if let Keys::Fetched(set) = &self.keys {
            // A fetch that was already under way may predate the token's key, which calls for one more.
            let mut fetches_left = 2;
            while matches!(known, Known::Unchecked) && fetches_left > 0 {
                let fetch = set.fetch();
                let is_joined = fetch.as_ref().is_some_and(|fetch| fetch.is_joined);
                if let Some(fetch) = fetch
                    && fetch.result().await.is_none()
                {
                    return Answer::Unavailable;
                }
                let held = set.held();
                let keys = self.get_valid_keys(&held, self.clock.now());
                (known, is_failing) = (self.verify_with(signed, keys), held.is_failing);
                fetches_left = if is_joined && !is_failing { fetches_left - 1 } else { 0 };
            }
        }
        match known {
            Known::Valid(identity) => Answer::Valid(identity),
            Known::Invalid(reason) => Answer::Invalid(reason),
            Known::Unchecked if is_failing => Answer::Unavailable,
            Known::Unchecked => Answer::Invalid("the token is not signed by a known key"),
        }
    }

    fn verify_with(&self, signed: &Signed, keys: &[Key]) -> Known {
        self.try_keys(signed, keys).unwrap_or_else(Known::Invalid)
    }

    fn try_keys(&self, signed: &Signed, keys: &[Key]) -> Result<Known, Reason> {
        let algorithm = signed.algorithm()?;
        if !self.keys.could_verify(algorithm) || !(self.pinned.is_empty() || self.pinned.contains(&algorithm))
        {
            return Err(WRONG_ALGORITHM);
        }
        // First, so that stale tokens and other APIs' cost neither a signature check nor a fetch.
        let claims = signed.claims()?;
        let until = self.check_claims(&claims, signed.header_type())?;

        let id = signed.key_id();
        let signer = (keys.iter())
            .filter(|key| id.is_none() || key.id.is_none() || key.id.as_deref() == id)
            .filter(|key| key.algorithms.contains(&algorithm))
            .take(MOST_KEYS_TRIED)
            .find(|key| signed.is_signed_by(key, algorithm));
        let Some(signer) = signer else {
            return match keys.iter().find(|key| id.is_some() && key.id.as_deref() == id) {
                Some(named) if named.algorithms.contains(&algorithm) => Err(WRONG_SIGNATURE),
                Some(_) => Err(WRONG_ALGORITHM),
                None => Ok(Known::Unchecked),
            };
        };
        let identity = claims::identity(&claims, &self.written.claims, &self.namespace)?;
        self.valid.insert(digest(signed.token.as_bytes()), &identity, until, signer.fingerprint);
        Ok(Known::Valid(identity))
    }

    /// Gives the time from which the token is refused.
    fn check_claims(&self, claims: &Claims, header_type: Option<&str>) -> Result<Time, Reason> {
        let Jwt { issuer, audience, any_audience, id_tokens, leeway, .. } = &self.written;
        let (now, leeway) = (self.clock.now(), given(*leeway).unwrap_or(DEFAULT_LEEWAY));
        let until =
            claims::expiry(claims, now, leeway)?.ok_or("the token has no expiry")?.saturating_add(leeway);
        if now >= until {
            return Err(EXPIRED);
        }
        token_type::check_jwt(claims, header_type, given(*id_tokens) == Some(true))?;
        claims::check_parties(claims, issuer, audience, *any_audience)?;
        Ok(until)
    }
}
