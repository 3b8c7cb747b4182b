//! Balancing, health, reuse of connections, and when a request is sent again.

use std::time::Duration;

use tokio::time::sleep;

use crate::support::{Authority, Message, Nginx, ReservedPort, Tidegate, Upstream, Wire, eventually, h2load};

#[tokio::test]
async fn servers_take_turns_on_connections_that_are_kept() {
    let (first, second) = (Upstream::start().await, Upstream::start().await);
    let gateway =
        Tidegate::before_pool(&format!("servers: ['{}', '{}'], idle_timeout: 1min", first.url, second.url))
            .await;
    for _ in 0..20 {
        assert_eq!(gateway.get("/").await.status(), 200);
    }
    assert_eq!([&first, &second].map(|server| (server.requests().len(), server.connections())), [(10, 1); 2]);
}

#[tokio::test]
async fn connections_are_spread_over_the_workers() {
    let upstream = Upstream::start().await;
    let pool = format!("workers: 3\nupstreams: {{api: {{servers: '{}', idle_timeout: 1min}}}}", upstream.url);
    let gateway = Tidegate::before("api", &pool).await;
    let mut clients = Vec::new();
    // Each worker has its own upstream connections, so their number shows how many have had a client.
    for workers_used in [1, 2, 3, 3] {
        clients.push(gateway.connect().await);
        clients.last_mut().unwrap().get("/").await;
        assert_eq!(upstream.connections(), workers_used);
    }
}

#[tokio::test]
async fn a_request_that_could_not_be_sent_goes_to_another_server_and_the_first_comes_back() {
    let (down, up) = (ReservedPort::new(), Upstream::start().await);
    let gateway =
        Tidegate::before_pool(&format!("servers: ['{}', '{}'], cooldown: 200ms", down.url(), up.url)).await;
    let mut client = gateway.connect().await;
    for _ in 0..10 {
        client.request("POST /", "order").await;
        assert_eq!(client.message().await.text(), "order");
    }
    assert_eq!(up.requests().len(), 10);
    gateway.logs("keeps failing").await;

    let recovered = Upstream::start_on(down.address, None).await;
    eventually("its return", async || {
        client.get("/").await.status() == 200 && recovered.requests().len() > 2
    })
    .await;
    gateway.logs("is answering again").await;
}

#[tokio::test]
async fn a_server_that_keeps_failing_is_left_out_even_after_a_reload() {
    let ((broken, url), good) = (Wire::listen().await, Upstream::start().await);
    tokio::spawn(async move {
        loop {
            Wire::accept(&broken).await;
        }
    });
    let policy = format!(
        "upstream: api\nupstreams: {{api: {{servers: ['{url}', '{}'], max_failures: 2, cooldown: 1h}}}}",
        good.url
    );
    let gateway = Tidegate::start(&policy).await;
    assert_eq!(h2load(&["--h1", "-n20", &gateway.url("/")]).await, [18, 0, 0, 2]);
    gateway.reload(&format!("{policy}\nregion: eu")).await;
    assert_eq!(h2load(&["--h1", "-n20", "-c4", &gateway.url("/")]).await, [20, 0, 0, 0]);
}

#[tokio::test]
async fn without_a_breaker_a_lone_server_is_used_the_moment_it_is_back_and_its_outage_is_one_log_line() {
    let port = ReservedPort::new();
    let gateway = {
        let pool = format!("upstreams: {{api: {{servers: '{}', breaker: false}}}}", port.url());
        Tidegate::before("api", &format!("{pool}\nlimits: {{all: {{rate: 1000/day}}}}")).await
    };
    assert_eq!(h2load(&["-n100", &gateway.url("/")]).await, [0, 0, 0, 100]);
    let failed = gateway.get("/").await;
    assert_eq!((failed.status(), failed.header("content-type")), (502, Some("application/problem+json")));
    assert!(failed.header("x-ratelimit-remaining").is_some() && !failed.text().contains("127.0.0.1"));
    assert!(gateway.logs("upstream error").await.contains("refused"));
    assert!(gateway.log_lines("upstream error").len() < 5);

    let _upstream = Upstream::start_on(port.address, None).await;
    assert_eq!(gateway.get("/").await.status(), 200);
}

#[tokio::test]
async fn a_name_is_resolved_to_whichever_address_listens() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&format!("http://localhost:{}", upstream.address.port()), "").await;
    assert_eq!(h2load(&["-n10", &gateway.url("/")]).await, [10, 0, 0, 0]);
}

/// Sends a request on a connection that the server closes on reading it. Returns any second attempt, and the answer.
async fn lose_the_race(request: &str, body: &str, is_resent: bool) -> (Option<Message>, Message) {
    let (server, url) = Wire::listen().await;
    let pool = format!("upstreams: {{api: {{servers: '{url}', idle_timeout: 1min}}}}");
    let gateway = Tidegate::before("api", &format!("{pool}\nlimits: {{all: {{rate: 10/day}}}}")).await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    let (mut kept, _) = Wire::accept(&server).await;
    kept.respond("").await;
    client.message().await;

    tokio::join!(client.request(request, body), kept.message());
    drop(kept);
    let mut resent = None;
    if is_resent {
        let (mut fresh, request) = Wire::accept(&server).await;
        fresh.respond("").await;
        resent = Some(request);
    }
    (resent, client.message().await)
}

