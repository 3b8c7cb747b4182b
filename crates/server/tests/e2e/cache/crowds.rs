//! Simultaneous misses.

use futures_util::FutureExt;

use super::*;
use crate::support::eventually;

const COUNTED: &str = "routes: [{path: /items/**, cache: true}]\nlimits: {all: {rate: 1/hour, burst: 5000, \
    when: {path: /items/**}}}\nadmin: {listen: 0, token: a-token-for-these-tests}";

/// Sends so many requests, and waits until the gateway has admitted `total` since it started.
async fn crowd(
    gateway: &Tidegate,
    count: usize,
    total: usize,
    headers: impl Fn(usize) -> String,
) -> Vec<Wire> {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let mut clients = Vec::new();
    for number in 0..count {
        clients.push(begin(gateway, "GET /items", &headers(number)).await);
    }
    let admin = gateway.listener("admin", 0).await;
    let wanted = format!("tidegate_requests_total{{outcome=\"allowed\"}} {total}\n");
    let have_come = async || Wire::connect(admin).await.get("/metrics").await.text().contains(&wanted);
    eventually("all to be admitted", have_come).await;
    clients
}

#[tokio::test]
async fn a_thousand_misses_make_one_call_though_the_first_client_leaves() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let leader = begin(&gateway, "GET /items", "").await;
    let (mut server, _) = Wire::accept(&listener).await;
    let clients = crowd(&gateway, 1000, 1001, |number| ["", "cookie: a=b"][number % 2].to_owned()).await;
    leader.close();
    server.send(closing("cache-control: public, max-age=600", "one")).await;
    for mut client in clients {
        assert_eq!(client.message().await.text(), "one");
    }
    assert!(listener.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_first_client_that_does_not_read_holds_nobody_up() {
    let (listener, gateway) = by_hand(&format!("{COUNTED}\ncache: {{max_entry_size: 32MiB}}")).await;
    let mut leader = begin(&gateway, "GET /items", "").await;
    let (mut server, _) = Wire::accept(&listener).await;
    let mut others = crowd(&gateway, 1, 2, |_| String::new()).await;
    let body = "0123456".repeat(3 << 20);
    server.send(closing(FRESH, &body)).await;
    assert!(others[0].message().await.text() == body);
    assert!(leader.message().await.text() == body);
}

#[tokio::test]
async fn a_private_answer_is_not_shared_and_makes_nobody_take_turns() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let private = |body| closing("cache-control: private, max-age=600", body);
    let mut leader = begin(&gateway, "GET /items", "").await;
    let (mut server, _) = Wire::accept(&listener).await;
    let mut clients = crowd(&gateway, 5, 6, |_| String::new()).await;
    server.send(private("first")).await;
    assert_eq!(leader.message().await.text(), "first");
    for total in [11, 16] {
        // All five calls are open before any is answered.
        let mut calls = Vec::new();
        for _ in 0..5 {
            calls.push(Wire::accept(&listener).await.0);
        }
        for call in &mut calls {
            call.send(private("own")).await;
        }
        for client in &mut clients {
            assert_eq!(client.message().await.text(), "own");
        }
        clients = crowd(&gateway, 5, total, |_| String::new()).await;
    }
}

#[tokio::test]
async fn a_crowd_makes_one_call_for_each_variant() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let language = |number: usize| ["de", "en", "fr"][number % 3];
    let clients = crowd(&gateway, 30, 30, |number| format!("x-language: {}", language(number))).await;
    for _ in 0..3 {
        let (mut server, request) = Wire::accept(&listener).await;
        server
            .send(closing(&format!("{FRESH}\r\nvary: x-language"), request.header("x-language").unwrap()))
            .await;
    }
    for (number, mut client) in clients.into_iter().enumerate() {
        assert_eq!(client.message().await.text(), language(number));
    }
    assert!(listener.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_call_that_nobody_waits_for_is_given_up() {
    let (listener, gateway) = by_hand(CACHED).await;
    for begun in ["", "HTTP/1.1 200 OK\r\ncache-control: max-age=600\r\ncontent-length: 9\r\n\r\none"] {
        let client = begin(&gateway, "GET /items", "").await;
        let (mut server, _) = Wire::accept(&listener).await;
        server.send(begun).await;
        client.close();
        assert_eq!(server.rest().await, "");
    }
}

#[tokio::test]
async fn an_upstream_that_recovers_is_not_met_by_a_herd() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let mut first = begin(&gateway, "GET /items", "").await;
    Wire::accept(&listener).await.0.close();
    assert_eq!(first.message().await.status(), 502);
    let clients = crowd(&gateway, 20, 21, |_| String::new()).await;
    Wire::accept(&listener).await.0.send(closing(FRESH, "one")).await;
    for mut client in clients {
        assert_eq!(client.message().await.text(), "one");
    }
    assert!(listener.accept().now_or_never().is_none());
}

#[tokio::test]
async fn a_failed_call_is_made_again_by_one_of_those_who_wait() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let mut first = begin(&gateway, "GET /items", "").await;
    let (server, _) = Wire::accept(&listener).await;
    let clients = crowd(&gateway, 20, 21, |_| String::new()).await;
    server.close();
    assert_eq!(first.message().await.status(), 502);
    Wire::accept(&listener).await.0.send(closing(FRESH, "one")).await;
    for mut client in clients {
        assert_eq!(client.message().await.text(), "one");
    }
    assert!(listener.accept().now_or_never().is_none());
}

#[tokio::test]
async fn after_a_second_failure_nobody_takes_turns() {
    let (listener, gateway) = by_hand(COUNTED).await;
    let _first = begin(&gateway, "GET /items", "").await;
    let (server, _) = Wire::accept(&listener).await;
    let clients = crowd(&gateway, 5, 6, |_| String::new()).await;
    server.close();
    Wire::accept(&listener).await.0.close();
    // The other four calls are open before any is answered.
    let mut calls = Vec::new();
    for _ in 0..4 {
        calls.push(Wire::accept(&listener).await.0);
    }
    calls.into_iter().for_each(Wire::close);
    for mut client in clients {
        assert_eq!(client.message().await.status(), 502);
    }
}

#[tokio::test]
async fn a_crowd_waits_for_a_silent_upstream_no_longer_than_two_calls() {
    let (listener, url) = Wire::listen().await;
    let pool = format!("upstream: api\nupstreams: {{api: {{servers: '{url}', response_timeout: 1s}}}}");
    let gateway = Tidegate::start(&format!("{pool}\n{COUNTED}")).await;
    for mut client in crowd(&gateway, 20, 20, |_| String::new()).await {
        assert_eq!(client.message().await.status(), 504);
    }
    let calls = std::iter::from_fn(|| listener.accept().now_or_never()).count();
    assert!((1..=3).contains(&calls), "{calls} calls");
}
