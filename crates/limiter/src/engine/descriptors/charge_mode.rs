//! Whether a call's costs are only checked, charged if they fit, or always charged.

use tidegate_core::{Effect, Micros};

use super::{Descriptor, Ruling};
use crate::engine::met::Met;
use crate::policy::Terms;
use crate::store::Charge;
use crate::{Delay, Policy};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ChargeMode {
    CheckAndConsume,
    Check,
    Consume,
    /// Consumes only from the ratelimit-compatible limits of the descriptors in this bit set.
    ConsumeExcess(u64),
}

impl ChargeMode {
    /// Adjusts `charges`, which were planned as all-or-none and correspond to the first counters of `ruling`.
    #[inline]
    pub(super) fn apply(
        self,
        descriptors: &[Descriptor],
        charges: &mut [Charge],
        ruling: &mut Ruling,
        now: Micros,
    ) {
        let Ruling { decision, asked, reached_by, .. } = ruling;
        let policy = decision.limiter.policy();
        if self == Self::CheckAndConsume && policy.envoy.is_empty() && asked.is_empty() {
            return;
        }
        let weighted = descriptors.iter().enumerate().filter(|(_, descriptor)| descriptor.cost > 1);
        let weighted_descriptors = weighted.fold(0, |bits, (index, _)| bits | (1 << index));
        let has_one_counter = decision.met.len() == 1;

        for ((met, charge), &reaching_descriptors) in decision.met.iter_mut().zip(charges).zip(&*reached_by) {
            let terms = met.terms_among(policy, asked);
            (met.effect, met.cost) = match self {
                Self::Check => (Effect::Spend, met.cost),
                Self::ConsumeExcess(excess) if met.is_own(policy) || reaching_descriptors & excess == 0 => {
                    (Effect::Spend, 0)
                }
                _ if met.cost == 0 => continue,
                Self::Consume | Self::ConsumeExcess(_) => (Effect::Overdraw, met.cost),
                // A report after the response has no marker, and envoyproxy/ratelimit charges every call. A cost
                // of 1 is charged in a second pass if it does not fit, which a call's only counter does not need.
                Self::CheckAndConsume
                    if (has_one_counter || reaching_descriptors & weighted_descriptors != 0)
                        && charges_excess(met, terms, policy) =>
                {
                    (Effect::Overdraw, met.cost)
                }
                Self::CheckAndConsume => continue,
            };
            let block = if self == Self::Check { 0 } else { charge.block };
            *charge = Charge { key: charge.key, block, ..met.charge(terms, met.cost, Delay::Refuse, now) };
        }
    }
}

impl Ruling {
    /// Returns, as a bit set, the descriptors whose cost exceeded a ratelimit-compatible limit and was not charged.
    #[inline]
    pub(super) fn find_uncharged_excess(&self) -> u64 {
        let policy = self.decision.policy();
        let counters = self.decision.met.iter().filter(|met| {
            !met.verdict.admission.is_admitted()
                && met.effect == Effect::Spend
                && met.cost > 0
                && charges_excess(met, met.terms_among(policy, &self.asked), policy)
        });
        counters.fold(0, |descriptors, met| descriptors | self.reached_by[met.serial as usize])
    }
}

/// True for a limit from a ratelimit file or from the caller, except a limit of 0, which needs no count.
fn charges_excess(met: &Met, terms: &Terms, policy: &Policy) -> bool {
    !met.is_own(policy) && terms.rule().size() > 0
}
