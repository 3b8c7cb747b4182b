//! Costs that are known only from the response.

use std::fmt;
use std::ops::RangeInclusive;

use http::{HeaderName, StatusCode};

use super::cost_expression::{WeightedPath, parse_sum};
use super::{List, Scalar, Shorthand, Text, choose, section};

section! {
    /// A cost that is reserved before the request, and settled from its response.
    pub struct Cost {
        /// The units to reserve, which stay charged if a successful response has no value. It is required with `json:`, and otherwise defaults to the route's cost.
        pub estimate: Option<Text<u64>>,
        /// Where the actual cost is: `header:NAME`, `trailer:NAME`, `json:PATH`, a weighted sum such as `json:PATH + 4 * PATH`, or `response-bytes`.
        pub from: Option<Text<CostSource>>,
        /// It was written as a number alone, which is final.
        #[serde(skip)]
        pub(crate) is_fixed: bool,
    }
}

impl Shorthand for Cost {
    type Main = u64;

    fn from_main(units: Text<u64>) -> Self {
        Self { estimate: Some(units), from: None, is_fixed: true }
    }
}

section! {
    /// Which requests stay charged once they are answered.
    pub struct Count {
        /// Codes such as `401` and classes such as `4xx`. On any other status the charge is given back.
        pub status: List<Statuses>,
    }
}

impl Count {
    pub fn includes(&self, status: StatusCode) -> bool {
        self.status.values().any(|statuses| statuses.0.contains(&status.as_u16()))
    }
}

/// Such as `401 or 5xx`.
impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let show = |Statuses(range): &Statuses| match range.start() == range.end() {
            true => range.start().to_string(),
            false => format!("{}xx", range.start() / 100),
        };
        f.write_str(&Vec::from_iter(self.status.values().map(show)).join(" or "))
    }
}

/// One status or a class of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Statuses(RangeInclusive<u16>);

impl Scalar for Statuses {
    const JSON_TYPES: &'static [&'static str] = u64::JSON_TYPES;
    const EXAMPLES: &'static [&'static str] = &["401", "2xx", "4xx"];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let range = match text.strip_suffix("xx") {
            Some(class) => class.parse::<u8>().map(|class| u16::from(class) * 100).map(|low| low..=low + 99),
            None => text.parse().map(|code| code..=code),
        };
        let range = range.ok().filter(|range| (100..600).contains(range.start()));
        range.map(Self).ok_or_else(|| "expected a status such as `401`, or a class such as `4xx`".to_owned())
    }
}

/// Where a response says what its request cost.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CostSource {
    Header(HeaderName),
    Trailer(HeaderName),
    /// The weighted sum of the last value at each path.
    Json(Vec<WeightedPath>),
    ResponseBytes,
}

impl Scalar for CostSource {
    const EXAMPLES: &'static [&'static str] =
        &["header:x-cost", "trailer:x-cost", "json:usage.total_tokens", "response-bytes"];

    fn parse(text: &str) -> Result<Self, String> {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        match (choose(kind, &["header", "trailer", "json", "response-bytes"])?, name.trim()) {
            (3, "") => Ok(Self::ResponseBytes),
            (3, _) | (_, "") => {
                Err("expected `header:NAME`, `trailer:NAME`, `json:PATH` or `response-bytes`".to_owned())
            }
            (0 | 1, name) if name.contains(['+', '*']) => {
                Err("a `header:` or `trailer:` cost is one field's value; only `json:` takes `+` and `*`"
                    .to_owned())
            }
            (0, name) => HeaderName::parse(name).map(Self::Header),
            (1, name) => HeaderName::parse(name).map(Self::Trailer),
            (_, paths) => parse_sum(paths).map(Self::Json),
        }
    }
}

impl fmt::Display for CostSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Trailer(name) => write!(f, "trailer:{name}"),
            Self::Json(paths) => {
                write!(f, "json:{}", Vec::from_iter(paths.iter().map(WeightedPath::to_string)).join(" + "))
            }
            Self::ResponseBytes => f.write_str("response-bytes"),
        }
    }
}
