//! What changes in a message's headers on its way through.

use std::cell::OnceCell;

use http::header::{CONNECTION, CONTENT_LENGTH, COOKIE, Entry, HOST, TE, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Version};
use tidegate::policy::file::Identification;

use super::address_headers::is_address_header;
use crate::access;
use crate::runtime::Client;

static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// What a request needs of the connection that carries it upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Grpc,
    WebSocket,
}

/// A request that cannot be passed on, and why.
#[derive(Clone, Copy, Debug)]
pub(super) struct Unfit(pub(super) StatusCode, pub(super) &'static str);

/// Whose word the upstream gets on where a request came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Forwarding {
    Ours,
    /// The peer is a trusted proxy.
    TheirsAndOurs,
    Withheld,
}

/// What is the same for every request on one connection.
#[derive(Debug, Default)]
pub(crate) struct Session {
    peer: OnceCell<HeaderValue>,
}

/// Marks a response whose body has no length or chunks, and so ends when its connection does.
#[derive(Clone, Copy, Debug)]
pub(super) struct EndsWithConnection;

/// The headers that are about one connection and not about the message.
#[derive(Debug, Default)]
struct HopByHop {
    /// The others that `Connection` names.
    named: Vec<HeaderName>,
    asks_to_upgrade: bool,
    offers_websocket: bool,
    accepts_trailers: bool,
    is_chunked: bool,
    /// hyper undoes only `chunked`, so any other coding would be passed on without its label.
    has_other_coding: bool,
}

impl HopByHop {
    /// Whether this is one of them. If so, notes what it says.
    fn take(&mut self, name: &str, value: &HeaderValue) -> bool {
        let has = |wanted: &[u8]| tokens(value).any(|token| token.eq_ignore_ascii_case(wanted));
        match name {
            "connection" => tokens(value).for_each(|token| self.note_connection_option(token)),
            "upgrade" => self.offers_websocket |= has(b"websocket"),
            "te" => self.accepts_trailers |= has(b"trailers"),
            "transfer-encoding" => {
                self.has_other_coding |=
                    self.is_chunked || !value.as_bytes().eq_ignore_ascii_case(b"chunked");
                self.is_chunked = true;
            }
            "keep-alive"
            | "proxy-connection"
            | "proxy-authenticate"
            | "proxy-authorization"
            | "http2-settings" => {}
            _ => return false,
        }
        true
    }

    fn note_connection_option(&mut self, option: &[u8]) {
        if option.eq_ignore_ascii_case(b"upgrade") {
            self.asks_to_upgrade = true;
        } else if ![b"keep-alive".as_slice(), b"close", b"host"]
            .iter()
            .any(|known| option.eq_ignore_ascii_case(known))
        {
            self.named.extend(HeaderName::from_bytes(option));
        }
    }

    fn remove_the_rest(&self, headers: &mut HeaderMap) {
        for name in &self.named {
            headers.remove(name);
        }
        if self.is_chunked {
            headers.remove(CONTENT_LENGTH);
        }
    }
}

fn tokens(value: &HeaderValue) -> impl Iterator<Item = &[u8]> {
    value.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii)
}

/// Many servers read `_` in a name as `-`, and some any punctuation, so those spellings count too.
fn starts_with(name: &str, prefix: &str) -> bool {
    let is_alike =
        |(sent, wanted): (u8, u8)| sent == wanted || (wanted == b'-' && sent.is_ascii_punctuation());
    name.len() >= prefix.len() && name.bytes().zip(prefix.bytes()).all(is_alike)
}

/// Some servers merge a request's trailers into its headers, so these may not say who is calling either.
pub(super) fn prepare_trailers(mut trailers: HeaderMap) -> HeaderMap {
    trailers.retain(|name, _| {
        !starts_with(name.as_str(), access::HEADER_PREFIX) && !is_forwarding(name.as_str())
    });
    trailers
}

fn is_forwarding(name: &str) -> bool {
    is_address_header(name) || starts_with(name, "x-forwarded-")
}

/// Removes the headers in which the policy expects a trusted proxy to describe the client, in any spelling.
pub(super) fn remove_proxy_claims(headers: &mut HeaderMap, identity: &Identification) {
    let configured = [&identity.address_header, &identity.country_header, &identity.client_region_header];
    for claim in configured.into_iter().flatten().map(|claim| claim.as_str()) {
        headers.retain(|name, _| name.as_str().len() != claim.len() || !starts_with(name.as_str(), claim));
    }
}

