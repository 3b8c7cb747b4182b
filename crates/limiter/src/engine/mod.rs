//! The one path that every request takes: identify, select limits, charge them, conclude.

mod activity;
mod charge;
mod counters;
mod decision;
mod descriptors;
mod explain;
#[cfg(feature = "redis")]
mod fleet;
mod grounds;
mod log;
mod met;
mod name;
mod open;
mod overlap;
mod own;
mod plan;
mod planned;
mod pressure;
mod retention;
mod settle;
mod skipped;
mod stats;
mod subject;

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use tidegate_core::Micros;

pub use self::activity::{ActiveClient, Activity, ClientName, RecentRefusal};
use self::activity::{CountedBy, Watcher};
pub use self::counters::CounterError;
pub use self::decision::Decision;
pub use self::descriptors::{Descriptor, DescriptorCountError, DescriptorStatus, Ruling};
pub use self::explain::{Explanation, Reason};
use self::log::Log;
pub use self::log::{LogEntry, LogSink};
pub use self::met::Standing;
use self::overlap::Overlaps;
use self::plan::Plan;
pub use self::planned::{Planned, QuotaAnswer, QuotaCharge};
use self::pressure::Pressures;
pub use self::skipped::{SkippedLimit, SkippedLimitIndex};
use self::stats::Tallies;
pub use self::stats::{LimitStats, Stats, StoreStats};
use crate::line::Lines;
use crate::store::{DEFAULT_MAX_COUNTERS, MemoryStore};
use crate::surge::Claimant;
use crate::{Clock, Identity, Policy, PolicyError, Request};

/// A policy and its counters. Clones are cheap and share both.
///
/// ```
/// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
/// use tidegate::{Limiter, Policy, Request};
///
/// let limiter = Limiter::new(Policy::from_yaml("limits: {api: {rate: 1/min, by: ip}}")?)?;
/// let (parts, ()) = http::Request::get("/search").body(())?.into_parts();
/// let request = Request::new(&parts).peer(std::net::IpAddr::from([203, 0, 113, 7]));
/// assert!(limiter.decide(&request).await.is_allowed());
/// assert_eq!(limiter.decide(&request).await.refusal().unwrap().status(), 429);
/// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Limiter(Arc<Engine>);

#[derive(Debug)]
struct Engine {
    policy: Policy,
    memory: Arc<MemoryStore>,
    lines: Arc<Lines>,
    overlaps: Arc<Overlaps>,
    pressures: Pressures,
    tallies: Tallies,
    watcher: Arc<OnceLock<Watcher>>,
    counted_by: CountedBy,
    log: OnceLock<Arc<Log>>,
    /// In the order of the policy's.
    #[cfg(feature = "redis")]
    shared: Vec<Arc<crate::shared::SharedStore>>,
}

impl Limiter {
    pub fn new(policy: Policy) -> Result<Self, PolicyError> {
        Self::with_clock(policy, Clock::default())
    }

    pub fn with_clock(policy: Policy, clock: impl Into<Clock>) -> Result<Self, PolicyError> {
        let cap = policy.file().store.max_counters.map_or(DEFAULT_MAX_COUNTERS, |cap| cap.0);
        Self::assemble(policy, MemoryStore::new(cap, clock.into()), None)
    }

    /// A limiter for another policy on the same counters: a limit keeps what was used under its name, and
    /// an unchanged store keeps its connections. `max_counters` stays as it was.
    pub fn with_policy(&self, policy: Policy) -> Result<Self, PolicyError> {
        let limiter = Self::assemble(policy, self.0.memory.clone(), Some(&self.0))?;
        limiter.0.retain_slowed_counters(self.policy());
        Ok(limiter)
    }

    fn assemble(
        policy: Policy,
        memory: Arc<MemoryStore>,
        before: Option<&Engine>,
    ) -> Result<Self, PolicyError> {
        Ok(Self(Arc::new(Engine {
            #[cfg(feature = "redis")]
            shared: fleet::open_stores(&policy, &memory, before.map_or(&[], |before| &before.shared))?,
            lines: before.map_or_else(|| Lines::new(memory.clone()), |before| before.lines.clone()),
            overlaps: before.map(|before| before.overlaps.clone()).unwrap_or_default(),
            pressures: before.map_or(&Pressures::default(), |before| &before.pressures).carried_to(&policy),
            tallies: before.map_or(&Tallies::default(), |before| &before.tallies).carried_to(&policy),
            watcher: before.map(|before| before.watcher.clone()).unwrap_or_default(),
            log: OnceLock::new(),
            counted_by: CountedBy::of(&policy),
            policy,
            memory,
        })))
    }

    pub fn policy(&self) -> &Policy {
        &self.0.policy
    }

    #[inline]
    fn now(&self) -> Micros {
        self.0.memory.clock().now()
    }

    /// A caller as fair queues see it: by its account, user or key, and otherwise by its address.
    pub fn claimant(&self, identity: Option<&Identity>, address: Option<IpAddr>) -> Claimant {
        let name = identity.and_then(|it| it.account.as_ref().or(it.user.as_ref()).or(it.api_key.as_ref()));
        let hash = |bytes: &[u8]| self.0.memory.hasher().hash(bytes);
        let client = match (name, address.map(|address| self.policy().locator.group(address).addr())) {
            // Inverted, so that no name can pass for an address.
            (Some(name), _) => !hash(name.as_bytes()),
            (None, Some(IpAddr::V4(address))) => hash(&address.octets()),
            (None, Some(IpAddr::V6(address))) => hash(&address.octets()),
            (None, None) => 0,
        };
        Claimant { client, priority: identity.map_or(0, |identity| self.policy().priority(identity)) }
    }

    /// Charges every limit that the request meets, or none of them. It is ready at once unless a shared
    /// store has to be asked, which needs a tokio runtime with I/O and timers.
    pub async fn decide(&self, request: &Request<'_>) -> Decision {
        // Not by way of `Planned`, which is large to move.
        let (decision, unfinished) = {
            let mut plan = Plan::at(self.now());
            let mut decision = self.select_all(request, &mut plan);
            self.assign_eviction_group(&mut plan, &decision);
            let Some(unfinished) = self.charge_at_once(request, &mut decision, &mut plan) else {
                return decision;
            };
            (decision, unfinished)
        };
        self.finish(request, decision, unfinished).await
    }
}
