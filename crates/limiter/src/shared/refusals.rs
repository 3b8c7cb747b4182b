//! Refusals that a node repeats without asking, so that a flooding client costs the store almost nothing.
//!
//! What is remembered is the store's whole answer to the same counters and costs. Remembering only the
//! counter that refused would give a wrong wait where another, not asked about, refuses for longer.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tidegate_core::{Micros, REFUSAL_MEMORY};

use crate::store::Charge;

/// A newer refusal takes the place of an older one, so this is all the memory that they ever use.
const PLACES: usize = 1 << 15;

#[derive(Default)]
pub(super) struct Refusals {
    places: OnceLock<Box<[Mutex<Refusal>]>>,
    generation: AtomicU64,
}

#[derive(Default)]
struct Refusal {
    charges: Vec<Charge>,
    /// By this node's clock, so that the store's time is never taken to be earlier than it is.
    asked_at: Micros,
    generation: u64,
}

impl Refusals {
    /// Read before asking the store, so that an answer from before a reset is not kept after it.
    pub(super) fn generation(&self) -> u64 {
        self.generation.load(Relaxed)
    }

    pub(super) fn forget_all(&self) {
        self.generation.fetch_add(1, Relaxed);
    }

    pub(super) fn remember(&self, charges: &[Charge], asked_at: Micros, generation: u64) {
        let places = self.places.get_or_init(|| (0..PLACES).map(|_| Mutex::default()).collect());
        *places[place_of(charges)].lock() = Refusal { charges: charges.to_vec(), asked_at, generation };
    }

    /// Fills in the readings as they would be now, if the store was lately asked just this.
    #[inline]
    pub(super) fn recall(&self, charges: &mut [Charge], now: Micros) -> bool {
        let Some(refusal) = self.places.get().map(|places| places[place_of(charges)].lock()) else {
            return false;
        };
        let elapsed = now.saturating_sub(refusal.asked_at);
        let question = |charge: &Charge| (charge.key, charge.operation);
        let is_same = elapsed < REFUSAL_MEMORY
            && refusal.generation == self.generation()
            && refusal.charges.iter().map(question).eq(charges.iter().map(question));
        for (charge, old) in charges.iter_mut().zip(&refusal.charges).filter(|_| is_same) {
            charge.reading = old.operation.later(&old.reading, old.reading.now + elapsed);
            charge.blocked_until = if old.blocked_until > charge.reading.now { old.blocked_until } else { 0 };
        }
        is_same
    }
}

#[inline]
fn place_of(charges: &[Charge]) -> usize {
    charges
        .iter()
        .fold(0, |sum: u64, charge| sum.wrapping_add(charge.key.0).wrapping_add(charge.operation.cost))
        as usize
        % PLACES
}
