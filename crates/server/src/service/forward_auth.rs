//! Forward auth: a proxy sends its client's headers, and lets the request through if the answer is 200.
//!
//! A client can send any header that its proxy does not overwrite. So each proxy has a path of its own, on
//! which only the headers that this proxy writes are believed.

use std::borrow::Cow;
use std::mem::take;
use std::net::IpAddr;
use std::sync::Once;

use bytes::Bytes;
use http::header::{Entry, HOST, USER_AGENT};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tidegate::{Delay, Request, parse_address};

use super::body::{Rejection, Reply};
use super::stats::{Counts, Outcome, Protocol};
use crate::access;
use crate::gateway::Snapshot;

const ENVOY_PREFIX: &str = "/v1/auth/envoy";

const ORIGINAL_METHOD: HeaderName = HeaderName::from_static("x-original-method");
const ORIGINAL_URI: HeaderName = HeaderName::from_static("x-original-uri");
const REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
const FORWARDED_METHOD: HeaderName = HeaderName::from_static("x-forwarded-method");
const FORWARDED_URI: HeaderName = HeaderName::from_static("x-forwarded-uri");
const FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
const FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
const ENVOY_INTERNAL: HeaderName = HeaderName::from_static("x-envoy-internal");
const STATUS: HeaderName = HeaderName::from_static("x-tidegate-status");
const BODY: HeaderName = HeaderName::from_static("x-tidegate-body");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Asker {
    Nginx,
    Traefik,
    Caddy,
    Envoy,
}

impl Asker {
    pub(super) fn of(path: &str) -> Option<Self> {
        match path {
            "/v1/auth/nginx" => Some(Self::Nginx),
            "/v1/auth/traefik" => Some(Self::Traefik),
            "/v1/auth/caddy" => Some(Self::Caddy),
            _ => {
                matches!(path.strip_prefix(ENVOY_PREFIX)?.as_bytes(), [] | [b'/', ..]).then_some(Self::Envoy)
            }
        }
    }

    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::Nginx => Protocol::Nginx,
            Self::Traefik => Protocol::Traefik,
            Self::Caddy => Protocol::Caddy,
            Self::Envoy => Protocol::ExtAuthz,
        }
    }

    /// Takes this proxy's own headers out of the map, and leaves the client's host in `Host`.
    fn take_told(self, headers: &mut HeaderMap, call: &Parts) -> Result<Told, Rejection> {
        match self {
            // nginx sends only what it is told to, so a line may well have been forgotten.
            Self::Nginx => {
                let mut require = |name| take_one(headers, &name)?.ok_or_else(|| not_set_once(&name));
                Ok(Told {
                    peer: Some(address(require(REAL_IP)?.as_bytes(), &REAL_IP)?),
                    method: Some(require(ORIGINAL_METHOD)?),
                    target: Some(require(ORIGINAL_URI)?),
                })
            }
            // They always send all three, so a call with none is another proxy's.
            Self::Traefik | Self::Caddy => {
                match headers.remove(FORWARDED_HOST) {
                    Some(host) => headers.insert(HOST, host),
                    None => headers.remove(HOST),
                };
                let method = take_one(headers, &FORWARDED_METHOD)?;
                match (take_last_hop(headers)?, method, take_one(headers, &FORWARDED_URI)?) {
                    (None, None, None) => Err(not_set_once(&FORWARDED_URI)),
                    (peer, method, target) => Ok(Told { peer, method, target }),
                }
            }
            Self::Envoy => {
                if let Some(Ok(host)) = call.uri.authority().map(|authority| authority.as_str().try_into()) {
                    headers.insert(HOST, host);
                }
                Ok(Told { peer: take_last_hop(headers)?, method: None, target: None })
            }
        }
    }
}

/// What a proxy's headers say of its client's request.
struct Told {
    peer: Option<IpAddr>,
    method: Option<HeaderValue>,
    target: Option<HeaderValue>,
}

