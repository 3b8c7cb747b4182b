//! One transaction that reads where many accounts stand, and takes or returns their blocks.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::blocks::{Draft, Held};
use super::writer::Writer;
use super::{Meter, Span, recall};
use crate::Error;
use crate::books::{Tally, journal, read_balances, read_tallies, remove_blocks, roll_up};
use crate::db::{Db, Lock, values};

/// The most meters in one transaction, so that none holds the fleet's lock for long.
const AT_ONCE: usize = 2048;

impl Writer {
    pub(super) fn sync(&mut self, mut meters: Vec<Arc<Meter>>) -> Result<(), Error> {
        meters.sort_unstable_by(|a, b| a.names().cmp(&b.names()));
        let mut result = Ok(());
        for (turn, meters) in meters.chunks(AT_ONCE).enumerate() {
            if turn > 0 {
                // A failure has been told to whoever waited, and fails the sync too.
                let _ = self.commit_queued();
            }
            result = self.attempt(|writer| writer.sync_some(meters));
            if result.is_err() {
                meters.iter().for_each(|meter| meter.give_up_sync());
            }
        }
        result
    }

    fn sync_some(&mut self, meters: &[Arc<Meter>]) -> Result<(), Error> {
        let Self { db, node, quotas, clock, ticks, .. } = self;
        let (now, shared) = (clock.now(), quotas.shared);
        let mut drafts: Vec<_> = meters.iter().map(|meter| meter.stock.lock().draft(now)).collect();
        node.rolled = db.transaction(Lock::Books, |db| {
            let mut rolled = node.rolled;
            if shared {
                node.beat(db)?;
                rolled = rolled.max(journal::progress(db, node.id)?);
            }
            let rolls_up = drafts.iter().any(|draft| draft.needs_roll_up(rolled, shared));
            if rolls_up {
                roll_up(db, now)?;
                rolled = node.batch;
            }
            read_totals(db, meters, &mut drafts)?;
            if shared {
                read_blocks(db, node.id, meters, &mut drafts)?;
            }
            drafts.iter_mut().for_each(|draft| draft.reconcile(rolled, rolls_up));
            if shared {
                drafts.iter_mut().for_each(Draft::grant);
                write_blocks(db, node.id, meters, &drafts)?;
                recall::write_marks(db, node.id, meters, &mut drafts, *ticks, now)?;
            }
            Ok(rolled)
        })?;
        node.acknowledged_beats += i64::from(shared);
        quotas.renewed.store(now, Relaxed);
        quotas.figures.lock().syncs += 1;
        let (generation, now) = (quotas.queue.lock().generation, clock.now());
        for (meter, draft) in meters.iter().zip(&drafts) {
            meter.stock.lock().adopt(draft, generation, now);
        }
        meters.iter().for_each(|meter| meter.synced.notify_waiters());
        Ok(())
    }
}

fn read_totals(db: &mut Db, meters: &[Arc<Meter>], drafts: &mut [Draft]) -> Result<(), Error> {
    drafts.iter_mut().for_each(|draft| draft.stock.balance = 0);
    let names = meters.iter().map(|meter| meter.names());
    read_balances(db, names.clone(), |place, balance| drafts[place].stock.balance = balance)?;
    let (mut periods, mut tallies) = (Vec::new(), Vec::new());
    for ((account, quota), draft) in names.zip(drafts) {
        for cell in &mut draft.stock.cells {
            cell.tally = Tally::default();
            periods.push((account, quota, cell.span));
            tallies.push(&mut cell.tally);
        }
    }
    read_tallies(db, periods.into_iter(), |place, tally| *tallies[place] = tally)
}

fn read_blocks(db: &mut Db, node: i64, meters: &[Arc<Meter>], drafts: &mut [Draft]) -> Result<(), Error> {
    let sql = "WITH v (place, account, quota, node) AS (VALUES {rows})
        SELECT v.place, b.starts, b.ends, b.node, b.granted, b.spent, b.allowance,
            CASE WHEN b.node <> v.node THEN (SELECT p.included FROM tg_periods p
                WHERE p.account = b.account AND p.quota = b.quota AND p.starts = b.starts AND p.ends = b.ends) END,
            b.recalled
        FROM v CROSS JOIN tg_blocks b WHERE b.account = v.account AND b.quota = v.quota";
    let rows =
        (0i64..).zip(meters).map(|(place, meter)| values![place, meter.names().0, meter.names().1, node]);
    let read = db.bulk_query(sql, rows, |row| {
        drafts[row.int(0)? as usize].held.push(Held {
            span: Span { start: row.int(1)? as u64, end: row.int(2)? as u64 },
            is_own: row.int(3)? == node,
            granted: row.int(4)?,
            spent: row.int(5)?,
            allowance: row.int(6)?,
            included: row.int(7)?,
            is_recalled: row.int(8)? != 0,
        });
        Ok(())
    });
    read.map(drop)
}

fn write_blocks(db: &mut Db, node: i64, meters: &[Arc<Meter>], drafts: &[Draft]) -> Result<(), Error> {
    let (mut held, mut returned) = (Vec::new(), Vec::new());
    for (meter, draft) in meters.iter().zip(drafts) {
        let (account, quota) = meter.names();
        for (cell, grant) in draft.stock.cells.iter().zip(&draft.grants) {
            let (Span { start, end }, allowance) = (cell.span, cell.block.least_allowance);
            match grant.granted > grant.spent {
                true => held.push(values![
                    account,
                    quota,
                    start,
                    end,
                    node,
                    grant.granted,
                    grant.spent,
                    allowance
                ]),
                false => returned.push((account, quota, cell.span, node)),
            }
        }
    }
    let sql =
        "INSERT INTO tg_blocks (account, quota, starts, ends, node, granted, spent, allowance) VALUES {rows}
        ON CONFLICT (account, quota, starts, ends, node)
        DO UPDATE SET granted = excluded.granted, spent = excluded.spent, allowance = excluded.allowance";
    db.bulk(sql, held)?;
    remove_blocks(db, returned)
}
