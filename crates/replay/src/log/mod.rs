//! Reading access logs into one stream of requests, in the order of their times.

mod flaws;
mod format;
mod json;
mod known;
mod lines;
mod order;
mod source;
mod template;
mod time;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;
use std::time::Duration;

use anyhow::bail;
use clap::builder::PossibleValuesParser;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use jiff::tz::TimeZone;
use tidegate::policy::file::Scalar;
use tidegate_core::{Micros, micros};

pub(crate) use self::flaws::Flaws;
use self::format::{Format, format_names};
use self::order::{MOST_HELD, Window};
use self::source::Source;
pub(crate) use self::time::Times;
use crate::field::{self, Fields, Set, Slot};
use crate::record::{Batch, Record};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Reading logs")]
pub(crate) struct Reading {
    /// The logs' format. The default is to tell each file's from its lines
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(format_names()))]
    format: Option<String>,

    /// An nginx log_format, such as '$remote_addr [$time_local] "$request" $status'
    #[arg(long, value_name = "LAYOUT", conflicts_with = "format")]
    log_format: Option<String>,

    /// Take a field from a JSON key or an nginx variable, as in user=remote_user or ip=http.client.address
    #[arg(long, value_name = "FIELD=KEY", value_parser = assignment)]
    pub(crate) map: Vec<(String, String)>,

    /// Give every request a value that the logs lack, as in host=api.example.com or plan=free
    #[arg(long, value_name = "FIELD=VALUE", value_parser = assignment)]
    pub(crate) set: Vec<(String, String)>,

    /// The zone of times that are logged with no offset
    #[arg(long, value_name = "ZONE", value_parser = <TimeZone as Scalar>::parse)]
    timezone: Option<TimeZone>,

    /// The logged time is that of the response, as nginx's is: take the logged duration off it
    #[arg(long)]
    time_is_end: bool,

    /// How far out of order lines may be
    #[arg(long, value_name = "LENGTH", default_value = "1h", value_parser = tidegate_core::parse_duration)]
    window: Duration,
}

fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').ok_or("expected a field, `=` and where it comes from")?;
    Ok((field::parse_name(name.trim())?, value.trim().to_owned()))
}

/// What `--set` gives.
struct Constants {
    values: Vec<(Slot, String)>,
    told: Set,
}

struct Parser {
    formats: Vec<Format>,
    times: Times,
    constants: Constants,
    /// What a line must tell, to count.
    required: Set,
    /// What any line has told.
    seen: Set,
    is_time_the_end: bool,
}

impl Parser {
    fn best_format<'a>(&mut self, lines: impl Iterator<Item = &'a [u8]> + Clone) -> Option<usize> {
        let mut scratch = Batch::default();
        let fits = self.formats.iter_mut().enumerate().map(|(number, format)| {
            let fit = |line| source::fit(format, line, &mut self.times, &mut scratch);
            (number, lines.clone().map(fit).sum::<u32>())
        });
        fits.rev().max_by_key(|(_, fit)| *fit).filter(|(_, fit)| *fit > 0).map(|(number, _)| number)
    }
}

pub(crate) struct Logs {
    pub(crate) sources: Vec<Source>,
    parser: Parser,
    window: Micros,
    progress: ProgressBar,
}

impl Logs {
    pub(crate) fn open(paths: &[PathBuf], reading: &Reading, fields: &Arc<Fields>) -> anyhow::Result<Self> {
        let values = reading.set.iter().filter_map(|(name, value)| Some((fields.slot(name)?, value.clone())));
        let values: Vec<_> = values.collect();
        let (mut scratch, mut times) = (Batch::default(), Times::new(reading.timezone.clone()));
        let mut draft = crate::record::Draft::new(&mut scratch, &mut times);
        for (slot, value) in &values {
            draft.put(*slot, value.as_bytes());
            if !draft.told.has(*slot) {
                bail!("the value that --set gives is no `{}`", fields.name(*slot));
            }
        }
        let mut parser = Parser {
            formats: Format::candidates(reading, fields)?,
            constants: Constants { told: draft.told, values },
            times,
            required: Set::default(),
            seen: Set::default(),
            is_time_the_end: reading.time_is_end,
        };
        let progress = ProgressBar::hidden();
        let sources = paths.iter().map(|path| Source::open(path, &mut parser, &progress));
        Ok(Self {
            sources: sources.collect::<Result<_, _>>()?,
            parser,
            window: micros(reading.window),
            progress,
        })
    }

