//! The `cache` section, and a route's.

use std::time::Duration;

use super::{Positive, Shorthand, Size, Text, section};

section! {
    /// The response cache that routes may opt in to.
    #[derive(Default)]
    pub struct Cache {
        /// The memory for all routes together, at least 64KiB. Default: 64MiB.
        pub size: Option<Text<Size>>,
        /// The largest response that is kept, with its headers. Default: an eighth of `size`.
        pub max_entry_size: Option<Text<Size>>,
        /// How many versions of one URL are kept under `Vary`, up to 256. Default: 16.
        pub max_variants: Option<Text<Positive>>,
    }
}

section! {
    /// Whether and how a route's responses are cached.
    #[derive(Default)]
    pub struct RouteCache {
        /// Default: true.
        pub enabled: Option<Text<bool>>,
        /// How long a success or a permanent redirect is fresh, where the upstream does not say. Default: 0s.
        pub ttl: Option<Text<Duration>>,
        /// How long a stale response is served while it is fetched again, where the upstream does not say. Default: 0s.
        pub stale_while_revalidate: Option<Text<Duration>>,
        /// How long a stale response stands in for an error, where the upstream does not say. Default: 0s.
        pub stale_if_error: Option<Text<Duration>>,
        /// Whether hits count against limits and quotas. Default: true.
        pub count_hits: Option<Text<bool>>,
        /// Whether a client's `no-cache` or `max-age` sends its request to the upstream. Default: false.
        pub client_refresh: Option<Text<bool>>,
    }
}

impl RouteCache {
    pub fn is_enabled(&self) -> bool {
        self.enabled.is_none_or(|enabled| *enabled)
    }
}

impl Shorthand for RouteCache {
    type Main = bool;

    fn from_main(enabled: Text<bool>) -> Self {
        Self { enabled: Some(enabled), ..Self::default() }
    }
}
