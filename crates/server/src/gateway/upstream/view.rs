//! How each pool stands at this moment, for metrics and dashboards.

use std::collections::BTreeMap;

use serde::Serialize;
use tidegate::surge::{BreakerState, Concurrency, Shed};

use super::Pool;
use crate::gateway::Gateway;

#[derive(Debug, Serialize)]
pub(crate) struct PoolView {
    pub(crate) name: String,
    /// The concurrency in force, if there is one.
    pub(crate) limit: Option<usize>,
    pub(crate) adaptive: bool,
    pub(crate) in_flight: usize,
    pub(crate) queued: usize,
    /// The requests that got 503 so far, by reason.
    pub(crate) shed: BTreeMap<&'static str, u64>,
    pub(crate) servers: Vec<ServerView>,
}

#[derive(Debug, Serialize)]
pub(crate) struct ServerView {
    pub(crate) url: String,
    /// The best state among its addresses. A name with no address is `open`.
    pub(crate) breaker: &'static str,
    pub(crate) up: bool,
    pub(crate) openings: u64,
}

impl Gateway {
    /// In order of name. URLs that differ only in their paths count as one pool, and as one server within a pool.
    pub(crate) fn pool_views(&self) -> Vec<PoolView> {
        let snapshot = self.snapshot();
        let pools: BTreeMap<_, _> = snapshot.pools.iter().map(|pool| (&pool.settings.label, pool)).collect();
        pools.into_values().map(|pool| pool.view()).collect()
    }
}

impl Pool {
    fn view(&self) -> PoolView {
        let (occupancy, endpoints) = (self.gate.occupancy(), self.endpoints.borrow());
        let server = |(url, index): (&String, usize)| {
            let own = endpoints.iter().filter(|endpoint| endpoint.server == index);
            let state = own.clone().map(|endpoint| endpoint.state()).min().unwrap_or(BreakerState::Open);
            ServerView {
                url: url.clone(),
                breaker: state.name(),
                up: state <= BreakerState::Ramping,
                openings: own
                    .flat_map(|endpoint| &endpoint.breaker)
                    .map(tidegate::surge::Breaker::openings)
                    .sum(),
            }
        };
        let servers: BTreeMap<_, _> =
            self.settings.servers.iter().map(|server| &server.url.origin).zip(0..).collect();
        let shed = Shed::ALL.map(Shed::name).into_iter().zip(occupancy.shed);
        PoolView {
            name: self.settings.label.clone(),
            limit: occupancy.limit,
            adaptive: matches!(self.settings.protection.concurrency, Concurrency::Adaptive(_)),
            in_flight: occupancy.in_flight,
            queued: occupancy.queued,
            shed: shed.chain([("breaker_open", self.stats.breaker_refusals())]).collect(),
            servers: servers.into_iter().map(server).collect(),
        }
    }
}
