//! Quotas. Requests decide from memory and queue their usage; one thread, the writer, talks to the database.

mod batch;
mod blocks;
mod calls;
mod commit;
mod estimates;
mod fleet;
mod meters;
mod recall;
mod stock;
mod sync;
mod terms;
mod writer;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use batch::{Batch, Charge};
pub use calls::{Denied, Labels, Reservation, Standing};
use commit::Commit;
pub use commit::{Receipt, Recorded};
use estimates::EstimateQueue;
use meters::{Meter, Meters};
use parking_lot::{Condvar, Mutex};
use smallvec::SmallVec;
use stock::Line;
pub(crate) use terms::Span;
pub use terms::{Overage, Payer, Terms};
use tidegate_core::Micros;
use tokio::sync::oneshot;
use writer::Writer;

use crate::clock::has_passed;
use crate::db::{self, Db};
use crate::{Clock, Error, Figures, Ledger, Unavailable};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Ending {
    Orderly,
    Abrupt,
}

type Job = Box<dyn FnOnce(&mut Writer) + Send>;

/// The writer's work.
struct Queue {
    batch: Batch,
    commit: Arc<Commit>,
    /// Usage that failed to commit with nobody left to tell.
    kept: Batch,
    fast_line: Vec<Arc<Meter>>,
    /// It may have meters that have since moved to the fast line.
    slow_line: Vec<Arc<Meter>>,
    jobs: Vec<Job>,
    ending: Option<(Ending, oneshot::Sender<Result<(), Error>>)>,
    called: bool,
    /// The writer takes no more work.
    closed: bool,
    /// Reservations of any other generation are void.
    generation: u32,
}

pub(crate) struct Quotas {
    meters: Meters,
    queue: Mutex<Queue>,
    estimates: Arc<EstimateQueue>,
    work: Condvar,
    /// Whether other nodes may use the database.
    shared: bool,
    available: AtomicBool,
    /// When the node last showed the fleet that it is alive.
    renewed: AtomicU64,
    outage: Mutex<Option<Error>>,
    figures: Mutex<Figures>,
    myself: Weak<Self>,
}

impl Quotas {
    pub(crate) fn start(db: Db, region: String, clock: Clock) -> Result<Arc<Self>, Error> {
        let quotas = Arc::new_cyclic(|myself: &Weak<Self>| Self {
            meters: Meters::new(),
            queue: Mutex::new(Queue {
                batch: Batch::default(),
                commit: Commit::new(myself.clone()),
                kept: Batch::default(),
                fast_line: Vec::new(),
                slow_line: Vec::new(),
                jobs: Vec::new(),
                ending: None,
                called: false,
                closed: false,
                generation: 0,
            }),
            estimates: Arc::default(),
            work: Condvar::new(),
            shared: db.is_shared(),
            available: AtomicBool::new(true),
            renewed: AtomicU64::new(0),
            outage: Mutex::default(),
            figures: Mutex::default(),
            myself: myself.clone(),
        });
        let writer = Writer::join(db, quotas.clone(), region, clock)?;
        db::spawn("ledger-writer", move || writer.run())?;
        Ok(quotas)
    }

    fn call_writer(&self, queue: &mut Queue) {
        queue.called = true;
        self.work.notify_one();
    }

    fn is_leased(&self, now: Micros) -> bool {
        !self.shared || !has_passed(fleet::LEASE, self.renewed.load(Relaxed), now)
    }

    fn ask_for_sync(&self, meter: Arc<Meter>, line: Line) {
        let mut queue = self.queue.lock();
        match line {
            _ if queue.closed => {
                drop(queue);
                meter.give_up_sync();
            }
            Line::Slow => queue.slow_line.push(meter),
            Line::Fast => {
                queue.fast_line.push(meter);
                self.call_writer(&mut queue);
            }
        }
    }

    /// Waits for the sync that a meter is in line for or in the middle of, if any.
    async fn synced(&self, account: &str, quota: &str) {
        let Some(meter) = self.meters.get_or_add(account, quota) else { return };
        let synced = meter.synced.notified();
        if meter.stock.lock().awaits_sync() {
            synced.await;
        }
    }

