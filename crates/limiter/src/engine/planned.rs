//! A decision in two steps, for a caller that has something to do between choosing the limits and charging them.

use tidegate_core::{Admission, Micros, Verdict};

use super::Limiter;
use super::decision::{Decision, Denial};
use super::met::Met;
use super::plan::Plan;
use crate::policy::{Bar, Limit, QuotaTerms};
use crate::{Policy, Request};

/// A request whose route, permissions and limits are known. Nothing has been charged.
#[must_use = "the request has yet to be charged"]
pub struct Planned<'a> {
    limiter: &'a Limiter,
    request: Request<'a>,
    decision: Decision,
    plan: Plan,
}

/// What a request asks of one quota.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct QuotaCharge<'a> {
    pub quota: &'a Limit,
    pub terms: &'a QuotaTerms,
    /// The positions of the quota in [`Policy::limits`](crate::Policy::limits) and of the terms in its tiers.
    pub position: (usize, usize),
    pub cost: u64,
}

impl<'a> QuotaCharge<'a> {
    pub(super) fn of(met: &Met, policy: &'a Policy) -> Option<Self> {
        let position = (met.limit as usize, met.tier as usize);
        Some(Self {
            quota: &policy.limits[position.0],
            terms: met.terms(policy).quota()?,
            position,
            cost: met.cost,
        })
    }
}

/// What a ledger says to a [`QuotaCharge`]. Times are microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug)]
pub struct QuotaAnswer {
    pub admission: Admission,
    /// With the cost taken off, if it was reserved. `None` if there is no end to it.
    pub remaining: Option<u64>,
    pub renews_at: Micros,
}

impl Limiter {
    /// The first half of [`decide`](Self::decide).
    #[inline]
    #[doc(hidden)]
    pub fn plan<'a>(&'a self, request: &Request<'a>) -> Planned<'a> {
        let mut plan = Plan::at(self.now());
        let decision = self.select_all(request, &mut plan);
        self.assign_eviction_group(&mut plan, &decision);
        Planned { limiter: self, request: *request, decision, plan }
    }
}

impl<'a> Planned<'a> {
    /// Its route, client and caller. It is not refused yet by anything but the lists under `networks`.
    pub fn so_far(&self) -> &Decision {
        &self.decision
    }

    /// Whether only a limit or a quota could refuse it now.
    pub fn is_permitted(&self) -> bool {
        self.decision.is_allowed() && self.plan.bar.is_none()
    }

    pub fn is_dry_run(&self) -> bool {
        self.request.is_dry_run
    }

    pub fn bar(&self) -> Option<&Bar> {
        self.plan.bar.as_deref()
    }

    /// Makes a permitted request count against nothing.
    pub fn waive(&mut self) {
        if self.is_permitted() {
            self.plan = Plan { is_waived: true, ..Plan::at(self.plan.now) };
            self.decision.met.clear();
        }
    }

    /// The quotas that were left to the caller by [`Request::metered`]. Each needs its [`answer`](Self::answer).
    pub fn quota(&self, index: usize) -> Option<QuotaCharge<'a>> {
        QuotaCharge::of(self.plan.quotas.get(index)?, self.limiter.policy())
    }

    pub fn answer(&mut self, index: usize, QuotaAnswer { admission, remaining, renews_at }: QuotaAnswer) {
        let met = &mut self.plan.quotas[index];
        met.verdict = Verdict { admission, remaining: remaining.unwrap_or(u64::MAX), whole_at: renews_at };
        met.now = self.plan.now;
    }

    /// Refuses the request with 503 and charges nothing, because something that it needs is not answering.
    pub fn fail(&mut self, detail: &'static str) {
        self.plan = Plan::at(self.plan.now);
        self.decision.met.clear();
        self.decision.deny(Denial::Unavailable(detail));
    }

    /// Charges every limit or none. If a quota has refused, the limits are only looked at, for the longest wait.
    #[inline]
    pub fn charge(mut self) -> impl Future<Output = Decision> + use<'a> {
        let unfinished = self.limiter.charge_at_once(&self.request, &mut self.decision, &mut self.plan);
        let Self { limiter, request, decision, .. } = self;
        async move {
            match unfinished {
                None => decision,
                Some(plan) => limiter.finish(&request, decision, plan).await,
            }
        }
    }
}

impl std::fmt::Debug for Planned<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Planned").field("request", &self.request).finish_non_exhaustive()
    }
}
