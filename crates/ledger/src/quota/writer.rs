//! The thread that commits usage. After any failure it admits nothing until it has found out what was stored.

use std::mem::{replace, take};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tidegate_core::{Micros, SECOND};

use super::estimates::Estimates;
use super::fleet::Node;
use super::meters::SHARDS;
use super::stock::Line;
use super::{Batch, Commit, Ending, Meter, Quotas, report_lost};
use crate::books::{journal, roll_up};
use crate::clock::has_passed;
use crate::db::{Db, Lock, values};
use crate::{Clock, Error, Unavailable};

/// How often the writer looks for chores, and retries a database that is away.
const TICK: Duration = Duration::from_millis(100);
/// Calls wait while the journal is rolled up, so that is done before it has usage of more meters than this.
const MAX_UNROLLED: usize = 50_000;

pub(crate) struct Writer {
    pub(crate) quotas: Arc<Quotas>,
    pub(super) db: Db,
    pub(super) clock: Clock,
    pub(super) node: Node,
    pub(super) estimates: Estimates,
    region: String,
    lines: Vec<u8>,
    rolled_at: Micros,
    roll_up_every: Micros,
    /// The meters with usage since the last roll-up.
    unrolled: usize,
    /// How many blocks each shard of the meters had when it was last swept.
    blocks: [u64; SHARDS],
    ticked: Instant,
    pub(super) ticks: u64,
}

impl Writer {
    pub(super) fn join(mut db: Db, quotas: Arc<Quotas>, region: String, clock: Clock) -> Result<Self, Error> {
        let now = clock.now();
        let node = Node::new(now);
        let join_result = node.join(&mut db, now);
        quotas.renewed.store(clock.now(), Relaxed);
        let (lines, ticked) = (Vec::new(), Instant::now());
        let writer = Self {
            quotas,
            db,
            clock,
            node,
            estimates: Estimates::default(),
            region,
            lines,
            rolled_at: now,
            roll_up_every: SECOND,
            unrolled: 0,
            blocks: [0; SHARDS],
            ticked,
            ticks: 0,
        };
        match join_result {
            Err(error) if writer.db.has_disk_failure() => writer.start_outage(&error),
            result => result?,
        }
        Ok(writer)
    }

    pub(super) fn run(mut self) {
        let quotas = self.quotas.clone();
        let closed = CloseOnExit(&quotas);
        let (ending, answer) = loop {
            let mut queue = quotas.queue.lock();
            if !queue.called {
                quotas.work.wait_until(&mut queue, self.ticked + TICK);
            }
            queue.called = false;
            if let Some(ending) = queue.ending.take() {
                break ending;
            }
            let (syncs, jobs) = (take(&mut queue.fast_line), take(&mut queue.jobs));
            drop(queue);
            // Each failure has been noted, and told to whoever waited.
            let _ = self.commit_queued();
            let _ = self.sync(syncs);
            jobs.into_iter().for_each(|job| job(&mut self));
            if self.ticked.elapsed() >= TICK {
                let shard = self.ticks as usize % SHARDS;
                let _ = self.maintain(shard..shard + 1);
                (self.ticked, self.ticks) = (Instant::now(), self.ticks + 1);
            }
        };
        let result = if ending == Ending::Orderly { self.leave() } else { Ok(()) };
        drop((self, closed));
        let _ = answer.send(result);
    }

