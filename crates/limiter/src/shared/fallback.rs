//! Accounting for decisions and settlements that are made without the store.

use tidegate_core::{Algorithm, Counter, Effect, Log, MAX_UNITS, Micros, Operation, SECOND};

use super::job::CallError;
use super::name::Name;
use super::pending_usage::{PendingUsage, allow_merged_entries, count_used};
use super::{Answer, Item, Job, Mode, SharedStore, Step};
use crate::store::{Charge, Correction};

/// The `Retry-After` of a node that has no share of a limit.
const NO_SHARE_RETRY_AFTER: Micros = SECOND;

/// A charge that was made on this node's copy of a counter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fallback {
    /// The request's own cost.
    pub(super) cost: u64,
    /// What the copy is charged: `cost` for every node, up to the limit's size.
    pub(super) copy_cost: u64,
    pub(super) node_count: u64,
    /// Why the store gave no answer.
    pub(super) error: CallError,
}

impl Item<'_> {
    /// Once the decision is final, adds what it charged without the store to the store's backlog.
    pub(super) fn record_fallback(&self) {
        let Some((fallback, shared)) = self.fallback.zip(self.shared.as_ref()) else { return };
        let (store, Some(step)) = (shared.store, self.step()) else { return };
        match self.charge.effect {
            Effect::Spend if !self.is_charged => {}
            Effect::Spend | Effect::Overdraw => {
                let is_schedule = matches!(self.rule.algorithm(), Algorithm::LeakyBucket { .. });
                store.record_usage(&step, fallback, is_schedule);
            }
            Effect::Credit if fallback.error == CallError::NotExecuted => {
                let cost =
                    fallback.cost - store.backlog.subtract(step.charge.key, fallback.cost, None, store.now());
                let charge = Charge { operation: Operation { cost, ..step.charge.operation }, ..step.charge };
                if cost > 0 {
                    store.backlog.defer(Job { mode: Mode::Look, steps: vec![Step { charge, ..step }] });
                }
            }
            Effect::Credit => {}
        }
    }
}

impl SharedStore {
    /// Where a limit has room for fewer requests than there are nodes, only that many nodes admit one. On the
    /// others this rejects `item`, and returns true.
    pub(super) fn reject_if_no_share(&self, item: &mut Item, node_count: u64) -> bool {
        let Charge { effect, shadow, operation, .. } = item.charge;
        let request_count = item.rule.size().checked_div(operation.cost).unwrap_or(0);
        let has_no_share = effect == Effect::Spend
            && !shadow
            && (1..node_count).contains(&request_count)
            && self.roster.rank().is_some_and(|rank| rank >= request_count);
        if has_no_share {
            self.copies.look(std::slice::from_mut(&mut item.charge), self.now());
            item.answer = Answer::EmptyLease(NO_SHARE_RETRY_AFTER);
        }
        has_no_share
    }

    fn record_usage(&self, step: &Step, fallback: Fallback, is_schedule: bool) {
        let (initial, now) =
            (PendingUsage::new(step, fallback.node_count, is_schedule), step.charge.reading.now);
        if fallback.cost > 0 {
            self.backlog.record(step.charge.key, initial, now, |usage| match fallback.error {
                CallError::NotExecuted => usage.add(fallback.cost, now),
                CallError::UnknownOutcome => usage.add_unconfirmed(fallback.cost, now),
            });
        }
    }

    /// Charges a debt that the store did not acknowledge to this node's copy, and adds it to the backlog.
    pub(super) fn record_debt(&self, name: Name, debt: &Correction, node_count: u64, error: CallError) {
        let (cost, mut charge) = (debt.operation.cost, debt.charge());
        let copy_cost = cost.saturating_mul(node_count).min(MAX_UNITS);
        charge.operation.cost = copy_cost;
        self.copies.apply(std::slice::from_mut(&mut charge), self.now());
        self.record_usage(&Step { name, charge }, Fallback { cost, copy_cost, node_count, error }, false);
    }

    /// Refunds part of a charge that was made without the store. `receipt` is from this node's copy.
    pub(super) fn refund_fallback(
        &self,
        name: Name,
        refund: &Correction,
        receipt: &Counter,
        fallback: Fallback,
    ) {
        let (&Correction { key, operation, .. }, now) = (refund, self.now());
        let pending_units = self.backlog.subtract(key, operation.cost, Some(receipt), now);
        let written_units = operation.cost - pending_units;

        let real_copy_cost = fallback.cost.saturating_sub(operation.cost).saturating_mul(fallback.node_count);
        let max_copy_refund = fallback.copy_cost.saturating_sub(real_copy_cost);
        let cost = pending_units.saturating_mul(fallback.node_count).min(max_copy_refund) + written_units;
        self.copies.refund(key, &Operation { cost, ..operation }, receipt);

        // The store's level after the charge was at least this, whatever other nodes admitted.
        let level = (receipt.level / fallback.node_count).max(fallback.cost);
        let (receipt, operation) = (
            Counter { level, ..*receipt },
            allow_merged_entries(Operation { cost: written_units, ..operation }),
        );
        let remainder = operation.read(&mut { receipt }, &mut Log::from([(receipt.at, level)]), now);
        if written_units > 0 && count_used(&operation, &remainder) > 0 {
            let charge = Charge { operation, ..refund.charge() };
            self.backlog.defer(Job { mode: Mode::Refund(receipt), steps: vec![Step { name, charge }] });
        }
    }
}
