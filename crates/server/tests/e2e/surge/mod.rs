//! Queues, adaptive concurrency and breakers.

mod breakers;
mod floods;
mod queues;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use http::Response;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::support::{Message, Tidegate, Upstream, Wire, eventually, full};

fn policy(url: &str, pool: &str) -> String {
    format!(
        "upstream: api\nupstreams: {{api: {{servers: '{url}', {pool}}}}}\n\
         admin: {{listen: 127.0.0.1:0, token: sesame}}\nidentity: {{trusted_proxies: [127.0.0.1]}}"
    )
}

/// Sends a request as the client with this number.
async fn ask(wire: &mut Wire, client: u8, path: &str) {
    wire.send(format!("GET {path} HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.{client}\r\n\r\n")).await;
}

async fn get(gateway: &Tidegate, client: u8, path: &str) -> Message {
    let mut wire = gateway.connect().await;
    ask(&mut wire, client, path).await;
    wire.message().await
}

/// The sum of the series of `tidegate_upstream_NAME` that hold `label`.
async fn metric(gateway: &Tidegate, name: &str, label: &str) -> u64 {
    gateway.metric_with(&format!("tidegate_upstream_{name}"), &[label]).await
}

async fn comes_to(gateway: &Tidegate, in_flight: u64, queued: u64) {
    let now = async || [metric(gateway, "in_flight", "").await, metric(gateway, "queued", "").await];
    eventually(&format!("{in_flight} in flight and {queued} queued"), async || {
        now().await == [in_flight, queued]
    })
    .await;
}

/// An upstream with a fixed number of workers and an unbounded backlog.
struct Workers {
    upstream: Upstream,
    state: Arc<WorkersState>,
}

struct WorkersState {
    idle: Semaphore,
    paths: Mutex<Vec<String>>,
    present: AtomicUsize,
    most_present: AtomicUsize,
}

impl Workers {
    async fn start(count: usize, work: Duration) -> Self {
        let (idle, paths) = (Semaphore::new(count), Mutex::default());
        let state = Arc::new(WorkersState { idle, paths, present: 0.into(), most_present: 0.into() });
        let shared = Arc::clone(&state);
        let upstream = Upstream::with(move |request| {
            let state = Arc::clone(&shared);
            state.paths.lock().push(request.uri().path().to_owned());
            state.most_present.fetch_max(state.present.fetch_add(1, SeqCst) + 1, SeqCst);
            async move {
                let _worker = state.idle.acquire().await;
                sleep(work).await;
                state.present.fetch_sub(1, SeqCst);
                Response::new(full("done"))
            }
        });
        Self { upstream: upstream.await, state }
    }

    fn paths(&self) -> Vec<String> {
        self.state.paths.lock().clone()
    }
}
