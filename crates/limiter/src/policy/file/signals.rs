//! The `signals` section.

use std::time::Duration;

use http::HeaderName;

use super::{Scalar, Secret, Text, section, words};

section! {
    /// A measure of load, which lowers the limits that say `adaptive: NAME`. With no source, it is sent to the admin API.
    pub struct Signal {
        /// Limits are lowered while the load is above this, such as `80%` or `250`.
        pub target: Text<Load>,
        /// The URL of metrics in Prometheus's text format.
        pub prometheus: Option<Text<Secret>>,
        /// Which of them, such as `process_cpu_seconds_total` or `queue_length{queue="jobs"}`. A counter gives its rate a second.
        pub metric: Option<Text<String>>,
        /// A header in the upstreams' responses. Clients do not get it.
        pub header: Option<Text<HeaderName>>,
        /// A measure of this machine.
        pub host: Option<Text<HostMeasure>>,
        /// How often the source is read. The default is 1s.
        pub every: Option<Text<Duration>>,
        /// How long a reading holds if no other follows. The default is 30s, or three times `every` if that is longer.
        pub stale_after: Option<Text<Duration>>,
    }
}

words! {
    pub enum HostMeasure {
        /// The share of the processors' time that is in use.
        Cpu = "cpu",
    }
}

/// A number that is 0 or more. `80%` is 0.8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load(pub f64);

impl Scalar for Load {
    const JSON_TYPES: &'static [&'static str] = &["string", "number"];
    const EXAMPLES: &'static [&'static str] = &["80%"];

    fn parse(text: &str) -> Result<Self, String> {
        let (number, scale) = text.trim().strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
        let number = number.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
        number
            .map(|number| Self(number / scale))
            .ok_or_else(|| "expected a number such as `0.8` or `80%`".to_owned())
    }
}
