//! A greedy client cannot take a node's connections, descriptors, memory, pool slots or cache from other clients.

use std::fs;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::greedy::{Behavior, ClientOrigin, GREEDY_LIMITS, GreedyClient, serve_greedy_request};
use crate::support::{BINARY, Tidegate, Upstream, eventually, full, soon};

const BUDGET_MIB: usize = 16;
/// For what the budget does not count: the fixed cost of each connection, and the allocator's free lists.
const OVERHEAD_MIB: usize = 32;
const MAX_CONNECTIONS: usize = 200;
const MAX_DESCRIPTORS: usize = 600;
const TRUSTED_PROXY: [u8; 4] = [127, 0, 0, 9];
const LARGE_BODY_BYTES: usize = 4 << 20;

async fn start_upstream() -> Upstream {
    Upstream::with(async |request: Request<hyper::body::Incoming>| {
        let cacheable =
            |length| Response::builder().header("cache-control", "max-age=600").body(full(vec![7; length]));
        match request.uri().path().split('/').nth(1).unwrap() {
            "greedy" => serve_greedy_request(request).await,
            "large" => cacheable(LARGE_BODY_BYTES).unwrap(),
            "medium" => Response::new(full(vec![7; 70_000])),
            "small" => cacheable(1000).unwrap(),
            _ => Response::new(full(request.into_body().collect().await.unwrap().to_bytes())),
        }
    })
    .await
}

