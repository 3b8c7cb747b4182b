//! One worker's way to one address: finding a connection of the right kind, or making one.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::Arc;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::client::conn::TrySendError;
use socket2::SockRef;
use tidegate::policy::file::Protocol;
use tokio::net::TcpStream;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::endpoint::Endpoint;
use super::http1::{Http1, Http1Connections};
use super::http2::{Http2Connections, Http2Stream};
use super::socket::Http1Socket;
use super::{Failure, PoolSettings};
use crate::gateway::headers::Kind;
use crate::gateway::upload::Attempt;
use crate::runtime::{Client, DescriptorGuard, Stream, keep_alive};
use crate::tls;

pub(super) type Sent = Result<Response<Incoming>, TrySendError<Request<Attempt>>>;

#[derive(Debug)]
pub(super) enum Connection {
    Http1(Rc<Http1>),
    Http2(Http2Stream),
}

#[derive(Debug)]
pub(super) struct Peer {
    pub(super) endpoint: Arc<Endpoint>,
    http1: Http1Connections,
    pub(super) http2: Http2Connections,
    /// What the server last chose when it was offered both versions.
    prefers_http1: Cell<bool>,
    /// Held while making a connection that may be HTTP/2, so that a burst of requests shares one.
    connecting: Mutex<()>,
}

impl Peer {
    pub(super) fn new(endpoint: &Arc<Endpoint>) -> Rc<Self> {
        Rc::new(Self {
            endpoint: Arc::clone(endpoint),
            http1: Http1Connections::default(),
            http2: Http2Connections::default(),
            prefers_http1: Cell::new(false),
            connecting: Mutex::new(()),
        })
    }

    /// The version for a request. `Auto` leaves it to the TLS handshake.
    pub(super) fn protocol(&self, settings: &PoolSettings, kind: Kind) -> Protocol {
        match (kind, settings.protocol) {
            (Kind::WebSocket, _) => Protocol::Http1,
            (Kind::Grpc, Protocol::Auto) => Protocol::Http2,
            (Kind::Plain, Protocol::Auto) if !settings.servers[self.endpoint.server].url.is_tls => {
                Protocol::Http1
            }
            (_, protocol) => protocol,
        }
    }

    pub(super) fn reuse(&self, protocol: Protocol, can_repeat: bool) -> Option<Connection> {
        let (http1, http2) = (
            || self.http1.take(can_repeat).map(Connection::Http1),
            || self.http2.take().map(Connection::Http2),
        );
        match protocol {
            Protocol::Http1 => http1(),
            Protocol::Http2 => http2(),
            Protocol::Auto => http2().or_else(http1),
        }
    }

    pub(super) async fn connect(
        &self,
        settings: &PoolSettings,
        protocol: Protocol,
        client: Option<&Client>,
    ) -> Result<Connection, Failure> {
        let connect = async {
            let may_be_shared =
                || protocol == Protocol::Http2 || (protocol == Protocol::Auto && !self.prefers_http1.get());
            let turn = if may_be_shared() { Some(self.connecting.lock().await) } else { None };
            let turn = turn.filter(|_| may_be_shared());
            if let Some(stream) = turn.as_ref().and_then(|_| self.http2.take()) {
                return Ok(Connection::Http2(stream));
            }
            let socket =
                DescriptorGuard::open(client, async || TcpStream::connect(self.endpoint.address).await);
            let (socket, descriptor) = socket.await.map_err(Failure::Connect)?;
            let stream = self.prepare_stream(socket, settings, protocol).await?;
            let is_http2 = protocol == Protocol::Http2 || stream.negotiated_http2();
            if protocol == Protocol::Auto {
                self.prefers_http1.set(!is_http2);
            }
            let opened = if is_http2 {
                self.http2.open(stream, descriptor, settings.http2_idle_timeout).await.map(Connection::Http2)
            } else {
                let socket = Http1Socket::new(stream, descriptor);
                self.http1.open(socket, settings.http1_idle_timeout).await.map(Connection::Http1)
            };
            opened.map_err(|error| Failure::Connect(io::Error::other(error)))
        };
        timeout(settings.connect_timeout, connect).await.unwrap_or(Err(Failure::ConnectTimeout))
    }

    async fn prepare_stream(
        &self,
        socket: TcpStream,
        settings: &PoolSettings,
        protocol: Protocol,
    ) -> Result<Stream, Failure> {
        keep_alive(&SockRef::from(&socket)).map_err(Failure::Connect)?;
        // Ends an upload that the server has stopped reading after it gave its response.
        #[cfg(target_os = "linux")]
        SockRef::from(&socket)
            .set_tcp_user_timeout(Some(
                settings.stream_timeout.max(settings.response_timeout).saturating_mul(2),
            ))
            .ok();

        let (Some(tls), Some(name)) = (&settings.tls, &settings.servers[self.endpoint.server].tls_name)
        else {
            return Ok(Stream::Plain(socket));
        };
        let config = tls.offering(match protocol {
            Protocol::Auto => &[tls::HTTP2, tls::HTTP1],
            Protocol::Http1 => &[tls::HTTP1],
            Protocol::Http2 => &[tls::HTTP2],
        });
        TlsConnector::from(config).connect(name.clone(), socket).await.map(Stream::tls).map_err(Failure::Tls)
    }
}
