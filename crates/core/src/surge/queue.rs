//! A queue that shares an upstream's time between priorities, and within each between clients.
//!
//! A priority's weight is its number times its waiting clients, but it counts no more clients than any higher one
//! has. So a client never gets less than one of lower priority, and no crowd of those can dilute its share.
//!
//! A client with few connections has nothing waiting just when its own slots come free, and would lose them to one
//! that always has. So a slot is kept for a moment if its client is owed the next turn and usually comes straight back.

use std::collections::{BTreeMap, VecDeque};

use super::class::Class;
use super::{Claimant, MILLISECOND};
use crate::{Micros, SECOND};

/// The most that one request is charged to its client.
const LONGEST_CHARGE: Micros = 60 * SECOND;
/// The same for its priority, in mean requests, so that one long stream does not hold up a whole plan.
const LONGEST_SHARED_CHARGE: u64 = 100;
/// How many mean requests a priority that has been using less than its share starts ahead.
const HEAD_START: f64 = 4.0;
/// A slot is kept for this part of a mean request, up to the longest time, and no more than so many are.
const KEPT_PART: u64 = 5;
const LONGEST_KEPT: Micros = 25 * MILLISECOND;
const MOST_KEPT: usize = 256;

/// Names a waiting request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    claimant: Claimant,
    number: u64,
}

/// What a turn was charged in advance.
#[derive(Clone, Copy, Debug)]
pub(super) struct Charge {
    claimant: Claimant,
    estimate: Micros,
    shared_estimate: Micros,
    weight: f64,
}

#[derive(Debug)]
pub(super) struct FairQueue<T> {
    /// Each priority's weighted use of the upstream, and its requests.
    classes: BTreeMap<u32, (f64, Class<T>)>,
    /// The use of the priority that had the last turn.
    floor: f64,
    len: usize,
    issued: u64,
    /// The slots that are being kept: for whom, and until when.
    kept: VecDeque<(Claimant, Micros)>,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self { classes: BTreeMap::new(), floor: 0.0, len: 0, issued: 0, kept: VecDeque::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The priorities that have requests waiting, or are `joining`, from the highest, with their weights.
    fn weights(&self, joining: Option<u32>) -> impl Iterator<Item = (u32, f64)> {
        let waiting = self
            .classes
            .iter()
            .rev()
            .filter(move |(priority, (_, class))| class.len() > 0 || Some(**priority) == joining);
        waiting.scan(usize::MAX, |clients, (&priority, (_, class))| {
            *clients = class.waiting_clients().clamp(1, *clients);
            Some((priority, f64::from(priority).max(0.5) * *clients as f64))
        })
    }

    /// About how many turns would come before one more request of `claimant`'s.
    pub(super) fn ahead_of(&self, Claimant { client, priority }: Claimant) -> usize {
        let Some((_, class)) = self.classes.get(&priority) else { return 0 };
        let own = class.ahead_of(client) as f64;
        let weights = || self.weights(Some(priority));
        let own_weight = weights().find(|(other, _)| *other == priority).map_or(1.0, |(_, weight)| weight);
        let turns = |(other, weight): (u32, f64)| {
            (own * weight / own_weight).min(self.classes[&other].1.len() as f64)
        };
        weights().map(turns).sum::<f64>() as usize
    }

    pub(super) fn push(
        &mut self,
        now: Micros,
        claimant: Claimant,
        request: T,
        mean_cost: Micros,
    ) -> Position {
        if let Some(index) = self.kept.iter().position(|(owner, _)| *owner == claimant) {
            self.kept.remove(index);
        }
        let (used, class) = self.classes.entry(claimant.priority).or_default();
        if class.len() == 0 {
            *used = used.max(self.floor - HEAD_START * mean_cost as f64);
        }
        (self.issued, self.len) = (self.issued + 1, self.len + 1);
        class.push(now, claimant.client, self.issued, request, mean_cost);
        Position { claimant, number: self.issued }
    }

    pub(super) fn contains(&self, Position { claimant, number }: Position) -> bool {
        self.classes.get(&claimant.priority).is_some_and(|(_, class)| class.contains(claimant.client, number))
    }

    /// How many free slots are being kept for clients that are about to return.
    pub(super) fn kept(&mut self, now: Micros) -> usize {
        self.kept.retain(|(_, until)| now < *until);
        self.kept.len()
    }

    pub(super) fn remove(&mut self, Position { claimant, number }: Position) -> Option<T> {
        let request = self.classes.get_mut(&claimant.priority)?.1.remove(claimant.client, number)?;
        self.len -= 1;
        Some(request)
    }

    /// Takes out the last request of the lowest priority's heaviest client, unless `claimant` deserves no better.
    pub(super) fn displace_for(&mut self, claimant: Claimant) -> Option<T> {
        let (&priority, (_, class)) = self.classes.iter().find(|(_, (_, class))| class.len() > 0)?;
        let (waiting, client, number) = class.heaviest()?;
        let is_less_deserving = priority < claimant.priority
            || (priority == claimant.priority && waiting > class.waiting_of(claimant.client) + 1);
        is_less_deserving
            .then(|| self.remove(Position { claimant: Claimant { client, priority }, number }))?
    }

    pub(super) fn pop(&mut self, mean_cost: Micros) -> Option<(T, Charge)> {
        let used = |priority: &u32| self.classes[priority].0;
        let (priority, weight) = self.weights(None).min_by(|(a, _), (b, _)| used(a).total_cmp(&used(b)))?;
        let (used, class) = self.classes.get_mut(&priority)?;
        let (request, client, estimate) = class.pop()?;
        (self.floor, self.len) = (*used, self.len - 1);
        *used += mean_cost as f64 / weight;
        let claimant = Claimant { client, priority };
        Some((request, Charge { claimant, estimate, shared_estimate: mean_cost, weight }))
    }

    /// Corrects a charge, now that the request has held its slot for `cost`.
    pub(super) fn settle(&mut self, now: Micros, charge: Charge, cost: Micros, mean_cost: Micros) {
        let Some((used, class)) = self.classes.get_mut(&charge.claimant.priority) else { return };
        let due_back = now + (mean_cost / KEPT_PART).min(LONGEST_KEPT);
        class.settle(charge.claimant.client, charge.estimate, cost.min(LONGEST_CHARGE), due_back);
        let own = self.kept.iter().filter(|(owner, _)| *owner == charge.claimant).count();
        if self.kept.len() < MOST_KEPT && class.expects(charge.claimant.client, own as u64) {
            self.kept.push_back((charge.claimant, due_back));
        }
        let shared = cost.min(LONGEST_SHARED_CHARGE * mean_cost);
        *used += (shared as f64 - charge.shared_estimate as f64) / charge.weight;
    }

    /// For when a spell of congestion is over.
    pub(super) fn forgive_debts(&mut self) {
        for (used, class) in self.classes.values_mut() {
            *used = self.floor;
            class.forget_idle();
        }
    }
}
