//! One counter's part in a decision: what is asked of the store, and what its answer means.

use std::time::{Duration, SystemTime};

use smallvec::SmallVec;
use tidegate_core::{Admission, Effect, Micros, Reading, SECOND, Verdict};

use crate::clock::system_time;
use crate::policy::Terms;
use crate::store::{Charge, Key};
use crate::{Delay, Policy};

pub(super) type AllMet = SmallVec<Met, 3>;
pub(super) type Quotas = SmallVec<Met, 1>;

/// Nobody knows when a slot will come free or pressure will fall, so these waits are only advice.
const WAIT_FOR_SLOT: Micros = SECOND;
const WAIT_FOR_RELIEF: Micros = 5 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Met {
    pub(super) limit: u32,
    pub(super) tier: u32,
    /// Among the counters of a call with descriptors, or of a decision that is open.
    pub(super) serial: u32,
    /// How far a load signal has lowered its terms.
    pub(super) steps_down: u8,
    pub(super) is_slot: bool,
    pub(super) shadow: bool,
    /// Its groups of `quota_mode` descriptors, as a bit set. A call needs room in every member of one group.
    pub(super) quota_groups: u64,
    pub(super) effect: Effect,
    pub(super) cost: u64,
    pub(super) verdict: Verdict,
    /// By the clock of the counter's store.
    pub(super) now: Micros,
    /// Until the same cost fits again, if it fitted and `overdraw` charged it. A refused request waits for that too.
    pub(super) fits_again_in: Micros,
    pub(super) blocked_until: Micros,
}

impl Met {
    /// Tiers from here on are not the policy's, but the terms that a caller asked for.
    pub(super) const ASKED: usize = 1 << 31;
    /// The serial of an entry that has no charge. Limits count up from 0, and quotas down from `u32::MAX`.
    const NO_SERIAL: u32 = 1 << 31;

    #[inline]
    pub(super) fn new(limit: usize, tier: usize, terms: &Terms, cost: u64) -> Self {
        let verdict = Verdict { admission: Admission::AT_ONCE, remaining: 0, whole_at: 0 };
        Self {
            limit: limit as u32,
            tier: tier as u32,
            serial: Self::NO_SERIAL,
            steps_down: 0,
            is_slot: terms.rule().is_slots(),
            shadow: terms.shadow,
            quota_groups: 0,
            effect: Effect::Spend,
            cost,
            verdict,
            now: 0,
            fits_again_in: 0,
            blocked_until: 0,
        }
    }

    /// As refused for want of a value, without asking a store.
    pub(super) fn lacking(self, now: Micros) -> Self {
        Self { verdict: Verdict { admission: Admission::Never, remaining: 0, whole_at: now }, now, ..self }
    }

    /// A quota that bills without a cap has no remainder to tell.
    #[inline]
    pub(super) fn has_end(&self) -> bool {
        self.verdict.remaining != u64::MAX
    }

    /// Whether the limit is in the policy itself, and not from a ratelimit file or the caller.
    #[inline]
    pub(super) fn is_own(&self, policy: &Policy) -> bool {
        (self.limit as usize) < policy.envoy.first_limit
    }

    /// What to ask of a store, but for the key. `amount` is the cost, or what a credit gives back.
    #[inline]
    pub(super) fn charge(&self, terms: &Terms, amount: u64, delay: Delay, now: Micros) -> Charge {
        let (rule, mut operation) = (terms.enforced(), terms.zoned.plan(self.cost, now));
        if delay == Delay::Refuse && rule.holds_requests() {
            operation = rule.without_delay(&operation);
        }
        let operation = rule.with_effect(&operation, self.effect, amount);
        let block = if self.effect == Effect::Credit { 0 } else { terms.block };
        Charge { effect: self.effect, block, ..Charge::new(Key(0), operation, self.shadow) }
    }

    #[inline]
    pub(super) fn terms_among<'a>(&self, policy: &'a Policy, asked: &'a [Terms]) -> &'a Terms {
        (self.tier as usize)
            .checked_sub(Self::ASKED)
            .map_or_else(|| self.terms(policy), |index| &asked[index])
    }

