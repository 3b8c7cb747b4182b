//! Permits that a node has paid a shared counter for, and spends without asking.
//!
//! Paying first bounds the error. With a tolerance of T units, all nodes together hold at most T/2 permits:
//!
//! - Too many are admitted in some stretch of time only by permits bought before it: at most T/2.
//! - Too few are admitted by permits that lie unused on a node, at most T/2, and by what comes free in
//!   the store while nodes that found it empty leave it alone, which they do for the time that T/2 take.
//!
//! A request that finds no permit asks the store for itself, so a lease never caps a busy node.

use crate::{Counter, Gauge, Meter, Micros, Operation, Percent, Reading, Rule, SECOND, Window};

/// The longest that a node refuses on the strength of an old answer, so that a reset or refund soon shows.
pub const REFUSAL_MEMORY: Micros = SECOND / 2;

/// A store this far away is worth a lease from a key's first request.
const DISTANT: Micros = 5000;

/// How a rule is leased in a fleet as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseTerms {
    /// The most permits that one node holds or has asked for.
    most: u64,
    /// How long an emptied store is left to refill.
    pause: Micros,
    nodes: u64,
    round_trip: Micros,
}

impl LeaseTerms {
    /// `None` where the rule is simply exact: it is too small to lease, or it keeps a schedule.
    pub fn new(rule: &Rule, tolerance: Percent, nodes: u64, round_trip: Micros) -> Option<Self> {
        let half = tolerance.of(rule.size().min(rule.rate().count())) / 2;
        let (nodes, pause) = (nodes.max(1), rule.time_for(half).min(REFUSAL_MEMORY));
        (half / nodes >= 2 && !rule.holds_requests()).then_some(Self {
            most: half / nodes,
            pause,
            nodes,
            round_trip,
        })
    }

    /// The further away the store, the longer an unused lease is worth keeping.
    fn idle(&self) -> Micros {
        self.round_trip.saturating_mul(1000).clamp(2 * SECOND, 60 * SECOND)
    }
}

/// What a lease says of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Draw {
    /// It is paid for. The reading is an estimate.
    Granted(Reading),
    /// The store was empty a moment ago, and is not asked again for `wait`.
    Refused { reading: Reading, wait: Micros },
    /// Ask the store, and tell [`Lease::learn`] the answer.
    Ask,
}

/// One node's permits for one counter. All its times are the store's.
#[derive(Clone, Debug, Default)]
pub struct Lease {
    stock: u64,
    /// The stock to keep, which follows demand.
    target: u64,
    /// The purchases that the stock came from, oldest first: how much each got, and the counter that it left.
    bought: Vec<(u64, Counter)>,
    is_buying: bool,
    last_order: Micros,
    /// The store's last answer, with what it then charged.
    known: Option<Reading>,
    last_empty: Option<Micros>,
    refuse_until: Micros,
    next_order: Micros,
    idle_at: Micros,
}

impl Lease {
    pub fn stock(&self) -> u64 {
        self.stock
    }

    pub fn draw(&mut self, terms: &LeaseTerms, operation: &Operation, now: Micros) -> Draw {
        self.idle_at = now + terms.idle();
        let Some(reading) = self.known.map(|known| operation.later(&known, now)) else { return Draw::Ask };
        if operation.cost <= self.stock {
            let level = reading.level.saturating_sub(self.stock);
            self.stock -= operation.cost;
            Draw::Granted(Reading { level, fits: true, ..reading })
        } else if now < self.refuse_until {
            Draw::Refused { reading, wait: self.refuse_until - now }
        } else {
            Draw::Ask
        }
    }

    /// Takes back a grant whose request another limit refused.
    pub fn undo(&mut self, cost: u64) {
        self.stock += cost;
    }

    /// After a draw: how many permits to ask the store for in the background, taking fewer if fewer are there.
    /// Follow it with [`deliver`](Self::deliver).
    pub fn order(&mut self, terms: &LeaseTerms, operation: &Operation, now: Micros) -> Option<u64> {
        let is_refusing = now < self.refuse_until;
        let is_low = self.stock <= self.target / 2 || self.stock < operation.cost;
        if self.is_buying || !is_low || now < self.next_order || operation.cost > terms.most / 2 {
            return None;
        }
        let (target, room) = match self.known {
            // Most keys are seen once, and a nearby store serves them more cheaply without a lease.
            None if terms.round_trip < DISTANT => return None,
            None => (terms.most, u64::MAX),
            Some(known) => {
                let is_busy = now < self.last_order + terms.idle() / 4;
                let target = if is_busy { self.target.saturating_mul(4) } else { self.target / 2 };
                (
                    target.max(4 * operation.cost).min(terms.most),
                    operation.room(&operation.later(&known, now)),
                )
            }
        };
        // Leases shrink as the remainder falls, so that the last permits go where they are asked for.
        // Once a refilling counter has run out, whatever has come free since is wanted at once.
        let is_saturated = refills_steadily(operation) && self.last_empty.is_some_and(|at| now < at + SECOND);
        let wanted = target.saturating_sub(self.stock).min(if is_saturated {
            u64::MAX
        } else {
            room / (2 * terms.nodes)
        });
        if wanted < 2 && !is_refusing {
            return None;
        }
        (self.target, self.last_order, self.is_buying) = (target, now, true);
        Some(wanted.max(1))
    }

