//! A turnstile that threads share, and at which tasks wait.

use std::future::poll_fn;
use std::hash::{BuildHasher, RandomState};
use std::pin::{Pin, pin};
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_core::surge::{Arrival, QueueTerms, Slot, Ticket, Turnstile};
use tidegate_core::{Micros, micros};
use tokio::sync::oneshot;

use super::lanes::{Lane, Lanes};
use super::{Claimant, Concurrency, Occupancy, Outcome, Shed, Unavailable};
use crate::Clock;

type Turn = Result<Slot, Unavailable>;

/// Bounds on the requests that wait for a [`Gate`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Queue {
    /// The default is 10,000, or four times the limit if that is more.
    pub size: Option<usize>,
    /// The default is 2 seconds, or up to 30 if responses are slow enough to need it. An adaptive limit extends
    /// the default until overload is proven.
    pub wait: Option<Duration>,
}

/// A limit on the requests in flight, with a queue that is fair between clients. Clones share it.
///
/// While there is room, a request allocates nothing and takes one short lock to enter and one to leave. With no
/// limit it takes no lock, and is only counted.
#[derive(Clone, Debug)]
pub struct Gate(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    clock: Clock,
    turnstile: Mutex<Turnstile<oneshot::Sender<Turn>>>,
    lanes: Lanes<Weak<Self>>,
}

impl Default for Gate {
    fn default() -> Self {
        Self::new(Concurrency::Unlimited, Queue::default())
    }
}

#[derive(Debug)]
pub enum Entry {
    Admitted(Permit),
    Queued(Place),
    Refused(Unavailable),
}

impl Gate {
    pub fn new(concurrency: Concurrency, queue: Queue) -> Self {
        Self::with_clock(concurrency, queue, Clock::default())
    }

    pub fn with_clock(concurrency: Concurrency, queue: Queue, clock: impl Into<Clock>) -> Self {
        let gate = Self(Arc::new_cyclic(|shared| Shared {
            clock: clock.into(),
            turnstile: Mutex::default(),
            lanes: Lanes::new(shared),
        }));
        gate.configure(concurrency, queue);
        gate
    }

    /// Requests in flight still count, those that wait keep their places, and what has been learnt is kept.
    pub fn configure(&self, concurrency: Concurrency, queue: Queue) {
        let terms = QueueTerms { size: queue.size, wait: queue.wait.map(micros) };
        self.change(|turnstile, now| {
            self.0.lanes.set_open(concurrency == Concurrency::Unlimited);
            turnstile.set_untracked(self.0.lanes.in_flight());
            turnstile.configure(now, concurrency, terms);
        });
    }

    pub fn occupancy(&self) -> Occupancy {
        self.recount()
    }

    /// Waits for a turn. Dropping the future gives up its place.
    pub async fn acquire(&self, claimant: Claimant) -> Result<Permit, Unavailable> {
        match self.enter(claimant) {
            Entry::Admitted(permit) => Ok(permit),
            Entry::Queued(place) => place.turn().await,
            Entry::Refused(unavailable) => Err(unavailable),
        }
    }

    /// The part of [`acquire`](Self::acquire) that does not wait.
    pub fn enter(&self, claimant: Claimant) -> Entry {
        if let Some(lane) = self.0.lanes.enter() {
            return Entry::Admitted(Permit(Hold::Lane(lane)));
        }
        let mut receiver = None;
        let waiter = || {
            let (tell, hear) = oneshot::channel();
            receiver = Some(hear);
            tell
        };
        let arrival = self.change(|turnstile, now| match turnstile.arrive(now, claimant, waiter) {
            Arrival::Admitted(slot) => Ok(Ok(slot)),
            Arrival::Shed(reason) => Ok(Err(refusal(turnstile, reason))),
            Arrival::Queued { ticket, ask_at } => Err((ticket, ask_at)),
        });
        match arrival {
            Ok(Ok(slot)) => Entry::Admitted(Permit(Hold::Slot(self.clone(), Some(slot)))),
            Ok(Err(unavailable)) => Entry::Refused(unavailable),
            Err((ticket, ask_at)) => {
                let turn = receiver.expect("a queued request has a waiter");
                Entry::Queued(Place { gate: self.clone(), ticket: Some(ticket), ask_at, turn })
            }
        }
    }

