//! What the upstream is told about the caller, and what it is not.

use tempfile::TempDir;

use crate::support::{Authority, Tidegate, Upstream, Wire, curl};

const CLAIMS: &str = "GET / HTTP/1.1\r\nHost: api.test\r\nX-Forwarded-For: 198.51.100.1\r\nX-Forwarded-For: 203.0.113.7\r\n\
    X-Forwarded-Proto: https\r\nX-Forwarded-Host: claimed.test\r\nX-Forwarded-Port: 443\r\nX_Forwarded_For: 10.9.9.9\r\n\
    Forwarded: for=203.0.113.7\r\nX-Real-IP: 203.0.113.7\r\nX-Country: NO\r\n\r\n";

#[tokio::test]
async fn a_strangers_claims_about_itself_are_replaced() {
    let upstream = Upstream::start().await;
    let gateway =
        Tidegate::before(&upstream.url, "identity: {trusted_proxies: 10.0.0.0/8, country_header: x-country}")
            .await;
    gateway.connect().await.exchange(CLAIMS).await;

    let mut headers: Vec<_> =
        upstream.last_request().headers.iter().map(|(name, value)| format!("{name}: {value}")).collect();
    headers.sort();
    assert_eq!(
        headers,
        [
            "host: api.test",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-host: api.test",
            "x-forwarded-proto: http"
        ]
    );
}

#[tokio::test]
async fn address_headers_are_forwarded_only_from_a_trusted_proxy() {
    let address_headers = "x-client-ip true-client-ip cf-connecting-ip cf-connecting-ipv6 cf-pseudo-ipv4 \
        fastly-client-ip fly-client-ip x-cluster-client-ip client-ip x-forwarded forwarded-for x-originating-ip \
        x-remote-ip x-remote-addr x-original-forwarded-for x-envoy-external-address cloudfront-viewer-address \
        x-appengine-user-ip x-azure-clientip x-azure-socketip do-connecting-ip wl-proxy-client-ip \
        http_x_forwarded_for true_client_ip x.client.ip x_edge_peer x-client-address x-user-ip \
        x-vercel-proxied-for";
    let other_headers = "x-client-id x-resource-ip x-ship x-fapi-customer-ip-address x-email-address";
    let names = || address_headers.split_whitespace().chain(other_headers.split(' '));
    let lines = String::from_iter(names().map(|name| format!("{name}: 203.0.113.7\r\n")));
    let upstream = Upstream::start().await;
    for (trusted_proxies, is_trusted) in [("10.0.0.0/8", false), ("127.0.0.1", true)] {
        let policy = format!("identity: {{trusted_proxies: {trusted_proxies}, address_header: x-edge-peer}}");
        let gateway = Tidegate::before(&upstream.url, &policy).await;
        gateway.connect().await.exchange(&format!("GET / HTTP/1.1\r\nHost: a\r\n{lines}\r\n")).await;
        let request = upstream.last_request();
        let forwarded = Vec::from_iter(names().filter(|name| request.header(name).is_some()));
        let expected = if is_trusted { names().collect() } else { Vec::from_iter(other_headers.split(' ')) };
        assert_eq!(forwarded, expected);
    }
}

