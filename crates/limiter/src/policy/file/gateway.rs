//! The sections that only the gateway acts on: its listeners, its clients' connections and its upstreams.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue};
use indexmap::IndexMap;

use super::{List, Place, PolicyFile, Positive, Scalar, Section, Shorthand, Size, Text, section, words};
use crate::Attribute;

section! {
    /// An address on which the gateway takes requests.
    pub struct Listener {
        pub address: Text<SocketAddr>,
        /// Serve HTTPS.
        pub tls: Option<ServerTls>,
        /// Expect the PROXY protocol from `identity.trusted_proxies`.
        #[serde(default)]
        pub proxy_protocol: Text<bool>,
    }
}

impl Shorthand for Listener {
    type Main = SocketAddr;

    fn from_main(address: Text<SocketAddr>) -> Self {
        Self { address, tls: None, proxy_protocol: false.into() }
    }
}

section! {
    /// PEM files, read again when they change.
    pub struct ServerTls {
        /// The certificate, followed by its chain.
        pub cert: Text<PathBuf>,
        pub key: Text<PathBuf>,
    }
}

section! {
    /// Limits on clients' connections.
    #[derive(Default)]
    pub struct Clients {
        /// Open connections. Default: half the process's file descriptors, and at most 50,000.
        pub max_connections: Option<Text<Positive>>,
        /// Requests in flight on one HTTP/2 connection. Default: 256.
        pub max_streams: Option<Text<Positive>>,
        /// A request's line and headers together, from 1KiB to 256KiB. Default: 32KiB.
        pub max_header_bytes: Option<Text<Size>>,
        /// A request's body. Default: no limit.
        pub max_body_bytes: Option<Text<Size>>,
        /// How much of a body is read for `json:`, `form:` and method overrides, before and after decompression.
        /// Default: 32MiB.
        pub max_inspected_body_bytes: Option<Text<Size>>,
        /// Whether the upstream may obey a `_method` field in the body of a `POST`. Default: true.
        pub body_method_override: Option<Text<bool>>,
        /// All request heads, bodies and responses buffered for clients on this node. Default: 512MiB.
        pub max_buffered_bytes: Option<Text<Size>>,
        /// The time allowed for a handshake, and for a request's headers. Default: 10s.
        pub header_timeout: Option<Text<Duration>>,
        /// The longest that a client may pause in sending a body or in taking a response. Default: 60s.
        pub stall_timeout: Option<Text<Duration>>,
        /// How long a connection is kept between requests. Default: 75s.
        pub idle_timeout: Option<Text<Duration>>,
        /// How long requests in flight may take to finish after SIGTERM. Default: 25s.
        pub drain_timeout: Option<Text<Duration>>,
    }
}

section! {
    /// Servers that share a load.
    #[derive(Default)]
    pub struct Pool {
        /// URLs, each with an optional base path. A name stands for all of its addresses.
        pub servers: List<String>,
        /// Default: the addresses take turns.
        pub balance: Option<Balance>,
        /// Default: `auto`.
        pub protocol: Option<Text<Protocol>>,
        pub tls: Option<UpstreamTls>,
        /// The Host header: `client`, `server` or a name. Default: `server` for an `https` URL that has a name or
        /// when the address is withheld, otherwise `client`.
        pub host: Option<Text<String>>,
        /// Request headers to send, in place of any that the caller sent.
        #[serde(default)]
        pub set_headers: IndexMap<String, Text<HeaderValue>>,
        /// Request headers to leave out.
        #[serde(default)]
        pub remove_headers: List<HeaderName>,
        /// What these servers are not told about the caller.
        #[serde(default)]
        pub withhold: List<Withheld>,
        /// Whether these servers get the caller's API key, unless `identity` is withheld. Default: `false` for an
        /// `https` URL that has a name or when the address is withheld, otherwise `true`.
        pub forward_keys: Option<Text<bool>>,
        /// The time allowed to connect to one address, TLS included. Default: 5s.
        pub connect_timeout: Option<Text<Duration>>,
        /// The time allowed for a response's headers. Default: 60s.
        pub response_timeout: Option<Text<Duration>>,
        /// The longest silence in a response's body, a gRPC stream or a WebSocket. Default: 10min.
        pub stream_timeout: Option<Text<Duration>>,
        /// How long an unused connection is kept. Set it below the servers' own. Default: 4s, or 60s for HTTP/2.
        pub idle_timeout: Option<Text<Duration>>,
        /// The requests in flight at once, from this node: a number, `adaptive`, or an adaptive limit's `min` and
        /// `max`. Default: no limit.
        pub concurrency: Option<Section<PoolConcurrency>>,
        /// Where requests wait once `concurrency` is reached.
        pub queue: Option<Section<PoolQueue>>,
        /// Whether each address has a circuit breaker. Default: true.
        pub breaker: Option<Text<bool>>,
        /// The failures in a row that open an address's breaker. Default: 3 failures to connect, or 10 errors.
        pub max_failures: Option<Text<Positive>>,
        /// How long it then stays open, before a few requests try it. Default: 1s, doubling to 5s while they fail.
        pub cooldown: Option<Text<Duration>>,
        /// Leave an address alone for as long as `Retry-After` in its 429 or 503 asks, up to this. Default: never.
        pub max_retry_after: Option<Text<Duration>>,
        /// How often names are looked up. Default: 10s.
        pub dns_refresh: Option<Text<Duration>>,
    }
}

