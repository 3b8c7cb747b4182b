//! `/metrics`. Every label value comes from the policy or from this file, never from a request.

use std::fmt;
use std::sync::Arc;

use http::header::CONTENT_TYPE;
use http::{Response, StatusCode};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tidegate::{LimitStats, Problem, StoreStats};

use super::api::{Answer, with_header};
use super::ledger_metrics;
use crate::gateway::Gateway;
use crate::metrics::{counter, family, gauge};

pub(super) fn registry(gateway: &Arc<Gateway>) -> Registry {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(LimiterMetrics(Arc::clone(gateway))));
    registry.register_collector(Box::new(Arc::clone(gateway)));
    registry
}

pub(super) fn scrape(registry: &Registry) -> Answer {
    let mut body = String::new();
    text::encode(&mut body, registry)
        .map_err(|_| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, "The metrics could not be written."))?;
    Ok(with_header(
        Response::new(body.into()),
        CONTENT_TYPE,
        "application/openmetrics-text; version=1.0.0; charset=utf-8",
    ))
}

#[derive(Debug)]
struct LimiterMetrics(Arc<Gateway>);

impl Collector for LimiterMetrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let (stats, out) = (self.0.snapshot().limiter.stats(), &mut out);
        let outcomes = [
            ("allowed", stats.allowed),
            ("held", stats.held),
            ("refused", stats.refused),
            ("forbidden", stats.forbidden),
            ("unavailable", stats.unavailable),
        ];
        let requests = outcomes.map(|(outcome, count)| ([("outcome", outcome)], ConstCounter::new(count)));
        family(out, "tidegate_requests", "Requests decided. Held ones are allowed after a wait.", requests)?;
        let help =
            "Requests that each limit allowed, held, refused, or would have refused but for being a shadow.";
        family(out, "tidegate_limit_requests", help, stats.limits.iter().flat_map(limit_series))?;
        gauge(
            out,
            "tidegate_waiting_requests",
            "Requests that limits are holding now.",
            stats.waiting as i64,
        )?;
        let help = "Requests whose forwarding header was ignored, from a private peer not in identity.trusted_proxies.";
        counter(out, "tidegate_untrusted_forwarding", help, stats.untrusted_forwarding)?;

        encode_stores(out, &stats.stores)?;
        self.0.snapshot().access.ledger().map_or(Ok(()), |ledger| ledger_metrics::encode(out, ledger))?;

        let memory = stats.memory;
        gauge(out, "tidegate_memory_counters", "Counters held in memory.", memory.counters as i64)?;
        let cap = i64::try_from(memory.max_counters).unwrap_or(i64::MAX);
        gauge(
            out,
            "tidegate_memory_max_counters",
            "The cap on counters in memory, store.max_counters.",
            cap,
        )?;
        counter(
            out,
            "tidegate_memory_evictions",
            "Counters dropped at the cap while still in use.",
            memory.evicted,
        )?;
        let help = "Counters dropped at the cap while used up. Each let a client in early.";
        counter(out, "tidegate_memory_exhausted_evictions", help, memory.evicted_exhausted)
    }
}

fn encode_stores(out: &mut DescriptorEncoder, stores: &[StoreStats]) -> fmt::Result {
    fn each<M>(
        stores: &[StoreStats],
        read: fn(&StoreStats) -> M,
    ) -> impl Iterator<Item = ([(&str, &str); 1], M)> {
        stores.iter().map(move |store| ([("store", store.name.as_str())], read(store)))
    }
    let up = each(stores, |store| ConstGauge::new(i64::from(store.is_up)));
    family(out, "tidegate_store_up", "1 while the shared store answers.", up)?;
    let nodes = each(stores, |store| ConstGauge::new(store.nodes as i64));
    family(out, "tidegate_store_nodes", "The nodes that share the store, as last known.", nodes)?;
    let outages = each(stores, |store| ConstCounter::new(store.outages));
    family(out, "tidegate_store_outages", "Times that the store went down.", outages)?;
    let calls = each(stores, |store| ConstCounter::new(store.calls));
    family(out, "tidegate_store_calls", "Calls to the store, each for a batch.", calls)?;
    let time = each(stores, |store| ConstCounter::new(store.call_time.as_secs_f64()));
    family(out, "tidegate_store_call_seconds", "Time spent in those calls.", time)?;
    let answers = stores.iter().flat_map(|store| {
        [
            ("store", store.asked),
            ("lease", store.leased),
            ("remembered", store.remembered),
            ("fallback", store.fallen_back),
        ]
        .map(|(source, count)| {
            ([("store", store.name.as_str()), ("source", source)], ConstCounter::new(count))
        })
    });
    family(out, "tidegate_store_answers", "Answers about shared counters, by where they came from.", answers)
}

fn limit_series(limit: &LimitStats) -> [([(&str, &str); 2], ConstCounter); 4] {
    let LimitStats { allowed, held, refused, shadow_refused, .. } = *limit;
    [("allowed", allowed), ("held", held), ("refused", refused), ("shadow_refused", shadow_refused)].map(
        |(outcome, count)| ([("limit", limit.name.as_str()), ("outcome", outcome)], ConstCounter::new(count)),
    )
}
