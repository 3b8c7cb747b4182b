//! An upstream's slots, and the queue for them.

use super::adaptive::{Adaptive, Dispatch};
use super::load::Load;
use super::queue::{Charge, FairQueue, Position};
use super::{Claimant, Concurrency, MILLISECOND, Outcome, QueueTerms, Shed};
use crate::{Micros, SECOND};

const DEFAULT_SIZE: usize = 10_000;
/// The bounds of the default wait.
const SHORTEST_WAIT: Micros = 2 * SECOND;
const LONGEST_WAIT: Micros = 30 * SECOND;
const LONGEST_BURST: Micros = 45 * SECOND;
/// The wait, unless one was chosen, while overload is in doubt.
const DOUBTFUL_WAIT: Micros = 120 * SECOND;
/// How many requests the mean time in a slot is taken over.
const MEAN_OF: u64 = 256;
/// The same for the slow requests, which may be few.
const SLOW_OF: u64 = 4096;

/// The right to be in flight. It must go back through [`Turnstile::release`].
#[derive(Debug)]
#[must_use]
pub struct Slot {
    since: Micros,
    charge: Option<Charge>,
    is_answered: bool,
    dispatch: Dispatch,
}

impl Slot {
    /// Whether [`Turnstile::answer`] has anything to do. Only an adaptive limit needs to be told.
    pub fn awaits_answer(&self) -> bool {
        !self.is_answered
    }
}

/// Names a waiting request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    position: Position,
    since: Micros,
    deadline: Micros,
}

impl Ticket {
    /// How long the request may wait before it is shed, unless an adaptive limit extends that.
    pub fn max_wait(&self) -> Micros {
        self.deadline - self.since
    }
}

#[derive(Debug)]
pub enum Arrival {
    Admitted(Slot),
    /// If its turn has not come by `ask_at`, call [`Turnstile::ask`].
    Queued {
        ticket: Ticket,
        ask_at: Micros,
    },
    Shed(Shed),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Occupancy {
    pub limit: Option<usize>,
    pub in_flight: usize,
    pub queued: usize,
    /// So far, in the order of [`Shed::ALL`].
    pub shed: [u64; Shed::ALL.len()],
}

/// `T` is the means to tell a waiting request its fate. After any other call, drain [`next_turn`](Self::next_turn).
#[derive(Debug)]
pub struct Turnstile<T> {
    /// The fixed limit, or an adaptive one's ceiling.
    ceiling: Option<usize>,
    adaptive: Option<Adaptive>,
    terms: QueueTerms,
    in_flight: usize,
    /// Those in flight that have no slot.
    untracked: usize,
    unanswered: usize,
    queue: FairQueue<T>,
    /// Requests that have left the queue out of turn, and are yet to be told.
    decided: Vec<(T, Result<Slot, Shed>)>,
    last_queued: Micros,
    mean_cost: f64,
    /// The long-run means of the cost and of its square.
    moments: (f64, f64),
    costs_seen: u64,
    last_cost: Micros,
    shed: [u64; Shed::ALL.len()],
}

impl<T> Default for Turnstile<T> {
    fn default() -> Self {
        Self {
            ceiling: None,
            adaptive: None,
            terms: QueueTerms::default(),
            in_flight: 0,
            untracked: 0,
            unanswered: 0,
            queue: FairQueue::new(),
            decided: Vec::new(),
            last_queued: 0,
            mean_cost: 0.0,
            moments: (0.0, 0.0),
            costs_seen: 0,
            last_cost: 0,
            shed: Default::default(),
        }
    }
}

impl<T> Turnstile<T> {
    /// Requests in flight still count, those that wait keep their places, and what has been learnt is kept.
    pub fn configure(&mut self, now: Micros, concurrency: Concurrency, terms: QueueTerms) {
        self.terms = terms;
        (self.ceiling, self.adaptive) = match concurrency {
            Concurrency::Unlimited => (None, None),
            Concurrency::Fixed(limit) => (Some(limit), None),
            Concurrency::Adaptive(bounds) => {
                let mut adaptive = self.adaptive.take().unwrap_or_else(|| Adaptive::new(bounds, now));
                adaptive.bounds = bounds;
                (Some(bounds.max), Some(adaptive))
            }
        };
    }

    /// Says how many requests are in flight without a slot, because they passed by while there was no limit.
    pub fn set_untracked(&mut self, count: usize) {
        self.untracked = count;
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy {
            limit: self.limit(),
            in_flight: self.in_flight + self.untracked,
            queued: self.queue.len(),
            shed: self.shed,
        }
    }

