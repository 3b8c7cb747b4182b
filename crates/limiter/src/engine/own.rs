//! The limits and quotas that one caller meets in general, apart from any one request.

use http::HeaderMap;

use super::met::{AllMet, Met, Standing};
use super::plan::{Access, Plan};
use super::{CounterError, Limiter, QuotaCharge};
use crate::policy::Limit;
use crate::policy::published::varies_by_request;
use crate::request::Facts;
use crate::store::Visit;
use crate::{Attribute, Identity, Request};

#[doc(hidden)]
impl Limiter {
    /// Where the sender of `request` stands under each limit that it may know of, with nothing spent.
    /// A limit with a counter for each path, parameter or the like has no one figure, and is left out.
    pub async fn own_counters(&self, request: &Request<'_>) -> Result<Vec<Standing<'_>>, CounterError> {
        let (all_met, plan) = self.counters_of_sender(request);
        let mut standings = self.visit_planned(all_met, plan, Visit::Look).await?;
        // A repeated header gives a limit two counters, and the tighter binds.
        standings.dedup_by(|next, kept| {
            let is_duplicate = (next.name, next.scope) == (kept.name, kept.scope);
            if is_duplicate && next.remaining < kept.remaining {
                *kept = *next;
            }
            is_duplicate
        });
        Ok(standings)
    }

    /// Each quota that the sender of `request` may know of, at no cost.
    pub fn own_quotas(&self, request: &Request) -> Vec<QuotaCharge<'_>> {
        let mut quotas = self.usual_quotas(self.policy().public_limits(), request, varies_by_request);
        quotas.retain(|charge| self.policy().is_counter_public(&charge.quota.tiers[charge.position.1]));
        quotas
    }

    /// Each quota that an account can meet on this node, private ones too, at no cost. An override that tests
    /// more than the account, its plan and the region is passed over, unless it has a separate counter.
    pub fn account_quotas(&self, holder: &Identity) -> Vec<QuotaCharge<'_>> {
        use Attribute::{Account, Authenticated, Plan, Region};
        let (limits, headers) = (self.policy().limits.iter().enumerate(), HeaderMap::new());
        let request = Request::of("", "", &headers).identity(holder);
        self.usual_quotas(limits, &request, |it| !matches!(it, Account | Authenticated | Plan | Region))
    }

    fn usual_quotas<'a>(
        &'a self,
        limits: impl Iterator<Item = (usize, &'a Limit)>,
        request: &Request,
        varies: fn(&Attribute) -> bool,
    ) -> Vec<QuotaCharge<'a>> {
        let facts = Facts::new(self.policy(), request);
        let quotas = limits.filter(|(_, limit)| limit.is_quota()).flat_map(|(number, quota)| {
            quota.list_caller_tiers(&facts, varies).into_iter().filter_map(move |(tier, terms)| {
                Some(QuotaCharge { quota, terms: terms.quota()?, position: (number, tier), cost: 0 })
            })
        });
        quotas.collect()
    }

    fn counters_of_sender(&self, request: &Request) -> (AllMet, Plan) {
        let (facts, now) = (Facts::new(self.policy(), request), self.now());
        let (mut all_met, mut plan) = (AllMet::new(), Plan::default());
        let is_limited = Access::of(&facts) == Access::Limited;
        for (number, limit) in self.policy().public_limits().filter(|_| is_limited) {
            if limit.is_quota() || limit.by.iter().any(|by| varies_by_request(by)) {
                continue;
            }
            for (tier, terms) in limit.list_caller_tiers(&facts, varies_by_request) {
                if !terms.shadow && self.policy().is_counter_public(&limit.tiers[tier]) {
                    self.plan_limit(Met::new(number, tier, terms, 1), &facts, now, &mut plan, &mut all_met);
                }
            }
        }
        (all_met, plan)
    }
}
