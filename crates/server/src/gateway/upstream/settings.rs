//! A pool's section of the policy, checked and with its defaults filled in.

use std::time::Duration;

use http::header::{AUTHORIZATION, COOKIE, FROM, HOST, VIA};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tidegate::policy::file::{self, Protocol, Text, Withheld};
use tidegate::{Attribute, Policy, PolicyError};

use super::ServerUrl;
use super::protection::Protection;
use crate::access::bears_key;
use crate::gateway::headers::{Unfit, is_host};
use crate::gateway::plan::duration;
use crate::signals::Reported;
use crate::tls::ClientTls;

/// Headers that the gateway must set for itself to keep messages apart.
const FRAMING: [&str; 6] =
    ["connection", "content-length", "keep-alive", "te", "transfer-encoding", "upgrade"];

#[derive(Debug, PartialEq)]
pub(crate) struct PoolSettings {
    /// The pool's name, or for a bare URL its origin.
    pub(crate) label: String,
    pub(super) servers: Vec<Server>,
    /// The attributes that tie a client to a server. With none, the addresses take turns.
    pub(crate) sticky_by: Option<Vec<Text<Attribute>>>,
    pub(super) protocol: Protocol,
    pub(super) tls: Option<ClientTls>,
    pub(crate) withholds_address: bool,
    pub(crate) withholds_identity: bool,
    withholds_keys: bool,
    /// The query parameter that carries keys, if they are withheld.
    remove_parameter: Option<String>,
    pub(super) load_headers: Vec<HeaderName>,
    remove_headers: Vec<HeaderName>,
    set_headers: HeaderMap,
    has_base_path: bool,
    pub(super) connect_timeout: Duration,
    pub(crate) response_timeout: Duration,
    pub(crate) stream_timeout: Duration,
    pub(super) http1_idle_timeout: Duration,
    pub(super) http2_idle_timeout: Duration,
    pub(super) protection: Protection,
    pub(super) dns_refresh: Duration,
}

#[derive(Debug, PartialEq)]
pub(super) struct Server {
    pub(super) url: ServerUrl,
    /// The name in its certificate, if it speaks TLS.
    pub(super) tls_name: Option<ServerName<'static>>,
    /// The Host header, unless it gets the client's.
    pub(super) host: Option<HeaderValue>,
    /// Whether it is likely to be someone else's.
    is_outside: bool,
}

impl PoolSettings {
    pub(crate) fn read(policy: &Policy, name: Option<&str>, pool: &file::Pool) -> Result<Self, PolicyError> {
        let withholds = |what| pool.withhold.values().any(|withheld| *withheld == what);
        let mut set_headers = headers_to_set(policy, pool)?;
        let fixed_host = set_headers.remove(HOST);
        let read_server =
            |url| Server::read(policy, pool, url, fixed_host.as_ref(), withholds(Withheld::Address));
        let servers = pool.servers.iter().map(read_server).collect::<Result<Vec<_>, _>>()?;

        let place = pool.servers[0].place;
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        if name.is_some_and(|name| name.is_empty() || !name.chars().all(is_plain)) {
            return Err(
                policy.error_at(place, "rename this pool, using only letters, digits, `-`, `_` and `.`")
            );
        }
        let tls = match (servers.iter().position(|server| server.url.is_tls), &pool.tls) {
            (Some(first), tls) => {
                Some(ClientTls::read(policy, &tls.clone().unwrap_or_default(), &pool.servers[first])?)
            }
            (None, Some(_)) => {
                return Err(policy.error_at(place, "this pool has `tls`, so its URLs need `https://`"));
            }
            (None, None) => None,
        };

        let mut remove_headers: Vec<_> = pool.remove_headers.values().cloned().collect();
        if withholds(Withheld::Address) {
            let address_headers =
                ["cf-connecting-ip", "true-client-ip", "x-client-ip"].map(HeaderName::from_static);
            remove_headers.extend(address_headers.into_iter().chain([VIA]));
        }
        if withholds(Withheld::Identity) {
            remove_headers.extend([AUTHORIZATION, COOKIE, FROM, HeaderName::from_static("x-api-key")]);
            remove_headers.extend(policy.credential_headers());
        }
        let is_own = !servers.iter().any(|server| server.is_outside);
        let forwards_keys = !withholds(Withheld::Identity) && pool.forward_keys.map_or(is_own, |set| *set);
        let withholds_keys = !forwards_keys && policy.file().takes_keys();
        remove_headers.extend(policy.file().key_header().filter(|_| withholds_keys));
        let key = policy.file().identity.api_key.as_ref().filter(|_| withholds_keys);

        let seconds = |set, default| duration(policy, set, Duration::from_secs(default));
        Ok(Self {
            label: name.unwrap_or(&servers[0].url.origin).to_owned(),
            load_headers: Reported::headers_of(policy),
            sticky_by: pool.balance.as_ref().map(|balance| sticky_by(policy, balance)).transpose()?,
            protocol: pool.protocol.map_or(Protocol::Auto, |protocol| *protocol),
            tls,
            withholds_address: withholds(Withheld::Address),
            withholds_identity: withholds(Withheld::Identity),
            withholds_keys,
            remove_parameter: key.and_then(|key| key.query.as_deref().cloned()),
            remove_headers,
            set_headers,
            has_base_path: servers.iter().any(|server| !server.url.base_path.is_empty()),
            servers,
            connect_timeout: seconds(pool.connect_timeout, 5)?,
            response_timeout: seconds(pool.response_timeout, 60)?,
            stream_timeout: seconds(pool.stream_timeout, 600)?,
            // Just under the 5 seconds of Node.js, Apache and uvicorn, so that this side is the one to close.
            http1_idle_timeout: seconds(pool.idle_timeout, 4)?,
            http2_idle_timeout: seconds(pool.idle_timeout, 60)?,
            protection: Protection::read(policy, pool)?,
            dns_refresh: seconds(pool.dns_refresh, 10)?,
        })
    }

