//! What a known caller pays for, and what an upstream learns of them, with the cache and the pool's queue in between.

use tidegate::policy::file::Digest;

use super::*;
use crate::support::eventually;

const KEY: &str = "x-pass: secret-of-ann";
const ONE_SLOT: &str = "concurrency: 1, queue: {size: 1, wait: 1h}";
const QUOTA: &str = "quotas: {calls: {included: 1000/year}}";

async fn shop(url: &str, pool: &str, rest: &str) -> Tidegate {
    let digest = Digest(tidegate_ledger::digest(b"secret-of-ann"));
    let policy = format!(
        "{CACHED}\n{rest}
upstreams: {{api: {{servers: '{url}', {pool}}}}}
admin: {{listen: 0, token: sesame}}
identity: {{api_key: {{header: x-pass, query: pass}}}}
plans: {{free: {{}}}}
accounts: {{ann: {{plan: free, keys: [{{id: ann-1, digest: '{digest}'}}]}}}}"
    );
    Tidegate::before("api", &policy).await
}

async fn comes_to_queue(gateway: &Tidegate, count: u8) {
    let (admin, line) =
        (gateway.listener("admin", 0).await, format!("tidegate_upstream_queued{{pool=\"api\"}} {count}\n"));
    eventually(&line, async || Wire::connect(admin).await.get("/metrics").await.text().contains(&line)).await;
}

/// Makes a call that the upstream answers, and returns what is left after it.
async fn left_after_a_call(gateway: &Tidegate, server: &TcpListener) -> String {
    let mut client = begin(gateway, "GET /last", KEY).await;
    let (mut upstream, request) = Wire::accept(server).await;
    assert_eq!(request.target(), "/last");
    upstream.send(closing("a: b", "")).await;
    client.message().await.header("x-ratelimit-remaining").unwrap().to_owned()
}

#[tokio::test]
async fn a_client_that_leaves_pays_only_if_its_request_was_sent() {
    let (server, url) = Wire::listen().await;
    let gateway = shop(&url, ONE_SLOT, QUOTA).await;
    let (first, (mut upstream, _)) = (begin(&gateway, "GET /first", KEY).await, Wire::accept(&server).await);
    for (request, behind) in [("GET /plain", ""), ("GET /items/1", ""), ("GET /piped", "GET /next HTTP/1.1")]
    {
        let mut leaving = begin(&gateway, request, KEY).await;
        comes_to_queue(&gateway, 1).await;
        leaving.send(behind).await;
        leaving.close();
        comes_to_queue(&gateway, 0).await;
    }
    first.close();
    upstream.rest().await;

    let (sent, (mut upstream, _)) = (begin(&gateway, "GET /items/2", KEY).await, Wire::accept(&server).await);
    sent.close();
    upstream.rest().await;
    assert_eq!(left_after_a_call(&gateway, &server).await, "997");
}

#[tokio::test]
async fn a_shed_request_gets_its_estimate_back() {
    let (server, url) = Wire::listen().await;
    let limit =
        "limits: {t: {rate: 1000/720h, algorithm: sliding-log, cost: {estimate: 100, from: 'header:n'}}}";
    let gateway = shop(&url, "concurrency: 1, queue: 0", limit).await;
    let (first, (mut upstream, _)) = (begin(&gateway, "GET /first", KEY).await, Wire::accept(&server).await);
    for request in ["GET /plain", "GET /items/1"] {
        let shed = ask(&gateway, request, KEY).await;
        assert_eq!((shed.status(), shed.header("x-ratelimit-remaining")), (503, Some("900")), "{request}");
    }
    first.close();
    upstream.rest().await;
    assert_eq!(left_after_a_call(&gateway, &server).await, "800");
}

#[tokio::test]
async fn a_server_that_is_down_costs_no_estimate() {
    let (_, url) = Wire::listen().await;
    let limit = "limits: {t: {rate: 1000/hour, cost: {estimate: 600, from: 'header:n'}}}";
    let gateway = shop(&url, "max_failures: 1, cooldown: 1h", limit).await;
    for expected in [502, 503, 503] {
        assert_eq!(ask(&gateway, "GET /plain", KEY).await.status(), expected);
    }
}

#[tokio::test]
async fn a_pool_that_withholds_identity_gets_no_key_and_no_account() {
    let upstream = Upstream::start().await;
    let gateway = shop(&upstream.url, "withhold: identity", QUOTA).await;
    for (target, key, expected) in [
        ("/a?b=%2f&passed=1", KEY, "/a?b=%2f&passed=1"),
        ("/items/1?pass=secret-of-ann", "", "/items/1"),
        ("/a?b=%2f&p%61ss=secret-of-ann&&c+d&pass=secret-of-ann", KEY, "/a?b=%2f&&c+d"),
    ] {
        assert_eq!(ask(&gateway, &format!("GET {target}"), key).await.status(), 200);
        let seen = upstream.last_request();
        assert_eq!(seen.target(), expected);
        assert!(
            !format!("{seen:?}").contains("ann") && !format!("{seen:?}").contains("tidegate"),
            "{seen:?}"
        );
    }
}

#[tokio::test]
async fn a_paying_client_does_not_wait_behind_a_lower_plans_queued_miss() {
    let (server, url) = Wire::listen().await;
    let gateway = shop(&url, ONE_SLOT, "").await;
    let (first, _upstream) = (begin(&gateway, "GET /first", "").await, Wire::accept(&server).await);
    let mut stranger = begin(&gateway, "GET /items/1", "").await;
    comes_to_queue(&gateway, 1).await;
    let mut paying = begin(&gateway, "GET /items/1", KEY).await;
    assert_eq!(stranger.message().await.status(), 503, "the queue's one place goes to the higher plan");

    first.close();
    let (mut upstream, request) = Wire::accept(&server).await;
    assert_eq!(request.header("x-tidegate-account"), Some("ann"));
    upstream.send(closing(FRESH, "hers")).await;
    assert_eq!(paying.message().await.text(), "hers");
}

#[tokio::test]
async fn slots_come_back_from_clients_whose_leaving_the_upstream_ignores() {
    const WEBSOCKET: &str = "connection: upgrade\r\nupgrade: websocket";
    let (server, url) = Wire::listen().await;
    let gateway = shop(&url, ONE_SLOT, "limits: {one: {concurrent: 1}}").await;
    let (switching, stream) = (
        format!("HTTP/1.1 101 Switching\r\n{WEBSOCKET}\r\n\r\n"),
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n",
    );
    for (request, headers, more, answer) in [
        ("GET /socket", WEBSOCKET, "", &*switching),
        ("GET /pipelined", "", "GET /next HT", stream),
        ("POST /stray-line", "content-length: 1", "x\r\n", stream),
    ] {
        let mut client = begin(&gateway, request, headers).await;
        client.send(more).await;
        let (mut upstream, _) = Wire::accept(&server).await;
        upstream.send(answer).await;
        client.head().await;
        client.close();
        let question = async || Wire::connect(gateway.listener("admin", 0).await).await.get("/metrics").await;
        eventually(request, async || question().await.text().contains("in_flight{pool=\"api\"} 0\n")).await;
        left_after_a_call(&gateway, &server).await;
    }
}
