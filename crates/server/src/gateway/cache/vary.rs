//! The request headers that select one of a URL's stored responses.

use std::ops::Deref;

use http::header::{ACCEPT_ENCODING, ACCEPT_LANGUAGE, CONTENT_ENCODING, CONTENT_LANGUAGE, VARY};
use http::{HeaderMap, HeaderName};

use super::fields::members;

const MAX_VARY_NAMES: usize = 32;

/// Dereferences to the header names that the response varies on.
#[derive(Debug, PartialEq)]
pub(super) struct Vary {
    names: Box<[HeaderName]>,
    /// Whether every request header that is not [harmless](is_harmless) also selects the response.
    pub(super) includes_unknown_headers: bool,
}

impl Vary {
    /// `None` for `Vary: *`, an invalid name, or more than [`MAX_VARY_NAMES`] names.
    pub(super) fn new(response: &HeaderMap, includes_unknown_headers: bool) -> Option<Self> {
        let parse_name = |member: &[u8]| HeaderName::from_bytes(member).ok().filter(|_| member != b"*");
        let mut names = members(response, VARY).map(parse_name).collect::<Option<Vec<_>>>()?;
        // Servers often omit this from `Vary`, and a client cannot decode a coding that it did not accept.
        names.extend(response.contains_key(CONTENT_ENCODING).then_some(ACCEPT_ENCODING));
        // An upstream that is not written for shared caches has no reason to declare its negotiation.
        if includes_unknown_headers && response.contains_key(CONTENT_LANGUAGE) {
            names.push(ACCEPT_LANGUAGE);
        }
        names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        names.dedup();
        (names.len() <= MAX_VARY_NAMES).then(|| Self { names: names.into(), includes_unknown_headers })
    }
}

impl Deref for Vary {
    type Target = [HeaderName];

    fn deref(&self) -> &[HeaderName] {
        &self.names
    }
}

/// Whether a request header is known not to authenticate a client or to select a tenant.
pub(super) fn is_harmless(name: &str) -> bool {
    const PREFIXES: [&str; 4] = ["sec-ch-", "sec-fetch-", "x-b3-", "x-datadog-"];
    matches!(
        name,
        // Content negotiation, and what browsers add to any request.
        "accept" | "accept-charset" | "accept-encoding" | "accept-language" | "dnt" | "priority" | "purpose"
            | "referer" | "sec-gpc" | "sec-purpose" | "upgrade-insecure-requests" | "user-agent"
            // Caching and validation.
            | "cache-control" | "if-modified-since" | "if-none-match" | "if-range" | "pragma"
            // Framing and routing. The host is in the cache key.
            | "cdn-loop" | "content-length" | "content-type" | "host" | "te" | "via"
            | "x-envoy-attempt-count" | "x-envoy-expected-rq-timeout-ms"
            // Tracing.
            | "b3" | "cf-ray" | "newrelic" | "request-id" | "sentry-trace" | "traceparent" | "tracestate"
            | "uber-trace-id" | "x-amz-cf-id" | "x-amzn-trace-id" | "x-azure-ref" | "x-cloud-trace-context"
            | "x-correlation-id" | "x-ms-client-request-id" | "x-request-id" | "x-request-start" | "x-varnish"
    ) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