    /// Makes the changes that are the same for all of the pool's servers.
    pub(crate) fn rewrite(&self, head: &mut Parts) -> Result<(), Unfit> {
        if self.has_base_path && has_parent_segment(head.uri.path()) {
            return Err(Unfit(StatusCode::BAD_REQUEST, "The request's path cannot contain a `..` segment."));
        }
        if let Some(name) = &self.remove_parameter {
            let unfit = Unfit(StatusCode::BAD_REQUEST, "The request's query is not valid.");
            remove_parameter(&mut head.uri, name).map_err(|_| unfit)?;
        }
        if self.withholds_keys && head.headers.get_all(AUTHORIZATION).iter().any(bears_key) {
            head.headers.remove(AUTHORIZATION);
        }
        for name in &self.remove_headers {
            head.headers.remove(name);
        }
        for (name, value) in &self.set_headers {
            head.headers.insert(name, value.clone());
        }
        Ok(())
    }
}

/// Finds it as a key is found, and leaves the other parameters as they were spelt.
fn remove_parameter(uri: &mut Uri, unwanted: &str) -> Result<(), http::Error> {
    let is_kept = |pair: &&str| form_urlencoded::parse(pair.as_bytes()).all(|(name, _)| name != unwanted);
    let pairs = uri.query().unwrap_or_default().split('&');
    if pairs.clone().all(|pair| is_kept(&pair)) {
        return Ok(());
    }
    let query = Vec::from_iter(pairs.filter(is_kept)).join("&");
    let target = format!("{}{}{query}", uri.path(), if query.is_empty() { "" } else { "?" });
    *uri = http::uri::Builder::from(uri.clone()).path_and_query(target).build()?;
    Ok(())
}

fn sticky_by(policy: &Policy, balance: &file::Balance) -> Result<Vec<Text<Attribute>>, PolicyError> {
    let message = "`hash` needs something that tells clients apart, such as `ip` or `header:x-api-key`";
    match balance.hash.iter().find(|attribute| ***attribute == Attribute::Global) {
        Some(global) => Err(policy.error_at(global.place, message)),
        None => Ok(balance.hash.to_vec()),
    }
}

/// Whether any server might read `path` as climbing out of the base path that is put before it.
fn has_parent_segment(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    decoded.split(['/', '\\']).any(|segment| segment.split(';').next() == Some(".."))
}

fn headers_to_set(policy: &Policy, pool: &file::Pool) -> Result<HeaderMap, PolicyError> {
    let mut headers = HeaderMap::new();
    for (name, value) in &pool.set_headers {
        let problem = match name.parse::<HeaderName>() {
            Err(_) => "a header's name has letters, digits and `-`, and no spaces",
            Ok(name) if FRAMING.contains(&name.as_str()) => {
                "the gateway sets this header itself; leave it out"
            }
            Ok(name) if name == HOST && pool.host.is_some() => {
                "the pool's `host` already sets this; keep one of them"
            }
            Ok(name) if name == HOST && !is_host(value) => "expected a host's name, with or without a port",
            Ok(name) if headers.contains_key(&name) => "this header is set twice",
            Ok(name) => {
                headers.insert(name, value.value.clone());
                continue;
            }
        };
        return Err(policy.error_at(value.place, problem));
    }
    Ok(headers)
}

impl Server {
    fn read(
        policy: &Policy,
        pool: &file::Pool,
        text: &Text<String>,
        fixed_host: Option<&HeaderValue>,
        withholds_address: bool,
    ) -> Result<Self, PolicyError> {
        let url = ServerUrl::parse(text).map_err(|reason| policy.error_at(text.place, reason))?;
        let server_name = pool.tls.as_ref().and_then(|tls| tls.server_name.as_ref());
        let (name, place) = server_name.map_or((&url.host, text.place), |name| (name, name.place));
        let tls_name = url.is_tls.then(|| ServerName::try_from(name.clone())).transpose();
        let tls_name =
            tls_name.map_err(|_| policy.error_at(place, "no certificate can be issued for this name"))?;

        // A server that is reached by a certified name answers to that name, and is likely to be someone else's.
        let is_outside = withholds_address || (url.is_tls && url.ip().is_none());
        let host = match &pool.host {
            None => fixed_host.or(is_outside.then_some(&url.authority)).cloned(),
            Some(host) if host.eq_ignore_ascii_case("client") => None,
            Some(host) if host.eq_ignore_ascii_case("server") => Some(url.authority.clone()),
            Some(host) => Some(host.parse().ok().filter(is_host).ok_or_else(|| {
                policy.error_at(
                    host.place,
                    "expected `client`, `server`, or a host's name with or without a port",
                )
            })?),
        };
        Ok(Self { url, tls_name, host, is_outside })
    }
}
