//! Hits, revalidation, stale answers, limits, bounds and reloads.

use super::*;
use crate::support::{curl, eventually};

#[tokio::test]
async fn a_route_that_opts_in_is_served_from_the_cache() {
    let (origin, gateway) =
        Origin::behind(CACHED, "cache-control: max-age=600\nage: 100\nlink: a\nlink: b").await;
    assert_eq!(status(&gateway.get("/items").await), "tidegate; fwd=miss; fwd-status=200; stored");
    for _ in 0..4 {
        let hit = gateway.get("/items").await;
        assert_eq!((hit.text(), status(&hit)), ("1", "tidegate; hit"));
        assert!((100..200).contains(&hit.header("age").unwrap().parse::<u32>().unwrap()));
        assert_eq!(hit.headers.iter().filter(|(name, _)| name == "link").count(), 2);
    }
    assert_eq!(items(&gateway, "cache-control: no-cache\npragma: no-cache").await, "1");
    let over_http2 = curl(&["--http2-prior-knowledge", "-H", "host: api.test", &gateway.url("/items")]).await;
    assert_eq!((over_http2.text(), origin.calls()), ("1", 1));

    assert_eq!(gateway.get("/items?page=2").await.text(), "2");
    assert_eq!(items(&gateway, "host: other.test").await, "3");
    for path in ["/other", "/other", "/other/../items", "/other/../items", "/ITEMS", "/ITEMS"] {
        let next = origin.calls() + 1;
        assert_eq!(gateway.get(path).await.text(), next.to_string(), "{path}");
    }
}

#[tokio::test]
async fn conditions_and_head_are_answered_and_ranges_pass_by() {
    let headers = "cache-control: max-age=600\netag: \"a\"\nlast-modified: Mon, 01 Jan 2024 00:00:00 GMT";
    let (origin, gateway) = Origin::behind(CACHED, headers).await;
    assert_eq!(ask(&gateway, "GET /items", "if-none-match: \"a\"").await.status(), 304);
    assert_eq!(origin.last_saw("if-none-match"), None);
    for (condition, expected) in [
        ("", 200),
        ("if-none-match: \"x\", W/\"a\"", 304),
        ("if-none-match: \"x\"\nif-modified-since: Mon, 01 Jan 2024 00:00:00 GMT", 200),
        ("if-modified-since: Mon, 01 Jan 2024 00:00:00 GMT", 304),
        ("if-modified-since: Sun, 31 Dec 2023 00:00:00 GMT", 200),
    ] {
        assert_eq!(ask(&gateway, "GET /items", condition).await.status(), expected, "{condition}");
    }
    let mut wire = begin(&gateway, "HEAD /items", "").await;
    assert_eq!(wire.head().await.header("content-length"), Some("1"));
    assert_eq!((wire.get("/items").await.first_line.as_str(), origin.calls()), ("HTTP/1.1 200 OK", 1));

    origin.set(206, "cache-control: max-age=600\ncontent-range: bytes 0-0/9");
    let part = ask(&gateway, "GET /items", "range: bytes=0-0").await;
    assert_eq!((part.status(), status(&part)), (206, "tidegate; fwd=bypass"));
    assert_eq!(items(&gateway, "").await, "1");

    origin.set(200, FRESH);
    begin(&gateway, "HEAD /items/new", "").await.head().await;
    assert_eq!(gateway.get("/items/new").await.text(), "4");
}

#[tokio::test]
async fn a_stale_response_is_revalidated() {
    let date = "Mon, 01 Jan 2024 00:00:00 GMT";
    for (validator, condition, value) in
        [("etag", "if-none-match", "\"a\""), ("last-modified", "if-modified-since", date)]
    {
        let (origin, gateway) =
            Origin::behind(CACHED, &format!("{FRESH}\nage: 700\n{validator}: {value}")).await;
        items(&gateway, "").await;
        origin.set(304, "x-note: new");
        let renewed = gateway.get("/items").await;
        assert_eq!((renewed.status(), renewed.text()), (200, "1"));
        assert_eq!(status(&renewed), "tidegate; fwd=stale; fwd-status=304; stored");
        assert_eq!(origin.last_saw(condition).as_deref(), Some(value));
        let hit = gateway.get("/items").await;
        assert_eq!((hit.text(), hit.header("x-note"), origin.calls()), ("1", Some("new"), 2));
    }
}

