//! The nodes, the store and the network between them.

use std::collections::BTreeMap;

use tidegate_core::{
    Counter, Draw, Lease, LeaseTerms, Log, Micros, Operation, Percent, Reading, Rule, SECOND,
};

pub(crate) const NODES: u64 = 50;
const START: Micros = 1_798_761_600 * SECOND;
pub(crate) const HEALED: Micros = START + 4 * SECOND;

const ROUND_TRIPS: [Micros; 3] = [400, 70_000, 150_000];
const DEADLINE: Micros = 250_000;
const HEARTBEAT: Micros = SECOND / 2;

pub(crate) struct Admitted {
    /// When it was decided, by the store's clock.
    pub(crate) at: Micros,
    pub(crate) source: Source,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Store,
    Lease,
    Share { outage: u64 },
}

#[derive(Clone, Copy)]
enum Call {
    Charge,
    Take(u64),
    Refund(u64, Counter),
}

enum Event {
    Request,
    Heartbeat,
    /// A call from the node's life with this number reaches the store.
    Arrive(u32, Call),
    /// Its answer or, with none, its deadline reaches the node.
    Return(u32, Call, Option<Reading>),
}

#[derive(Default)]
struct Node {
    life: u32,
    lease: Lease,
    copy: (Counter, Log),
    /// How far its idea of the store's time is out, after its last heartbeat.
    clock_error: i64,
    outage: Option<u64>,
}

pub(crate) struct World {
    rule: Rule,
    tolerance: Percent,
    random: fastrand::Rng,
    now: Micros,
    events: BTreeMap<(Micros, u64), (usize, Event)>,
    scheduled: u64,
    store: (Counter, Log),
    nodes: Vec<Node>,
    admitted: Vec<Admitted>,
}

impl World {
    pub(crate) fn new(rule: Rule, tolerance: Percent, seed: u64) -> Self {
        let (random, nodes) = (fastrand::Rng::with_seed(seed), (0..NODES).map(|_| Node::default()).collect());
        Self {
            rule,
            tolerance,
            random,
            now: START,
            events: BTreeMap::new(),
            scheduled: 0,
            store: Default::default(),
            nodes,
            admitted: vec![],
        }
    }

    pub(crate) fn run(mut self, per_second: u64, skew_of_demand: i32, end: Micros) -> Vec<Admitted> {
        self.schedule(0, 0, Event::Request);
        (0..self.nodes.len())
            .for_each(|node| self.schedule(node as Micros * HEARTBEAT / NODES, node, Event::Heartbeat));
        while let Some(((now, _), (node, event))) = self.events.pop_first().filter(|((now, _), _)| *now < end)
        {
            self.now = now;
            match event {
                Event::Request => {
                    self.request(node);
                    // The busiest node is in the farthest region.
                    let next = (2 + (self.random.f64().powi(skew_of_demand) * NODES as f64) as usize)
                        % self.nodes.len();
                    let gap = self.random.u64(..=2 * SECOND / per_second);
                    self.schedule(gap, next, Event::Request);
                }
                Event::Heartbeat => self.heartbeat(node),
                Event::Arrive(life, call) => self.serve(node, life, call),
                Event::Return(life, call, reading) if life == self.nodes[node].life => {
                    self.receive(node, call, reading)
                }
                Event::Return(..) => {}
            }
        }
        self.admitted
    }

    fn schedule(&mut self, after: Micros, node: usize, event: Event) {
        self.scheduled += 1;
        self.events.insert((self.now + after, self.scheduled), (node, event));
    }

    fn one_way(&mut self, node: usize) -> Micros {
        let half = ROUND_TRIPS[node % 3] / 2;
        half + self.random.u64(..half / 2)
    }

    fn is_cut_off(&self, node: usize) -> bool {
        node % 3 == 1 && (START + SECOND..START + 3 * SECOND).contains(&self.now)
    }

    fn terms(&self, node: usize) -> LeaseTerms {
        LeaseTerms::new(&self.rule, self.tolerance, NODES, ROUND_TRIPS[node % 3]).unwrap()
    }

    fn time_on(&self, node: usize) -> Micros {
        self.now.saturating_add_signed(self.nodes[node].clock_error)
    }

    fn send(&mut self, node: usize, call: Call) {
        let delay = self.one_way(node);
        self.schedule(delay, node, Event::Arrive(self.nodes[node].life, call));
    }

