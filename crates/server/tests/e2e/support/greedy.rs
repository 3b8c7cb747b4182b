//! A client that holds as much of a gateway as it can, and the upstream endpoints that it calls.

use std::convert::Infallible;
use std::future::pending;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, Interest, copy, sink};
use tokio::net::{TcpSocket, TcpStream};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::full;

/// The limits that make [`Behavior::DelayedRequest`] wait and [`Behavior::InspectedBody`] be buffered.
pub(crate) const GREEDY_LIMITS: &str = "
  greedy-delay: {rate: 1/min, algorithm: leaky-bucket, queue: 10000, by: ip, when: {path: /greedy/delayed}}
  greedy-form: {rate: 1000/s, by: 'form:username', when: {path: /greedy/form}}";

/// The pause between reconnections, and between the pieces of a slow upload.
const INTERVAL: Duration = Duration::from_millis(250);
static FILLER: [u8; 512 * 1024] = [b'x'; 512 * 1024];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Behavior {
    /// Never finishes a large head.
    SlowHeaders,
    /// Sends one byte of its body.
    StalledUpload,
    /// Uploads at 1.4 kB/s, which is above the minimum transfer rate.
    SlowUpload,
    /// Never reads a response that has no end.
    StalledReader,
    /// Keeps a silent event stream open.
    EventStream,
    /// Over HTTP/1.1 only.
    WebSocket,
    /// Sends large requests that a leaky bucket delays.
    DelayedRequest,
    /// Never finishes a large form that a limit needs.
    InspectedBody,
}

impl Behavior {
    pub(crate) const ALL: [Self; 8] = [
        Self::SlowHeaders,
        Self::StalledUpload,
        Self::SlowUpload,
        Self::StalledReader,
        Self::EventStream,
        Self::WebSocket,
        Self::DelayedRequest,
        Self::InspectedBody,
    ];

    fn get_path(self) -> &'static str {
        match self {
            Self::SlowHeaders | Self::StalledUpload | Self::SlowUpload => "/greedy/upload",
            Self::StalledReader => "/greedy/download",
            Self::EventStream => "/greedy/events",
            Self::WebSocket => "/greedy/socket",
            Self::DelayedRequest => "/greedy/delayed",
            Self::InspectedBody => "/greedy/form",
        }
    }

    /// The part of its body that it sends at once. The body is never finished.
    fn get_body_start(self) -> Option<&'static [u8]> {
        match self {
            Self::StalledUpload | Self::SlowUpload => Some(b"x"),
            Self::DelayedRequest | Self::InspectedBody => Some(&FILLER),
            _ => None,
        }
    }

    fn build_headers(self) -> Vec<(&'static str, String)> {
        // HPACK indexes a value of this size, so HTTP/2 sends it once and costs a debug build little to decode.
        let mut headers = vec![("x-padding", "p".repeat(2_000)); 8];
        if self.get_body_start().is_some() {
            headers.push(("content-type", "application/x-www-form-urlencoded".into()));
            headers.push(("content-length", "1000000".into()));
        }
        if self == Self::WebSocket {
            headers.extend([("connection", "upgrade".into()), ("upgrade", "websocket".into())]);
        }
        headers
    }
}

/// Where a client's connections come from, and what a trusted proxy at that address says of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientOrigin {
    pub(crate) source: IpAddr,
    pub(crate) forwarded_for: Option<IpAddr>,
}

impl ClientOrigin {
    /// A client at 127.0.0.`last_octet`.
    pub(crate) fn direct(last_octet: u8) -> Self {
        Self { source: [127, 0, 0, last_octet].into(), forwarded_for: None }
    }

