//! A load of `ShouldRateLimit` calls. h2load cannot vary a body, and so could only ever be one client.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures_util::future::try_join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::client::SendRequest;
use tokio::net::TcpStream;

use crate::client::{self, Client};
use crate::load::{STREAMS, Tally};
use crate::scenario::Setup;
use crate::stage::Stage;

const METHOD: &str = "http://localhost/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub(crate) fn admits(stage: &Stage, client: Client) -> Result<bool> {
    block_on(async { call(&connect(stage.address).await?, message(client, &stage.setup)).await })
}

pub(crate) fn saturate(stage: &Stage, duration: Duration) -> Result<Tally> {
    block_on(async {
        let (connections, messages) = prepare(stage).await?;
        let (tally, sent, start) = (RefCell::new(Tally::default()), Cell::new(0), Instant::now());
        let stream = async |connection| {
            while start.elapsed() < duration {
                let admitted =
                    call(connection, messages[sent.replace(sent.get() + 1) % messages.len()].clone()).await?;
                let mut tally = tally.borrow_mut();
                (tally.answered, tally.refused) = (tally.answered + 1, tally.refused + u64::from(!admitted));
            }
            anyhow::Ok(())
        };
        try_join_all(connections.iter().cycle().take(STREAMS * connections.len()).map(stream)).await?;
        Ok(tally.into_inner())
    })
}

/// The latencies of evenly spaced calls, each from when it was due. It spins, since timers tick only each millisecond.
pub(crate) fn pace(stage: &Stage, per_second: u32, duration: Duration) -> Result<Vec<Duration>> {
    block_on(async {
        let (connections, messages) = prepare(stage).await?;
        let total = per_second as usize * duration.as_secs() as usize;
        let start = Instant::now();
        let due = |number: usize| start + Duration::from_secs(number as u64) / per_second;
        let timed = async |number: usize| {
            call(&connections[number % connections.len()], messages[number % messages.len()].clone()).await?;
            anyhow::Ok(due(number).elapsed())
        };
        let (mut latencies, mut open) = (Vec::with_capacity(total), FuturesUnordered::new());
        while latencies.len() < total {
            let unsent = latencies.len() + open.len()..total;
            open.extend(unsent.take_while(|number| due(*number) <= Instant::now()).map(&timed));
            while let std::task::Poll::Ready(Some(latency)) = futures_util::poll!(open.next()) {
                latencies.push(latency?);
            }
            tokio::task::yield_now().await;
        }
        Ok(latencies)
    })
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_io().build()?.block_on(work)
}

async fn prepare(stage: &Stage) -> Result<(Vec<SendRequest<Bytes>>, Vec<Bytes>)> {
    let connections = try_join_all((0..stage.setup.connections).map(|_| connect(stage.address))).await?;
    Ok((
        connections,
        client::all(&stage.setup).into_iter().map(|client| message(client, &stage.setup)).collect(),
    ))
}

async fn connect(address: SocketAddr) -> Result<SendRequest<Bytes>> {
    let socket = TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) =
        h2::client::Builder::new().initial_connection_window_size(1 << 24).handshake(socket).await?;
    tokio::spawn(connection);
    Ok(sender)
}

async fn call(connection: &SendRequest<Bytes>, message: Bytes) -> Result<bool> {
    let request = http::Request::post(http::Uri::from_static(METHOD))
        .header("content-type", "application/grpc")
        .header("te", "trailers");
    let (response, mut sending) = connection.clone().ready().await?.send_request(request.body(())?, false)?;
    sending.send_data(message, true)?;
    let mut body = response.await?.into_body();
    let reply = body.data().await.context("the call failed")??;
    body.flow_control().release_capacity(reply.len())?;
    body.trailers().await?;
    // After gRPC's five bytes, `overall_code` is the first field.
    match reply.get(5..7) {
        Some([8, code @ (1 | 2)]) => Ok(*code == 1),
        _ => bail!("the reply has no verdict: {reply:?}"),
    }
}

fn message(client: Client, setup: &Setup) -> Bytes {
    let field = |tag: u32, value: Vec<u8>| {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(tag, &value, &mut encoded);
        encoded
    };
    let entry = |key: &str, value: String| field(1, [field(1, key.into()), field(2, value.into())].concat());
    let (address, key) = (entry("remote_address", client.ip()), entry("key", client.api_key()));
    let descriptors = match setup.routes {
        0 => vec![[address, key].concat()],
        _ => vec![
            [entry("route", format!("route-{}", client.route)), address].concat(),
            key,
            entry("all", "all".into()),
        ],
    };
    let fields = descriptors.into_iter().flat_map(|descriptor| field(2, descriptor));
    let body: Vec<_> = field(1, "api".into()).into_iter().chain(fields).collect();
    [&[0], &(body.len() as u32).to_be_bytes()[..], &body].concat().into()
}
