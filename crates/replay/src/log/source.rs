//! One log: finding its format, and reading it a batch at a time.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::ProgressBar;
use tidegate_core::Micros;

use super::flaws::{Flaw, Flaws};
use super::format::{Format, essential};
use super::lines::{self, Bytes, LONGEST_LINE, Lines};
use super::{Parser, Times};
use crate::field::{self, Set};
use crate::record::{Batch, Draft, Entry};

const BATCH_ENTRIES: usize = 2048;
const BATCH_TEXT: usize = 512 << 10;
const USUAL_TEXT: usize = 256 << 10;
const LINES_THAT_CHOOSE: usize = 100;

pub(crate) struct Source {
    path: PathBuf,
    pub(crate) name: String,
    /// Its place among the parser's formats.
    format: Option<usize>,
    /// What its lines tell. `None` if none of the first could be read.
    pub(crate) fields: Option<Set>,
    /// No line still to be read is much older than this. `None` once there are no more.
    pub(super) reached: Option<Micros>,
    /// `None` for a pipe.
    pub(super) size: Option<u64>,
    /// A file is open only while its turn has come, since there may be thousands.
    lines: Option<Lines>,
    line: u64,
}

fn bytes_of(path: &Path, progress: &ProgressBar) -> io::Result<(Bytes, Option<u64>)> {
    if path == Path::new("-") {
        return Ok((Box::new(progress.wrap_read(io::stdin())), None));
    }
    let file = File::open(path)?;
    let size = Some(file.metadata()?).filter(std::fs::Metadata::is_file).map(|about| about.len());
    Ok((Box::new(progress.wrap_read(file)), size))
}

impl Source {
    pub(super) fn open(path: &Path, parser: &mut Parser, progress: &ProgressBar) -> anyhow::Result<Self> {
        let name =
            if path == Path::new("-") { "(standard input)".to_owned() } else { path.display().to_string() };
        let open = || bytes_of(path, progress).and_then(|(bytes, size)| Ok((lines::open(bytes)?, size)));
        let ((lines, sample), size) = open().with_context(|| format!("cannot read {name}"))?;
        let sample = || sample.split(|byte| *byte == b'\n').map(lines::trim);

        let mut scratch = Batch::default();
        let format = parser.best_format(sample().filter(|line| !line.is_empty()).take(LINES_THAT_CHOOSE));
        let (mut fields, mut earliest) = (None, None);
        if let Some(format) = format.map(|format| &mut parser.formats[format]) {
            for line in sample() {
                let mut draft = Draft::new(&mut scratch, &mut parser.times);
                format.read(line, &mut draft);
                if is_request(draft.told) {
                    *fields.get_or_insert(format.implied | parser.constants.told) |= draft.told;
                    earliest = Some(draft.entry.time.min(earliest.unwrap_or(Micros::MAX)));
                }
            }
        }
        let (reached, lines) = (Some(earliest.unwrap_or(0)), size.is_none().then_some(lines));
        Ok(Self { path: path.to_owned(), name, format, fields, reached, size, lines, line: 0 })
    }

