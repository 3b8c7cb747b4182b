//! The gateway's Prometheus metrics. Every label value comes from the policy or from this file.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use tidegate::surge::BreakerState;

use super::Gateway;
use super::upstream::{Failure, LATENCY_BOUNDS, PoolStats, PoolView};
use crate::metrics::{family, gauge};
use crate::runtime::Resource;

impl Collector for Gateway {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        self.encode_own(&mut out)?;
        self.encode_pools(&mut out)?;
        let snapshot = self.snapshot();
        snapshot.signals.encode(&mut out)?;
        snapshot.access_log.encode(&mut out)?;
        snapshot.cache.encode(out)
    }
}

impl Gateway {
    fn encode_own(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let count = |counter: &AtomicU64| ConstCounter::new(counter.load(Relaxed));
        let census = &self.census;
        gauge(out, "tidegate_connections", "Open connections from clients.", census.open() as i64)?;
        gauge(out, "tidegate_draining", "1 while the gateway is shutting down.", self.is_draining().into())?;
        let usage = &census.usage;
        let help = "Bytes of requests and responses that are buffered for clients.";
        gauge(out, "tidegate_buffered_bytes", help, usage.buffered_bytes() as i64)?;
        let evictions = Resource::ALL.map(|resource| {
            ([("resource", resource.label())], ConstCounter::new(usage.eviction_count(resource)))
        });
        let help = "Connections and requests that were ended to free a resource for other clients.";
        family(out, "tidegate_evictions", help, evictions)?;
        let displaced =
            usage.eviction_count(Resource::Connections) + usage.eviction_count(Resource::Descriptors);
        let reasons = [
            ("max_connections", count(&census.over_limit)),
            ("displaced", ConstCounter::new(displaced)),
            ("handshake", count(&census.failed_handshakes)),
            ("too_slow", count(&census.too_slow)),
        ];
        let rejected = reasons.map(|(reason, counter)| ([("reason", reason)], counter));
        family(
            out,
            "tidegate_connections_rejected",
            "Connections closed for breaking a limit on clients.",
            rejected,
        )?;
        let answers = self.service_stats.series().map(|(labels, total)| (labels, ConstCounter::new(total)));
        family(out, "tidegate_service_answers", "Answers of the decision service.", answers)?;
        let skipped_limits = self.service_stats.sum_skipped_limits();
        let skipped_limits = skipped_limits.iter().map(|((limit, attribute), total)| {
            ([("limit", limit.as_str()), ("attribute", attribute.as_str())], ConstCounter::new(*total))
        });
        let help = "Checks to which a limit did not apply because an attribute was missing.";
        family(out, "tidegate_service_skipped_limits", help, skipped_limits)?;
        let reloads = [
            ([("result", "ok")], count(&self.reloads)),
            ([("result", "failed")], count(&self.failed_reloads)),
        ];
        family(out, "tidegate_reloads", "Attempts to load a changed policy.", reloads)
    }

    fn encode_pools(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let snapshot = self.snapshot();
        // URLs that differ only in their paths share a label, and so their counters.
        let pools: BTreeMap<&str, &PoolStats> =
            snapshot.pools.iter().map(|pool| (pool.settings.label.as_str(), &*pool.stats)).collect();

        let responses = by_pool(&pools, "class", &["1xx", "2xx", "3xx", "4xx", "5xx"], PoolStats::responses);
        family(out, "tidegate_upstream_responses", "Responses from upstream servers.", responses)?;
        let errors = by_pool(&pools, "kind", &Failure::KINDS, PoolStats::errors);
        family(
            out,
            "tidegate_upstream_errors",
            "Failed attempts to get a response, retried ones included.",
            errors,
        )?;

        encode_protection(out, &self.pool_views())?;

        let help = "Time from starting to send a request upstream until its response's headers.";
        let mut latency =
            out.encode_descriptor("tidegate_upstream_latency_seconds", help, None, MetricType::Histogram)?;
        for (pool, stats) in pools {
            let bounds = LATENCY_BOUNDS.iter().map(|micros| *micros as f64 / 1e6).chain([f64::INFINITY]);
            let buckets: Vec<_> =
                bounds.enumerate().map(|(index, bound)| (bound, stats.latencies(index))).collect();
            let (sum, count) =
                (stats.latency_micros() as f64 / 1e6, buckets.iter().map(|(_, count)| count).sum());
            latency
                .encode_family(&[("pool", pool)])?
                .encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
        }
        Ok(())
    }
}

