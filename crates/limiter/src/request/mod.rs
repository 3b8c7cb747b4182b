//! A borrowed view of a request, and what a policy makes of it.

mod address;
mod body;
mod content_type;
mod facts;
mod geo;
mod inspection;
mod locator;
mod path;

use std::borrow::Cow;
use std::net::IpAddr;

use http::HeaderMap;
use http::request::Parts;
use unicode_normalization::UnicodeNormalization;

pub use self::address::parse_entry as parse_address;
pub(crate) use self::body::BodyState;
pub(crate) use self::content_type::ContentType;
pub(crate) use self::facts::Facts;
pub use self::facts::host_name;
#[cfg(feature = "tower")]
pub use self::inspection::BufferedBody;
pub use self::inspection::{BodyInspector, Inspection};
pub(crate) use self::inspection::{Field, InspectionFailure};
pub(crate) use self::locator::{Locator, Origin};
pub use self::path::path_readings;
pub(crate) use self::path::{Path, Segments};

/// What a [`Limiter`](crate::Limiter) is asked about.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub(crate) method: &'a str,
    pub(crate) authority: Option<&'a str>,
    pub(crate) path: &'a str,
    pub(crate) query: Option<&'a str>,
    pub(crate) headers: &'a HeaderMap,
    pub(crate) peer: Option<IpAddr>,
    pub(crate) identity: Option<&'a Identity>,
    /// Why the credential that it came with is wrong.
    pub(crate) rejection: Option<&'static str>,
    pub(crate) is_metered: bool,
    pub(crate) attributes: &'a [(&'a str, &'a str)],
    pub(crate) body: BodyState<'a>,
    /// Whether it has a body that no header declares, as HTTP/2 allows.
    pub(crate) has_undeclared_body: bool,
    pub(crate) sees_response: bool,
    pub(crate) cost: Option<u64>,
    pub(crate) delay: Delay,
    pub(crate) is_dry_run: bool,
}

/// What becomes of a request that a leaky bucket, or a token bucket's `wait`, would delay.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Delay {
    /// It takes a place in a line, and goes on after [`Decision::ready`](crate::Decision::ready).
    #[default]
    Hold,
    /// Its departure is booked for good, and the caller waits for [`Decision::delay`](crate::Decision::delay).
    Report,
    /// It is refused, and told when it would pass at once.
    Refuse,
}

impl<'a> Request<'a> {
    /// How many bytes are inspected of a body whose `Content-Length` is over `clients.max_inspected_body_bytes`.
    pub const BODY_PREFIX: usize = 16 * 1024;

    #[inline]
    pub fn new(parts: &'a Parts) -> Self {
        let authority = parts.uri.authority().map(http::uri::Authority::as_str);
        Self {
            authority,
            path: parts.uri.path(),
            query: parts.uri.query(),
            ..Self::of(parts.method.as_str(), "", &parts.headers)
        }
    }

    /// `target` is a path with its query. An empty method or target is an unknown one.
    #[inline]
    pub fn of(method: &'a str, target: &'a str, headers: &'a HeaderMap) -> Self {
        let target = target.split_once('#').map_or(target, |(before, _)| before);
        let (path, query) =
            target.split_once('?').map_or((target, None), |(path, query)| (path, Some(query)));
        Self {
            method,
            authority: None,
            path,
            query,
            headers,
            peer: None,
            identity: None,
            rejection: None,
            is_metered: false,
            attributes: &[],
            body: BodyState::Absent,
            has_undeclared_body: false,
            sees_response: true,
            cost: None,
            delay: Delay::Hold,
            is_dry_run: false,
        }
    }

    /// The address at the other end of the connection. If the policy trusts it, the client's is read from the headers.
    #[inline]
    pub fn peer(self, peer: impl Into<Option<IpAddr>>) -> Self {
        Self { peer: peer.into().map(|peer| peer.to_canonical()), ..self }
    }

    /// Who the caller has been verified to be.
    pub fn identity(self, identity: impl Into<Option<&'a Identity>>) -> Self {
        Self { identity: identity.into(), ..self }
    }

    /// Says that it came with a wrong credential. The client is told `reason`, which is plain ASCII with no quotes.
    pub fn rejected(self, reason: &'static str) -> Self {
        Self { identity: None, rejection: Some(reason), ..self }
    }

    /// Leaves its quotas to the caller's own ledger, through `Planned`.
    /// Otherwise a quota is a calendar window in the store, with no credits or bills.
    #[doc(hidden)]
    pub fn metered(self) -> Self {
        Self { is_metered: true, ..self }
    }

