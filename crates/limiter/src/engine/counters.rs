//! Reading, resetting and blocking one client's counters, for operators.

use std::time::Duration;

use http::HeaderMap;

use super::Limiter;
use super::met::{AllMet, Met, Standing};
use super::plan::Plan;
use super::subject::Subject;
use crate::policy::Limit;
use crate::policy::file::suggest;
use crate::request::Facts;
use crate::store::Visit;
use crate::{Attribute, Request};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CounterError {
    /// The values given do not name a client.
    #[error("{0}")]
    UnknownClient(String),
    #[error("the store that holds these counters is not answering")]
    StoreDown,
}

impl Limiter {
    /// Where the client with these values stands, under one limit or under each that counts by them.
    /// A global limit is shown only by name. Values that overrides test choose the terms.
    /// The separate counters of overrides are included, except those that the values rule out.
    pub async fn counters(
        &self,
        client: &[(Attribute, String)],
        limit: Option<&str>,
    ) -> Result<Vec<Standing<'_>>, CounterError> {
        self.visit(client, limit, Visit::Look).await
    }

    /// Forgets what that client has used, lifts its blocks, and says where it now stands.
    pub async fn reset(
        &self,
        client: &[(Attribute, String)],
        limit: Option<&str>,
    ) -> Result<Vec<Standing<'_>>, CounterError> {
        self.visit(client, limit, Visit::Reset).await
    }

    /// Refuses that client for `length` from now, in place of any earlier block. A length of zero lifts the
    /// block, and keeps what the client has used. Requests whose terms are unlimited meet no block.
    pub async fn block(
        &self,
        client: &[(Attribute, String)],
        limit: Option<&str>,
        length: Duration,
    ) -> Result<Vec<Standing<'_>>, CounterError> {
        self.visit(client, limit, Visit::Block(tidegate_core::micros(length))).await
    }

    async fn visit(
        &self,
        client: &[(Attribute, String)],
        limit: Option<&str>,
        visit: Visit,
    ) -> Result<Vec<Standing<'_>>, CounterError> {
        let (all_met, plan) = self.counters_named(client, limit).map_err(CounterError::UnknownClient)?;
        self.visit_planned(all_met, plan, visit).await
    }

    pub(super) async fn visit_planned(
        &self,
        mut all_met: AllMet,
        mut plan: Plan,
        visit: Visit,
    ) -> Result<Vec<Standing<'_>>, CounterError> {
        let memory = &self.0.memory;
        let own = all_met
            .iter()
            .zip(&plan.charges)
            .filter(|(met, _)| self.policy().limits[met.limit as usize].sharing.is_none());
        own.for_each(|(_, charge)| memory.visit(charge.key, visit));
        memory.look(&mut plan.charges, memory.clock().now());
        #[cfg(feature = "redis")]
        self.visit_shared(&all_met, &mut plan, visit).await?;
        let standings = all_met.iter_mut().zip(&plan.charges).map(|(met, charge)| {
            met.conclude(met.terms(self.policy()), charge, false);
            met.standing(self.policy())
        });
        Ok(standings.collect())
    }

    fn counters_named(
        &self,
        client: &[(Attribute, String)],
        only: Option<&str>,
    ) -> Result<(AllMet, Plan), String> {
        let (policy, now, headers) = (self.policy(), self.now(), HeaderMap::new());
        if let Some(name) = only.filter(|name| policy.limits.iter().all(|limit| limit.name() != *name)) {
            let names: Vec<_> = policy.limits.iter().map(Limit::name).collect();
            return Err(format!("no limit has that name; {}", suggest(name, &names)));
        }
        let given = |wanted| {
            client.iter().find(|(attribute, _)| *attribute == wanted).map(|(_, value)| value.as_str())
        };
        let address = given(Attribute::Ip)
            .map(str::parse)
            .transpose()
            .map_err(|_| "`ip` is an address, such as 203.0.113.7")?;
        let request = Request::of("", given(Attribute::Path).unwrap_or_default(), &headers).peer(address);
        let mut facts = Facts::new(policy, &request);
        facts.given = client;

        let (mut all_met, mut plan) = (AllMet::new(), Plan::default());
        for (number, limit) in policy.limits.iter().enumerate() {
            let is_wanted = !limit.is_quota()
                && only.map_or(!limit.by.is_empty() && number < policy.limits().len(), |name| {
                    name == limit.name()
                });
            if !is_wanted {
                continue;
            }
            for (tier, terms) in limit.list_counter_tiers(&facts) {
                let subject =
                    self.plan_limit(Met::new(number, tier, terms, 1), &facts, now, &mut plan, &mut all_met);
                if let (Some(name), Subject::Skipped(missing) | Subject::Denied(missing)) = (only, subject) {
                    return Err(format!("`{name}` counts by `{missing}`, so give its value"));
                }
            }
        }
        if all_met.is_empty() {
            return Err(
                "no limit counts by these values; give a client's `ip`, or what a limit's `by` names"
                    .to_owned(),
            );
        }
        Ok((all_met, plan))
    }
}