/// No timeout ends a greedy client's requests, so only eviction can.
async fn start_gateway(upstream: &Upstream, pool_settings: &str) -> Tidegate {
    let policy = format!(
        "admin: {{listen: 0}}
identity: {{trusted_proxies: [127.0.0.9]}}
clients:
  max_connections: {MAX_CONNECTIONS}
  max_buffered_bytes: {BUDGET_MIB}MiB
  header_timeout: 1h
  stall_timeout: 1h
cache: {{size: 16MiB, max_entry_size: 8MiB}}
routes: [{{name: cached, path: [/large/*, /small/*], cache: true}}]
upstream: api
upstreams: {{api: {{servers: '{}', {pool_settings}}}}}
limits: {GREEDY_LIMITS}",
        upstream.url
    );
    let directory = TempDir::new().unwrap();
    fs::write(directory.path().join("policy.yaml"), Tidegate::complete(&policy)).unwrap();
    let mut command = Command::new("prlimit");
    command.arg(format!("--nofile={MAX_DESCRIPTORS}")).args([BINARY, "serve", "-c", "policy.yaml"]);
    Tidegate::launch(directory, &mut command).await
}

fn build_request(origin: ClientOrigin, method: &str, path: &str, body: Bytes) -> Request<Full<Bytes>> {
    let request =
        Request::builder().method(method).uri(format!("http://api.test{path}")).header("host", "api.test");
    let forwarded = origin.forwarded_for.into_iter();
    let request =
        forwarded.fold(request, |request, client| request.header("x-forwarded-for", client.to_string()));
    request.body(Full::new(body)).unwrap()
}

/// Sends `request` on a new connection.
async fn send_request(
    gateway: &Tidegate,
    origin: ClientOrigin,
    is_http2: bool,
    request: Request<Full<Bytes>>,
) -> hyper::Result<Response<Bytes>> {
    let (socket, mut tasks) = (TokioIo::new(origin.connect(gateway.address).await.unwrap()), JoinSet::new());
    let response = if is_http2 {
        let (mut sender, connection) = http2::handshake(TokioExecutor::new(), socket).await?;
        tasks.spawn(connection);
        sender.send_request(request).await?
    } else {
        let (mut sender, connection) = http1::handshake(socket).await?;
        tasks.spawn(connection);
        sender.send_request(request).await?
    };
    let (head, body) = response.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

/// A well-behaved client's uploads and downloads all succeed.
async fn assert_served(gateway: &Tidegate, origin: ClientOrigin, request_count: usize, greedy: GreedyClient) {
    let body = Bytes::from(vec![b'b'; 50_000]);
    for index in 0..request_count {
        let request = build_request(origin, "POST", "/echo", body.clone());
        let response = soon("a response", send_request(gateway, origin, index % 2 == 1, request)).await;
        let response =
            response.unwrap_or_else(|error| panic!("request {index} beside {greedy:?}: {error:?}"));
        assert_eq!(response.status(), 200, "request {index} beside {greedy:?}: {response:?}");
        assert!(*response.body() == body, "request {index} beside {greedy:?} got another body");
        sleep(Duration::from_millis(50)).await;
    }
}

async fn assert_isolated(upstream: &Upstream, greedy: GreedyClient, well_behaved: ClientOrigin) {
    let gateway = start_gateway(upstream, "").await;
    assert_served(&gateway, well_behaved, 2, greedy).await;
    let baseline_kib = gateway.status("VmHWM");
    let running = greedy.start(gateway.address);
    eventually("the greedy client's connections", async || {
        running.attempt_count() >= greedy.connection_count
    })
    .await;
    assert_served(&gateway, well_behaved, 20, greedy).await;
    let growth_mib = (gateway.status("VmHWM") - baseline_kib) / 1024;
    eprintln!("{greedy:?}: memory grew by {growth_mib} MiB");
    assert!(growth_mib <= BUDGET_MIB + OVERHEAD_MIB, "memory grew by {growth_mib} MiB beside {greedy:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_kind_of_greedy_client_is_contained() {
    let upstream = start_upstream().await;
    for behavior in Behavior::ALL {
        let connection_count = MAX_CONNECTIONS + 20;
        let http1 =
            GreedyClient { behavior, origin: ClientOrigin::direct(2), connection_count, stream_count: None };
        assert_isolated(&upstream, http1, ClientOrigin::direct(3)).await;
        let http2 = match behavior {
            Behavior::WebSocket => continue,
            Behavior::SlowHeaders => GreedyClient { stream_count: Some(1), ..http1 },
            _ => GreedyClient { stream_count: Some(40), connection_count: 20, ..http1 },
        };
        assert_isolated(&upstream, http2, ClientOrigin::direct(3)).await;
    }
}

fn behind_proxy(last_octet: u8) -> ClientOrigin {
    ClientOrigin { source: TRUSTED_PROXY.into(), forwarded_for: Some([192, 0, 2, last_octet].into()) }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_clients_of_a_trusted_proxy_are_isolated_from_each_other() {
    let upstream = start_upstream().await;
    for behavior in [Behavior::WebSocket, Behavior::StalledReader] {
        let connection_count = MAX_CONNECTIONS + 20;
        let greedy = GreedyClient { behavior, origin: behind_proxy(1), connection_count, stream_count: None };
        assert_isolated(&upstream, greedy, behind_proxy(2)).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn eviction_spares_the_other_streams_of_a_trusted_proxys_connection() {
    let upstream = start_upstream().await;
    let gateway = start_gateway(&upstream, "").await;
    let socket = behind_proxy(1).connect(gateway.address).await.unwrap();
    let (sender, connection) = h2::client::handshake(socket).await.unwrap();
    let mut tasks = JoinSet::new();
    tasks.spawn(async { connection.await.ok() });
    let start_stream = |behavior, client| {
        let greedy = GreedyClient {
            behavior,
            origin: behind_proxy(client),
            connection_count: 1,
            stream_count: Some(1),
        };
        greedy.hold_stream(sender.clone())
    };
    let other_stream = tasks.spawn(start_stream(Behavior::EventStream, 2));
    (0..100).for_each(|_| drop(tasks.spawn(start_stream(Behavior::DelayedRequest, 1))));
    eventually("evictions", async || tasks.try_join_next().is_some() && tasks.len() < 50).await;

    let request = build_request(behind_proxy(2), "POST", "/echo", Bytes::new()).map(drop);
    let (response, mut upload) = sender.clone().ready().await.unwrap().send_request(request, false).unwrap();
    upload.send_data(Bytes::from_static(b"body"), true).unwrap();
    assert_eq!(soon("a response", response).await.unwrap().status(), 200);
    assert!(!other_stream.is_finished());
    assert!(gateway.logs("reached `clients.max_buffered_bytes`").await.contains("client=192.0.2.1"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_greedy_client_cannot_keep_pool_slots_from_a_waiting_client() {
    use Behavior::{EventStream, SlowUpload, StalledReader, StalledUpload, WebSocket};
    let upstream = start_upstream().await;
    let cases = [
        (StalledUpload, None),
        (StalledUpload, Some(10)),
        (StalledReader, None),
        (StalledReader, Some(10)),
        (SlowUpload, None),
        (EventStream, Some(10)),
        (WebSocket, None),
    ];
    let checks = cases.map(async |(behavior, stream_count)| {
        let gateway = start_gateway(&upstream, "concurrency: 20, queue: {wait: 6s}").await;
        let connection_count = 30 / stream_count.unwrap_or(1);
        let greedy =
            GreedyClient { behavior, origin: ClientOrigin::direct(2), connection_count, stream_count };
        let _running = greedy.start(gateway.address);
        eventually("a full pool", async || gateway.metric("tidegate_upstream_in_flight").await == 20).await;
        assert_served(&gateway, ClientOrigin::direct(3), 2, greedy).await;
        assert_ne!(gateway.metric_with("tidegate_evictions_total", &["pool_slots"]).await, 0, "{greedy:?}");
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_stalled_upload_that_loses_its_slot_is_told_why() {
    let upstream = start_upstream().await;
    let gateway = start_gateway(&upstream, "concurrency: 1, queue: {wait: 30s}").await;
    let mut stalled = gateway.connect().await;
    stalled.send("POST /greedy/upload HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\nx").await;
    eventually("a full pool", async || gateway.metric("tidegate_upstream_in_flight").await == 1).await;
    assert_eq!(gateway.get("/echo").await.status(), 200);
    let response = stalled.message().await;
    assert_eq!((response.status(), response.header("connection")), (408, Some("close")));
    assert!(response.text().contains("arrived too slowly"), "{}", response.text());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn unread_cacheable_responses_cost_other_clients_no_hits() {
    let upstream = start_upstream().await;
    let (gateway, origin) = (start_gateway(&upstream, "").await, ClientOrigin::direct(3));
    let get_cache_status = async |path: &str| {
        let response =
            send_request(&gateway, origin, false, build_request(origin, "GET", path, Bytes::new()));
        soon("a response", response).await.unwrap().headers()["cache-status"].to_str().unwrap().to_owned()
    };
    assert!(get_cache_status("/small/before").await.contains("stored"));

    let mut sockets = Vec::new();
    for index in 0..40 {
        let mut socket = ClientOrigin::direct(2).connect(gateway.address).await.unwrap();
        socket
            .write_all(format!("GET /large/{index} HTTP/1.1\r\nHost: api.test\r\n\r\n").as_bytes())
            .await
            .unwrap();
        soon("the start of a response", socket.readable()).await.unwrap();
        sockets.push(socket);
    }
    assert_eq!(get_cache_status("/small/before").await, "tidegate; hit");
    assert!(get_cache_status("/small/after").await.contains("stored"));
    assert_eq!(get_cache_status("/small/after").await, "tidegate; hit");
    assert!(gateway.logs("reached `clients.max_buffered_bytes`").await.contains("client=127.0.0.2"));

    drop(sockets);
    eventually("the buffers to be released", async || gateway.metric("tidegate_buffered_bytes").await == 0)
        .await;
}

#[tokio::test]
async fn a_stalled_http2_stream_times_out_while_another_stream_is_active() {
    let upstream = start_upstream().await;
    let gateway = Tidegate::before(&upstream.url, "clients: {stall_timeout: 500ms}").await;
    let origin = ClientOrigin::direct(2);
    let socket = origin.connect(gateway.address).await.unwrap();
    let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake(socket);
    let ((sender, connection), mut tasks) = (handshake.await.unwrap(), JoinSet::new());
    tasks.spawn(async { connection.await.ok() });
    let greedy = GreedyClient {
        behavior: Behavior::StalledReader,
        origin,
        connection_count: 1,
        stream_count: Some(1),
    };
    let stalled = tasks.spawn(greedy.hold_stream(sender.clone()));
    eventually("the stalled stream to be reset", async || {
        let request = build_request(origin, "GET", "/echo", Bytes::new()).map(drop);
        let (response, _) = sender.clone().ready().await.unwrap().send_request(request, true).unwrap();
        assert_eq!(response.await.unwrap().status(), 200);
        stalled.is_finished()
    })
    .await;
}

#[tokio::test]
async fn a_discarded_body_is_not_counted_as_buffered() {
    let upstream = start_upstream().await;
    let gateway = Tidegate::before(&upstream.url, "admin: {listen: 0}\nlimits: {one: 1/day}").await;
    let mut connection = gateway.connect().await;
    assert_eq!(connection.get("/echo").await.status(), 200);
    connection.send("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 250000\r\n\r\n").await;
    assert_eq!(connection.message().await.status(), 429);
    connection.send(vec![b'x'; 250_000]).await;
    // The gauge is updated each second.
    sleep(Duration::from_secs(2)).await;
    eventually("the buffers to be released", async || gateway.metric("tidegate_buffered_bytes").await == 0)
        .await;
}

#[tokio::test]
async fn evicting_the_unread_ends_of_responses_keeps_a_trusted_proxys_connection_open() {
    let upstream = start_upstream().await;
    let policy =
        "admin: {listen: 0}\nidentity: {trusted_proxies: [127.0.0.9]}\nclients: {max_buffered_bytes: 1MiB}";
    let gateway = Tidegate::before(&upstream.url, policy).await;
    let socket = behind_proxy(1).connect(gateway.address).await.unwrap();
    let handshake =
        h2::client::Builder::new().initial_connection_window_size(1 << 30).handshake::<_, Bytes>(socket);
    let ((sender, connection), mut tasks) = (handshake.await.unwrap(), JoinSet::new());
    tasks.spawn(connection);
    let fetch = async |client, path| {
        let request = build_request(behind_proxy(client), "GET", path, Bytes::new()).map(drop);
        soon("a response", sender.clone().ready().await?.send_request(request, true)?.0).await
    };
    let mut unread_responses = Vec::new();
    for _ in 0..200 {
        unread_responses.push(fetch(1, "/medium").await);
    }
    sleep(Duration::from_secs(1)).await;
    assert_eq!(fetch(2, "/echo").await.unwrap().status(), 200);
    assert_ne!(gateway.metric_with("tidegate_evictions_total", &["buffered_bytes"]).await, 0);
}
