//! Joining and leaving the fleet, and clearing up after nodes that died.
//!
//! Nodes compare no clocks. Each counts up a beat, and one whose beat another has seen stand still for long
//! enough is removed. From then on its appends fail, so its journal is complete and its blocks can go back.
//!
//! A node also counts the beats and appends that the database has acknowledged. If the database later has fewer,
//! it has failed over or been restored, and the node discards its blocks and all that it has cached.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use hashbrown::HashMap;
use tidegate_core::{DAY, Micros, SECOND};

use super::stock::{Recent, Stock};
use super::writer::Writer;
use crate::Error;
use crate::books::{journal, roll_up};
use crate::clock::has_passed;
use crate::db::{Db, Lock, values};
use crate::text::random;

const BEAT_EVERY: Micros = SECOND / 2;
/// A node spends from its blocks only this long after a beat.
pub(super) const LEASE: Micros = 4 * SECOND;
/// A node is dead after this much silence, seen at least [`DEAD_AFTER_LOOKS`] times.
const DEAD_AFTER: Micros = 5 * SECOND;
const DEAD_AFTER_LOOKS: u32 = 5;
/// How long a node that is gone can still learn whether its last append was stored.
const PROGRESS_KEPT: Micros = 30 * DAY;

pub(super) struct Node {
    pub(super) id: i64,
    pub(super) epoch: i64,
    /// The number of its last append.
    pub(super) batch: i64,
    /// The last that is known to be rolled up.
    pub(super) rolled: i64,
    /// If the last append failed, and so may have been stored or not, the lines that would cancel it.
    pub(super) doubt: Option<Vec<u8>>,
    /// The least that its row's `beat` can be, unless the database has lost commits.
    pub(super) acknowledged_beats: i64,
    /// The number of its last append that succeeded and is not known to be lost.
    pub(super) acknowledged_batch: i64,
    /// The numbers of the appends that succeeded and that the database lost, one range for each such event.
    pub(super) lost_batches: Vec<Range<i64>>,
    peers: HashMap<i64, Silence>,
    watched_at: Micros,
}

#[derive(Clone, Copy)]
struct Silence {
    beat: i64,
    since: Micros,
    looks: u32,
}

const ADD_NODE: &str = "INSERT INTO tg_nodes (id, epoch, beat) VALUES (?1, ?2, ?3)";

impl Node {
    pub(super) fn new(now: Micros) -> Self {
        Self {
            id: i64::from_le_bytes(random()) & i64::MAX,
            epoch: 0,
            batch: 0,
            rolled: 0,
            doubt: None,
            acknowledged_beats: 0,
            acknowledged_batch: 0,
            lost_batches: Vec::new(),
            peers: HashMap::new(),
            watched_at: now,
        }
    }

    pub(super) fn join(&self, db: &mut Db, now: Micros) -> Result<(), Error> {
        db.transaction(Lock::Books, |db| {
            if !db.is_shared() {
                self.register(db, now)?;
                return db.execute("DELETE FROM tg_progress", &[]);
            }
            let sql = "DELETE FROM tg_progress WHERE updated < ?1 AND node NOT IN (SELECT id FROM tg_nodes)";
            db.execute(sql, &values![now.saturating_sub(PROGRESS_KEPT)])?;
            db.execute(ADD_NODE, &values![self.id, self.epoch, self.acknowledged_beats])
        })
        .map(drop)
    }

    /// Gives the node a new row and no blocks. On SQLite, other rows are of processes that have ended.
    fn register(&self, db: &mut Db, now: Micros) -> Result<(), Error> {
        let removes_all = i64::from(!db.is_shared());
        db.execute("DELETE FROM tg_nodes WHERE id = ?1 OR ?2 = 1", &values![self.id, removes_all])?;
        return_blocks(db, now)?;
        db.execute(ADD_NODE, &values![self.id, self.epoch, self.acknowledged_beats]).map(drop)
    }

    pub(super) fn leave(db: &mut Db, id: i64, now: Micros) -> Result<(), Error> {
        db.execute("DELETE FROM tg_nodes WHERE id = ?1", &values![id])?;
        return_blocks(db, now)?;
        db.execute("DELETE FROM tg_progress WHERE node = ?1", &values![id]).map(drop)
    }

    pub(super) fn fenced() -> Error {
        Error::Database(
            "this node's quota leases are void: the other nodes removed it as unresponsive, \
             or the database failed over or was restored"
                .into(),
        )
    }

