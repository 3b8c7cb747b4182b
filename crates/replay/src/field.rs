//! The things that a log can say about a request, by name and by number.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use anyhow::ensure;
use tidegate::Attribute;

/// A field's position in [`Fields`].
pub(crate) type Slot = u8;

macro_rules! common_fields {
    ($($slot:ident = $name:literal,)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Position { $($slot),* }
        $(pub(crate) const $slot: Slot = Position::$slot as Slot;)*
        const COMMON: &[&str] = &[$($name),*];
    };
}

common_fields! {
    TIME = "time",
    SEQUENCE = "seq",
    IP = "ip",
    REQUEST_LINE = "request",
    METHOD = "method",
    METHOD_OVERRIDE = "method_override",
    TARGET = "target",
    PATH = "path",
    QUERY = "query",
    HOST = "host",
    USER_AGENT = "user_agent",
    FORWARDED_FOR = "header:x-forwarded-for",
    PREFLIGHT = "preflight",
    STATUS = "status",
    BYTES = "bytes",
    DURATION = "duration",
    DURATION_MS = "duration_ms",
    DURATION_US = "duration_us",
    DURATION_NS = "duration_ns",
    DELAY = "delay_us",
    SETTLED = "settled_us",
    RELEASED = "released_us",
    COUNTED_STATUS = "counted_status",
    COUNTED_BYTES = "figure:response-bytes",
    WAIVED = "waived",
    INTERRUPTED = "interrupted",
    NO_RESPONSE = "no_response",
    NO_DELAY = "no_delay",
    PLANS_SCOPES = "plans_scopes",
    COST = "cost",
    DECISION = "decision",
    CREDENTIAL = "credential",
    ACCOUNT = "account",
    API_KEY = "api_key",
    USER = "user",
    APP = "app",
    PLAN = "plan",
    SCOPES = "scopes",
}

/// Any of these says that the caller was verified.
pub(crate) const IDENTITY: [Slot; 5] = [ACCOUNT, API_KEY, USER, APP, PLAN];

/// The common fields, and those that the policies at hand read. No other is kept.
#[derive(Debug)]
pub(crate) struct Fields(Vec<String>);

impl Fields {
    pub(crate) fn with(names: impl IntoIterator<Item = String>) -> anyhow::Result<Self> {
        let mut fields = Self(COMMON.iter().map(|name| (*name).to_owned()).collect());
        for name in names {
            if fields.slot(&name).is_none() {
                fields.0.push(name);
            }
            let most = u128::BITS as usize;
            ensure!(
                fields.0.len() <= most,
                "a policy can read at most {} named attributes",
                most - COMMON.len()
            );
        }
        Ok(fields)
    }

    pub(crate) fn slot(&self, name: &str) -> Option<Slot> {
        self.0.iter().position(|known| known == name).map(|position| position as Slot)
    }

    pub(crate) fn name(&self, slot: Slot) -> &str {
        &self.0[usize::from(slot)]
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (Slot, &str)> {
        (0..).zip(self.0.iter().map(String::as_str))
    }
}

/// The name of the field that holds an attribute.
pub(crate) fn name_of(attribute: &Attribute) -> String {
    match attribute.to_string() {
        name if name == "header:user-agent" => "user_agent".to_owned(),
        name if name == "header:host" => "host".to_owned(),
        name => name,
    }
}

/// The field of a request header, however its name is spelt.
pub(crate) fn header(name: &str) -> Option<String> {
    format!("header:{}", name.replace('_', "-")).parse().ok().as_ref().map(name_of)
}

/// A field's name as a user writes it.
pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    if COMMON.contains(&text) || text.starts_with("figure:") {
        return Ok(text.to_owned());
    }
    text.parse().map(|attribute| name_of(&attribute)).map_err(|_: String| {
        let own =
            "time, ip, request, method, target, query, status, bytes, duration, duration_ms, cost, scopes";
        format!("`{text}` is neither an attribute of a policy nor one of: {own}, figure:FROM")
    })
}

/// A set of fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Set(u128);

impl Set {
    pub(crate) const ALL: Self = Self(u128::MAX);

    #[inline]
    pub(crate) fn of(slots: impl IntoIterator<Item = Slot>) -> Self {
        Self(slots.into_iter().fold(0, |bits, slot| bits | 1 << slot))
    }

    #[inline]
    pub(crate) fn has(self, slot: Slot) -> bool {
        self.0 >> slot & 1 == 1
    }

    pub(crate) fn count(self) -> u32 {
        self.0.count_ones()
    }

    #[inline]
    pub(crate) fn first(self) -> Option<Slot> {
        (self.0 != 0).then(|| self.0.trailing_zeros() as Slot)
    }
}

impl BitOr for Set {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Set {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Set {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Set {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