    pub(super) fn format_name(&self, parser: &Parser) -> Option<&'static str> {
        self.format.map(|format| parser.formats[format].name)
    }

    /// The next lines, in the order of their times.
    pub(super) fn read(
        &mut self,
        file: usize,
        parser: &mut Parser,
        flaws: &mut Flaws,
        progress: &ProgressBar,
    ) -> anyhow::Result<Batch> {
        let reopen = || Ok::<_, io::Error>(lines::open(bytes_of(&self.path, progress)?.0)?.0);
        let mut lines = self
            .lines
            .take()
            .map_or_else(reopen, Ok)
            .with_context(|| format!("cannot read {}", self.name))?;
        let mut batch =
            Batch { file, entries: Vec::with_capacity(BATCH_ENTRIES), text: Vec::with_capacity(USUAL_TEXT) };
        let has_more = loop {
            if batch.entries.len() == BATCH_ENTRIES || batch.text.len() > BATCH_TEXT {
                break true;
            }
            self.line += 1;
            let outcome = match lines.next() {
                Ok(Some(line)) if line.len() > LONGEST_LINE => Err(Flaw::TooLong),
                Ok(Some(line)) => self.add(lines::trim(line), parser, &mut batch),
                Ok(None) => break false,
                Err(error) if error.raw_os_error().is_some() => {
                    return Err(error).context(format!("cannot read {}", self.name));
                }
                Err(_) => {
                    flaws.add(file, self.line, Flaw::Damaged);
                    break false;
                }
            };
            outcome.unwrap_or_else(|flaw| flaws.add(file, self.line, flaw));
        };
        sort(&mut batch.entries);
        batch.entries.shrink_to_fit();
        batch.text.shrink_to_fit();
        // The middle and not the latest, which one wrong date could put years ahead.
        self.reached =
            batch.entries.get(batch.entries.len() / 2).filter(|_| has_more).map(|entry| entry.time);
        self.reached = self.reached.or(has_more.then_some(0));
        self.lines = has_more.then_some(lines);
        Ok(batch)
    }

    #[inline]
    fn add(&mut self, line: &[u8], parser: &mut Parser, batch: &mut Batch) -> Result<(), Flaw> {
        if line.is_empty() {
            return Ok(());
        }
        let own = self.format.map_or(Err(Flaw::Unknown), |format| self.add_as(format, line, parser, batch));
        let Err(flaw) = own else { return own };
        // A file's format may change part of the way through.
        let other = parser.best_format([line].into_iter()).filter(|other| Some(*other) != self.format);
        let outcome = self.add_as(other.ok_or(flaw)?, line, parser, batch);
        self.format = self.format.or(other.filter(|_| outcome.is_ok()));
        outcome.map_err(|second| if flaw == Flaw::Unknown { second } else { flaw })
    }

    #[inline]
    fn add_as(&self, format: usize, line: &[u8], parser: &mut Parser, batch: &mut Batch) -> Result<(), Flaw> {
        let Parser { formats, times, constants, required, seen, is_time_the_end } = parser;
        let (format, mut draft) = (&mut formats[format], Draft::new(batch, times));
        let is_whole = format.read(line, &mut draft);
        if format.is_joined(line, is_whole) {
            return Err(Flaw::Joined);
        }
        if !is_request(draft.told) {
            return Err(if draft.told.has(field::IP) { Flaw::Lacks(field::TIME) } else { Flaw::Unknown });
        }
        *seen |= draft.told;
        constants.values.iter().for_each(|(slot, value)| draft.put(*slot, value.as_bytes()));
        let mut missing = *required - draft.told;
        if is_whole && format.is_json() {
            missing = (missing & essential()) - Set::of([field::TARGET]);
        }
        if let Some(slot) = missing.first() {
            return Err(if is_whole { Flaw::Lacks(slot) } else { Flaw::CutBefore(slot) });
        }
        draft.entry.line = self.line;
        if *is_time_the_end {
            draft.entry.time = draft.entry.time.saturating_sub(draft.entry.duration);
        }
        draft.keep();
        Ok(())
    }
}

/// Most lines are in place or near it, where moving each back is quickest. If that takes long, a real sort takes over.
fn sort(entries: &mut [Entry]) {
    let (rank, mut moves_left) = (|entry: &Entry| (entry.time, entry.sequence), 16 * entries.len());
    for end in 1..entries.len() {
        let own = rank(&entries[end]);
        if rank(&entries[end - 1]) <= own {
            continue;
        }
        let later = entries[..end].iter().rev().take_while(|entry| rank(entry) > own).count();
        let Some(left) = moves_left.checked_sub(later) else { return entries.sort_by_key(rank) };
        moves_left = left;
        entries[end - later..=end].rotate_right(1);
    }
}

/// Servers write other messages among their requests, and those have times too.
#[inline]
fn is_request(told: Set) -> bool {
    told.has(field::TIME) && (told.has(field::IP) || told.has(field::PATH))
}

/// How well a format fits a line: by the fields that it finds, and far better if it reaches its end.
pub(super) fn fit(format: &mut Format, line: &[u8], times: &mut Times, scratch: &mut Batch) -> u32 {
    let mut draft = Draft::new(scratch, times);
    let is_whole = format.read(line, &mut draft);
    if is_request(draft.told) { draft.told.count() * if is_whole { 4 } else { 1 } } else { 0 }
}
