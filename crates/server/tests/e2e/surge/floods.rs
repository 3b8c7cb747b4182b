use std::net::SocketAddr;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::{Workers, ask, comes_to, get, metric, policy};
use crate::support::{Tidegate, Wire, eventually, soon};

/// Keeps so many connections of one client asking, until the result is dropped.
fn flood(gateway: &Tidegate, client: u8, connections: usize) -> JoinSet<()> {
    let address = gateway.address;
    let connection = move |_| async move {
        let mut wire = Wire::connect(address).await;
        loop {
            ask(&mut wire, client, &format!("/{client}")).await;
            if wire.message().await.status() != 200 {
                sleep(Duration::from_millis(100)).await;
            }
        }
    };
    (0..connections).map(connection).collect()
}

#[tokio::test]
async fn the_limit_holds_over_all_workers_and_many_connections_win_nothing() {
    let workers = Workers::start(8, Duration::from_millis(10)).await;
    let gateway = Tidegate::start(&policy(&workers.upstream.url, "concurrency: 2, queue: {wait: 1h}")).await;
    let _floods = [flood(&gateway, 1, 200), flood(&gateway, 2, 5)];
    eventually("a full queue", async || metric(&gateway, "queued", "").await > 195).await;
    let before = workers.paths().len();
    eventually("600 requests", async || workers.paths().len() >= before + 600).await;
    let light = workers.paths()[before..][..600].iter().filter(|path| *path == "/2").count();
    assert!((240..=360).contains(&light), "{light}");
    assert_eq!(workers.state.most_present.load(SeqCst), 2);
}

#[tokio::test]
async fn an_adaptive_limit_moves_the_backlog_out_of_the_upstream() {
    for (pool, is_protected) in [("concurrency: adaptive", true), ("", false)] {
        let workers = Workers::start(4, Duration::from_millis(40)).await;
        let gateway = Tidegate::start(&policy(&workers.upstream.url, pool)).await;
        let _flood = flood(&gateway, 1, 200);
        eventually("300 requests", async || workers.paths().len() >= 300).await;
        let wanted = if is_protected { 4..=12 } else { 150..=200 };
        eventually("the backlog to settle", async || wanted.contains(&workers.state.present.load(SeqCst)))
            .await;
        assert_eq!(metric(&gateway, "queued", "").await > 0, is_protected);
        assert_eq!(get(&gateway, 2, "/").await.status(), 200);
    }
}

/// A number that looks random and is the same in every run.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

/// Answers, resets, stalls or breaks off, by the first letter of the path.
async fn unreliable(listener: TcpListener) {
    let mut connections = JoinSet::new();
    while let Ok((mut socket, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            let mut request = [0; 1024];
            while let Ok(6..) = socket.read(&mut request).await {
                sleep(Duration::from_millis(1)).await;
                let reply = match request[5] {
                    b'r' => return socket.set_zero_linger().unwrap(),
                    b's' => "",
                    b'b' => "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nhalf",
                    _ => "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n",
                };
                socket.write_all(reply.as_bytes()).await.ok();
            }
        });
    }
}

/// Returns whether it had a 200.
async fn disorderly_request(gateway: SocketAddr, number: u64) -> bool {
    let dice = scatter(number);
    let path =
        [(40, "reset"), (97, "stall"), (89, "break")].iter().find(|(odds, _)| dice.is_multiple_of(*odds));
    let (path, client) = (path.map_or("ok", |(_, path)| path), dice % 23);
    let mut socket = TcpStream::connect(gateway).await.unwrap();
    socket.set_zero_linger().unwrap();
    let request = format!(
        "GET /{path} HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: 192.0.2.{client}\r\nConnection: close\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).await.unwrap();
    let patience = Duration::from_millis(if dice.is_multiple_of(3) { dice % 20 } else { 30_000 });
    let mut answer = Vec::new();
    timeout(patience, socket.read_to_end(&mut answer)).await.ok();
    answer.starts_with(b"HTTP/1.1 200")
}

#[tokio::test]
async fn after_thousands_of_disconnects_timeouts_and_resets_every_slot_and_place_is_free() {
    let (listener, url) = Wire::listen().await;
    let _upstream = JoinSet::from_iter([unreliable(listener)]);
    for concurrency in ["16", "{min: 8, max: 16}"] {
        let pool = format!(
            "concurrency: {concurrency}, queue: {{size: 20, wait: 100ms}}, response_timeout: 100ms, stream_timeout: 100ms, \
             cooldown: 10ms"
        );
        let gateway = Tidegate::start(&policy(&url, &pool)).await;
        let client = async |client: u64| {
            let mut answered = 0;
            for number in 0..100 {
                answered += u32::from(
                    soon("an answer", disorderly_request(gateway.address, client * 100 + number)).await,
                );
            }
            answered
        };
        assert!(join_all((0..50).map(client)).await.iter().sum::<u32>() > 100);
        comes_to(&gateway, 0, 0).await;
        assert!(
            metric(&gateway, "shed_total", "").await > 0 && metric(&gateway, "errors_total", "").await > 0
        );
        eventually("an answer", async || get(&gateway, 1, "/ok").await.status() == 200).await;
    }
}
