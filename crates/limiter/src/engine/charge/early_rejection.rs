//! Rejects a request before its body is read, if a network list, a permission or a limit that needs no body does.

use crate::Request;
use crate::engine::plan::Plan;
use crate::engine::{Decision, Limiter};
use crate::request::BodyState;

impl Limiter {
    /// Makes a rejection final. `preview` is the decision for [`request.before_body()`](Request::before_body), which
    /// has charged and recorded nothing. `None` if that allows the request: inspect its body, and then decide.
    ///
    /// The rejection is counted and logged, starts blocks and overdraws as any other does.
    pub async fn reject_before_body(&self, request: &Request<'_>, mut preview: Decision) -> Option<Decision> {
        if preview.is_allowed() {
            return None;
        }
        let request = Request { body: BodyState::Pending, ..*request };
        if preview.bar().is_some() {
            // A permission does not change in between, and its rejection is charged to the limits by address.
            return Some(self.decide(&request).await);
        }
        if preview.denial.is_none() {
            self.charge_penalties(&request, &mut preview).await;
        }
        self.record_rejection(&request, &mut preview);
        Some(preview)
    }

    /// Charges the limits that a rejected request changes: those that overdraw, and those that start a block.
    async fn charge_penalties(&self, request: &Request<'_>, preview: &mut Decision) {
        let penalized = preview.met.iter().filter(|met| {
            let terms = met.terms(self.policy());
            let starts_block =
                terms.block > 0 && met.blocked_until == 0 && !met.verdict.admission.is_admitted();
            terms.overdraws() || starts_block
        });
        let limit_indexes = Box::<[u32]>::from_iter(penalized.map(|met| met.limit));
        if limit_indexes.is_empty() {
            return;
        }
        let mut plan = Plan { penalized_limits: Some(limit_indexes), ..Plan::at(self.now()) };
        let mut penalties = self.select_all(request, &mut plan);
        if let Some(unfinished) = self.charge_at_once(request, &mut penalties, &mut plan) {
            penalties = self.finish(request, penalties, unfinished).await;
        }
        for charged in penalties.met.chunk_by(|a, b| a.limit == b.limit) {
            let previewed = preview.met.iter_mut().filter(|met| met.limit == charged[0].limit);
            for (previewed, charged) in previewed.zip(charged) {
                // A counter that has refilled since the preview does not undo the rejection.
                if previewed.verdict.admission <= charged.verdict.admission {
                    *previewed = *charged;
                }
            }
        }
        preview.conclude();
    }
}