    /// The values of `attr:NAME`.
    pub fn attributes(self, attributes: &'a [(&'a str, &'a str)]) -> Self {
        Self { attributes, ..self }
    }

    /// The body, where [`Policy::needs_body`](crate::Policy::needs_body) asks for it. If `is_whole` is false, the rest
    /// may contain any field or method override, unless `start` rules that out.
    pub fn body(self, start: &'a [u8], is_whole: bool) -> Self {
        Self { body: BodyState::Bytes(start, is_whole), ..self }
    }

    /// The result of the inspector from [`Policy::new_body_inspector`](crate::Policy::new_body_inspector), in place of
    /// [`body`](Self::body).
    pub fn inspected_body(self, inspection: &'a Inspection) -> Self {
        Self { body: BodyState::Inspected(inspection), ..self }
    }

    /// A dry run of everything that needs no body, for [`Limiter::reject_before_body`](crate::Limiter::reject_before_body).
    pub fn before_body(self) -> Self {
        Self { body: BodyState::Pending, is_dry_run: true, ..self }
    }

    /// For a caller that cannot read the body that the upstream will get. A `POST` whose `Content-Type` allows a
    /// method override then needs the permissions of every method.
    pub fn unavailable_body(self) -> Self {
        Self { body: BodyState::Unavailable, ..self }
    }

    /// Records whether a body follows the head, which in HTTP/2 no header has to declare. A preflight has none.
    #[cfg(feature = "tower")]
    #[inline]
    pub fn body_framing(self, version: http::Version, body: &impl http_body::Body) -> Self {
        let has_undeclared_body =
            version >= http::Version::HTTP_2 && !body.is_end_stream() && body.size_hint().exact() != Some(0);
        Self { has_undeclared_body, ..self }
    }

    #[inline]
    pub(crate) fn is_post(&self) -> bool {
        self.method.eq_ignore_ascii_case("POST")
    }

    /// For a caller that will not see the response. Estimates stand as the costs, every status counts,
    /// `concurrent` limits do not apply, and the decision is never [open](crate::Decision::is_open).
    pub fn without_response(self) -> Self {
        Self { sees_response: false, ..self }
    }

    /// The units to spend, in place of the route's cost.
    pub fn cost(self, cost: u64) -> Self {
        Self { cost: Some(cost), ..self }
    }

    pub fn headers(&self) -> &'a HeaderMap {
        self.headers
    }

    /// Without its `?`.
    pub fn query(&self) -> &'a str {
        self.query.unwrap_or_default()
    }

    /// For a caller that cannot keep the decision while its request waits.
    pub fn on_delay(self, delay: Delay) -> Self {
        Self { delay, ..self }
    }

    /// Says what would be decided, and spends, holds and counts nothing. Remainders are those before the request.
    pub fn dry_run(self, is_dry_run: bool) -> Self {
        Self { is_dry_run, ..self }
    }
}

/// Leaves out the headers and the query, which may hold credentials.
impl std::fmt::Debug for Request<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Request")
            .field("method", &self.method)
            .field("path", &self.path)
            .finish_non_exhaustive()
    }
}

/// A caller whose credential has been checked. It gives `account`, `api_key`, `user`, `app`, `plan`
/// and `claim:NAME` their values, and makes `authenticated` true.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    pub account: Option<String>,
    /// The key's identifier, never the key.
    pub api_key: Option<String>,
    pub user: Option<String>,
    pub app: Option<String>,
    pub plan: Option<String>,
    /// What the credential grants. The plan's `scopes`, if it has any, are the most that count.
    pub scopes: Vec<String>,
    /// It grants whatever its plan does, as a key that was not narrowed.
    pub has_plans_scopes: bool,
    pub claims: Vec<(String, String)>,
}

/// The text in lower case if `fold` is set.
#[inline]
pub(crate) fn folded(text: &[u8], fold: bool) -> smallvec::SmallVec<u8, 64> {
    let mut copy = smallvec::SmallVec::from(text);
    if fold {
        copy.make_ascii_lowercase();
    }
    copy
}

/// The same for all the spellings of a name that differ in letter case or in Unicode's compatible forms.
pub(crate) fn caseless(text: &str) -> impl Iterator<Item = char> {
    // Only the way through upper case joins `ß` with `ss`, and `ς` with `σ`.
    let letters = text.nfkd().flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    letters.flat_map(char::to_lowercase).nfkc()
}

pub(crate) fn is_same_folded(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() { a.eq_ignore_ascii_case(b) } else { caseless(a).eq(caseless(b)) }
}

/// The values that a request has for one attribute. Nearly always there is one, or none.
pub(crate) type Values<'a> = smallvec::SmallVec<Cow<'a, [u8]>, 2>;
