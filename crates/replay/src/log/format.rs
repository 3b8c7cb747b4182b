//! A format of log, ready to read lines into the fields that are wanted.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use smallvec::SmallVec;

use super::Reading;
use super::json::{self, Json};
use super::known::{self, FORMATS, Meaning, Shape};
use super::template::{self, Template};
use crate::field::{self, Fields, Set, Slot};
use crate::record::Draft;

/// From a format's names, and the user's, to slots.
#[derive(Debug)]
pub(super) struct Vocabulary {
    fields: Arc<Fields>,
    meaning: Meaning,
    mapped: Vec<(Slot, String)>,
}

impl Vocabulary {
    pub(super) fn slots(&self, name: &str) -> SmallVec<Slot, 2> {
        let is_mapped = |slot: &Slot| self.mapped.iter().any(|(mapped, _)| kin(*mapped) == kin(*slot));
        let own = (self.meaning)(name).into_iter().filter_map(|field| self.fields.slot(&field));
        let mapped = self.mapped.iter().filter(|(_, from)| from == name).map(|(slot, _)| *slot);
        own.filter(|slot| !is_mapped(slot)).chain(mapped).collect()
    }
}

/// Fields that are one thing in different forms.
fn kin(slot: Slot) -> Slot {
    match slot {
        field::DURATION_MS | field::DURATION_US | field::DURATION_NS => field::DURATION,
        field::PATH => field::TARGET,
        other => other,
    }
}

#[derive(Clone, Debug)]
enum Reader {
    Text(Template),
    Json(Json),
}

#[derive(Clone, Debug)]
pub(super) struct Format {
    pub(super) name: &'static str,
    reader: Reader,
    /// What a whole line leaves out only if the request had none.
    pub(super) implied: Set,
    /// Whether it has a field for the peer's address. If not, X-Forwarded-For ends with that.
    has_address: bool,
}

pub(crate) fn format_names() -> impl Iterator<Item = &'static str> {
    FORMATS.iter().map(|(name, _)| *name)
}

impl Format {
    /// The format that the user chose, or all that are known.
    pub(super) fn candidates(reading: &Reading, fields: &Arc<Fields>) -> anyhow::Result<Vec<Self>> {
        let mapped = reading
            .map
            .iter()
            .filter_map(|(field, from)| Some((fields.slot(field)?, from.trim_start_matches('$').to_owned())));
        let mapped: Vec<_> = mapped.collect();
        let vocabulary = |meaning| Vocabulary { fields: fields.clone(), meaning, mapped: mapped.clone() };
        let text = |name, layout: &str, has_escapes| {
            let vocabulary = vocabulary(known::nginx);
            let template = Template::new(layout, has_escapes, |name| vocabulary.slots(name))
                .map_err(|mistake| anyhow!("cannot use this log format: {mistake}"))?;
            let slots = Set::of(template.slots());
            let has_time = slots.has(field::TIME) || reading.log_format.is_none();
            ensure!(has_time, "the log format needs $time_local, $time_iso8601 or $msec");
            let has_address = slots.has(field::IP);
            Ok(Self { name, reader: Reader::Text(template), implied: Set::default(), has_address })
        };
        if let Some(written) = &reading.log_format {
            return Ok(vec![text("log_format", &layout_in(written), true)?]);
        }
        let chosen =
            FORMATS.iter().filter(|(name, _)| reading.format.as_ref().is_none_or(|only| only == name));
        let formats = chosen.map(|(name, shape)| match shape {
            Shape::Text(layout, has_escapes) => text(name, layout, *has_escapes),
            Shape::Json(meaning, has) => {
                let own = fields.all().filter(|(_, name)| has(name)).map(|(slot, _)| slot);
                let implied = Set::of(own.chain(mapped.iter().map(|(slot, _)| *slot))) - essential();
                let reader = Reader::Json(Json::new(vocabulary(*meaning)));
                Ok(Self { name, reader, implied, has_address: false })
            }
        });
        formats.collect()
    }

    pub(super) fn is_json(&self) -> bool {
        matches!(self.reader, Reader::Json(_))
    }

    /// Whether the line lost its end, and runs on into the next. Where one stops cannot be told.
    #[inline]
    pub(super) fn is_joined(&self, line: &[u8], is_whole: bool) -> bool {
        match self.reader {
            Reader::Json(_) => json::is_joined(line, is_whole),
            Reader::Text(_) if self.name.starts_with("aws-") => template::is_joined_by_balancer(line),
            Reader::Text(_) => template::is_joined(line),
        }
    }

    /// Says whether the line was whole.
    #[inline]
    pub(super) fn read(&mut self, line: &[u8], draft: &mut Draft) -> bool {
        let is_whole = match &mut self.reader {
            Reader::Text(template) => template.read(line, draft),
            Reader::Json(json) => json.read(line, draft),
        };
        if !self.has_address && is_whole && draft.entry.peer.is_none() {
            draft.take_peer_from_header();
        }
        is_whole
    }
}

/// The fields that every request has, so that a line without one has lost it.
pub(super) fn essential() -> Set {
    Set::of([field::TIME, field::IP, field::METHOD, field::PATH, field::TARGET])
}

/// The layout itself, from a whole `log_format NAME '...' '...';` if that was pasted.
fn layout_in(written: &str) -> String {
    let written = written.trim();
    let mut rest = match written.starts_with("log_format") || written.starts_with('\'') {
        true => written,
        false => return written.replace("\\t", "\t"),
    };
    let mut layout = String::new();
    while let Some(start) = rest.find(['\'', '"']) {
        let Some((part, after)) = rest[start + 1..].split_once(&rest[start..=start]) else { break };
        layout += part;
        rest = after;
    }
    layout.replace("\\t", "\t")
}
