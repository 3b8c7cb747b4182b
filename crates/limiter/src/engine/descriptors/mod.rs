//! Decisions about several descriptors at once, as Envoy's rate limit filter asks for them.

mod charge_mode;
mod quota_groups;
mod reach;
mod ruling;

use http::HeaderMap;
use smallvec::SmallVec;
use tidegate_core::{Micros, Rate};

use self::charge_mode::ChargeMode;
use self::reach::Reaches;
pub use self::ruling::{DescriptorStatus, Ruling};
use super::decision::Denial;
use super::plan::{Access, Plan};
use super::{Decision, Limiter};
use crate::request::{Facts, parse_address};
use crate::store::{Charge, has_available_group};
use crate::{Caller, Delay, Request};

/// One way of describing a request. Its entries are `attr:KEY`, and `remote_address` is also `ip`.
#[derive(Clone, Copy)]
pub struct Descriptor<'a> {
    pub entries: &'a [(&'a str, &'a str)],
    /// 0 only looks.
    pub cost: u64,
    /// Gives the cost back instead of spending it.
    pub is_refund: bool,
    /// The caller's own limit, in place of those that the entries lead to. It counts in fixed windows.
    pub limit: Option<Rate>,
}

impl<'a> Descriptor<'a> {
    /// The most that one decision takes. Sets of descriptors are the bits of a `u64`.
    pub const MOST: usize = 64;

    /// With a cost of 1.
    pub fn new(entries: &'a [(&'a str, &'a str)]) -> Self {
        Self { entries, cost: 1, is_refund: false, limit: None }
    }

    fn request(&self, no_headers: &'a HeaderMap) -> Request<'a> {
        let address = self.entries.iter().find(|(key, _)| *key == "remote_address");
        let address = address.and_then(|(_, text)| parse_address(text.as_bytes()));
        Request::of("", "", no_headers).peer(address).attributes(self.entries)
    }
}

/// Leaves out the entries, which may hold credentials.
impl std::fmt::Debug for Descriptor<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Descriptor").field("cost", &self.cost).finish_non_exhaustive()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a call has from 1 to {} descriptors", Descriptor::MOST)]
pub struct DescriptorCountError;

impl Limiter {
    /// Judges each descriptor on its own, and charges every counter that they reach or none. Nothing is ever delayed.
    ///
    /// Refunds and limits with `overdraw` apply even if the call is rejected. So does a cost under a limit from an
    /// envoyproxy/ratelimit file or from the caller, if the cost is above 1 or exceeds that limit: Envoy may be
    /// reporting a response that it has already sent.
    ///
    /// ```
    /// # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
    /// use tidegate::{Descriptor, Limiter, Policy};
    ///
    /// let limiter = Limiter::new(Policy::from_yaml("limits: {users: {rate: 5/min, by: 'attr:user'}}")?)?;
    /// let ruling = limiter.decide_descriptors("shop", &[Descriptor::new(&[("user", "ann")])]).await?;
    /// assert_eq!((ruling.is_allowed(), ruling.status(0).remaining), (true, 4));
    /// # Ok::<(), Box<dyn std::error::Error>>(()) })?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn decide_descriptors(
        &self,
        domain: &str,
        descriptors: &[Descriptor<'_>],
    ) -> impl Future<Output = Result<Ruling, DescriptorCountError>> {
        self.evaluate_descriptors(domain, descriptors, ChargeMode::CheckAndConsume)
    }

