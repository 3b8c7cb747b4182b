//! Requests and responses pass through whole, between any two versions of HTTP.

use std::fs;

use crate::support::{Nginx, Tidegate, Upstream, Wire, curl, h2load};

#[tokio::test]
async fn every_client_version_reaches_every_upstream_version() {
    let upstream = Upstream::start().await;
    let body: String = (0..300_000).map(|number| format!("{number},")).collect();
    for (protocol, version) in [("auto", "HTTP/1.1"), ("http2", "HTTP/2.0")] {
        let gateway =
            Tidegate::before_pool(&format!("servers: '{}', protocol: {protocol}", upstream.url)).await;
        let file = gateway.folder.path().join("body");
        fs::write(&file, &body).unwrap();
        for (flag, answer) in
            [("--http1.0", "HTTP/1.0"), ("--http1.1", "HTTP/1.1"), ("--http2-prior-knowledge", "HTTP/2")]
        {
            let response =
                curl(&[flag, "-H", "Host: api.test", "-T", file.to_str().unwrap(), &gateway.url("/a?b=c")])
                    .await;
            assert!(response.first_line.starts_with(&format!("{answer} 200")), "{}", response.first_line);
            assert!(response.text() == body);

            let (request, is_http2) = (upstream.last_request(), protocol == "http2");
            let target = if is_http2 { "http://api.test/a?b=c" } else { "/a?b=c" };
            assert_eq!(request.first_line, format!("PUT {target} {version}"));
            assert_eq!(request.header("host"), (!is_http2).then_some("api.test"));
        }
    }
}

#[tokio::test]
async fn under_load_exactly_the_limit_reaches_nginx() {
    // nginx closes each connection after a few requests, so the pool is always replacing some.
    for (listen, protocol) in [("", "http1"), (" http2", "http2")] {
        let nginx = Nginx::start(&format!("{listen}; keepalive_requests 50; return 200 ok;")).await;
        for version in ["--h1", "--no-tls-proto=h2c"] {
            let pool = format!("upstreams: {{api: {{servers: '{}', protocol: {protocol}}}}}", nginx.url);
            let limit = "limits: {all: {rate: 1500/day, algorithm: anchored-window}}";
            let gateway = Tidegate::before("api", &format!("{pool}\n{limit}")).await;
            assert_eq!(
                h2load(&[version, "-n2000", "-c8", "-m4", &gateway.url("/")]).await,
                [1500, 0, 500, 0]
            );
        }
    }
}