    /// `waiter` is called only if the request is queued.
    pub fn arrive(&mut self, now: Micros, claimant: Claimant, waiter: impl FnOnce() -> T) -> Arrival {
        self.advance(now, Adaptive::note_arrival);
        if (self.queue.len() == 0 && self.has_room(0)) || self.acquire_exemption(now, Some(claimant.client)) {
            return Arrival::Admitted(self.admit(now, None));
        }
        let (limit, wait) = (self.limit().unwrap_or(usize::MAX).max(1), self.wait());
        let is_full = self.queue.len() >= self.size();
        let is_hopeless = (!self.is_under_ceiling(0)
            || self.adaptive.as_ref().is_none_or(Adaptive::can_predict))
            && self.queue.ahead_of(claimant) as f64 * self.mean_cost / limit as f64 > wait as f64;
        if (is_full || is_hopeless) && !self.has_room(self.queue.len()) && !self.give_way(now) {
            if is_hopeless {
                return Arrival::Shed(self.count(Shed::WaitTooLong));
            }
            let Some(displaced) = self.queue.displace_for(claimant) else {
                return Arrival::Shed(self.count(Shed::QueueFull));
            };
            self.count(Shed::Displaced);
            self.decided.push((displaced, Err(Shed::Displaced)));
        }
        if self.queue.len() == 0 && now.saturating_sub(self.last_queued) > wait {
            self.queue.forgive_debts();
        }
        self.last_queued = now;
        let position = self.queue.push(now, claimant, waiter(), self.cost());
        let ticket = Ticket { position, since: now, deadline: now.saturating_add(wait) };
        Arrival::Queued { ticket, ask_at: ticket.deadline.min(self.next_ask(now)) }
    }

    /// A waiting request whose fate is decided.
    pub fn next_turn(&mut self, now: Micros) -> Option<(T, Result<Slot, Shed>)> {
        if let Some(decided) = self.decided.pop() {
            return Some(decided);
        }
        if self.queue.len() == 0 {
            return None;
        }
        let kept = self.queue.kept(now);
        if !self.has_room(kept) {
            return None;
        }
        self.advance(now, |_, _| ());
        let (waiter, charge) = self.queue.pop(self.cost())?;
        Some((waiter, Ok(self.admit(now, Some(charge)))))
    }

    /// Lets time pass for a waiting request. Returns when to ask again, unless its fate is decided.
    pub fn ask(&mut self, now: Micros, ticket: Ticket) -> Option<Micros> {
        self.advance(now, |_, _| ());
        let is_in_doubt = now >= ticket.deadline
            && self.queue.contains(ticket.position)
            && self.adaptive.as_mut().is_some_and(Adaptive::note_overdue);
        let may_stay = is_in_doubt && self.terms.wait.is_none() && self.is_under_ceiling(0);
        let deadline = if may_stay { ticket.since + DOUBTFUL_WAIT } else { ticket.deadline };
        let is_exempt = self.queue.contains(ticket.position) && self.acquire_exemption(now, None);
        if now < deadline && !is_exempt {
            let ask_at = deadline.min(if may_stay { now + SECOND / 2 } else { self.next_ask(now) });
            return self.queue.contains(ticket.position).then_some(ask_at);
        }
        let waiter = self.queue.remove(ticket.position)?;
        let is_exception = self.is_under_ceiling(0)
            && self.adaptive.as_mut().is_some_and(|adaptive| adaptive.make_exception(self.unanswered));
        let turn = if is_exempt || self.has_room(0) || is_exception || self.give_way(now) {
            Ok(self.admit(now, None))
        } else {
            Err(self.count(Shed::TimedOut))
        };
        self.decided.push((waiter, turn));
        None
    }

    /// For a request whose client has gone. Returns its waiter if it was still waiting.
    pub fn leave(&mut self, ticket: Ticket) -> Option<T> {
        self.queue.remove(ticket.position)
    }

    /// The response has begun, or never will. Only the first call for a slot counts.
    pub fn answer(&mut self, now: Micros, slot: &mut Slot, outcome: Outcome) {
        if std::mem::replace(&mut slot.is_answered, true) {
            return;
        }
        let mut has_found_baseline = false;
        self.advance(now, |adaptive, load| {
            let was_descending = adaptive.is_descending();
            let load = Load { unanswered: load.unanswered - 1, ..load };
            adaptive.note(load, slot.dispatch, now.saturating_sub(slot.since), outcome);
            has_found_baseline = was_descending && adaptive.is_holding();
        });
        self.unanswered -= 1;
        if has_found_baseline {
            // The times seen so far had a backlog in them.
            self.costs_seen = 0;
        }
        if self.adaptive.is_some() {
            self.settle(now, slot);
        }
    }

    /// A slot that was never answered counts as abandoned.
    pub fn release(&mut self, now: Micros, mut slot: Slot) {
        self.answer(now, &mut slot, Outcome::Abandoned);
        self.in_flight -= 1;
        if self.adaptive.is_none() || slot.charge.is_some() {
            self.settle(now, &mut slot);
        }
    }

    /// When it is worth trying again. `jitter`, from 0 to 1, keeps those who were shed together from returning together.
    pub fn retry_after(&self, jitter: f64) -> Micros {
        let backlog = self.queue.len() as f64 * self.mean_cost / self.limit().unwrap_or(1).max(1) as f64;
        let base = (backlog as Micros).min(self.wait()).clamp(SECOND, 30 * SECOND);
        (base as f64 * (0.5 + 2.5 * jitter)) as Micros
    }

    fn limit(&self) -> Option<usize> {
        self.adaptive.as_ref().map(Adaptive::limit).or(self.ceiling)
    }

