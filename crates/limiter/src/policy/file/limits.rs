//! The `routes` and `limits` sections.

use std::time::Duration;

use indexmap::IndexMap;
use jiff::tz::TimeZone;
use tidegate_core::{ParseError, Percent, Rate};

use super::{
    Adaptation, Cost, Count, InFlight, List, OnStoreFailure, RouteCache, Scalar, Scope, Section, Shorthand,
    Text, may_be_bare, not_bare, section, words,
};
use crate::Attribute;

/// Attributes and the values they must have. All keys must match, and a list means any of its values.
pub type Conditions = IndexMap<Text<Attribute>, List<String>>;

section! {
    /// A kind of request.
    pub struct Route {
        /// For `when: {route: ...}`. The default is `route-` and its position from 1.
        pub name: Option<Text<Name>>,
        /// Such as `api.example.com` or `*.example.com`.
        #[serde(default, deserialize_with = "not_bare")]
        pub host: Option<List<String>>,
        /// Such as `/login`, `/users/{id}` or `/search/**`.
        #[serde(default, deserialize_with = "not_bare")]
        pub path: Option<List<String>>,
        #[serde(default, deserialize_with = "not_bare")]
        pub method: Option<List<String>>,
        /// Whether a caller needs a credential. Unset, it needs one only if it meets a quota.
        #[serde(default, deserialize_with = "not_bare")]
        pub auth: Option<Text<Auth>>,
        /// The caller needs all of these scopes.
        #[serde(default, deserialize_with = "not_bare")]
        pub scopes: Option<List<Scope>>,
        /// The caller needs one of these plans.
        #[serde(default, deserialize_with = "not_bare")]
        pub plans: Option<List<Name>>,
        /// A URL or a pool's name.
        pub upstream: Option<Text<String>>,
        /// The units that a request spends. The default is 1.
        pub cost: Option<Text<u64>>,
        /// Keep responses that HTTP allows a shared cache to keep.
        pub cache: Option<Section<RouteCache>>,
        /// Leave it out of the consumers' page.
        pub private: Option<Text<bool>>,
    }
}

section! {
    /// A rate, whom it counts and where it applies.
    #[derive(Default)]
    pub struct Limit {
        /// Such as `100/min`, or `unlimited`.
        pub rate: Option<Text<Allowance>>,
        /// In place of `rate`: how many requests may be in flight at once, or `unlimited`.
        pub concurrent: Option<Text<InFlight>>,
        /// For how long a client that exceeds the limit stays refused.
        pub block: Option<Text<Duration>>,
        /// The load signal that lowers this limit.
        pub adaptive: Option<Section<Adaptation>>,
        /// The default is `token-bucket`, and `fixed-window` for a day or more.
        pub algorithm: Option<Text<AlgorithmName>>,
        /// A token bucket's size. The default is the rate's count.
        pub burst: Option<Text<u64>>,
        /// How long a token bucket may hold a request instead of refusing it.
        pub wait: Option<Text<Duration>>,
        /// How many units may wait in a leaky bucket. The default is the rate's count.
        pub queue: Option<Text<u64>>,
        /// The units that a request spends here, whatever its route's cost, or how to learn them from its response.
        pub cost: Option<Section<Cost>>,
        /// Charge only requests that are answered with these statuses.
        pub count: Option<Count>,
        /// The zone of a calendar period, if not the policy's.
        pub timezone: Option<Text<TimeZone>>,
        /// Count what would be refused, and refuse nothing.
        pub shadow: Option<Text<bool>>,
        /// Enforce it, but keep its name and figures from consumers.
        pub private: Option<Text<bool>>,
        /// Charge a request even if it is refused, into debt if need be: for costs reported afterwards.
        pub overdraw: Option<Text<bool>>,
        /// What tells clients apart. The default is `ip`; `global` is one counter.
        #[serde(default, deserialize_with = "not_bare")]
        pub by: Option<List<Attribute>>,
        /// Count values in `by` as one if they differ only in letter case or Unicode spelling, as user names may.
        pub ignore_case: Option<Text<bool>>,
        /// What to do with a request that lacks a value named in `by`. The default is `address`.
        pub if_missing: Option<Text<IfMissing>>,
        /// A name from `stores`, or `local` to count on each node alone. The default is the policy's `store`.
        pub store: Option<Text<String>>,
        /// How far from exact the total on a shared store may be, so that nodes can decide without asking it.
        pub tolerance: Option<Text<Percent>>,
        /// What to do while a shared store does not answer. The default is the store's.
        pub on_store_failure: Option<Text<OnStoreFailure>>,
        /// Admit this much more than clients are told.
        pub grace: Option<Text<Percent>>,
        /// The limit applies only where all of these match.
        pub when: Option<Conditions>,
        /// The limit does not apply where all of these match.
        pub unless: Option<Conditions>,
        /// Other terms for some requests. The first that matches is used.
        #[serde(default, deserialize_with = "may_be_bare")]
        pub overrides: Vec<Override>,
    }
}

