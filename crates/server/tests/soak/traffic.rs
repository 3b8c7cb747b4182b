//! The mix of calls. They arrive at their own pace, and not when earlier ones have been answered.

use std::time::Duration;

use fastrand::Rng;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{interval, timeout};

use crate::books::{ACCOUNTS, IMPATIENT};
use crate::call::{Call, HANG, Outcome, Owed};
use crate::client::{Client, Http};
use crate::fleet::{Doors, NODES, STEADY};
use crate::now;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Proxied,
    Streamed,
    Upgraded,
    Cached,
    Checked,
    Stranger,
    Exact,
    Divided,
    Tolerant,
    Held,
    InSlot,
    Queued,
    Leaving,
}

/// Calls a second, at the lowest rate. Those that meet a limit of their own ask for more than it gives.
pub(crate) const MIX: [(Kind, usize); 13] = [
    (Kind::Proxied, 15),
    (Kind::Streamed, 7),
    (Kind::Upgraded, 3),
    (Kind::Cached, 12),
    (Kind::Checked, 7),
    (Kind::Stranger, 22),
    (Kind::Exact, 10),
    (Kind::Divided, 12),
    (Kind::Tolerant, 30),
    (Kind::Held, 5),
    (Kind::InSlot, 8),
    (Kind::Queued, 12),
    (Kind::Leaving, 7),
];

impl Kind {
    /// For the kinds that differ in nothing else.
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Stranger => "/open/stranger",
            Self::Exact => "/open/exact",
            Self::Divided => "/open/divided",
            Self::Tolerant => "/open/tolerant",
            Self::Held => "/open/held",
            Self::InSlot => "/open/export",
            Self::Queued => "/queued",
            _ => "/",
        }
    }
}

/// Over HTTP/1.1 with and without keep-alive, and over HTTP/2.
fn http_clients() -> [Http; 3] {
    let mut connector = HttpConnector::new();
    connector.set_nodelay(true);
    let builder = || legacy::Client::builder(TokioExecutor::new());
    [
        builder().pool_max_idle_per_host(8).build(connector.clone()),
        builder().pool_max_idle_per_host(0).build(connector.clone()),
        builder().http2_only(true).build(connector),
    ]
}

pub(crate) async fn send(
    doors: [Doors; NODES],
    keys: Vec<String>,
    rate: u32,
    mut rng: Rng,
    end: Duration,
) -> Vec<Call> {
    let kinds: Vec<_> = MIX.iter().flat_map(|&(kind, rate)| [kind].repeat(rate)).collect();
    let (clients, mut in_flight, mut calls) = (http_clients(), JoinSet::new(), Vec::new());
    let mut arrivals = interval(Duration::from_secs(1) / rate);
    while now() < end {
        arrivals.tick().await;
        calls.extend(std::iter::from_fn(|| in_flight.try_join_next()).map(Result::unwrap));
        // On a machine that cannot keep up, a backlog without end would look like a hang and a leak.
        if in_flight.len() >= rate as usize / 2 {
            continue;
        }
        let kind = *rng.choice(&kinds).unwrap();
        // The node that is watched for leaks gets more than its share.
        let node = if rng.u8(..4) == 0 { STEADY } else { rng.usize(..NODES) };
        let account = match kind {
            Kind::Leaving => Some(IMPATIENT),
            _ => (!kind.path().starts_with("/open/")).then(|| rng.usize(..ACCOUNTS.len() - 1)),
        };
        let mut client = Client {
            http: clients[rng.usize(..if kind == Kind::Upgraded { 2 } else { 3 })].clone(),
            doors: doors[node],
            key: account.map(|account| keys[account].clone()),
            rng: rng.fork(),
            owed: Owed::NOTHING,
            at_upstream: None,
        };
        in_flight.spawn(async move {
            let sent = now();
            let result = timeout(HANG, client.call(kind)).await.unwrap_or(Err(Outcome::Hung));
            let (outcome, Client { owed, at_upstream, .. }) =
                (result.err().unwrap_or(Outcome::Served), client);
            Call { kind, node, account, time: sent..now(), outcome, at_upstream, owed }
        });
    }
    calls.extend(in_flight.join_all().await);
    calls
}
