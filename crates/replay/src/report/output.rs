//! Where a report goes, and whether it fails the command.

use std::fs;
use std::io::{self, BufWriter, ErrorKind, Read, StdoutLock, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;
use tidegate::Percent;
use tidegate::words::{counted, number, printable};

use super::mask;
use super::words::{Moment, share};
use super::{Report, page, people, suggest, terminal};
use crate::field;
use crate::record::Record;
use crate::run::{Outcome, Run};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The report")]
pub(crate) struct Output {
    /// Print the report as JSON
    #[arg(long)]
    json: bool,

    /// Also write the report as one HTML page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,

    /// Also write the chart of requests over time
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,

    /// Also write the suggested limits as a policy
    #[arg(long, value_name = "FILE")]
    suggest: Option<PathBuf>,

    /// Print each request's decision in place of the report; with --json, as JSON lines
    #[arg(long)]
    pub(crate) decisions: bool,

    /// Exit with 1 if more than this share of requests is refused, such as 0.5%
    #[arg(long, value_name = "SHARE")]
    fail_above: Option<Percent>,
}

/// A reader that has gone, such as `head`, is no failure.
fn unless_closed(written: io::Result<()>) -> anyhow::Result<bool> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write to standard output"),
    }
}

impl Output {
    /// `replay --html a.log b.log` must not cost anyone a log, nor `--suggest` a policy.
    pub(crate) fn check(&self) -> anyhow::Result<()> {
        let outputs =
            [(&self.html, "<!doctype html>"), (&self.svg, "<svg"), (&self.suggest, suggest::HEADING)];
        for (path, own_start) in outputs {
            let Some(path) = path.as_ref().filter(|path| path.is_file()) else { continue };
            let mut start = Vec::new();
            fs::File::open(path)
                .and_then(|file| file.take(own_start.len() as u64).read_to_end(&mut start))
                .with_context(|| format!("cannot open {}", path.display()))?;
            let is_own = start.is_empty() || start == own_start.as_bytes();
            ensure!(is_own, "{} holds something other than a report; name another file", path.display());
        }
        Ok(())
    }

    pub(crate) fn printer(&self, files: Vec<String>, are_names_secret: bool) -> Printer {
        let out = self.decisions.then(|| BufWriter::new(io::stdout().lock()));
        Printer { out, is_json: self.json, files, are_names_secret }
    }

    pub(crate) fn write(&self, report: &Report) -> anyhow::Result<()> {
        if !self.decisions {
            // JSON has escapes for only some of the characters that a terminal acts on.
            let text = match self.json {
                true => {
                    Vec::from_iter(serde_json::to_string_pretty(report)?.lines().map(printable)).join("\n")
                }
                false => terminal::summary(report),
            };
            unless_closed(writeln!(io::stdout(), "{text}"))?;
        }
        if self.json || self.decisions {
            report.notes.iter().for_each(|note| drop(writeln!(io::stderr(), "note: {}", printable(note))));
        }
        save(self.html.as_deref(), || page::html(report))?;
        save(self.svg.as_deref(), || page::svg(report))?;
        save(self.suggest.as_deref(), || {
            report.people.suggested_policy.clone().context("there are no clients to suggest limits from")
        })?;

        let totals = &report.main.totals;
        ensure!(
            totals.requests > 0 || report.input.unreadable == 0,
            "no line could be read; a time without an offset needs --timezone, JSON needs one object per line, \
             and other formats need --log-format or --map"
        );
        ensure!(
            totals.requests > 0 || report.input.files.is_empty(),
            "no line could be read, because the input is empty"
        );
        let Some(most) = self.fail_above else { return Ok(()) };
        ensure!(
            totals.refused <= most.of(totals.requests),
            "{} of {} requests are refused ({}), which is above {most}",
            number(totals.refused),
            number(totals.requests),
            share(totals.refused, totals.requests)
        );
        let unjudged =
            Vec::from_iter(report.main.limits.iter().filter(|it| !it.judged).map(|it| it.name.as_str()));
        ensure!(
            unjudged.is_empty(),
            "the share of refusals is not known, since these are not judged: {}",
            unjudged.join(", ")
        );
        let unread = report.input.unreadable;
        ensure!(
            totals.refused + unread <= most.of(totals.requests + unread),
            "the share of refusals may be above {most}, since {} could not be used",
            counted(unread, "line")
        );
        ensure!(totals.requests > 0, "the share of refusals is not known, since there are no requests");
        Ok(())
    }
}

fn save(path: Option<&Path>, text: impl FnOnce() -> anyhow::Result<String>) -> anyhow::Result<()> {
    let Some(path) = path else { return Ok(()) };
    fs::write(path, text()?).with_context(|| format!("cannot write {}", path.display()))
}

/// Prints each decision, if that was asked for.
#[derive(Debug)]
pub(crate) struct Printer {
    out: Option<BufWriter<StdoutLock<'static>>>,
    is_json: bool,
    files: Vec<String>,
    are_names_secret: bool,
}

#[derive(Serialize)]
struct Decided<'a> {
    file: &'a str,
    line: u64,
    time: Moment,
    client: String,
    method: String,
    path: String,
    decision: &'a str,
    refused_by: Vec<&'a str>,
    shadow_refused_by: Vec<&'a str>,
    delay_us: u64,
}

impl Printer {
    #[inline]
    pub(crate) fn print(&mut self, run: &Run, record: &Record, outcome: &Outcome) -> anyhow::Result<()> {
        if self.out.is_some() { self.print_one(run, record, outcome) } else { Ok(()) }
    }

    fn print_one(&mut self, run: &Run, record: &Record, outcome: &Outcome) -> anyhow::Result<()> {
        let (judge, (who, name)) = (&run.trials[0].0, run.clients.identify(record, outcome));
        let it = Decided {
            file: &self.files[record.file],
            line: record.entry.line,
            time: Moment(record.entry.time),
            client: people::label(run, who, name.unwrap_or_default(), self.are_names_secret),
            method: mask::words(record.value(field::METHOD).unwrap_or_default()),
            path: mask::path(record.value(field::TARGET).unwrap_or_default(), judge.limiter.policy()),
            decision: outcome.verdict.name(),
            refused_by: judge.names(&outcome.refused_by),
            shadow_refused_by: judge.names(&outcome.shadow_refused_by),
            delay_us: outcome.delay,
        };
        let line = if self.is_json {
            printable(&serde_json::to_string(&it)?)
        } else {
            let (place, time) = (format!("{}:{}", it.file, it.line), it.time.timestamp().to_string());
            let limits = [it.refused_by, it.shadow_refused_by].concat().join(",");
            [&*place, &time, &it.client, &it.method, &it.path, it.decision, &limits].map(printable).join("\t")
        };
        if !unless_closed(self.out.as_mut().map_or(Ok(()), |out| writeln!(out, "{line}")))? {
            self.out = None;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> anyhow::Result<()> {
        unless_closed(self.out.map_or(Ok(()), |mut out| out.flush())).map(drop)
    }
}
