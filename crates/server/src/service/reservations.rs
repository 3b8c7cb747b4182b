//! Checks whose cost is yet to be settled, or whose slot is yet to be released.

mod table;

use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(super) use self::table::Owner;
use self::table::Table;
use super::check::Relay;
use crate::access::Ticket;

/// The capacity for open reservations, and separately for settled ones.
const MOST: usize = 200_000;
/// For how long after its expiry a settled one is still known to be so.
const REMEMBERED_MS: u64 = 600_000;
const SWEEP_PERIOD: Duration = Duration::from_millis(50);

/// This node's. One that expires is dropped, which leaves its estimate charged and frees its slots.
#[derive(Debug)]
pub(crate) struct Reservations {
    /// It is in each id, and is the number of this node's mailbox.
    pub(super) node: u32,
    pub(super) relay: Relay,
    started: Instant,
    book: Mutex<Book>,
}

#[derive(Debug, Default)]
struct Book {
    open: Table<Entry>,
    /// So that a call can be repeated.
    settled: Table<()>,
}

/// A second call waits for the first, so that it too is answered with the outcome.
pub(super) type Entry = Arc<tokio::sync::Mutex<Ticket>>;

/// Ordered by expiry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Id {
    expires_ms: u64,
    pub(super) node: u32,
    secret: u64,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Missing {
    #[error("This reservation has expired, so its estimate stays charged.")]
    Expired,
    #[error(
        "This node made no such reservation. Without a shared store, settle with the node that answered the check."
    )]
    Unknown,
}

impl Reservations {
    /// Call it on a runtime that lasts.
    pub(crate) fn new() -> Arc<Self> {
        let reservations = Arc::new(Self {
            node: fastrand::u32(..),
            relay: Relay::default(),
            started: Instant::now(),
            book: Mutex::default(),
        });
        tokio::spawn(sweep(Arc::downgrade(&reservations)));
        reservations
    }

    fn now_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }

    pub(super) fn keep(&self, ticket: Ticket, owner: Owner, lifetime: Duration) -> Id {
        let (now_ms, entry) = (self.now_ms(), Arc::new(ticket.into()));
        let id = Id {
            expires_ms: now_ms + lifetime.as_millis() as u64,
            node: self.node,
            secret: fastrand::u64(..),
        };
        let mut book = self.book.lock();
        book.open.insert(id, owner, entry, now_ms);
        let evicted = book.open.evict_above(MOST);
        drop((book, evicted));
        id
    }

    /// `None` if it is settled already.
    pub(super) fn find(&self, id: Id) -> Result<Option<(Owner, Entry)>, Missing> {
        let book = self.book.lock();
        match book.open.get(id) {
            _ if id.node != self.node => Err(Missing::Unknown),
            Some((owner, entry)) if id.expires_ms > self.now_ms() => Ok(Some((*owner, Arc::clone(entry)))),
            _ if book.settled.get(id).is_some() => Ok(None),
            _ => Err(Missing::Expired),
        }
    }

    /// Whether it knows of none, open or settled.
    pub(super) fn is_empty(&self) -> bool {
        let book = self.book.lock();
        book.open.is_empty() && book.settled.is_empty()
    }

    /// Once it is settled.
    pub(super) fn close(&self, id: Id, owner: Owner) {
        let (now_ms, mut book) = (self.now_ms(), self.book.lock());
        book.open.remove(id);
        book.settled.insert(id, owner, (), now_ms);
        book.settled.evict_above(MOST);
    }

    /// Takes the lock for one reservation at a time, so that a mass expiry does not stall other calls.
    fn remove_expired(&self) {
        let now_ms = self.now_ms();
        let pop_open = || self.book.lock().open.pop_expired(now_ms);
        let pop_settled = || self.book.lock().settled.pop_expired(now_ms.checked_sub(REMEMBERED_MS)?);
        std::iter::from_fn(pop_open).for_each(drop);
        std::iter::from_fn(pop_settled).for_each(drop);
    }

    /// Gives back every slot, before the node stops.
    pub(crate) fn clear(&self) {
        let all = std::mem::take(&mut *self.book.lock());
        drop(all);
    }
}

async fn sweep(reservations: Weak<Reservations>) {
    while reservations.upgrade().inspect(|reservations| reservations.remove_expired()).is_some() {
        tokio::time::sleep(SWEEP_PERIOD).await;
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:08x}-{:x}-{:016x}", self.node, self.expires_ms, self.secret)
    }
}

impl FromStr for Id {
    type Err = Missing;

    fn from_str(text: &str) -> Result<Self, Missing> {
        let mut parts = text.splitn(3, '-').map(|part| u64::from_str_radix(part, 16).ok());
        let mut next = || parts.next().flatten().ok_or(Missing::Unknown);
        Ok(Self {
            node: next()?.try_into().map_err(|_| Missing::Unknown)?,
            expires_ms: next()?,
            secret: next()?,
        })
    }
}
