//! Exact rate limiting for Rust programs, on the engine of the Tidegate gateway.
//!
//! | To | Use |
//! |---|---|
//! | Limit anything by a key, with no file or runtime | [`RateLimiter`] |
//! | Enforce a policy file in axum, tonic or another tower service | `ThrottleLayer` |
//! | Ask a policy about requests yourself | [`Limiter`] |
//! | Test any of these without waiting | [`VirtualClock`] |
//!
//! ```
//! let limiter = tidegate::RateLimiter::new("2/min")?;
//! assert!(limiter.check("alice").is_allowed());
//! assert!(limiter.check("alice").is_allowed());
//! assert!(limiter.check("alice").retry_after().is_some());
//! assert!(limiter.check("bob").is_allowed());
//! # Ok::<(), tidegate::BuildError>(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `tower` (default) | `ThrottleLayer` |
//! | `redis`, `redis-tls` | A policy's `store: redis://...` and `rediss://...` |
//! | `geoip` | `country` and `client_region` from a MaxMind-format database |
//! | `schema` | The policy file's JSON Schema |

mod clock;
mod engine;
#[cfg(test)]
mod fuzz;
mod json;
mod keyed;
#[cfg(feature = "tower")]
mod layer;
mod line;
#[doc(hidden)]
pub mod mask;
pub mod policy;
mod request;
mod response;
#[cfg(feature = "redis")]
mod shared;
mod store;
pub mod surge;
#[doc(hidden)]
pub mod words;
mod zoned;

pub use tidegate_core::{Admission, Algorithm, ParseError, Percent, Period, Rate, Rule, RuleError};

pub use crate::clock::{Clock, VirtualClock};
pub use crate::engine::{
    CounterError, Decision, Descriptor, DescriptorCountError, DescriptorStatus, Explanation, LimitStats,
    Limiter, LogEntry, LogSink, Reason, Ruling, Standing, Stats, StoreStats,
};
pub use crate::json::JsonPath;
pub use crate::keyed::{BuildError, NeverFits, Outcome, RateLimiter, RateLimiterBuilder};
#[cfg(feature = "tower")]
pub use crate::layer::{PeekedBody, SettlingBody, Throttle, ThrottleLayer};
pub use crate::policy::{Attribute, Policy, PolicyError};
#[cfg(feature = "tower")]
pub use crate::request::BufferedBody;
pub use crate::request::{BodyInspector, Delay, Identity, Inspection, Request};
pub use crate::response::{Caller, CostReader, Costs, Problem};
pub use crate::store::MemoryStats;

// What is hidden, here and in the modules, is for the `tidegate` binary alone and may change in any release.
#[doc(hidden)]
pub use crate::engine::{
    ActiveClient, Activity, ClientName, Planned, QuotaAnswer, QuotaCharge, RecentRefusal, SkippedLimit,
    SkippedLimitIndex,
};
#[doc(hidden)]
#[cfg(feature = "tower")]
pub use crate::layer::get_counted_status;
#[doc(hidden)]
pub use crate::request::{host_name, parse_address, path_readings};

#[cfg(all(doctest, feature = "tower"))]
#[doc = include_str!("../docs/library.md")]
struct Manual;