    #[inline(always)]
    pub(super) fn terms<'a>(&self, policy: &'a Policy) -> &'a Terms {
        let tier = &policy.limits[self.limit as usize].tiers[self.tier as usize];
        tier.terms()
            .expect("an unlimited tier counts nothing, so it is never met")
            .lowered_by(self.steps_down)
    }

    #[inline]
    pub(super) fn conclude(&mut self, terms: &Terms, charge: &Charge, charged: bool) {
        let Charge { operation, reading, effect, .. } = charge;
        self.now = reading.now;
        self.verdict = match effect {
            Effect::Overdraw => self.overdrawn(terms, charge),
            _ => terms.enforced().verdict(operation, reading, charged && charge.fits()),
        };
        self.verdict.remaining =
            self.verdict.remaining.saturating_sub(terms.enforced().size() - terms.rule().size());
        if self.is_slot || self.steps_down > 0 || charge.is_blocked() {
            self.amend(terms, charge);
        }
    }

    /// For what a rule knows nothing of.
    fn amend(&mut self, terms: &Terms, charge: &Charge) {
        let Verdict { admission, remaining, whole_at } = &mut self.verdict;
        match admission {
            Admission::NotYet { retry_after } if self.is_slot => *retry_after = WAIT_FOR_SLOT,
            Admission::Never if self.steps_down > 0 && (self.cost.max(1) <= terms.full_size) => {
                *admission = Admission::NotYet { retry_after: WAIT_FOR_RELIEF };
            }
            _ => {}
        }
        if self.is_slot {
            *whole_at = (*whole_at).min(self.now + WAIT_FOR_SLOT);
        }
        if charge.is_blocked() && self.effect != Effect::Credit {
            self.blocked_until = charge.blocked_until;
            let retry_after = self.blocked_until.saturating_sub(self.now);
            *admission = (*admission).max(Admission::NotYet { retry_after });
            (*remaining, *whole_at) = (0, (*whole_at).max(self.blocked_until));
        }
    }

    /// Takes the remainder from a later look at the counter.
    pub(super) fn update(&mut self, terms: &Terms, look: &Charge) {
        let admission = self.verdict.admission;
        self.conclude(terms, look, false);
        self.verdict.admission = admission;
    }

    fn overdrawn(&mut self, terms: &Terms, Charge { operation, reading, .. }: &Charge) -> Verdict {
        let rule = terms.enforced();
        if reading.fits && operation.room(reading) / 2 < operation.cost {
            let again = rule.verdict_overdrawn(operation, &Reading { fits: false, ..*reading });
            self.fits_again_in = again.admission.retry_after().unwrap_or(0);
        }
        rule.verdict_overdrawn(operation, reading)
    }

    pub(super) fn standing<'a>(&self, policy: &'a Policy) -> Standing<'a> {
        Standing {
            name: policy.limits[self.limit as usize].name(),
            scope: self.terms(policy).counter_scope(),
            limit: self.terms(policy).rule().size(),
            remaining: self.verdict.remaining,
            reset_after: Duration::from_micros(self.verdict.whole_at.saturating_sub(self.now)),
            reset_at: system_time(self.verdict.whole_at),
            refuses: !self.verdict.admission.is_admitted(),
            shadow: self.shadow,
            is_concurrent: self.is_slot,
            blocked_for: (self.blocked_until > 0)
                .then(|| Duration::from_micros(self.blocked_until.saturating_sub(self.now))),
        }
    }
}

/// Where a client stands under one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Standing<'a> {
    pub name: &'a str,
    /// The label of an override's separate counter, such as `path=/login`. `None` is the limit's own counter.
    pub scope: Option<&'a str>,
    /// The bucket's burst, the queue's length or the window's count.
    pub limit: u64,
    pub remaining: u64,
    /// When the limit is whole again.
    pub reset_after: Duration,
    pub reset_at: SystemTime,
    /// Whether it refused the request or, as a shadow, would have.
    pub refuses: bool,
    pub shadow: bool,
    /// Whether `limit` and `remaining` are of requests in flight.
    pub is_concurrent: bool,
    /// What is left of the client's block, if it has one.
    pub blocked_for: Option<Duration>,
}

#[inline]
pub(super) fn tightest<'a>(met: impl Iterator<Item = &'a Met>) -> Option<&'a Met> {
    met.reduce(
        |best, next| {
            if next.verdict.binds_more_than(&best.verdict, next.cost, best.cost) { next } else { best }
        },
    )
}
