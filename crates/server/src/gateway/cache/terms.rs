//! Whether a response may be stored, for whom and for how long. This is worked out once, so that a hit only compares times.

use std::time::{Duration, SystemTime};

use http::header::{AGE, CACHE_CONTROL, CONTENT_TYPE, DATE, ETAG, EXPIRES, LAST_MODIFIED, SET_COOKIE};
use http::{HeaderMap, HeaderValue, Request, Response, StatusCode};
use http_cache_semantics::{CacheOptions, CachePolicy};

use super::fields::{LONGEST, directive, forbids_reuse, members, seconds};
use super::targeted::apply_targeted_directives;
use super::vary::Vary;

/// A route's times, for where the upstream gives none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Defaults {
    pub(super) lifetime: Duration,
    pub(super) while_revalidating: Duration,
    pub(super) if_error: Duration,
}

/// Each time is an age.
#[derive(Debug)]
pub(super) struct Terms {
    pub(super) first_age: Duration,
    /// Whether the lifetime is the upstream's own, and not the route's.
    pub(super) states_lifetime: bool,
    pub(super) fresh_until: Duration,
    pub(super) refreshable_until: Duration,
    pub(super) fallback_until: Duration,
    /// Otherwise it is only for callers with no credentials.
    pub(super) is_public: bool,
    pub(super) vary: Vary,
}

impl Terms {
    /// `None` if the response is for its own caller alone, or could never be used again.
    pub(super) fn of(
        status: StatusCode,
        headers: &HeaderMap,
        has_credentials: bool,
        defaults: Defaults,
    ) -> Option<Self> {
        let headers = &*apply_targeted_directives(headers);
        let has = |name| directive(headers, name).is_some();
        let is_public = has_public_directive(headers);
        let is_personal = has_credentials || headers.contains_key(SET_COOKIE);
        let withholds_fields = directive(headers, "no-cache").is_some_and(|fields| !fields.is_empty());
        if (is_personal && !is_public) || withholds_fields || status.is_server_error() || is_live(headers) {
            return None;
        }
        let stated = stated_lifetime(status, headers)?;
        let always_asks = forbids_reuse(headers);
        let states_lifetime = has("max-age") || has("s-maxage") || headers.contains_key(EXPIRES);
        // An error may be one client's doing, so only the upstream can say that it holds for all.
        let takes_defaults = matches!(status.as_u16(), 200 | 203 | 204 | 301 | 308);
        let fresh_until = match () {
            () if always_asks => Duration::ZERO,
            () if states_lifetime || !takes_defaults => stated.min(LONGEST),
            () => defaults.lifetime.min(LONGEST),
        };
        let stale_until = |name, default: Duration| match directive(headers, name) {
            _ if always_asks || has("must-revalidate") || has("proxy-revalidate") => fresh_until,
            Some(time) => fresh_until + seconds(time).unwrap_or_default(),
            // `s-maxage` implies `proxy-revalidate`, which only the upstream can lift.
            None if has("s-maxage") || !takes_defaults => fresh_until,
            None => fresh_until + default.min(LONGEST),
        };
        // Unless the upstream itself allows reuse, it may not know of this cache, and any header may be a credential.
        let is_declared_shareable = is_public
            || (states_lifetime && !fresh_until.is_zero())
            || (states_lifetime && stale_until("stale-while-revalidate", Duration::ZERO) > fresh_until);
        let terms = Self {
            first_age: members(headers, AGE).next().and_then(seconds).unwrap_or_default(),
            states_lifetime,
            fresh_until,
            refreshable_until: stale_until("stale-while-revalidate", defaults.while_revalidating),
            fallback_until: stale_until("stale-if-error", defaults.if_error),
            is_public,
            vary: Vary::new(headers, !is_declared_shareable)?,
        };
        let has_validator = headers.contains_key(ETAG) || headers.contains_key(LAST_MODIFIED);
        (has_validator || terms.is_reusable() || terms.first_age < terms.fallback_until).then_some(terms)
    }

    /// Whether it can ever answer a second request without the upstream being asked first.
    pub(super) fn is_reusable(&self) -> bool {
        self.first_age < self.refreshable_until
    }
}

pub(super) fn is_public(headers: &HeaderMap) -> bool {
    has_public_directive(&apply_targeted_directives(headers))
}

fn has_public_directive(headers: &HeaderMap) -> bool {
    directive(headers, "public").is_some() || directive(headers, "s-maxage").is_some()
}

/// A feed of events, which is not the same twice.
fn is_live(headers: &HeaderMap) -> bool {
    let kind =
        headers.get(CONTENT_TYPE).and_then(|value| value.as_bytes().split(|byte| *byte == b';').next());
    let live = [b"text/event-stream".as_slice(), b"multipart/x-mixed-replace"];
    kind.is_some_and(|kind| live.iter().any(|live| kind.trim_ascii().eq_ignore_ascii_case(live)))
}

/// What HTTP allows a shared cache, with no guess from `Last-Modified`. `None` if it forbids storing.
fn stated_lifetime(status: StatusCode, headers: &HeaderMap) -> Option<Duration> {
    let mut response = Response::new(());
    *response.status_mut() = status;
    for member in members(headers, CACHE_CONTROL) {
        // The library knows directives in lower case only, and takes `proxy-revalidate` to mean never fresh.
        let member = str::from_utf8(member).ok().filter(|text| text.is_ascii())?.to_ascii_lowercase();
        if member != "proxy-revalidate" {
            response.headers_mut().try_append(CACHE_CONTROL, HeaderValue::try_from(member).ok()?).ok()?;
        }
    }
    for name in [DATE, EXPIRES] {
        response.headers_mut().extend(headers.get(&name).map(|value| (name, value.clone())));
    }
    let options = CacheOptions { immutable_min_time_to_live: Duration::ZERO, ..CacheOptions::default() };
    let now = SystemTime::now();
    let policy = CachePolicy::new_options(&Request::new(()), &response, now, options);
    policy.is_storable().then(|| policy.time_to_live(now))
}
