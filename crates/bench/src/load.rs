//! The loads: as fast as answers come, or at a fixed rate.

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use crate::api::Api;
use crate::client::{self, Client, Connection};
use crate::scenario::{Protocol, Setup};
use crate::stage::Stage;
use crate::{grpc, machine};

pub(crate) const STREAMS: usize = 32;

#[derive(Debug, Default, Deserialize, PartialEq)]
pub(crate) struct Tally {
    pub answered: u64,
    /// Answers with an error's status.
    pub refused: u64,
    /// Requests with no answer.
    pub failed: u64,
    pub bytes: u64,
}

/// The most requests that a load has under way.
pub(crate) fn in_flight(setup: &Setup) -> u64 {
    (setup.connections * if setup.protocol == Protocol::Http2 { STREAMS } else { 1 }) as u64
}

pub(crate) fn saturate(stage: &Stage, duration: Duration) -> Result<Tally> {
    if stage.contender.api == Api::Grpc {
        return grpc::saturate(stage, duration);
    }
    let common = [
        "--threads=1".to_owned(),
        format!("--duration={}s", duration.as_secs()),
        format!("-c{}", stage.setup.connections),
        stage.url(&Client::default().path()),
    ];
    if stage.setup.protocol == Protocol::Http2 {
        let headers = Client::default().headers(&stage.setup).map(|header| format!("--header={header}"));
        let report =
            machine::output(Command::new("h2load").arg(format!("-m{STREAMS}")).args(headers).args(common))?;
        return parse_h2load(&report).with_context(|| format!("cannot read h2load's report:\n{report}"));
    }
    let (script, requests) = (stage.file("wrk.lua"), stage.file("requests"));
    fs::write(&script, include_str!("../configs/wrk.lua"))?;
    fs::write(&requests, client::requests(stage).join("\x01") + "\x01")?;
    let mut wrk = Command::new("wrk");
    let report =
        machine::output(wrk.args(["--timeout=10s", "--script"]).arg(script).args(common).arg(requests))?;
    serde_json::from_str(report.lines().last().unwrap_or_default())
        .with_context(|| format!("cannot read wrk's report:\n{report}"))
}

fn parse_h2load(report: &str) -> Option<Tally> {
    let before = |line: &str, label: &str| -> Option<u64> {
        let line = report.lines().find(|candidate| candidate.starts_with(line))?;
        line.split_once(label)?.0.split_whitespace().last()?.trim_matches(['(', ')']).parse().ok()
    };
    let failed = before("requests:", "errored")?;
    let answered = before("requests:", "done")?.saturating_sub(failed);
    let refused = answered.saturating_sub(before("requests:", "succeeded")?);
    Some(Tally { answered, refused, failed, bytes: before("traffic:", "data")? })
}

/// Sends requests evenly spaced, and gives their latencies.
///
/// Each is timed from when it was due, not when it left, so that a stall counts against all that it held up.
pub(crate) fn pace(stage: &Stage, per_second: u32, duration: Duration) -> Result<Vec<Duration>> {
    if stage.contender.api == Api::Grpc {
        return grpc::pace(stage, per_second, duration);
    }
    let Setup { connections, .. } = stage.setup;
    let requests = client::requests(stage);
    let total = per_second as usize * duration.as_secs() as usize;
    let opened: Vec<_> = (0..connections).map(|_| Connection::open(stage.address)).collect::<Result<_>>()?;
    let start = Instant::now() + Duration::from_millis(100);
    let drive = |first: usize, mut connection: Connection| -> Result<Vec<Duration>> {
        let send = |number: usize| {
            let due = start + Duration::from_secs(number as u64) / per_second;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            connection.fetch(requests[number % requests.len()].as_bytes()).map(|_| due.elapsed())
        };
        (first..total).step_by(connections).map(send).collect()
    };
    let mut latencies = Vec::with_capacity(total);
    thread::scope(|scope| {
        let spawn = |(first, connection)| scope.spawn(move || drive(first, connection));
        for sender in opened.into_iter().enumerate().map(spawn).collect::<Vec<_>>() {
            latencies.extend(sender.join().map_err(|_| anyhow!("a sender panicked"))??);
        }
        anyhow::Ok(())
    })?;
    Ok(latencies)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn h2load_errors_and_refusals_are_told_apart() {
        let report = "requests: 100 total, 228 started, 100 done, 90 succeeded, 10 failed, 3 errored, 0 timeout\n\
                      traffic: 5.00KB (5120) total, 2.00KB (2048) headers (space savings 80.00%), 180B (180) data\n";
        assert_eq!(parse_h2load(report), Some(Tally { answered: 97, refused: 7, failed: 3, bytes: 180 }));
        assert_eq!(parse_h2load("starting benchmark..."), None);
    }
}