section! {
    /// A limit that follows the servers' capacity.
    pub struct PoolConcurrency {
        #[serde(skip)]
        pub slots: Slots,
        /// The floor. Default: 2.
        pub min: Option<Text<Positive>>,
        /// The ceiling, which also counts open streams. Default: 10,000.
        pub max: Option<Text<Positive>>,
    }
}

impl Shorthand for PoolConcurrency {
    type Main = Slots;

    fn from_main(slots: Text<Slots>) -> Self {
        Self { slots: *slots, min: None, max: None }
    }
}

/// A pool's `concurrency` in one word.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Slots {
    Fixed(Positive),
    #[default]
    Adaptive,
}

impl Scalar for Slots {
    const JSON_TYPES: &'static [&'static str] = Positive::JSON_TYPES;
    const EXAMPLES: &'static [&'static str] = &["adaptive", "100"];

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("adaptive") {
            return Ok(Self::Adaptive);
        }
        Positive::parse(text)
            .map(Self::Fixed)
            .map_err(|_| "expected `adaptive`, or a number of at least 1".to_owned())
    }
}

section! {
    /// Bounds on the requests that wait for a pool. One that does not fit gets 503.
    pub struct PoolQueue {
        /// How many may wait. Default: 10,000, or four times the concurrency if that is more.
        pub size: Option<Text<u64>>,
        /// For how long. Default: 2s, or up to 30s if responses are slow enough to need it. An adaptive limit
        /// extends the default until an overload is proven.
        pub wait: Option<Text<Duration>>,
    }
}

impl Shorthand for PoolQueue {
    type Main = u64;

    fn from_main(size: Text<u64>) -> Self {
        Self { size: Some(size), wait: None }
    }
}

section! {
    /// How a pool chooses a server.
    pub struct Balance {
        /// Requests with the same values go to the same server. One that lacks a value goes by its address.
        pub hash: List<Attribute>,
    }
}

impl PolicyFile {
    /// Every attribute that a pool's `balance` reads, and where it says so.
    pub fn balancing_attributes(&self) -> impl Iterator<Item = (&Attribute, Place)> {
        let hashed =
            self.upstreams.values().flat_map(|pool| &pool.balance).flat_map(|balance| balance.hash.iter());
        hashed.map(|text| (&text.value, text.place))
    }
}

words! {
    /// The HTTP version that a pool's servers speak.
    pub enum Protocol {
        /// Over TLS, what the server prefers. In the clear, HTTP/1.1, but HTTP/2 for gRPC.
        Auto = "auto",
        Http1 = "http1",
        Http2 = "http2",
    }
}

words! {
    /// Something about the caller.
    pub enum Withheld {
        /// The forwarding headers.
        Address = "address",
        /// The caller's credentials and cookies.
        Identity = "identity",
    }
}

section! {
    /// How to talk to a pool's `https` servers. The files are PEM, read again when they change.
    #[derive(Default)]
    pub struct UpstreamTls {
        /// The authorities to trust, instead of the system's.
        pub ca: Option<Text<PathBuf>>,
        /// A client certificate, followed by its chain.
        pub cert: Option<Text<PathBuf>>,
        /// The client certificate's key.
        pub key: Option<Text<PathBuf>>,
        /// The name to ask for and verify, instead of the URL's.
        pub server_name: Option<Text<String>>,
    }
}
