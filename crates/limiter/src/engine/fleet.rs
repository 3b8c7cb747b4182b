//! Decisions in which a shared store has a part.

use std::sync::Arc;

use tidegate_core::Admission;

use super::decision::Denial;
use super::met::Met;
use super::open::{Keeper, Open};
use super::plan::Plan;
use super::subject::values_in;
use super::{CounterError, Decision, Limiter};
use crate::policy::Terms;
use crate::policy::stores::StoreSettings;
use crate::shared::{Answer, Item, Shared, SharedStore, charge_all, look_all};
use crate::store::{Holding, MemoryStore, Visit};
use crate::{Delay, Policy, PolicyError, Request};

pub(super) fn open_stores(
    policy: &Policy,
    memory: &MemoryStore,
    open: &[Arc<SharedStore>],
) -> Result<Vec<Arc<SharedStore>>, PolicyError> {
    let store_for = |settings: &StoreSettings| match open.iter().find(|store| store.settings == *settings) {
        Some(store) => Ok(store.clone()),
        None => {
            let previous = open.iter().find(|store| store.settings.name == settings.name);
            SharedStore::open(
                settings,
                memory.clock(),
                memory.stats().max_counters,
                previous.map(Arc::as_ref),
            )
        }
    };
    policy
        .stores
        .all
        .iter()
        .map(store_for)
        .collect::<Result<_, _>>()
        .map_err(|mistake| policy.error_at(mistake.0, mistake.1))
}

impl Limiter {
    /// Why this node should be sent no traffic: it disagrees with the others on a store's `secret`, or a store
    /// has rejected its credentials or failed TLS and has never worked.
    pub fn readiness(&self) -> Result<(), String> {
        self.0.shared.iter().try_for_each(|store| store.readiness())
    }

    /// Whether the policy names a store through which nodes can write to each other.
    pub fn has_mail(&self) -> bool {
        !self.0.shared.is_empty()
    }

    /// Leaves a letter for the node that chose the number `mailbox`. It expires if it is not collected.
    /// Like the two below, it gives `None` if the store cannot do it just now.
    pub async fn post_letter(&self, mailbox: u32, letter: &[u8]) -> Option<()> {
        self.0.shared.first()?.mail(mailbox, "post", letter).await?.pop().map(drop)
    }

    /// Takes a letter back. False if it has been collected.
    pub async fn withdraw_letter(&self, mailbox: u32, letter: &[u8]) -> Option<bool> {
        Some(!self.0.shared.first()?.mail(mailbox, "withdraw", letter).await?.is_empty())
    }

    /// Takes the oldest letters out of a mailbox.
    pub async fn collect_letters(&self, mailbox: u32) -> Option<Vec<Vec<u8>>> {
        self.0.shared.first()?.mail(mailbox, "collect", &[]).await
    }

    /// Before the program ends: gives back unused leases, and stops being counted among the nodes.
    pub async fn close(&self) {
        futures_util::future::join_all(self.0.shared.iter().map(SharedStore::close)).await;
    }

