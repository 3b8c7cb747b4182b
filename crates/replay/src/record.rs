//! A request as a log tells of it, packed so that reading a line allocates nothing.

use std::net::IpAddr;
use std::ops::Range;

use memchr::{memchr, memrchr};
use tidegate::parse_address;
use tidegate_core::Micros;

use crate::field::{self, Set, Slot};
use crate::log::Times;

const AHEAD: usize = 32;

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub(crate) time: Micros,
    pub(crate) sequence: u64,
    pub(crate) line: u64,
    pub(crate) peer: Option<IpAddr>,
    /// 0 if there was no response.
    pub(crate) status: u16,
    pub(crate) bytes: u64,
    pub(crate) duration: Micros,
    text: Range<u32>,
}

/// Entries from one file, and their other fields: each a slot, a length and so many bytes.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) file: usize,
    pub(crate) entries: Vec<Entry>,
    pub(crate) text: Vec<u8>,
}

impl Batch {
    #[inline]
    pub(crate) fn record(&self, index: usize) -> Record<'_> {
        let entry = &self.entries[index];
        Record {
            entry,
            file: self.file,
            coming: self
                .entries
                .get(index..index + AHEAD)
                .filter(|_| index.is_multiple_of(AHEAD))
                .unwrap_or_default(),
            text: &self.text[entry.text.start as usize..entry.text.end as usize],
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub(crate) entry: &'a Entry,
    pub(crate) file: usize,
    /// Those that most likely come next, for every so many records. For the rest it is empty.
    pub(crate) coming: &'a [Entry],
    text: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline]
    pub(crate) fn values(&self) -> impl Iterator<Item = (Slot, &'a [u8])> + use<'a> {
        let mut rest = self.text;
        std::iter::from_fn(move || {
            let ([slot, length @ ..], after) = rest.split_first_chunk::<5>()?;
            let value;
            (value, rest) = after.split_at(u32::from_le_bytes(*length) as usize);
            Some((*slot, value))
        })
    }

    pub(crate) fn value(&self, wanted: Slot) -> Option<&'a [u8]> {
        self.values().filter(|(slot, _)| *slot == wanted).last().map(|(_, value)| value)
    }
}

/// An entry in the making. Unless it is kept, it leaves nothing in its batch.
pub(crate) struct Draft<'a> {
    pub(crate) entry: Entry,
    /// The fields that the line speaks of, if only to say that the request had none.
    pub(crate) told: Set,
    batch: &'a mut Batch,
    times: &'a mut Times,
}

impl<'a> Draft<'a> {
    #[inline]
    pub(crate) fn new(batch: &'a mut Batch, times: &'a mut Times) -> Self {
        let end = batch.entries.last().map_or(0, |entry| entry.text.end);
        batch.text.truncate(end as usize);
        Self { entry: Entry { text: end..end, ..Entry::default() }, told: Set::default(), batch, times }
    }

    /// A value that cannot be what its field says is left out.
    #[inline]
    pub(crate) fn put(&mut self, slot: Slot, value: &[u8]) {
        if self.try_put(slot, if value == b"-" { b"" } else { value }).is_some() {
            self.told |= Set::of([slot]);
        }
    }

    #[inline]
    fn try_put(&mut self, slot: Slot, value: &[u8]) -> Option<()> {
        match slot {
            field::TIME => self.entry.time = self.times.parse(value)?,
            field::SEQUENCE => self.entry.sequence = whole_number(value)?,
            field::IP => self.put_addresses(value)?,
            field::STATUS if value.is_empty() => {}
            field::STATUS => self.entry.status = whole_number(value).filter(|code| *code < 1000)? as u16,
            field::BYTES if value.is_empty() => {}
            field::BYTES => self.entry.bytes = whole_number(value)?,
            field::DURATION => self.add_duration(value, 1e6)?,
            field::DURATION_MS => self.add_duration(value, 1e3)?,
            field::DURATION_US => self.add_duration(value, 1.0)?,
            field::DURATION_NS => self.add_duration(value, 1e-3)?,
            field::REQUEST_LINE => self.put_request_line(value)?,
            field::METHOD if value.is_empty() || !value.iter().all(u8::is_ascii_graphic) => return None,
            field::TARGET => self.put_target(value)?,
            field::PATH => {
                self.put_target(value)?;
                self.told |= Set::of(memchr(b'?', value).map(|_| field::TARGET));
            }
            field::QUERY => {
                self.store(slot, value.strip_prefix(b"?").unwrap_or(value));
                self.told |= Set::of([field::TARGET]);
            }
            _ => self.store(slot, value),
        }
        Some(())
    }

