//! A provider's keys, fetched again as they age or when a token names a new one.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::{ArcSwap, Guard};
use reqwest::Client;
use tidegate::RateLimiter;

use crate::clock::{Clock, Time};
use crate::endpoint::{Endpoint, call};
use crate::flights::{Flight, Flights};
use crate::key::Key;

const LARGEST_SET: usize = 1 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(10);
/// Three at once, so that a rotation is seen even just after a stray token, and then one every 2 s.
const FETCHES: &str = "3/6s";

/// The keys at hand, as the last fetch left them.
#[derive(Default)]
pub(crate) struct Held {
    keys: Vec<Key>,
    pub(crate) is_failing: bool,
    /// When the last fetch ended, whatever its result.
    fetched: Time,
    /// When the last successful fetch ended.
    confirmed: Time,
}

impl Held {
    /// Empty if fetches fail and none has succeeded within `max_stale`, since the keys may have been retired.
    pub(crate) fn get_valid_keys(&self, now: Time, max_stale: Duration) -> &[Key] {
        if self.is_failing && now.saturating_sub(self.confirmed) >= max_stale { &[] } else { &self.keys }
    }
}

pub(crate) struct KeySet {
    pub(crate) endpoint: Endpoint,
    pub(crate) refresh: Duration,
    client: Client,
    clock: Clock,
    held: ArcSwap<Held>,
    fetches: Flights<(), ()>,
    throttle: RateLimiter,
}

impl KeySet {
    pub(crate) fn new(endpoint: Endpoint, refresh: Duration, clock: &Clock) -> Result<Self, String> {
        Ok(Self {
            client: endpoint.client(3)?,
            endpoint,
            refresh,
            clock: clock.clone(),
            held: ArcSwap::default(),
            fetches: Flights::new(),
            throttle: clock.throttle(FETCHES).map_err(|error| error.to_string())?,
        })
    }

    pub(crate) fn held(&self) -> Guard<Arc<Held>> {
        self.held.load()
    }

    /// Keys that are due are used while new ones are fetched. After a long lull they must be fetched first.
    pub(crate) fn current(self: &Arc<Self>, now: Time) -> Option<Guard<Arc<Held>>> {
        let held = self.held();
        let age = now.abs_diff(held.fetched);
        if age >= self.refresh || (held.is_failing && age >= RETRY_AFTER) {
            self.fetch();
        }
        (age < self.refresh.saturating_mul(2)).then_some(held)
    }

    /// `None` if there have been too many lately.
    pub(crate) fn fetch(self: &Arc<Self>) -> Option<Flight<()>> {
        self.fetches.join((), |_| self.throttle.check("").is_allowed().then(|| Arc::clone(self).download()))
    }

    async fn download(self: Arc<Self>) {
        let body = call(self.client.get(self.endpoint.url.clone()), LARGEST_SET).await;
        let (old, provider) = (self.held.load_full(), self.endpoint.origin());
        let (keys, is_failing) = match body.and_then(|body| Ok(Key::from_set(&body)?)) {
            Ok(keys) => (keys, false),
            Err(error) => {
                if !old.is_failing {
                    tracing::warn!(provider, error, kept = old.keys.len(), "cannot fetch identity.jwt.jwks");
                }
                (old.keys.clone(), true)
            }
        };
        if !is_failing && keys.is_empty() {
            tracing::warn!(provider, "identity.jwt.jwks has no usable key");
        } else if !is_failing && old.is_failing {
            tracing::info!(provider, "identity.jwt.jwks can be fetched again");
        }
        let fetched = self.clock.now();
        let confirmed = if is_failing { old.confirmed } else { fetched };
        self.held.store(Arc::new(Held { keys, is_failing, fetched, confirmed }));
    }
}
