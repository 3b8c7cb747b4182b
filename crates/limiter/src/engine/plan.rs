//! From a request to the charges that it needs.

mod batch;

use http::{HeaderName, StatusCode};
use tidegate_core::Micros;

use super::Limiter;
use super::decision::{Decision, Denial};
use super::met::{AllMet, Met, Quotas};
use super::stats::Event;
use super::subject::{CounterName, Subject, counters_of, is_by_address};
use crate::policy::body::find_uncertainty;
use crate::policy::index::Candidates;
use crate::policy::permission::{Bar, Clearance};
use crate::policy::upgrade::{UNMETERABLE_UPGRADE, is_unmeterable_upgrade};
use crate::policy::{Limit, Terms, Tier};
use crate::request::{BodyState, Facts};
use crate::store::{Charge, Charges, Key};
use crate::{Attribute, Caller, Delay, Policy, Request};

#[derive(Default)]
pub(super) struct Plan {
    /// One for each of the first entries of the decision's `met`.
    pub(super) charges: Charges,
    /// For each charge of a limit on a shared store, in order, the name that its key there is made from.
    pub(super) shared_names: Vec<CounterName>,
    pub(super) may_hold: bool,
    pub(super) may_stay_open: bool,
    pub(super) is_waived: bool,
    /// The quotas that the caller's ledger counts.
    pub(super) quotas: Quotas,
    /// The request is refused for this unless a limit refuses it first.
    pub(super) bar: Option<Box<Bar>>,
    /// If set, only these limits are charged, for a request that is already rejected, and nothing is recorded.
    pub(super) penalized_limits: Option<Box<[u32]>>,
    pub(super) now: Micros,
}

/// What the selection of one request's limits carries from each limit to the next.
struct Selection {
    access: Access,
    is_barred: bool,
    route_cost: u64,
    /// The limits that reject the request without asking a store.
    denials: Vec<Met>,
}

impl Plan {
    #[inline]
    pub(super) fn at(now: Micros) -> Self {
        Self { now, ..Self::default() }
    }
}

/// What the lists under `networks` say of a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Access {
    Forbidden,
    Exempt,
    Limited,
}

impl Access {
    #[inline]
    pub(super) fn of(facts: &Facts) -> Self {
        let policy = facts.policy;
        let is_in = |networks: &crate::policy::networks::Networks| {
            facts.client().is_some_and(|client| networks.contains(client))
        };
        match () {
            () if is_in(&policy.denied) || !(policy.allowed.is_empty() || is_in(&policy.allowed)) => {
                Self::Forbidden
            }
            () if is_in(&policy.exempt) => Self::Exempt,
            () => Self::Limited,
        }
    }
}

/// A browser sends a preflight by itself, so it spends nothing of its client's unless a limit asks for its method.
/// It does reach the upstream, so it keeps that one's pace, unless strangers could then crowd others out of the line.
pub(super) fn counts_preflights(policy: &Policy, limit: &Limit) -> bool {
    limit.when.reads_method() || (paces_upstream(limit) && treats_all_callers_alike(policy))
}

fn is_common_to_all(limit: &Limit) -> bool {
    limit.by.iter().all(|by| matches!(**by, Attribute::Host | Attribute::Route | Attribute::Region))
}

fn paces_upstream(limit: &Limit) -> bool {
    is_common_to_all(limit)
        && limit.tiers.iter().filter_map(Tier::terms).any(|terms| terms.rule().holds_requests())
}

fn treats_all_callers_alike(policy: &Policy) -> bool {
    let file = policy.file();
    !file.takes_keys()
        && !file.takes_tokens()
        && policy.limits[..file.limits.len()]
            .iter()
            .all(|limit| is_common_to_all(limit) || !limit.is_enforced())
}

/// The units that a request asks of a limit. `route_cost` is the caller's, if it gave one.
#[inline]
pub(super) fn cost_under(limit: &Limit, terms: &Terms, facts: &Facts, route_cost: u64) -> u64 {
    match terms.cost {
        // The caller only looks.
        _ if facts.request.cost == Some(0) => 0,
        _ if limit.is_concurrent => 1,
        Some(own) if !facts.is_preflight() || limit.when.reads_method() => own,
        _ if facts.is_preflight() => 1,
        _ => route_cost,
    }
}

