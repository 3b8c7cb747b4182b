//! Counts each element of a top-level JSON array, such as a JSON-RPC batch, as one request.

use http::StatusCode;
use indexmap::IndexMap;
use tidegate_core::MAX_UNITS;

use crate::engine::Limiter;
use crate::engine::decision::{Decision, Denial};
use crate::engine::met::Met;
use crate::engine::plan::{Plan, Selection};
use crate::engine::subject::CounterName;
use crate::policy::{Limit, Terms};
use crate::request::Facts;
use crate::store::Charge;

const MIXED_QUOTA_PARAMETERS: &str =
    "The elements of this batch have different allowances or prices. Send them in separate requests.";

/// What the elements together ask of one counter. A quota that the caller's ledger counts has no `charge`.
struct Total {
    met: Met,
    charge: Option<Charge>,
    shared_name: Option<CounterName>,
}

impl Limiter {
    /// Plans the limit at `limit_index` for each group of equal elements, and adds up the costs for each counter.
    pub(super) fn plan_batch(
        &self,
        limit_index: usize,
        all: &[Facts],
        selection: &mut Selection,
        plan: &mut Plan,
        decision: &mut Decision,
    ) {
        let (policy, request) = (self.policy(), all[0].request);
        let limit = &policy.limits[limit_index];
        let (earlier_met, earlier_denial_count) =
            (std::mem::take(&mut decision.met), selection.denials.len());
        let (mut totals, mut has_fieldless_element) = (IndexMap::<_, Total>::new(), false);

        for group in all.chunk_by(|a, b| a.group_index == b.group_index) {
            // To a limit that finds none of its fields in them, the elements are data and not calls.
            let element_count = match has_any_field(limit, &group[0]) {
                true => group[0].element_count(),
                false if std::mem::replace(&mut has_fieldless_element, true) => continue,
                false => 1,
            };
            let mut group_plan = Plan::at(plan.now);
            self.plan_matching_limit(limit_index, group, selection, &mut group_plan, decision);
            plan.may_hold |= group_plan.may_hold;
            plan.may_stay_open |= group_plan.may_stay_open;

            let (mut charges, mut names) =
                (group_plan.charges.into_iter(), group_plan.shared_names.into_iter());
            for mut met in std::mem::take(&mut decision.met).into_iter().chain(group_plan.quotas) {
                let (charge, shared_name) = (charges.next(), names.next());
                let total = totals.entry(charge.map(|charge| charge.key.0));
                let total = total.or_insert(Total { met: Met { cost: 0, ..met }, charge, shared_name });
                let (terms, total_terms) = (met.terms(policy), total.met.terms(policy));
                if terms.quota() != total_terms.quota() {
                    decision.deny(Denial::Unmeterable(
                        StatusCode::UNSUPPORTED_MEDIA_TYPE,
                        MIXED_QUOTA_PARAMETERS,
                    ));
                }
                // A request holds one slot, however many elements it has.
                if !met.is_slot {
                    met.cost =
                        met.cost.saturating_mul(element_count).saturating_add(total.met.cost).min(MAX_UNITS);
                }
                let is_stricter = !Terms::is_no_looser(Some(total_terms), Some(terms));
                total.met = Met { cost: met.cost, ..if is_stricter { met } else { total.met } };
            }
        }

        decision.met = earlier_met;
        selection.denials.truncate(earlier_denial_count + 1);
        for Total { mut met, charge, shared_name } in totals.into_values() {
            let terms = met.terms(policy);
            if !request.is_dry_run {
                met.effect = terms.effect(met.cost);
            }
            let Some(Charge { key, .. }) = charge else {
                plan.quotas.push(met);
                continue;
            };
            plan.charges.push(Charge { key, ..met.charge(terms, met.cost, request.delay, plan.now) });
            plan.shared_names.extend(shared_name);
            decision.met.push(met);
        }
    }
}

fn has_any_field(limit: &Limit, facts: &Facts) -> bool {
    let mut fields = limit.attributes().map(|(attribute, _)| facts.field(attribute));
    fields.any(|field| field.is_doubtful || !field.values.is_empty())
}
