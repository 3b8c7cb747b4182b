//! The two limits that every policy has without writing them.

use std::time::Duration;

use jiff::tz::TimeZone;
use tidegate_core::{Rate, Rule, SECOND};

use super::file::{self, AlgorithmName, Allowance, Name, Place, PolicyFile, Scalar, Text};
use super::stores::Stores;
use super::{Limit, Mistake, Terms, Tier};

/// The built-in limit that counts browsers' preflights in place of the policy's own.
const PREFLIGHTS: &str = "cors-preflights";
/// The built-in limit under which are counted the rates that Envoy sends with its descriptors.
const CALLERS: &str = "caller-limit";
pub(super) const NAMES: [&str; 2] = [PREFLIGHTS, CALLERS];

pub(super) fn callers_limit(stores: &Stores) -> Result<Limit, Mistake> {
    limit(CALLERS, &unlimited(), stores)
}

/// By default twice the highest limit, so that a page which keeps within its limits never meets it.
/// It is coarse, so each node counts alone.
pub(super) fn preflight_cap(file: &PolicyFile, limits: &[Limit]) -> Result<Limit, Mistake> {
    const MINUTE: u64 = 60 * SECOND;
    // A global limit says little of what one address needs.
    const MOST_FOR_GLOBAL: u64 = 3000;
    let doubled = |units: fn(&Rule) -> u64| {
        let of_limit = |limit: &Limit| {
            let enforced = limit.tiers().iter().filter_map(Tier::terms).filter(|terms| !terms.shadow);
            let rules = enforced.map(Terms::rule);
            let most = rules.filter(|rule| !rule.is_slots()).map(units).max()?;
            Some(most.min(if limit.by().is_empty() { MOST_FOR_GLOBAL } else { 1 << 40 }))
        };
        limits.iter().filter_map(of_limit).max().map(|most| (2 * most).max(600))
    };
    let per_minute =
        doubled(|rule| rule.rate().count().saturating_mul(MINUTE) / rule.rate().period().length());

    let mut written = unlimited();
    if let Some(rate) = file.cors.preflights {
        written.rate = Some(rate);
    } else if let Some(count) = per_minute {
        written.rate = Some(Allowance(Rate::new(count, Duration::from_micros(MINUTE)).ok()).into());
        written.algorithm = Some(AlgorithmName::TokenBucket.into());
        written.burst = doubled(Rule::size).map(Text::from);
    }
    limit(PREFLIGHTS, &written, &Stores::default())
}

fn unlimited() -> file::Limit {
    file::Limit { rate: Some(Allowance(None).into()), ..file::Limit::default() }
}

fn limit(name: &str, written: &file::Limit, stores: &Stores) -> Result<Limit, Mistake> {
    let name = Name::parse(name).map_err(|message| Mistake(Place::default(), message))?;
    Limit::new(&name.into(), written, &TimeZone::UTC, stores)
}
