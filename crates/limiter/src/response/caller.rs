//! What kind of client is asking.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS,
    AUTHORIZATION, CONTENT_TYPE, COOKIE, ORIGIN, VARY,
};
use http::request::Parts;
use http::{HeaderMap, HeaderValue};

use super::Style;

/// The little that has to be remembered of a request to answer it with a [`Problem`](crate::Problem).
#[derive(Clone, Debug, Default)]
pub struct Caller {
    browser: Option<Box<Browser>>,
    /// The content type to answer a gRPC client with.
    pub(super) grpc: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct Browser {
    origin: HeaderValue,
    may_use_credentials: bool,
}

impl Caller {
    pub fn of(parts: &Parts) -> Self {
        Self::new(&[], &parts.headers)
    }

    pub fn is_grpc(&self) -> bool {
        self.grpc.is_some()
    }

    pub(crate) fn without_grpc(&self) -> Self {
        Self { browser: self.browser.clone(), grpc: None }
    }

    #[inline]
    pub(crate) fn under(style: &Style, headers: &HeaderMap) -> Self {
        Self::new(&style.origins, headers)
    }

    #[inline]
    fn new(origins: &[String], headers: &HeaderMap) -> Self {
        let grpc = headers.get(CONTENT_TYPE).and_then(|value| {
            match value.as_bytes().strip_prefix(b"application/grpc")? {
                rest if rest.starts_with(b"-web") => Some("application/grpc-web+proto"),
                _ => Some("application/grpc"),
            }
        });
        Self { grpc, browser: headers.get(ORIGIN).and_then(|origin| Browser::new(origins, origin, headers)) }
    }

    /// Lets a page read an answer that Tidegate made.
    #[inline]
    pub fn allow(&self, headers: &mut HeaderMap) {
        let Some(browser) = &self.browser else { return };
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, browser.origin.clone());
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static(EXPOSED_IN_REFUSALS));
        headers.insert(VARY, HeaderValue::from_static("origin"));
        if browser.may_use_credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }

    /// Lets a page read the rate headers, if the upstream lets it read the answer.
    #[inline]
    pub(crate) fn expose(&self, style: &Style, headers: &mut HeaderMap) {
        if let Some(exposed) = style.exposed.as_ref().filter(|_| self.browser.is_some()) {
            headers.try_append(ACCESS_CONTROL_EXPOSE_HEADERS, exposed.clone()).ok();
        }
    }
}

const EXPOSED_IN_REFUSALS: &str = "retry-after, x-ratelimit-limit, x-ratelimit-remaining, x-ratelimit-reset, \
    ratelimit, ratelimit-policy, ratelimit-limit, ratelimit-remaining, ratelimit-reset, \
    x-should-retry, link, www-authenticate, grpc-status, grpc-message";

impl Browser {
    fn new(origins: &[String], origin: &HeaderValue, headers: &HeaderMap) -> Option<Box<Self>> {
        let is_listed =
            origins.iter().any(|listed| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes()));
        // Another site must not learn a visitor's usage through credentials that the browser adds by itself.
        let is_ambient = |value: &HeaderValue| {
            !value.as_bytes().get(..7).is_some_and(|scheme| scheme.eq_ignore_ascii_case(b"bearer "))
        };
        let has_ambient = headers.contains_key(COOKIE) || headers.get(AUTHORIZATION).is_some_and(is_ambient);
        let is_same_site =
            headers.get("sec-fetch-site").is_some_and(|site| site.as_bytes().starts_with(b"same-"));
        let may_use_credentials = is_listed || is_same_site || !has_ambient;
        (is_listed || origins.is_empty())
            .then(|| Box::new(Self { origin: origin.clone(), may_use_credentials }))
    }
}

impl From<&Caller> for Caller {
    fn from(caller: &Caller) -> Self {
        caller.clone()
    }
}
