//! A server to put behind the gateway. It speaks HTTP/1 and HTTP/2.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::ServerConfig;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Message;

type Body = UnsyncBoxBody<Bytes, Infallible>;

pub(crate) fn full(body: impl Into<Bytes>) -> Body {
    Full::new(body.into()).boxed_unsync()
}

/// A body that the test writes piece by piece.
pub(crate) fn channel_body() -> (mpsc::Sender<Frame<Bytes>>, Body) {
    let (sender, mut frames) = mpsc::channel(1);
    let frames = stream::poll_fn(move |cx| frames.poll_recv(cx).map(|frame| frame.map(Ok)));
    (sender, StreamBody::new(frames).boxed_unsync())
}

/// It stops, and closes its connections, when this is dropped.
pub(crate) struct Upstream {
    pub(crate) address: SocketAddr,
    /// Such as `http://127.0.0.1:1234`.
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<Message>>>,
    connections: Arc<AtomicUsize>,
    _task: JoinSet<()>,
}

impl Upstream {
    /// Answers each request with its own body, and keeps it for the test to look at.
    pub(crate) async fn start() -> Self {
        Self::start_on(([127, 0, 0, 1], 0).into(), None).await
    }

    pub(crate) async fn start_tls(tls: ServerConfig) -> Self {
        Self::start_on(([127, 0, 0, 1], 0).into(), Some(tls)).await
    }

    pub(crate) async fn start_on(address: SocketAddr, tls: Option<ServerConfig>) -> Self {
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        let echo = move |request: Request<Incoming>| {
            let (head, body) = request.into_parts();
            let headers =
                head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let first_line = format!("{} {} {:?}", head.method, head.uri, head.version);
            // Noted before the body is read, so that a request which is cut short shows too.
            seen.lock().unwrap().push(Message { first_line, headers: headers.collect(), body: Vec::new() });
            async { Response::new(full(body.collect().await.unwrap_or_default().to_bytes())) }
        };
        Self { requests, ..Self::serve(address, tls, echo).await }
    }

    /// Answers with `handle`.
    pub(crate) async fn with<F>(handle: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        Self::serve(([127, 0, 0, 1], 0).into(), None, handle).await
    }

    pub(crate) async fn serve<F>(
        address: SocketAddr,
        tls: Option<ServerConfig>,
        handle: impl Fn(Request<Incoming>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let listener = TcpListener::bind(address).await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        let (handle, tls) = (Arc::new(handle), tls.map(|tls| TlsAcceptor::from(Arc::new(tls))));
        let service = service_fn(move |request| {
            let response = handle(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let (connections, mut task) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let accepted = Arc::clone(&connections);
        task.spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                while open.try_join_next().is_some() {}
                accepted.fetch_add(1, Ordering::Relaxed);
                socket.set_nodelay(true).unwrap();
                let (service, tls, http) =
                    (service.clone(), tls.clone(), auto::Builder::new(TokioExecutor::new()));
                open.spawn(async move {
                    match tls {
                        Some(tls) => {
                            http.serve_connection(TokioIo::new(tls.accept(socket).await?), service).await
                        }
                        None => http.serve_connection_with_upgrades(TokioIo::new(socket), service).await,
                    }
                });
            }
        });
        Self { address, url, requests: Arc::default(), connections, _task: task }
    }

    /// The heads of the requests so far, in order.
    pub(crate) fn requests(&self) -> Vec<Message> {
        self.requests.lock().unwrap().clone()
    }

    pub(crate) fn targets(&self) -> Vec<String> {
        self.requests().iter().map(|request| request.target().to_owned()).collect()
    }

    pub(crate) fn last_request(&self) -> Message {
        self.requests().pop().expect("no request came")
    }

    /// How many connections it has accepted in all.
    pub(crate) fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }
}
