//! Slow, idle, oversized and too many clients meet the stated limits.

mod exhaustion;
mod isolation;

use std::fs;
use std::future::ready;
use std::time::Duration;

use http::Response;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::sleep;

use crate::support::{Authority, BINARY, Tidegate, Upstream, Wire, curl, eventually, full, try_curl};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

#[tokio::test]
async fn a_connection_that_never_completes_a_request_is_closed() {
    let folder = TempDir::new().unwrap();
    Authority::new().issue_into(&folder, "api.test");
    let policy = "listen: [0, {address: 0, tls: {cert: cert.pem, key: key.pem}}]
clients: {header_timeout: 300ms}
upstream: http://127.0.0.1:1";
    let gateway = Tidegate::start_in(folder, policy).await;
    let (mut silent, mut http2, mut trickling) =
        (gateway.connect().await, gateway.connect().await, gateway.connect().await);
    let mut no_handshake = Wire::connect(gateway.listener("gateway", 1).await).await;
    http2.try_send(HTTP2_PREFACE).await;

    trickling.try_send("GET / HTTP/1.1\r\nX-Slow: ").await;
    eventually("the trickle to be cut off", async || !trickling.try_send("a").await).await;
    assert_eq!((silent.rest().await, no_handshake.rest().await), (String::new(), String::new()));
    http2.rest().await;
}

#[tokio::test]
async fn an_idle_connection_is_closed_but_one_that_waits_for_its_answer_is_not() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "clients: {idle_timeout: 100ms, stall_timeout: 100ms}").await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    sleep(Duration::from_secs(1)).await;
    upstream.respond("slow").await;
    assert_eq!(client.message().await.text(), "slow");
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn a_connection_that_has_given_back_its_buffers_carries_on_where_it_was() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "").await;
    let (mut between_requests, mut amid_a_request) = (gateway.connect().await, gateway.connect().await);
    between_requests.get("/").await;
    amid_a_request.exchange("GET / HTTP/1.1\r\nHost: a\r\n\r\nGET /seco").await;
    sleep(Duration::from_secs(2)).await;

    assert_eq!(between_requests.get("/").await.status(), 200);
    assert_eq!(amid_a_request.exchange("nd HTTP/1.1\r\nHost: a\r\n\r\n").await.status(), 200);
    assert_eq!(upstream.last_request().target(), "/second");
}

#[tokio::test]
async fn a_body_that_stops_gets_408_and_frees_the_upstream() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "clients: {stall_timeout: 300ms}").await;
    let mut client = gateway.connect().await;
    assert_eq!(
        client.exchange("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf").await.status(),
        408
    );
    assert!(Wire::next(&server).await.rest().await.ends_with("half"));
    assert_eq!(client.rest().await, "");
}

#[tokio::test]
async fn a_client_that_stops_reading_frees_the_upstream() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "clients: {stall_timeout: 300ms}").await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    upstream.send("HTTP/1.1 200 OK\r\n\r\n").await;
    let mebibyte = vec![b'x'; 1 << 20];
    eventually("the download to be cut off", async || !upstream.try_send(&mebibyte).await).await;
}

#[tokio::test]
async fn a_slow_but_steady_reader_gets_all_of_a_large_answer() {
    let line = "x".repeat(32 << 10) + "\n";
    let body = line.repeat(512);
    let upstream = Upstream::with(move |_| ready(Response::new(full(body.clone())))).await;
    let gateway = Tidegate::before(&upstream.url, "clients: {stall_timeout: 2s}").await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    client.head().await;
    // At this pace a send buffer of some megabytes would take longer than the timeout to make room.
    for number in 0..512 {
        sleep(Duration::from_millis(if number < 40 { 100 } else { 0 })).await;
        assert!(client.until("\n").await == line, "line {number}");
    }
}

#[tokio::test]
async fn oversized_headers_and_bodies_are_refused() {
    let upstream = Upstream::start().await;
    let gateway =
        Tidegate::before(&upstream.url, "clients: {max_header_bytes: 2KiB, max_body_bytes: 10}").await;
    let (url, header) = (gateway.url("/"), |length| format!("X-Big: {}", "x".repeat(length)));
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        assert_eq!(curl(&[version, "-H", &header(2100), &url]).await.status(), 431);
        assert_eq!(curl(&[version, "-d", "eleven long", &url]).await.status(), 413);
    }
    assert!(upstream.requests().is_empty());
    assert_eq!(curl(&["-H", "Transfer-Encoding: chunked", "-d", "eleven long", &url]).await.status(), 413);
    assert_eq!(curl(&["-H", &header(1500), "-d", "ten long..", &url]).await.status(), 200);
}

#[tokio::test]
async fn connections_past_the_limit_are_turned_away_until_one_has_had_its_answer() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "clients: {max_connections: 1}").await;
    let mut first = gateway.connect().await;
    first.request("GET /", "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    assert!(try_curl(&[&gateway.url("/")]).await.is_err());
    gateway.logs("clients.max_connections").await;
    upstream.respond("").await;
    assert_eq!(first.message().await.status(), 200);
    drop((server, upstream));
    eventually("a free place", async || try_curl(&[&gateway.url("/")]).await.is_ok()).await;
}

#[tokio::test]
async fn running_out_of_descriptors_only_delays_new_clients() {
    let (upstream, folder) = (Upstream::start().await, TempDir::new().unwrap());
    let policy = format!("upstream: {}\nclients: {{max_connections: 1000}}", upstream.url);
    fs::write(folder.path().join("policy.yaml"), Tidegate::complete(&policy)).unwrap();
    let script = "ulimit -n 48 && exec \"$0\" serve -c policy.yaml";
    let gateway = Tidegate::launch(folder, Command::new("sh").args(["-c", script, BINARY])).await;
    let mut crowd = Vec::new();
    for _ in 0..60 {
        crowd.push(gateway.connect().await);
    }
    gateway.logs("reached the limit on file descriptors").await;
    let mut last = crowd.pop().unwrap();
    drop(crowd);
    eventually("an answer", async || last.get("/").await.status() == 200).await;
}
