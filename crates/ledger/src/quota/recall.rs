//! Getting back units that sit in other nodes' blocks.
//!
//! A node that runs short marks the others' rows in `tg_blocks`. Each node looks for its marked rows at every
//! tick, gives back all that no call has reserved, and clears the marks. Calls that would then fit wait for that.

use std::sync::Arc;

use tidegate_core::{Micros, SECOND};

use super::Meter;
use super::blocks::Draft;
use super::stock::Line;
use super::writer::Writer;
use crate::Error;
use crate::clock::has_passed;
use crate::db::{Db, values};

/// How many of the writer's ticks calls wait for a holder, which may be dead.
const PATIENCE: u64 = 20;
/// After a recall has ended, calls that still do not fit are refused for this long without another.
const PAUSE: Micros = SECOND;

/// This node's latest recall of one account's quota.
#[derive(Clone, Copy, Default)]
pub(super) enum Recall {
    #[default]
    None,
    Awaited {
        since_tick: u64,
    },
    Ended {
        at: Micros,
        /// Some holder never answered.
        is_ignored: bool,
    },
}

impl Recall {
    pub(super) fn has_just_ended(self, now: Micros) -> bool {
        matches!(self, Self::Ended { at, .. } if !has_passed(PAUSE, at, now))
    }
}

impl Draft {
    /// Once it is reconciled, starts or ends a recall. Returns true if it starts one.
    fn follow_recall(&mut self, tick: u64, now: Micros) -> bool {
        let Self { stock, held, .. } = self;
        match stock.recall {
            Recall::Awaited { since_tick } => {
                let is_pending = held.iter().any(|held| held.is_recalled);
                if !is_pending || tick - since_tick >= PATIENCE {
                    stock.recall = Recall::Ended { at: now, is_ignored: is_pending };
                }
            }
            recall if !stock.wants_clarity || held.is_empty() || recall.has_just_ended(now) => {}
            // Calls wait for a silent holder only once.
            Recall::Ended { is_ignored: true, .. } if held.iter().all(|held| held.is_recalled) => {
                stock.recall = Recall::Ended { at: now, is_ignored: true };
            }
            _ => {
                stock.recall = Recall::Awaited { since_tick: tick };
                return true;
            }
        }
        false
    }
}

/// Marks the blocks that a sync finds it needs, and clears the marks of those that it gives back.
pub(super) fn write_marks(
    db: &mut Db,
    node: i64,
    meters: &[Arc<Meter>],
    drafts: &mut [Draft],
    tick: u64,
    now: Micros,
) -> Result<(), Error> {
    let (mut wanted, mut answered) = (Vec::new(), Vec::new());
    for (meter, draft) in meters.iter().zip(drafts) {
        let (account, quota) = meter.names();
        // Not in answer to a recall, or nodes with calls in flight would recall each other in turn.
        let is_short = !draft.stock.owed && draft.stock.is_overpromised();
        wanted.extend((draft.follow_recall(tick, now) || is_short).then_some(values![account, quota, node]));
        answered.extend(draft.stock.owed.then_some(values![account, quota, node]));
    }
    let sql = "WITH v (account, quota, node) AS (VALUES {rows}) UPDATE tg_blocks b SET recalled = 1
        FROM v WHERE b.account = v.account AND b.quota = v.quota AND b.node <> v.node";
    db.bulk(sql, wanted)?;
    let sql = "WITH v (account, quota, node) AS (VALUES {rows}) UPDATE tg_blocks b SET recalled = 0
        FROM v WHERE b.account = v.account AND b.quota = v.quota AND b.node = v.node";
    db.bulk(sql, answered).map(drop)
}

impl Writer {
    /// Adds to `due` the meters whose blocks other nodes have recalled.
    pub(super) fn find_recalled(&mut self, due: &mut Vec<Arc<Meter>>) -> Result<(), Error> {
        let sql = "SELECT account, quota FROM tg_blocks WHERE node = ?1 AND recalled = 1";
        self.db.for_each(sql, &values![self.node.id], |row| {
            if let Some(meter) = self.quotas.meters.get_or_add(row.text(0)?, row.text(1)?) {
                let mut stock = meter.stock.lock();
                stock.owed = true;
                due.extend(stock.join(Line::Fast).then(|| meter.clone()));
            }
            Ok(())
        })
    }
}
