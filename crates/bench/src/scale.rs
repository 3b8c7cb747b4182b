//! What many counters and a large policy cost.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::api::BATCH;
use crate::client::Client;
use crate::crowd::Crowd;
use crate::machine::{MIB, exact_cpu_seconds, resident_bytes};
use crate::report::{Figure, Sample};
use crate::stage::Stage;
use crate::{load, verify};

/// How many decisions are written out at a time, and the fewest that are made.
const DECISIONS_AT_ONCE: usize = 1_000_000;
/// Longer than the time between the memory store's sweeps.
const SWEEP_WATCH: Duration = Duration::from_secs(6);
const REQUESTS_A_SECOND: u32 = 2_000;

fn cpu_seconds(stage: &Stage) -> Result<f64> {
    Ok(stage.read(exact_cpu_seconds)?[0])
}

fn slowest(latencies: &[Duration]) -> Figure {
    Figure::new(latencies.iter().max().map_or(0.0, |most| most.as_secs_f64() * 1e3), "ms for the slowest")
}

/// Decides once for each of so many keys, and then sees whether a sweep holds up a light load.
pub(crate) fn many_counters(stage: &Stage, keys: usize) -> Result<Sample> {
    let resident = || anyhow::Ok(stage.read(resident_bytes)?[0]);
    let (empty, before, decisions) = (resident()?, cpu_seconds(stage)?, keys.max(DECISIONS_AT_ONCE));
    for first in (0..decisions).step_by(DECISIONS_AT_ONCE) {
        let client = |number| Client { key: number % keys, ..Client::default() };
        let clients = Vec::from_iter((first..first + DECISIONS_AT_ONCE).map(client));
        let batches = clients.chunks(BATCH).map(|batch| stage.contender.api.request(batch, &stage.setup));
        let tally = Crowd::sending(stage, batches.collect())?.run(Duration::ZERO, clients.len() / BATCH)?;
        verify::totals(&stage.setup, &tally, None)?;
    }
    let (spent, grown) = (cpu_seconds(stage)? - before, resident()? - empty);
    // The one address and the global limit have a counter each.
    let counters = stage.admin.metric("tidegate_memory_counters")?;
    ensure!(counters == keys as f64 + 2.0, "{keys} keys left {counters} counters");
    Ok(vec![
        Figure::new(spent * 1e6 / decisions as f64, "µs CPU/decision"),
        Figure::new(grown / MIB, "MiB added"),
        slowest(&load::pace(stage, 100, SWEEP_WATCH)?),
    ])
}

/// For a stage that has just started.
pub(crate) fn start_up(stage: &Stage) -> Result<Sample> {
    Ok(vec![
        Figure::new(cpu_seconds(stage)? * 1e3, "ms CPU to start"),
        Figure::new(stage.read(resident_bytes)?[0] / MIB, "MiB resident"),
    ])
}

/// A steady load twice, the second time with a reload each second. Every request must get its 200.
pub(crate) fn reloads(stage: &Stage, duration: Duration) -> Result<Sample> {
    let load = || {
        let before = cpu_seconds(stage)?;
        let latencies = load::pace(stage, REQUESTS_A_SECOND, duration)?;
        anyhow::Ok((before, latencies))
    };
    let (calm_start, _) = load()?;
    let (reloads, (start, latencies)) = thread::scope(|scope| {
        let (sender, mut reloads) = (scope.spawn(load), 0);
        while reloads < duration.as_secs() && !sender.is_finished() {
            thread::sleep(Duration::from_millis(if reloads == 0 { 200 } else { 700 }));
            stage.reload()?;
            reloads += 1;
        }
        anyhow::Ok((reloads, sender.join().map_err(|_| anyhow!("the load panicked"))??))
    })?;
    let added = (cpu_seconds(stage)? - start) - (start - calm_start);
    Ok(vec![
        Figure::new(added * 1e3 / reloads as f64, "ms CPU/reload"),
        slowest(&latencies),
        Figure::new(stage.read(resident_bytes)?[0] / MIB, "MiB resident"),
    ])
}
