//! Finding the key and the token in a request.

use std::borrow::Cow;

use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use subtle::ConstantTimeEq;
use tidegate::policy::file::PolicyFile;

const KEY_PREFIX: &str = "tg_";
pub(super) const SEVERAL: &str = "The request has more than one credential of a kind.";

/// Where a policy looks for credentials.
#[derive(Debug)]
pub(super) struct Places {
    key_header: Option<HeaderName>,
    key_parameter: Option<String>,
    takes_tokens: bool,
}

/// What a request came with. None of it has been checked.
#[derive(Default)]
pub(super) struct Credentials<'a> {
    pub(super) key: Option<Cow<'a, [u8]>>,
    pub(super) bearer: Option<&'a [u8]>,
}

impl Places {
    /// `None` if the policy verifies nothing, so that credentials are the upstream's business.
    pub(super) fn of(file: &PolicyFile) -> Option<Self> {
        let key_parameter = file.identity.api_key.as_ref().and_then(|key| key.query.as_deref().cloned());
        let places = Self { key_header: file.key_header(), key_parameter, takes_tokens: file.takes_tokens() };
        (places.key_header.is_some() || places.takes_tokens).then_some(places)
    }

    /// Two different values are refused, since the upstream might go by the one that was not verified.
    pub(super) fn find<'a>(
        &self,
        headers: &'a HeaderMap,
        query: &'a str,
    ) -> Result<Credentials<'a>, &'static str> {
        let own_header = self.key_header.iter().filter(|header| **header != AUTHORIZATION);
        let in_header = own_header.flat_map(|name| headers.get_all(name)).map(|key| key.as_bytes().into());
        let in_query = self.key_parameter.iter().flat_map(|wanted| {
            let pairs = form_urlencoded::parse(query.as_bytes()).filter(move |(name, _)| name == wanted);
            pairs.map(|(_, key)| Cow::Owned(key.into_owned().into_bytes()))
        });
        let key = only(in_header.chain(in_query).filter(|key: &Cow<[u8]>| !key.is_empty()))?;

        let bearers = headers.get_all(AUTHORIZATION).into_iter().filter_map(bearer);
        let bearer = only(bearers.filter(|bearer| self.takes_tokens || self.may_be_key(bearer)))?;
        Ok(Credentials { key, bearer })
    }

    /// Clients put a key after `Bearer` out of habit, and a generated one can be told from a token.
    pub(super) fn may_be_key(&self, bearer: &[u8]) -> bool {
        (self.key_header.as_ref())
            .is_some_and(|header| header == AUTHORIZATION || bearer.starts_with(KEY_PREFIX.as_bytes()))
    }
}

fn bearer(value: &HeaderValue) -> Option<&[u8]> {
    let (scheme, rest) = value.as_bytes().split_at_checked("bearer".len())?;
    (scheme.eq_ignore_ascii_case(b"bearer") && rest.first()?.is_ascii_whitespace()).then(|| rest.trim_ascii())
}

/// Whether an `Authorization` header has a key that was generated here.
pub(crate) fn bears_key(authorization: &HeaderValue) -> bool {
    bearer(authorization).is_some_and(|sent| sent.starts_with(KEY_PREFIX.as_bytes()))
}

/// Whether an `Authorization` header has this token. The time taken tells nothing of how near it came.
pub(crate) fn bears(authorization: &HeaderValue, token: &[u8]) -> bool {
    bearer(authorization).is_some_and(|sent| sent.ct_eq(token).into())
}

fn only<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Result<Option<T>, &'static str> {
    let Some(first) = values.next() else { return Ok(None) };
    if values.all(|other| other == first) { Ok(Some(first)) } else { Err(SEVERAL) }
}
