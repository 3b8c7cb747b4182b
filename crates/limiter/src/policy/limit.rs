//! A limit, and which of its terms a request meets.

use jiff::tz::TimeZone;
use tidegate_core::Rate;

use super::condition::{Condition, Matching, Test};
use super::counter_scope::CounterScope;
use super::error::Mistake;
use super::file::{self, Adaptation, IfMissing, Name, Place, Text};
use super::index::{Candidates, Index};
use super::settings::Settings;
use super::stores::{Sharing, Stores};
use super::terms::Terms;
use crate::Attribute;
use crate::request::Facts;

#[derive(Debug)]
pub struct Limit {
    name: Name,
    pub(crate) by: Vec<Text<Attribute>>,
    pub(crate) if_missing: IfMissing,
    pub(crate) ignores_case: bool,
    /// Whether `by` names a field of the request's body.
    pub(crate) is_by_body: bool,
    /// Whether it counts requests in flight.
    pub(crate) is_concurrent: bool,
    pub(super) has_scoped_counters: bool,
    is_private: bool,
    adaptation: Option<Adaptation>,
    pub(crate) sharing: Option<Sharing>,
    pub(crate) when: Condition,
    pub(crate) unless: Option<Condition>,
    /// The overrides in order, then the limit's own terms.
    pub(crate) tiers: Vec<Tier>,
    overrides: Index,
}

/// An override, or a limit's own terms.
#[derive(Debug)]
pub struct Tier {
    when: Condition,
    pub(super) matching: Matching,
    /// `None` is unlimited.
    pub(crate) terms: Option<Terms>,
}