    /// The bar shows only if standard error is a terminal.
    pub(crate) fn show_progress(&self) -> anyhow::Result<()> {
        let total: Option<u64> = self.sources.iter().map(|source| source.size).sum();
        let layout = match total {
            Some(_) => "{wide_bar} {bytes} of {total_bytes}, {eta} left",
            None => "{spinner} {bytes} read",
        };
        self.progress.set_style(ProgressStyle::with_template(layout)?);
        self.progress.set_length(total.unwrap_or_default());
        self.progress.reset();
        self.progress.set_draw_target(ProgressDrawTarget::stderr());
        Ok(())
    }

    /// Each log's name and format.
    pub(crate) fn files(&self) -> impl Iterator<Item = (&str, Option<&'static str>)> {
        self.sources.iter().map(|source| (&*source.name, source.format_name(&self.parser)))
    }

    /// What any line has told so far.
    pub(crate) fn seen(&self) -> Set {
        self.parser.seen
    }

    /// Hands over each request that has the `required` fields. Another thread reads ahead.
    pub(crate) fn play(
        &mut self,
        required: Set,
        mut take: impl FnMut(Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<Flaws> {
        self.parser.required = required;
        let progress = self.progress.clone();
        let outcome = thread::scope(|scope| {
            let (sender, batches) = sync_channel(16);
            let reader = scope.spawn(move || self.read(&sender));
            let mut window = Window::new(MOST_HELD);
            for (batch, horizon) in batches {
                window.add(batch);
                window.release(horizon, &mut take)?;
            }
            let mut flaws = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            flaws.join(window.flaws);
            Ok(flaws)
        });
        progress.finish_and_clear();
        outcome
    }

    /// Always reads the log that is furthest behind. With each batch goes the time before which no line is left.
    fn read(&mut self, sender: &SyncSender<(Batch, Micros)>) -> anyhow::Result<Flaws> {
        let behind = |sources: &[Source]| {
            sources.iter().enumerate().filter_map(|(file, source)| Some((source.reached?, file))).min()
        };
        let mut flaws = Flaws::default();
        while let Some((_, file)) = behind(&self.sources) {
            let batch = self.sources[file].read(file, &mut self.parser, &mut flaws, &self.progress)?;
            let horizon =
                behind(&self.sources).map_or(Micros::MAX, |(time, _)| time.saturating_sub(self.window));
            if sender.send((batch, horizon)).is_err() {
                break;
            }
        }
        Ok(flaws)
    }
}

#[cfg(test)]
impl Logs {
    /// With the options of a command line, and the fields that every policy has.
    pub(crate) fn of_file(path: &std::path::Path, options: &[&str]) -> anyhow::Result<Self> {
        use clap::{Args, FromArgMatches};
        let command = Reading::augment_args(clap::Command::new("replay").no_binary_name(true));
        let reading = Reading::from_arg_matches(&command.try_get_matches_from(options)?)?;
        Self::open(&[path.to_owned()], &reading, &Fields::with(Vec::new())?.into())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_gzip_bomb_is_read_in_a_few_megabytes() {
        for (byte, mebibytes, unreadable) in [(b'x', 32, 1), (b'\n', 5, 0)] {
            let (file, mut member) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
            let text = std::io::repeat(byte).take(1 << 20);
            flate2::read::GzEncoder::new(text, flate2::Compression::fast()).read_to_end(&mut member).unwrap();
            std::fs::write(&file, member.repeat(mebibytes)).unwrap();
            let (sender, _batches) = sync_channel(16);
            let counted = allocation_counter::measure(|| {
                assert_eq!(Logs::of_file(file.path(), &[]).unwrap().read(&sender).unwrap().count, unreadable);
            });
            assert!(counted.bytes_max < 5 << 20, "{counted:?}");
        }
    }
}
