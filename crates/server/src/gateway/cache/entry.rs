//! A stored response, and the answers that are made from it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::header::{
    AGE, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LANGUAGE, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
    DATE, EXPIRES,
};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tokio::time::Instant;

use super::body::{CachedBody, StoredBody};
use super::budget::{ClientId, Share};
use super::fields::{date, is_unmodified};
use super::key::{Digest, variant};
use super::targeted::{CDN_CACHE_CONTROL, SURROGATE_CONTROL};
use super::terms::Terms;

/// `Age`, `Cache-Status` and the rate headers.
const ROOM_FOR_MORE_HEADERS: usize = 9;
/// A header's place in its table and the allocations behind it, beyond its text.
const HEADER_OVERHEAD: usize = 256;

/// All of an entry that is known before its body has come.
#[derive(Debug)]
pub(super) struct Description {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub(super) terms: Terms,
    pub(super) variant: Digest,
    pub(super) received: Instant,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub(super) about: Description,
    pub(super) body: Arc<StoredBody>,
    /// The number of the fetch that brought it. A later fetch has a higher one.
    pub(super) fetch: u64,
    /// The client whose request brought it, once it is stored.
    pub(super) client: Option<ClientId>,
    /// A write may have changed it, so it is good only as a fallback until it is revalidated.
    is_doubted: AtomicBool,
    _share: Share,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Freshness {
    Fresh,
    /// Stale, but good to serve while it is fetched again.
    Refreshable,
    Stale,
}

impl Description {
    pub(super) fn new(status: StatusCode, response: &HeaderMap, terms: Terms, request: &HeaderMap) -> Self {
        let mut headers = HeaderMap::with_capacity(response.keys_len() + 2);
        for (name, value) in response.iter().filter(|(name, _)| !is_for_one_answer(name.as_str())) {
            // A copy, because a slice would keep its whole read buffer alive.
            if let Ok(copy) = HeaderValue::from_bytes(value.as_bytes()) {
                headers.append(name, copy);
            }
        }
        if !headers.contains_key(DATE) {
            headers.extend(date(jiff::Timestamp::now()).map(|now| (DATE, now)));
        }
        Self { status, headers, variant: variant(&terms.vary, request), terms, received: Instant::now() }
    }

    pub(super) fn text_size(&self) -> usize {
        self.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum()
    }

    pub(super) fn weight(&self) -> usize {
        let fields = self.headers.len() + self.terms.vary.len() + 1;
        size_of::<Entry>() + self.text_size() + fields * HEADER_OVERHEAD
    }
}

/// The upstream's own rate headers count too: they tell of one caller at one moment.
fn is_for_one_answer(name: &str) -> bool {
    matches!(name, "set-cookie" | "set-cookie2" | "authentication-info" | "age" | "content-length")
        || ["ratelimit", "x-ratelimit", "x-rate-limit"].iter().any(|prefix| name.starts_with(prefix))
}

impl Entry {
    pub(super) fn new(mut about: Description, body: Arc<StoredBody>, fetch: u64, share: Share) -> Self {
        if about.status != StatusCode::NO_CONTENT {
            about.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        Self { about, body, fetch, client: None, is_doubted: AtomicBool::new(false), _share: share }
    }

    pub(super) fn is_open_to(&self, has_credentials: bool) -> bool {
        self.about.terms.is_public || !has_credentials
    }

    pub(super) fn is_selected_by(&self, request: &HeaderMap) -> bool {
        variant(&self.about.terms.vary, request) == self.about.variant
    }

    pub(super) fn doubt(&self) {
        self.is_doubted.store(true, Relaxed);
    }

    pub(super) fn age(&self, now: Instant) -> Duration {
        self.about.terms.first_age + now.saturating_duration_since(self.about.received)
    }

    /// `refresh_age` is the age from which the client wants it checked.
    pub(super) fn freshness(&self, now: Instant, refresh_age: Option<Duration>) -> Freshness {
        match self.age(now) {
            age if self.is_doubted.load(Relaxed) || refresh_age.is_some_and(|most| age >= most) => {
                Freshness::Stale
            }
            age if age < self.about.terms.fresh_until => Freshness::Fresh,
            age if age < self.about.terms.refreshable_until => Freshness::Refreshable,
            _ => Freshness::Stale,
        }
    }

    pub(super) fn can_replace_error(&self, now: Instant) -> bool {
        self.age(now) < self.about.terms.fallback_until
    }

    /// The whole response, or 304 if the client has it. For HEAD, the connection leaves the body out.
    pub(super) fn respond(&self, request: &HeaderMap, now: Instant) -> Response<CachedBody> {
        let Description { status, headers: stored, .. } = &self.about;
        let mut headers = HeaderMap::with_capacity(stored.keys_len() + ROOM_FOR_MORE_HEADERS);
        for (name, value) in stored {
            headers.append(name, value.clone());
        }
        headers.insert(AGE, self.age(now).as_secs().into());
        let mut response = Response::new(self.body.read_from(0));
        (*response.status_mut(), *response.headers_mut()) = (*status, headers);
        shorten_if_unmodified(&mut response, request, CachedBody::default);
        response
    }

    /// Its headers as a 304 updates them. With `only_times`, nothing that may be about one caller is taken.
    pub(super) fn updated_headers(&self, update: &HeaderMap, only_times: bool) -> HeaderMap {
        let is_taken = |name: &&HeaderName| match only_times {
            true => [CACHE_CONTROL, CDN_CACHE_CONTROL, SURROGATE_CONTROL, EXPIRES, DATE, AGE].contains(name),
            false => ![CONTENT_LENGTH, CONTENT_ENCODING, CONTENT_RANGE].contains(name),
        };
        let mut headers = self.about.headers.clone();
        headers.remove(DATE);
        for name in update.keys().filter(is_taken) {
            headers.remove(name);
            headers.extend(update.get_all(name).iter().map(|value| (name.clone(), value.clone())));
        }
        headers
    }
}

/// Turns a success into a 304 if the request's conditions call for one.
pub(super) fn shorten_if_unmodified<B>(response: &mut Response<B>, request: &HeaderMap, empty: fn() -> B) {
    if response.status().is_success() && is_unmodified(request, response.headers()) {
        (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, empty());
        response.extensions_mut().clear();
        for name in [CONTENT_LENGTH, CONTENT_TYPE, CONTENT_ENCODING, CONTENT_LANGUAGE] {
            response.headers_mut().remove(name);
        }
    }
}
