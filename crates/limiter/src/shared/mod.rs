//! Counters that several nodes share.

mod backlog;
mod copies;
mod fallback;
mod health;
mod item;
mod job;
mod lane;
mod leases;
mod mail;
mod membership;
mod monitor;
mod name;
mod pending_usage;
mod redis;
mod refusals;
mod roster;
mod slots;
mod ticket;
mod transaction;
mod write_back;

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tidegate_core::{Effect, Micros};

use self::backlog::Backlog;
use self::health::Health;
pub(crate) use self::item::{Answer, Item, Shared};
use self::job::{CallError, Reply};
pub(crate) use self::job::{Job, Mode, Step};
use self::lane::Lanes;
use self::leases::Leases;
use self::membership::Membership;
use self::name::Names;
pub(crate) use self::redis::Directory;
use self::redis::Link;
use self::refusals::Refusals;
use self::roster::Roster;
pub(crate) use self::slots::SharedSlot;
use self::slots::Slots;
pub(crate) use self::ticket::Ticket;
pub(crate) use self::transaction::{charge_all, look_all};
use self::write_back::Outbox;
use crate::policy::Mistake;
use crate::policy::stores::StoreSettings;
use crate::store::{MemoryStore, Visit};
use crate::{Clock, StoreStats};

const DEFAULT_TIMEOUT: Duration = Duration::from_millis(250);
const DEFAULT_PREFIX: &str = "tidegate";

pub(crate) struct SharedStore {
    pub(crate) settings: StoreSettings,
    names: Names,
    directory: Arc<Directory>,
    timeout: Duration,
    /// This node's.
    clock: Clock,
    /// How far the store's clock is ahead of it.
    skew: Arc<AtomicI64>,
    /// Each counter as the store last showed it, on the store's clock. They are what limits while it is down.
    copies: Arc<MemoryStore>,
    health: Health,
    membership: Membership,
    lanes: Lanes,
    mail_link: Link,
    leases: Leases,
    refusals: Refusals,
    slots: Slots,
    backlog: Arc<Backlog>,
    outbox: Arc<tokio::sync::Mutex<Outbox>>,
    roster: Arc<Roster>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    calls: AtomicU64,
    call_micros: AtomicU64,
    asked: AtomicU64,
    leased: AtomicU64,
    remembered: AtomicU64,
    fallen_back: AtomicU64,
}

impl SharedStore {
    /// Returns at once. A thread of its own connects, and keeps trying while the store is down.
    /// `previous` is the store of the same name that a reload replaces.
    pub(crate) fn open(
        settings: &StoreSettings,
        clock: &Clock,
        max_counters: usize,
        previous: Option<&Self>,
    ) -> Result<Arc<Self>, Mistake> {
        let written = &settings.written;
        // A store that is changed while it is down cannot say how many nodes there are, or what they have used.
        let nodes = previous.map_or(1, |store| store.membership.nodes());
        let previous = previous.filter(|store| store.settings.has_same_keys(settings));
        let skew: Arc<AtomicI64> = previous.map(|store| store.skew.clone()).unwrap_or_default();
        let max_counters = written.max_counters.map_or(max_counters, |cap| cap.0);
        let prefix = written.prefix.as_ref().map_or(DEFAULT_PREFIX, |prefix| prefix.as_str());
        let names = Names::new(prefix, written.secret.as_ref().map_or("", |secret| secret.expose()));
        let directory = Arc::new(Directory::new(settings)?);
        let timeout = written.timeout.map_or(DEFAULT_TIMEOUT, |timeout| *timeout);
        let nodes = written.nodes.map_or(nodes, |written| nodes.max(written.0 as u64));
        let store = Arc::new(Self {
            settings: settings.clone(),
            mail_link: Link::new(directory.clone(), timeout),
            directory,
            timeout,
            clock: clock.clone(),
            copies: previous.map_or_else(
                || MemoryStore::new(max_counters, clock.shifted(skew.clone())),
                |store| store.copies.clone(),
            ),
            skew,
            health: Health::new(&settings.name),
            membership: Membership::new(prefix, &names, nodes),
            names,
            lanes: Lanes::default(),
            leases: Leases::default(),
            refusals: Refusals::default(),
            slots: Slots::default(),
            backlog: previous
                .map_or_else(|| Arc::new(Backlog::new(max_counters)), |store| store.backlog.clone()),
            outbox: previous.map(|store| store.outbox.clone()).unwrap_or_default(),
            roster: previous.map(|store| store.roster.clone()).unwrap_or_default(),
            counts: Counts::default(),
        });
        monitor::start(&store).map_err(|error| {
            Mistake(settings.place(), format!("cannot start the store's thread: {error}"))
        })?;
        Ok(store)
    }