/// The highest under any of the methods that the request may stand for.
#[inline]
pub(super) fn route_cost(all: &[Facts]) -> u64 {
    all.iter().map(Facts::cost).fold(0, u64::max)
}

fn has_account(facts: &Facts) -> bool {
    facts.request.identity.and_then(|identity| identity.account.as_ref()).is_some_and(|name| !name.is_empty())
}

/// What keeps the caller out: a route's demands, or a quota that has no account to charge.
#[inline]
pub(super) fn bar_to(all: &[Facts], candidates: impl Iterator<Item = usize>) -> Option<Bar> {
    let facts = &all[0];
    let Clearance { bar, may_be_anonymous } = Clearance::of(all);
    if bar.is_some() || may_be_anonymous || facts.policy.file().quotas.is_empty() || has_account(facts) {
        return bar;
    }
    let mut limits = candidates.map(|number| &facts.policy.limits[number]);
    let meets_quota = limits.any(|limit| limit.is_quota() && limit.select_among(all).is_ok());
    meets_quota.then(|| if facts.request.identity.is_some() { Bar::NoAccount } else { Bar::NoCredential })
}

impl Limiter {
    /// The decision so far: allowed, unless it is refused without asking the store.
    #[inline]
    pub(super) fn select_all(&self, request: &Request, plan: &mut Plan) -> Decision {
        let policy = self.policy();
        Facts::under_each_method(policy, request, |all| {
            let facts = &all[0];
            if let Some(header) = policy.locator.ignored_header(&facts.origin, request.headers) {
                self.note_untrusted_proxy(facts, header);
            }
            let mut decision =
                Decision::new(self.clone(), facts, Caller::under(&policy.style, request.headers));
            match Access::of(facts) {
                Access::Forbidden => decision.deny(Denial::Network),
                access => self.select(all, access, plan, &mut decision),
            }
            decision
        })
    }

    /// Applies only the lists under `networks`, for a request that meets no limit.
    #[doc(hidden)]
    pub fn screen(&self, request: &Request) -> Decision {
        let facts = Facts::new(self.policy(), request);
        let caller = Caller::under(&self.policy().style, request.headers);
        let mut decision = Decision::new(self.clone(), &facts, caller);
        if Access::of(&facts) == Access::Forbidden {
            decision.deny(Denial::Network);
        }
        decision
    }

    #[inline]
    fn select(&self, all: &[Facts], access: Access, plan: &mut Plan, decision: &mut Decision) {
        let (policy, is_preflight) = (self.policy(), all[0].is_preflight());
        let mut found = Candidates::new();
        let candidates =
            policy.index.candidates_for_any(all, &mut found).iter().map(|number| *number as usize);
        let candidates =
            candidates.filter(|number| !is_preflight || counts_preflights(policy, &policy.limits[*number]));
        let is_body_pending = matches!(all[0].request.body, BodyState::Pending);
        let candidates =
            candidates.filter(|number| !is_body_pending || !policy.limits[*number].depends_on_body(all));
        plan.bar = bar_to(all, candidates.clone()).map(Box::new);
        let mut selection = Selection {
            access,
            is_barred: plan.bar.is_some(),
            route_cost: route_cost(all),
            denials: Vec::new(),
        };
        let first_group = all.chunk_by(|a, b| a.group_index == b.group_index).next().unwrap_or(all);

        for number in candidates.chain(is_preflight.then_some(policy.preflight_limit())) {
            if plan.penalized_limits.as_ref().is_some_and(|indexes| !indexes.contains(&(number as u32))) {
                continue;
            }
            match all[0].group_index.is_some() && policy.limits[number].reads_body() {
                true => self.plan_batch(number, all, &mut selection, plan, decision),
                false => self.plan_matching_limit(number, first_group, &mut selection, plan, decision),
            }
        }
        if !decision.is_allowed() {
            decision.met.clear();
            plan.quotas.clear();
        }
        if !selection.denials.is_empty() {
            decision.met.extend(selection.denials);
        }
    }

