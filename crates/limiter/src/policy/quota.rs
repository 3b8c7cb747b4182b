//! Quotas. Each is a limit by account with terms of sale, so that it is selected and shown like any other.

use jiff::tz::TimeZone;
use tidegate_core::{MAX_UNITS, Period, Rate};

use super::condition::Matching;
use super::error::Mistake;
use super::file::{self, Allowance, IfMissing, List, Name, Price, Text, Then};
use super::limit::Limit;
use super::stores::Stores;
use crate::Attribute;

/// What a quota, or one of its overrides, sells.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct QuotaTerms {
    /// The name under which the ledger keeps usage and credits: the quota's, followed by the label of an
    /// override's separate counter, as in `calls[path=/export]`.
    pub counter_name: String,
    /// `None` is unlimited.
    pub included: Option<u64>,
    pub period: Period,
    pub zone: TimeZone,
    /// `None` if a call beyond the allowance and the credits is refused.
    pub billing: Option<Billing>,
    pub purchase_url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Billing {
    pub price: Price,
    pub cap: Option<u64>,
}

impl QuotaTerms {
    fn new(
        name: &Name,
        own: &file::QuotaOverride,
        quota: &file::Quota,
        zone: &TimeZone,
    ) -> Result<Self, Mistake> {
        let included = own.included.unwrap_or(quota.included).0;
        let monthly = || "month".parse().expect("a month is a period");
        let billing = match (own.then.or(quota.then), own.price.or(quota.price)) {
            (Some(then), None) if *then == Then::Bill => {
                return Mistake::at(
                    then.place,
                    "give the `price` of a billed unit, such as `price: \"0.002\"`",
                );
            }
            (Some(then), Some(price)) if *then == Then::Bill => {
                Some(Billing { price: *price, cap: own.cap.or(quota.cap).map(|cap| *cap) })
            }
            _ => None,
        };
        let purchase_url = own.purchase_url.as_ref().or(quota.purchase_url.as_ref());
        if let Some(url) =
            purchase_url.filter(|url| !url.starts_with("https://") && !url.starts_with("http://"))
        {
            return Mistake::at(url.place, "expected a URL, such as `https://example.com/credits`");
        }
        Ok(Self {
            counter_name: name.as_str().to_owned(),
            included: included.map(|rate| rate.count()),
            period: included.or(quota.included.0).map_or_else(monthly, |rate| rate.period()),
            zone: own.timezone.as_ref().or(quota.timezone.as_ref()).map_or(zone, |own| &own.value).clone(),
            billing,
            purchase_url: purchase_url.map(|url| url.value.clone()),
        })
    }

    /// The zone's IANA name or its offset.
    pub fn timezone(&self) -> String {
        crate::zoned::zone_name(&self.zone)
    }

    /// The most that passes in a period, credits aside. `None` if there is no end to it.
    pub fn most(&self) -> Option<u64> {
        Some(self.included?.saturating_add(self.billing.map_or(Some(0), |billing| billing.cap)?))
    }

    fn allowance(&self, count: Option<u64>) -> Text<Allowance> {
        Allowance(Rate::per(count.unwrap_or(MAX_UNITS).min(MAX_UNITS), self.period).ok()).into()
    }

    fn is_no_cheaper(&self, base: &Self) -> bool {
        self.billing.is_none_or(|own| base.billing.is_some_and(|base| own.price >= base.price))
    }
}

pub(super) fn limit_for(
    name: &Text<Name>,
    written: &file::Quota,
    zone: &TimeZone,
    stores: &Stores,
) -> Result<Limit, Mistake> {
    let plain = file::QuotaOverride::default();
    let tiers = written.overrides.iter().chain([&plain]).map(|own| QuotaTerms::new(name, own, written, zone));
    let tiers = tiers.collect::<Result<Vec<_>, _>>()?;
    refuse_idle_prices(written, &tiers)?;
    let base = tiers[written.overrides.len()].clone();

    let overrides = written.overrides.iter().zip(&tiers).map(|(own, terms)| file::Override {
        when: own.when.clone(),
        rate: own.included.map(|_| terms.allowance(terms.included)),
        cost: own.cost.clone(),
        count: own.count.clone(),
        timezone: own.timezone.clone(),
        ..file::Override::default()
    });
    let as_limit = file::Limit {
        by: Some(List(vec![Text { value: Attribute::Account, place: name.place }])),
        if_missing: Some(IfMissing::Skip.into()),
        cost: written.cost.clone(),
        count: written.count.clone(),
        timezone: written.timezone.clone(),
        private: written.private,
        when: written.when.clone(),
        unless: written.unless.clone(),
        overrides: overrides.collect(),
        ..file::Limit::fixed_window(base.allowance(base.included).0)
    };
    let mut limit = Limit::new(name, &as_limit, zone, stores)?;
    for (tier, quota) in limit.tiers.iter_mut().zip(tiers) {
        if !quota.is_no_cheaper(&base) {
            tier.matching = Matching::Strict;
        }
        let ceiling = quota.allowance(quota.most()).0;
        tier.terms.iter_mut().zip(ceiling).for_each(|(terms, ceiling)| terms.sell(quota.clone(), ceiling));
    }
    Ok(limit)
}

/// Whoever writes a price means to bill, and would find out only from an empty invoice.
fn refuse_idle_prices(written: &file::Quota, tiers: &[QuotaTerms]) -> Result<(), Mistake> {
    let place = |price: Option<Text<Price>>, cap: Option<Text<u64>>| {
        price.map(|price| price.place).or(cap.map(|cap| cap.place))
    };
    let mut denying = written.overrides.iter().zip(tiers).filter(|(_, terms)| terms.billing.is_none());
    let nobody_bills = tiers.iter().all(|terms| terms.billing.is_none());
    let idle = denying.find_map(|(own, _)| place(own.price, own.cap));
    match idle.or(place(written.price, written.cap).filter(|_| nobody_bills)) {
        Some(place) => Mistake::at(place, "nothing is billed here; add `then: bill`, or remove this"),
        None => Ok(()),
    }
}
