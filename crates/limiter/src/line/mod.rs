//! Requests that wait their turn at a counter, first in, first out.

mod pace;

use std::collections::VecDeque;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Mutex, MutexGuard};
use tidegate_core::{Counter, Micros, Operation};
use tokio::sync::Notify;

pub(crate) use self::pace::Slot;
use self::pace::{Pace, left_at};
use crate::store::{Charge, Key, MemoryStore};

/// Every counter's line. Only the first in a line sleeps on the clock; the rest wait to be first.
#[derive(Debug)]
pub(crate) struct Lines {
    lines: Mutex<HashMap<Key, Line>>,
    store: Arc<MemoryStore>,
}

#[derive(Debug, Default)]
struct Line {
    waiters: VecDeque<Waiter>,
    pace: Pace,
}

#[derive(Debug)]
struct Waiter {
    slot: Slot,
    is_first: Arc<Notify>,
    /// A departure that is in no line is booked behind it. That one cannot move up, so nothing else may.
    is_fixed: bool,
}

/// A departure that the store has booked and can take back.
#[derive(Debug)]
pub(crate) struct Booking {
    pub(crate) operation: Operation,
    pub(crate) receipt: Counter,
}

/// Holds the lines still, so that a departure is booked and takes its place in one step.
pub(crate) struct Entrance<'a> {
    owner: &'a Arc<Lines>,
    lines: MutexGuard<'a, HashMap<Key, Line>>,
}

/// A place in a line. If it is dropped before its turn, its booking goes back and those behind it move up.
#[derive(Debug)]
pub(crate) struct Place {
    owner: Arc<Lines>,
    key: Key,
    is_first: Arc<Notify>,
    booking: Option<Booking>,
    /// Set once it has had its turn.
    left: Option<Micros>,
}

impl Lines {
    pub(crate) fn new(store: Arc<MemoryStore>) -> Arc<Self> {
        Arc::new(Self { lines: Mutex::default(), store })
    }

    pub(crate) fn enter<'a>(self: &'a Arc<Self>) -> Entrance<'a> {
        Entrance { owner: self, lines: self.lines.lock() }
    }

    pub(crate) fn waiting(&self) -> usize {
        self.lines.lock().values().map(|line| line.waiters.len()).sum()
    }
}

impl Entrance<'_> {
    pub(crate) fn has_line(&self, key: Key) -> bool {
        self.lines.contains_key(&key)
    }

    /// Notes a departure that its caller waits for elsewhere.
    pub(crate) fn book_behind(mut self, charges: &[Charge]) {
        for charge in charges.iter().filter(|charge| charge.operation.cost > 0) {
            let waiters = self.lines.get_mut(&charge.key).into_iter().flat_map(|line| &mut line.waiters);
            waiters.rev().take_while(|waiter| !waiter.is_fixed).for_each(|waiter| waiter.is_fixed = true);
        }
    }

    pub(crate) fn join(mut self, key: Key, slot: Slot, booking: Option<Booking>) -> Place {
        let is_first = Arc::new(Notify::new());
        let Line { waiters, pace } = self.lines.entry(key).or_default();
        // A shared store's answers can arrive out of order. One that was first sleeps on until its own time.
        let later =
            waiters.iter().rev().take_while(|waiter| booking.is_none() && waiter.slot.due > slot.due).count();
        waiters.insert(waiters.len() - later, Waiter { slot, is_first: is_first.clone(), is_fixed: false });
        pace.add(slot);
        Place { owner: self.owner.clone(), key, is_first, booking, left: None }
    }
}

impl Place {
    /// Waits until this place is first and due. Those behind it wait until it is dropped.
    pub(crate) async fn turn(&mut self) {
        let due = loop {
            let first = |Line { waiters, pace }: &Line| {
                waiters.front().filter(|waiter| self.is(waiter)).map(|waiter| pace.departure(waiter.slot))
            };
            let due = self.owner.lines.lock().get(&self.key).and_then(first);
            match due {
                Some(due) => break due,
                None => self.is_first.notified().await,
            }
        };
        let clock = self.owner.store.clock();
        clock.sleep_until(due).await;
        (self.booking, self.left) = (None, Some(left_at(due, clock.now())));
    }

    /// For a charge that is settled in another way.
    pub(crate) fn keep_booking(&mut self) {
        self.booking = None;
    }

    fn is(&self, waiter: &Waiter) -> bool {
        Arc::ptr_eq(&waiter.is_first, &self.is_first)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut lines = self.owner.lines.lock();
        let Some(Line { waiters, pace }) = lines.get_mut(&self.key) else { return };
        let Some(position) = waiters.iter().position(|waiter| self.is(waiter)) else { return };
        let Some(Waiter { slot, is_fixed, .. }) = waiters.remove(position) else { return };
        pace.remove(slot, self.left);

        // A departure that is already due has had its time, and nobody else can use it.
        let unused = !is_fixed && slot.due > self.owner.store.clock().now();
        if let Some(Booking { operation, receipt }) = self.booking.as_ref().filter(|_| unused) {
            self.owner.store.refund(self.key, operation, receipt);
            for Waiter { slot: behind, .. } in waiters.range_mut(position..) {
                behind.due = behind.due.saturating_sub(slot.length);
            }
        }
        match waiters.front() {
            None => drop(lines.remove(&self.key)),
            Some(first) if position == 0 => first.is_first.notify_one(),
            Some(_) => {}
        }
    }
}
