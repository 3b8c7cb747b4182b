//! What an allowed request has yet to settle or release.

use smallvec::SmallVec;
use tidegate_core::{Gauge, Meter, Operation};

use super::met::Met;
use super::overlap::Overlap;
use super::{Limiter, LogEntry};
use crate::store::{Charge, Correction, Holding};

/// A charge that the response may change.
#[derive(Debug)]
pub(super) struct Reserved {
    /// That of its entry in the decision's `met`.
    pub(super) serial: u32,
    pub(super) keeper: Keeper,
    overlap: Option<Overlap>,
}

/// Where a charge went, and what its store read.
#[derive(Debug)]
pub(super) enum Keeper {
    /// The caller's ledger, or nowhere yet.
    Caller,
    Memory(Charge),
    #[cfg(feature = "redis")]
    Shared(Charge, crate::shared::Ticket),
}

#[derive(Debug, Default)]
pub(super) struct Open {
    pub(super) reserved: Vec<Reserved>,
    pub(super) slots: SmallVec<Holding, 1>,
    #[cfg(feature = "redis")]
    pub(super) shared_slots: Vec<crate::shared::SharedSlot>,
    pub(super) entry: Option<LogEntry>,
    pub(super) are_quotas_waived: bool,
}

/// The log has to know when slots came free.
impl Drop for Open {
    fn drop(&mut self) {
        if let Some(entry) = self.entry.as_ref().filter(|_| !self.is_empty()) {
            let _turn = entry.settling(None, true);
            self.slots.clear();
            self.reserved.clear();
        }
    }
}

impl Open {
    pub(super) fn is_empty(&self) -> bool {
        self.reserved.is_empty() && !self.has_slots()
    }

    pub(super) fn has_slots(&self) -> bool {
        #[cfg(feature = "redis")]
        if !self.shared_slots.is_empty() {
            return true;
        }
        !self.slots.is_empty()
    }

    /// Once the stores have answered. `keeper_of` has none for a counter that was not charged.
    pub(super) fn confirm(&mut self, mut keeper_of: impl FnMut(usize) -> Option<Keeper>) {
        self.reserved
            .retain_mut(|one| keeper_of(one.serial as usize).map(|keeper| one.keeper = keeper).is_some());
    }

    pub(super) fn add_quota(&mut self, serial: u32) {
        self.reserved.push(Reserved { serial, keeper: Keeper::Caller, overlap: None });
    }
}

impl Reserved {
    /// What turns the charge into one of `cost`. `look` is the counter's operation as of now.
    pub(super) fn correction(&mut self, estimate: u64, cost: u64, look: Operation) -> Option<Correction> {
        let (Charge { key, operation, reading, reserved, .. }, overlap) = match &self.keeper {
            Keeper::Caller => return None,
            Keeper::Memory(charge) => (charge, self.overlap.take()),
            #[cfg(feature = "redis")]
            Keeper::Shared(charge, _) => (charge, self.overlap.take()),
        };
        let units = estimate.abs_diff(cost);
        let mut receipt = (cost < estimate).then(|| operation.receipt(reading));
        if let Some((overlap, receipt)) = overlap.zip(receipt.as_mut()) {
            overlap.refund(units, receipt);
        }
        (units > 0).then_some(Correction {
            key: *key,
            operation: Operation { cost: units, ..look },
            receipt,
            reserved: *reserved,
        })
    }
}

impl Limiter {
    /// Before the charges are made. Each entry of `all_met` gets its position as its serial.
    pub(super) fn open(&self, all_met: &mut [Met], charges: &mut [Charge]) -> Box<Open> {
        let mut open = Box::<Open>::default();
        for (serial, (met, charge)) in (0..).zip(all_met.iter_mut().zip(charges)) {
            met.serial = serial;
            if met.terms(self.policy()).is_settled_later() {
                let drains = matches!(charge.operation.gauge, Gauge::Meter(Meter::Drain(_))) && met.cost > 0;
                charge.reserved = if drains { met.cost } else { 0 };
                let overlap = drains.then(|| self.0.overlaps.enter(charge.key, met.cost));
                open.reserved.push(Reserved { serial, keeper: Keeper::Caller, overlap });
            }
        }
        open
    }
}
