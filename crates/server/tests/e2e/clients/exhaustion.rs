//! A node that runs out of connections or descriptors goes on serving.

use std::fs;
use std::net::SocketAddr;

use tempfile::TempDir;

use crate::support::{Authority, ReservedPort, Tidegate, Upstream, Wire, curl, eventually, run, try_curl};

const UPGRADE: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n";

async fn crowd(address: SocketAddr, size: usize, opening: &str) -> Vec<Wire> {
    let mut crowd = Vec::new();
    for _ in 0..size {
        let mut wire = Wire::connect(address).await;
        wire.try_send(opening).await;
        crowd.push(wire);
    }
    crowd
}

async fn until_served(url: &str) {
    eventually(url, async || try_curl(&[url]).await.is_ok_and(|answer| answer.status() == 200)).await;
}

/// No timeout comes to the rescue.
async fn with_room_for(connections: usize, upstream: &str) -> Tidegate {
    let timeouts = "header_timeout: 1h, idle_timeout: 1h, stall_timeout: 1h";
    let folder = TempDir::new().unwrap();
    Authority::new().issue_into(&folder, "api.test");
    let policy = format!(
        "listen: [0, {{address: 0, tls: {{cert: cert.pem, key: key.pem}}}}]
clients: {{max_connections: {connections}, {timeouts}}}
workers: 1
admin: {{listen: 0}}
upstream: {upstream}"
    );
    Tidegate::start_in(folder, &policy).await
}

#[tokio::test]
async fn idle_and_slow_connections_make_way_for_a_new_client() {
    let upstream = Upstream::start().await;
    let openings = [
        (0, ""),
        (1, ""),
        (0, "GET / HTTP/1.1\r\nHo"),
        (0, "GET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        (0, "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0"),
        (0, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf"),
    ];
    for (listener, opening) in openings {
        let gateway = with_room_for(3, &upstream.url).await;
        let _crowd = crowd(gateway.listener("gateway", listener).await, 3, opening).await;
        eventually("a full house", async || gateway.metric("tidegate_connections").await == 3).await;
        until_served(&gateway.url("/")).await;
        let displaced = gateway.metric_with("tidegate_connections_rejected_total", &["displaced"]).await;
        assert_eq!(displaced, 1, "{opening:?}");
    }
}

#[tokio::test]
async fn a_client_that_does_not_read_makes_way_too() {
    let (server, url) = Wire::listen().await;
    let gateway = with_room_for(1, &url).await;
    let _reader = crowd(gateway.address, 1, "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let (mut download, _) = Wire::accept(&server).await;
    download.send("HTTP/1.1 200 OK\r\n\r\n").await;
    let serve = async {
        while download.try_send(vec![b'x'; 1 << 20]).await {}
        Wire::accept(&server).await.0.respond("").await;
    };
    let url = gateway.url("/");
    tokio::join!(serve, until_served(&url));
}

#[tokio::test]
async fn the_longest_idle_goes_first_and_work_in_progress_never() {
    let (server, url) = Wire::listen().await;
    let gateway = with_room_for(4, &url).await;
    let (mut waiting, mut tunnel) = (gateway.connect().await, gateway.connect().await);
    waiting.request("GET /", "").await;
    let (mut answering, _) = Wire::accept(&server).await;
    tunnel.send(format!("GET / HTTP/1.1\r\nHost: a\r\n{UPGRADE}")).await;
    let (mut far_end, _) = Wire::accept(&server).await;
    far_end.send(format!("HTTP/1.1 101 Switching Protocols\r\n{UPGRADE}")).await;
    assert_eq!(tunnel.head().await.status(), 101);
    let (mut older, mut newer) = (gateway.connect().await, gateway.connect().await);

    let mut newcomers = Vec::new();
    let rejected = async |reason| gateway.metric_with("tidegate_connections_rejected_total", &[reason]).await;
    eventually("room to be made", async || {
        newcomers.push(gateway.connect().await);
        let decided = async || rejected("max_connections").await + rejected("displaced").await;
        eventually("a decision", async || decided().await == newcomers.len() as u64).await;
        rejected("displaced").await == 1
    })
    .await;
    assert_eq!(older.rest().await, "");
    assert_eq!(newer.exchange("CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n").await.status(), 501);
    answering.respond("done").await;
    assert_eq!(waiting.message().await.text(), "done");
    far_end.send("still here\n").await;
    tunnel.until("still here\n").await;
}

#[tokio::test]
async fn idle_connections_do_not_keep_health_checks_out() {
    let gateway = with_room_for(1, &ReservedPort::new().url()).await;
    let admin = gateway.listener("admin", 0).await;
    let _crowd = crowd(admin, 256, "GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n").await;
    until_served(&format!("http://{admin}/healthz")).await;
}

async fn limit_descriptors(gateway: &Tidegate, limit: usize) {
    let arguments = ["--pid", &gateway.id().to_string(), &format!("--nofile={limit}:")];
    assert!(run("prlimit", &arguments).await.status.success());
}

#[tokio::test]
async fn idle_connections_give_up_their_descriptors() {
    let upstream = Upstream::start().await;
    let gateway = with_room_for(1000, &upstream.url).await;
    limit_descriptors(&gateway, 100).await;
    let _crowd = crowd(gateway.address, 100, "").await;
    gateway.logs("cannot accept a connection").await;
    until_served(&gateway.url("/")).await;
}

#[tokio::test]
async fn a_spell_without_descriptors_harms_neither_the_ledger_nor_the_breaker_nor_a_reload() {
    let upstream = Upstream::start().await;
    let digest = tidegate::policy::file::Digest(tidegate_ledger::digest(b"secret-of-ann"));
    let policy = format!(
        "workers: 1
admin: {{listen: 0, token: secret-of-the-admin}}
accounts: {{ann: {{keys: ['{digest}']}}}}
quotas: {{calls: {{included: unlimited}}}}
upstream: api
upstreams: {{api: {{servers: '{}', cooldown: 1h}}}}",
        upstream.url
    );
    let gateway = Tidegate::start(&policy).await;
    let admin = gateway.listener("admin", 0).await;
    let call = "GET / HTTP/1.1\r\nHost: a\r\nX-API-Key: secret-of-ann\r\n\r\n";
    let mut client = gateway.connect().await;
    assert_eq!(client.get("/").await.status(), 401);

    limit_descriptors(&gateway, 0).await;
    for _ in 0..10 {
        assert_eq!(client.exchange(call).await.status(), 502);
    }
    let mut health_check = Wire::connect(admin).await;
    health_check.request("GET /healthz", "").await;
    fs::write(gateway.policy_path(), Tidegate::complete(&format!("{policy}\nlimits: {{new: 77/day}}")))
        .unwrap();
    gateway.signal("HUP").await;
    gateway.logs("cannot be read: Too many open files").await;

    limit_descriptors(&gateway, 100).await;
    assert_eq!(health_check.message().await.status(), 200);
    gateway.logs("reloaded the policy").await;
    let answer = client.exchange(call).await;
    assert_eq!((answer.status(), answer.header("x-ratelimit-limit")), (200, Some("77")));
    let usage =
        curl(&["-HAuthorization: Bearer secret-of-the-admin", &format!("http://{admin}/v1/usage")]).await;
    assert_eq!(usage.json()["usage"][0]["included"], 1);
}