    /// The store's answer to an order, whose `operation` has the amount as its cost. `None` if there was none.
    pub fn deliver(&mut self, terms: &LeaseTerms, operation: &Operation, reading: Option<&Reading>) {
        self.is_buying = false;
        let Some(reading) = reading else { return };
        let taken = operation.cost.min(operation.room(reading));
        if taken > 0 {
            self.forget_spent();
            self.stock += taken;
            self.bought.push((taken, Operation { cost: taken, ..*operation }.receipt(reading)));
        }
        // Nobody is told of this answer, so an empty one must not put off a client that waits as it was told.
        self.note(terms, operation, reading, taken, taken > 0);
    }

    /// The store's answer to a request that asked for itself, and the units that it then charged. Returns how
    /// long the lease now refuses, which is the least wait to tell the request if the store refused it.
    pub fn learn(
        &mut self,
        terms: &LeaseTerms,
        operation: &Operation,
        reading: &Reading,
        spent: u64,
    ) -> Micros {
        self.note(terms, operation, reading, spent, spent > 0 || reading.now >= self.refuse_until);
        self.refuse_until.saturating_sub(reading.now)
    }

    fn note(
        &mut self,
        terms: &LeaseTerms,
        operation: &Operation,
        reading: &Reading,
        spent: u64,
        may_pause: bool,
    ) {
        if self.known.is_some_and(|known| known.now > reading.now) {
            return;
        }
        let after = Reading { level: reading.level + spent, ..*reading };
        self.known = Some(after);
        if operation.room(&after) > 0 {
            (self.refuse_until, self.next_order) = (0, 0);
            return;
        }
        self.last_empty = Some(after.now);
        // A hold's reading does not say when its next unit comes free, so there is no wait to tell a client.
        let mut wait = 0;
        if matches!(operation.gauge, Gauge::Meter(_)) {
            let pause = if may_pause && refills_steadily(operation) { terms.pause } else { 0 };
            wait = Operation { cost: 1, ..*operation }.time_to_fit(&after).max(pause).min(REFUSAL_MEMORY);
            self.refuse_until = self.refuse_until.max(after.now + wait);
        }
        self.next_order = after.now + wait.max(terms.pause) / 2;
    }

    pub fn is_idle(&self, now: Micros) -> bool {
        now >= self.idle_at && !self.is_buying
    }

    /// The amounts and receipts with which to refund what is unused.
    pub fn close(mut self) -> Vec<(u64, Counter)> {
        self.forget_spent();
        self.bought
    }

    /// The oldest permits are the ones that were spent.
    fn forget_spent(&mut self) {
        let mut unspent = self.stock;
        for (amount, _) in self.bought.iter_mut().rev() {
            *amount = unspent.min(*amount);
            unspent -= *amount;
        }
        self.bought.retain(|(amount, _)| *amount > 0);
    }
}

fn refills_steadily(operation: &Operation) -> bool {
    matches!(
        operation.gauge,
        Gauge::Hold(_) | Gauge::Meter(Meter::Drain(_) | Meter::Lapse(Window::Carrying(_)))
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Algorithm;

    const NOW: Micros = 100 * SECOND;

    /// A limit of 2,000 a second with nothing left, where half the tolerance takes 25 ms to come free.
    fn emptied(algorithm: Algorithm) -> (LeaseTerms, Operation, Reading) {
        let rule = Rule::new("2000/s".parse().unwrap(), algorithm).unwrap();
        let terms = LeaseTerms::new(&rule, "5%".parse().unwrap(), 3, 100).unwrap();
        (terms, rule.plan(1, None), Reading { now: NOW, level: 2000, extra: 0, until: NOW, fits: false })
    }

    #[test]
    fn an_emptied_store_is_left_alone_for_just_as_long_as_clients_are_told() {
        let ((terms, one, empty), mut lease) = (emptied(Algorithm::TOKEN_BUCKET), Lease::default());
        assert_eq!(lease.learn(&terms, &one, &empty, 0), 25_000);
        assert_eq!(lease.learn(&terms, &one, &Reading { now: NOW + 100, ..empty }, 0), 24_900);
        lease.deliver(&terms, &one, Some(&Reading { now: NOW + 15_000, ..empty }));
        assert!(matches!(lease.draw(&terms, &one, NOW + 24_999), Draw::Refused { wait: 1, .. }));
        assert_eq!(lease.draw(&terms, &one, NOW + 25_000), Draw::Ask);
    }

    #[test]
    fn a_full_log_is_not_asked_for_permits_at_every_request() {
        let ((terms, one, empty), mut lease) = (emptied(Algorithm::SlidingLog), Lease::default());
        lease.learn(&terms, &one, &empty, 0);
        assert_eq!(lease.order(&terms, &one, NOW + 12_499), None);
        assert!(lease.order(&terms, &one, NOW + 12_500).is_some());
    }
}
