//! From a call's descriptors to the counters that they reach, each once.

use std::ops::Range;

use smallvec::SmallVec;
use tidegate_core::{Effect, Micros};

use super::quota_groups::GroupKey;
use super::{Descriptor, Ruling};
use crate::engine::Limiter;
use crate::engine::decision::Denial;
use crate::engine::met::Met;
use crate::engine::plan::Plan;
use crate::engine::subject::{CounterName, Subject, counter_name, counters_of, has_values};
use crate::policy::index::Candidates;
use crate::policy::{Limit, Terms};
use crate::request::Facts;
use crate::store::Key;
use crate::{Attribute, Delay};

/// One counter, and what some descriptors ask of it.
struct Reach {
    met: Met,
    key: Key,
    descriptors: u64,
    refund: u64,
    /// Where its name is among the names, if it is on a shared store.
    name: Range<usize>,
}

pub(super) struct Reaches<'a, 'f> {
    limiter: &'a Limiter,
    descriptors: &'a [Descriptor<'a>],
    facts: &'a [Facts<'f>],
    all: SmallVec<Reach, 4>,
    names: Vec<u8>,
    /// Limits that refuse for want of a value, and the descriptor that lacked it.
    lacking: Vec<(Met, usize, &'a Attribute)>,
}

impl<'a, 'f> Reaches<'a, 'f> {
    pub(super) fn new(
        limiter: &'a Limiter,
        descriptors: &'a [Descriptor<'a>],
        facts: &'a [Facts<'f>],
    ) -> Self {
        Self { limiter, descriptors, facts, all: SmallVec::new(), names: Vec::new(), lacking: Vec::new() }
    }

    pub(super) fn plan(&mut self, now: Micros, plan: &mut Plan, ruling: &mut Ruling) {
        let policy = self.limiter.policy();
        for index in 0..self.descriptors.len() {
            let has_replaced = self.reach_own(index);
            self.reach_asked(index, has_replaced, ruling);
        }
        if !policy.envoy.is_empty() {
            self.reach_files(ruling);
        }
        self.merge(&ruling.asked);
        self.resolve_quota_groups();

        for Reach { met, key, descriptors, refund, name } in &mut self.all {
            let terms = met.terms_among(policy, &ruling.asked);
            let net = met.cost.abs_diff(*refund);
            (met.cost, met.effect) =
                if *refund > met.cost { (0, Effect::Credit) } else { (net, terms.effect(net)) };
            let mut charge = met.charge(terms, net, Delay::Refuse, now);
            charge.key = *key;
            plan.charges.push(charge);
            if name.end > name.start {
                plan.shared_names.push(CounterName::from_slice(&self.names[name.clone()]));
            }
            ruling.add(*met, *descriptors);
        }
        // A limit is named once only if its entries stand together.
        self.lacking.sort_by_key(|(met, ..)| met.limit);
        for (met, index, missing) in &self.lacking {
            ruling.add(met.lacking(now), 1 << index);
            if !met.shadow {
                ruling.decision.deny(Denial::Missing((*missing).clone()));
            }
        }
    }

    /// The policy's own limits. Says whether the caller's limit took the place of any.
    fn reach_own(&mut self, index: usize) -> bool {
        let (policy, descriptor, facts) =
            (self.limiter.policy(), &self.descriptors[index], &self.facts[index]);
        let (mut found, mut has_replaced) = (Candidates::new(), false);
        for number in policy.index.candidates(facts, &mut found).iter().map(|number| *number as usize) {
            let limit = &policy.limits[number];
            let Ok((tier, terms)) = limit.select(facts) else { continue };
            let is_complete = has_values(limit, facts);
            // Nothing tells of the end of these calls, so no slot can be held for them.
            if limit.is_concurrent
                || (!is_complete && self.facts.iter().any(|other| has_values(limit, other)))
            {
                continue;
            }
            if is_complete && descriptor.limit.is_some() && reads_entries(limit) {
                has_replaced = true;
                continue;
            }
            let cost = terms.cost.filter(|_| descriptor.cost > 0).unwrap_or(descriptor.cost);
            let mut met = Met::new(number, tier, terms, cost);
            met.steps_down = self.limiter.step_down(number, facts);
            if let Subject::Denied(missing) =
                counters_of(limit, terms, facts, |name| self.add(met, name, index))
            {
                self.lacking.push((met, index, missing));
            }
        }
        has_replaced
    }

    /// The limit that came with the descriptor. Where there are files, a domain that nothing knows has none.
    fn reach_asked(&mut self, index: usize, has_replaced: bool, ruling: &mut Ruling) {
        let Descriptor { entries, cost, limit: Some(rate), .. } = self.descriptors[index] else { return };
        let (policy, domain) = (self.limiter.policy(), self.facts[index].domain);
        if !(has_replaced || policy.envoy.is_empty() || policy.envoy.has(domain)) {
            return;
        }
        let number = policy.callers_limit();
        let Some(terms) = policy.limits[number].terms_at(rate) else { return };
        let period = rate.period().to_string();
        let values =
            [domain, &period].into_iter().chain(entries.iter().flat_map(|(key, value)| [*key, *value]));
        let met = Met::new(number, Met::ASKED + ruling.asked.len(), &terms, cost);
        self.add(met, &counter_name(&policy.limits[number], values), index);
        ruling.asked.push(terms);
    }

    /// The limits from envoyproxy/ratelimit's files: one for a descriptor at most.
    fn reach_files(&mut self, ruling: &mut Ruling) {
        let (policy, domain) = (self.limiter.policy(), self.facts[0].domain);
        let unasked = self.descriptors.iter().enumerate().filter(|(_, one)| one.limit.is_none());
        let found: SmallVec<_, 4> = unasked
            .filter_map(|(index, one)| Some((index, policy.envoy.find(domain, one.entries)?)))
            .collect();
        let mut group_keys = Vec::new();
        for (index, (leaf, values)) in &found {
            let limit = &policy.limits[leaf.limit];
            match limit.tiers[0].terms() {
                None => ruling.unlimited |= 1 << index,
                Some(_) if found.iter().any(|(_, (other, _))| other.replaces.contains(&leaf.name)) => {}
                Some(terms) => {
                    let mut met = Met::new(leaf.limit, 0, terms, self.descriptors[*index].cost);
                    let name = counter_name(limit, values.iter().copied());
                    if leaf.is_quota {
                        let key = GroupKey::from_entries(self.descriptors[*index].entries);
                        let group =
                            group_keys.iter().position(|known| *known == key).unwrap_or(group_keys.len());
                        met.quota_groups = 1 << group;
                        group_keys.push(key);
                    }
                    self.add(met, &name, *index);
                }
            }
        }
    }

    fn add(&mut self, mut met: Met, name: &[u8], index: usize) {
        let start = self.names.len();
        if self.limiter.policy().limits[met.limit as usize].sharing.is_some() {
            self.names.extend_from_slice(name);
        }
        let refund = if self.descriptors[index].is_refund { std::mem::take(&mut met.cost) } else { 0 };
        let key = Key(self.limiter.0.memory.hasher().hash(name));
        self.all.push(Reach { met, key, descriptors: 1 << index, refund, name: start..self.names.len() });
    }

    /// The policy's own limits count the request once, at its highest cost and on its tightest terms.
    /// The others count each descriptor, as envoyproxy/ratelimit does.
    fn merge(&mut self, asked: &[Terms]) {
        let policy = self.limiter.policy();
        self.all.sort_unstable_by_key(|reach| (reach.met.limit, reach.key.0));
        self.all.dedup_by(|next, kept| {
            if next.key != kept.key {
                return false;
            }
            let join = if kept.met.is_own(policy) { u64::max } else { u64::saturating_add };
            let cost = join(kept.met.cost, next.met.cost);
            let terms = |reach: &Reach| Some(reach.met.terms_among(policy, asked));
            if kept.met.tier != next.met.tier && !Terms::is_no_looser(terms(kept), terms(next)) {
                kept.met = next.met;
            }
            (kept.met.cost, kept.refund) = (cost, join(kept.refund, next.refund));
            kept.descriptors |= next.descriptors;
            kept.met.quota_groups |= next.met.quota_groups;
            true
        });
    }

    /// The members of a call's only group are ordinary limits. With several groups, a store treats each member
    /// as a shadow, and a group that has only shadow limits and refunds keeps all groups from rejecting.
    fn resolve_quota_groups(&mut self) {
        let all_groups = self.all.iter().fold(0, |groups, reach| groups | reach.met.quota_groups);
        if all_groups == 0 {
            return;
        }
        let can_reject = |reach: &Reach| !reach.met.shadow && reach.refund <= reach.met.cost;
        let enforced = self.all.iter().filter(|reach| can_reject(reach));
        let enforced_groups = enforced.fold(0, |groups, reach| groups | reach.met.quota_groups);
        let has_alternatives = all_groups.count_ones() > 1;
        for reach in self.all.iter_mut().filter(|reach| reach.met.quota_groups != 0) {
            if !(has_alternatives && enforced_groups == all_groups && can_reject(reach)) {
                reach.met.quota_groups = 0;
            }
            reach.met.shadow |= has_alternatives;
        }
    }
}

/// Whether it is a descriptor's entries that lead to this limit, rather than any call at all.
fn reads_entries(limit: &Limit) -> bool {
    let attributes = limit.by.iter().map(|text| &text.value);
    let mut attributes = attributes.chain(limit.when.attributes().map(|(attribute, _)| attribute));
    attributes.any(|attribute| matches!(attribute, Attribute::Attr(_) | Attribute::Ip))
}