impl Limit {
    /// `None` is unlimited.
    pub(crate) fn fixed_window(rate: Option<Rate>) -> Self {
        Self { algorithm: Some(AlgorithmName::FixedWindow.into()), ..Self::from_main(Allowance(rate).into()) }
    }
}

impl Shorthand for Limit {
    type Main = Allowance;

    fn from_main(rate: Text<Allowance>) -> Self {
        Self { rate: Some(rate), ..Self::default() }
    }
}

section! {
    /// It inherits what it does not set, except that a new `rate` resets `burst` and `queue`.
    #[derive(Default)]
    pub struct Override {
        pub when: Conditions,
        pub rate: Option<Text<Allowance>>,
        pub concurrent: Option<Text<InFlight>>,
        pub block: Option<Text<Duration>>,
        pub algorithm: Option<Text<AlgorithmName>>,
        pub burst: Option<Text<u64>>,
        pub wait: Option<Text<Duration>>,
        pub queue: Option<Text<u64>>,
        pub cost: Option<Section<Cost>>,
        pub count: Option<Count>,
        pub timezone: Option<Text<TimeZone>>,
        pub shadow: Option<Text<bool>>,
    }
}

words! {
    pub enum AlgorithmName {
        TokenBucket = "token-bucket",
        LeakyBucket = "leaky-bucket",
        FixedWindow = "fixed-window",
        AnchoredWindow = "anchored-window",
        SlidingWindow = "sliding-window",
        SlidingLog = "sliding-log",
    }
}

words! {
    pub enum Auth {
        Required = "required",
        /// A caller with no credential passes, and meets no quota. A wrong credential is still refused.
        Optional = "optional",
        /// The same, and a wrong credential counts as none.
        None = "none",
    }
}

words! {
    pub enum IfMissing {
        Address = "address",
        Skip = "skip",
        Deny = "deny",
    }
}

/// A rate, or `None` for `unlimited`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Allowance(pub Option<Rate>);

impl Scalar for Allowance {
    const EXAMPLES: &'static [&'static str] = &["100/min", "5/10s", "1000/hour", "10000/day", "unlimited"];

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("unlimited") {
            return Ok(Self(None));
        }
        text.parse().map(|rate| Self(Some(rate))).map_err(|error: ParseError| error.to_string())
    }
}

impl Scalar for Percent {
    const EXAMPLES: &'static [&'static str] = &["1%", "5%", "10%"];

    fn parse(text: &str) -> Result<Self, String> {
        text.parse().map_err(|error: ParseError| error.to_string())
    }
}

/// The name of a limit, route or store. It needs no escaping between quotes in JSON or a metric.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name(String);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Scalar for Name {
    const JSON_TYPES: &'static [&'static str] = &["string", "integer"];

    fn parse(text: &str) -> Result<Self, String> {
        let is_allowed = |c: char| match c.is_ascii() {
            true => c.is_ascii_alphanumeric() || "-_.:/@+ ".contains(c),
            false => !c.is_whitespace() && !matches!(c, '\u{2060}' | '\u{feff}'),
        };
        let name = text.trim();
        match (1..=100).contains(&name.chars().count()) && name.chars().all(is_allowed) {
            true if crate::words::printable(name) == name => Ok(Self(name.to_owned())),
            _ => Err("a name is 1 to 100 letters, digits, spaces and `-_.:/@+`, in any script, \
                with no invisible character"
                .to_owned()),
        }
    }
}