fn encode_protection(out: &mut DescriptorEncoder, pools: &[PoolView]) -> fmt::Result {
    let levels = |read: fn(&PoolView) -> Option<usize>| {
        pools
            .iter()
            .filter_map(move |pool| Some(([("pool", &*pool.name)], ConstGauge::new(read(pool)? as i64))))
    };
    family(
        out,
        "tidegate_upstream_concurrency_limit",
        "The concurrency in force.",
        levels(|pool| pool.limit),
    )?;
    family(
        out,
        "tidegate_upstream_in_flight",
        "Requests sent and not yet ended.",
        levels(|pool| Some(pool.in_flight)),
    )?;
    family(
        out,
        "tidegate_upstream_queued",
        "Requests waiting for a slot.",
        levels(|pool| Some(pool.queued)),
    )?;
    let shed = pools.iter().flat_map(|pool| {
        pool.shed
            .iter()
            .map(|(reason, count)| ([("pool", &*pool.name), ("reason", reason)], ConstCounter::new(*count)))
    });
    family(out, "tidegate_upstream_shed", "Requests answered with 503 instead of being sent.", shed)?;

    let servers = pools.iter().flat_map(|pool| {
        pool.servers.iter().map(|server| ([("pool", &*pool.name), ("server", &*server.url)], server))
    });
    let up = servers.clone().map(|(labels, server)| (labels, ConstGauge::new(i64::from(server.up))));
    family(out, "tidegate_upstream_server_up", "1 if any of the server's addresses is in use.", up)?;
    let states = servers.clone().flat_map(|([pool, name], server)| {
        let series =
            |state| ([pool, name, ("state", state)], ConstGauge::new(i64::from(server.breaker == state)));
        BreakerState::ALL.map(BreakerState::name).map(series)
    });
    family(
        out,
        "tidegate_upstream_breaker_state",
        "1 for the state that the server's breaker is in.",
        states,
    )?;
    let openings = servers.map(|(labels, server)| (labels, ConstCounter::new(server.openings)));
    family(out, "tidegate_upstream_breaker_openings", "Times that the server's breaker has opened.", openings)
}

fn by_pool<'a>(
    pools: &'a BTreeMap<&str, &PoolStats>,
    label: &'a str,
    values: &'a [&str],
    read: fn(&PoolStats, usize) -> u64,
) -> impl Iterator<Item = ([(&'a str, &'a str); 2], ConstCounter)> {
    pools.iter().flat_map(move |(pool, stats)| {
        let series =
            move |(index, value)| ([("pool", *pool), (label, value)], ConstCounter::new(read(stats, index)));
        values.iter().copied().enumerate().map(series)
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use http::StatusCode;
    use prometheus_client::registry::Registry;
    use tidegate::{Limiter, Policy};

    use super::*;
    use crate::gateway::Snapshot;

    #[tokio::test]
    async fn sums_the_workers_and_keeps_paths_out_of_labels() {
        let policy =
            "upstream: http://127.0.0.1:1/secret\nroutes: [{name: b, upstream: 'http://127.0.0.1:1/b'}]";
        let snapshot =
            Snapshot::new(Limiter::new(Policy::from_yaml(policy).unwrap()).unwrap(), 2, None).await.unwrap();
        snapshot.pools[0].stats.note_response(0, StatusCode::OK, Duration::from_millis(1));
        snapshot.pools[1].stats.note_response(1, StatusCode::CREATED, Duration::from_secs(99));
        let mut registry = Registry::default();
        registry.register_collector(Box::new(Gateway::new(snapshot, 2)));
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();

        let values = |series: &[&str]| -> Vec<_> {
            let lines = page.lines().filter(|line| series.iter().all(|part| line.contains(part)));
            lines.filter_map(|line| line.rsplit(' ').next()).collect()
        };
        assert_eq!(
            values(&["tidegate_upstream_responses_total{", "pool=\"http://127.0.0.1:1\"", "2xx"]),
            ["2"]
        );
        assert_eq!(values(&["tidegate_upstream_server_up{"]), ["1"], "{page}");
        assert_eq!(values(&["tidegate_upstream_latency_seconds_bucket", "le=\"0.001\""]), ["1"]);
        assert_eq!(values(&["tidegate_upstream_latency_seconds_bucket", "le=\"+Inf\""]), ["2"]);
        assert!(!page.contains("secret"));
    }
}
