//! Lines that are JSON objects, read value by value so that a line cut short still gives its start.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use memchr::{memchr, memchr_iter};
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use smallvec::SmallVec;

use super::format::Vocabulary;
use crate::field::Slot;
use crate::record::Draft;

/// Clients choose header names, so not every key is worth remembering.
const REMEMBERED_KEYS: usize = 2000;
/// With those above it. No field has a longer one, and each value under it would pay for its length.
const LONGEST_KEY: usize = 1000;

#[derive(Clone, Debug)]
pub(super) struct Json {
    vocabulary: Arc<Vocabulary>,
    slots: HashMap<String, SmallVec<Slot, 2>>,
    /// The keys down to the value at hand, joined by dots.
    path: String,
}

impl Json {
    pub(super) fn new(vocabulary: Vocabulary) -> Self {
        Self { vocabulary: vocabulary.into(), slots: HashMap::default(), path: String::new() }
    }

    /// Says whether the object was whole.
    pub(super) fn read(&mut self, line: &[u8], draft: &mut Draft) -> bool {
        self.path.clear();
        if !line.trim_ascii_start().starts_with(b"{") {
            return false;
        }
        // The lossy way goes a byte at a time, even through text that is sound.
        let text = str::from_utf8(line).map_or_else(|_| String::from_utf8_lossy(line), Into::into);
        // A number at the very end has been cut, for all we know.
        let mut source =
            serde_json::Deserializer::from_str(text.trim_end_matches(|c: char| c.is_ascii_digit()));
        Walk { json: self, draft }.deserialize(&mut source).is_ok()
    }
}

/// Whether another line starts within this one, as its first key shows. A whole object may nest that key.
pub(super) fn is_joined(line: &[u8], is_whole: bool) -> bool {
    let Some(opening) = memchr(b':', line).map(|colon| &line[..=colon]) else { return false };
    let mut starts = memchr_iter(b'{', &line[1..]).map(|at| at + 1);
    starts.any(|at| line[at..].starts_with(opening) && (!is_whole || line[at - 1] == b'}'))
}

struct Walk<'a, 'b> {
    json: &'a mut Json,
    draft: &'a mut Draft<'b>,
}

impl Walk<'_, '_> {
    fn put<T: AsRef<[u8]>, E>(self, value: impl Fn() -> T) -> Result<(), E> {
        let Json { vocabulary, slots, path } = self.json;
        if path.len() > LONGEST_KEY {
            return Ok(());
        }
        let mut put = |slots: &[Slot]| slots.iter().for_each(|slot| self.draft.put(*slot, value().as_ref()));
        if let Some(known) = slots.get(path) {
            put(known);
            return Ok(());
        }
        let found = vocabulary.slots(path);
        put(&found);
        if slots.len() < REMEMBERED_KEYS {
            slots.insert(path.clone(), found);
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        // What Caddy and Traefik write in place of a credential would make all its senders one client.
        if text == "REDACTED" { Ok(()) } else { self.put(|| text.trim_ascii()) }
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.put(|| "")
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.put(|| if value { "true" } else { "false" })
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        let mut digits = itoa::Buffer::new();
        let text = digits.format(number);
        self.put(|| text)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.put(|| number.to_string())
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.put(|| number.to_string())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Walk { json: self.json, draft: self.draft })?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let stem = self.json.path.len();
        while entries.next_key_seed(Key(&mut self.json.path))?.is_some() {
            entries.next_value_seed(Walk { json: self.json, draft: self.draft })?;
            self.json.path.truncate(stem);
        }
        Ok(())
    }
}

/// Adds a key to a path.
struct Key<'a>(&'a mut String);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<(), E> {
        if !self.0.is_empty() {
            self.0.push('.');
        }
        self.0.push_str(key);
        Ok(())
    }
}
