//! The admin listener, and `tidegate counters`.

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::Command;

use crate::support::{BINARY, Message, Tidegate, Upstream, Wire, curl, eventually, run, soon};

const ADMIN: &str = "admin: {listen: 127.0.0.1:0, token: sesame}";

async fn call(gateway: &Tidegate, method: &str, target: &str, token: &str) -> Message {
    let url = format!("http://{}{target}", gateway.listener("admin", 0).await);
    curl(&["-X", method, "-H", &format!("Authorization: Bearer {token}"), &url]).await
}

async fn open(gateway: &Tidegate, path: &str) -> Message {
    Wire::connect(gateway.listener("admin", 0).await).await.get(path).await
}

#[tokio::test]
async fn only_health_and_metrics_are_open_without_the_token() {
    let gateway = Tidegate::before(&Upstream::start().await.url, ADMIN).await;
    for (path, status) in
        [("/healthz", 200), ("/readyz", 200), ("/metrics", 200), ("/v1/counters", 401), ("/", 200)]
    {
        assert_eq!(open(&gateway, path).await.status(), status, "{path}");
    }
    for token in ["", "sesam", "sesame2", "SESAME"] {
        let answer = call(&gateway, "DELETE", "/v1/counters?ip=127.0.0.1", token).await;
        assert_eq!((answer.status(), answer.header("content-type")), (401, Some("application/problem+json")));
        assert!(answer.header("www-authenticate").unwrap().starts_with("Bearer"));
    }
    assert_eq!(call(&gateway, "GET", "/nothing", "sesame").await.status(), 404);
    assert_eq!(call(&gateway, "POST", "/v1/counters", "sesame").await.header("allow"), Some("GET, DELETE"));
    assert!(gateway.log_lines("sesame").is_empty());
}

#[tokio::test]
async fn a_generated_token_lasts_until_the_policy_sets_one() {
    let rest = format!("upstream: {}\nlimits: {{api: 5/hour}}", Upstream::start().await.url);
    let gateway = Tidegate::start(&format!("admin: {{listen: 127.0.0.1:0}}\n{rest}")).await;
    let token = gateway.logs("admin token").await.rsplit(' ').next().unwrap().to_owned();
    let status = async |token| call(&gateway, "GET", "/v1/counters?ip=127.0.0.1", token).await.status();
    gateway.reload(&format!("admin: {{listen: 127.0.0.1:0}}\n{rest}\nregion: eu")).await;
    assert_eq!((status(&token).await, status("").await), (200, 401));
    gateway.reload(&format!("{ADMIN}\n{rest}")).await;
    assert_eq!((status(&token).await, status("sesame").await), (401, 200));
    assert_eq!(gateway.log_lines(&token).len(), 1);
}

#[tokio::test]
async fn the_one_line_gateway_opens_an_admin_listener_only_if_asked() {
    let upstream = Upstream::start().await;
    let flags = ["serve", "--upstream", &upstream.url, "--limit", "5/hour", "--listen", "127.0.0.1:0"];
    let without = Tidegate::launch(TempDir::new().unwrap(), Command::new(BINARY).args(flags)).await;
    assert!(without.log_lines("admin").is_empty());
    let mut command = Command::new(BINARY);
    command.args(flags).args(["--admin", "127.0.0.1:0"]).env("TIDEGATE_ADMIN_TOKEN", "sesame");
    let with = Tidegate::launch(TempDir::new().unwrap(), &mut command).await;
    assert_eq!(call(&with, "GET", "/v1/counters?ip=127.0.0.1", "sesame").await.status(), 200);
}

