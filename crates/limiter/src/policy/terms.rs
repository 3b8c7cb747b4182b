//! How much a limit or an override allows.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use http::StatusCode;
use jiff::tz::TimeZone;
use tidegate_core::{Algorithm, Effect, Micros, Percent, Rate, Rule};

use super::counter_scope::CounterScope;
use super::file::{CostSource, Count, Name};
use super::quota::QuotaTerms;
use crate::response::Labels;
use crate::zoned::{ZonedRule, zone_name};

#[derive(Debug)]
pub struct Terms {
    pub(super) told: Rule,
    /// What is enforced: `told`, and any grace.
    pub(crate) zoned: ZonedRule,
    pub(crate) cost: Option<u64>,
    pub(super) cost_source: Option<CostSource>,
    pub(super) count: Option<Count>,
    pub(crate) shadow: bool,
    pub(super) overdraws: bool,
    pub(crate) labels: Labels,
    pub(super) quota: Option<Box<QuotaTerms>>,
    pub(crate) block: Micros,
    /// The size of the enforced rule under no pressure.
    pub(crate) full_size: u64,
    pub(super) lowered: Option<Box<Lowered>>,
    /// `None` uses the limit's own counter.
    pub(crate) scope: Option<Arc<CounterScope>>,
}

impl Terms {
    /// From an adaptive limit's own terms down to its floor.
    pub(crate) const STEPS: u64 = 100;

    /// The rule as clients are told it.
    #[inline]
    pub fn rule(&self) -> &Rule {
        &self.told
    }

    /// The rule with its `grace`.
    #[inline]
    pub fn enforced(&self) -> &Rule {
        &self.zoned.rule
    }

    /// The zone's IANA name or its offset, if the windows are the calendar's.
    pub fn timezone(&self) -> Option<String> {
        self.zoned.zone().map(zone_name)
    }

    /// The label of an override's separate counter, such as `path=/login`. `None` is the limit's own counter.
    pub fn counter_scope(&self) -> Option<&str> {
        self.scope.as_ref().map(|scope| scope.label.as_str())
    }

    /// The cost or estimate of every request, if it is not the route's or the caller's.
    pub fn cost(&self) -> Option<u64> {
        self.cost
    }

    /// Where the real cost is, if what is charged first is an estimate.
    pub fn cost_source(&self) -> Option<&CostSource> {
        self.cost_source.as_ref()
    }

    /// The statuses on which a charge stands, if not all.
    pub fn count(&self) -> Option<&Count> {
        self.count.as_ref()
    }

    pub(crate) fn counts(&self, status: StatusCode) -> bool {
        let is_unbilled = self.quota.is_some() && status.is_server_error();
        // An accepted upgrade is a success, so it counts wherever a 200 does.
        let is_upgrade = status == StatusCode::SWITCHING_PROTOCOLS;
        let is_listed =
            |count: &Count| count.includes(status) || (is_upgrade && count.includes(StatusCode::OK));
        !is_unbilled && self.count.as_ref().is_none_or(is_listed)
    }

    /// Whether a response with `status` that reports no cost is charged the estimate. A redirect, a 304 or a client
    /// error did no metered work, so it is free unless `count` lists it. A rate limit with no `estimate` counts
    /// requests, and must go on counting invalid ones.
    pub(crate) fn keeps_estimate(&self, status: StatusCode) -> bool {
        self.cost_source.is_none()
            || self.count.is_some()
            || (self.quota.is_none() && self.cost.is_none())
            || !(status.is_redirection() || status.is_client_error())
    }

    /// Whether the response can change the charge, as a 5xx does any quota's.
    #[inline]
    pub(crate) fn is_settled_later(&self) -> bool {
        self.reads_response() || self.quota.is_some()
    }

    /// Whether the policy names a figure or a status of the response.
    #[inline]
    pub(crate) fn reads_response(&self) -> bool {
        self.cost_source.is_some() || self.count.is_some()
    }

    /// How many requests may be in flight, if that is what is limited. The rule's period then has no meaning.
    pub fn concurrent(&self) -> Option<u64> {
        self.told.is_slots().then(|| self.told.size())
    }

    /// For how long a client that exceeds these terms stays refused.
    pub fn block(&self) -> Option<Duration> {
        (self.block > 0).then(|| Duration::from_micros(self.block))
    }

