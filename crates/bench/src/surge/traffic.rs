//! Clients that come when they please, and clients that keep their connections busy.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::upstream::BODY;
use crate::api::Api;
use crate::client::Client;
use crate::crowd::Wire;
use crate::scenario::PROXY;

/// When a client gives up. It is longer than the queue's default wait.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug)]
pub(super) struct Call {
    pub due: Instant,
    /// When its 200 came, or `None` if it was shed or given up.
    pub served: Option<Instant>,
}

pub(super) fn request(client: usize) -> String {
    Api::Proxy.request(&[Client::numbered(client)], &PROXY)
}

/// Whether it was served. The only other answer expected is the 503 of shedding.
pub(super) async fn is_served(wire: &mut Wire, request: &str) -> Result<bool> {
    match wire.exchange(request).await? {
        (200, BODY) => Ok(true),
        (503, _) => Ok(false),
        (status, body) => bail!("it answered {status}: {}", String::from_utf8_lossy(body)),
    }
}

/// Requests at random moments, from each of the clients in turn, however many are still unanswered.
pub(super) async fn arrivals(
    address: SocketAddr,
    clients: std::ops::Range<usize>,
    per_second: f64,
    end: Instant,
) -> Result<Vec<Call>> {
    let idle = Arc::new(Mutex::new(Vec::new()));
    let mut random = fastrand::Rng::with_seed(clients.start as u64);
    let (mut due, mut calls) = (Instant::now(), Vec::new());
    for client in clients.cycle() {
        due += Duration::from_secs_f64(-(1.0 - random.f64()).ln() / per_second);
        if due >= end {
            break;
        }
        sleep_until(due).await;
        let idle = Arc::clone(&idle);
        let call = async move {
            let wires = || idle.lock().expect("nothing panics under the lock");
            let kept = wires().pop();
            let mut wire = if let Some(wire) = kept { wire } else { Wire::open(address).await? };
            let served = is_served(&mut wire, &request(client)).await?.then(Instant::now);
            wires().push(wire);
            anyhow::Ok(served)
        };
        calls.push(tokio::spawn(async move {
            anyhow::Ok(Call { due, served: timeout_at(due + PATIENCE, call).await.unwrap_or(Ok(None))? })
        }));
    }
    try_join_all(calls).await?.into_iter().collect()
}

/// How many answers one client gets between two moments, with a request always under way on each connection.
pub(super) async fn busy(
    address: SocketAddr,
    client: usize,
    connections: usize,
    counted: std::ops::Range<Instant>,
) -> Result<usize> {
    let request = request(client);
    let drive = async |_| {
        let (mut wire, mut served) = (Wire::open(address).await?, 0);
        while let Ok(outcome) = timeout_at(counted.end, is_served(&mut wire, &request)).await {
            if outcome? {
                served += usize::from(counted.contains(&Instant::now()));
            } else {
                sleep(PAUSE_AFTER_REFUSAL).await;
            }
            if Instant::now() >= counted.end {
                break;
            }
        }
        anyhow::Ok(served)
    };
    let served = try_join_all((0..connections).map(&drive)).await?.into_iter().sum();
    ensure!(served > 0, "the client with {connections} connections got no answer");
    Ok(served)
}