pub(super) async fn answer(
    asker: Asker,
    Snapshot { limiter, access, .. }: &Snapshot,
    counts: &Counts,
    head: &mut Parts,
) -> Result<Response<Reply>, Rejection> {
    // What stays in the map is what the client sent.
    let mut headers = take(&mut head.headers);
    let Told { peer, method, target } = asker.take_told(&mut headers, head)?;
    if peer.is_none() {
        admit_without_address(&headers)?;
    }
    let method = method.as_ref().map_or(head.method.as_str().into(), text);
    let own_target = || head.uri.path_and_query().map(PathAndQuery::as_str)?.strip_prefix(ENVOY_PREFIX);
    let mut target = target.as_ref().map_or_else(|| own_target().unwrap_or_default().into(), text);
    if !target.starts_with('/') {
        target.to_mut().insert(0, '/');
    }
    let request = Request::of(&method, &target, &headers).peer(peer).on_delay(Delay::Refuse);
    let (ticket, proof) = access.decide(limiter, request.unavailable_body().without_response()).await;
    let decision = &ticket.decision;

    let mut response = decision.http_refusal().unwrap_or_else(|| {
        let mut response = Response::new(Bytes::new());
        headers.clear();
        decision.write_headers(&mut headers);
        proof.identity().inspect(|identity| access::announce(limiter.policy(), identity, &mut headers));
        if access.is_on() {
            access::blank_the_rest(&mut headers);
        }
        *response.headers_mut() = headers;
        response
    });
    counts.add(asker.protocol(), Outcome::of_decision(response.status()));
    if asker == Asker::Nginx {
        fold_into_headers(&mut response);
    }
    Ok(response.map(Reply::from))
}

/// nginx turns any refusal but 401 and 403 into a 500, and reads no body. Its configuration unfolds these again.
fn fold_into_headers(response: &mut Response<Bytes>) {
    let (status, body) = (response.status(), take(response.body_mut()));
    if status == StatusCode::OK {
        response.headers_mut().insert(STATUS, const { HeaderValue::from_static("200") });
        return;
    }
    *response.status_mut() = StatusCode::FORBIDDEN;
    response.headers_mut().insert(STATUS, status.as_u16().into());
    if let Ok(body) = HeaderValue::from_maybe_shared(body.slice_ref(body.trim_ascii_end())) {
        response.headers_mut().insert(BODY, body);
    }
}

/// Envoy sends no address unless it is told to, and a policy may need none. But then a web page could make the
/// same call: to another site it can neither add a header nor change its user agent.
#[cold]
fn admit_without_address(headers: &HeaderMap) -> Result<(), Rejection> {
    static WARNING: Once = Once::new();
    let is_browser = headers.get(USER_AGENT).is_some_and(|agent| agent.as_bytes().starts_with(b"Mozilla/"));
    if is_browser && !headers.contains_key(ENVOY_INTERNAL) {
        return Err(no_address_in(&FORWARDED_FOR));
    }
    WARNING.call_once(|| {
        tracing::warn!(
            "a forward auth call has no X-Forwarded-For, so no limit counts it by address; \
            in Envoy, set use_remote_address and add that header to allowed_headers"
        );
    });
    Ok(())
}

fn text(value: &HeaderValue) -> Cow<'_, str> {
    String::from_utf8_lossy(value.as_bytes())
}

/// A second line would mean that the proxy added to its client's, instead of replacing it.
fn take_one(headers: &mut HeaderMap, name: &HeaderName) -> Result<Option<HeaderValue>, Rejection> {
    match headers.entry(name) {
        Entry::Occupied(entry) if entry.iter().count() == 1 && !entry.get().is_empty() => {
            Ok(Some(entry.remove()))
        }
        Entry::Occupied(_) => Err(not_set_once(name)),
        Entry::Vacant(_) => Ok(None),
    }
}

/// The last entry of `X-Forwarded-For` is the proxy's own peer. Whether to believe the rest is the policy's choice.
fn take_last_hop(headers: &mut HeaderMap) -> Result<Option<IpAddr>, Rejection> {
    let Entry::Occupied(entry) = headers.entry(FORWARDED_FOR) else { return Ok(None) };
    let lines = entry.remove_entry_mult().1;
    let joined =
        lines.reduce(|a, b| HeaderValue::from_bytes(&[a.as_bytes(), b.as_bytes()].join(&b',')).unwrap_or(b));
    let mut parts = joined.as_ref().map_or(&[][..], HeaderValue::as_bytes).rsplitn(2, |byte| *byte == b',');
    let peer = address(parts.next().unwrap_or_default(), &FORWARDED_FOR)?;
    if let Some(Ok(earlier)) = parts.next().map(HeaderValue::from_bytes) {
        headers.insert(FORWARDED_FOR, earlier);
    }
    Ok(Some(peer))
}

fn address(text: &[u8], header: &HeaderName) -> Result<IpAddr, Rejection> {
    parse_address(text.trim_ascii()).ok_or_else(|| no_address_in(header))
}

fn no_address_in(header: &HeaderName) -> Rejection {
    Rejection::invalid(format!("The proxy must put its client's address in the header {header}."))
}

fn not_set_once(header: &HeaderName) -> Rejection {
    Rejection::invalid(format!("The proxy must set the header {header}, once."))
}