    /// Runs `work` unless there is an outage, and starts one if the database fails it.
    pub(super) fn attempt<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        if let Some(error) = self.quotas.outage.lock().clone() {
            return Err(error);
        }
        let result = work(self);
        if let Err(error @ Error::Database(_)) = &result {
            self.start_outage(error);
        }
        result
    }

    fn start_outage(&self, error: &Error) {
        tracing::error!(%error, "usage cannot be recorded, so calls that meet a quota are refused");
        self.note_outage(error);
    }

    fn note_outage(&self, error: &Error) {
        self.quotas.available.store(false, Relaxed);
        *self.quotas.outage.lock() = Some(error.clone());
        self.quotas.figures.lock().failures += 1;
    }

    pub(super) fn commit_queued(&mut self) -> Result<(), Error> {
        let mut kept = take(&mut self.quotas.queue.lock().kept);
        let mut result = Ok(());
        if kept.len() > 0 {
            result = self.attempt(|writer| writer.append(&mut kept));
            if result.is_err() {
                let mut queue = self.quotas.queue.lock();
                let later = replace(&mut queue.kept, kept);
                queue.kept.copy_from(&later, 0..later.len());
            }
        }
        if let Some((mut batch, commit)) = self.quotas.take_batch() {
            result = self.attempt(|writer| writer.append(&mut batch));
            commit.finish(batch, result.as_ref().map_err(|_| Unavailable).copied());
        }
        result
    }

    fn append(&mut self, batch: &mut Batch) -> Result<(), Error> {
        self.estimates.publish_opened(&mut self.db, self.node.id, &self.quotas.estimates)?;
        if !self.node.lost_batches.is_empty() {
            batch.restore_lost_estimates(&self.node.lost_batches);
        }
        self.lines.clear();
        batch.encode(&self.region, &mut self.lines);
        if self.lines.is_empty() {
            return Ok(());
        }
        let node = &mut self.node;
        if node.rolled == node.batch {
            self.unrolled = 0;
        }
        node.batch += 1;
        match self
            .db
            .execute_alone(journal::APPEND, &values![node.id, node.epoch, node.batch, &self.lines[..]])
        {
            Ok(0) => return Err(Node::fenced()),
            Ok(_) => (batch.number, node.acknowledged_batch) = (node.batch, node.batch),
            Err(error) => {
                batch.encode_reversal(&self.region, node.doubt.insert(Vec::new()));
                return Err(error);
            }
        }
        for (charge, _) in batch.all().filter(|(charge, _)| charge.units != 0) {
            let mut stock = charge.meter.stock.lock();
            self.unrolled += usize::from(stock.enter(node.batch, node.rolled));
            let is_unseen = stock.commit(charge.span, charge.terms.limits(), charge.units, charge.reserved);
            if is_unseen && self.quotas.shared && stock.join(Line::Slow) {
                drop(stock);
                self.quotas.ask_for_sync(charge.meter.clone(), Line::Slow);
            }
        }
        let mut figures = self.quotas.figures.lock();
        figures.commits += 1;
        figures.records += batch.len() as u64;
        Ok(())
    }

    /// Stops counting the estimates whose receipts were dropped, once their adjustments are in the journal.
    fn close_estimates(&mut self) -> Result<(), Error> {
        self.estimates.closing.extend(self.quotas.estimates.take_closed());
        if !self.estimates.closing.is_empty() {
            self.commit_queued()?;
            self.estimates.apply_closing();
        }
        Ok(())
    }

    pub(super) fn roll_up(&mut self) -> Result<(), Error> {
        self.close_estimates()?;
        self.attempt(|writer| {
            let (now, Self { db, node, estimates, .. }) = (writer.clock.now(), &mut *writer);
            let kinds = db.transaction(Lock::Books, |db| {
                if estimates.is_outdated {
                    estimates.publish_all(db, node.id)?;
                }
                roll_up(db, now)
            })?;
            // The more rows a roll-up writes, the more requests should share its cost.
            writer.roll_up_every = (kinds as Micros * SECOND / 1000).clamp(SECOND, 15 * SECOND);
            (writer.node.rolled, writer.rolled_at) = (writer.node.batch, now);
            Ok(())
        })
    }

    /// Changes the books after all usage so far, in a way that even a power cut does not undo.
    pub(crate) fn amend<T>(
        &mut self,
        change: impl FnOnce(&mut Db, Micros) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let now = self.clock.now();
        let in_order = |db: &mut Db| roll_up(db, now).and_then(|_| change(db, now));
        self.attempt(|writer| writer.db.durably(|db| db.transaction(Lock::Books, in_order)))
    }

    pub(super) fn maintain_now(&mut self) -> Result<(), Error> {
        self.ticks += 1;
        self.maintain(0..SHARDS)
    }

    fn maintain(&mut self, shards: Range<usize>) -> Result<(), Error> {
        let mut due = take(&mut self.quotas.queue.lock().slow_line);
        due.retain(|meter| {
            let mut stock = meter.stock.lock();
            stock.line.is_some() && stock.join(Line::Fast)
        });
        let done = self.do_chores(shards, &mut due);
        // After a failure too, which is how the calls that wait learn of it.
        done.and(self.sync(due))
    }

    /// Adds to `due` the meters that turn out to need a sync.
    fn do_chores(&mut self, shards: Range<usize>, due: &mut Vec<Arc<Meter>>) -> Result<(), Error> {
        self.recover()?;
        let now = self.clock.now();
        if self.quotas.shared {
            self.attempt(|writer| writer.keep_watch(now).and_then(|()| writer.find_recalled(due)))?;
        }
        let is_time = self.unrolled >= MAX_UNROLLED || has_passed(self.roll_up_every, self.rolled_at, now);
        self.close_estimates()?;
        if (self.node.rolled < self.node.batch || self.estimates.is_outdated) && is_time {
            self.roll_up()?;
        }
        shards.for_each(|shard| self.sweep(shard, now, due));
        self.quotas.figures.lock().blocks = self.blocks.iter().sum();
        Ok(())
    }

    /// Finds blocks to return, and forgets idle accounts.
    fn sweep(&mut self, shard: usize, now: Micros, due: &mut Vec<Arc<Meter>>) {
        let (shared, mut blocks) = (self.quotas.shared, 0);
        self.quotas.meters.sweep_shard(shard, |meter, stock| {
            if shared {
                blocks +=
                    stock.cells.iter().filter(|cell| cell.block.spare + cell.reserved > 0).count() as u64;
                due.extend((stock.is_due(now) && stock.join(Line::Fast)).then(|| meter.clone()));
            }
            stock.tidy(self.node.rolled, shared, now)
        });
        self.blocks[shard] = blocks;
    }

    /// Ends an outage if it can. Usage that was kept goes in before any new call is admitted.
    fn recover(&mut self) -> Result<(), Error> {
        if self.quotas.outage.lock().is_none() {
            return Ok(());
        }
        // Whatever was queued before the outage fails now, while its reservations can still be told apart.
        let _ = self.commit_queued();
        self.rejoin().inspect_err(|error| self.note_outage(error))?;
        *self.quotas.outage.lock() = None;
        self.commit_queued()?;
        self.quotas.available.store(true, Relaxed);
        tracing::info!("usage is being recorded again");
        Ok(())
    }

    fn leave(&mut self) -> Result<(), Error> {
        self.recover()?;
        self.quotas.available.store(false, Relaxed);
        self.commit_queued()?;
        let id = self.node.id;
        self.attempt(|writer| {
            writer.db.transaction(Lock::Books, |db| Node::leave(db, id, writer.clock.now()))
        })?;
        self.db.flush()
    }
}

