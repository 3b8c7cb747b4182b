//! Draining on a signal.

use futures_util::{SinkExt, StreamExt};
use tokio::net::TcpStream;
use tokio_tungstenite::connect_async;

use crate::streaming::websocket_server;
use crate::support::{Tidegate, Wire, curl, eventually, soon};

async fn start_draining(gateway: &Tidegate, signal: &str) {
    gateway.signal(signal).await;
    eventually("the port to close", async || TcpStream::connect(gateway.address).await.is_err()).await;
}

#[tokio::test]
async fn requests_in_flight_finish_and_idle_connections_close() {
    let (server, url) = Wire::listen().await;
    let mut gateway = Tidegate::before(&url, "clients: {drain_timeout: 1h, header_timeout: 1h}").await;
    let (mut idle, mut http1) = (gateway.connect().await, gateway.connect().await);
    http1.request("GET /", "").await;
    let (mut first, _) = Wire::accept(&server).await;
    let arguments = ["--http2-prior-knowledge", &gateway.url("/")];
    let (http2, ()) = tokio::join!(curl(&arguments), async {
        let (mut second, _) = Wire::accept(&server).await;
        start_draining(&gateway, "TERM").await;
        assert_eq!(idle.rest().await, "");
        first.respond("one").await;
        second.respond("two").await;
    });
    let http1 = http1.message().await;
    assert_eq!((http1.text(), http1.header("connection"), http2.text()), ("one", Some("close"), "two"));
    assert_eq!(gateway.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_tunnel_lives_on_until_it_closes() {
    let mut gateway = Tidegate::before(&websocket_server().await, "clients: {drain_timeout: 1h}").await;
    let (mut socket, _) = connect_async(format!("ws://{}/", gateway.address)).await.unwrap();
    socket.next().await;
    start_draining(&gateway, "INT").await;
    socket.send("still here".into()).await.unwrap();
    assert_eq!(soon("the echo", socket.next()).await.unwrap().unwrap(), "still here".into());
    drop(socket);
    assert_eq!(gateway.exit_code().await, Some(0));
}

#[tokio::test]
async fn the_drain_timeout_or_a_second_signal_cuts_off_the_rest() {
    for (timeout, signals_again) in [("300ms", false), ("1h", true)] {
        let (server, url) = Wire::listen().await;
        let mut gateway = Tidegate::before(&url, &format!("clients: {{drain_timeout: {timeout}}}")).await;
        let mut client = gateway.connect().await;
        client.request("GET /", "").await;
        let _never_answered = Wire::accept(&server).await;
        start_draining(&gateway, "TERM").await;
        if signals_again {
            gateway.signal("TERM").await;
        }
        assert_eq!(gateway.exit_code().await, Some(0));
        gateway.logs("cutting off 1 connections").await;
    }
}
