//! How far each load signal lowers the limits that follow it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use hashbrown::HashMap;
use parking_lot::Mutex;

use super::Limiter;
use crate::policy::Terms;
use crate::request::Facts;
use crate::{Attribute, Policy};

/// Levels are in millionths.
const FULL: u64 = 1_000_000;

#[derive(Debug, Default)]
pub(super) struct Pressures {
    /// Shared with the limiters of earlier and later policies. A level lasts while any of them follows it.
    by_signal: Arc<Mutex<HashMap<String, Weak<AtomicU64>>>>,
    /// In the order of the policy's limits.
    by_limit: Vec<Option<Arc<AtomicU64>>>,
}

impl Pressures {
    pub(super) fn carried_to(&self, policy: &Policy) -> Self {
        let mut by_signal = self.by_signal.lock();
        by_signal.retain(|_, level| level.strong_count() > 0);
        let by_limit = policy.limits.iter().map(|limit| {
            let known = by_signal.entry_ref(limit.adaptation()?.signal.as_str()).or_default();
            let level = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&level);
            Some(level)
        });
        Self { by_limit: by_limit.collect(), by_signal: self.by_signal.clone() }
    }

    fn level(&self, signal: &str) -> Option<Arc<AtomicU64>> {
        self.by_signal.lock().get(signal)?.upgrade()
    }
}

impl Limiter {
    /// Lowers the limits that say `adaptive: SIGNAL`, from not at all at 0 to their floors at 1. It holds at
    /// once and across reloads, and is not smoothed. A signal that no limit follows is ignored.
    ///
    /// The range is divided evenly among the callers with no plan and each priority of the plans. Each group
    /// reaches the floor before the next loses anything.
    pub fn set_pressure(&self, signal: &str, level: f64) {
        if let Some(known) = self.0.pressures.level(signal) {
            known.store((level.clamp(0.0, 1.0) * FULL as f64).round() as u64, Relaxed);
        }
    }

    /// As last set. `None` if no limit follows the signal.
    pub fn pressure(&self, signal: &str) -> Option<f64> {
        self.0.pressures.level(signal).map(|level| level.load(Relaxed) as f64 / FULL as f64)
    }

    /// How many of [`Terms::STEPS`] this limit is lowered by for this caller.
    #[inline]
    pub(super) fn step_down(&self, limit: usize, facts: &Facts) -> u8 {
        let level = self.0.pressures.by_limit[limit].as_ref().map_or(0, |level| level.load(Relaxed));
        if level == 0 {
            return 0;
        }
        let plan = facts.values(&Attribute::Plan);
        let (rank, ranks) = self.policy().plans.rank(plan.first().and_then(|plan| str::from_utf8(plan).ok()));
        let own = (level * ranks).saturating_sub(rank * FULL).min(FULL);
        ((own * Terms::STEPS + FULL / 2) / FULL) as u8
    }
}
