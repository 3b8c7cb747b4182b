//! From the keys of a limit or an override to its terms.

use std::time::Duration;

use jiff::tz::TimeZone;
use tidegate_core::{Algorithm, Percent, Rate, Rule, RuleError, micros};

use super::error::Mistake;
use super::file::{self, AlgorithmName, Allowance, Cost, CostSource, Count, InFlight, Name, Place, Text};
use super::terms::{Lowered, Terms};
use crate::response::Labels;
use crate::zoned::ZonedRule;

/// The keys that a limit and an override share.
#[derive(Default)]
pub(super) struct Settings<'a> {
    rate: Option<Text<Allowance>>,
    concurrent: Option<Text<InFlight>>,
    block: Option<Text<Duration>>,
    floor: Option<Percent>,
    algorithm: Option<Text<AlgorithmName>>,
    burst: Option<Text<u64>>,
    wait: Option<Text<Duration>>,
    queue: Option<Text<u64>>,
    cost: Option<&'a Cost>,
    count: Option<&'a Count>,
    timezone: Option<&'a Text<TimeZone>>,
    shadow: Option<Text<bool>>,
    grace: Option<Text<Percent>>,
    overdraws: bool,
}

impl<'a> Settings<'a> {
    pub(super) fn of_limit(limit: &'a file::Limit) -> Self {
        let &file::Limit { rate, algorithm, burst, wait, queue, ref timezone, shadow, grace, .. } = limit;
        Self {
            rate,
            concurrent: limit.concurrent,
            block: limit.block,
            floor: limit.adaptive.as_ref().map(|adaptation| adaptation.floor()),
            algorithm,
            burst,
            wait,
            queue,
            cost: limit.cost.as_deref(),
            count: limit.count.as_ref(),
            timezone: timezone.as_ref(),
            shadow,
            grace,
            overdraws: limit.overdraw.is_some_and(|overdraw| *overdraw),
        }
    }

    pub(super) fn of_override(written: &'a file::Override) -> Self {
        let &file::Override { rate, algorithm, burst, wait, queue, ref timezone, shadow, .. } = written;
        Self {
            rate,
            concurrent: written.concurrent,
            block: written.block,
            algorithm,
            burst,
            wait,
            queue,
            cost: written.cost.as_deref(),
            count: written.count.as_ref(),
            timezone: timezone.as_ref(),
            shadow,
            ..Self::default()
        }
    }

    /// `None` is unlimited.
    pub(super) fn terms(
        &self,
        name: &Name,
        parent: &Self,
        zone: &TimeZone,
    ) -> Result<Option<Terms>, Mistake> {
        let stated = if self.rate.is_some() || self.concurrent.is_some() { self } else { parent };
        let rule = match (stated.rate, stated.concurrent) {
            (Some(_), Some(concurrent)) => {
                return Mistake::at(
                    concurrent.place,
                    "a limit has a `rate` or `concurrent`; for both, write two limits",
                );
            }
            (Some(Text { value: Allowance(Some(rate)), place }), _) => self.rule(rate, place, parent)?,
            (_, Some(Text { value: InFlight(Some(count)), place })) => {
                self.refuse_keys_of_rates(place).and(parent.refuse_keys_of_rates(place))?;
                Rule::slots(count)
            }
            _ => return Ok(None),
        };
        let grace = self.grace.or(parent.grace).unwrap_or_default();
        let enforced = rule.with_grace(*grace).map_err(|error| Mistake(grace.place, error.to_string()))?;
        let costs = [self.cost, parent.cost.filter(|_| !self.cost.is_some_and(|own| own.is_fixed))];
        let estimate = costs.iter().flatten().find_map(|cost| cost.estimate).map(|units| *units);
        let source = costs.iter().flatten().find_map(|cost| cost.from.as_ref());
        if let (None, Some(Text { value: CostSource::Json(_), place })) = (estimate, source) {
            return Mistake::at(
                *place,
                "a `json:` cost needs an `estimate`, which is charged if the client disconnects before the value \
                 arrives; add one near the cost of a long response, such as `estimate: 2000`",
            );
        }
        Ok(Some(Terms {
            told: rule,
            zoned: ZonedRule::new(enforced, self.timezone.or(parent.timezone).map_or(zone, |own| &own.value)),
            cost: estimate,
            cost_source: source.map(|source| source.value.clone()),
            count: self.count.or(parent.count).cloned(),
            shadow: *self.shadow.or(parent.shadow).unwrap_or_default(),
            overdraws: self.overdraws || parent.overdraws,
            labels: Labels::new(name.as_str(), &rule),
            quota: None,
            scope: None,
            block: micros(*self.block.or(parent.block).unwrap_or_default()),
            full_size: enforced.size(),
            lowered: self.floor.or(parent.floor).map(|floor| Lowered::new(name, floor)),
        }))
    }

