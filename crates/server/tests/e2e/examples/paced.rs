//! `supplier.yaml` and `fragile-backend.yaml`, judged by when calls arrive.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use http::Response;
use tidegate_testbed::Redis;

use super::{API, SECRET, call, policy, serve};
use crate::support::{Tidegate, Upstream, full};

struct Server {
    upstream: Upstream,
    arrivals: Arc<Mutex<Vec<Instant>>>,
}

impl Server {
    /// Each answer holds the request's target and headers.
    async fn start() -> Self {
        let arrivals = Arc::new(Mutex::new(Vec::new()));
        let noted = Arc::clone(&arrivals);
        let upstream = Upstream::with(move |request| {
            noted.lock().unwrap().push(Instant::now());
            std::future::ready(Response::new(full(format!("{} {:?}", request.uri(), request.headers()))))
        });
        Self { upstream: upstream.await, arrivals }
    }

    /// Sends `count` calls at once. All must pass, and none may arrive ahead of `per_second`. A busy machine
    /// only makes them later.
    async fn is_paced(&self, nodes: &[Tidegate], count: usize, per_second: u32) {
        let start = Instant::now();
        let answers = join_all(nodes.iter().cycle().take(count).map(|node| node.get("/"))).await;
        assert!(answers.iter().all(|answer| answer.status() == 200), "{answers:?}");
        let arrivals = Vec::from_iter(self.arrivals.lock().unwrap().iter().map(|arrival| *arrival - start));
        assert_eq!(arrivals.len(), count);
        for (earlier, arrival) in (0..).zip(&arrivals) {
            let due = Duration::from_secs(earlier) / per_second;
            assert!(*arrival + Duration::from_millis(5) >= due, "{arrivals:?}");
        }
    }
}

#[tokio::test]
async fn five_nodes_stay_under_a_suppliers_limit_and_stop_without_their_store() {
    let (supplier, mut store) = (Server::start().await, Redis::valkey());
    let edits = [
        ("https://api.supplier.example", &*supplier.upstream.url),
        ("${STORE_URL:-redis://127.0.0.1:6379}", &store.url()),
    ];
    let policy = policy("supplier.yaml", &edits);
    let nodes = join_all([(); 5].map(|()| serve(&policy))).await;
    supplier.is_paced(&nodes, 25, 18).await;

    let answer = call(&nodes[0], "GET /orders", "Cookie: private").await;
    let seen = answer.text();
    assert!(seen.starts_with("/v2/orders ") && seen.contains(&format!("Bearer {SECRET}")), "{seen}");
    assert!(!seen.contains("private") && !seen.contains("forwarded"), "{seen}");

    store.kill();
    assert_eq!(nodes[1].get("/").await.status(), 503);
}

#[tokio::test]
async fn a_peak_reaches_a_fragile_server_at_its_pace() {
    let server = Server::start().await;
    let node = serve(&policy("fragile-backend.yaml", &[(API, &server.upstream.url), ("5/s", "5/10h")])).await;
    let nodes = [node];
    server.is_paced(&nodes, 25, 20).await;
    assert_eq!(nodes[0].get("/").await.status(), 429, "this client has had its share of the queue");
}