    /// Boxed, so that a decision in memory does not carry this one's state.
    pub(super) fn decide_together<'a>(
        &'a self,
        &Request { delay, is_dry_run, .. }: &Request,
        decision: &'a mut Decision,
        plan: Box<Plan>,
        asked: &'a [Terms],
    ) -> impl Future<Output = ()> + Send + use<'a> {
        Box::pin(async move {
            let mut items = self.items(&decision.met, &plan, asked);
            if plan.may_hold && delay == Delay::Report {
                // This node's own counters are booked now, though the store has yet to answer.
                self.0.lines.enter().book_behind(&plan.charges);
            }
            let charged = match is_dry_run {
                true => look_all(&mut items, &self.0.memory, &self.0.shared).await,
                false => charge_all(&mut items, &self.0.memory, &self.0.shared, decision.is_allowed()).await,
            };
            for (met, item) in
                decision.met.iter_mut().zip(&items).filter(|(_, item)| item.answer != Answer::None)
            {
                met.conclude(met.terms_among(self.policy(), asked), &item.charge, charged && item.is_charged);
                match item.answer {
                    Answer::Share(nodes) if !met.is_slot => met.verdict.remaining /= nodes,
                    Answer::EmptyLease(retry_after) => {
                        met.verdict.remaining = 0;
                        met.verdict.admission = met.verdict.admission.max(Admission::NotYet { retry_after });
                    }
                    _ => {}
                }
            }
            decision.choose_alternative();
            decision.conclude();
            if plan.may_hold && charged && delay == Delay::Hold {
                let charges: Vec<_> = items.iter().map(|item| item.charge).collect();
                self.take_place(decision, &charges, self.0.lines.enter(), false);
            }
            if let Some(open) = &mut decision.open {
                self.keep_open(open, &items, charged);
            }
            if !charged && decision.is_allowed() {
                decision.deny(Denial::Unavailable("The rate limit cannot be checked just now."));
            }
            // A limit that could not be read has nothing to tell the client.
            let mut answers = items.iter().map(|item| item.answer);
            decision.met.retain(|_| answers.next() != Some(Answer::None));
        })
    }

    /// The same for a decision that takes slots. It runs as a task of its own, so that if the caller stops
    /// waiting it still ends in a decision, whose drop gives them back.
    pub(super) async fn decide_apart(
        &self,
        request: &Request<'_>,
        mut decision: Decision,
        plan: Box<Plan>,
    ) -> Decision {
        let (limiter, delay) = (self.clone(), request.delay);
        let task = tokio::spawn(async move {
            let no_headers = http::HeaderMap::new();
            let request = Request::of("", "", &no_headers).on_delay(delay);
            limiter.decide_together(&request, &mut decision, plan, &[]).await;
            decision
        });
        match task.await.map_err(tokio::task::JoinError::try_into_panic) {
            Ok(decision) => decision,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and is about to drop the caller too.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    fn keep_open(&self, open: &mut Open, items: &[Item], charged: bool) {
        open.confirm(|index| {
            let item = &items[index];
            let is_charged = charged && item.answer != Answer::None && item.charge.is_taken();
            let keeper = |ticket| Keeper::Shared(item.charge, ticket);
            is_charged.then(|| item.ticket().map_or(Keeper::Memory(item.charge), keeper))
        });
        for item in items.iter().filter(|item| item.is_charged && item.rule.is_slots()) {
            match item.shared_slot() {
                Some(slot) => open.shared_slots.push(slot),
                None => open.slots.push(Holding::new(self.0.memory.clone(), &item.charge)),
            }
        }
    }

    /// Puts the shared stores' own readings in the plan.
    pub(super) async fn visit_shared(
        &self,
        all_met: &[Met],
        plan: &mut Plan,
        visit: Visit,
    ) -> Result<(), CounterError> {
        let mut items = self.items(all_met, plan, &[]);
        for item in &mut items {
            if let Some(store) = item.shared.as_ref().map(|shared| shared.store) {
                store.visit(item, visit).await.ok_or(CounterError::StoreDown)?;
            }
        }
        plan.charges = items.iter().map(|item| item.charge).collect();
        Ok(())
    }

    fn items<'a>(&'a self, all_met: &[Met], plan: &'a Plan, asked: &'a [Terms]) -> Vec<Item<'a>> {
        let mut names = plan.shared_names.iter();
        let items = all_met.iter().zip(&plan.charges).map(|(met, charge)| {
            let limit = &self.policy().limits[met.limit as usize];
            let shared = limit.sharing.as_ref().and_then(|sharing| {
                let counter_name = names.next()?;
                let store = &self.0.shared[sharing.position];
                Some(Shared { store, sharing, counter_name, client_values: values_in(counter_name, limit) })
            });
            let terms = met.terms_among(self.policy(), asked);
            let mut item = Item {
                charge: *charge,
                rule: terms.enforced(),
                is_volatile: terms.is_settled_later() || met.is_slot,
                shared,
                answer: Answer::None,
                fallback: None,
                is_charged: false,
                quota_groups: met.quota_groups(),
            };
            if met.is_slot && item.shared.is_some() {
                item.lease_slot();
            }
            item
        });
        items.collect()
    }
}