    fn submit(&self, charges: SmallVec<Charge, 2>, labels: Labels) -> Recorded {
        let mut queue = self.queue.lock();
        let is_void =
            |charge: &Charge| charge.reserved.is_some_and(|generation| generation != queue.generation);
        let result = match charges.is_empty() {
            true => Ok(()),
            false if queue.closed || !self.available.load(Relaxed) || charges.iter().any(is_void) => {
                Err(Unavailable)
            }
            false => {
                let estimates = self.estimates.open_estimates(&charges);
                return Recorded::new(queue.commit.clone(), queue.batch.push(charges, labels), estimates);
            }
        };
        drop(queue);
        let (commit, mut batch) = (Commit::new(self.myself.clone()), Batch::default());
        let range = batch.push(charges, labels);
        commit.finish(batch, result);
        Recorded::new(commit, range, None)
    }

    fn keep(&self, batch: &Batch, range: Range<usize>) {
        let mut queue = self.queue.lock();
        if queue.closed {
            return report_lost(batch, range);
        }
        queue.kept.copy_from(batch, range);
        self.call_writer(&mut queue);
    }

    /// Makes the next call for an account's quota read the database. Only the writer may call this.
    pub(crate) fn distrust(&self, account: &str, quota: &str) {
        if let Some(meter) = self.meters.get_or_add(account, quota) {
            meter.stock.lock().stale = true;
        }
    }

    /// Other nodes may have spent beyond these accounts' blocks, under a plan that this node never served.
    pub(crate) fn distrust_accounts(&self, accounts: &hashbrown::HashSet<String>) {
        if self.shared && !accounts.is_empty() {
            self.meters.sweep(|meter, stock| {
                stock.stale |= accounts.contains(meter.account());
                false
            });
        }
    }

    /// Runs a job on the writer's thread, after the usage queued so far has been committed.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Writer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            if queue.closed {
                return Err(Error::Closed);
            }
            queue.jobs.push(Box::new(move |writer| drop(sender.send(job(writer)))));
            self.call_writer(&mut queue);
        }
        answer.await.map_err(|_| Error::Closed)?
    }

    pub(crate) async fn roll_up(&self) -> Result<(), Error> {
        self.run(Writer::roll_up).await
    }

    /// Tells the writer to end. Only the first caller learns how that went.
    pub(crate) fn stop(&self, ending: Ending) -> impl Future<Output = Result<(), Error>> + use<> {
        let (sender, answer) = oneshot::channel();
        let mut queue = self.queue.lock();
        if !queue.closed && queue.ending.is_none() {
            queue.ending = Some((ending, sender));
            self.call_writer(&mut queue);
        }
        async { answer.await.unwrap_or(Ok(())) }
    }

    pub(crate) fn outage(&self) -> Option<String> {
        self.outage.lock().as_ref().map(Error::to_string)
    }

    pub(crate) fn figures(&self) -> Figures {
        let (meters, figures) = (self.meters.len(), *self.figures.lock());
        let queue = self.queue.lock();
        Figures { pending: (queue.batch.len() + queue.kept.len()) as u64, meters, ..figures }
    }
}

impl Meter {
    fn give_up_sync(&self) {
        let mut stock = self.stock.lock();
        (stock.line, stock.syncing) = (None, false);
        drop(stock);
        self.synced.notify_waiters();
    }
}

/// The last resort for usage that the ledger closed without storing.
fn report_lost(batch: &Batch, range: Range<usize>) {
    for (charge, Labels { key, route }) in batch.part(range) {
        let ((account, quota), units) = (charge.meter.names(), charge.units);
        let period_start = crate::clock::timestamp(charge.span.start as i64);
        tracing::error!(account, quota, %period_start, key, route, units, "usage could not be stored");
    }
}

impl Ledger {
    /// Whether other nodes can use the database too, as on PostgreSQL.
    pub fn is_shared(&self) -> bool {
        self.0.quotas.shared
    }

    /// Does at once whatever the clock has made due, as if a tick had passed. For tests.
    #[doc(hidden)]
    pub async fn maintain(&self) -> Result<(), Error> {
        self.0.quotas.run(Writer::maintain_now).await
    }

    /// Runs SQL on the connection that records usage. For tests.
    #[doc(hidden)]
    pub async fn run_sql(&self, sql: String) -> Result<(), Error> {
        self.0.quotas.run(move |writer| writer.db.script(&sql)).await
    }
}