/// Makes a request fit to pass on, with the host that the client asked for in `Host` whatever its HTTP version.
pub(super) fn prepare_request(
    head: &mut Parts,
    client: &Client,
    session: &Session,
    forwarding: Forwarding,
) -> Result<Kind, Unfit> {
    check_target(head)?;
    let mut hop = HopByHop::default();
    let (mut host, mut hosts, mut cookies, mut is_grpc) = (None, 0, 0, false);
    head.headers.retain(|name, value| {
        match name.as_str() {
            "host" => (host, hosts) = (Some(value.clone()), hosts + 1),
            "cookie" => cookies += 1,
            "content-type" => {
                is_grpc =
                    matches!(value.as_bytes().strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
            }
            // hyper answers it when the body is first wanted, which is after the request has been admitted.
            "expect" => return false,
            name => {
                return !hop.take(name, value)
                    && !starts_with(name, access::HEADER_PREFIX)
                    && (forwarding == Forwarding::TheirsAndOurs || !is_forwarding(name));
            }
        }
        true
    });
    let headers = &mut head.headers;
    hop.remove_the_rest(headers);
    if hop.has_other_coding {
        return Err(Unfit(StatusCode::NOT_IMPLEMENTED, "The only transfer coding supported is chunked."));
    }

    if let Some(authority) =
        head.uri.authority().and_then(|authority| HeaderValue::from_str(authority.as_str()).ok())
    {
        headers.insert(HOST, authority.clone());
        host = Some(authority);
    }
    if hosts > 1 || !host.as_ref().map_or(head.version == Version::HTTP_10, is_host) {
        return Err(Unfit(StatusCode::BAD_REQUEST, "The request needs exactly one valid Host header."));
    }
    if cookies > 1 {
        join(headers, &COOKIE, b"; ");
    }
    if forwarding != Forwarding::Withheld {
        add_forwarding(headers, client, session, host);
    }
    if hop.accepts_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }

    // Only WebSocket is let through. A tunnel of `h2c` would carry requests that no limit sees.
    if hop.asks_to_upgrade && hop.offers_websocket && head.version == Version::HTTP_11 {
        announce_websocket(headers);
        return Ok(Kind::WebSocket);
    }
    Ok(if is_grpc && head.version == Version::HTTP_2 { Kind::Grpc } else { Kind::Plain })
}

fn check_target(head: &Parts) -> Result<(), Unfit> {
    match head.uri.path() {
        _ if head.method == Method::CONNECT => {
            Err(Unfit(StatusCode::NOT_IMPLEMENTED, "CONNECT is not supported."))
        }
        "*" if head.method == Method::OPTIONS => Ok(()),
        path if path.starts_with('/') => Ok(()),
        _ => Err(Unfit(StatusCode::BAD_REQUEST, "The request's path must begin with a slash.")),
    }
}

pub(super) fn is_host(value: &HeaderValue) -> bool {
    let is_allowed = |byte: &u8| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b':' | b'_' | b'~' | b'[' | b']' | b'%')
    };
    !value.is_empty() && value.as_bytes().iter().all(is_allowed)
}

/// Whatever forwarding headers are still there came from a trusted proxy, and stand.
fn add_forwarding(headers: &mut HeaderMap, client: &Client, session: &Session, host: Option<HeaderValue>) {
    let peer =
        session.peer.get_or_init(|| client.peer.to_string().try_into().expect("an address is printable"));
    if headers.append(&X_FORWARDED_FOR, peer.clone()) {
        join(headers, &X_FORWARDED_FOR, b", ");
    }
    let scheme = if client.is_tls {
        const { HeaderValue::from_static("https") }
    } else {
        const { HeaderValue::from_static("http") }
    };
    headers.entry(&X_FORWARDED_PROTO).or_insert(scheme);
    if let Some(host) = host {
        headers.entry(&X_FORWARDED_HOST).or_insert(host);
    }
}

/// Puts a header's lines on one.
fn join(headers: &mut HeaderMap, name: &HeaderName, separator: &[u8]) {
    let Entry::Occupied(mut lines) = headers.entry(name) else { return };
    let mut joined = Vec::with_capacity(64);
    for line in &lines {
        joined.extend_from_slice(separator);
        joined.extend_from_slice(line.as_bytes());
    }
    if let Ok(joined) = HeaderValue::from_bytes(&joined[separator.len()..]) {
        lines.insert(joined);
    }
}

fn announce_websocket(headers: &mut HeaderMap) {
    headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
}

/// Makes a response fit to pass back. The error says what is wrong with it.
pub(super) fn prepare_response<B>(response: &mut http::Response<B>, kind: Kind) -> Result<(), &'static str> {
    let mut hop = HopByHop::default();
    let is_upgrade = response.status() == StatusCode::SWITCHING_PROTOCOLS;
    let is_http1_with_body =
        response.version() < Version::HTTP_2 && !matches!(response.status().as_u16(), 101 | 204 | 304);
    // The version that the client gets is its own connection's business.
    *response.version_mut() = Version::HTTP_11;
    let headers = response.headers_mut();
    let mut lengths = 0;
    headers.retain(|name, value| {
        // hyper has checked that repeated lengths agree, and HTTP/2 allows only one.
        if name == CONTENT_LENGTH {
            lengths += tokens(value).count();
        }
        !hop.take(name.as_str(), value)
    });
    if lengths > 1 {
        let first =
            headers.get(CONTENT_LENGTH).and_then(|value| HeaderValue::from_bytes(tokens(value).next()?).ok());
        first.and_then(|first| headers.insert(CONTENT_LENGTH, first));
    }
    hop.remove_the_rest(headers);
    if hop.has_other_coding {
        return Err("it used a transfer coding other than chunked");
    }
    if is_upgrade {
        if kind != Kind::WebSocket || !hop.offers_websocket {
            return Err("it switched to a protocol that was not asked for");
        }
        announce_websocket(headers);
    }
    if is_http1_with_body && lengths == 0 && !hop.is_chunked {
        response.extensions_mut().insert(EndsWithConnection);
    }
    Ok(())
}
