//! One measurement of one freshly started gateway.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::api::Api;
use crate::client::{self, Client, Connection};
use crate::contender::Contender;
use crate::machine::{Cores, MIB, cpu_seconds, resident_bytes};
use crate::report::{CPU, Figure, Sample};
use crate::scenario::{Measure, Setup};
use crate::stage::Stage;
use crate::{ledger, load, scale, verify};

const WARM_UP: Duration = Duration::from_secs(1);

pub(crate) fn measure(
    setup: &Setup,
    contender: &'static Contender,
    duration: Duration,
    cores: Cores,
) -> Result<Sample> {
    let mut stage = Stage::start(setup, contender, cores)?;
    verify::answer(&stage, Client::default(), true)?;
    match setup.measure {
        Measure::Cpu | Measure::CpuInSlices => cpu(&stage, duration),
        Measure::MeteredCpu => ledger::cpu(&stage, duration),
        Measure::ManyKeys(count) => ledger::many_keys(&mut stage, count),
        Measure::ManyCounters(count) => scale::many_counters(&stage, count),
        Measure::StartAndCpu => {
            let start_up = scale::start_up(&stage)?;
            Ok(cpu(&stage, duration)?.into_iter().chain(start_up).collect())
        }
        Measure::Reloads => scale::reloads(&stage, duration),
        Measure::Latency { per_second } => latency(&stage, Some(per_second), duration),
        Measure::LatencyAtHalfLoad => latency(&stage, None, duration),
        Measure::IdleMemory => idle_memory(&stage, duration),
    }
}

fn cpu(stage: &Stage, duration: Duration) -> Result<Sample> {
    load::saturate(stage, WARM_UP)?;
    let forwarded_before = stage.upstream_requests()?;
    let calls_before = stage.store_calls()?;
    let before = stage.read(cpu_seconds)?;
    let tally = load::saturate(stage, duration)?;
    let after = stage.read(cpu_seconds)?;
    let forwarded = stage.upstream_requests()? - forwarded_before - 1;
    verify::totals(&stage.setup, &tally, (stage.contender.api == Api::Proxy).then_some(forwarded))?;

    let requests = tally.answered as f64 * stage.contender.api.decisions_per_call() as f64;
    let costs: Vec<_> =
        after.iter().zip(before).map(|(after, before)| (after - before) * 1e6 / requests).collect();
    let mut sample = vec![
        Figure::new(costs.iter().sum(), CPU),
        Figure::new(requests / duration.as_secs_f64(), "requests/s"),
    ];
    if costs.len() > 1 {
        let shares = stage.contender.services.iter().zip(costs);
        sample.extend(shares.map(|(service, cost)| Figure::new(cost, &format!("µs in {}", service.name))));
    }
    if let Some((after, before)) = stage.store_calls()?.zip(calls_before) {
        sample.push(Figure::new((after - before) * 1000.0 / requests, "store calls/1,000"));
    }
    Ok(sample)
}

/// With no rate given, at half of what the warm-up reached.
fn latency(stage: &Stage, per_second: Option<u32>, duration: Duration) -> Result<Sample> {
    let peak = load::saturate(stage, WARM_UP)?.answered / WARM_UP.as_secs();
    let per_second = per_second.unwrap_or((peak / 2).try_into()?);
    let mut latencies = load::pace(stage, per_second, duration)?;
    latencies.sort_unstable();
    let micros =
        |percent: usize| latencies[(latencies.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1e6;
    Ok(vec![
        Figure::new(micros(99), "µs p99"),
        Figure::new(micros(50), "µs p50"),
        Figure::new(per_second.into(), "requests/s"),
    ])
}

fn idle_memory(stage: &Stage, duration: Duration) -> Result<Sample> {
    let resident = || stage.read(resident_bytes).map(|each| each.iter().sum::<f64>());
    let before = resident()?;
    let mut connections = Vec::new();
    for request in client::requests(stage).iter().cycle().take(stage.setup.connections) {
        let used =
            Connection::open(stage.address).and_then(|mut new| new.fetch(request.as_bytes()).map(|_| new));
        connections.push(used.with_context(|| format!("after {} connections", connections.len()))?);
    }
    thread::sleep(duration);
    let after = resident()?;
    for connection in connections {
        ensure!(connection.is_open()?, "an idle connection was closed");
    }
    // The total is compared, since some servers set aside their connections' memory as they start.
    Ok(vec![
        Figure::new(after / MIB, "MiB resident"),
        Figure::new((after - before) / stage.setup.connections as f64, "bytes added/connection"),
    ])
}
