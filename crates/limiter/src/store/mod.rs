//! Where counters live.

mod groups;
mod memory;

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_core::{Counter, Effect, Micros, Operation, Reading};

pub(crate) use groups::has_available_group;
pub use memory::MemoryStats;
pub(crate) use memory::{DEFAULT_MAX_COUNTERS, EvictionGroup, MemoryStore};

/// A counter's name: a digest under a random key, so that clients can neither steer nor reverse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(pub(crate) u64);

/// One operation of a decision. No two of a decision's charges have the same key.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    pub(crate) key: Key,
    pub(crate) operation: Operation,
    /// It is charged with the others if it fits, and does not stop them if it does not.
    pub(crate) shadow: bool,
    pub(crate) effect: Effect,
    /// For how long the counter is blocked if the cost does not fit.
    pub(crate) block: Micros,
    /// The estimate, if this reserves one in a bucket or refunds from it. A shared store needs to know, since
    /// no node sees the refunds of the others.
    pub(crate) reserved: u64,
    /// That of the client whose request this is.
    pub(crate) eviction_group: EvictionGroup,
    /// Filled in by the store.
    pub(crate) reading: Reading,
    /// Filled in too, and 0 unless a block is in force. The reading is as it would be without one.
    pub(crate) blocked_until: Micros,
}

pub(crate) type Charges = SmallVec<Charge, 4>;

impl Charge {
    #[inline]
    pub(crate) fn new(key: Key, operation: Operation, shadow: bool) -> Self {
        Self {
            key,
            operation,
            shadow,
            effect: Effect::Spend,
            block: 0,
            reserved: 0,
            eviction_group: EvictionGroup::default(),
            reading: Reading::default(),
            blocked_until: 0,
        }
    }

    #[inline]
    pub(crate) fn is_blocked(&self) -> bool {
        self.blocked_until > 0
    }

    #[inline]
    pub(crate) fn fits(&self) -> bool {
        self.reading.fits && !self.is_blocked()
    }

    /// A look exceeds nothing, and neither does a cost that could never fit.
    #[inline]
    pub(crate) fn starts_block(&self) -> bool {
        let Operation { cost, capacity, .. } = self.operation;
        self.block > 0 && !self.reading.fits && !self.is_blocked() && (1..=capacity).contains(&cost)
    }

    #[inline]
    pub(crate) fn admits(&self) -> bool {
        self.fits() || self.shadow || self.effect == Effect::Credit
    }

    /// Whether its cost is in the counter, given that the request is admitted.
    pub(crate) fn is_taken(&self) -> bool {
        self.fits() || self.effect == Effect::Overdraw
    }

    /// What is added to the counter that was read, given whether the request is admitted. Its cost may be 0.
    #[inline]
    pub(crate) fn spending(&self, admitted: bool) -> Operation {
        match self.effect {
            Effect::Spend if admitted && self.fits() => self.operation,
            Effect::Overdraw => self.operation.overdraft(&self.reading),
            _ => Operation { cost: 0, ..self.operation },
        }
    }

    /// Once a store has given a credit, the rest of the decision takes it for a look at what is left.
    pub(crate) fn note_credit(&mut self) {
        self.reading = self.operation.credited(&self.reading);
        self.operation.cost = 0;
    }
}

/// A change to an earlier charge, by the operation's cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Correction {
    pub(crate) key: Key,
    pub(crate) operation: Operation,
    /// That of the charge, if this gives back. Otherwise it adds, even into debt.
    pub(crate) receipt: Option<Counter>,
    /// That of the charge.
    pub(crate) reserved: u64,
}

impl Correction {
    pub(crate) fn charge(&self) -> Charge {
        let effect = if self.receipt.is_some() { Effect::Spend } else { Effect::Overdraw };
        Charge { effect, reserved: self.reserved, ..Charge::new(self.key, self.operation, false) }
    }

    pub(crate) fn look(&self) -> Charge {
        Charge::new(self.key, Operation { cost: 0, ..self.operation }, false)
    }
}

/// A charge in memory that goes back when this is dropped.
#[derive(Debug)]
pub(crate) struct Holding {
    store: Arc<MemoryStore>,
    key: Key,
    operation: Operation,
    receipt: Counter,
}

impl Holding {
    pub(crate) fn new(store: Arc<MemoryStore>, &Charge { key, operation, reading, .. }: &Charge) -> Self {
        Self { store, key, operation, receipt: operation.receipt(&reading) }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.store.refund(self.key, &self.operation, &self.receipt);
    }
}

/// What an operator does to a counter before reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Visit {
    Look,
    /// Lifts any block too.
    Reset,
    /// For this long from now. 0 lifts it.
    Block(Micros),
}
