//! A seeded discrete-event simulation of clients, a turnstile and an upstream.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use fastrand::Rng;
use tidegate_core::surge::{Arrival, Claimant, Concurrency, Outcome, QueueTerms, Slot, Ticket, Turnstile};
use tidegate_core::{Micros, SECOND};

pub(crate) const MS: Micros = 1000;

/// How long the upstream works on a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Constant(Micros),
    Exponential(Micros),
    /// This share takes about the second time, and the rest about the first.
    Mix(Micros, Micros, f64),
    /// The minimum and the maximum.
    Uniform(Micros, Micros),
    /// The median, and the standard deviation of the logarithm.
    LogNormal(Micros, f64),
}

impl Work {
    pub(crate) fn mean(self) -> f64 {
        match self {
            Self::Constant(time) | Self::Exponential(time) => time as f64,
            Self::Mix(fast, slow, share) => fast as f64 * (1.0 - share) + slow as f64 * share,
            Self::Uniform(min, max) => min.midpoint(max) as f64,
            Self::LogNormal(median, sigma) => median as f64 * (sigma * sigma / 2.0).exp(),
        }
    }

    /// In requests a second.
    pub(crate) fn capacity(self, workers: usize) -> f64 {
        workers as f64 * SECOND as f64 / self.mean()
    }