    /// The terms that an adaptive limit has under full pressure.
    pub fn at_floor(&self) -> Option<&Self> {
        self.lowered.as_ref().map(|_| self.lowered_by(Self::STEPS as u8))
    }

    #[inline]
    pub(crate) fn lowered_by(&self, steps: u8) -> &Self {
        const WHOLE: u64 = 1_000_000;
        let Some(lowered) = self.lowered.as_ref().filter(|_| steps > 0) else { return self };
        lowered.steps[usize::from(steps) - 1].get_or_init(|| {
            let share = WHOLE - (WHOLE - lowered.floor.of(WHOLE)) * u64::from(steps) / Self::STEPS;
            let told = self.told.lowered(share);
            Box::new(Self {
                told,
                zoned: ZonedRule::new(
                    self.enforced().lowered(share),
                    self.zoned.zone().unwrap_or(&TimeZone::UTC),
                ),
                cost_source: self.cost_source.clone(),
                count: self.count.clone(),
                labels: self.labels.with_rule(lowered.name.as_str(), &told),
                quota: None,
                lowered: None,
                scope: self.scope.clone(),
                ..*self
            })
        })
    }

    /// What a lease would miss, and the key that is to blame.
    pub(super) fn needs_exactness(&self) -> Option<&'static str> {
        let reasons = [
            (self.overdraws, "a debt, so `overdraw`"),
            (self.cost_source.is_some(), "a debt, so a cost with a `from`"),
            (self.count.is_some(), "a refund, so `count`"),
            (self.told.is_slots(), "a release, so `concurrent`"),
            (self.block > 0, "a block, so a limit with `block`"),
        ];
        reasons.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
    }

    pub fn is_shadow(&self) -> bool {
        self.shadow
    }

    #[inline]
    pub fn quota(&self) -> Option<&QuotaTerms> {
        self.quota.as_deref()
    }

    /// Makes these a quota's terms. Where there is no ledger they are a window that admits `ceiling`.
    pub(super) fn sell(&mut self, mut quota: QuotaTerms, ceiling: Rate) {
        quota.counter_name.extend(self.counter_scope().map(|label| format!("[{label}]")));
        let rule = Rule::new(ceiling, Algorithm::FixedWindow).expect("a window takes any rate");
        self.zoned = ZonedRule::new(rule, &quota.zone);
        self.labels.describe_quota(quota.purchase_url.as_deref());
        self.quota = Some(Box::new(quota));
    }

    /// Whether a refused request is charged too.
    pub fn overdraws(&self) -> bool {
        self.overdraws
    }

    #[inline]
    pub(crate) fn effect(&self, cost: u64) -> Effect {
        if self.overdraws && cost > 0 { Effect::Overdraw } else { Effect::Spend }
    }

    /// Whether `terms` allow no more than `base` in any respect. `None` is unlimited.
    pub(crate) fn is_no_looser(terms: Option<&Self>, base: Option<&Self>) -> bool {
        let Some(base) = base.filter(|base| !base.shadow) else { return true };
        terms.filter(|terms| !terms.shadow).is_some_and(|terms| {
            !base.is_slower_than(terms)
                && terms.rule().size() <= base.rule().size()
                && terms.cost.unwrap_or(1) >= base.cost.unwrap_or(1)
                && terms.block >= base.block
                && terms.cost_source == base.cost_source
                && (terms.count.is_none() || terms.count == base.count)
        })
    }

    pub(crate) fn is_slower_than(&self, other: &Self) -> bool {
        let pace = |of: &Self, over: &Self| {
            u128::from(of.rule().rate().count()) * u128::from(over.rule().rate().period().length())
        };
        pace(self, other) < pace(other, self)
    }
}

/// An adaptive limit's terms at each step down to its floor, each made when it is first needed.
#[derive(Debug)]
pub(super) struct Lowered {
    name: Name,
    floor: Percent,
    steps: [OnceLock<Box<Terms>>; Terms::STEPS as usize],
}

impl Lowered {
    pub(super) fn new(name: &Name, floor: Percent) -> Box<Self> {
        Box::new(Self { name: name.clone(), floor, steps: std::array::from_fn(|_| OnceLock::new()) })
    }
}