    fn refuse_keys_of_rates(&self, place: Place) -> Result<(), Mistake> {
        let keys = [
            ("algorithm", self.algorithm.is_some()),
            ("burst", self.burst.is_some()),
            ("wait", self.wait.is_some()),
            ("queue", self.queue.is_some()),
            ("cost", self.cost.is_some()),
            ("count", self.count.is_some()),
            ("overdraw", self.overdraws),
        ];
        match keys.into_iter().find(|(_, is_set)| *is_set) {
            Some((key, _)) => Mistake::at(
                place,
                format!("`{key}` is for a `rate`, and has no effect on `concurrent`; remove it"),
            ),
            None => Ok(()),
        }
    }

    fn rule(&self, rate: Rate, place: Place, parent: &Self) -> Result<Rule, Mistake> {
        let size = |own: Option<Text<u64>>, inherited: Option<Text<u64>>| {
            own.or(inherited.filter(|_| self.rate.is_none()))
        };
        let (burst, queue, wait) =
            (size(self.burst, parent.burst), size(self.queue, parent.queue), self.wait.or(parent.wait));
        let bucket =
            Algorithm::TokenBucket { burst: burst.map(|burst| *burst), wait: *wait.unwrap_or_default() };

        let algorithm = match self.algorithm.or(parent.algorithm).map(|name| *name) {
            None if Algorithm::default_for(rate) == Algorithm::FixedWindow => Algorithm::FixedWindow,
            None | Some(AlgorithmName::TokenBucket) => bucket,
            Some(AlgorithmName::LeakyBucket) => Algorithm::LeakyBucket { queue: queue.map(|queue| *queue) },
            Some(AlgorithmName::FixedWindow) => Algorithm::FixedWindow,
            Some(AlgorithmName::AnchoredWindow) => Algorithm::AnchoredWindow,
            Some(AlgorithmName::SlidingWindow) => Algorithm::SlidingWindow,
            Some(AlgorithmName::SlidingLog) => Algorithm::SlidingLog,
        };
        let misplaced = [
            ("burst", self.burst.map(|text| text.place), "token-bucket", algorithm == bucket),
            ("wait", self.wait.map(|text| text.place), "token-bucket", algorithm == bucket),
            (
                "queue",
                self.queue.map(|text| text.place),
                "leaky-bucket",
                matches!(algorithm, Algorithm::LeakyBucket { .. }),
            ),
        ];
        if let Some((key, Some(place), owner, _)) =
            misplaced.into_iter().find(|(_, place, _, fits)| place.is_some() && !fits)
        {
            return Mistake::at(
                place,
                format!("`{key}` has no effect on this algorithm; remove it, or set `algorithm: {owner}`"),
            );
        }

        Rule::new(rate, algorithm).map_err(|error| {
            let at = if error == RuleError::WaitTooLong {
                wait.map(|text| text.place)
            } else {
                burst.map(|text| text.place)
            };
            Mistake(at.unwrap_or(place), error.to_string())
        })
    }
}
