//! A JSON object that is written a key at a time.

use serde::{Serialize, Serializer};

#[derive(Debug, Default)]
pub(super) struct Line(Vec<u8>);

impl Line {
    pub(super) fn new() -> Self {
        Self(Vec::with_capacity(512))
    }

    fn key(&mut self, key: &'static str) -> serde_json::Serializer<&mut Vec<u8>> {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        ["\"", key, "\":"].into_iter().for_each(|part| self.0.extend_from_slice(part.as_bytes()));
        serde_json::Serializer::new(&mut self.0)
    }

    pub(super) fn put(&mut self, key: &'static str, value: impl Serialize) {
        value.serialize(&mut self.key(key)).expect("text and numbers can be written to memory");
    }

    pub(super) fn put_some(&mut self, key: &'static str, value: Option<impl Serialize>) {
        value.into_iter().for_each(|value| self.put(key, value));
    }

    /// Leaves out an empty one.
    pub(super) fn put_object<'a>(
        &mut self,
        key: &'static str,
        entries: impl Iterator<Item = (&'a str, impl Serialize)>,
    ) {
        let mut entries = entries.peekable();
        if entries.peek().is_some() {
            self.key(key).collect_map(entries).expect("text and numbers can be written to memory");
        }
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.0.extend_from_slice(b"}\n");
        self.0
    }
}
