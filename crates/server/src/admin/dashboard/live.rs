//! `/v1/live`: how this node stands, in one answer.

use jiff::Timestamp;
use serde_json::{Value, json};
use tidegate::StoreStats;
use tidegate_ledger::Ledger;

use super::history::{Load, SAMPLES};
use super::limits;
use crate::admin::call::Call;
use crate::admin::listing::{Reply, reply};

pub(in crate::admin) async fn show(call: Call) -> Reply {
    let (monitor, snapshot, file) = (&call.monitor, &call.snapshot, call.file());
    let (stats, mut history) = (snapshot.limiter.stats(), monitor.history.lock());
    let limits = limits::select(&call, &stats, &mut history)?;
    let (now, uptime) = (Timestamp::now().as_millisecond(), monitor.started.elapsed());
    let samples = history.last(SAMPLES);
    let times = samples.clone().map(|sample| now - uptime.saturating_sub(sample.end).as_millis() as i64);
    let load = |read: fn(Load) -> usize| Vec::from_iter(samples.clone().map(|sample| read(sample.load)));
    reply(json!({
        "node": {
            "name": monitor.name,
            "region": file.region.as_deref(),
            "version": env!("CARGO_PKG_VERSION"),
            "now_ms": now,
            "uptime_ms": uptime.as_millis() as u64,
            "draining": monitor.gateway.is_draining(),
        },
        "times_ms": Vec::from_iter(times),
        "traffic": limits::traffic((&stats).into(), samples.clone(), |sample| Some(sample.all)),
        "load": {
            "in_flight": load(|load| load.in_flight),
            "queued": load(|load| load.queued),
            "held": load(|load| load.held),
        },
        "limits": limits,
        "identities": limits::identities(&snapshot.limiter),
        "activity": snapshot.limiter.activity(),
        "pools": monitor.gateway.pool_views(),
        "signals": snapshot.signals.view(),
        "cache": snapshot.cache.view(),
        "stores": Vec::from_iter(stats.stores.iter().map(store)),
        "memory": {
            "counters": stats.memory.counters,
            "max_counters": stats.memory.max_counters,
            "evicted": stats.memory.evicted,
            "evicted_exhausted": stats.memory.evicted_exhausted,
        },
        "database": snapshot.access.ledger().map(database),
        "listed_accounts": file.accounts.len(),
        "plans": Vec::from_iter(file.plans.keys().map(|name| name.as_str())),
    }))
}

fn store(store: &StoreStats) -> Value {
    json!({
        "name": store.name,
        "up": store.is_up,
        "nodes": store.nodes,
        "outages": store.outages,
        "calls": store.calls,
        "call_seconds": store.call_time.as_secs_f64(),
        "fallen_back": store.fallen_back,
    })
}

fn database(ledger: &Ledger) -> Value {
    let figures = ledger.figures();
    json!({
        "problem": ledger.health().problem(),
        "accounts": figures.accounts,
        "keys": figures.keys,
        "records": figures.records,
        "pending": figures.pending,
        "failures": figures.failures,
        "webhooks_pending": figures.webhooks_pending,
    })
}