#[tokio::test]
async fn an_idempotent_request_survives_a_closing_connection_and_is_charged_once() {
    for (request, body) in [("GET /a?b", ""), ("PUT /a?b", "document")] {
        let (resent, response) = lose_the_race(request, body, true).await;
        assert_eq!(resent.as_ref().map(|resent| (resent.target(), resent.text())), Some(("/a?b", body)));
        assert_eq!((response.status(), response.header("x-ratelimit-remaining")), (200, Some("8")));
    }
}

#[tokio::test]
async fn a_request_that_may_have_been_acted_on_or_is_too_large_to_keep_is_not_sent_again() {
    assert_eq!(lose_the_race("POST /", "order", false).await.1.status(), 502);
    assert_eq!(lose_the_race("PUT /", &"x".repeat(200_000), false).await.1.status(), 502);
}

#[tokio::test]
async fn a_post_never_fails_on_a_connection_that_the_server_has_already_closed() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    let mut client = gateway.connect().await;
    client.request("POST /", "order").await;
    for _ in 0..200 {
        let (mut upstream, _) = Wire::accept(&server).await;
        upstream.respond("done").await;
        assert_eq!(client.message().await.text(), "done");
        upstream.close();
        client.request("POST /", "order").await;
    }
}

#[tokio::test]
async fn an_unused_connection_is_closed() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before_pool(&format!("servers: '{url}', idle_timeout: 200ms")).await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    upstream.respond("").await;
    assert_eq!(upstream.rest().await, "");
}

#[tokio::test]
async fn a_silent_upstream_gives_504_at_each_stage() {
    let (_never_accepts, url) = Wire::listen().await;
    let authority = Authority::new();
    let pools = [
        format!("servers: '{url}', response_timeout: 200ms"),
        format!("servers: '{url}', response_timeout: 200ms, protocol: http2"),
        format!(
            "servers: '{}', connect_timeout: 200ms, tls: {{ca: '{}'}}",
            url.replace("http", "https"),
            authority.file
        ),
    ];
    for pool in pools {
        assert_eq!(Tidegate::before_pool(&pool).await.get("/").await.status(), 504, "{pool}");
    }
}

#[tokio::test]
async fn a_slow_upload_does_not_use_up_the_upstreams_time() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before_pool(&format!("servers: '{}', response_timeout: 2s", upstream.url)).await;
    let mut client = gateway.connect().await;
    client.send("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 2\r\n\r\na").await;
    sleep(Duration::from_secs(3)).await;
    assert_eq!(client.exchange("b").await.text(), "ab");
}

#[tokio::test]
async fn a_server_that_counts_the_requests_on_an_http2_connection_loses_none() {
    let nginx = Nginx::start(" http2; keepalive_requests 25; client_max_body_size 0; return 200;").await;
    let gateway = Tidegate::before_pool(&format!("servers: '{}', protocol: http2", nginx.url)).await;
    let url = gateway.url("/");
    for method in [":method: GET", ":method: POST"] {
        assert_eq!(h2load(&["-n1000", "-c4", "-m50", "-H", method, &url]).await, [1000, 0, 0, 0], "{method}");
    }

    // Too large to be sent twice.
    let body = gateway.folder.path().join("body");
    std::fs::write(&body, vec![b'x'; 200_000]).unwrap();
    assert_eq!(h2load(&["-n300", "-c4", "-m10", "-d", body.to_str().unwrap(), &url]).await, [300, 0, 0, 0]);
}

#[tokio::test]
async fn a_post_keeps_clear_of_a_connection_that_its_server_may_be_closing() {
    const SERVERS_TIMEOUT: Duration = Duration::from_millis(100);
    let (listener, url) = Wire::listen().await;
    let gateway = Tidegate::before_pool(&format!("servers: '{url}', idle_timeout: 1min")).await;
    let mut client = gateway.connect().await;
    let mut post_on_a_new_connection = async || {
        client.request("POST /", "once").await;
        let (mut server, _) = Wire::accept(&listener).await;
        server.respond("done").await;
        assert_eq!(client.message().await.status(), 200);
        server
    };
    let started = std::time::Instant::now();
    let first = post_on_a_new_connection().await;
    sleep(SERVERS_TIMEOUT).await;
    first.close();
    sleep(SERVERS_TIMEOUT).await;
    let _still_open = post_on_a_new_connection().await;
    // However slow the machine, the timeout that the gateway saw was no longer than this.
    sleep(started.elapsed()).await;
    post_on_a_new_connection().await;
}
