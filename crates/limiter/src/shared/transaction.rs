//! Charging a request's limits together when they are not all in one place.
//!
//! One server decides all its counters in one step. Counters on this node, on leases, in another store or in
//! another slot of a Cluster are charged a group at a time, the narrowest first, and refunded if a later
//! group refuses. That can refuse too much for a moment, and never admits too much.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tidegate_core::{Draw, Effect, Gauge, Micros};

use super::fallback::Fallback;
use super::job::CallError;
use super::{Answer, Item, Job, Mode, SharedStore, Step};
use crate::policy::file::OnStoreFailure;
use crate::store::{Charge, Charges, MemoryStore, has_available_group};

/// Positions among a decision's items.
type Group = SmallVec<usize, 6>;

/// Charges every item or none, and says which. Once one refuses the rest are still read, for the right wait.
pub(crate) async fn charge_all(
    items: &mut [Item<'_>],
    memory: &MemoryStore,
    stores: &[Arc<SharedStore>],
    may_pass: bool,
) -> bool {
    let own = group_of(items, |item| item.shared.is_none());
    let mut admitted = charge_in(memory, items, &own, Answer::Memory, may_pass);

    for store in stores {
        if items.iter().any(|item| item.is_for(store)) {
            store.health.first_contact(store.timeout).await;
            admitted &= store.draw_all(items);
        }
    }
    for store in stores {
        let group = group_of(items, |item| item.is_for(store));
        if !group.is_empty() {
            admitted = store.charge(items, &group, admitted).await;
        }
    }
    admitted &= has_available_group(items.iter().map(|item| (item.quota_groups, item.has_room())));
    items.iter_mut().filter(|item| !admitted && item.is_charged).for_each(|item| item.refund(memory));
    items.iter().for_each(Item::record_fallback);
    admitted
}

/// Says whether [`charge_all`] would charge. It goes past leases and remembered refusals, to the stores themselves.
pub(crate) async fn look_all(
    items: &mut [Item<'_>],
    memory: &MemoryStore,
    stores: &[Arc<SharedStore>],
) -> bool {
    let own = group_of(items, |item| item.shared.is_none());
    charge_in(memory, items, &own, Answer::Memory, false);
    for store in stores {
        let group = group_of(items, |item| item.is_for(store));
        if !group.is_empty() {
            store.health.first_contact(store.timeout).await;
            store.ask_by_slot(items, &group, false).await;
        }
    }
    items.iter().all(Item::admits)
}

/// Spends nothing if the request is already refused.
fn charge_in(
    memory: &MemoryStore,
    items: &mut [Item],
    group: &[usize],
    answer: Answer,
    admitted: bool,
) -> bool {
    if group.is_empty() {
        return admitted;
    }
    let (mut charges, now) = (charges_of(items, group), memory.clock().now());
    let charged =
        memory.apply_if(&mut charges, now, |charges| admitted && charges.iter().all(Charge::admits));
    record(items, group, charges, answer, charged);
    charged
}

fn group_of(items: &[Item], belongs: impl Fn(&Item) -> bool) -> Group {
    (0..items.len()).filter(|index| belongs(&items[*index])).collect()
}

fn charges_of(items: &[Item], group: &[usize]) -> Charges {
    group.iter().map(|index| items[*index].charge).collect()
}

fn record(
    items: &mut [Item],
    group: &[usize],
    charges: impl IntoIterator<Item = Charge>,
    answer: Answer,
    charged: bool,
) {
    for (index, charge) in group.iter().zip(charges) {
        let item = &mut items[*index];
        (item.charge, item.answer) = (charge, answer);
        item.is_charged = charge.effect == Effect::Spend && charge.spending(charged).cost > 0;
    }
}

impl SharedStore {
    fn draw_all(self: &Arc<Self>, items: &mut [Item]) -> bool {
        let mut admitted = true;
        for item in items.iter_mut().filter(|item| item.is_for(self) && item.charge.effect == Effect::Spend) {
            (item.charge.reading, item.answer) =
                match self.lease_terms(item).map(|terms| self.draw(item, terms)) {
                    Some(Draw::Granted(reading)) => (reading, Answer::Lease),
                    Some(Draw::Refused { reading, wait }) => (reading, Answer::EmptyLease(wait)),
                    Some(Draw::Ask) | None => continue,
                };
            item.is_charged = item.answer == Answer::Lease;
            admitted &= item.admits();
            self.counts.leased.fetch_add(1, Relaxed);
        }
        admitted
    }

    async fn charge(self: &Arc<Self>, items: &mut [Item<'_>], group: &[usize], mut admitted: bool) -> bool {
        let (asked_at, generation) = (self.clock.now(), self.refusals.generation());
        // An overdraft or a credit has to reach the store, whatever the answer will be.
        let is_repeatable = group.iter().all(|index| items[*index].charge.effect == Effect::Spend);
        if is_repeatable && self.recall(items, group, asked_at, admitted) {
            return false;
        }
        admitted = self.ask_by_slot(items, group, admitted).await;
        if is_repeatable && !admitted && group.iter().all(|index| items[*index].answer == Answer::Store) {
            self.refusals.remember(&charges_of(items, group), asked_at, generation);
        }
        admitted
    }

    async fn ask_by_slot(
        self: &Arc<Self>,
        items: &mut [Item<'_>],
        group: &[usize],
        mut admitted: bool,
    ) -> bool {
        let mut steps: SmallVec<(usize, Step), 3> =
            group.iter().filter_map(|index| Some((*index, items[*index].step()?))).collect();
        let is_sharded = self.directory.is_sharded();
        if is_sharded {
            let narrowness =
                |index: usize| items[index].shared.as_ref().map(|shared| shared.client_values.len());
            steps.sort_by_key(|(index, step)| (Reverse(narrowness(*index)), step.name.tag));
        }
        for slot in steps.chunk_by(|(_, a), (_, b)| !is_sharded || a.name.tag == b.name.tag) {
            let part: Group = slot.iter().map(|(index, _)| *index).collect();
            let mode = if admitted { Mode::Charge } else { Mode::Look };
            admitted = match self.ask(Job { mode, steps: slot.iter().map(|(_, step)| *step).collect() }).await
            {
                Ok(job) => self.take_answer(items, &part, &job),
                Err(error) => self.fall_back(items, &part, admitted, error),
            };
        }
        admitted
    }

    /// Says whether an earlier answer settles that the request is refused.
    fn recall(&self, items: &mut [Item], group: &[usize], now: Micros, admitted: bool) -> bool {
        let mut charges = charges_of(items, group);
        let may_admit = |(index, charge): (&usize, &Charge)| {
            charge.admits() || (items[*index].is_volatile && !charge.is_blocked())
        };
        let is_refused = self.refusals.recall(&mut charges, now)
            && self.add_own_spending(&mut charges)
            && !charges.iter().any(Charge::starts_block)
            && !(admitted && group.iter().zip(&charges).all(may_admit));
        if is_refused {
            record(items, group, charges, Answer::Remembered, false);
            self.counts.remembered.fetch_add(1, Relaxed);
        }
        is_refused
    }

    /// Brings remembered readings up to what this node has seen since. False if only the store can say the wait.
    fn add_own_spending(&self, remembered: &mut Charges) -> bool {
        let mut seen = remembered.clone();
        self.copies.look(&mut seen, remembered.iter().map(|charge| charge.reading.now).max().unwrap_or(0));
        remembered.iter_mut().zip(seen).all(|(charge, Charge { reading, .. })| {
            match charge.operation.gauge {
                Gauge::Meter(_) => charge.reading = reading,
                Gauge::Hold(_) if reading.level <= charge.reading.level => {}
                Gauge::Hold(_) if reading.fits => charge.reading = reading,
                Gauge::Hold(_) => return false,
            }
            true
        })
    }

    fn take_answer(&self, items: &mut [Item], group: &[usize], job: &Job) -> bool {
        let charged = job.mode == Mode::Charge && job.is_admitted();
        record(items, group, job.steps.iter().map(|step| step.charge), Answer::Store, charged);
        for (index, spent) in group.iter().zip(job.spent()) {
            let item = &mut items[*index];
            if item.charge.is_blocked() {
                self.leases.forget(item.charge.key);
            } else if let Some(terms) = self.lease_terms(item) {
                let Charge { key, operation, reading, effect, .. } = item.charge;
                let wait = self.leases.with(key, |lease| lease.learn(&terms, &operation, &reading, spent));
                if let Some(wait @ 1..) = wait.filter(|_| !reading.fits && effect == Effect::Spend) {
                    item.answer = Answer::EmptyLease(wait);
                }
            }
        }
        self.counts.asked.fetch_add(1, Relaxed);
        charged
    }

    fn fall_back(&self, items: &mut [Item], group: &[usize], admitted: bool, error: CallError) -> bool {
        let nodes = self.membership.nodes();
        let is_local = |item: &Item| {
            item.shared.as_ref().is_some_and(|shared| shared.sharing.on_failure == OnStoreFailure::Local)
        };
        let mut local: Group = group.iter().copied().filter(|index| is_local(&items[*index])).collect();
        local.retain(|index| !self.reject_if_no_share(&mut items[*index], nodes));
        for index in &local {
            let item = &mut items[*index];
            if item.rule.is_slots() {
                item.share_slots(nodes);
            } else {
                let cost = item.charge.operation.cost;
                item.charge.operation = item.rule.share(&item.charge.operation, nodes);
                item.fallback =
                    Some(Fallback { cost, copy_cost: item.charge.operation.cost, node_count: nodes, error });
            }
        }
        self.counts.fallen_back.fetch_add(1, Relaxed);
        let admitted = admitted && group.iter().all(|index| items[*index].admits());
        charge_in(&self.copies, items, &local, Answer::Share(nodes), admitted)
    }
}
