//! Reading the header fields that caching depends on.

use std::time::Duration;

use http::header::{CACHE_CONTROL, ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED, PRAGMA};
use http::{HeaderMap, HeaderName, HeaderValue};
use jiff::Timestamp;
use jiff::fmt::rfc2822::{DateTimeParser, DateTimePrinter};

/// RFC 9111 lets a cache read any longer time as this.
pub(super) const LONGEST: Duration = Duration::from_secs(1 << 31);

/// The members of a list, over all of its lines.
pub(super) fn members(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter();
    let members = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    members.map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// The argument of a `Cache-Control` directive, which is empty if it has none.
pub(super) fn directive<'a>(headers: &'a HeaderMap, wanted: &str) -> Option<&'a [u8]> {
    members(headers, CACHE_CONTROL).find_map(|member| {
        let mut parts = member.splitn(2, |byte| *byte == b'=').map(<[u8]>::trim_ascii);
        parts.next()?.eq_ignore_ascii_case(wanted.as_bytes()).then(|| parts.next().unwrap_or_default())
    })
}

pub(super) fn seconds(text: &[u8]) -> Option<Duration> {
    let digits = str::from_utf8(text).ok()?.trim_matches('"');
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().map_or(LONGEST, Duration::from_secs).min(LONGEST))
}

/// Whether a message says `no-cache`, in either header.
pub(super) fn forbids_reuse(headers: &HeaderMap) -> bool {
    match headers.contains_key(CACHE_CONTROL) {
        true => directive(headers, "no-cache").is_some(),
        false => members(headers, PRAGMA).any(|member| member.eq_ignore_ascii_case(b"no-cache")),
    }
}

/// The age from which a client wants a stored response checked.
pub(super) fn refresh_age(request: &HeaderMap) -> Option<Duration> {
    if forbids_reuse(request) {
        Some(Duration::ZERO)
    } else {
        directive(request, "max-age").and_then(seconds)
    }
}

pub(super) fn date(time: Timestamp) -> Option<HeaderValue> {
    DateTimePrinter::new().timestamp_to_rfc9110_string(&time).ok()?.try_into().ok()
}

/// Weak comparison.
pub(super) fn is_same_tag(a: &[u8], b: &[u8]) -> bool {
    a.strip_prefix(b"W/").unwrap_or(a) == b.strip_prefix(b"W/").unwrap_or(b)
}

/// Whether a request's conditions show that its client already has a response.
pub(super) fn is_unmodified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(IF_NONE_MATCH) {
        let current = response.get(ETAG).map(HeaderValue::as_bytes);
        return members(request, IF_NONE_MATCH)
            .any(|tag| tag == b"*" || current.is_some_and(|current| is_same_tag(tag, current)));
    }
    let time = |value: &HeaderValue| DateTimeParser::new().parse_timestamp(value.as_bytes()).ok();
    let Some(since) = request.get(IF_MODIFIED_SINCE).and_then(time) else { return false };
    response.get(LAST_MODIFIED).and_then(time).is_some_and(|modified| modified <= since)
}
