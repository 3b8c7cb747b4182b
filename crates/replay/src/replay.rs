//! `tidegate replay`

use std::path::PathBuf;

use anyhow::bail;
use tidegate::words::number;

use crate::field::{self, Set};
use crate::log::{Flaws, Logs, Reading};
use crate::policy::{Choice, Supply, fields_for};
use crate::report::{Input, LogFile, Output, Report, UnreadableLine};
use crate::run::Run;

/// Run access logs through a policy, and report who would have been refused
#[derive(Debug, clap::Args)]
pub struct Replay {
    /// Access logs, plain or gzipped, in any order. With none, or `-`, standard input
    #[arg(value_name = "LOG", default_value = "-", hide_default_value = true)]
    logs: Vec<PathBuf>,

    #[command(flatten)]
    policies: Choice,

    /// Judge a limit even if the logs lack what it needs, as if no request had that
    #[arg(long)]
    assume_absent: bool,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    output: Output,
}

impl Replay {
    pub fn run(self) -> anyhow::Result<()> {
        self.output.check()?;
        self.output.write(&self.report()?)
    }

    pub(crate) fn report(&self) -> anyhow::Result<Report> {
        let policies = self.policies.load()?;
        let named = self.reading.map.iter().chain(&self.reading.set).map(|(field, _)| field.clone());
        let fields = fields_for(&policies, named)?;
        let mut logs = Logs::open(&self.logs, &self.reading, &fields)?;

        let told = logs.sources.iter().filter_map(|source| Some((source.name.as_str(), source.fields?)));
        let supply = Supply { fields: &fields, logs: told.collect(), assumes_absent: self.assume_absent };
        let mut run = Run::new(&policies, &fields, &supply)?;
        let are_names_secret = self.are_names_secret(&run);
        let mut printer =
            self.output.printer(logs.files().map(|(name, _)| name.to_owned()).collect(), are_names_secret);
        if !self.output.decisions {
            logs.show_progress()?;
        }
        let flaws = logs.play(run.required, |record| {
            let outcome = run.add(&record);
            printer.print(&run, &record, &outcome)
        })?;
        printer.finish()?;

        for (name, key) in self.reading.map.iter().filter(|_| run.span.0.is_some()) {
            if (Set::of(fields.slot(name)) & logs.seen()).first().is_none() {
                bail!(
                    "no line has a `{key}` that could be read as `{name}`, so the limits that need it were misjudged"
                );
            }
        }
        let input = Input { are_names_secret, ..describe(&logs, &flaws, &run) };
        Ok(Report::new(&run, &policies[0], input))
    }

    /// Tidegate logs a key's identifier. Any other log's `api_key` may be the key itself.
    fn are_names_secret(&self, run: &Run) -> bool {
        let mapped =
            self.reading.map.iter().filter(|(name, _)| run.fields.slot(name) == run.clients.named_by);
        mapped
            .into_iter()
            .any(|(_, key)| run.clients.named_by == Some(field::API_KEY) || holds_credential(key))
    }
}

fn describe(logs: &Logs, flaws: &Flaws, run: &Run) -> Input {
    let files: Vec<_> =
        logs.files().map(|(name, format)| LogFile { file: name.to_owned(), format }).collect();
    let lines = flaws.listed.iter().map(|(file, line, flaw)| UnreadableLine {
        file: files[*file].file.clone(),
        line: *line,
        reason: flaw.describe(&run.fields),
    });
    let damaged =
        flaws.damaged_files.iter().map(|file| format!("{} is damaged or cut short.", files[*file].file));
    let late = (flaws.late > 0).then(|| {
        let lines = number(flaws.late);
        format!("Lines too far out of order were left out: {lines}. Name joined files one by one, or raise --window.")
    });
    Input {
        source: match &files[..] {
            [LogFile { file, format: Some(format) }] => format!("{file} ({format})"),
            [LogFile { file, format: None }] => file.clone(),
            several => format!("{} logs", several.len()),
        },
        unreadable: flaws.count,
        unreadable_lines: lines.collect(),
        notes: damaged.chain(late).collect(),
        are_names_secret: false,
        files,
    }
}

/// A key such as `auth.org` says where a name came from, and is not itself a credential.
fn holds_credential(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    key.contains("authorization") || tidegate::mask::suggests_credential(&key.replace("auth", ""))
}
