//! Publishes in `tg_estimates` how many recorded units are estimates that may still be adjusted, so that no
//! threshold event is delivered on their account.
//!
//! The published value is an upper bound. It is raised before the estimate is appended to the journal. It is
//! lowered after the adjustment is appended, under the lock of the roll-up that compares it with the totals.

use std::mem::take;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidegate_core::MAX_UNITS;

use super::{Charge, Span};
use crate::Error;
use crate::db::{Db, values};

const UPSERT: &str = "INSERT INTO tg_estimates (account, quota, starts, ends, node, units) VALUES {rows}
    ON CONFLICT (account, quota, starts, ends, node) DO UPDATE SET units = excluded.units";

/// Estimates that the writer has yet to count.
#[derive(Default)]
pub(super) struct EstimateQueue {
    opened: Mutex<Vec<Charge>>,
    closed: Mutex<Vec<Charge>>,
}

impl EstimateQueue {
    /// Returns `None` if no charge is an estimate under a quota with thresholds.
    pub(super) fn open_estimates(self: &Arc<Self>, charges: &[Charge]) -> Option<Arc<EstimateGuard>> {
        let is_tracked = |charge: &&Charge| {
            charge.terms.is_estimated && charge.reserved.is_some() && !charge.terms.thresholds.is_empty()
        };
        let charges = Vec::from_iter(charges.iter().filter(is_tracked).cloned());
        (!charges.is_empty()).then(|| {
            self.opened.lock().extend_from_slice(&charges);
            Arc::new(EstimateGuard { queue: Arc::clone(self), charges })
        })
    }

    pub(super) fn take_closed(&self) -> Vec<Charge> {
        take(&mut self.closed.lock())
    }
}

/// One call's estimates, which are final when this is dropped.
pub(super) struct EstimateGuard {
    queue: Arc<EstimateQueue>,
    charges: Vec<Charge>,
}

impl Drop for EstimateGuard {
    fn drop(&mut self) {
        self.queue.closed.lock().append(&mut self.charges);
    }
}

#[derive(Default)]
struct Units {
    open: i128,
    published: i64,
}

impl Units {
    fn clamp_open(&self) -> i64 {
        self.open.clamp(0, MAX_UNITS.into()) as i64
    }
}

/// The writer's count of open estimates, by account, quota and period.
#[derive(Default)]
pub(super) struct Estimates {
    periods: HashMap<(String, String, Span), Units>,
    /// Estimates that are final, and whose adjustments may still be queued.
    pub(super) closing: Vec<Charge>,
    /// Whether a published value may exceed the open units.
    pub(super) is_outdated: bool,
}

impl Estimates {
    fn get_units(&mut self, charge: &Charge) -> &mut Units {
        let (account, quota) = charge.meter.names();
        self.periods.entry((account.to_owned(), quota.to_owned(), charge.span)).or_default()
    }

    /// Counts the estimates that were opened, and raises the published values that no longer cover them.
    pub(super) fn publish_opened(
        &mut self,
        db: &mut Db,
        node: i64,
        queue: &EstimateQueue,
    ) -> Result<(), Error> {
        let (opened, mut raised) = (take(&mut *queue.opened.lock()), HashMap::new());
        for charge in &opened {
            let units = self.get_units(charge);
            units.open += i128::from(charge.units);
            if units.clamp_open() > units.published {
                units.published = units.clamp_open();
                raised.insert((charge.meter.names(), charge.span), units.published);
            }
        }
        if raised.is_empty() {
            return Ok(());
        }
        let rows = raised.into_iter().map(|(((account, quota), span), units)| {
            values![account, quota, span.start, span.end, node, units]
        });
        db.write_alone(|db| db.bulk(UPSERT, rows)).map(drop)
    }

    /// Stops counting the estimates in `closing`. Their adjustments must be in the journal.
    pub(super) fn apply_closing(&mut self) {
        for charge in take(&mut self.closing) {
            self.get_units(&charge).open -= i128::from(charge.units);
            self.is_outdated = true;
        }
    }

    /// Replaces this node's published values, in a transaction that holds the books' lock.
    pub(super) fn publish_all(&mut self, db: &mut Db, node: i64) -> Result<(), Error> {
        self.periods.retain(|_, units| units.open != 0);
        self.periods.values_mut().for_each(|units| units.published = units.clamp_open());
        db.execute("DELETE FROM tg_estimates WHERE node = ?1", &values![node])?;
        let rows = self.periods.iter().map(|((account, quota, span), units)| {
            values![account, quota, span.start, span.end, node, units.published]
        });
        db.bulk(UPSERT, rows)?;
        self.is_outdated = false;
        Ok(())
    }
}