    /// In a forwarded list, the last address is the peer, and those before it are its X-Forwarded-For.
    #[inline]
    fn put_addresses(&mut self, list: &[u8]) -> Option<()> {
        let Some(comma_index) = memrchr(b',', list) else {
            self.entry.peer = Some(parse_address(list)?);
            return Some(());
        };
        self.entry.peer = Some(parse_address(list[comma_index + 1..].trim_ascii())?);
        self.store(field::FORWARDED_FOR, &list[..comma_index]);
        Some(())
    }

    /// Some logs give a request's time in parts, with -1 for a part that never began.
    fn add_duration(&mut self, value: &[u8], micros_each: f64) -> Option<()> {
        let length: f64 = if value.is_empty() { 0.0 } else { str::from_utf8(value).ok()?.parse().ok()? };
        let micros = (length * micros_each).round().clamp(0.0, tidegate_core::LONGEST_WAIT as f64);
        self.entry.duration = self.entry.duration.saturating_add(micros as u64);
        self.told |= Set::of([field::DURATION]);
        Some(())
    }

    #[inline]
    fn put_request_line(&mut self, line: &[u8]) -> Option<()> {
        let (method, rest) = line.split_at(line.iter().position(|byte| !byte.is_ascii_graphic())?);
        let rest = rest.strip_prefix(b" ").filter(|_| !method.is_empty())?;
        let version =
            rest.iter().rposition(|byte| *byte == b' ').filter(|at| rest[*at..].starts_with(b" HTTP/"));
        self.put_target(&rest[..version.unwrap_or(rest.len())])?;
        self.store(field::METHOD, method);
        self.told |= Set::of([field::METHOD, field::TARGET]);
        Some(())
    }

    #[inline]
    fn put_target(&mut self, mut target: &[u8]) -> Option<()> {
        if !target.starts_with(b"/") && target != b"*" {
            let url = target[memchr(b':', target)?..].strip_prefix(b"://")?;
            let host;
            (host, target) =
                url.split_at(url.iter().position(|byte| b"/?".contains(byte)).unwrap_or(url.len()));
            self.put(field::HOST, host);
        }
        self.store(field::TARGET, if target.is_empty() { b"/" } else { target });
        self.told |= Set::of([field::PATH]);
        Some(())
    }

    #[inline]
    fn store(&mut self, slot: Slot, value: &[u8]) {
        if !value.is_empty() {
            let [a, b, c, d] = (value.len() as u32).to_le_bytes();
            self.batch.text.extend_from_slice(&[slot, a, b, c, d]);
            self.batch.text.extend_from_slice(value);
        }
    }

    /// For a log with no address of its own but X-Forwarded-For, whose last entry is the proxy's peer.
    pub(crate) fn take_peer_from_header(&mut self) {
        let text = &self.batch.text[self.entry.text.start as usize..];
        let record = Record { entry: &self.entry, file: 0, coming: &[], text };
        if let Some(peer) = record.value(field::FORWARDED_FOR).and_then(last_address) {
            self.entry.peer = Some(peer);
            self.told |= Set::of([field::IP]);
        }
    }

    #[inline]
    pub(crate) fn keep(mut self) {
        self.entry.text.end = self.batch.text.len() as u32;
        self.batch.entries.push(self.entry);
    }
}

fn last_address(list: &[u8]) -> Option<IpAddr> {
    parse_address(list[memrchr(b',', list).map_or(0, |comma| comma + 1)..].trim_ascii())
}

#[inline]
pub(crate) fn whole_number(digits: &[u8]) -> Option<u64> {
    let push =
        |number: u64, digit: &u8| digit.is_ascii_digit().then(|| number * 10 + u64::from(digit - b'0'));
    digits.get(..digits.len().clamp(1, 19)).filter(|all| all.len() == digits.len())?.iter().try_fold(0, push)
}