#[tokio::test]
async fn a_stale_response_is_served_while_one_call_refreshes_it() {
    let (listener, gateway) = by_hand(CACHED).await;
    let mut first = begin(&gateway, "GET /items", "").await;
    let stale = closing("cache-control: max-age=10, stale-while-revalidate=600\r\nage: 20", "old");
    Wire::accept(&listener).await.0.send(stale).await;
    first.message().await;
    for _ in 0..10 {
        let hit = gateway.get("/items").await;
        assert!(hit.text() == "old" && status(&hit).starts_with("tidegate; hit; ttl=-"), "{hit:?}");
    }
    Wire::accept(&listener).await.0.send(closing(FRESH, "new")).await;
    eventually("the new response", async || items(&gateway, "").await == "new").await;
    assert!(futures_util::FutureExt::now_or_never(listener.accept()).is_none());
}

#[tokio::test]
async fn a_stale_response_stands_in_for_errors_unless_the_upstream_forbids_it() {
    let policy = "routes: [{path: /items/**, cache: {ttl: 10s, stale_if_error: 10min}}]";
    let (origin, gateway) = Origin::behind(policy, "age: 20").await;
    items(&gateway, "").await;
    origin.set(200, "age: 20\netag: \"a\"\ncache-control: max-age=10, must-revalidate");
    gateway.get("/items/strict").await;

    origin.set(503, "");
    let stale = gateway.get("/items").await;
    assert_eq!((stale.status(), stale.text()), (200, "1"));
    assert!(status(&stale).starts_with("tidegate; fwd=stale; fwd-status=503; ttl=-"));
    assert_eq!(gateway.get("/items/strict").await.status(), 503);
    assert_eq!(ask(&gateway, "POST /items", "").await.status(), 503);
    drop(origin);
    eventually("the upstream to go", async || gateway.get("/items/strict").await.status() == 502).await;
    assert_eq!(items(&gateway, "").await, "1");
}

#[tokio::test]
async fn hits_count_against_limits_unless_the_route_says_otherwise() {
    let policy = "routes: [{path: /items, cache: true}, {path: /free/**, cache: {count_hits: false}}]\n\
        limits: {api: {rate: 4/hour}}";
    let (_origin, gateway) = Origin::behind(policy, FRESH).await;
    for (path, remaining) in [
        ("/free", Some("3")),
        ("/free", None),
        ("/items", Some("2")),
        ("/items", Some("1")),
        ("/items", Some("0")),
    ] {
        assert_eq!(gateway.get(path).await.header("x-ratelimit-remaining"), remaining);
    }
    for (path, expected) in [("/items", 429), ("/free", 200), ("/free/other", 429)] {
        assert_eq!(gateway.get(path).await.status(), expected, "{path}");
    }
}

#[tokio::test]
async fn a_route_may_let_clients_refresh() {
    let (_origin, gateway) =
        Origin::behind("routes: [{path: /items, cache: {client_refresh: true}}]", FRESH).await;
    for (headers, expected) in
        [("", "1"), ("cache-control: max-age=300", "1"), ("cache-control: no-cache", "2"), ("", "2")]
    {
        assert_eq!(items(&gateway, headers).await, expected);
    }
}

#[tokio::test]
async fn a_reload_keeps_what_still_holds() {
    let origin = Origin::start(FRESH).await;
    let policy = |route: &str, pool: &str| {
        let url = &origin.server.url;
        format!(
            "upstream: api\nupstreams: {{api: {{servers: '{url}', {pool}}}}}\nroutes: [{route}{{name: items, path: /items, cache: true}}]"
        )
    };
    let gateway = Tidegate::start(&policy("", "")).await;
    items(&gateway, "").await;
    gateway.reload(&policy("{path: /new}, ", "response_timeout: 9s")).await;
    assert_eq!(items(&gateway, "").await, "1");
    gateway.reload(&policy("", "set_headers: {x-tenant: b}")).await;
    assert_eq!(items(&gateway, "").await, "2");
}

