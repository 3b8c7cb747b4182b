//! The cache's part of a policy, checked and with its defaults filled in.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate::policy::file::{self, Size, Text};
use tidegate::{Policy, PolicyError};

use super::credentials::Credentials;
use super::location::Aliases;
use super::stats::Tally;
use super::store::Bounds;
use super::terms::Defaults;

#[derive(Debug)]
pub(crate) struct Settings {
    pub(super) bounds: Bounds,
    pub(super) credentials: Credentials,
    pub(super) aliases: Aliases,
    pub(super) routes: Vec<Option<CachedRoute>>,
}

#[derive(Debug)]
pub(super) struct CachedRoute {
    /// Part of every key, so that a new one leaves the route's stored responses behind.
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) defaults: Defaults,
    pub(super) counts_hits: bool,
    pub(super) allows_refresh: bool,
    /// The keys of its pool that bear on what the upstream answers.
    pub(super) source: file::Pool,
    pub(super) tally: Arc<Tally>,
}

impl Settings {
    pub(crate) fn read(policy: &Policy) -> Result<Self, PolicyError> {
        let routes = policy.file().routes.iter().zip(policy.routes());
        let routes = routes.map(|(written, route)| CachedRoute::read(policy, written, route.name()));
        Ok(Self {
            bounds: bounds(policy)?,
            credentials: Credentials::of(policy),
            aliases: Aliases::of(policy),
            routes: routes.collect(),
        })
    }
}

fn bounds(policy: &Policy) -> Result<Bounds, PolicyError> {
    let written = &policy.file().cache;
    let bytes = |size: Text<Size>| usize::try_from(size.0).unwrap_or(usize::MAX).min(usize::MAX / 4);
    let size = match written.size {
        None => 64 << 20,
        Some(size) if size.0 >= 64 << 10 => bytes(size),
        Some(size) => return Err(policy.error_at(size.place, "this must be at least 64KiB")),
    };
    let entry_size = match written.max_entry_size {
        None => size / 8,
        Some(entry) if (1024..=size / 2).contains(&bytes(entry)) => bytes(entry),
        Some(entry) => {
            return Err(policy.error_at(entry.place, "this must be from 1KiB to half of the cache's `size`"));
        }
    };
    let variants = match written.max_variants {
        None => 16,
        Some(count) if count.0 <= 256 => count.0,
        Some(count) => return Err(policy.error_at(count.place, "this must be at most 256")),
    };
    Ok(Bounds { size, entry_size, variants })
}

impl CachedRoute {
    fn read(policy: &Policy, route: &file::Route, name: &str) -> Option<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let written = route.cache.as_ref().filter(|cache| cache.is_enabled())?;
        let time = |set: Option<Text<Duration>>| set.map_or(Duration::ZERO, |time| *time);
        Some(Self {
            id: IDS.fetch_add(1, Relaxed),
            name: name.to_owned(),
            defaults: Defaults {
                lifetime: time(written.ttl),
                while_revalidating: time(written.stale_while_revalidate),
                if_error: time(written.stale_if_error),
            },
            counts_hits: written.count_hits.is_none_or(|counts| *counts),
            allows_refresh: written.client_refresh.is_some_and(|allows| *allows),
            source: source(policy, route.upstream.as_ref().or(policy.file().upstream.as_ref())?),
            tally: Arc::default(),
        })
    }

    /// Takes over the counters of the route that had this name, and its responses if they still hold.
    pub(super) fn succeed(&mut self, before: &Self, same_credentials: bool) {
        self.tally = Arc::clone(&before.tally);
        if same_credentials && self.defaults == before.defaults && self.source == before.source {
            self.id = before.id;
        }
    }
}

/// Timeouts and concurrency are left out: they get tuned in a surge, when the cache is needed most.
fn source(policy: &Policy, upstream: &Text<String>) -> file::Pool {
    let mut source = file::Pool::default();
    match policy.file().upstreams.get(upstream.as_str()) {
        None => source.servers.0.push(upstream.clone()),
        Some(pool) => {
            source.servers = pool.servers.clone();
            source.tls = pool.tls.clone();
            source.host = pool.host.clone();
            source.set_headers = pool.set_headers.clone();
            source.remove_headers = pool.remove_headers.clone();
            source.withhold = pool.withhold.clone();
            source.forward_keys = pool.forward_keys;
        }
    }
    source
}