    fn is_under_ceiling(&self, with_more: usize) -> bool {
        self.ceiling.is_none_or(|ceiling| self.in_flight + self.untracked + with_more < ceiling)
    }

    fn has_room(&self, with_more: usize) -> bool {
        self.is_under_ceiling(with_more)
            && self.adaptive.as_ref().is_none_or(|adaptive| self.unanswered + with_more < adaptive.limit())
    }

    /// The waiting requests are the only timers. The more there are, the less often each is needed.
    fn next_ask(&self, now: Micros) -> Micros {
        now + (100 + 2 * self.queue.len() as Micros) * MILLISECOND
    }

    fn wait(&self) -> Micros {
        self.terms.wait.unwrap_or_else(|| self.usual_burst().clamp(SHORTEST_WAIT, LONGEST_WAIT))
    }

    /// A backlog that bursts seldom exceed while the upstream has capacity to spare.
    fn usual_burst(&self) -> Micros {
        // The mean weighted by time, which is about what the slow routes take.
        let slow = self.moments.1 / self.moments.0.max(1.0);
        (16.0 * self.mean_cost).max(6.0 * slow) as Micros
    }

    fn size(&self) -> usize {
        // A limit that may be too low says nothing of how many the upstream could take.
        let is_known = self.adaptive.as_ref().is_none_or(Adaptive::can_predict);
        let limit = if is_known { self.limit() } else { self.ceiling };
        self.terms.size.unwrap_or(limit.unwrap_or(0).saturating_mul(4).max(DEFAULT_SIZE))
    }

    fn cost(&self) -> Micros {
        (self.mean_cost as Micros).max(1)
    }

    /// Brings an adaptive limit up to date, and then tells it what has happened.
    fn advance(&mut self, now: Micros, tell: impl FnOnce(&mut Adaptive, Load)) {
        if self.adaptive.is_none() {
            return;
        }
        let load = Load {
            now,
            unanswered: self.unanswered,
            queued: self.queue.len(),
            queue_size: self.terms.size.unwrap_or(DEFAULT_SIZE),
            queue_wait: self.wait(),
            has_chosen_bounds: self.terms != QueueTerms::default(),
            longest_burst: self
                .terms
                .wait
                .unwrap_or((3 * self.usual_burst()).clamp(SHORTEST_WAIT, LONGEST_BURST)),
        };
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.advance(load);
            tell(adaptive, load);
        }
    }

    /// Whether everything that waits, and one more, can be let in instead of shedding.
    fn give_way(&mut self, now: Micros) -> bool {
        let mut has_given_way = false;
        if self.is_under_ceiling(self.queue.len()) {
            self.advance(now, |adaptive, load| has_given_way = adaptive.give_way(load));
        }
        has_given_way
    }

    fn acquire_exemption(&mut self, now: Micros, client: Option<u64>) -> bool {
        self.is_under_ceiling(0)
            && self.adaptive.as_mut().is_some_and(|adaptive| adaptive.acquire_exemption(now, client))
    }

    fn admit(&mut self, now: Micros, charge: Option<Charge>) -> Slot {
        let dispatch = self.adaptive.as_mut().map(|adaptive| adaptive.record_dispatch(self.unanswered));
        self.in_flight += 1;
        self.unanswered += usize::from(self.adaptive.is_some());
        Slot {
            since: now,
            charge,
            is_answered: self.adaptive.is_none(),
            dispatch: dispatch.unwrap_or_default(),
        }
    }

    fn settle(&mut self, now: Micros, slot: &mut Slot) {
        let cost = now.saturating_sub(slot.since);
        if !self.adaptive.as_ref().is_some_and(|adaptive| adaptive.met_backlog(slot.since)) {
            self.costs_seen += 1;
            // One long stream must not make every wait look hopeless.
            let counted = cost.min(self.terms.wait.unwrap_or(2 * SECOND).saturating_mul(4)) as f64;
            let [recent, long] = [MEAN_OF, SLOW_OF].map(|span| 1.0 / self.costs_seen.min(span) as f64);
            // When requests are few and slow, each says more.
            let gap = now.saturating_sub(self.last_cost) as f64;
            let recent = recent.max((gap.min(counted) / (8 * SECOND) as f64).min(0.25));
            self.last_cost = now;
            self.mean_cost += (counted - self.mean_cost) * recent;
            self.moments.0 += (counted - self.moments.0) * long;
            self.moments.1 += (counted * counted - self.moments.1) * long;
        }
        if let Some(charge) = slot.charge.take() {
            // The small backlog that an adaptive limit keeps in the upstream falls unevenly, and is nobody's doing.
            let is_ordinary =
                self.adaptive.is_some() && (0.65..1.5).contains(&(cost as f64 / self.mean_cost));
            self.queue.settle(now, charge, if is_ordinary { self.cost() } else { cost }, self.cost());
        }
    }

    fn count(&mut self, reason: Shed) -> Shed {
        self.shed[reason as usize] += 1;
        if let Some(adaptive) = &mut self.adaptive {
            adaptive.note_shed();
        }
        reason
    }
}
