//! The keys of a limit that are for surges: `concurrent` and `adaptive`.

use tidegate_core::Percent;

use super::{Name, Scalar, Shorthand, Text, section};

/// A number of requests in flight, or `None` for `unlimited`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InFlight(pub Option<u64>);

impl Scalar for InFlight {
    const JSON_TYPES: &'static [&'static str] = u64::JSON_TYPES;
    const EXAMPLES: &'static [&'static str] = &["3", "unlimited"];

    fn parse(text: &str) -> Result<Self, String> {
        let is_limited = !text.trim().eq_ignore_ascii_case("unlimited");
        is_limited.then(|| u64::parse(text)).transpose().map(Self)
    }
}

section! {
    /// Lowers a limit while a load signal is high, the lowest plans first.
    pub struct Adaptation {
        /// The signal's name.
        pub signal: Text<Name>,
        /// The share of the limit that is left under full pressure. The default is 10%.
        pub floor: Option<Text<Percent>>,
    }
}

impl Adaptation {
    pub fn floor(&self) -> Percent {
        self.floor.map_or_else(|| "10%".parse().expect("it is a percentage"), |floor| *floor)
    }
}

impl Shorthand for Adaptation {
    type Main = Name;

    fn from_main(signal: Text<Name>) -> Self {
        Self { signal, floor: None }
    }
}