#[tokio::test]
async fn one_clients_counters_are_read_and_reset() {
    let upstream = Upstream::start().await;
    let limits = "limits: {keyed: {rate: 1/hour, by: 'header:x-key'}}";
    let gateway = Tidegate::before(&upstream.url, &format!("{ADMIN}\n{limits}")).await;
    let spend = async |key| curl(&["-H", &format!("x-key: {key}"), &gateway.url("/")]).await.status();
    assert_eq!([spend("a+b&c=").await, spend("a+b&c=").await, spend("other").await], [200, 429, 200]);

    let (admin, policy) = (format!("http://{}", gateway.listener("admin", 0).await), gateway.policy_path());
    let counters = async |arguments: &[&str]| {
        run(
            BINARY,
            &[&["counters"], arguments, &["--admin", &admin, "-c", policy.to_str().unwrap()]].concat(),
        )
        .await
    };
    let shown = counters(&["show", "header:x-key=a+b&c=", "--json"]).await;
    let shown: Value = serde_json::from_slice(&shown.stdout).unwrap();
    assert_eq!(
        (&shown["counters"][0]["name"], &shown["counters"][0]["remaining"]),
        (&"keyed".into(), &0.into())
    );
    let reset = counters(&["reset", "header:x-key=a+b&c=", "--limit", "keyed"]).await;
    assert!(String::from_utf8(reset.stdout).unwrap().contains("keyed  1 of 1"));
    assert_eq!([spend("a+b&c=").await, spend("other").await], [200, 429]);

    assert_eq!(counters(&["show", "--limit", "keyd"]).await.status.code(), Some(1));
    assert_eq!(counters(&["show", "203.0.113.7"]).await.status.code(), Some(2));
    for query in ["", "ip=nobody", "ipp=1", "ip=127.0.0.1&ip=127.0.0.2", "header:x-key="] {
        assert_eq!(
            call(&gateway, "DELETE", &format!("/v1/counters?{query}"), "sesame").await.status(),
            400,
            "{query}"
        );
    }
}

#[tokio::test]
async fn a_draining_node_is_alive_but_not_ready() {
    let (server, url) = Wire::listen().await;
    let mut gateway = Tidegate::before(&url, &format!("{ADMIN}\nclients: {{drain_timeout: 1h}}")).await;
    let mut client = gateway.connect().await;
    client.request("GET /", "").await;
    let (mut in_flight, _) = Wire::accept(&server).await;
    gateway.signal("TERM").await;
    eventually("readiness to fail", async || open(&gateway, "/readyz").await.status() == 503).await;
    assert_eq!(open(&gateway, "/healthz").await.status(), 200);
    in_flight.respond("done").await;
    assert_eq!(client.message().await.text(), "done");
    drop(client);
    assert_eq!(gateway.exit_code().await, Some(0));
}

#[tokio::test]
async fn many_clients_make_no_more_series_than_one() {
    let upstream = Upstream::start().await;
    let rest =
        "identity: {trusted_proxies: 127.0.0.1}\nlimits: {api: {rate: 1/hour, by: [ip, path, user_agent]}}";
    let gateway = Tidegate::before(&upstream.url, &format!("{ADMIN}\n{rest}")).await;
    let mut wire = gateway.connect().await;
    let mut scrape_after = async |clients: std::ops::Range<u32>| {
        for client in clients {
            let headers = format!(
                "Host: h{client}\r\nUser-Agent: u{client}\r\nX-Forwarded-For: 2001:db8:{client:x}::1"
            );
            assert_eq!(
                wire.exchange(format!("GET /{client} HTTP/1.1\r\n{headers}\r\n\r\n")).await.status(),
                200
            );
        }
        open(&gateway, "/metrics").await.text().to_owned()
    };
    let (one, many) = (scrape_after(0..1).await, scrape_after(1..2000).await);
    assert_eq!(one.lines().count(), many.lines().count());
    assert!(many.contains("tidegate_memory_counters 2000\n"), "{many}");
    assert!(many.contains("tidegate_limit_requests_total{limit=\"api\",outcome=\"allowed\"} 2000\n"));
}

#[tokio::test]
async fn a_caller_that_closes_its_sending_side_is_answered_though_the_database_must_be_asked() {
    let policy = format!("{ADMIN}\nquotas: {{calls: 10/hour}}");
    let gateway = Tidegate::before(&Upstream::start().await.url, &policy).await;
    let address = gateway.listener("admin", 0).await;
    // Stopped, so that the close is there before the request is read.
    gateway.signal("STOP").await;
    let mut caller = TcpStream::connect(address).await.unwrap();
    caller
        .write_all(b"GET /v1/usage HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer sesame\r\n\r\n")
        .await
        .unwrap();
    caller.shutdown().await.unwrap();
    gateway.signal("CONT").await;
    let mut answer = String::new();
    soon("the answer", caller.read_to_string(&mut answer)).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer:?}");
}
