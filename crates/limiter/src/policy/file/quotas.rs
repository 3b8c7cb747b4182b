//! The `quotas` section.

use jiff::tz::TimeZone;

use super::{
    Allowance, Conditions, Cost, Count, Scalar, Section, Shorthand, Text, may_be_bare, section, words,
};

section! {
    /// What an account may use in a period. Usage is kept in the database and can be invoiced.
    #[derive(Default)]
    pub struct Quota {
        /// Such as `1000/month`, or `unlimited` to meter alone.
        pub included: Text<Allowance>,
        /// What happens once that and any prepaid credits are used. The default is `deny`.
        pub then: Option<Text<Then>>,
        /// Of one billed unit, such as `"0.002"`.
        pub price: Option<Text<Price>>,
        /// The most units that are billed in a period.
        pub cap: Option<Text<u64>>,
        /// Where to buy more. It is shown in the 429.
        pub purchase_url: Option<Text<String>>,
        /// The units that a request spends here, whatever its route's cost, or how to learn them from its response.
        pub cost: Option<Section<Cost>>,
        /// Charge only requests that are answered with these statuses.
        pub count: Option<Count>,
        /// The zone of a calendar period, if not the policy's.
        pub timezone: Option<Text<TimeZone>>,
        /// Enforce it, but keep its name and figures from consumers.
        pub private: Option<Text<bool>>,
        /// The quota applies only where all of these match.
        pub when: Option<Conditions>,
        /// The quota does not apply where all of these match.
        pub unless: Option<Conditions>,
        /// Other terms for some requests. The first that matches is used.
        #[serde(default, deserialize_with = "may_be_bare")]
        pub overrides: Vec<QuotaOverride>,
    }
}

impl Shorthand for Quota {
    type Main = Allowance;

    fn from_main(included: Text<Allowance>) -> Self {
        Self { included, ..Self::default() }
    }
}

section! {
    /// It inherits what it does not set.
    #[derive(Default)]
    pub struct QuotaOverride {
        pub when: Conditions,
        pub included: Option<Text<Allowance>>,
        pub then: Option<Text<Then>>,
        pub price: Option<Text<Price>>,
        pub cap: Option<Text<u64>>,
        pub purchase_url: Option<Text<String>>,
        pub cost: Option<Section<Cost>>,
        pub count: Option<Count>,
        pub timezone: Option<Text<TimeZone>>,
    }
}

words! {
    pub enum Then {
        Deny = "deny",
        Bill = "bill",
    }
}

/// An exact amount of money, in whatever currency the invoices use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Price(u128);

impl Price {
    /// The decimal places that a price may have.
    pub const SCALE: u32 = 12;

    /// In units of the last decimal place.
    pub fn scaled(self) -> u128 {
        self.0
    }

    /// The price of this many units.
    pub fn times(self, units: u64) -> Self {
        Self(self.0.saturating_mul(units.into()))
    }
}

impl Scalar for Price {
    const JSON_TYPES: &'static [&'static str] = &["string", "number"];
    const EXAMPLES: &'static [&'static str] = &["0.002"];

    fn parse(text: &str) -> Result<Self, String> {
        let (whole, fraction) = text.trim().split_once('.').unwrap_or((text.trim(), ""));
        let places = Self::SCALE as usize;
        let is_plain = whole.len() <= 9
            && fraction.len() <= places
            && !(whole.is_empty() && fraction.is_empty())
            && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
        (format!("{whole}{fraction:0<places$}").parse().ok().filter(|_| is_plain).map(Self)).ok_or_else(
            || {
                "expected digits and a point, such as `0.002`, with no currency sign and at most 12 places"
                    .to_owned()
            },
        )
    }
}

impl std::fmt::Display for Price {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (one, places) = (10_u128.pow(Self::SCALE), Self::SCALE as usize);
        let text = format!("{}.{:0places$}", self.0 / one, self.0 % one);
        f.write_str(text.trim_end_matches('0').trim_end_matches('.'))
    }
}
