//! A server that plays the identity provider.

use std::convert::Infallible;
use std::sync::Arc;

use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;

#[derive(Default)]
pub(crate) struct Provider {
    pub(crate) url: String,
    /// Its own certificate, if it speaks TLS.
    pub(crate) certificate: String,
    pub(crate) seen: Mutex<Vec<Request<Bytes>>>,
    /// Answers wait while this is locked for writing.
    pub(crate) gate: RwLock<()>,
    reply: Mutex<(u16, String)>,
}

impl Provider {
    pub(crate) async fn start(body: impl ToString) -> Arc<Self> {
        Self::serve(body, false).await
    }

    pub(crate) async fn serve(body: impl ToString, is_secure: bool) -> Arc<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()));
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], made.signing_key.into()).unwrap();
        let tls = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url =
            format!("{}://{}/", if is_secure { "https" } else { "http" }, listener.local_addr().unwrap());
        let provider = Arc::new(Self { url, certificate: made.cert.pem(), ..Self::default() });
        provider.reply(200, body);
        let serving = Arc::clone(&provider);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                if !is_secure {
                    tokio::spawn(Arc::clone(&serving).converse(stream));
                } else if let Ok(stream) = tls.accept(stream).await {
                    tokio::spawn(Arc::clone(&serving).converse(stream));
                }
            }
        });
        provider
    }

    async fn converse(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| self.answer(request));
        http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok();
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let (head, body) = request.into_parts();
        let body = body.collect().await.unwrap().to_bytes();
        self.seen.lock().push(Request::from_parts(head, body));
        let (status, body) = self.reply.lock().clone();
        drop(self.gate.read().await);
        let mut response = Response::builder().status(status);
        if status == 307 {
            response = response.header("location", &body);
        }
        Ok(response.body(body.into()).unwrap())
    }

    /// The body of a 307 is also where it leads.
    pub(crate) fn reply(&self, status: u16, body: impl ToString) {
        *self.reply.lock() = (status, body.to_string());
    }

    pub(crate) fn calls(&self) -> usize {
        self.seen.lock().len()
    }
}
