use std::collections::BTreeSet;
use std::time::Duration;

use http::Response;

use super::{Workers, ask, comes_to, get, metric, policy};
use crate::support::{BINARY, Tidegate, Upstream, Wire, channel_body, run};

/// A pool with one slot, which a request holds until the upstream is given a worker.
async fn blocked(queue: &str) -> (Workers, Tidegate, Wire) {
    let workers = Workers::start(0, Duration::from_millis(20)).await;
    let gateway =
        Tidegate::start(&policy(&workers.upstream.url, &format!("concurrency: 1, queue: {queue}"))).await;
    let first = join(&gateway, 9, "/first", 0).await;
    (workers, gateway, first)
}

async fn join(gateway: &Tidegate, client: u8, path: &str, queued: u64) -> Wire {
    let mut wire = gateway.connect().await;
    ask(&mut wire, client, path).await;
    comes_to(gateway, 1, queued).await;
    wire
}

#[tokio::test]
async fn each_client_keeps_its_order_and_a_light_one_does_not_wait_behind_a_heavy_one() {
    let (workers, gateway, _first) = blocked("{wait: 1h}").await;
    let mut waiting = Vec::new();
    for number in 1..=6 {
        waiting.push(join(&gateway, 1, &format!("/a{number}"), number).await);
    }
    waiting.push(join(&gateway, 2, "/b", 7).await);
    workers.state.idle.add_permits(1);
    for wire in &mut waiting {
        assert_eq!(wire.message().await.status(), 200);
    }
    assert_eq!(workers.paths(), ["/first", "/a1", "/b", "/a2", "/a3", "/a4", "/a5", "/a6"]);
}

#[tokio::test]
async fn a_full_queue_sheds_its_heaviest_client_with_503_and_a_jittered_retry_time() {
    let (_workers, gateway, _first) = blocked("{size: 2, wait: 1h}").await;
    let (_kept, mut displaced) = (join(&gateway, 1, "/", 1).await, join(&gateway, 1, "/", 2).await);
    let mut waits = BTreeSet::new();
    for _ in 0..40 {
        let shed = get(&gateway, 1, "/").await;
        assert_eq!((shed.status(), shed.header("content-type")), (503, Some("application/problem+json")));
        waits.insert(shed.header("retry-after").unwrap().parse::<u8>().unwrap());
    }
    assert!(waits.len() > 1 && waits.iter().all(|wait| (1..=3).contains(wait)), "{waits:?}");
    let _other = join(&gateway, 2, "/", 2).await;
    assert_eq!(displaced.message().await.status(), 503);
    assert_eq!(metric(&gateway, "shed_total", "queue_full").await, 40);
    assert_eq!(metric(&gateway, "shed_total", "displaced").await, 1);
}

#[tokio::test]
async fn a_wait_is_bounded() {
    let (workers, gateway, _first) = blocked("{wait: 100ms}").await;
    assert_eq!(get(&gateway, 1, "/").await.status(), 503);
    assert_eq!((metric(&gateway, "shed_total", "timed_out").await, workers.paths().len()), (1, 1));
}

#[tokio::test]
async fn a_client_that_leaves_is_forgotten_even_behind_its_body() {
    let (workers, gateway, first) = blocked("{wait: 1h}").await;
    for body in [String::new(), "x".repeat(500_000)] {
        let mut wire = gateway.connect().await;
        wire.request("POST /gone", &body).await;
        comes_to(&gateway, 1, 1).await;
        wire.close();
        comes_to(&gateway, 1, 0).await;
    }
    first.close();
    comes_to(&gateway, 0, 0).await;
    assert_eq!(workers.paths(), ["/first"]);
}

#[tokio::test]
async fn a_reload_keeps_the_requests_in_flight_and_in_the_queue() {
    let (workers, gateway, _first) = blocked("{wait: 1h}").await;
    let mut waiting = [join(&gateway, 1, "/", 1).await, join(&gateway, 1, "/", 2).await];
    gateway.reload(&policy(&workers.upstream.url, "concurrency: 2, idle_timeout: 1s")).await;
    comes_to(&gateway, 2, 1).await;
    assert_eq!(metric(&gateway, "concurrency_limit", "").await, 2);
    gateway.reload(&policy(&workers.upstream.url, "")).await;
    comes_to(&gateway, 3, 0).await;
    workers.state.idle.add_permits(1);
    assert_eq!(waiting[1].message().await.status(), 200);
}

#[tokio::test]
async fn a_stream_holds_its_slot_to_its_end() {
    let upstream = Upstream::with(async |_| {
        let (sender, body) = channel_body();
        tokio::spawn(async move { sender.closed().await });
        Response::new(body)
    });
    let upstream = upstream.await;
    for concurrency in ["1", "{max: 1}"] {
        let gateway =
            Tidegate::start(&policy(&upstream.url, &format!("concurrency: {concurrency}, queue: 0"))).await;
        let mut stream = join(&gateway, 1, "/", 0).await;
        assert_eq!((stream.head().await.status(), get(&gateway, 2, "/").await.status()), (200, 503));
        stream.close();
        comes_to(&gateway, 0, 0).await;
    }
}

#[tokio::test]
async fn mistakes_are_explained() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (pool, explanation) in [
        ("concurrency: 0", "expected `adaptive`, or a number"),
        ("concurrency: {min: 9, max: 3}", "`min` cannot be more than `max`"),
        ("queue: {size: 5}", "until the pool has a `concurrency`"),
        ("concurrency: 1, queue: {wait: 0s}", "longer than zero"),
        ("breaker: false, cooldown: 1s", "need the breaker"),
    ] {
        std::fs::write(&file, Tidegate::complete(&policy("http://127.0.0.1:1", pool))).unwrap();
        let output = run(BINARY, &["check", "-c", file.path().to_str().unwrap()]).await;
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(explanation), "{said}");
    }
}

#[tokio::test]
async fn a_paying_client_displaces_a_free_one_and_goes_first() {
    let workers = Workers::start(0, Duration::from_millis(20)).await;
    let pool = policy(&workers.upstream.url, "concurrency: 1, queue: {size: 3, wait: 1h}");
    // The digest of `paid`.
    let key = "sha256:268ad70eb5bc4737a2ae28162cbca30118cc94520e49ef1ac5f72c85d3f2caa9";
    let accounts =
        format!("plans: {{pro: {{priority: 10}}}}\naccounts: {{acme: {{plan: pro, keys: ['{key}']}}}}");
    let pool = pool.replace("identity: {", "identity: {api_key: {header: x-api-key}, ");
    let gateway = Tidegate::start(&format!("{pool}\n{accounts}")).await;
    let mut free = Vec::new();
    for queued in 0..4 {
        free.push(join(&gateway, 1, "/free", queued).await);
    }
    let mut paying = gateway.connect().await;
    paying.send("GET /paid HTTP/1.1\r\nHost: a\r\nX-API-Key: paid\r\n\r\n").await;
    assert_eq!(free[3].message().await.status(), 503);
    workers.state.idle.add_permits(1);
    assert_eq!((paying.message().await.status(), &*workers.paths()[1]), (200, "/paid"));
}
