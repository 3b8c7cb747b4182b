//! What the workers share of a pool: its settings, its counters, and the addresses that its names resolve to.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use tidegate::surge::{Breaker, Gate};
use tokio::net::lookup_host;
use tokio::sync::{mpsc, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::endpoint::Endpoint;
use super::{PoolSettings, PoolStats};
use crate::runtime::LogGate;
use crate::signals::Reported;

/// How long a start or a reload waits for names. A slower answer is used when it comes.
const FIRST_LOOKUP_WAIT: Duration = Duration::from_secs(2);
const LOOKUP_RETRY: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(crate) struct Pool {
    pub(crate) settings: PoolSettings,
    pub(crate) stats: Arc<PoolStats>,
    pub(crate) reported: Reported,
    pub(super) gate: Gate,
    pub(super) endpoints: watch::Sender<Vec<Arc<Endpoint>>>,
    pub(super) error_log: LogGate,
    /// For addresses that go down, and for those that come back.
    pub(super) health_log: [LogGate; 2],
}

impl Pool {
    /// Takes over the `running` pools that are unchanged, and the counters and queues of those that keep their label.
    /// It changes none of them: call [`configure_gate`](Self::configure_gate) when the result is put into service.
    pub(crate) async fn open_all(
        wanted: Vec<PoolSettings>,
        workers: usize,
        running: &[Arc<Self>],
    ) -> Vec<Arc<Self>> {
        let mut kept: HashMap<_, _> = (running.iter())
            .map(|pool| (pool.settings.label.clone(), (Arc::clone(&pool.stats), pool.gate.clone())))
            .collect();
        let (looking_up, mut all_looked_up) = mpsc::channel(1);
        let open = |settings: PoolSettings| {
            let (stats, gate) = (kept.entry(settings.label.clone()))
                .or_insert_with(|| (Arc::new(PoolStats::new(workers)), Gate::default()));
            if let Some(unchanged) = running.iter().find(|pool| pool.settings == settings) {
                return Arc::clone(unchanged);
            }
            let pool = Self::new(settings, Arc::clone(stats), gate.clone());
            for (index, server) in pool.settings.servers.iter().enumerate() {
                let (host, port) = (server.url.host.clone(), server.url.port);
                if let Some(ip) = server.url.ip() {
                    pool.set_addresses(index, vec![(ip, port).into()]);
                    continue;
                }
                // If the first lookup fails, what the name meant a moment ago is better than nothing.
                pool.set_addresses(
                    index,
                    running.iter().flat_map(|old| old.addresses_of(&host, port)).collect(),
                );
                let look_up = async move || Ok(lookup_host((host.as_str(), port)).await?.collect());
                spawn_local(follow_name(Arc::downgrade(&pool), index, look_up, Some(looking_up.clone())));
            }
            pool
        };
        let pools = wanted.into_iter().map(open).collect();
        drop(looking_up);
        timeout(FIRST_LOOKUP_WAIT, all_looked_up.recv()).await.ok();
        pools
    }

    /// Applies `concurrency` and `queue` to the gate, which the running pool of the same label shares.
    pub(crate) fn configure_gate(&self) {
        self.gate.configure(self.settings.protection.concurrency, self.settings.protection.queue);
    }

    fn new(settings: PoolSettings, stats: Arc<PoolStats>, gate: Gate) -> Arc<Self> {
        let endpoints = watch::Sender::default();
        Arc::new(Self {
            reported: Reported::new(&settings.load_headers),
            settings,
            stats,
            gate,
            endpoints,
            error_log: LogGate::default(),
            health_log: Default::default(),
        })
    }

    fn addresses_of(&self, host: &str, port: u16) -> Vec<SocketAddr> {
        let endpoints = self.endpoints.borrow();
        let is_named = |endpoint: &&Arc<Endpoint>| self.settings.servers[endpoint.server].url.host == host;
        endpoints.iter().filter(is_named).map(|endpoint| (endpoint.address.ip(), port).into()).collect()
    }

    /// An address that the server already had keeps its health and its connections.
    fn set_addresses(&self, server: usize, addresses: Vec<SocketAddr>) {
        self.endpoints.send_if_modified(|endpoints| {
            let before = endpoints.len();
            endpoints.retain(|endpoint| endpoint.server != server || addresses.contains(&endpoint.address));
            let kept = endpoints.len();
            for address in addresses {
                if !endpoints.iter().any(|endpoint| endpoint.server == server && endpoint.address == address)
                {
                    let breaker = self.settings.protection.breaker.map(Breaker::new);
                    endpoints.push(Arc::new(Endpoint { server, address, breaker }));
                }
            }
            kept != before || kept != endpoints.len()
        });
    }
}

/// Keeps a server's addresses fresh for as long as its pool is in use. `first_lookup` is dropped after that one.
async fn follow_name(
    pool: Weak<Pool>,
    server: usize,
    look_up: impl AsyncFn() -> io::Result<Vec<SocketAddr>>,
    mut first_lookup: Option<mpsc::Sender<()>>,
) {
    let mut was_failing = false;
    while let Some(pool) = pool.upgrade() {
        let PoolSettings { label, servers, dns_refresh, .. } = &pool.settings;
        let (host, found) = (&servers[server].url.host, look_up().await);
        match (&found, was_failing) {
            (Err(error), false) => {
                warn!(pool = %label, "cannot look up {host}, and will keep trying: {error}")
            }
            (Ok(_), true) => info!(pool = %label, "{host} has an address again"),
            _ => {}
        }
        was_failing = found.is_err();
        if let Ok(addresses) = found {
            pool.set_addresses(server, addresses);
        }
        let pause = if was_failing { LOOKUP_RETRY.min(*dns_refresh) } else { *dns_refresh };
        drop((pool, first_lookup.take()));
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tidegate::Policy;
    use tidegate::surge::{BreakerState, Health};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn follows_a_name_and_keeps_its_addresses_while_lookups_fail() {
        let policy = Policy::from_yaml(
            "upstreams: {api: {servers: 'http://api.test', max_failures: 1, cooldown: 1h}}",
        )
        .unwrap();
        let settings = PoolSettings::read(&policy, Some("api"), &policy.file().upstreams["api"]).unwrap();
        let pool = Pool::new(settings, Arc::new(PoolStats::new(1)), Gate::default());
        let answer = RefCell::new(Some(vec![1, 2]));
        let look_up = async || {
            let hosts = answer.borrow().clone().ok_or(io::ErrorKind::TimedOut)?;
            Ok(hosts.into_iter().map(|host| ([10, 0, 0, host], 80).into()).collect())
        };
        let follower = follow_name(Arc::downgrade(&pool), 0, look_up, None);
        let check = async {
            let state = || -> Vec<_> {
                pool.endpoints
                    .borrow()
                    .iter()
                    .map(|e| (e.address.to_string(), e.state() == BreakerState::Closed))
                    .collect()
            };
            sleep(Duration::from_secs(1)).await;
            let second = Arc::clone(&pool.endpoints.borrow()[1]);
            second.breaker.as_ref().unwrap().admit(0, "/").unwrap().finish("/", Health::Unreachable);
            answer.replace(None);
            sleep(Duration::from_secs(60)).await;
            assert_eq!(state(), [("10.0.0.1:80".into(), true), ("10.0.0.2:80".into(), false)]);

            answer.replace(Some(vec![3, 2, 3]));
            sleep(Duration::from_secs(2)).await;
            assert_eq!(state(), [("10.0.0.2:80".into(), false), ("10.0.0.3:80".into(), true)]);
            drop(pool);
        };
        // The follower ends by itself once the pool is gone.
        timeout(Duration::from_secs(100), async { tokio::join!(follower, check) }).await.unwrap();
    }
}