#[tokio::test]
async fn routes_choose_pools_by_host_path_and_method() {
    let (shop, writes) = (Upstream::start().await, Upstream::start().await);
    let gateway = Tidegate::start(&format!(
        "upstreams: {{shop: {{servers: '{}'}}}}
routes:
  - {{name: shop, host: shop.test, upstream: shop}}
  - {{name: writes, path: /items/**, method: POST, upstream: '{}'}}",
        shop.url, writes.url
    ))
    .await;
    curl(&["-H", "Host: shop.test", &gateway.url("/cart")]).await;
    curl(&["-d", "", &gateway.url("/items/1")]).await;
    let unrouted = gateway.get("/items/2").await;

    assert_eq!((shop.targets(), writes.targets()), (vec!["/cart".to_owned()], vec!["/items/1".to_owned()]));
    assert_eq!((unrouted.status(), unrouted.header("content-type")), (404, Some("application/problem+json")));
}

#[tokio::test]
async fn the_upstream_gets_the_original_bytes_of_the_path_after_its_base() {
    let upstream = Upstream::start().await;
    let plain = Tidegate::before(&upstream.url, "").await;
    for path in ["/check/QUJD//RA==", "//a/../b/./%2e%2E/%2f?x=%zz&&y=a+b", "/caf%C3%a9;v=1/?", "/é"] {
        assert_eq!(plain.get(path).await.status(), 200);
        assert_eq!(upstream.last_request().target(), path);
    }
    let based = Tidegate::before(&format!("{}/v2/", upstream.url), "").await;
    for (path, sent) in [("/a//b..?c=/../", "/v2/a//b..?c=/../"), ("http://other.test?q", "/v2/?q")] {
        based.get(path).await;
        assert_eq!(upstream.last_request().target(), sent);
    }
    for path in ["/../admin", "/a/%2E%2e/%2e./admin", "/..%2fadmin", "/..;x/admin"] {
        assert_eq!(based.get(path).await.status(), 400, "{path}");
    }
}

#[tokio::test]
async fn the_host_is_the_one_that_the_limits_saw() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "").await;
    gateway.get("http://absolute.test/a").await;
    assert_eq!(
        (upstream.last_request().target(), upstream.last_request().header("host")),
        ("/a", Some("absolute.test"))
    );

    gateway.connect().await.exchange("GET / HTTP/1.0\r\n\r\n").await;
    assert_eq!(upstream.last_request().header("host"), Some(upstream.address.to_string().as_str()));
}

#[tokio::test]
async fn malformed_requests_go_no_further() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "").await;
    let cases = [
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: a\r\nHost: b", 400),
        ("GET / HTTP/1.1\r\nHost: a/b", 400),
        ("GET api.test HTTP/1.1\r\nHost: a", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nContent-Length: 2", 400),
        ("POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: gzip, chunked", 501),
        ("CONNECT api.test:443 HTTP/1.1\r\nHost: api.test:443", 501),
        ("not HTTP at all", 400),
    ];
    for (head, status) in cases {
        assert_eq!(
            gateway.connect().await.exchange(format!("{head}\r\n\r\n")).await.status(),
            status,
            "{head}"
        );
    }
    assert!(upstream.requests().is_empty());
}

#[tokio::test]
async fn a_get_keeps_its_chunked_body_and_http2_cookies_are_joined() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "").await;
    let request = "GET / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nquery\r\n0\r\n\r\n";
    assert_eq!(gateway.connect().await.exchange(request).await.text(), "query");

    curl(&["--http2-prior-knowledge", "-H", "Cookie: a=1", "-H", "Cookie: b=2", &gateway.url("/")]).await;
    assert_eq!(upstream.last_request().header("cookie"), Some("a=1; b=2"));
}

#[tokio::test]
async fn responses_of_every_framing_leave_the_clients_connection_usable() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    let mut client = gateway.connect().await;
    let mut relay = async |request: &str, response: &str, end: &str| {
        client.request(request, "").await;
        Wire::accept(&server).await.0.send(response).await;
        (client.head().await, client.until(end).await)
    };

    let (head, body) =
        relay("GET /", "HTTP/1.0 200 Fine\r\nSet-Cookie: a\r\nSet-Cookie: b\r\n\r\nold", "0\r\n\r\n").await;
    assert_eq!((head.first_line.as_str(), body.as_str()), ("HTTP/1.1 200 Fine", "3\r\nold\r\n0\r\n\r\n"));
    assert_eq!(head.headers.iter().filter(|(name, _)| name == "set-cookie").count(), 2);

    let (head, _) =
        relay("HEAD /", "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 7\r\n\r\n", "").await;
    assert_eq!((head.header("content-length"), head.header("connection")), (Some("7"), None));

    let both = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n";
    let (head, body) = relay("GET /", both, "0\r\n\r\n").await;
    assert_eq!((head.header("content-length"), body.as_str()), (None, "2\r\nab\r\n0\r\n\r\n"));

    let hints = "HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n";
    assert_eq!(relay("GET /", hints, "").await.0.status(), 204);
    assert_eq!(relay("GET /", "nonsense\r\n\r\n", "}\n").await.0.status(), 502);
}

#[tokio::test]
async fn only_an_admitted_request_is_told_to_continue() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "limits: {all: {rate: 1/hour}}").await;
    let head = "POST / HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n";
    let mut client = gateway.connect().await;
    assert_eq!(client.exchange(head).await.status(), 100);
    assert_eq!(client.exchange("body").await.text(), "body");

    let refused = client.exchange(head).await;
    assert_eq!((refused.status(), refused.header("connection")), (429, Some("close")));
}

#[tokio::test]
async fn a_refused_upload_gets_its_answer() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "limits: {all: {rate: 0/s, when: {method: POST}}}").await;
    let mut client = gateway.connect().await;
    // A small body that comes late costs the client nothing, not even its connection.
    assert_eq!(
        client.exchange("POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 4\r\n\r\n").await.status(),
        429
    );
    client.send("late").await;
    assert_eq!(client.get("/").await.status(), 200);

    client.request("POST /", &"x".repeat(20 << 20)).await;
    let refused = client.message().await;
    assert_eq!((refused.status(), refused.header("connection")), (429, Some("close")));
}

#[tokio::test]
async fn an_upstreams_early_answer_to_an_upload_reaches_the_client() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    let (mut client, body) = (gateway.connect().await, "x".repeat(20 << 20));
    tokio::join!(client.request("POST /", &body), async {
        let mut upstream = Wire::next(&server).await;
        upstream.head().await;
        upstream.send("HTTP/1.1 413 Too Large\r\nConnection: close\r\nContent-Length: 2\r\n\r\nno").await;
    });
    let response = client.message().await;
    assert_eq!((response.status(), response.text()), (413, "no"));
}