    /// Tells the turnstile of the requests that have passed it by.
    fn recount(&self) -> Occupancy {
        self.change(|turnstile, _| {
            turnstile.set_untracked(self.0.lanes.in_flight());
            turnstile.occupancy()
        })
    }

    /// Makes a change, and tells the waiting requests that it decides.
    fn change<R>(&self, change: impl FnOnce(&mut Turnstile<oneshot::Sender<Turn>>, Micros) -> R) -> R {
        let now = self.0.clock.now();
        let mut turnstile = self.0.turnstile.lock();
        let result = change(&mut turnstile, now);
        while let Some((waiter, turn)) = turnstile.next_turn(now) {
            if let Err(Ok(unwanted)) = waiter.send(turn.map_err(|reason| refusal(&turnstile, reason))) {
                turnstile.release(now, unwanted);
            }
        }
        result
    }
}

fn refusal<T>(turnstile: &Turnstile<T>, reason: Shed) -> Unavailable {
    let jitter = RandomState::new().hash_one(()) as f64 / u64::MAX as f64;
    Unavailable::Shed(reason, Duration::from_micros(turnstile.retry_after(jitter)))
}

/// A place in the queue, which is given up when this is dropped.
#[derive(Debug)]
pub struct Place {
    gate: Gate,
    /// Until its fate has been heard.
    ticket: Option<Ticket>,
    ask_at: Micros,
    turn: oneshot::Receiver<Turn>,
}

impl Place {
    /// How long the request may wait before it is shed, unless an adaptive limit extends that.
    pub fn max_wait(&self) -> Duration {
        Duration::from_micros(self.ticket.as_ref().map_or(0, Ticket::max_wait))
    }

    pub async fn turn(mut self) -> Result<Permit, Unavailable> {
        let gate = self.gate.clone();
        let mut timer = pin!(gate.0.clock.sleep_until(self.ask_at));
        let mut asking = self.ticket;
        let turn = poll_fn(|context| {
            if let turn @ Poll::Ready(_) = Pin::new(&mut self.turn).poll(context) {
                return turn;
            }
            while let Some(ticket) = asking.filter(|_| timer.as_mut().poll(context).is_ready()) {
                // The answer comes by the channel, which wakes this task.
                match gate.change(|turnstile, now| turnstile.ask(now, ticket)) {
                    Some(ask_at) => timer.set(gate.0.clock.sleep_until(ask_at)),
                    None => asking = None,
                }
            }
            Poll::Pending
        });
        let turn = turn.await.expect("the gate answers every request that is still waiting");
        self.ticket = None;
        turn.map(|slot| Permit(Hold::Slot(gate.clone(), Some(slot))))
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let Some(ticket) = self.ticket else { return };
        // Turns are sent under the lock, so it is either still waiting or has its answer.
        self.gate.change(|turnstile, now| {
            if turnstile.leave(ticket).is_none()
                && let Ok(Ok(slot)) = self.turn.try_recv()
            {
                turnstile.release(now, slot);
            }
        });
    }
}

/// A slot, which is free again when this is dropped. Keep it to the end of the response.
#[derive(Debug)]
pub struct Permit(Hold);

#[derive(Debug)]
enum Hold {
    Lane(Arc<Lane<Weak<Shared>>>),
    Slot(Gate, Option<Slot>),
}

impl Permit {
    /// Says that the response has begun, or never will. An adaptive limit learns from this.
    pub fn answer(&mut self, outcome: Outcome) {
        if let Hold::Slot(gate, Some(slot)) = &mut self.0
            && slot.awaits_answer()
        {
            gate.change(|turnstile, now| turnstile.answer(now, slot, outcome));
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        match &mut self.0 {
            Hold::Lane(lane) => {
                if let Some(shared) = lane.leave().and_then(Weak::upgrade) {
                    Gate(shared).recount();
                }
            }
            Hold::Slot(gate, slot) => {
                if let Some(slot) = slot.take() {
                    gate.change(|turnstile, now| turnstile.release(now, slot));
                }
            }
        }
    }
}
