//! `tidegate replay` beside GoAccess, on one generated log and with both cores to use.

mod log;

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procfs::process::Process;
use serde_json::Value;
use tempfile::TempDir;

use self::log::{LINES_A_DAY, REFUSED_A_DAY};
use crate::contender::{OURS, TIDEGATE};
use crate::machine::{self, Cores, reaped_cpu_seconds};
use crate::report::{Figure, Sample};
use crate::stage::scratch_directory;

const GOACCESS: &str = "goaccess";
const TEN_DAYS: &str = "ten-days";
/// A quick contender runs again until this has passed, since CPU time is told in hundredths of a second.
const SHORTEST: Duration = Duration::from_secs(1);
const GOACCESS_JSON: &str = r#"--date-format=%Y-%m-%d --time-format=%T '--log-format={"time_iso8601":"%dT%t+%^","remote_addr":"%h","request":"%r","status":"%s","body_bytes_sent":"%b","http_user_agent":"%u"}'"#;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Format {
    Combined,
    Gzip,
    Json,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Job {
    Speed { format: Format, three_limits: bool },
    Memory,
}

impl Job {
    pub(crate) fn contenders(self) -> [&'static str; 2] {
        [OURS, if matches!(self, Self::Memory) { TEN_DAYS } else { GOACCESS }]
    }

    fn format(self) -> Format {
        if let Self::Speed { format, .. } = self { format } else { Format::Combined }
    }
}

#[derive(Debug)]
pub(crate) struct Logs {
    job: Job,
    directory: TempDir,
}

impl Logs {
    pub(crate) fn write(job: Job) -> Result<Self> {
        let directory = scratch_directory()?;
        let path = directory.path();
        fs::write(path.join("replay.yaml"), include_str!("../configs/replay.yaml"))?;
        log::write(&path.join("1.log"), job.format(), 1)?;
        if job.format() == Format::Gzip {
            machine::output(Command::new("gzip").arg(path.join("1.log")))?;
        }
        if matches!(job, Job::Memory) {
            log::write(&path.join("10.log"), job.format(), 10)?;
        }
        Ok(Self { job, directory })
    }

    pub(crate) fn measure(&self, contender: &str, cores: Cores) -> Result<Sample> {
        let days = if contender == TEN_DAYS { 10 } else { 1 };
        let myself = Process::myself()?;
        let (cpu_before, mut wall, mut lines) = (reaped_cpu_seconds(&myself)?, Duration::ZERO, 0.0);
        while wall < SHORTEST {
            let mut command = machine::pinned(format!("{},{}", cores.measured, cores.load), "/usr/bin/time");
            command.args(["--format=%M", "--output=peak"]).current_dir(&self.directory);
            wall += if contender == GOACCESS { self.goaccess(command)? } else { self.replay(command, days)? };
            lines += (days * LINES_A_DAY) as f64;
        }
        let cpu = reaped_cpu_seconds(&myself)? - cpu_before;
        let peak_kib: f64 = fs::read_to_string(self.directory.path().join("peak"))?.trim().parse()?;
        let mut sample = vec![
            Figure::new(wall.as_secs_f64() * 1e9 / lines, "ns/line"),
            Figure::new(lines / wall.as_secs_f64(), "lines/s"),
            Figure::new(lines / cpu, "lines/CPU-second"),
            Figure::new(peak_kib / 1024.0, "MiB at peak"),
        ];
        if matches!(self.job, Job::Memory) {
            sample.rotate_right(1);
        }
        Ok(sample)
    }

    fn replay(&self, mut command: Command, days: u64) -> Result<Duration> {
        let policy = match self.job {
            Job::Speed { three_limits: false, .. } => ["--limit", "100/min"],
            _ => ["-c", "replay.yaml"],
        };
        let file = format!("{days}.log{}", if self.job.format() == Format::Gzip { ".gz" } else { "" });
        let (report, took) =
            timed(command.arg(TIDEGATE.path()?).args(["replay", "--json", &file]).args(policy))?;
        for (count, expected) in [("requests", days * LINES_A_DAY), ("refused", days * REFUSED_A_DAY)] {
            ensure!(report[count] == expected, "it counted {} {count}, not {expected}", report[count]);
        }
        Ok(took)
    }

    fn goaccess(&self, mut command: Command) -> Result<Duration> {
        let goaccess = "goaccess --no-global-config --no-progress --output=json";
        let line = match self.job.format() {
            Format::Combined => format!("{goaccess} --log-format=COMBINED 1.log"),
            Format::Gzip => format!("gzip -dc 1.log.gz | {goaccess} --log-format=COMBINED -"),
            Format::Json => format!("{goaccess} {GOACCESS_JSON} 1.log"),
        };
        let (report, took) = timed(command.args(["sh", "-c", &line]))?;
        let read = &report["general"]["valid_requests"];
        ensure!(read == LINES_A_DAY, "it read {read} lines, not {LINES_A_DAY}");
        Ok(took)
    }
}

fn timed(command: &mut Command) -> Result<(Value, Duration)> {
    let started = Instant::now();
    let report = machine::output(command)?;
    let took = started.elapsed();
    Ok((serde_json::from_str(&report)?, took))
}