    /// Reports whether the costs would fit, and changes no counter. A refund counts as a cost of 0.
    pub fn check_descriptors(
        &self,
        domain: &str,
        descriptors: &[Descriptor<'_>],
    ) -> impl Future<Output = Result<Ruling, DescriptorCountError>> {
        self.evaluate_descriptors(domain, descriptors, ChargeMode::Check)
    }

    /// Charges every cost, even beyond its limit, and reports the state of the counters afterwards.
    pub fn consume_descriptors(
        &self,
        domain: &str,
        descriptors: &[Descriptor<'_>],
    ) -> impl Future<Output = Result<Ruling, DescriptorCountError>> {
        self.evaluate_descriptors(domain, descriptors, ChargeMode::Consume)
    }

    async fn evaluate_descriptors(
        &self,
        domain: &str,
        descriptors: &[Descriptor<'_>],
        mode: ChargeMode,
    ) -> Result<Ruling, DescriptorCountError> {
        if !(1..=Descriptor::MOST).contains(&descriptors.len()) {
            return Err(DescriptorCountError);
        }
        let now = self.now();
        let (mut ruling, shared) = self.rule_here(domain, descriptors, mode, now);
        if let Some(plan) = shared {
            self.apply_shared_plan(&mut ruling, plan, mode).await;
        }
        if mode == ChargeMode::CheckAndConsume
            && let excess @ 1.. = ruling.find_uncharged_excess()
        {
            Box::pin(self.consume_excess(domain, descriptors, excess, now)).await;
        }
        self.tally(&ruling.decision);
        if self.0.watcher.get().is_some() || self.0.log.get().is_some() {
            let entries: SmallVec<_, 8> = descriptors.iter().flat_map(|one| one.entries).copied().collect();
            let no_headers = HeaderMap::new();
            let request = Request::of("", "", &no_headers)
                .attributes(&entries)
                .peer(ruling.decision.client())
                .without_response()
                .on_delay(Delay::Refuse);
            self.note_activity(&request, &ruling.decision, now);
            self.0.log.get().iter().for_each(|log| log.write_ruling(domain, &request, &ruling.decision));
        }
        Ok(ruling)
    }

    /// Charges the counters that rejected a cost of 1. The call's other counters stay uncharged, so that a
    /// rejected client cannot drain a limit that it shares with others.
    async fn consume_excess(&self, domain: &str, descriptors: &[Descriptor<'_>], excess: u64, now: Micros) {
        let mode = ChargeMode::ConsumeExcess(excess);
        if let (mut ruling, Some(plan)) = self.rule_here(domain, descriptors, mode, now) {
            self.apply_shared_plan(&mut ruling, plan, mode).await;
        }
    }

    async fn apply_shared_plan(&self, ruling: &mut Ruling, plan: Box<Plan>, mode: ChargeMode) {
        let no_headers = HeaderMap::new();
        let request =
            Request::of("", "", &no_headers).on_delay(Delay::Refuse).dry_run(mode == ChargeMode::Check);
        self.decide_together(&request, &mut ruling.decision, plan, &ruling.asked).await;
    }

    /// Hands the plan back if a shared store has a part in it.
    fn rule_here(
        &self,
        domain: &str,
        descriptors: &[Descriptor],
        mode: ChargeMode,
        now: Micros,
    ) -> (Ruling, Option<Box<Plan>>) {
        let (policy, no_headers) = (self.policy(), HeaderMap::new());
        let requests: SmallVec<_, 4> = descriptors.iter().map(|one| one.request(&no_headers)).collect();
        let mut all_facts = SmallVec::<_, 4>::new();
        for request in &requests {
            let mut facts = Facts::new(policy, request);
            facts.domain = domain;
            facts.find_route();
            all_facts.push(facts);
        }
        // The descriptors are of one request, so its client's place under `networks` holds for all of them.
        let located = all_facts.iter().find(|facts| facts.client().is_some()).unwrap_or(&all_facts[0]);
        let mut ruling = Ruling::new(Decision::new(self.clone(), located, Caller::default()));
        let mut plan = Plan::default();
        match Access::of(located) {
            Access::Forbidden => ruling.decision.deny(Denial::Network),
            Access::Exempt => {}
            Access::Limited => Reaches::new(self, descriptors, &all_facts).plan(now, &mut plan, &mut ruling),
        }
        mode.apply(descriptors, &mut plan.charges, &mut ruling, now);
        if !plan.shared_names.is_empty() {
            return (ruling, Some(Box::new(plan)));
        }

        let Ruling { decision, asked, .. } = &mut ruling;
        let charged = self.0.memory.apply_if(&mut plan.charges, now, |charges| {
            let counters =
                decision.met.iter().zip(charges).map(|(met, charge)| (met.quota_groups(), charge.fits()));
            mode != ChargeMode::Check
                && decision.is_allowed()
                && charges.iter().all(Charge::admits)
                && has_available_group(counters)
        });
        for (met, charge) in decision.met.iter_mut().zip(&plan.charges) {
            met.conclude(met.terms_among(policy, asked), charge, charged);
        }
        decision.choose_alternative();
        decision.conclude();
        (ruling, None)
    }
}
