//! Pools of upstream servers.
//!
//! | Shared by the workers | One for each worker |
//! |---|---|
//! | [`Pool`]: the settings, counters, queue and current addresses | [`LocalPool`]: chooses an address, sends and retries |
//! | `Endpoint`: one address of one server, and its breaker | `Peer`: the connections to that address |

mod admission;
mod affinity;
mod endpoint;
mod failure;
mod http1;
mod http2;
mod local;
mod peer;
mod pool;
mod protection;
mod settings;
mod socket;
mod stats;
mod url;
mod view;

pub(super) use self::failure::Failure;
pub(super) use self::local::{LocalPool, Sender, Source};
pub(super) use self::pool::Pool;
pub(super) use self::settings::PoolSettings;
pub(super) use self::stats::{LATENCY_BOUNDS, PoolStats};
pub(crate) use self::url::ServerUrl;
pub(super) use self::view::PoolView;
