//! Turning a decision's estimates into what its request really cost.

use http::{HeaderMap, StatusCode};
use tidegate_core::Operation;

use super::met::Met;
use super::open::{Keeper, Reserved};
use super::{Decision, QuotaCharge};
use crate::policy::{CostSource, Terms};
use crate::{CostReader, Costs};

impl Decision {
    /// Whether something is left to settle or release. If so, keep the decision until the response has
    /// ended, and then [`settle`](Self::settle) it. Dropping it frees its slots, and leaves the estimates charged.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.open.as_ref().is_some_and(|open| !open.is_empty())
    }

    /// Whether a figure is in the response's body. The request must then go on with
    /// `Accept-Encoding: identity` in place of its own, since only gzip and deflate are decoded.
    pub fn needs_plain_body(&self) -> bool {
        self.is_open() && self.sources().any(|(_, source)| matches!(source, CostSource::Json(_)))
    }

    /// A reader of the response that has this head.
    pub fn reader(&self, status: StatusCode, headers: &HeaderMap) -> CostReader {
        CostReader::new(status, headers, self.sources())
    }

    /// Settles whatever the response's head decides, so that [`write_headers`](Self::write_headers) shows it.
    pub async fn settle_head(&mut self, reader: &CostReader) {
        let is_in_head = |source: &CostSource| matches!(source, CostSource::Header(_));
        let status = reader.status();
        let is_known = |terms: &Terms| !terms.counts(status) || terms.cost_source().is_none_or(is_in_head);
        self.settle_where(Some(status), &reader.costs(), false, is_known).await;
    }

    /// Replaces each estimate by its real cost, even into debt, and frees the slots. A second call does
    /// nothing. With no status the request counts. It is ready at once unless a shared store has to be told.
    pub async fn settle(&mut self, status: impl Into<Option<StatusCode>>, costs: &Costs) {
        #[cfg(feature = "redis")]
        let releases = self.open.iter_mut().flat_map(|open| open.shared_slots.drain(..));
        #[cfg(feature = "redis")]
        let releases = futures_util::future::join_all(releases.map(crate::shared::SharedSlot::release));
        self.settle_where(status.into(), costs, true, |_| true).await;
        #[cfg(feature = "redis")]
        releases.await;
    }

    /// For a call that the caller's ledger does not bill. Its quotas cost nothing, whatever is settled later.
    #[doc(hidden)]
    pub fn waive_quotas(&mut self) {
        self.open.iter_mut().for_each(|open| open.are_quotas_waived = true);
        for met in self.met.iter_mut().filter(|met| met.terms(self.limiter.policy()).quota().is_some()) {
            let estimate = std::mem::take(&mut met.cost);
            correct_quota(met, estimate);
        }
    }

    /// Each quota that the request met, in the order of [`Planned::quota`](crate::Planned::quota). Its cost
    /// is the estimate until it is settled.
    #[doc(hidden)]
    pub fn quotas(&self) -> impl Iterator<Item = QuotaCharge<'_>> {
        self.met.iter().filter_map(|met| QuotaCharge::of(met, self.policy()))
    }

    fn sources(&self) -> impl Iterator<Item = (&str, &CostSource)> {
        let reserved = self.open.iter().flat_map(|open| &open.reserved);
        reserved.filter_map(|one| {
            let met = self.met.iter().find(|met| met.serial == one.serial)?;
            Some((self.policy().limits[met.limit as usize].name(), met.terms(self.policy()).cost_source()?))
        })
    }

    async fn settle_where(
        &mut self,
        status: Option<StatusCode>,
        costs: &Costs,
        is_end: bool,
        is_known: impl Fn(&Terms) -> bool,
    ) {
        let Some(open) = &mut self.open else { return };
        #[cfg(feature = "redis")]
        let mut shared = Vec::new();
        // The turn must end before anything is awaited.
        {
            let turn = self.entry.as_ref().map(|entry| entry.settling(status, is_end));
            if is_end {
                open.slots.clear();
            }
            if open.reserved.is_empty() {
                return;
            }
            // Otherwise a departure that was never taken would go back twice.
            self.hold.iter_mut().for_each(|hold| hold.0.keep_booking());
            let policy = self.limiter.policy();
            let now = turn.as_ref().map_or_else(|| self.limiter.now(), |turn| turn.now);

            for met in &mut self.met {
                let terms = met.terms(policy);
                let position = open.reserved.iter().position(|one| one.serial == met.serial);
                let Some(position) = position.filter(|_| is_known(terms)) else { continue };
                let mut reserved: Reserved = open.reserved.swap_remove(position);
                let figure =
                    terms.cost_source().and_then(|_| costs.of(policy.limits[met.limit as usize].name()));
                if let Some((entry, source)) = self.entry.as_ref().zip(terms.cost_source()) {
                    entry.note_figure(source, figure, costs.is_interrupted);
                }
                let is_waived = open.are_quotas_waived && terms.quota().is_some();
                let is_counted = !is_waived && status.is_none_or(|status| terms.counts(status));
                let estimate = met.cost;
                met.cost = match figure {
                    _ if !is_counted => 0,
                    Some(reported) if costs.is_interrupted => reported.max(estimate),
                    Some(reported) => reported,
                    None if status.is_none_or(|status| terms.keeps_estimate(status)) => estimate,
                    None => 0,
                };

                let look = Operation { cost: 0, ..terms.zoned.plan(0, now) };
                match (reserved.correction(estimate, met.cost, look), reserved.keeper) {
                    (_, Keeper::Caller) => correct_quota(met, estimate),
                    (None, _) => {}
                    (Some(correction), Keeper::Memory(_)) => {
                        met.update(terms, &self.limiter.0.memory.correct(&correction));
                    }
                    #[cfg(feature = "redis")]
                    (Some(correction), Keeper::Shared(_, ticket)) => shared.push(async move {
                        if let Some((look, nodes)) = ticket.correct(correction).await {
                            met.update(terms, &look);
                            met.verdict.remaining /= nodes;
                        }
                    }),
                }
            }
        }
        #[cfg(feature = "redis")]
        futures_util::future::join_all(shared).await;
    }
}

fn correct_quota(met: &mut Met, estimate: u64) {
    if met.has_end() {
        met.verdict.remaining = met.verdict.remaining.saturating_add(estimate).saturating_sub(met.cost);
    }
}
