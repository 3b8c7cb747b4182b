use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use http::Response;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::{ask, comes_to, get, metric, policy};
use crate::support::{Authority, ReservedPort, Tidegate, Upstream, Wire, eventually, full, h2load};

/// Answers with the status that the path begins with and asks for an hour's rest. It counts its requests.
async fn obedient() -> (Upstream, Arc<AtomicUsize>) {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&count);
    let upstream = Upstream::with(move |request| {
        counted.fetch_add(1, SeqCst);
        let response = Response::builder().status(&request.uri().path()[1..4]).header("retry-after", 3600);
        async { response.body(full("")).unwrap() }
    });
    (upstream.await, count)
}

#[tokio::test]
async fn refused_connections_open_it_with_no_configuration_and_probes_close_it() {
    let port = ReservedPort::new();
    let gateway = Tidegate::start(&policy(&port.url(), "")).await;
    for _ in 0..3 {
        assert_eq!(get(&gateway, 1, "/").await.status(), 502);
    }
    eventually("a fast failure for another client", async || {
        let answer = get(&gateway, 2, "/other").await;
        answer.status() == 503 && answer.header("retry-after").is_some()
    })
    .await;
    assert_eq!(metric(&gateway, "server_up", "").await, 0);
    let _upstream = Upstream::start_on(port.address, None).await;
    eventually("its closing", async || {
        get(&gateway, 1, "/").await.status() == 200 && metric(&gateway, "breaker_state", "closed").await == 1
    })
    .await;
}

#[tokio::test]
async fn errors_open_it_only_for_what_they_have_in_common() {
    let (upstream, count) = obedient().await;
    let gateway = Tidegate::start(&policy(&upstream.url, "cooldown: 1h")).await;
    for request in 0..30 {
        assert_eq!(get(&gateway, 1, "/500").await.status(), if request < 10 { 500 } else { 503 });
    }
    assert_eq!((count.load(SeqCst), metric(&gateway, "shed_total", "breaker_open").await), (10, 20));
    assert_eq!(get(&gateway, 1, "/200").await.status(), 200);
}

/// Selects its response by the first segment of the path. Returns its URL and the task that serves it.
async fn start_failing_upstream() -> (String, JoinSet<()>) {
    let (listener, url) = Wire::listen().await;
    let serve = async move {
        let mut stalled_connections = Vec::new();
        loop {
            let (mut connection, request) = Wire::accept(&listener).await;
            let status = match request.target().split('/').nth(1) {
                Some("stall") => {
                    stalled_connections.push(connection);
                    continue;
                }
                Some("drop") => continue,
                Some("error") => "500 Internal Server Error",
                Some("unavailable") => "503 Service Unavailable\r\nRetry-After: 3600",
                _ => "200 OK",
            };
            connection
                .send(format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n"))
                .await;
        }
    };
    (url, JoinSet::from_iter([serve]))
}

#[tokio::test]
async fn requests_that_always_fail_cause_no_healthy_request_to_be_rejected() {
    let (url, _upstream) = start_failing_upstream().await;
    for (segment, pool) in [
        ("error", ""),
        ("drop", ""),
        ("unavailable", ""),
        ("unavailable", "max_retry_after: 1h"),
        ("stall", "response_timeout: 1s"),
    ] {
        let gateway = Tidegate::start(&policy(&url, pool)).await;
        // From two addresses on one route, then from many addresses on many routes.
        for (client_count, suffix) in [(2, ""), (30, "-route")] {
            let send_failing = async |index: u8| {
                get(&gateway, index % client_count, &format!("/{segment}/{index}{suffix}")).await.status()
            };
            for (client, path) in [(1, "/ok"), (99, "/items/7")] {
                assert!(join_all((0..30).map(send_failing)).await.iter().all(|status| *status >= 500));
                assert_eq!(
                    get(&gateway, client, path).await.status(),
                    200,
                    "{segment} {pool} {client_count}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_single_server_that_fails_every_request_stops_receiving_them() {
    let (upstream, request_count) = obedient().await;
    let gateway = Tidegate::start(&policy(&upstream.url, "cooldown: 1h")).await;
    let next_id = AtomicUsize::new(0);
    eventually("the rejection of new targets from every client", async || {
        let count_before = request_count.load(SeqCst);
        for client in 0..5 {
            get(&gateway, client, &format!("/500/{}", next_id.fetch_add(1, SeqCst))).await;
        }
        request_count.load(SeqCst) == count_before
    })
    .await;
}

#[tokio::test]
async fn a_server_that_fails_every_request_is_avoided_while_requests_also_fail_on_the_other() {
    let failing = Upstream::with(|_| async { Response::builder().status(502).body(full("")).unwrap() }).await;
    let (healthy, _) = obedient().await;
    let text = policy("SERVERS", "cooldown: 1h")
        .replace("'SERVERS'", &format!("['{}', '{}']", failing.url, healthy.url));
    let gateway = Tidegate::start(&text).await;
    for client in 0..20 {
        get(&gateway, client, &format!("/200/route-{client}")).await;
    }
    // Addresses are ordered by the whole seconds for which they have been failing.
    sleep(Duration::from_secs(2)).await;
    for client in 20..24 {
        join_all((0..12).map(async |index| get(&gateway, index, &format!("/500/{client}-to-{index}")).await))
            .await;
        assert_eq!(get(&gateway, client, "/200").await.status(), 200);
    }
}

#[tokio::test]
async fn grpc_requests_to_a_tls_server_without_http2_do_not_open_it_for_other_clients() {
    let authority = Authority::new();
    let upstream = Upstream::start_tls(authority.server("127.0.0.1", &["http/1.1"], None)).await;
    let pool = format!("cooldown: 1h, tls: {{ca: '{}'}}", authority.file);
    let gateway = Tidegate::start(&policy(&upstream.url, &pool)).await;
    let url = gateway.url("/package.Service/Method");
    h2load(&["-n20", "-H", ":method: POST", "-H", "content-type: application/grpc", &url]).await;
    assert!(metric(&gateway, "errors_total", "tls").await >= 3);
    assert_eq!(get(&gateway, 1, "/").await.status(), 200);
}

#[tokio::test]
async fn the_upstreams_retry_after_is_honoured_if_asked_and_capped() {
    let (upstream, count) = obedient().await;
    for (pool, status) in [("", 200), ("max_retry_after: 10min", 503)] {
        let gateway = Tidegate::start(&policy(&upstream.url, pool)).await;
        assert_eq!(get(&gateway, 1, "/429").await.status(), 429);
        let next = get(&gateway, 2, "/200").await;
        let wait: u32 = next.header("retry-after").unwrap().parse().unwrap();
        assert_eq!((next.status(), (500..=600).contains(&wait)), (status, status == 503));
    }
    assert_eq!(count.load(SeqCst), 3);
}

#[tokio::test]
async fn timeouts_open_it_and_cancelled_probes_block_nothing() {
    let (server, url) = Wire::listen().await;
    let gateway =
        Tidegate::start(&policy(&url, "response_timeout: 1s, max_failures: 1, cooldown: 50ms")).await;
    let (answer, _silent) = tokio::join!(get(&gateway, 1, "/"), Wire::accept(&server));
    assert_eq!((answer.status(), metric(&gateway, "breaker_openings_total", "").await), (504, 1));
    for _ in 0..8 {
        eventually("probing", async || metric(&gateway, "breaker_state", "probing").await == 1).await;
        let mut probe = gateway.connect().await;
        ask(&mut probe, 1, "/").await;
        let _silent = Wire::accept(&server).await;
        probe.close();
        comes_to(&gateway, 0, 0).await;
    }
}