/// Why a limit does not count a request.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Passed<'a> {
    When(&'a Test),
    Unless(&'a Condition),
    Unlimited(&'a Tier),
}

impl Limit {
    pub(crate) fn new(
        name: &Text<Name>,
        written: &file::Limit,
        zone: &TimeZone,
        stores: &Stores,
    ) -> Result<Self, Mistake> {
        let condition = |conditions: &file::Conditions, key: &str| match conditions.is_empty() {
            true => Mistake::at(
                name.place,
                format!("this limit has an empty `{key}`; give it a key or leave it out"),
            ),
            false => Condition::new(conditions),
        };
        if written.rate.is_none() && written.concurrent.is_none() {
            return Mistake::at(name.place, "this limit needs a `rate`, such as `100/min`, or `concurrent`");
        }
        let mut by = written
            .by
            .clone()
            .map_or_else(|| vec![Text { value: Attribute::Ip, place: name.place }], |by| by.0);
        if let Some(global) = by.iter().find(|attribute| by.len() > 1 && ***attribute == Attribute::Global) {
            return Mistake::at(global.place, "`global` is one counter, so it stands alone in `by`");
        }
        by.retain(|attribute| **attribute != Attribute::Global);

        let own = Settings::of_limit(written);
        let base = own.terms(name, &Settings::default(), zone)?;
        let mut tiers = Vec::new();
        for written in &written.overrides {
            let mut terms = Settings::of_override(written).terms(name, &own, zone)?;
            let when = condition(&written.when, "when")?;
            if let Some(terms) = &mut terms {
                terms.scope = CounterScope::new(written, &when, &by);
            }
            // An override that gives more is an exemption, and one that gives less is a limit.
            let matching = if Terms::is_no_looser(terms.as_ref(), base.as_ref()) {
                Matching::Broad
            } else {
                Matching::Strict
            };
            tiers.push(Tier { when, matching, terms });
        }
        let overrides = Index::new(tiers.iter().map(Tier::condition));
        tiers.push(Tier { when: Condition::default(), matching: Matching::Broad, terms: base });

        let kinds = || tiers.iter().filter_map(Tier::terms).map(|terms| terms.rule().is_slots());
        let is_concurrent = kinds().any(|is_slots| is_slots);
        if kinds().any(|is_slots| is_slots != is_concurrent) {
            return Mistake::at(
                name.place,
                "a limit and its overrides all have a `rate` or all have `concurrent`; for both, write two limits",
            );
        }
        let exact = tiers.iter().filter_map(Tier::terms).find_map(Terms::needs_exactness);
        if let Some((tolerance, reason)) = written.tolerance.zip(exact) {
            return Mistake::at(
                tolerance.place,
                format!("a node's lease would not see {reason} is exact; remove this"),
            );
        }

        Ok(Self {
            name: name.value.clone(),
            is_by_body: by.iter().any(|attribute| attribute.is_of_body()),
            by,
            ignores_case: written.ignore_case.is_some_and(|set| *set),
            is_concurrent,
            has_scoped_counters: tiers.iter().any(|tier| tier.counter_scope().is_some()),
            is_private: written.private.is_some_and(|set| *set),
            adaptation: written.adaptive.as_deref().cloned(),
            sharing: stores.sharing(written)?,
            if_missing: written.if_missing.map_or(IfMissing::Address, |choice| *choice),
            when: written.when.as_ref().map(|when| condition(when, "when")).transpose()?.unwrap_or_default(),
            unless: written.unless.as_ref().map(|unless| condition(unless, "unless")).transpose()?,
            tiers,
            overrides,
        })
    }

    pub fn name(&self) -> &str {
        self.name.as_str()
    }

    /// Whether it is from `quotas`. All its terms then have a [`quota`](Terms::quota).
    #[inline]
    pub fn is_quota(&self) -> bool {
        self.tiers[0].terms.as_ref().is_some_and(|terms| terms.quota().is_some())
    }

    /// Whether any of its tiers can reject or delay a request.
    pub(crate) fn is_enforced(&self) -> bool {
        self.tiers.iter().filter_map(Tier::terms).any(|terms| !terms.shadow)
    }

    /// Whether its name and figures are kept from consumers.
    #[inline]
    pub fn is_private(&self) -> bool {
        self.is_private
    }

    /// What tells clients apart. It is empty for `by: global`.
    pub fn by(&self) -> &[Text<Attribute>] {
        &self.by
    }

    pub fn if_missing(&self) -> IfMissing {
        self.if_missing
    }

    /// Whether values in `by` that differ only in letter case share a counter.
    pub fn ignores_case(&self) -> bool {
        self.ignores_case
    }

    /// The signal that lowers it, through [`Limiter::set_pressure`](crate::Limiter::set_pressure).
    pub fn adaptation(&self) -> Option<&Adaptation> {
        self.adaptation.as_ref()
    }

    /// `None` if each node counts alone.
    pub fn sharing(&self) -> Option<&Sharing> {
        self.sharing.as_ref()
    }

    pub fn when(&self) -> &Condition {
        &self.when
    }

    pub fn unless(&self) -> Option<&Condition> {
        self.unless.as_ref()
    }

    /// The overrides in order, then the limit's own terms.
    pub fn tiers(&self) -> &[Tier] {
        &self.tiers
    }

    /// What a quota sells, in the order of its tiers. A limit has none.
    #[doc(hidden)]
    pub fn sold(&self) -> impl Iterator<Item = &super::QuotaTerms> {
        self.tiers.iter().filter_map(|tier| tier.terms()?.quota())
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        [&self.when].into_iter().chain(&self.unless).chain(self.tiers.iter().map(Tier::condition))
    }

    /// Every attribute that the limit reads, and where it says so.
    pub fn attributes(&self) -> impl Iterator<Item = (&Attribute, Place)> {
        self.by
            .iter()
            .map(|text| (&text.value, text.place))
            .chain(self.conditions().flat_map(Condition::attributes))
    }

    pub(crate) fn reads_body(&self) -> bool {
        self.attributes().any(|(attribute, _)| attribute.is_of_body())
    }

    /// Whether its `when` and `unless` let it count this request.
    #[inline]
    pub(crate) fn applies(&self, facts: &Facts) -> Result<(), Passed<'_>> {
        if let Some(test) = self.when.first_failure(facts, Matching::Broad) {
            return Err(Passed::When(test));
        }
        let unless = self.unless.as_ref().filter(|unless| unless.matches(facts, Matching::Strict));
        unless.map_or(Ok(()), |unless| Err(Passed::Unless(unless)))
    }

    /// Fixed windows under this limit's name, at a rate that the policy does not hold.
    pub(crate) fn terms_at(&self, rate: Rate) -> Option<Terms> {
        let rate = Rate::new(rate.count(), std::time::Duration::from_micros(rate.period().length())).ok();
        let written = file::Limit::fixed_window(rate);
        Settings::of_limit(&written).terms(&self.name, &Settings::default(), &TimeZone::UTC).ok()?
    }

    /// The position in `tiers` and the terms that this request meets.
    #[inline]
    pub(crate) fn select(&self, facts: &Facts) -> Result<(usize, &Terms), Passed<'_>> {
        self.applies(facts)?;
        self.terms_for(facts)
    }

    /// The same for a request that may stand for several methods: the strictest terms that any of them meets,
    /// or else the slowest, and which that is. If none does, the reason is the first's.
    #[inline]
    pub(crate) fn select_among<'a, 'f>(
        &self,
        all: &'a [Facts<'f>],
    ) -> Result<(&'a Facts<'f>, usize, &Terms), Passed<'_>> {
        let under = |facts| self.select(facts).map(|(tier, terms)| (facts, tier, terms));
        all[1..].iter().flat_map(under).fold(under(&all[0]), |chosen, other| match chosen {
            Ok((_, _, terms)) if Terms::is_no_looser(Some(terms), Some(other.2)) => chosen,
            Ok((_, _, terms))
                if !Terms::is_no_looser(Some(other.2), Some(terms)) && !other.2.is_slower_than(terms) =>
            {
                chosen
            }
            _ => Ok(other),
        })
    }

    #[inline]
    pub(crate) fn terms_for(&self, facts: &Facts) -> Result<(usize, &Terms), Passed<'_>> {
        let matches =
            |position: &usize| self.tiers[*position].when.matches(facts, self.tiers[*position].matching);
        let position =
            (self.overrides.candidates(facts, &mut Candidates::new()).iter().map(|number| *number as usize))
                .find(matches)
                .unwrap_or(self.tiers.len() - 1);
        let tier = &self.tiers[position];
        tier.terms.as_ref().map(|terms| (position, terms)).ok_or(Passed::Unlimited(tier))
    }

    /// The index of every tier whose condition matches, in order. The last is the limit's own.
    pub(super) fn find_matching_tiers(&self, facts: &Facts) -> impl Iterator<Item = usize> {
        let mut buffer = Candidates::new();
        let candidates = Candidates::from(self.overrides.candidates(facts, &mut buffer));
        let indexes = candidates.into_iter().map(|index| index as usize).chain([self.tiers.len() - 1]);
        indexes.filter(|index| self.tiers[*index].matches_except(facts, |_| false))
    }
}

impl Tier {
    /// Empty for a limit's own terms.
    pub fn condition(&self) -> &Condition {
        &self.when
    }

    /// `None` is unlimited.
    pub fn terms(&self) -> Option<&Terms> {
        self.terms.as_ref()
    }
}
