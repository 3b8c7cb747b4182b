//! Small differences: all the contenders run at once, and the load visits each in turn for a moment.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::client::Client;
use crate::crowd::Crowd;
use crate::feature::Feature;
use crate::machine::{Cores, exact_cpu_seconds};
use crate::report::{CPU, Figure, Sample, Series};
use crate::scenario::Setup;
use crate::stage::Stage;
use crate::verify;

const SLICE: Duration = Duration::from_millis(50);
/// Enough that work done once a second is in every sample, and so in the median.
const SLICES_A_SAMPLE: u32 = 10;
const WARM_UP: Duration = Duration::from_millis(200);
/// Time for the access log's last lines to be written.
const FLUSH: Duration = Duration::from_millis(500);

/// Each round starts new processes, since one can be luckier than the next in where its memory lies.
pub(crate) fn compare(
    setup: &Setup,
    contenders: &[&'static str],
    rounds: u8,
    duration: Duration,
    cores: Cores,
) -> Result<Vec<Series>> {
    let mut series: Vec<_> =
        contenders.iter().map(|&contender| Series { contender, samples: Vec::new() }).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 1..=rounds {
        let start = |name: &&'static str| {
            Runner::start(Stage::start(setup, setup.contender(name)?, cores)?).context(*name)
        };
        let mut runners: Vec<_> = contenders.iter().map(start).collect::<Result<_>>()?;
        let mut order: Vec<_> = (0..runners.len()).collect();
        for _ in 0..duration.div_duration_f64(SLICE * SLICES_A_SAMPLE).round() as usize {
            for _ in 0..SLICES_A_SAMPLE {
                random.shuffle(&mut order);
                order.iter().try_for_each(|&turn| runners[turn].slice().context(contenders[turn]))?;
            }
            for (runner, series) in runners.iter_mut().zip(&mut series) {
                series.samples.push(runner.sample()?);
            }
        }
        for (runner, series) in runners.iter().zip(&mut series) {
            let figure = runner.observed().context(series.contender)?;
            series.samples.last_mut().context("a round has no slices")?.extend(figure);
        }
        eprintln!("  round {round}");
    }
    Ok(series)
}

struct Runner {
    crowd: Crowd,
    stage: Stage,
    answered: u64,
    /// The answers and CPU seconds at the last sample. Work that is put off until between slices counts too.
    sampled: (u64, f64),
}

impl Runner {
    fn start(stage: Stage) -> Result<Self> {
        verify::answer(&stage, Client::default(), true)?;
        let mut crowd = Crowd::of(&stage)?;
        let answered = 1 + crowd.run(WARM_UP, stage.setup.clients)?.answered;
        Ok(Self { crowd, answered, sampled: (answered, stage.read(exact_cpu_seconds)?[0]), stage })
    }

    fn slice(&mut self) -> Result<()> {
        let forwarded_before = self.stage.upstream_requests()?;
        let tally = self.crowd.run(SLICE, self.stage.setup.connections)?;
        let forwarded = self.stage.upstream_requests()? - forwarded_before - 1;
        verify::totals(&self.stage.setup, &tally, Some(forwarded))?;
        self.answered += tally.answered;
        Ok(())
    }

    fn sample(&mut self) -> Result<Sample> {
        let cpu = self.stage.read(exact_cpu_seconds)?[0];
        let (answered_before, cpu_before) = std::mem::replace(&mut self.sampled, (self.answered, cpu));
        Ok(vec![Figure::new((cpu - cpu_before) * 1e6 / (self.answered - answered_before) as f64, CPU)])
    }

    /// Sees that a contender which should watch its requests has done so.
    fn observed(&self) -> Result<Option<Figure>> {
        if self.stage.setup.feature == Feature::Sketch {
            ensure!(self.stage.admin.get("/v1/live")?.contains("198.18."), "the dashboard names no client");
        }
        if self.stage.setup.feature != Feature::AccessLog {
            return Ok(None);
        }
        sleep(FLUSH);
        let log = fs::read(self.stage.file("access.log")).context("there is no access log")?;
        let lines = log.iter().filter(|&&byte| byte == b'\n').count() as u64;
        ensure!(
            (1..=self.answered).contains(&lines),
            "{lines} lines were logged for {} requests",
            self.answered
        );
        Ok(Some(Figure::new(100.0 * lines as f64 / self.answered as f64, "% logged")))
    }
}
