//! Refusals and errors, as RFC 9457 problems or gRPC statuses.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LINK, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::headers::value;
use super::{Caller, Labels};
use crate::Attribute;

const QUOTA_EXCEEDED: &str = "https://iana.org/assignments/http-problem-types#quota-exceeded";
/// OpenAI's and Anthropic's SDKs obey it. Without it they retry every 429, and may sleep for all of `Retry-After`.
const SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
const MAX_AUTOMATIC_RETRY_WAIT: Duration = Duration::from_secs(60);

/// An answer that Tidegate makes itself.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    detail: Cow<'static, str>,
    body: Bytes,
    retry_after: Option<Duration>,
    link: Option<HeaderValue>,
}

/// How a refusal points to the consumers' page.
#[derive(Debug)]
pub(crate) struct Help {
    link: HeaderValue,
    member: String,
}

impl Help {
    pub(crate) fn at(url: &str) -> Self {
        Self {
            link: value(format!(r#"<{url}>; rel="help""#).into()),
            member: format!(r#","documentation_url":{}"#, Value::from(url)),
        }
    }
}

pub(crate) enum Violation<'a> {
    UsedUp(Duration),
    NeverFits,
    Missing(&'a Attribute),
}

impl Problem {
    pub fn new(status: StatusCode, detail: &str) -> Self {
        Self::with_help(status, detail, None)
    }

    pub(super) fn with_help(status: StatusCode, detail: &str, help: Option<&Help>) -> Self {
        Self {
            status,
            link: help.map(|help| help.link.clone()),
            body: body("about:blank", status, detail, help.map_or("", |help| &help.member)).into(),
            detail: detail.to_owned().into(),
            retry_after: None,
        }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    /// Sent in whole seconds, rounded up, and at least 1.
    pub fn retry_after(self, wait: Duration) -> Self {
        Self { retry_after: Some(wait), ..self }
    }

    pub(crate) fn too_many_requests(violation: Violation, violated: &[&Labels]) -> Self {
        let (detail, retry_after) = match violation {
            Violation::UsedUp(wait) => (used_up(violated).into(), Some(wait)),
            Violation::NeverFits => (
                "This request costs more than the limit ever allows, so retrying will not help.".into(),
                None,
            ),
            Violation::Missing(attribute) => {
                (Cow::from(format!("The request lacks {attribute}, which the limit counts by.")), None)
            }
        };
        let help = violated.first().and_then(|labels| labels.help.as_deref());
        let render = || Bytes::from(quota_body(&detail, violated, help));
        let body = match violated {
            // A flood is nearly all this case.
            [only] if retry_after.is_some() => only.used_up_body.get_or_init(render).clone(),
            _ => render(),
        };
        Self {
            status: StatusCode::TOO_MANY_REQUESTS,
            detail,
            body,
            retry_after,
            link: help.map(|help| help.link.clone()),
        }
    }

    /// A gRPC client gets its own status in the headers of an empty 200, since it reads no other answer.
    pub fn response(self, caller: impl Into<Caller>) -> Response<Bytes> {
        let caller = caller.into();
        let mut headers = HeaderMap::with_capacity(12);
        headers.insert(
            CONTENT_TYPE,
            HeaderValue::from_static(caller.grpc.unwrap_or("application/problem+json")),
        );
        if let Some(wait) = self.retry_after {
            headers.insert(RETRY_AFTER, rounded_up(wait, Duration::from_secs(1)));
        }
        let can_never_pass = self.status == StatusCode::TOO_MANY_REQUESTS;
        if self.retry_after.map_or(can_never_pass, |wait| wait > MAX_AUTOMATIC_RETRY_WAIT) {
            headers.insert(SHOULD_RETRY, const { HeaderValue::from_static("false") });
        }
        if let Some(link) = self.link {
            headers.insert(LINK, link);
        }
        // Of the statuses made here, caches keep only these unasked.
        if matches!(self.status.as_u16(), 404 | 405 | 414 | 501) {
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        }
        caller.allow(&mut headers);

        let (status, body) = if caller.is_grpc() {
            const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
            headers.insert("grpc-status", grpc_code(self.status).into());
            headers
                .insert("grpc-message", value(utf8_percent_encode(&self.detail, ESCAPED).to_string().into()));
            if let Some(wait) = self.retry_after {
                headers.insert("grpc-retry-pushback-ms", rounded_up(wait, Duration::from_millis(1)));
            }
            (StatusCode::OK, Bytes::new())
        } else {
            (self.status, self.body)
        };
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        response
    }
}

#[inline]
fn rounded_up(wait: Duration, unit: Duration) -> HeaderValue {
    tidegate_core::micros(wait).div_ceil(tidegate_core::micros(unit)).max(1).into()
}

fn public<'a>(violated: &[&'a Labels]) -> impl Iterator<Item = &'a Labels> {
    violated.iter().copied().filter(|labels| !labels.is_private)
}

fn used_up(violated: &[&Labels]) -> &'static str {
    match () {
        () if public(violated).any(|labels| labels.is_quota) => "Quota used up.",
        () if public(violated).any(|labels| labels.is_slots) => "Too many requests at once.",
        () => "Rate limit exceeded.",
    }
}

fn quota_body(detail: &str, violated: &[&Labels], help: Option<&Help>) -> String {
    let names: Vec<_> = public(violated).map(|labels| &*labels.quoted_name).collect();
    let mut members = format!(r#","violated-policies":[{}]"#, names.join(","));
    if let Some(url) = public(violated).find_map(|labels| labels.purchase_url.as_deref()) {
        members += &format!(r#","purchase_url":{}"#, Value::from(url));
    }
    members.extend(help.map(|help| &*help.member));
    body(QUOTA_EXCEEDED, StatusCode::TOO_MANY_REQUESTS, detail, &members)
}

fn body(kind: &str, status: StatusCode, detail: &str, more_members: &str) -> String {
    let (title, code, detail) =
        (status.canonical_reason().unwrap_or("Error"), status.as_u16(), Value::from(detail));
    format!(
        "{{\"type\":\"{kind}\",\"title\":\"{title}\",\"status\":{code},\"detail\":{detail}{more_members}}}\n"
    )
}

fn grpc_code(status: StatusCode) -> u16 {
    match status.as_u16() {
        400 => 3,              // INVALID_ARGUMENT
        408 | 504 => 4,        // DEADLINE_EXCEEDED
        403 => 7,              // PERMISSION_DENIED
        413 | 429 | 431 => 8,  // RESOURCE_EXHAUSTED
        404 | 405 | 501 => 12, // UNIMPLEMENTED
        502 | 503 => 14,       // UNAVAILABLE
        401 => 16,             // UNAUTHENTICATED
        _ => 13,               // INTERNAL
    }
}
