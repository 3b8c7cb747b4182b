//! What a limiter says of a call's descriptors.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use smallvec::SmallVec;
use tidegate_core::{Admission, Rate};

use crate::engine::decision::{Decision, Denial};
use crate::engine::met::{Met, tightest};
use crate::policy::Terms;

#[derive(Debug)]
#[must_use = "the caller has to act on a refusal"]
pub struct Ruling {
    pub(super) decision: Decision,
    /// The terms of the limits that came with descriptors.
    pub(super) asked: Vec<Terms>,
    /// The descriptors that a file calls unlimited, as bits.
    pub(super) unlimited: u64,
    /// By each counter's serial, the descriptors that reached it.
    pub(super) reached_by: SmallVec<u64, 6>,
}

/// Where one descriptor stands under the limit that binds it most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DescriptorStatus<'a> {
    /// A `quota_mode` limit can be over in a call that is allowed.
    pub is_over: bool,
    /// Whether a shadow limit is exceeded while no enforced limit is.
    pub is_shadow_over: bool,
    /// `None` if no limit counts the descriptor.
    pub rate: Option<Rate>,
    /// For a limit from a file, the `name` that it has there, if any.
    pub name: &'a str,
    /// `u64::MAX` if a file calls it unlimited.
    pub remaining: u64,
    /// Until the limit is whole again or, if it is over, until the same call would pass it.
    pub reset_after: Option<Duration>,
}

impl Ruling {
    pub(super) fn new(decision: Decision) -> Self {
        Self { decision, asked: Vec::new(), unlimited: 0, reached_by: SmallVec::new() }
    }

    pub(super) fn add(&mut self, met: Met, descriptors: u64) {
        self.decision.met.push(Met { serial: self.reached_by.len() as u32, ..met });
        self.reached_by.push(descriptors);
    }

    pub fn is_allowed(&self) -> bool {
        self.decision.is_allowed()
    }

    /// Whether it is refused only because a store that must answer is down.
    pub fn is_unavailable(&self) -> bool {
        matches!(self.decision.denial.as_deref(), Some(Denial::Unavailable(_)))
    }

    /// Of the descriptor at this position in the call.
    pub fn status(&self, index: usize) -> DescriptorStatus<'_> {
        let (policy, bit) = (self.decision.policy(), 1u64.unbounded_shl(index as u32));
        let terms = |met: &Met| met.terms_among(policy, &self.asked);
        let reached = self.decision.met.iter().filter(|met| self.reached_by[met.serial as usize] & bit != 0);
        // A file's shadow shows its figures, as in envoyproxy/ratelimit. The policy's own never does.
        let binding = tightest(reached.clone().filter(|met| !terms(met).shadow));
        let is_over = binding.is_some_and(|met| !met.verdict.admission.is_admitted());
        let is_shadow_over = !is_over && reached.clone().any(|met| !met.verdict.admission.is_admitted());
        let Some(met) = binding.or_else(|| reached.clone().find(|met| !met.is_own(policy))) else {
            return DescriptorStatus {
                is_over: matches!(self.decision.denial.as_deref(), Some(Denial::Network)),
                is_shadow_over,
                remaining: if self.unlimited & bit == 0 { 0 } else { u64::MAX },
                ..DescriptorStatus::default()
            };
        };

        let (rate, number) = (terms(met).rule().rate(), met.limit as usize);
        let reset_after = match met.verdict.admission {
            // Their windows are fixed, and end whether or not anything was spent in them.
            _ if !met.is_own(policy) => Some(rate.period().length() - met.now % rate.period().length()),
            Admission::Admitted { .. } => Some(met.verdict.whole_at.saturating_sub(met.now)),
            refusal => refusal.retry_after(),
        };
        let name_in_file = || policy.envoy.leaf_of(number).map_or("", |leaf| &leaf.name);
        DescriptorStatus {
            is_over,
            is_shadow_over,
            rate: Some(rate),
            name: if met.is_own(policy) { policy.limits[number].name() } else { name_in_file() },
            remaining: met.verdict.remaining,
            reset_after: reset_after.map(Duration::from_micros),
        }
    }

    /// Adds the rate headers to the answer to an allowed request.
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        self.decision.write_headers_among(&self.asked, headers);
    }

    /// The whole answer to a refused request.
    pub fn refusal(&self) -> Option<Response<Bytes>> {
        (!self.is_allowed()).then(|| self.decision.refuse(self.decision.caller(), &self.asked))
    }
}
