//! Requests that a leaky bucket or `wait` holds back.

use std::time::Instant;

use crate::support::{Tidegate, Upstream, Wire, eventually, try_curl};

async fn leaky(upstream: &Upstream, rate: &str) -> Tidegate {
    let limit = format!("limits: {{slow: {{rate: {rate}, algorithm: leaky-bucket, queue: 10, by: global}}}}");
    Tidegate::before(&upstream.url, &limit).await
}

/// Returns once the request is in the queue, which is when the gateway first asks for its body.
async fn join_queue(gateway: &Tidegate, path: &str, length: usize) -> Wire {
    let mut client = gateway.connect().await;
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: {length}\r\n\r\n"
    );
    assert_eq!(client.exchange(head).await.status(), 100);
    client
}

#[tokio::test]
async fn held_requests_leave_in_order_at_the_rate_with_their_bodies() {
    let upstream = Upstream::start().await;
    let gateway = leaky(&upstream, "2/s").await;
    let (started, mut clients) = (Instant::now(), Vec::new());
    let bodies = ["a".repeat(5), "b".repeat(300_000), "c".into(), "d".repeat(9 << 20), "e".into()];
    for (number, body) in bodies.iter().enumerate() {
        clients.push(join_queue(&gateway, &format!("/{number}"), body.len()).await);
    }
    for (client, body) in clients.iter_mut().zip(&bodies) {
        assert!(client.exchange(body).await.text() == body);
    }
    assert_eq!(upstream.targets(), ["/0", "/1", "/2", "/3", "/4"]);
    assert!(started.elapsed().as_millis() >= 2000);
}

#[tokio::test]
async fn a_request_whose_client_leaves_is_never_sent() {
    let upstream = Upstream::start().await;
    let gateway = leaky(&upstream, "1/4s").await;
    gateway.get("/first").await;

    gateway.connect().await.request("GET /no-body", "").await;
    gateway.connect().await.request("POST /small-body", "order").await;
    gateway.connect().await.request("POST /large-body", &"x".repeat(3 << 20)).await;
    join_queue(&gateway, "/half-a-body", 9).await.send("half").await;
    let mut pipelining = join_queue(&gateway, "/pipelined", 1).await;
    pipelining.send("xGET /behind HTTP/1.1\r\nHost: a\r\n\r\n").await;
    drop(pipelining);
    assert!(
        try_curl(&["--http2-prior-knowledge", "-m", "0.3", "-d", "x", &gateway.url("/http2")]).await.is_err()
    );

    // Had any of them kept its place, it would have gone before this one.
    assert_eq!(gateway.get("/last").await.status(), 200);
    assert_eq!(upstream.targets(), ["/first", "/last"]);
}

#[tokio::test]
async fn a_place_in_a_full_queue_is_free_again_when_its_client_leaves() {
    let upstream = Upstream::start().await;
    let gateway =
        Tidegate::before(&upstream.url, "limits: {slow: {rate: 1/hour, algorithm: leaky-bucket, queue: 1}}")
            .await;
    gateway.get("/").await;
    let waiting = join_queue(&gateway, "/", 1).await;
    assert_eq!(gateway.get("/").await.status(), 429);
    drop(waiting);
    let asks = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\n";
    eventually("the place", async || gateway.connect().await.exchange(asks).await.status() == 100).await;
}

#[tokio::test]
async fn wait_holds_a_request_instead_of_refusing_it() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "limits: {all: {rate: 2/s, burst: 1, wait: 5s}}").await;
    let (started, mut client) = (Instant::now(), gateway.connect().await);
    for _ in 0..3 {
        assert_eq!(client.get("/").await.status(), 200);
    }
    assert!(started.elapsed().as_millis() >= 1000);
}

#[tokio::test]
async fn a_drain_lets_a_held_request_through() {
    let upstream = Upstream::start().await;
    let mut gateway = leaky(&upstream, "1/2s").await;
    gateway.get("/").await;
    let mut held = join_queue(&gateway, "/", 1).await;
    gateway.signal("TERM").await;
    assert_eq!(held.exchange("x").await.text(), "x");
    assert_eq!(gateway.exit_code().await, Some(0));
}
