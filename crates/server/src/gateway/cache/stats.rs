//! What an operator can see of the cache: Prometheus metrics, and a view for a dashboard.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use serde::Serialize;

use super::Cache;
use super::store::Census;
use crate::metrics::{family, gauge};

#[derive(Clone, Copy, Debug)]
pub(super) enum Outcome {
    Hit,
    Stale,
    StaleIfError,
    Collapsed,
    Revalidated,
    Miss,
    Bypass,
}

const OUTCOMES: [&str; 7] = ["hit", "stale", "stale_if_error", "collapsed", "revalidated", "miss", "bypass"];

/// One route's requests, by outcome.
#[derive(Debug, Default)]
pub(super) struct Tally([AtomicU64; OUTCOMES.len()]);

impl Tally {
    pub(super) fn add(&self, outcome: Outcome) {
        self.0[outcome as usize].fetch_add(1, Relaxed);
    }
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct CacheView {
    pub(crate) entries: usize,
    pub(crate) bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) evicted: u64,
    pub(crate) invalidated: u64,
    /// Empty if no route is cached.
    pub(crate) routes: Vec<RouteView>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct RouteView {
    pub(crate) name: String,
    /// By outcome, since the start.
    pub(crate) requests: BTreeMap<&'static str, u64>,
}

impl Cache {
    pub(crate) fn view(&self) -> CacheView {
        let Census { entries, bytes, evicted, invalidated } = self.store.census();
        let routes = self.cached_routes().map(|route| RouteView {
            name: route.name.clone(),
            requests: OUTCOMES
                .into_iter()
                .zip(route.tally.0.iter().map(|count| count.load(Relaxed)))
                .collect(),
        });
        CacheView {
            entries,
            bytes,
            max_bytes: self.bounds.size,
            evicted,
            invalidated,
            routes: routes.collect(),
        }
    }
}

impl Collector for Cache {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (view, out) = (self.view(), &mut out);
        if view.routes.is_empty() {
            return Ok(());
        }
        let requests = view.routes.iter().flat_map(|route| {
            route.requests.iter().map(|(outcome, count)| {
                ([("route", route.name.as_str()), ("outcome", *outcome)], ConstCounter::new(*count))
            })
        });
        family(out, "tidegate_cache_requests", "Requests on cached routes.", requests)?;
        gauge(out, "tidegate_cache_entries", "Stored responses.", view.entries as i64)?;
        gauge(out, "tidegate_cache_bytes", "Memory in use, with bodies being filled.", view.bytes as i64)?;
        gauge(out, "tidegate_cache_max_bytes", "The cap on that memory, cache.size.", view.max_bytes as i64)?;
        let removals = [("evicted", view.evicted), ("invalidated", view.invalidated)]
            .map(|(reason, count)| ([("reason", reason)], ConstCounter::new(count)));
        family(out, "tidegate_cache_removals", "Responses dropped to make room, or after a write.", removals)
    }
}