    fn request(&mut self, node: usize) {
        let (terms, operation, now) = (self.terms(node), self.rule.plan(1, None), self.time_on(node));
        match self.nodes[node].lease.draw(&terms, &operation, now) {
            Draw::Granted(_) => self.admitted.push(Admitted { at: self.now, source: Source::Lease }),
            Draw::Refused { .. } => {}
            Draw::Ask if self.nodes[node].outage.is_some() => self.fall_back(node),
            Draw::Ask => self.send(node, Call::Charge),
        }
        if self.nodes[node].outage.is_none()
            && let Some(amount) = self.nodes[node].lease.order(&terms, &operation, now)
        {
            self.send(node, Call::Take(amount));
        }
    }

    fn fall_back(&mut self, node: usize) {
        let (operation, now) = (self.rule.share(&self.rule.plan(1, None), NODES), self.time_on(node));
        let Node { copy: (counter, log), outage: Some(outage), .. } = &mut self.nodes[node] else { return };
        let reading = operation.read(counter, log, now);
        if reading.fits {
            *counter = operation.charge(&reading, log);
            self.admitted.push(Admitted { at: reading.now, source: Source::Share { outage: *outage } });
        }
    }

    fn heartbeat(&mut self, node: usize) {
        self.schedule(HEARTBEAT, node, Event::Heartbeat);
        if self.now < HEALED && self.random.u8(..20) == 0 {
            self.nodes[node] = Node { life: self.nodes[node].life + 1, ..Node::default() };
        }
        if !self.is_cut_off(node) {
            // Heartbeats take out a clock's skew, up to the unevenness of the path. A faulty clock jumps in between.
            let error = if self.now < HEALED { 2 * SECOND } else { ROUND_TRIPS[node % 3] / 2 } as i64;
            (self.nodes[node].clock_error, self.nodes[node].outage) = (self.random.i64(-error..error), None);
        }
        if self.nodes[node].lease.is_idle(self.time_on(node)) {
            for (amount, receipt) in std::mem::take(&mut self.nodes[node].lease).close() {
                self.send(node, Call::Refund(amount, receipt));
            }
        }
    }

    fn operation(&self, call: Call) -> Operation {
        self.rule.plan(if let Call::Take(amount) | Call::Refund(amount, _) = call { amount } else { 1 }, None)
    }

    fn spent(&self, call: Call, reading: &Reading) -> u64 {
        let operation = self.operation(call);
        operation.cost.min(operation.room(reading))
    }

    fn serve(&mut self, node: usize, life: u32, call: Call) {
        if self.is_cut_off(node) {
            return self.schedule(DEADLINE, node, Event::Return(life, call, None));
        }
        let operation = self.operation(call);
        let reading = operation.read(&mut self.store.0, &mut self.store.1, self.now);
        match (call, self.spent(call, &reading)) {
            (Call::Refund(_, receipt), _) => {
                return self.store.0 = operation.refund(&reading, &mut self.store.1, &receipt);
            }
            (_, 0) => {}
            (_, cost) => self.store.0 = Operation { cost, ..operation }.charge(&reading, &mut self.store.1),
        }
        let is_lost = self.now < HEALED && self.random.u16(..300) == 0;
        let delay = if is_lost { DEADLINE } else { self.one_way(node) };
        self.schedule(delay, node, Event::Return(life, call, (!is_lost).then_some(reading)));
    }

    fn receive(&mut self, node: usize, call: Call, reading: Option<Reading>) {
        let (terms, operation) = (self.terms(node), self.operation(call));
        if let Call::Take(_) = call {
            self.nodes[node].lease.deliver(&terms, &operation, reading.as_ref());
        }
        let Some(reading) = reading else {
            self.nodes[node].outage.get_or_insert(self.now * NODES + node as u64);
            return if let Call::Charge = call {
                self.fall_back(node)
            };
        };
        let spent = self.spent(call, &reading);
        // A node's breaker drops its connections, so nothing reaches its copy during an outage.
        if self.nodes[node].outage.is_none() {
            self.nodes[node].copy.0 = operation.copy(&reading, spent);
        }
        if let Call::Charge = call {
            self.nodes[node].lease.learn(&terms, &operation, &reading, spent);
            self.admitted.extend(reading.fits.then_some(Admitted { at: reading.now, source: Source::Store }));
        }
    }
}
