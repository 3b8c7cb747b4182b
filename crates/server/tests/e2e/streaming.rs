//! What does not end at once: events, large bodies, trailers, WebSocket and gRPC.

use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use http::Response;
use http_body::Frame;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tokio_tungstenite::{accept_async, connect_async, tungstenite};
use tonic::Code;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic_health::ServingStatus;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::{HealthReporter, health_reporter};

use crate::support::{ReservedPort, Tidegate, Upstream, Wire, channel_body, full, run, soon, try_curl};

const CHUNKED: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n";

#[tokio::test]
async fn each_event_arrives_before_the_next_is_sent_and_leaving_ends_the_stream() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    let mut client = gateway.connect().await;
    client.request("GET /events", "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    upstream.send(CHUNKED).await;
    assert_eq!(client.head().await.status(), 200);
    for number in 0..5 {
        let event = format!("9\r\ndata: {number}\n\n\r\n");
        upstream.send(&event).await;
        assert_eq!(client.until("\n\n\r\n").await, event);
    }
    drop(client);
    assert_eq!(upstream.rest().await, "");
}

#[tokio::test]
async fn a_response_that_is_cut_short_or_falls_silent_does_not_look_complete() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before_pool(&format!("servers: '{url}', stream_timeout: 300ms")).await;
    for version in ["--http1.0", "--http1.1", "--http2-prior-knowledge"] {
        let arguments = [version, &gateway.url("/")];
        let (whole, ()) = tokio::join!(try_curl(&arguments), async {
            let last = CHUNKED.replacen("\r\n", "\r\nConnection: close\r\n", 1);
            Wire::accept(&server).await.0.send(format!("{last}3\r\nall\r\n0\r\n\r\n")).await;
        });
        assert_eq!(whole.unwrap().text(), "all", "{version}");
        for stays_open in [false, true] {
            let (outcome, _upstream) = tokio::join!(try_curl(&arguments), async {
                let (mut upstream, _) = Wire::accept(&server).await;
                upstream.send(format!("{CHUNKED}4\r\nhalf\r\n")).await;
                stays_open.then_some(upstream)
            });
            assert!(outcome.is_err(), "{version}: {outcome:?}");
        }
    }
}

/// Sends mebibytes until one is not taken for a second, and returns how many were.
async fn fill(mut send: impl AsyncFnMut(Bytes)) -> usize {
    let mebibyte = Bytes::from(vec![b'x'; 1 << 20]);
    for sent in 0..256 {
        if timeout(Duration::from_secs(1), send(mebibyte.clone())).await.is_err() {
            return sent;
        }
    }
    panic!("the gateway took everything, though nothing was read from it");
}

#[tokio::test]
async fn a_slow_reader_slows_the_writer_instead_of_filling_memory() {
    for protocol in ["http1", "http2"] {
        let (download, body) = channel_body();
        let body = Mutex::new(Some(body));
        let upstream = Upstream::with(move |request| {
            let body = body.lock().unwrap().take();
            async move {
                let Some(body) = body else {
                    let _never_read = request;
                    return std::future::pending().await;
                };
                Response::new(body)
            }
        })
        .await;
        let gateway =
            Tidegate::before_pool(&format!("servers: '{}', protocol: {protocol}", upstream.url)).await;
        let (mut reader, mut writer) = (gateway.connect().await, gateway.connect().await);
        reader.request("GET /", "").await;
        reader.head().await;
        let before = gateway.resident_mebibytes().await;

        writer.send("PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 1000000000\r\n\r\n").await;
        let (down, up) = tokio::join!(
            fill(async |bytes| download.send(Frame::data(bytes)).await.unwrap()),
            fill(async |bytes| writer.send(bytes).await),
        );
        let grown = gateway.resident_mebibytes().await.saturating_sub(before);
        assert!(grown < 24, "{protocol}: grew by {grown} MiB, with {down} MiB down and {up} MiB up");
    }
}

#[tokio::test]
async fn trailers_pass_in_both_directions() {
    let upstream = Upstream::with(async |request| {
        let trailers = request.into_body().collect().await.unwrap().trailers().unwrap().clone();
        let (frames, body) = channel_body();
        frames.send(Frame::trailers(trailers)).await.unwrap();
        Response::builder().header("trailer", "x-sum").body(body).unwrap()
    })
    .await;
    for protocol in ["http1", "http2"] {
        let gateway =
            Tidegate::before_pool(&format!("servers: '{}', protocol: {protocol}", upstream.url)).await;
        let mut client = gateway.connect().await;
        let head = "POST / HTTP/1.1\r\nHost: a\r\nTE: trailers\r\nTrailer: x-sum\r\nTransfer-Encoding: chunked\r\n\r\n";
        assert_eq!(client.exchange(format!("{head}1\r\na\r\n0\r\nx-sum: 97\r\n\r\n")).await.status(), 200);
        assert_eq!(client.until("\r\n\r\n").await, "0\r\nx-sum: 97\r\n\r\n");
    }
}

/// The URL of a WebSocket server that greets, and then echoes.
pub(crate) async fn websocket_server() -> String {
    let (listener, url) = Wire::listen().await;
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(async {
                let mut socket = accept_async(socket).await?;
                socket.send("hello".into()).await?;
                let (sink, messages) = socket.split();
                messages.forward(sink).await
            });
        }
    });
    url
}

