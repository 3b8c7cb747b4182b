//! Making the log's times tell the order in which counters were changed.
//!
//! Two threads may read the clock in one order and reach a counter in the other, and a replay would then
//! admit the wrong one. So while there is a log, a counter is changed only in a turn, and no two turns
//! at one counter have the same time.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;
use tidegate_core::Micros;

use crate::Clock;
use crate::store::Charge;

/// Ample for a microsecond to pass, and an end to it on a virtual clock.
const MOST_READINGS: usize = 500;

/// With the time of its latest turn.
#[repr(align(64))]
struct Stripe(Mutex<Micros>);

static STRIPES: [Stripe; u64::BITS as usize] = [const { Stripe(Mutex::new(0)) }; _];

pub(in crate::engine) struct Turn {
    pub(in crate::engine) now: Micros,
    pub(super) stripes: u64,
    _held: SmallVec<MutexGuard<'static, Micros>, 4>,
}

impl Turn {
    /// Stripes are locked in rising order, so that no two turns wait for each other.
    pub(super) fn take(stripes: u64, clock: &Clock) -> Self {
        let wanted = STRIPES.iter().enumerate().filter(|(number, _)| stripes >> number & 1 == 1);
        let mut held: SmallVec<_, _> = wanted.map(|(_, stripe)| stripe.0.lock()).collect();
        let is_new = |now: &Micros| held.iter().all(|latest: &MutexGuard<Micros>| **latest != *now);
        let now = (0..MOST_READINGS).map(|_| clock.now()).find(is_new).unwrap_or_else(|| clock.now());
        held.iter_mut().for_each(|latest| **latest = now);
        Self { now, stripes, _held: held }
    }
}

pub(super) fn stripes_of(charges: &[Charge]) -> u64 {
    charges.iter().fold(0, |stripes, charge| stripes | 1 << (charge.key.0 % u64::from(u64::BITS)))
}

pub(super) fn next_sequence() -> u64 {
    static SEQUENCE: AtomicU64 = AtomicU64::new(0);
    SEQUENCE.fetch_add(1, Relaxed)
}
