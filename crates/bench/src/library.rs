//! The keyed limiter beside governor's, on one thread.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use governor::Quota;
use governor::middleware::StateInformationMiddleware;
use procfs::process::Process;
use serde::{Deserialize, Serialize};

use crate::contender::OURS;
use crate::machine::{self, Cores, cpu_seconds, resident_bytes};
use crate::report::{Figure, Sample};

pub(crate) const CONTENDERS: [&str; 2] = [OURS, "governor"];
pub(crate) const BYTES_A_KEY: &str = "bytes/key";

/// What all the keys together may spend in a period. It outlasts a trial, and refills far more slowly than it is
/// spent, so that no key's state can be dropped.
const ALLOWANCE: usize = 4_000_000_000;
/// Under a day, so that the algorithm is the token bucket.
const PERIOD: Duration = Duration::from_hours(12);
const CHECKS_BETWEEN_CLOCK_READS: usize = 100_000;
/// With fewer keys the growth of the resident set is mostly noise.
const KEYS_TO_WEIGH: usize = 1_000_000;

#[derive(Debug, Deserialize, Serialize)]
struct Trial {
    contender: String,
    keys: usize,
    duration: Duration,
}

pub(crate) fn measure(contender: &str, keys: usize, duration: Duration, cores: Cores) -> Result<Sample> {
    let trial = serde_json::to_string(&Trial { contender: contender.to_owned(), keys, duration })?;
    let mut child = machine::pinned(cores.measured, std::env::current_exe()?);
    Ok(serde_json::from_str(&machine::output(child.arg("--library-trial").arg(trial))?)?)
}

/// The child's side of [`measure`].
pub(crate) fn run_trial(trial: &str) -> Result<()> {
    let trial: Trial = serde_json::from_str(trial)?;
    let count = trial.count();
    let sample = match trial.contender.as_str() {
        OURS => trial.run(|| {
            let limiter = tidegate::RateLimiter::new(&format!("{count}/{}s", PERIOD.as_secs()))?;
            Ok(move |key: &String| {
                let outcome = limiter.check(key.as_str());
                outcome.is_allowed().then(|| outcome.remaining())
            })
        }),
        "governor" => trial.run(|| {
            let burst = NonZeroU32::try_from(u32::try_from(count)?)?;
            let quota =
                Quota::with_period(PERIOD / burst.get()).context("the rate is too high")?.allow_burst(burst);
            let limiter = governor::RateLimiter::keyed(quota).with_middleware::<StateInformationMiddleware>();
            Ok(move |key: &String| {
                limiter.check_key(key).ok().map(|state| state.remaining_burst_capacity().into())
            })
        }),
        other => bail!("no library is called {other}"),
    }?;
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

impl Trial {
    /// One key's limit.
    fn count(&self) -> u64 {
        (ALLOWANCE / self.keys) as u64
    }

    /// `new_limiter` makes a function that gives a key's remainder, or nothing if it is refused.
    fn run<F: Fn(&String) -> Option<u64>>(&self, new_limiter: impl Fn() -> Result<F>) -> Result<Sample> {
        let mut keys: Vec<_> = (0..self.keys).map(|number| format!("client-{number:017}")).collect();
        // The keys lie in memory in the order of their visits, so that the cache misses are the limiter's own.
        // They are first seen in another order, so that the limiter's copies do not.
        let mut random = fastrand::Rng::with_seed(1);
        random.shuffle(&mut keys);
        let visits = keys.clone();
        random.shuffle(&mut keys);

        let process = Process::myself()?;
        let empty = resident_bytes(&process)?;
        let check = new_limiter()?;
        let created = Instant::now();
        let spend = |key| check(black_box(key)).context("a check was refused");
        keys.iter().try_for_each(|key| spend(key).map(drop))?;
        let bytes_a_key = (resident_bytes(&process)? - empty) / self.keys as f64;

        let (started, cpu_before) = (Instant::now(), cpu_seconds(&process)?);
        let (mut order, mut checks) = (visits.iter().cycle(), 0);
        while started.elapsed() < self.duration {
            for key in order.by_ref().take(CHECKS_BETWEEN_CLOCK_READS) {
                black_box(spend(key)?);
            }
            checks += CHECKS_BETWEEN_CLOCK_READS;
        }
        let nanos = (cpu_seconds(&process)? - cpu_before) * 1e9 / checks as f64;

        let spent = (checks + 2 * self.keys) as f64;
        let used = keys.iter().map(|key| Ok(self.count() - spend(key)?)).sum::<Result<u64>>()? as f64;
        // With a tenth to spare, since each limiter has a clock of its own.
        let refilled = 1.1 * ALLOWANCE as f64 * created.elapsed().div_duration_f64(PERIOD);
        ensure!(
            (spent - refilled..=spent).contains(&used),
            "{spent} checks passed, but the remainders show {used}"
        );

        let mut sample = vec![Figure::new(nanos, "ns CPU/check")];
        sample.extend((self.keys >= KEYS_TO_WEIGH).then(|| Figure::new(bytes_a_key, BYTES_A_KEY)));
        Ok(sample)
    }
}
