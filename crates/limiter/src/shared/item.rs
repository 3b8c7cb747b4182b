//! One counter of a decision, and where its answer came from.

use std::sync::Arc;

use tidegate_core::{Micros, Rule};

use super::fallback::Fallback;
use super::{Job, Mode, SharedStore, Step};
use crate::policy::Sharing;
use crate::policy::file::OnStoreFailure;
use crate::store::{Charge, MemoryStore};

pub(crate) struct Item<'a> {
    pub(crate) charge: Charge,
    pub(crate) rule: &'a Rule,
    /// `None` if the counter is this node's own.
    pub(crate) shared: Option<Shared<'a>>,
    pub(crate) answer: Answer,
    /// Set if a rate was charged on this node's copy of the counter.
    pub(crate) fallback: Option<Fallback>,
    /// Whether it has spent something that must come back if the request is refused.
    pub(crate) is_charged: bool,
    /// The groups of alternative counters that it belongs to, as a bit set.
    pub(crate) quota_groups: u64,
    /// Room may come back to its counter at any moment and through any node, so its refusals are not remembered.
    pub(crate) is_volatile: bool,
}

pub(crate) struct Shared<'a> {
    pub(crate) store: &'a Arc<SharedStore>,
    pub(crate) sharing: &'a Sharing,
    pub(crate) counter_name: &'a [u8],
    pub(crate) client_values: &'a [u8],
}

/// Where an item's reading came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// Nowhere: the store is down, and `on_store_failure` is not `local`.
    None,
    Memory,
    Store,
    Remembered,
    Lease,
    /// A lease, or a node with no share of the limit, that rejects for at least this long.
    EmptyLease(Micros),
    /// This node's copy of the counter, on which it paid for this many nodes.
    Share(u64),
}

impl Item<'_> {
    pub(super) fn step(&self) -> Option<Step> {
        let Shared { store, counter_name, client_values, .. } = self.shared.as_ref()?;
        Some(Step {
            name: store.names.name(store.names.tag(client_values), counter_name),
            charge: self.charge,
        })
    }

    pub(super) fn is_for(&self, store: &Arc<SharedStore>) -> bool {
        self.answer == Answer::None
            && self.shared.as_ref().is_some_and(|shared| Arc::ptr_eq(shared.store, store))
    }

    /// Whether it lets the request through.
    pub(crate) fn admits(&self) -> bool {
        self.charge.shadow || self.has_room()
    }

    pub(super) fn has_room(&self) -> bool {
        match self.answer {
            Answer::None => {
                self.shared.as_ref().is_some_and(|shared| shared.sharing.on_failure != OnStoreFailure::Deny)
            }
            Answer::EmptyLease(_) => false,
            _ => self.charge.fits(),
        }
    }

    pub(super) fn refund(&mut self, memory: &MemoryStore) {
        let Charge { key, operation, reading, .. } = self.charge;
        let receipt = operation.receipt(&reading);
        match (self.answer, self.shared.as_ref().map(|shared| shared.store)) {
            (_, None) => memory.refund(key, &operation, &receipt),
            (Answer::Lease, Some(store)) => drop(store.leases.with(key, |lease| lease.undo(operation.cost))),
            (Answer::Share(_), Some(store)) => store.copies.refund(key, &operation, &receipt),
            (_, Some(store)) => {
                store.update_copy(&self.charge, 0);
                store.submit(Job { mode: Mode::Refund(receipt), steps: Vec::from_iter(self.step()) });
            }
        }
        self.is_charged = false;
    }
}