impl Quotas {
    fn take_batch(&self) -> Option<(Batch, Arc<Commit>)> {
        let mut queue = self.queue.lock();
        let next = (queue.batch.len() > 0).then(|| Batch::sized_like(&queue.batch))?;
        Some((replace(&mut queue.batch, next), replace(&mut queue.commit, Commit::new(self.myself.clone()))))
    }
}

/// Leaves nobody waiting for a writer that has ended, even by a panic.
struct CloseOnExit<'a>(&'a Quotas);

impl Drop for CloseOnExit<'_> {
    fn drop(&mut self) {
        let quotas = self.0;
        quotas.available.store(false, Relaxed);
        *quotas.outage.lock() = Some(Error::Closed);
        let mut queue = quotas.queue.lock();
        queue.closed = true;
        let (kept, _unanswered) = (take(&mut queue.kept), (take(&mut queue.jobs), queue.ending.take()));
        (queue.fast_line, queue.slow_line) = Default::default();
        drop(queue);
        report_lost(&kept, 0..kept.len());
        if let Some((batch, commit)) = quotas.take_batch() {
            commit.finish(batch, Err(Unavailable));
        }
        let mut waiting = Vec::new();
        quotas.meters.sweep(|meter, _| {
            waiting.push(meter.clone());
            true
        });
        waiting.iter().for_each(|meter| meter.give_up_sync());
    }
}