    fn draw(self, rng: &mut Rng) -> Micros {
        match self {
            Self::Constant(time) => time,
            Self::Exponential(mean) => exponential(rng, mean as f64),
            Self::Mix(fast, slow, share) => {
                ((if rng.f64() < share { slow } else { fast }) as f64 * (0.5 + rng.f64())) as Micros
            }
            Self::Uniform(min, max) => rng.u64(min..=max),
            Self::LogNormal(median, sigma) => {
                let normal = (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
                (median as f64 * (sigma * normal).exp()) as Micros
            }
        }
    }
}

fn exponential(rng: &mut Rng, mean: f64) -> Micros {
    (-mean * (1.0 - rng.f64()).ln()).round() as Micros
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Demand {
    /// Requests a second, at random, in bursts of up to so many.
    Rate(f64, u32),
    /// Requests a second, at equal intervals.
    Periodic(f64),
    /// Each sends its next request when it has an answer.
    Connections(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Crowd {
    pub(crate) demand: Demand,
    pub(crate) work: Work,
    pub(crate) clients: u64,
    pub(crate) priority: u32,
    /// Its clients leave at random within this time.
    pub(crate) patience: Option<Micros>,
    /// The result of each request once its `work` is done.
    pub(crate) outcome: Outcome,
    /// Whether its requests skip the upstream's backlog, as cache hits do.
    pub(crate) bypasses_workers: bool,
}

impl Crowd {
    pub(crate) fn new(demand: Demand, work: Work) -> Self {
        Self {
            demand,
            work,
            clients: 1,
            priority: 1,
            patience: None,
            outcome: Outcome::Answered,
            bypasses_workers: false,
        }
    }
}

#[derive(Debug)]
enum Stage {
    Queued(Ticket),
    Sent(Slot),
    Over,
}

#[derive(Debug)]
struct Request {
    crowd: usize,
    arrived: Micros,
    sent: Option<Micros>,
    work: Micros,
    stage: Stage,
    /// When it was answered, if it was.
    answered: Option<Micros>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Done(usize),
    Bypassed(usize),
    Burst(usize),
    Connection(usize),
    Ask(usize),
    TimeOut(usize),
    Leave(usize),
}

#[derive(Debug)]
pub(crate) struct World {
    pub(crate) now: Micros,
    pub(crate) turnstile: Turnstile<usize>,
    pub(crate) workers: usize,
    pub(crate) timeout: Option<Micros>,
    /// Whether the upstream loses what it is sent, and whether it turns away what it cannot start at once.
    pub(crate) is_silent: bool,
    pub(crate) has_no_backlog: bool,
    /// Whether it starts every request at once, and slows each in proportion to the requests per worker at its start.
    pub(crate) shares_workers: bool,
    /// The share of requests that it resets.
    pub(crate) resets: f64,
    pub(crate) crowds: Vec<Crowd>,
    rng: Rng,
    events: BinaryHeap<Reverse<(Micros, Event)>>,
    requests: Vec<Request>,
    backlog: VecDeque<usize>,
    busy: usize,
}

impl World {
    pub(crate) fn new(seed: u64, workers: usize, concurrency: Concurrency) -> Self {
        let mut turnstile = Turnstile::default();
        turnstile.configure(0, concurrency, QueueTerms::default());
        Self {
            now: 0,
            turnstile,
            workers,
            timeout: None,
            is_silent: false,
            has_no_backlog: false,
            shares_workers: false,
            resets: 0.0,
            crowds: Vec::new(),
            rng: Rng::with_seed(seed),
            events: BinaryHeap::new(),
            requests: Vec::new(),
            backlog: VecDeque::new(),
            busy: 0,
        }
    }

    pub(crate) fn add(&mut self, crowd: Crowd) -> usize {
        let index = self.crowds.len();
        self.crowds.push(crowd);
        match crowd.demand {
            Demand::Rate(..) | Demand::Periodic(_) => self.after(0, Event::Burst(index)),
            Demand::Connections(count) => (0..count).for_each(|_| self.after(0, Event::Connection(index))),
        }
        index
    }

    /// Work that somebody else has left with the upstream.
    pub(crate) fn preload(&mut self, count: usize, work: Micros) {
        for _ in 0..count {
            self.backlog.push_back(self.requests.len());
            self.requests.push(Request {
                crowd: usize::MAX,
                arrived: 0,
                sent: None,
                work,
                stage: Stage::Over,
                answered: None,
            });
        }
    }

    /// Runs on for so many seconds, and returns that time.
    pub(crate) fn run(&mut self, seconds: u64) -> Range<Micros> {
        let span = self.now..self.now + seconds * SECOND;
        while let Some(&Reverse((time, event))) = self.events.peek().filter(|next| next.0.0 < span.end) {
            self.events.pop();
            self.now = time;
            self.handle(event);
            self.pass_on();
        }
        self.now = span.end;
        span
    }

    fn after(&mut self, delay: Micros, event: Event) {
        self.events.push(Reverse((self.now + delay, event)));
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Burst(crowd) if let Demand::Periodic(rate) = self.crowds[crowd].demand => {
                self.arrive(crowd);
                self.after((SECOND as f64 / rate) as Micros, event);
            }
            Event::Burst(crowd) => {
                let Demand::Rate(rate, most) = self.crowds[crowd].demand else { return };
                (0..self.rng.u32(1..=most)).for_each(|_| self.arrive(crowd));
                let gap = exponential(&mut self.rng, f64::from(most + 1) / 2.0 * SECOND as f64 / rate);
                self.after(gap, event);
            }
            Event::Connection(crowd) => self.arrive(crowd),
            Event::Done(id) => {
                self.busy -= 1;
                let is_reset = self.rng.f64() < self.resets;
                self.end(id, if is_reset { Outcome::Overloaded } else { self.get_outcome(id) });
            }
            Event::Bypassed(id) => self.end(id, self.get_outcome(id)),
            Event::Ask(id) => {
                if let Stage::Queued(ticket) = self.requests[id].stage
                    && let Some(ask_at) = self.turnstile.ask(self.now, ticket)
                {
                    self.after(ask_at - self.now, event);
                }
            }
            Event::TimeOut(id) => self.end(id, Outcome::Overloaded),
            Event::Leave(id) => self.end(id, Outcome::Abandoned),
        }
    }

    fn get_outcome(&self, id: usize) -> Outcome {
        self.crowds.get(self.requests[id].crowd).map_or(Outcome::Answered, |crowd| crowd.outcome)
    }

    fn arrive(&mut self, crowd: usize) {
        let (Crowd { work, clients, priority, patience, .. }, id) = (self.crowds[crowd], self.requests.len());
        let claimant = Claimant { client: (crowd as u64) << 32 | self.rng.u64(..clients), priority };
        let work = work.draw(&mut self.rng);
        self.requests.push(Request {
            crowd,
            arrived: self.now,
            sent: None,
            work,
            stage: Stage::Over,
            answered: None,
        });
        if let Some(patience) = patience.map(|most| self.rng.u64(..most)) {
            self.after(patience, Event::Leave(id));
        }
        match self.turnstile.arrive(self.now, claimant, || id) {
            Arrival::Admitted(slot) => self.send(id, slot),
            Arrival::Queued { ticket, ask_at } => {
                self.requests[id].stage = Stage::Queued(ticket);
                self.after(ask_at - self.now, Event::Ask(id));
            }
            Arrival::Shed(_) => self.come_again(crowd, 20 * MS),
        }
        self.pass_on();
    }

    fn send(&mut self, id: usize, slot: Slot) {
        self.requests[id].stage = Stage::Sent(slot);
        self.requests[id].sent = Some(self.now);
        if self.crowds[self.requests[id].crowd].bypasses_workers {
            return self.after(self.requests[id].work, Event::Bypassed(id));
        }
        if self.has_no_backlog && self.busy + self.backlog.len() >= self.workers {
            return self.after(MS, Event::TimeOut(id));
        }
        if let Some(timeout) = self.timeout {
            self.after(timeout, Event::TimeOut(id));
        }
        if !self.is_silent {
            self.backlog.push_back(id);
        }
    }

    fn pass_on(&mut self) {
        while let Some((id, turn)) = self.turnstile.next_turn(self.now) {
            match turn {
                Ok(slot) => self.send(id, slot),
                Err(_) => self.end(id, Outcome::Unsent),
            }
        }
        while (self.busy < self.workers || self.shares_workers)
            && let Some(id) = self.backlog.pop_front()
        {
            self.busy += 1;
            let slowdown = (self.busy as f64 / self.workers as f64).max(1.0);
            self.after((self.requests[id].work as f64 * slowdown) as Micros, Event::Done(id));
        }
    }

    fn end(&mut self, id: usize, outcome: Outcome) {
        let request = &mut self.requests[id];
        match std::mem::replace(&mut request.stage, Stage::Over) {
            Stage::Over => return,
            Stage::Queued(ticket) => drop(self.turnstile.leave(ticket)),
            Stage::Sent(mut slot) => {
                self.turnstile.answer(self.now, &mut slot, outcome);
                self.turnstile.release(self.now, slot);
                request.answered = (outcome == Outcome::Answered).then_some(self.now);
            }
        }
        let crowd = request.crowd;
        self.come_again(crowd, 100);
    }

    fn come_again(&mut self, crowd: usize, pause: Micros) {
        if let Demand::Connections(1..) = self.crowds[crowd].demand {
            self.after(pause, Event::Connection(crowd));
        }
    }

    pub(crate) fn arrivals(&self) -> usize {
        self.requests.len()
    }

    /// The longest time that a request spent in the queue. One that was never sent counts until now.
    pub(crate) fn max_queue_delay(&self) -> Micros {
        self.requests.iter().map(|it| it.sent.unwrap_or(self.now) - it.arrived).max().unwrap_or(0)
    }

    pub(crate) fn shed(&self) -> u64 {
        self.turnstile.occupancy().shed.iter().sum()
    }

    pub(crate) fn limit(&self) -> usize {
        self.turnstile.occupancy().limit.unwrap()
    }

    /// The workers' worth of answers that came during `span`, to clients that had waited at most `patience`.
    pub(crate) fn goodput(&self, crowd: Option<usize>, span: &Range<Micros>, patience: Micros) -> f64 {
        let is_good = |request: &&Request| {
            crowd.is_none_or(|crowd| crowd == request.crowd)
                && request
                    .answered
                    .is_some_and(|time| span.contains(&time) && time - request.arrived <= patience)
        };
        let work: Micros = self.requests.iter().filter(is_good).map(|request| request.work).sum();
        work as f64 / (span.end - span.start) as f64
    }

    /// Of the crowd's requests that arrived during `span`: the share answered, and their 99th percentile latency.
    pub(crate) fn experience(&self, crowd: usize, span: &Range<Micros>) -> (f64, Micros) {
        let own =
            self.requests.iter().filter(|request| request.crowd == crowd && span.contains(&request.arrived));
        let mut latencies: Vec<_> = own.clone().filter_map(|it| Some(it.answered? - it.arrived)).collect();
        latencies.sort_unstable();
        let p99 = latencies.get(latencies.len() * 99 / 100).copied().unwrap_or(Micros::MAX);
        (latencies.len() as f64 / own.count() as f64, p99)
    }
}