#[tokio::test]
async fn a_trusted_proxys_claims_stand_and_are_added_to() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "identity: {trusted_proxies: 127.0.0.1}").await;
    gateway.connect().await.exchange(CLAIMS).await;

    let request = upstream.last_request();
    assert_eq!(request.header("x-forwarded-for"), Some("198.51.100.1, 203.0.113.7, 127.0.0.1"));
    assert_eq!(request.header("x-forwarded-proto"), Some("https"));
    assert_eq!(request.header("x-forwarded-host"), Some("claimed.test"));
    assert_eq!(request.header("x-real-ip"), Some("203.0.113.7"));
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_in_both_directions() {
    let (server, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "limits: {all: {rate: 5/min}}").await;
    let mut client = gateway.connect().await;
    client
        .send(
            "GET / HTTP/1.1\r\nHost: a\r\nConnection: X-One ,x-forwarded-for, Host\r\nConnection: Upgrade, X-Two\r\n\
             X-One: 1\r\nX-Two: 2\r\nX-Kept: 3\r\nUpgrade: h2c\r\nKeep-Alive: 5\r\nTE: gzip\r\nProxy-Authorization: x\r\n\r\n",
        )
        .await;
    let (mut upstream, request) = Wire::accept(&server).await;
    let mut names: Vec<_> = request.headers.iter().map(|(name, _)| name.as_str()).collect();
    names.sort_unstable();
    assert_eq!(names, ["host", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-kept"]);

    upstream.send("HTTP/1.1 204 OK\r\nConnection: x-own, x-ratelimit-limit\r\nX-Own: 1\r\nKeep-Alive: timeout=5\r\n\r\n").await;
    let response = client.message().await;
    assert_eq!(["connection", "x-own", "keep-alive"].map(|name| response.header(name)), [None; 3]);
    assert_eq!(response.header("x-ratelimit-limit"), Some("5"));
}

#[tokio::test]
async fn an_outbound_pool_speaks_for_itself_and_withholds_the_caller() {
    let supplier = Upstream::start().await;
    let gateway = Tidegate::start(&format!(
        "identity: {{trusted_proxies: 127.0.0.1, country_header: x-country}}
upstream: supplier
upstreams:
  supplier:
    servers: {}
    withhold: [address, identity]
    set_headers: {{Authorization: Bearer ours, X-Team: 7}}
    remove_headers: X-Trace",
        supplier.url
    ))
    .await;
    let private =
        "Authorization: theirs\r\nCookie: a=1\r\nX-API-Key: k\r\nX-Trace: 1\r\nVia: 1.1 inside\r\nX-Country";
    gateway.connect().await.exchange(CLAIMS.replace("X-Country", private)).await;

    let mut headers = supplier.last_request().headers;
    headers.sort();
    let expected =
        [("authorization", "Bearer ours"), ("host", &supplier.address.to_string()), ("x-team", "7")];
    assert_eq!(headers, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
}

#[tokio::test]
async fn a_pool_chooses_its_host_header() {
    let upstream = Upstream::start().await;
    let own = upstream.address.to_string();
    let cases = [
        ("", "api.test"),
        ("host: server", &own),
        ("host: b.test", "b.test"),
        ("set_headers: {Host: c.test}", "c.test"),
    ];
    for (setting, host) in cases {
        Tidegate::before_pool(&format!("servers: '{}', {setting}", upstream.url)).await.get("/").await;
        assert_eq!(upstream.last_request().header("host"), Some(host));
    }
}

#[tokio::test]
async fn the_proxy_protocol_names_the_client_that_is_limited() {
    let upstream = Upstream::start().await;
    let policy = "listen: {address: 0, proxy_protocol: true}\nidentity: {trusted_proxies: 127.0.0.1}\nlimits: {all: {rate: 1/hour}}";
    let gateway = Tidegate::before(&upstream.url, policy).await;
    let request = b"GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 10.9.9.9\r\n\r\n";
    let version_1 =
        |client: &str| [format!("PROXY TCP4 {client} 10.0.0.1 40000 80\r\n").as_bytes(), request].concat();

    for client in ["203.0.113.7", "203.0.113.8"] {
        assert_eq!(gateway.connect().await.exchange(version_1(client)).await.status(), 200);
        assert_eq!(upstream.last_request().header("x-forwarded-for"), Some(client));
    }
    let mut in_pieces = gateway.connect().await;
    for byte in b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x07\x0a\0\0\x01\x9c\x40\x01\xbb" {
        in_pieces.send([*byte]).await;
    }
    assert_eq!(in_pieces.exchange(request).await.status(), 429, "version 2 names 203.0.113.7 again");

    let mut without_header = gateway.connect().await;
    without_header.send(request).await;
    assert_eq!(without_header.rest().await, "");
    gateway.logs("valid PROXY protocol header").await;

    let stranger = ["--interface", "127.0.0.2", &gateway.url("/")];
    assert_eq!(curl(&[&["--haproxy-protocol"], &stranger[..]].concat()).await.status(), 400);
    assert_eq!(curl(&stranger).await.status(), 200);
    assert_eq!(upstream.last_request().header("x-forwarded-for"), Some("127.0.0.2"));
}

#[tokio::test]
async fn the_proxy_protocol_comes_before_tls() {
    let (upstream, authority, folder) = (Upstream::start().await, Authority::new(), TempDir::new().unwrap());
    authority.issue_into(&folder, "127.0.0.1");
    let listen = "listen: {address: 0, proxy_protocol: true, tls: {cert: cert.pem, key: key.pem}}";
    let policy = format!("{listen}\nidentity: {{trusted_proxies: 127.0.0.1}}\nupstream: {}", upstream.url);
    let gateway = Tidegate::start_in(folder, &policy).await;
    let url = format!("https://{}/", gateway.address);
    assert_eq!(curl(&["--haproxy-protocol", "--cacert", &authority.file, &url]).await.status(), 200);
}

#[tokio::test]
async fn an_http2_request_has_the_host_and_length_of_an_http1_one() {
    let upstream = Upstream::start().await;
    let policy = "limits: {closed: {rate: 0/s, when: {'header:host': closed.test}}}";
    let gateway = Tidegate::before(&upstream.url, policy).await;
    let post = ["--http2-prior-knowledge", "-X", "POST", &gateway.url("/")];
    assert_eq!(curl(&[&["-H", "Host: closed.test"], &post[..]].concat()).await.status(), 429);
    assert_eq!(curl(&post).await.status(), 200);
    assert_eq!(upstream.last_request().header("content-length"), Some("0"));
}

#[tokio::test]
async fn a_response_may_have_256_headers() {
    let (listener, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    for (cookies, status) in [(254, 200), (255, 502)] {
        let mut client = gateway.connect().await;
        client.request("GET /", "").await;
        let (mut server, _) = Wire::accept(&listener).await;
        let lines = "Set-Cookie: a=b\r\n".repeat(cookies);
        server
            .send(format!("HTTP/1.1 200 OK\r\nConnection : close\r\n{lines}Content-Length: 0\r\n\r\n"))
            .await;
        let response = client.message().await;
        let passed = response.headers.iter().filter(|(name, _)| name == "set-cookie").count();
        assert_eq!((response.status(), passed), (status, if status == 200 { cookies } else { 0 }));
    }
}

#[tokio::test]
async fn a_repeated_length_reaches_an_http2_client_once() {
    let (listener, url) = Wire::listen().await;
    let gateway = Tidegate::before(&url, "").await;
    for lengths in ["2\r\nContent-Length: 2", "2, 2"] {
        let answer = async {
            let (mut server, _) = Wire::accept(&listener).await;
            server
                .send(format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {lengths}\r\n\r\nok"))
                .await;
            server
        };
        let arguments = ["--http2-prior-knowledge", &gateway.url("/")];
        let (response, _server) = tokio::join!(curl(&arguments), answer);
        assert_eq!((response.status(), &response.body[..]), (200, &b"ok"[..]));
    }
}