#[tokio::test]
async fn a_websocket_is_one_request_and_ends_when_it_falls_silent() {
    let pool = format!("upstreams: {{api: {{servers: '{}', stream_timeout: 3s}}}}", websocket_server().await);
    let gateway = Tidegate::before(
        "api",
        &format!("{pool}\nclients: {{idle_timeout: 100ms}}\nlimits: {{all: {{rate: 1/hour}}}}"),
    )
    .await;
    let url = format!("ws://{}/chat", gateway.address);
    let (mut socket, response) = connect_async(&url).await.unwrap();
    assert_eq!(response.headers()["x-ratelimit-remaining"], "0");
    assert_eq!(soon("the greeting", socket.next()).await.unwrap().unwrap(), "hello".into());
    for message in [tungstenite::Message::text("one"), vec![7; 1 << 20].into()] {
        socket.send(message.clone()).await.unwrap();
        assert!(soon("the echo", socket.next()).await.unwrap().unwrap() == message);
    }

    let refused = connect_async(&url).await.unwrap_err();
    assert!(matches!(&refused, tungstenite::Error::Http(response) if response.status() == 429), "{refused}");
    assert!(soon("the close", socket.next()).await.unwrap().is_err());
}

#[tokio::test]
async fn an_upgrade_may_be_one_of_several_tokens_and_may_be_declined() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    let upgrade =
        "GET / HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n\r\n";
    let switching = "HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n";
    let mut client = gateway.connect().await;
    client.send(upgrade).await;
    let (mut upstream, request) = Wire::accept(&server).await;
    assert_eq!(
        (request.header("connection"), request.header("upgrade")),
        (Some("Upgrade"), Some("websocket"))
    );
    upstream.respond("declined").await;
    assert_eq!(client.message().await.text(), "declined");

    // Bytes that come in the same packet as either head belong to the tunnel.
    client.send(format!("{upgrade}ping\n")).await;
    upstream.head().await;
    upstream.send(format!("{switching}pong\n")).await;
    assert_eq!(client.head().await.status(), 101);
    assert_eq!(
        (upstream.until("\n").await.as_str(), client.until("\n").await.as_str()),
        ("ping\n", "pong\n")
    );

    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    Wire::accept(&server).await.0.send(switching).await;
    assert_eq!(client.message().await.status(), 502, "nobody asked for this upgrade");
}

async fn grpc_server() -> (HealthReporter, String) {
    let ((reporter, health), (listener, url)) = (health_reporter(), Wire::listen().await);
    let server = Server::builder().max_concurrent_streams(2).add_service(health);
    tokio::spawn(server.serve_with_incoming(TcpIncoming::from(listener)));
    (reporter, url)
}

async fn grpc_client(gateway: &Tidegate) -> HealthClient<Channel> {
    HealthClient::new(Channel::from_shared(gateway.url("")).unwrap().connect().await.unwrap())
}

fn about(service: &str) -> HealthCheckRequest {
    HealthCheckRequest { service: service.into() }
}

#[tokio::test]
async fn grpc_needs_no_configuration_and_its_clients_can_read_every_answer() {
    let (_reporter, url) = grpc_server().await;
    let gateway = Tidegate::before(&url, "limits: {all: {rate: 2/hour}}").await;
    let mut client = grpc_client(&gateway).await;
    let response = client.check(about("")).await.unwrap();
    assert_eq!(response.metadata().get("x-ratelimit-remaining").unwrap(), "1");
    assert_eq!(client.check(about("unknown")).await.unwrap_err().code(), Code::NotFound);
    assert_eq!(client.check(about("")).await.unwrap_err().code(), Code::ResourceExhausted);

    let nothing = ReservedPort::new();
    let gateway = Tidegate::before(&nothing.url(), "").await;
    assert_eq!(grpc_client(&gateway).await.check(about("")).await.unwrap_err().code(), Code::Unavailable);
}

#[tokio::test]
async fn grpc_streams_stay_live_and_may_outnumber_what_one_connection_carries() {
    let (reporter, url) = grpc_server().await;
    let gateway = Tidegate::before(&url, "").await;
    let mut client = grpc_client(&gateway).await;
    let mut watches = Vec::new();
    for _ in 0..7 {
        let mut watch = soon("a stream", client.watch(about(""))).await.unwrap().into_inner();
        assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving.into());
        watches.push(watch);
    }
    reporter.set_service_status("", ServingStatus::NotServing).await;
    for watch in &mut watches {
        assert_eq!(
            soon("an update", watch.message()).await.unwrap().unwrap().status(),
            ServingStatus::NotServing.into()
        );
    }
}

#[tokio::test]
async fn an_http2_client_that_never_opens_its_window_is_cut_off() {
    let upstream = Upstream::with(async |_| Response::new(full(vec![0; 8 << 20]))).await;
    let gateway = Tidegate::before(&upstream.url, "clients: {stall_timeout: 300ms}").await;
    let output = run("nghttp", &["--null-out", "--window-bits=0", &gateway.url("/")]).await;
    assert!(
        String::from_utf8_lossy(&output.stderr).contains("Some requests were not processed"),
        "{output:?}"
    );
}
