//! The gateway: a reverse proxy that asks the limiter about each request.
//!
//! [`Gateway`] is what the threads share, and [`Proxy`] is one worker's way through it.

mod address_headers;
pub(crate) mod cache;
mod conclusion;
mod headers;
mod latest;
mod metrics;
mod pending;
mod plan;
mod proxy;
mod reply;
mod upload;
mod upstream;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use tidegate::{Limiter, Policy, PolicyError};
use tokio::sync::watch;

use self::cache::Cache;
pub(crate) use self::latest::Latest;
pub(crate) use self::pending::PendingSnapshot;
pub(crate) use self::plan::files;
use self::plan::{Plan, Routing};
pub(crate) use self::proxy::Proxy;
use self::upstream::Pool;
pub(crate) use self::upstream::ServerUrl;
use crate::access::Access;
use crate::observe::AccessLog;
use crate::publish::Pages;
use crate::runtime::{Census, ListenerSettings};
use crate::service;
use crate::signals::{self, Reported, Signals};

/// Finds the mistakes in a policy's listeners, pools and certificates, without opening any socket.
pub(crate) fn check(policy: &Policy) -> Result<(), PolicyError> {
    signals::check(policy)?;
    Plan::read(policy).map(drop)
}

/// Everything that one version of the policy decides. A reload replaces it whole.
#[derive(Debug)]
pub(crate) struct Snapshot {
    pub(crate) limiter: Limiter,
    pub(crate) access: Access,
    pub(crate) access_log: AccessLog,
    pub(crate) pages: Pages,
    pub(crate) signals: Signals,
    pub(crate) listeners: Vec<(SocketAddr, Arc<ListenerSettings>)>,
    pub(crate) service: Option<service::Settings>,
    pub(crate) drain_timeout: Duration,
    pub(crate) cache: Cache,
    pools: Vec<Arc<Pool>>,
    routing: Routing,
}

impl Snapshot {
    pub(crate) fn reported(&self) -> impl Iterator<Item = &Reported> {
        self.pools.iter().map(|pool| &pool.reported)
    }
}

/// The policy in force, and what an operator can see of the gateway. It is a Prometheus collector.
#[derive(Debug)]
pub(crate) struct Gateway {
    snapshot: watch::Sender<Arc<Snapshot>>,
    census: Arc<Census>,
    service_stats: service::Stats,
    pub(crate) reservations: Arc<service::Reservations>,
    reloads: AtomicU64,
    failed_reloads: AtomicU64,
    is_draining: AtomicBool,
}

impl Gateway {
    pub(crate) fn new(snapshot: Snapshot, workers: usize) -> Arc<Self> {
        let snapshot = watch::Sender::new(Arc::new(snapshot));
        tokio::spawn(signals::follow(snapshot.subscribe()));
        Arc::new(Self {
            snapshot,
            census: Census::new(workers),
            service_stats: service::Stats::new(workers),
            reservations: service::Reservations::new(),
            reloads: AtomicU64::new(0),
            failed_reloads: AtomicU64::new(0),
            is_draining: AtomicBool::new(false),
        })
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        Arc::clone(&self.snapshot.borrow())
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshot.subscribe()
    }

    pub(crate) fn service_stats(&self) -> &service::Stats {
        &self.service_stats
    }

    pub(crate) fn census(&self) -> &Arc<Census> {
        &self.census
    }

    /// Every request that starts after this returns sees `snapshot`.
    pub(crate) fn replace(&self, snapshot: Snapshot) {
        self.snapshot.send_replace(Arc::new(snapshot));
        self.snapshot().cache.take_over();
        self.reloads.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_failed_reload(&self) {
        self.failed_reloads.fetch_add(1, Relaxed);
    }

    pub(crate) fn note_draining(&self) {
        self.is_draining.store(true, Relaxed);
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }
}
