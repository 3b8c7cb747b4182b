//! Builds a snapshot in two phases, so that a rejected reload changes nothing.

use tidegate::{Limiter, Policy};

use super::Snapshot;
use super::cache::Cache;
use super::plan::Plan;
use super::upstream::Pool;
use crate::access::Access;
use crate::observe::{AccessLog, CreatedFile};
use crate::signals::Signals;

/// A snapshot that is not yet in service. Dropping it leaves the running snapshot as it was.
pub(crate) struct PendingSnapshot {
    pub(crate) snapshot: Snapshot,
    commit_webhook: Box<dyn FnOnce()>,
    created_log_file: CreatedFile,
}

/// The parts of a snapshot that are opened before its limiter.
struct Resources {
    plan: Plan,
    access: Access,
    access_log: AccessLog,
    commit_webhook: Box<dyn FnOnce()>,
    created_log_file: CreatedFile,
}

impl Resources {
    async fn open(
        policy: &Policy,
        previous: Option<&Snapshot>,
        previous_log: &AccessLog,
    ) -> anyhow::Result<Self> {
        let plan = Plan::read(policy)?;
        let (access_log, created_log_file) = previous_log.open_next(policy)?;
        let access = Access::new(policy, previous.map(|previous| &previous.access)).await?;
        let commit_webhook = access.prepare_webhook(policy)?;
        Ok(Self { plan, access, access_log, commit_webhook, created_log_file })
    }

    async fn build_snapshot(
        self,
        limiter: Limiter,
        worker_count: usize,
        previous: Option<&Snapshot>,
    ) -> anyhow::Result<PendingSnapshot> {
        let Self { plan, access, access_log, commit_webhook, created_log_file } = self;
        let Plan { pages, listeners, service, drain_timeout, pools, routing, cache } = plan;
        access_log.attach_to(&limiter);
        let signals = Signals::new(&limiter, previous.map(|previous| &previous.signals))?;
        let pools =
            Pool::open_all(pools, worker_count, previous.map_or(&[], |previous| &previous.pools)).await;
        let cache = Cache::new(cache, previous.map(|previous| &previous.cache));
        let snapshot = Snapshot {
            limiter,
            access,
            access_log,
            pages,
            signals,
            listeners,
            service,
            drain_timeout,
            cache,
            pools,
            routing,
        };
        Ok(PendingSnapshot { snapshot, commit_webhook, created_log_file })
    }
}

#[cfg(test)]
impl Snapshot {
    /// A committed snapshot around `limiter`.
    pub(crate) async fn new(
        limiter: Limiter,
        worker_count: usize,
        previous: Option<&Self>,
    ) -> anyhow::Result<Self> {
        let resources = Resources::open(limiter.policy(), previous, &AccessLog::default()).await?;
        Ok(resources.build_snapshot(limiter, worker_count, previous).await?.commit())
    }
}

impl PendingSnapshot {
    /// Does everything that can fail, and changes no state that `previous` uses. `policy` must have passed
    /// `audit::validate`. A pool that is the same as in `previous` keeps its connections and health.
    pub(crate) async fn prepare(
        policy: Policy,
        worker_count: usize,
        previous: Option<&Snapshot>,
        previous_log: &AccessLog,
    ) -> anyhow::Result<Self> {
        let resources = Resources::open(&policy, previous, previous_log).await?;
        // Opening a shared store registers this node with the fleet, so it follows every step that can reject
        // a validated policy.
        let limiter = match previous {
            Some(previous) => previous.limiter.with_policy(policy)?,
            None => Limiter::new(policy)?,
        };
        resources.build_snapshot(limiter, worker_count, previous).await
    }

    /// Applies the settings of the state that is shared with the previous snapshot. It cannot fail.
    pub(crate) fn commit(self) -> Snapshot {
        self.created_log_file.keep();
        (self.commit_webhook)();
        self.snapshot.pools.iter().for_each(|pool| pool.configure_gate());
        self.snapshot
    }
}
