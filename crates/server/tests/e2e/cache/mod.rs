//! The response cache. Staleness comes from the upstream's `Age`, so that tests need not wait for time to pass.

mod crowds;
mod metering;
mod privacy;
mod serving;
mod writes;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use http::{HeaderMap, Response};
use tokio::net::TcpListener;

use crate::support::{Message, Tidegate, Upstream, Wire, full};

const CACHED: &str = "routes: [{name: items, path: /items/**, cache: true}]";
const FRESH: &str = "cache-control: max-age=600";

/// An upstream whose every answer has the call's number as its body, and the status and headers last set.
struct Origin {
    server: Upstream,
    reply: Arc<Mutex<(u16, String)>>,
    last_request: Arc<Mutex<HeaderMap>>,
    calls: Arc<AtomicUsize>,
}

impl Origin {
    async fn start(headers: &str) -> Self {
        let reply = Arc::new(Mutex::new((200, headers.to_owned())));
        let (last_request, calls) = (Arc::<Mutex<HeaderMap>>::default(), Arc::new(AtomicUsize::new(0)));
        let shared = (reply.clone(), last_request.clone(), calls.clone());
        let server = Upstream::with(move |request| {
            let (status, headers) = shared.0.lock().unwrap().clone();
            *shared.1.lock().unwrap() = request.headers().clone();
            let number = shared.2.fetch_add(1, Ordering::SeqCst) + 1;
            let fields = headers.lines().map(|line| line.split_once(": ").unwrap());
            let response =
                fields.fold(Response::builder().status(status), |it, (name, value)| it.header(name, value));
            std::future::ready(response.body(full(number.to_string())).unwrap())
        });
        Self { server: server.await, reply, last_request, calls }
    }

    async fn behind(policy: &str, headers: &str) -> (Self, Tidegate) {
        let origin = Self::start(headers).await;
        let gateway = Tidegate::before(&origin.server.url, policy).await;
        (origin, gateway)
    }

    fn set(&self, status: u16, headers: &str) {
        *self.reply.lock().unwrap() = (status, headers.to_owned());
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    fn last_saw(&self, name: &str) -> Option<String> {
        self.last_request.lock().unwrap().get(name).map(|value| value.to_str().unwrap().to_owned())
    }
}

/// A gateway before a port on which the test plays the server.
async fn by_hand(policy: &str) -> (TcpListener, Tidegate) {
    let (listener, url) = Wire::listen().await;
    (listener, Tidegate::before(&url, policy).await)
}

/// Sends a request such as `GET /items`, with headers one to a line, on a connection of its own.
async fn begin(gateway: &Tidegate, request: &str, headers: &str) -> Wire {
    let host = (!headers.starts_with("host:")).then_some("host: api.test");
    let headers: String = host.into_iter().chain(headers.lines()).map(|line| format!("{line}\r\n")).collect();
    let mut wire = gateway.connect().await;
    wire.send(format!("{request} HTTP/1.1\r\n{headers}\r\n")).await;
    wire
}

async fn ask(gateway: &Tidegate, request: &str, headers: &str) -> Message {
    begin(gateway, request, headers).await.message().await
}

/// The body that `GET /items` gets.
async fn items(gateway: &Tidegate, headers: &str) -> String {
    ask(gateway, "GET /items", headers).await.text().to_owned()
}

fn status(response: &Message) -> &str {
    response.header("cache-status").unwrap_or_default()
}

/// A response that closes its connection, so that the next call comes on a new one.
fn closing(headers: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}