#[tokio::test]
async fn bodies_stream_and_only_whole_ones_within_bounds_are_stored() {
    let (listener, gateway) =
        by_hand("cache: {max_entry_size: 1KiB}\nroutes: [{path: /items, cache: {ttl: 1h}}]").await;
    let chunked = "transfer-encoding: chunked\r\n\r\n4\r\none\n\r\n";
    let large = format!("801\r\n{}\n\r\n0\r\n\r\n", "x".repeat(0x800));
    for (start, end, last_seen) in [
        ("content-length: 9\r\n\r\none\n", "", ""),
        (chunked, "", ""),
        ("\r\none\n", "", "0\r\n\r\n"),
        (&format!("content-type: text/event-stream\r\n{chunked}"), "0\r\n\r\n", "0\r\n\r\n"),
        (chunked, &large, "x\n\r\n0\r\n\r\n"),
        (chunked, "4\r\ntwo\n\r\n0\r\n\r\n", "two\n\r\n0\r\n\r\n"),
    ] {
        let mut client = begin(&gateway, "GET /items", "connection: close").await;
        // The call comes only because the case before was not stored.
        let (mut server, _) = Wire::accept(&listener).await;
        server.send(format!("HTTP/1.1 200 OK\r\nconnection: close\r\n{start}")).await;
        client.until("one\n").await;
        server.send(end).await;
        server.close();
        let rest = client.rest().await;
        assert!(
            rest.ends_with(last_seen) && rest.ends_with("0\r\n\r\n") != last_seen.is_empty(),
            "{start}: {rest:?}"
        );
        assert_eq!(rest.matches('x').count(), end.matches('x').count());
    }
    assert_eq!(items(&gateway, "").await, "one\ntwo\n");
}

#[tokio::test]
async fn a_body_that_an_http2_upstream_resets_is_not_stored() {
    let (listener, url) = Wire::listen().await;
    let pool = format!("workers: 1\nupstreams: {{api: {{servers: '{url}', protocol: http2}}}}");
    let gateway = Tidegate::before("api", &format!("{CACHED}\n{pool}")).await;
    let (streams, mut opened) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut connection = h2::server::handshake(listener.accept().await.unwrap().0).await.unwrap();
        while let Some(Ok((_, mut respond))) = connection.accept().await {
            let head = Response::builder().header("cache-control", "max-age=600").body(()).unwrap();
            let mut body = respond.send_response(head, false).unwrap();
            body.send_data(bytes::Bytes::from("one\n"), false).unwrap();
            streams.send(body).unwrap();
        }
    });
    for reason in [h2::Reason::NO_ERROR, h2::Reason::CANCEL, h2::Reason::INTERNAL_ERROR] {
        let mut client = begin(&gateway, "GET /items", "connection: close").await;
        assert!(status(&client.head().await).contains("fwd=miss"));
        client.until("one\n").await;
        opened.recv().await.unwrap().send_reset(reason);
        assert!(!client.rest().await.ends_with("0\r\n\r\n"), "{reason}");
    }
}

/// Only the gateway's own clock can tell this, so a second really passes.
#[tokio::test]
async fn the_wait_for_a_response_is_part_of_its_age() {
    let (listener, gateway) = by_hand(CACHED).await;
    let mut first = begin(&gateway, "GET /items", "").await;
    let (mut server, _) = Wire::accept(&listener).await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    server.send(closing(&format!("{FRESH}\r\nage: 100"), "one")).await;
    assert_eq!(first.message().await.text(), "one");
    let hit = ask(&gateway, "GET /items", "").await;
    assert!(hit.header("age").unwrap().parse::<u32>().unwrap() > 100);
}