    /// Plans the limit at index `number`, if it matches the request under any of the methods in `all`.
    #[inline]
    fn plan_matching_limit(
        &self,
        number: usize,
        all: &[Facts],
        selection: &mut Selection,
        plan: &mut Plan,
        decision: &mut Decision,
    ) {
        let &mut Selection { access, is_barred, route_cost, ref mut denials } = selection;
        let (limit, now) = (&self.policy().limits[number], plan.now);
        let Ok((facts, tier, terms)) = limit.select_among(all) else { return };
        let is_quota = terms.quota().is_some();
        // A stranger must not be able to spend what belongs to an account, or to everyone.
        if (is_barred && !is_by_address(limit, facts)) || (access == Access::Exempt && !is_quota) {
            return;
        }
        if limit.is_concurrent && !facts.request.sees_response {
            return;
        }
        let match_tier = |facts: &Facts, tier, terms: &Terms| {
            let mut met = Met::new(number, tier, terms, cost_under(limit, terms, facts, route_cost));
            if !facts.request.is_dry_run {
                met.effect = terms.effect(met.cost);
            }
            met
        };
        let met = match_tier(facts, tier, terms);
        if is_quota && has_account(facts) && is_unmeterable_upgrade(terms, facts.request) {
            denials.push(met.lacking(now));
            decision.deny(Denial::Unmeterable(StatusCode::BAD_REQUEST, UNMETERABLE_UPGRADE));
            return;
        }
        if (!is_quota || has_account(facts))
            && let Some((status, detail)) = find_uncertainty(limit, all)
        {
            denials.push(met.lacking(now));
            return decision.deny(Denial::Unmeterable(status, detail));
        }
        if is_quota && facts.request.is_metered {
            plan.quotas.extend(has_account(facts).then_some(met));
            return;
        }
        let subject = self.plan_limit(met, facts, now, plan, &mut decision.met);
        if let Subject::Denied(missing) = subject {
            denials.push(met.lacking(now));
            if !terms.shadow {
                decision.deny(Denial::Missing(missing.clone()));
            }
            return;
        }
        for facts in all.iter().filter(|_| all.len() > 1 && limit.is_by_method_or_route()) {
            if let Ok((tier, terms)) = limit.select(facts) {
                self.plan_limit(match_tier(facts, tier, terms), facts, now, plan, &mut decision.met);
            }
        }
        if limit.has_scoped_counters() {
            for (facts, tier, terms) in limit.select_ambiguous(all, terms) {
                self.plan_limit(match_tier(facts, tier, terms), facts, now, plan, &mut decision.met);
            }
        }
    }

    /// Adds a charge to the plan and an entry to `all_met` for each of the limit's counters.
    #[inline]
    pub(super) fn plan_limit(
        &self,
        mut met: Met,
        facts: &Facts,
        now: Micros,
        plan: &mut Plan,
        all_met: &mut AllMet,
    ) -> Subject<'_> {
        met.steps_down = self.step_down(met.limit as usize, facts);
        let (limit, terms) = (&self.policy().limits[met.limit as usize], met.terms(self.policy()));
        let Request { delay, is_dry_run, .. } = *facts.request;
        let charge = met.charge(terms, met.cost, delay, now);
        plan.may_hold |= terms.rule().holds_requests() && delay != Delay::Refuse && !is_dry_run;
        plan.may_stay_open |= terms.is_settled_later() || met.is_slot;
        counters_of(limit, terms, facts, |name| {
            let key = Key(self.0.memory.hasher().hash(name));
            // Two tiers resolve to one key where `by` implies their scopes, and two methods where they share a route.
            let may_repeat = limit.has_scoped_counters() || limit.is_by_method_or_route();
            if may_repeat && plan.charges.iter().any(|planned| planned.key == key) {
                return;
            }
            plan.charges.push(Charge { key, ..charge });
            all_met.push(met);
            if limit.sharing.is_some() {
                plan.shared_names.push(CounterName::from_slice(name));
            }
        })
    }

    fn note_untrusted_proxy(&self, facts: &Facts, header: &HeaderName) {
        self.0.tallies.requests.add(Event::UntrustedForwarding);
        self.0.tallies.untrusted_warning.call_once(|| {
            let peer = facts.client().map(|peer| peer.to_string());
            let is_expected = *header == self.policy().locator.address_header;
            let also = if is_expected { "" } else { ", and name that header in identity.address_header" };
            tracing::warn!(
                "ignoring {header} from {}, so all its clients count as one; if it is your proxy, add it to identity.trusted_proxies{also}",
                peer.unwrap_or_default()
            );
        });
    }
}
