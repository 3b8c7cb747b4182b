//! The slots of `concurrent` limits that this node holds in a shared store.
//!
//! Each is one unit of a hold, which expires unless it is renewed. Only its own node renews it, so the slots
//! of a node that dies come back within one lease however busy their counter is.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::Mutex;
use tidegate_core::{Counter, Effect, Gauge, Hold, MAX_UNITS, Micros, Operation, Rule, SECOND};
use tokio::sync::oneshot;

use super::job::Reply;
use super::name::Name;
use super::{Answer, Item, Job, Mode, SharedStore, Step};
use crate::store::{Charge, Holding, Key};

const LEASE: Micros = 10 * SECOND;
const RENEW_AFTER: Micros = 3 * SECOND;

/// One slot, whether or not there is room for it.
const LEASED: Operation =
    Operation { gauge: Gauge::Hold(Hold { lifetime: LEASE, grain: 0 }), capacity: MAX_UNITS, cost: 1 };

#[derive(Default)]
pub(super) struct Slots(Mutex<Table>);

#[derive(Default)]
struct Table {
    held: HashMap<u64, Leased>,
    last_id: u64,
}

struct Leased {
    name: Name,
    /// Taken before it is sent, since a refund whose answer is lost must not be sent again.
    receipt: Option<Counter>,
    renew_at: Micros,
}

/// Dropping it gives the slot back.
#[derive(Debug)]
pub(crate) struct SharedSlot {
    store: Arc<SharedStore>,
    id: u64,
    /// In the count of this node's own slots, which is what limits while the store is down.
    _own: Holding,
}

fn job(mode: Mode, name: Name, effect: Effect) -> Job {
    Job { mode, steps: vec![Step { name, charge: Charge { effect, ..Charge::new(Key(0), LEASED, false) } }] }
}

fn refund(name: Name, receipt: Counter) -> Job {
    job(Mode::Refund(receipt), name, Effect::Spend)
}

/// A slot in the count of this node's own, which never expire.
fn own(charge: &Charge, capacity: u64) -> Charge {
    let operation = Operation { cost: charge.operation.cost, ..Rule::slots(capacity).plan(0, None) };
    Charge { key: Key(!charge.key.0), operation, ..*charge }
}

impl Item<'_> {
    /// In a shared store a slot lasts only for a lease.
    pub(crate) fn lease_slot(&mut self) {
        self.charge.operation.gauge = LEASED.gauge;
    }

    /// Without the store, a node keeps its own slots within its share.
    pub(super) fn share_slots(&mut self, nodes: u64) {
        let (size, mut seen) = (self.rule.size(), [self.charge]);
        self.shared.iter().for_each(|shared| shared.store.copies.look(&mut seen, shared.store.now()));
        // A block is on the copy of the shared counter, which is then the one to ask.
        if seen[0].is_blocked() {
            return;
        }
        self.charge = own(&self.charge, (size / nodes).max(1).min(size));
    }

    /// For a slot that was taken.
    pub(crate) fn shared_slot(&self) -> Option<SharedSlot> {
        let (store, name) = (self.shared.as_ref()?.store, self.step()?.name);
        let Charge { operation, reading, .. } = self.charge;
        let (mut counted, receipt, renew_at) = match self.answer {
            Answer::Share(_) => ([self.charge], None, 0),
            _ => {
                ([own(&self.charge, MAX_UNITS)], Some(operation.receipt(&reading)), reading.now + RENEW_AFTER)
            }
        };
        if receipt.is_some() {
            (counted[0].effect, counted[0].block) = (Effect::Overdraw, 0);
            store.copies.apply(&mut counted, store.now());
        }
        let mut table = store.slots.0.lock();
        table.last_id += 1;
        let id = table.last_id;
        table.held.insert(id, Leased { name, receipt, renew_at });
        Some(SharedSlot { store: store.clone(), id, _own: Holding::new(store.copies.clone(), &counted[0]) })
    }
}

impl SharedSlot {
    /// The future is ready once the store has it back.
    pub(crate) fn release(self) -> impl Future<Output = ()> + Send + use<> {
        let answer = self.give_back();
        async move {
            if let Some(answer) = answer {
                answer.await.ok();
            }
        }
    }

    fn give_back(&self) -> Option<oneshot::Receiver<Reply>> {
        let Leased { name, receipt, .. } = self.store.slots.0.lock().held.remove(&self.id)?;
        self.store.submit(refund(name, receipt?))
    }
}

impl Drop for SharedSlot {
    fn drop(&mut self) {
        self.give_back();
    }
}

impl Slots {
    /// The refunds of all that are held.
    pub(super) fn close(&self) -> Vec<Job> {
        self.0.lock().held.drain().filter_map(|(_, slot)| Some(refund(slot.name, slot.receipt?))).collect()
    }
}

impl SharedStore {
    /// For the monitor, while the store is up. Renews the leases that are due, in the background.
    pub(super) fn tend_slots(self: &Arc<Self>) {
        let (mut table, now) = (self.slots.0.lock(), self.now());
        let mut renewals = Vec::new();
        for (id, slot) in table.held.iter_mut().filter(|(_, slot)| slot.renew_at <= now) {
            // The new unit goes in before the old one comes out, so that nobody else gets in between.
            let Some(answer) = self.submit(job(Mode::Look, slot.name, Effect::Overdraw)) else { break };
            slot.receipt.take().and_then(|receipt| self.submit(refund(slot.name, receipt)));
            slot.renew_at = Micros::MAX;
            renewals.push((*id, answer));
        }
        let spare = 4 * table.held.len().max(16);
        table.held.shrink_to(spare);
        if !renewals.is_empty() {
            tokio::spawn(self.clone().note_renewals(renewals));
        }
    }

    async fn note_renewals(self: Arc<Self>, renewals: Vec<(u64, oneshot::Receiver<Reply>)>) {
        for (id, answer) in renewals {
            let step = answer.await.ok().and_then(Result::ok).map(|job| job.steps[0]);
            let receipt = step.map(|step| LEASED.receipt(&step.charge.reading));
            match self.slots.0.lock().held.get_mut(&id) {
                Some(slot) => {
                    (slot.receipt, slot.renew_at) = (receipt, receipt.map_or(0, |new| new.at + RENEW_AFTER));
                }
                // It was released while its renewal was on the way.
                None => drop(step.zip(receipt).and_then(|(step, new)| self.submit(refund(step.name, new)))),
            }
        }
    }
}