    /// By the store's clock.
    fn now(&self) -> Micros {
        self.copies.clock().now()
    }

    /// The job with its readings.
    async fn ask(self: &Arc<Self>, job: Job) -> Reply {
        let reply = self.submit(job).ok_or(CallError::NotExecuted)?.await;
        let mut job = reply.unwrap_or(Err(CallError::UnknownOutcome))?;
        for step in job.steps.iter_mut().filter(|step| step.charge.effect == Effect::Credit) {
            step.charge.note_credit();
            self.forget_refusals();
        }
        if !matches!(job.mode, Mode::Refund(_)) {
            job.steps.iter().zip(job.spent()).for_each(|(step, spent)| self.update_copy(&step.charge, spent));
        }
        Ok(job)
    }

    /// Reads, resets or blocks one counter in the store itself.
    pub(crate) async fn visit(self: &Arc<Self>, item: &mut Item<'_>, visit: Visit) -> Option<()> {
        self.health.first_contact(self.timeout).await;
        let mode;
        (mode, item.charge.block) = match visit {
            Visit::Look => (Mode::Look, 0),
            Visit::Reset => (Mode::Reset, 0),
            Visit::Block(length) => (Mode::Block, length),
        };
        let job = Job { mode, steps: vec![item.step()?] };
        item.charge = self.ask(job).await.ok()?.steps[0].charge;
        if visit == Visit::Reset {
            self.backlog.discard(item.charge.key);
            self.copies.copy(&item.charge, 0, true);
        }
        if visit != Visit::Look {
            self.forget_refusals();
            self.leases.forget(item.charge.key);
        }
        Some(())
    }

    pub(crate) fn forget_refusals(&self) {
        self.refusals.forget_all();
    }

    /// Why this node should be sent no traffic. An outage is no reason, since limits then fall back.
    pub(crate) fn readiness(&self) -> Result<(), String> {
        if let Some(error) = self.health.get_configuration_error() {
            return Err(format!("the store `{}` has never accepted this node: {error}", self.settings.name));
        }
        match self.membership.agrees() {
            true => Ok(()),
            false => {
                Err(format!("other nodes of the store `{}` have a different `secret`", self.settings.name))
            }
        }
    }

    /// Gives back this node's leases and slots, sends its backlog, and stops being counted among the nodes.
    pub(crate) async fn close(self: &Arc<Self>) {
        let jobs =
            self.leases.close(|_| true).into_iter().chain(self.slots.close()).chain(self.membership.leave());
        futures_util::future::join_all(jobs.filter_map(|job| self.submit(job))).await;
        if self.health.is_up() {
            let link = self.create_write_back_link();
            self.write_back(&link).await.ok();
            // The store that replaces this one after a reload keeps the node's rank.
            if Arc::strong_count(&self.roster) == 1 {
                self.update_roster(&link, false).await.ok();
            }
        }
    }

    pub(crate) fn stats(&self) -> StoreStats {
        let Counts { calls, call_micros, asked, leased, remembered, fallen_back } = &self.counts;
        StoreStats {
            name: self.settings.name.clone(),
            is_up: self.health.is_up(),
            nodes: self.membership.nodes(),
            outages: self.health.outages(),
            calls: calls.load(Relaxed),
            call_time: Duration::from_micros(call_micros.load(Relaxed)),
            asked: asked.load(Relaxed),
            leased: leased.load(Relaxed),
            remembered: remembered.load(Relaxed),
            fallen_back: fallen_back.load(Relaxed),
        }
    }
}

impl std::fmt::Debug for SharedStore {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.stats().fmt(f)
    }
}
