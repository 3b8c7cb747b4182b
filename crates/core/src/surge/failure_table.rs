//! Records which requests have failed on a server, so that a circuit breaker rejects only those.
//!
//! Errors do not show that a server is down for other requests: any number of clients can send requests that always
//! fail, to any number of paths. So each entry belongs to one client, and a request with no entry is never rejected.

use std::collections::HashMap;

use super::Origin;
use crate::{Micros, SECOND};

/// The table is cleared at this size, which can only admit more requests.
const MAX_ENTRIES: usize = 8192;
/// A template is rejected after this many of its targets have failed, and the server has had no success for this long.
const MIN_FAILED_TARGETS: u32 = 3;
const MIN_OUTAGE_DURATION: Micros = 2 * SECOND;
/// How long a template is exempt after one of its targets succeeded while others were failing.
const EXEMPTION_DURATION: Micros = 60 * SECOND;

/// A client, with the hash of a target or a template.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Key {
    Target(u64, u64),
    Template(u64, u64),
}

impl Key {
    fn from_origin(origin: Origin) -> [Self; 2] {
        [Self::Target(origin.client, origin.target), Self::Template(origin.client, origin.template)]
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    /// `failure_count` is valid only while this equals the table's generation.
    generation: u64,
    /// A target's failures, or a template's distinct failed targets.
    failure_count: u32,
    last_attempt: Micros,
    /// For a target: the end of its `Retry-After`.
    retry_at: Micros,
    /// For a template.
    exempt_until: Micros,
}

/// When a request that has failed is rejected.
#[derive(Clone, Copy, Debug)]
pub(super) struct RejectionRule {
    /// The failures of one target from one client.
    pub(super) min_failures: u32,
    /// The interval between the attempts that are still admitted.
    pub(super) cooldown: Micros,
}

#[derive(Debug, Default)]
pub(super) struct FailureTable {
    entries: HashMap<Key, Entry>,
    /// Each success increments it, which resets every `failure_count` in constant time.
    generation: u64,
    /// The first failure since the last success.
    failing_since: Option<Micros>,
    /// The latest `retry_at` of any entry, until it has passed.
    max_retry_at: Option<Micros>,
}

impl FailureTable {
    /// Whether no entry can reject a request.
    pub(super) fn is_idle(&self) -> bool {
        self.failing_since.is_none() && self.max_retry_at.is_none()
    }

    pub(super) fn get_failure_duration(&self, now: Micros) -> Micros {
        self.failing_since.map_or(0, |since| now.saturating_sub(since))
    }

    pub(super) fn record_failure(&mut self, now: Micros, origin: Origin, retry_after: Option<Micros>) {
        if self.entries.len() + 2 > MAX_ENTRIES {
            self.entries.clear();
        }
        self.failing_since.get_or_insert(now);
        let retry_at = retry_after.map(|delay| now.saturating_add(delay));
        self.max_retry_at = self.max_retry_at.max(retry_at);
        let [target_key, template_key] = Key::from_origin(origin);
        let target = self.refresh_entry(now, target_key);
        target.retry_at = target.retry_at.max(retry_at.unwrap_or(0));
        target.failure_count = target.failure_count.saturating_add(1);
        let is_new_target = target.failure_count == 1;
        let template = self.refresh_entry(now, template_key);
        template.failure_count = template.failure_count.saturating_add(is_new_target.into());
    }

    pub(super) fn record_success(&mut self, now: Micros, origin: Origin) {
        let [target_key, template_key] = Key::from_origin(origin);
        // The success that ends an outage does not show that the template has both healthy and failing targets.
        let is_recovery =
            self.entries.contains_key(&target_key) || self.is_template_failing(now, template_key);
        if !is_recovery && let Some(template) = self.entries.get_mut(&template_key) {
            template.exempt_until = now + EXEMPTION_DURATION;
        }
        (self.generation, self.failing_since) = (self.generation + 1, None);
        self.max_retry_at.take_if(|retry_at| *retry_at <= now);
    }

    /// The remainder of the `Retry-After` that the server returned for this client and target.
    pub(super) fn get_retry_delay(&self, now: Micros, origin: Origin) -> Option<Micros> {
        self.max_retry_at?;
        let [target_key, _] = Key::from_origin(origin);
        self.entries.get(&target_key)?.retry_at.checked_sub(now).filter(|delay| *delay > 0)
    }

    pub(super) fn is_rejected(&self, now: Micros, origin: Origin, rule: RejectionRule) -> bool {
        let [target_key, template_key] = Key::from_origin(origin);
        let is_cooling_down = |key| now.saturating_sub(self.entries[&key].last_attempt) < rule.cooldown;
        (self.get_failure_count(target_key) >= rule.min_failures.max(1) && is_cooling_down(target_key))
            || (self.is_template_failing(now, template_key) && is_cooling_down(template_key))
    }

    /// Restarts the cooldown of an admitted request's entries, so that only one such request is sent in each.
    pub(super) fn record_attempt(&mut self, now: Micros, origin: Origin) {
        for key in Key::from_origin(origin) {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.last_attempt = now;
            }
        }
    }

    fn is_template_failing(&self, now: Micros, key: Key) -> bool {
        self.get_failure_count(key) >= MIN_FAILED_TARGETS
            && self.entries[&key].exempt_until <= now
            && self.get_failure_duration(now) >= MIN_OUTAGE_DURATION
    }

    fn get_failure_count(&self, key: Key) -> u32 {
        let entry = self.entries.get(&key).filter(|entry| entry.generation == self.generation);
        entry.map_or(0, |entry| entry.failure_count)
    }

    fn refresh_entry(&mut self, now: Micros, key: Key) -> &mut Entry {
        let entry = self.entries.entry(key).or_default();
        if entry.generation != self.generation {
            (entry.generation, entry.failure_count) = (self.generation, 0);
        }
        entry.last_attempt = now;
        entry
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_count_is_bounded() {
        let mut table = FailureTable::default();
        for index in 0..3 * MAX_ENTRIES as u64 {
            table.record_failure(
                index,
                Origin { client: index, target: index, template: index },
                Some(SECOND),
            );
            assert!(table.entries.len() <= MAX_ENTRIES);
        }
    }
}