    /// Shows that the node is alive, and fails if it has been removed or the database has lost one of its beats.
    pub(super) fn beat(&self, db: &mut Db) -> Result<(), Error> {
        let sql = "UPDATE tg_nodes SET beat = beat + 1 WHERE id = ?1 AND epoch = ?2 AND beat >= ?3";
        if db.execute(sql, &values![self.id, self.epoch, self.acknowledged_beats])? == 0 {
            Err(Self::fenced())
        } else {
            Ok(())
        }
    }
}

/// Counts the usage of the nodes that have been removed, and frees the rest of what they held.
fn return_blocks(db: &mut Db, now: Micros) -> Result<(), Error> {
    // A removed node adjusts no estimate, so the roll-up counts them towards thresholds.
    db.execute("DELETE FROM tg_estimates WHERE node NOT IN (SELECT id FROM tg_nodes)", &[])?;
    roll_up(db, now)?;
    // In steps, since each statement has a deadline.
    let sql = "DELETE FROM tg_blocks WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM tg_blocks WHERE node NOT IN (SELECT id FROM tg_nodes) LIMIT 100000))";
    while db.is_shared() && db.execute(sql, &[])? > 0 {}
    Ok(())
}

impl Writer {
    /// Beats, and removes the nodes that have stopped.
    pub(super) fn keep_watch(&mut self, now: Micros) -> Result<(), Error> {
        let Self { db, node, .. } = self;
        if !has_passed(BEAT_EVERY, node.watched_at, now) {
            return Ok(());
        }
        node.beat(db)?;
        node.acknowledged_beats += 1;
        node.watched_at = now;
        self.quotas.renewed.store(now, Relaxed);
        let sql = "SELECT id, beat FROM tg_nodes WHERE id <> ?1";
        let beats = db.all(sql, &values![node.id], |row| Ok((row.int(0)?, row.int(1)?)))?;
        let silence = |(id, beat)| match node.peers.get(&id) {
            Some(seen) if seen.beat == beat => (id, Silence { looks: seen.looks + 1, ..*seen }),
            _ => (id, Silence { beat, since: now, looks: 0 }),
        };
        node.peers = beats.into_iter().map(silence).collect();
        for (&id, silence) in &node.peers {
            if silence.looks >= DEAD_AFTER_LOOKS && has_passed(DEAD_AFTER, silence.since, now) {
                db.transaction(Lock::Books, |db| {
                    db.execute(
                        "DELETE FROM tg_nodes WHERE id = ?1 AND beat = ?2",
                        &values![id, silence.beat],
                    )?;
                    return_blocks(db, now)
                })?;
            }
        }
        Ok(())
    }

    /// After a failure: shuts out any append still on its way, and cancels the last one if it was stored
    /// after all, since its callers were told that it was not. Safe to repeat if this fails in turn.
    pub(super) fn rejoin(&mut self) -> Result<(), Error> {
        let (now, Self { db, node, quotas, estimates, .. }) = (self.clock.now(), self);
        node.epoch += 1;
        node.peers.clear();
        let stored_batch = db.transaction(Lock::Books, |db| {
            let sql = "UPDATE tg_nodes SET epoch = ?2, beat = beat + 1 WHERE id = ?1 RETURNING beat";
            let beat = db.number(sql, &values![node.id, node.epoch])?;
            estimates.publish_all(db, node.id)?;
            roll_up(db, now)?;
            let stored_batch = journal::progress(db, node.id)?;
            if let Some(reversal) = &node.doubt
                && stored_batch == node.batch
            {
                let sql = "INSERT INTO tg_journal (node, batch, lines) VALUES (?1, ?2, ?3)";
                db.execute(sql, &values![node.id, node.batch + 1, &reversal[..]])?;
                roll_up(db, now)?;
            }
            if beat <= node.acknowledged_beats || stored_batch < node.acknowledged_batch {
                let generation = {
                    let mut queue = quotas.queue.lock();
                    queue.generation += 1;
                    queue.generation
                };
                quotas.meters.sweep(|_, stock| {
                    *stock = Stock { generation, line: stock.line, ..Stock::default() };
                    false
                });
                node.register(db, now)?;
                estimates.publish_all(db, node.id)?;
            }
            Ok(stored_batch)
        })?;
        if stored_batch < node.acknowledged_batch {
            let batch_count = node.acknowledged_batch - stored_batch;
            tracing::error!(batch_count, "the database has lost committed usage in a failover or a restore");
            node.lost_batches.push(stored_batch + 1..node.acknowledged_batch + 1);
            node.acknowledged_batch = stored_batch;
        }
        node.batch += 1;
        (node.doubt, node.rolled) = (None, node.batch);
        quotas.renewed.store(now, Relaxed);
        quotas.meters.sweep(|_, stock| {
            (stock.stale, stock.recent) = (true, Recent::Mixed);
            false
        });
        Ok(())
    }
}
