//! A running Tidegate: it opens the listeners, follows the policy file and drains on a signal.
//!
//! All of this runs on the control thread, inside [`runtime::block_on`](crate::runtime::block_on).

mod advisor;
mod process_signals;
mod reload;
mod stranded;
mod watch;
mod writers;

use std::future::pending;
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;
use std::thread::available_parallelism;
use std::time::Duration;

use anyhow::{Context, ensure};
use tidegate::Policy;
use tokio::time::sleep;
use tracing::{error, info, warn};

use self::advisor::Advisor;
use self::process_signals::{Action, ProcessSignals};
use self::watch::Watch;
use crate::admin::Admin;
use crate::audit;
use crate::gateway::{Gateway, PendingSnapshot, Proxy, Snapshot};
use crate::observe::AccessLog;
use crate::runtime::{Listener, ListenerSettings, Workers};
use crate::service::Service;

#[derive(Debug)]
pub(crate) struct Node {
    gateway: Arc<Gateway>,
    workers: Workers,
    /// Each with the address as the policy gave it, which may have port 0.
    listeners: Vec<(SocketAddr, Arc<Listener>)>,
    service: Option<(SocketAddr, Arc<Listener>)>,
    admin: Admin,
    advisor: Advisor,
    watch: Option<Watch>,
    signals: ProcessSignals,
}

impl Node {
    /// Starts serving the policy in a file, and follows that file once it [runs](Self::run).
    /// `access_log` takes the place of the policy's.
    pub(crate) async fn from_file(path: &Path, access_log: Option<&Path>) -> anyhow::Result<Self> {
        // A large policy takes seconds to read, and a signal must not end the process meanwhile.
        let signals = ProcessSignals::install()?;
        let mut watch = Watch::new(path);
        let policy = Policy::from_file(path)?;
        watch.follow(&[&policy]);
        Ok(Self { watch: Some(watch), signals, ..Self::start(policy, access_log).await? })
    }

    /// Starts serving `policy`. Requests are answered from the moment this returns.
    pub(crate) async fn start(policy: Policy, access_log: Option<&Path>) -> anyhow::Result<Self> {
        let signals = ProcessSignals::install()?;
        if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
            warn!("cannot raise the limit on open files: {error}");
        }
        audit::validate(&policy)?;
        ensure_servable(&policy)?;
        let workers = Workers::start("worker", worker_count(&policy)).context("cannot start the workers")?;
        let access_log = AccessLog::forced_to(access_log);
        let pending = PendingSnapshot::prepare(policy, workers.count(), None, &access_log).await?;
        let snapshot = &pending.snapshot;
        if snapshot.limiter.policy().file().admin.is_some() {
            snapshot.limiter.watch_activity();
        }
        let bind = |(address, settings): &(SocketAddr, Arc<ListenerSettings>)| {
            let listener = Listener::bind(*address, Arc::clone(settings));
            Ok((*address, listener.with_context(|| format!("cannot listen on {address}"))?))
        };
        let listeners = snapshot.listeners.iter().map(bind).collect::<anyhow::Result<Vec<_>>>()?;
        let service =
            snapshot.service.as_ref().map(|service| bind(&(service.address, Arc::clone(&service.listener))));
        let service = service.transpose()?;
        let gateway = Gateway::new(pending.commit(), workers.count());
        let admin = Admin::start(&gateway)?;
        let advisor = Advisor::start()?;
        advisor.review(&gateway.snapshot().limiter);
        stranded::look_for(&gateway.snapshot(), None);

        let sockets: Vec<_> = listeners.iter().map(|(_, listener)| Arc::clone(listener)).collect();
        let shared = Arc::clone(&gateway);
        workers.serve(&sockets, gateway.census(), move |worker| Proxy::new(&shared, worker));
        if let Some((_, listener)) = &service {
            gateway.reservations.start_relay(gateway.subscribe());
            let shared = Arc::clone(&gateway);
            workers.serve(&[Arc::clone(listener)], gateway.census(), move |worker| {
                Service::new(&shared, worker)
            });
            info!("decision service listening on {}", listener.url());
        }
        let node = Self { gateway, workers, listeners, service, admin, advisor, watch: None, signals };
        node.urls().for_each(|url| info!("gateway listening on {url}"));
        Ok(node)
    }

    /// Where the gateway listens.
    pub(crate) fn urls(&self) -> impl Iterator<Item = String> {
        self.listeners.iter().map(|(_, listener)| listener.url())
    }

    /// Serves until SIGTERM, SIGINT or SIGQUIT, and then drains.
    pub(crate) async fn run(mut self) {
        loop {
            let files_changed = async {
                match &mut self.watch {
                    Some(watch) => watch.changed().await,
                    None => pending().await,
                }
            };
            let action = tokio::select! {
                () = files_changed => Action::Reload,
                action = self.signals.receive_action() => action,
            };
            match action {
                Action::Reload => self.reload().await,
                Action::ReopenLog => self.gateway.snapshot().access_log.reopen(),
                Action::Stop => break,
            }
        }
        self.drain().await;
    }

    fn update_listeners(&self, snapshot: &Snapshot) {
        match (&self.service, &snapshot.service) {
            (Some((_, listener)), Some(service)) => listener.update(Arc::clone(&service.listener)),
            (None, Some(service)) => {
                warn!("adding `service` needs a restart; {} is not open", service.address)
            }
            (_, None) => {}
        }
        let mut wanted: Vec<_> = snapshot.listeners.iter().collect();
        for (address, listener) in &self.listeners {
            match wanted.iter().position(|(wanted, _)| wanted == address) {
                Some(index) => listener.update(Arc::clone(&wanted.remove(index).1)),
                None => warn!("a change to `listen` needs a restart; {} is still open", listener.url()),
            }
        }
        for (address, _) in wanted {
            warn!("a change to `listen` needs a restart; {address} is not open");
        }
    }

    async fn drain(mut self) {
        let (census, timeout) = (self.gateway.census(), self.gateway.snapshot().drain_timeout);
        self.gateway.note_draining();
        self.workers.drain();
        info!("draining {} connections, for at most {timeout:?}", census.open());
        let all_closed = async {
            self.workers.stopped_accepting().await;
            while census.open() > 0 {
                sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            () = all_closed => {}
            () = sleep(timeout) => {}
            () = async { while self.signals.receive_action().await != Action::Stop {} } => {}
        }
        let snapshot = self.gateway.snapshot();
        self.gateway.reservations.clear();
        snapshot.limiter.close().await;
        if let Some(ledger) = snapshot.access.ledger()
            && let Err(error) = ledger.close().await
        {
            error!("cannot close the database: {error}");
        }
        snapshot.access_log.flush().await;
        match census.open() {
            0 => info!("stopped"),
            open => warn!("stopped, cutting off {open} connections"),
        }
    }
}

fn worker_count(policy: &Policy) -> usize {
    policy
        .file()
        .workers
        .map_or_else(|| available_parallelism().map_or(1, NonZero::get), |workers| workers.value.0)
}

/// A policy of limits alone is valid, but gives a server nothing to do. Nor does an emptied file.
fn ensure_servable(policy: &Policy) -> anyhow::Result<()> {
    let file = policy.file();
    if file.listen.is_empty() && file.service.is_some() {
        return Ok(());
    }
    ensure!(!file.listen.is_empty(), "the policy has no listener; add one, such as `listen: 127.0.0.1:8080`");
    ensure!(
        file.upstream.is_some() || file.routes.iter().any(|route| route.upstream.is_some()),
        "the policy has nowhere to send requests; add a line such as `upstream: http://127.0.0.1:3000`"
    );
    Ok(())
}
