//! How many requests met each fate.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

use hashbrown::HashMap;

use super::Limiter;
use super::decision::{Decision, Denial};
use crate::policy::Limit;
use crate::{MemoryStats, Policy};

/// Counts since the limiter was made. They carry over to [`Limiter::with_policy`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    pub allowed: u64,
    /// Allowed after a wait, and not counted in `allowed`.
    pub held: u64,
    pub refused: u64,
    /// Refused with 401 or 403: by the lists under `networks`, or for their credentials.
    pub forbidden: u64,
    /// Refused because a store that must answer is down.
    pub unavailable: u64,
    /// Requests with a forwarding header from a private peer that is not trusted.
    pub untrusted_forwarding: u64,
    /// Requests that are being held now.
    pub waiting: usize,
    pub limits: Vec<LimitStats>,
    pub memory: MemoryStats,
    pub stores: Vec<StoreStats>,
}

/// One shared store, since it was opened.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreStats {
    /// `default` for the policy's `store`.
    pub name: String,
    pub is_up: bool,
    /// The nodes that share it, as last known.
    pub nodes: u64,
    /// How often it has gone down.
    pub outages: u64,
    /// Calls of the script, each for a batch of decisions. Heartbeats are not counted.
    pub calls: u64,
    pub call_time: std::time::Duration,
    /// Decisions that it made, and those made for it: by a lease, by a remembered refusal, and by `on_store_failure`.
    pub asked: u64,
    pub leased: u64,
    pub remembered: u64,
    pub fallen_back: u64,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LimitStats {
    pub name: String,
    pub allowed: u64,
    pub held: u64,
    pub refused: u64,
    /// Requests that passed, and that this shadow limit would have refused.
    pub shadow_refused: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    Allowed,
    Held,
    Refused,
    ShadowRefused,
    Forbidden,
    Unavailable,
    UntrustedForwarding,
}

/// Threads count on different cache lines.
#[derive(Debug, Default)]
pub(super) struct Tally([Stripe; STRIPES]);

const STRIPES: usize = 8;

#[derive(Debug, Default)]
#[repr(align(64))]
struct Stripe([AtomicU64; 8]);

/// Threads are numbered as they first decide something.
#[inline]
pub(super) fn thread_number() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|number| *number)
}

impl Tally {
    #[inline]
    pub(super) fn add(&self, event: Event) {
        self.0[thread_number() % STRIPES].0[event as usize].fetch_add(1, Relaxed);
    }

    fn total(&self, event: Event) -> u64 {
        self.0.iter().map(|stripe| stripe.0[event as usize].load(Relaxed)).sum()
    }
}

#[derive(Debug)]
pub(super) struct Tallies {
    pub(super) requests: Arc<Tally>,
    /// In the order of the policy's limits.
    pub(super) limits: Vec<(String, Arc<Tally>)>,
    pub(super) untrusted_warning: Arc<Once>,
}

impl Default for Tallies {
    fn default() -> Self {
        Self { requests: Arc::default(), limits: Vec::new(), untrusted_warning: Arc::new(Once::new()) }
    }
}

impl Tallies {
    pub(super) fn carried_to(&self, policy: &Policy) -> Self {
        let mut known: HashMap<_, _> = self.limits.iter().cloned().collect();
        let carry = |name: &str| (name.to_owned(), known.remove(name).unwrap_or_default());
        Self {
            limits: policy.limits.iter().map(Limit::name).map(carry).collect(),
            requests: self.requests.clone(),
            untrusted_warning: self.untrusted_warning.clone(),
        }
    }
}

impl Limiter {
    pub fn stats(&self) -> Stats {
        let Tallies { requests, limits, .. } = &self.0.tallies;
        let of_limit = |(name, tally): &(String, Arc<Tally>)| LimitStats {
            name: name.clone(),
            allowed: tally.total(Event::Allowed),
            held: tally.total(Event::Held),
            refused: tally.total(Event::Refused),
            shadow_refused: tally.total(Event::ShadowRefused),
        };
        let is_in_use =
            |number| number != self.policy().callers_limit() || self.policy().file().service.is_some();
        Stats {
            allowed: requests.total(Event::Allowed),
            held: requests.total(Event::Held),
            refused: requests.total(Event::Refused),
            forbidden: requests.total(Event::Forbidden),
            unavailable: requests.total(Event::Unavailable),
            untrusted_forwarding: requests.total(Event::UntrustedForwarding),
            waiting: self.0.lines.waiting(),
            limits: limits
                .iter()
                .enumerate()
                .filter(|(number, _)| is_in_use(*number))
                .map(|(_, limit)| of_limit(limit))
                .collect(),
            memory: self.0.memory.stats(),
            #[cfg(feature = "redis")]
            stores: self.0.shared.iter().map(|store| store.stats()).collect(),
            #[cfg(not(feature = "redis"))]
            stores: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn tally(&self, decision: &Decision) {
        let tallies = &self.0.tallies;
        tallies.requests.add(match decision.denial.as_deref() {
            Some(Denial::Network | Denial::Barred(_)) => Event::Forbidden,
            Some(Denial::Unavailable(_)) => Event::Unavailable,
            _ if !decision.is_allowed() => Event::Refused,
            _ if decision.is_held() || !decision.delay().is_zero() => Event::Held,
            _ => Event::Allowed,
        });
        for met in &decision.met {
            tallies.limits[met.limit as usize].1.add(
                match (met.verdict.admission.is_admitted(), met.shadow) {
                    (false, false) => Event::Refused,
                    _ if !decision.is_allowed() && decision.bar().is_none() => continue,
                    (false, true) => Event::ShadowRefused,
                    (true, false) if met.verdict.admission.delay() > 0 => Event::Held,
                    (true, _) => Event::Allowed,
                },
            );
        }
    }
}
