//! Tells the memory store which counters to keep longer, and which to evict first.

use hashbrown::HashMap;
use tidegate_core::{Algorithm, LONGEST_WAIT, Micros, Rule};

use super::plan::Plan;
use super::{Decision, Engine, Limiter};
use crate::Policy;
use crate::policy::Limit;

impl Limiter {
    /// Attributes the counters that `plan` creates to the client's network.
    #[inline]
    pub(super) fn assign_eviction_group(&self, plan: &mut Plan, decision: &Decision) {
        let group = self.0.memory.get_eviction_group(decision.client());
        plan.charges.iter_mut().for_each(|charge| charge.eviction_group = group);
    }
}

impl Engine {
    /// Keeps idle counters after a reload that lowers a rate, since their expiry was computed from the old rate.
    pub(super) fn retain_slowed_counters(&self, old_policy: &Policy) {
        if let Some(duration) = get_retention(old_policy, &self.policy) {
            self.memory.retain_counters(duration);
            #[cfg(feature = "redis")]
            self.shared.iter().for_each(|store| store.retain_copies(duration));
        }
    }
}

/// The longest time for which usage under `old_policy` counts under a slower rule of `new_policy`.
fn get_retention(old_policy: &Policy, new_policy: &Policy) -> Option<Micros> {
    let old_limits: HashMap<_, _> = old_policy.limits().iter().map(|limit| (limit.name(), limit)).collect();
    let mut retention = None;
    for limit in new_policy.limits() {
        let old_rules: Vec<_> =
            old_limits.get(limit.name()).into_iter().flat_map(|old| list_rules(old)).collect();
        for new_rule in list_rules(limit).filter(|rule| !old_rules.contains(rule)) {
            for old_rule in &old_rules {
                let [old_time, new_time] =
                    [old_rule, new_rule].map(|rule| get_reset_time(rule, old_rule.size()));
                retention = retention.max((new_time > old_time).then_some(new_time));
            }
        }
    }
    retention
}

fn list_rules(limit: &Limit) -> impl Iterator<Item = &Rule> {
    limit.tiers().iter().filter_map(|tier| Some(tier.terms()?.enforced())).filter(|rule| !rule.is_slots())
}

/// An upper bound on the time until a counter at `level` is reset.
fn get_reset_time(rule: &Rule, level: u64) -> Micros {
    let period = rule.rate().period().length();
    match rule.algorithm() {
        Algorithm::TokenBucket { .. } | Algorithm::LeakyBucket { .. } => {
            rule.time_for(level + 1).min(LONGEST_WAIT)
        }
        Algorithm::AnchoredWindow | Algorithm::SlidingLog => period,
        // A calendar period can be longer than its nominal length.
        Algorithm::FixedWindow => period + period / 8,
        Algorithm::SlidingWindow => 2 * period,
    }
}
