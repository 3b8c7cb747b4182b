//! This node's leases on one store, and the purchases that keep them stocked.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use parking_lot::Mutex;
use tidegate_core::{Draw, Lease, LeaseTerms, Operation, Rule};

use super::{Item, Job, Mode, SharedStore, Step};
use crate::store::{Charge, Key};

const SHARDS: usize = 32;

/// Past about 130,000 leases in all, further counters are simply exact.
const MOST_IN_SHARD: usize = 4096;

#[derive(Default)]
pub(super) struct Leases([Mutex<HashMap<Key, Held>>; SHARDS]);

struct Held {
    lease: Lease,
    /// The rule that the permits were bought under. Under another they are given back.
    rule: Rule,
    step: Step,
}

impl Held {
    fn refunds(self) -> impl Iterator<Item = Job> {
        let refund = move |(amount, receipt)| Job {
            mode: Mode::Refund(receipt),
            steps: vec![with_cost(self.step, amount)],
        };
        self.lease.close().into_iter().map(refund)
    }
}

impl Leases {
    fn shard(&self, key: Key) -> &Mutex<HashMap<Key, Held>> {
        &self.0[key.0 as usize % SHARDS]
    }

    pub(super) fn with<T>(&self, key: Key, work: impl FnOnce(&mut Lease) -> T) -> Option<T> {
        self.shard(key).lock().get_mut(&key).map(|held| work(&mut held.lease))
    }

    pub(super) fn forget(&self, key: Key) {
        self.shard(key).lock().remove(&key);
    }

    /// Ends the leases that `should_end` picks, and returns the refunds of what they held.
    pub(super) fn close(&self, should_end: impl Fn(&Lease) -> bool) -> Vec<Job> {
        let mut refunds = Vec::new();
        for shard in &self.0 {
            let mut shard = shard.lock();
            refunds.extend(
                shard.extract_if(|_, held| should_end(&held.lease)).flat_map(|(_, held)| held.refunds()),
            );
            if shard.is_empty() {
                shard.shrink_to_fit();
            }
        }
        refunds
    }
}

impl SharedStore {
    pub(super) fn lease_terms(&self, item: &Item) -> Option<LeaseTerms> {
        let tolerance = item.shared.as_ref()?.sharing.tolerance?;
        LeaseTerms::new(item.rule, tolerance, self.membership.nodes(), self.health.round_trip.load(Relaxed))
    }

    /// Spends from the item's lease if it can, and orders more in the background if the lease is low.
    pub(super) fn draw(self: &Arc<Self>, item: &Item, terms: LeaseTerms) -> Draw {
        let (Charge { key, operation, .. }, now) = (item.charge, self.now());
        let mut shard = self.leases.shard(key).lock();
        if shard.get(&key).is_some_and(|held| held.rule != *item.rule) {
            shard
                .remove(&key)
                .into_iter()
                .flat_map(Held::refunds)
                .for_each(|refund| drop(self.submit(refund)));
        }
        let has_room = shard.len() < MOST_IN_SHARD;
        let held = match shard.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => match item.step().filter(|_| has_room) {
                Some(step) => entry.insert(Held { lease: Lease::default(), rule: *item.rule, step }),
                None => return Draw::Ask,
            },
        };
        // A calendar's windows move on.
        held.step.charge.operation = operation;
        let draw = held.lease.draw(&terms, &operation, now);
        if let Some(amount) = self.health.is_up().then(|| held.lease.order(&terms, &operation, now)).flatten()
        {
            tokio::spawn(self.clone().buy(with_cost(held.step, amount), held.rule, terms));
        }
        draw
    }

    async fn buy(self: Arc<Self>, step: Step, rule: Rule, terms: LeaseTerms) {
        let answer = self.ask(Job { mode: Mode::Take, steps: vec![step] }).await.ok();
        let Charge { key, operation, .. } = step.charge;
        if answer.as_ref().is_some_and(|job| job.steps[0].charge.is_blocked()) {
            return self.leases.forget(key);
        }
        if let Some(held) = self.leases.shard(key).lock().get_mut(&key).filter(|held| held.rule == rule) {
            held.lease.deliver(&terms, &operation, answer.as_ref().map(|job| &job.steps[0].charge.reading));
        }
    }
}

fn with_cost(step: Step, cost: u64) -> Step {
    Step { charge: Charge { operation: Operation { cost, ..step.charge.operation }, ..step.charge }, ..step }
}