    pub(crate) async fn connect(self, gateway: SocketAddr) -> std::io::Result<TcpStream> {
        let socket = TcpSocket::new_v4()?;
        socket.set_recv_buffer_size(16 * 1024)?;
        socket.set_nodelay(true)?;
        socket.bind((self.source, 0).into())?;
        socket.connect(gateway).await
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct GreedyClient {
    pub(crate) behavior: Behavior,
    pub(crate) origin: ClientOrigin,
    pub(crate) connection_count: usize,
    /// The HTTP/2 streams on each connection, or `None` for HTTP/1.1.
    pub(crate) stream_count: Option<usize>,
}

/// A greedy client's connections, each of which is opened again when the gateway closes it. Dropping this closes them.
pub(crate) struct RunningGreedyClient {
    attempt_count: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
}

impl RunningGreedyClient {
    /// How many connections it has opened.
    pub(crate) fn attempt_count(&self) -> usize {
        self.attempt_count.load(Relaxed)
    }
}

impl GreedyClient {
    pub(crate) fn start(self, gateway: SocketAddr) -> RunningGreedyClient {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let (attempt_count, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        for _ in 0..self.connection_count {
            let attempt_count = Arc::clone(&attempt_count);
            tasks.spawn(async move {
                loop {
                    if let Ok(socket) = self.origin.connect(gateway).await {
                        attempt_count.fetch_add(1, Relaxed);
                        match self.stream_count {
                            Some(stream_count) => self.hold_http2(socket, stream_count).await,
                            None => self.hold_http1(socket).await,
                        };
                    }
                    sleep(INTERVAL).await;
                }
            });
        }
        RunningGreedyClient { attempt_count, _tasks: tasks }
    }

    fn build_request(self) -> Request<()> {
        let method = if self.behavior.get_body_start().is_some() { "POST" } else { "GET" };
        let request =
            Request::builder().method(method).uri(format!("http://api.test{}", self.behavior.get_path()));
        let forwarded = self.origin.forwarded_for.map(|client| ("x-forwarded-for", client.to_string()));
        let headers = self.behavior.build_headers().into_iter().chain(forwarded);
        headers.fold(request, |request, (name, value)| request.header(name, value)).body(()).unwrap()
    }

    /// Returns once the gateway has closed the connection.
    async fn hold_http1(self, mut socket: TcpStream) -> Option<()> {
        let request = self.build_request();
        let mut head =
            format!("{} {} HTTP/1.1\r\nhost: api.test\r\n", request.method(), request.uri().path());
        for (name, value) in request.headers() {
            head += &format!("{name}: {}\r\n", value.to_str().unwrap());
        }
        head += if self.behavior == Behavior::SlowHeaders { "" } else { "\r\n" };
        socket.write_all(head.as_bytes()).await.ok()?;
        socket.write_all(self.behavior.get_body_start().unwrap_or_default()).await.ok()?;
        self.wait_for_close(socket).await
    }

    async fn wait_for_close(self, mut socket: TcpStream) -> Option<()> {
        loop {
            match self.behavior {
                Behavior::SlowUpload => socket.write_all(&FILLER[..350]).await.ok()?,
                Behavior::StalledReader => {
                    socket.ready(Interest::READABLE).await.ok().filter(|ready| !ready.is_read_closed())?;
                }
                _ => return copy(&mut socket, &mut sink()).await.ok().map(drop),
            }
            sleep(INTERVAL).await;
        }
    }

    async fn hold_http2(self, mut socket: TcpStream, stream_count: usize) -> Option<()> {
        if self.behavior == Behavior::SlowHeaders {
            // The preface, empty settings, and most of a HEADERS frame of 16,000 bytes.
            let start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0\0\x3e\x80\x01\0\0\0\0\x01";
            socket.write_all(&[start, &FILLER[..15_000]].concat()).await.ok()?;
            return self.wait_for_close(socket).await;
        }
        // Each stream's window fills, and the connection's does not.
        let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake(socket);
        let (sender, connection) = handshake.await.ok()?;
        let streams = (0..stream_count).map(async |_| {
            loop {
                self.hold_stream(sender.clone()).await;
                sleep(INTERVAL).await;
            }
        });
        tokio::select! {
            closed = connection => closed.ok(),
            _ = join_all(streams) => None,
        }
    }

    /// Returns once the gateway has rejected or reset the stream.
    pub(crate) async fn hold_stream(self, sender: h2::client::SendRequest<Bytes>) -> Option<()> {
        let body_start = self.behavior.get_body_start();
        let (response, mut upload) =
            sender.ready().await.ok()?.send_request(self.build_request(), body_start.is_none()).ok()?;
        if let Some(body_start) = body_start {
            upload.send_data(Bytes::from_static(body_start), false).ok()?;
        }
        let mut response = std::pin::pin!(response);
        let response = loop {
            tokio::select! {
                response = &mut response => break response.ok()?,
                () = sleep(INTERVAL), if self.behavior == Behavior::SlowUpload => {
                    upload.send_data(Bytes::from_static(&FILLER[..350]), false).ok()?;
                }
            }
        };
        let mut body = response.into_body();
        // The flow-control window is never released.
        while body.data().await?.is_ok() {}
        None
    }
}

/// The upstream's side of each [`Behavior`], for the paths under `/greedy/`.
pub(crate) async fn serve_greedy_request(
    mut request: Request<Incoming>,
) -> Response<UnsyncBoxBody<Bytes, Infallible>> {
    let chunk = |length| Ok(Frame::data(Bytes::from_static(&FILLER[..length])));
    match request.uri().path() {
        "/greedy/download" => {
            Response::new(BodyExt::boxed_unsync(StreamBody::new(stream::repeat_with(move || {
                chunk(64 * 1024)
            }))))
        }
        "/greedy/events" => {
            let events = stream::iter([chunk(10)]).chain(stream::once(pending()));
            Response::new(BodyExt::boxed_unsync(StreamBody::new(events)))
        }
        "/greedy/socket" => {
            let upgrade = hyper::upgrade::on(&mut request);
            tokio::spawn(async { copy(&mut TokioIo::new(upgrade.await.ok()?), &mut sink()).await.ok() });
            let response = Response::builder().header("connection", "upgrade").header("upgrade", "websocket");
            response.status(StatusCode::SWITCHING_PROTOCOLS).body(full("")).unwrap()
        }
        _ => {
            while let Some(Ok(_)) = request.body_mut().frame().await {}
            Response::new(full(""))
        }
    }
}
