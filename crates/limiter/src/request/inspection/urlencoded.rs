//! Finds fields in `application/x-www-form-urlencoded` text that arrives in pieces.

use std::borrow::Cow;
use std::ops::Range;

use encoding_rs::Encoding;
use smallvec::SmallVec;

use super::field::{MAX_VALUE_BYTES, Spelling, is_padding};
use super::findings::{Inspection, InspectionFailure};

/// A longer key is matched by this prefix.
const MAX_KEY_BYTES: usize = 1024;
/// A truncated key with fewer bytes than this that are not padding may name any field.
const MIN_SIGNIFICANT_KEY_BYTES: usize = 128;

/// Where the text comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FormSource {
    /// A body whose `Content-Type` declares a form.
    Declared,
    /// A body that some servers parse as a form by default.
    Implied,
    /// A body of another type. It is scanned only while it looks like a form, or once it has had a match.
    Speculative,
    Query,
}

pub(super) struct FormScanner {
    target_indexes: Range<usize>,
    source: FormSource,
    /// `;` for servers that accept it beside `&`, and otherwise `&` again.
    second_separator: u8,
    charset: &'static Encoding,
    is_in_key: bool,
    /// The current key, or the current value if `matches` is not empty. One byte over the maximum marks truncation.
    token: Vec<u8>,
    matches: SmallVec<(usize, Spelling), 1>,
    is_active: bool,
}

impl FormScanner {
    pub(super) fn new(target_indexes: Range<usize>, source: FormSource, charset: &'static Encoding) -> Self {
        Self {
            is_active: !target_indexes.is_empty(),
            target_indexes,
            source,
            second_separator: b'&',
            charset,
            is_in_key: true,
            token: Vec::new(),
            matches: SmallVec::new(),
        }
    }

    pub(super) fn with_semicolon_separator(self) -> Self {
        Self { second_separator: b';', ..self }
    }

    pub(super) fn is_active(&self) -> bool {
        self.is_active
    }

    pub(super) fn handle_data(&mut self, mut data: &[u8], inspection: &mut Inspection) {
        while self.is_active && !data.is_empty() {
            let end_index = match self.is_in_key {
                true => memchr::memchr3(b'&', self.second_separator, b'=', data),
                false => memchr::memchr2(b'&', self.second_separator, data),
            };
            let (text, rest) = data.split_at(end_index.unwrap_or(data.len()));
            if self.is_in_key || !self.matches.is_empty() {
                let max_bytes = if self.is_in_key { MAX_KEY_BYTES } else { MAX_VALUE_BYTES };
                self.token.extend_from_slice(&text[..text.len().min(max_bytes + 1 - self.token.len())]);
            }
            if self.source == FormSource::Speculative && self.rules_out_form(text) {
                self.is_active = false;
                return;
            }
            match rest.first() {
                Some(b'=') => self.end_key(inspection),
                Some(_) => self.end_pair(inspection),
                None => return,
            }
            data = &rest[1..];
        }
    }

    /// Also call it at the end of the text.
    pub(super) fn end_pair(&mut self, inspection: &mut Inspection) {
        for (index, spelling) in std::mem::take(&mut self.matches) {
            let value = self.decode_token();
            // qs ends a key at the first `]=`, so it reads `[name]x=1]=value` as `name`, with another value.
            let may_extend_key = matches!(spelling, Spelling::Variant) && value.contains("]=");
            match self.token.len() > MAX_VALUE_BYTES || may_extend_key {
                true => inspection.fields[index].add_opaque_value(),
                false => inspection.fields[index].add_value(&value, spelling),
            }
        }
        self.token.clear();
        self.is_in_key = true;
    }

    fn rules_out_form(&self, text: &[u8]) -> bool {
        let is_json = matches!(self.token.first(), Some(b'{' | b'['));
        !text.iter().all(u8::is_ascii_graphic) || is_json || self.token.len() > MAX_KEY_BYTES
    }

    fn end_key(&mut self, inspection: &mut Inspection) {
        let key = self.decode_token();
        let is_significant = |character: &char| !is_padding(*character) && !matches!(character, '[' | ']');
        if self.token.len() > MAX_KEY_BYTES
            && !key.contains('\0')
            && key.chars().filter(is_significant).map(char::len_utf8).sum::<usize>()
                < MIN_SIGNIFICANT_KEY_BYTES
        {
            inspection.record_failure(InspectionFailure::AmbiguousSyntax);
        }
        let matches = self.target_indexes.clone().filter_map(|index| {
            let spelling =
                inspection.targets[index].match_form_key(&key, self.source == FormSource::Declared)?;
            Some((index, if self.source == FormSource::Query { Spelling::Variant } else { spelling }))
        });
        self.matches = matches.collect();
        if self.source == FormSource::Speculative && !self.matches.is_empty() {
            self.source = FormSource::Implied;
        }
        self.token.clear();
        self.is_in_key = false;
    }

    fn decode_token(&self) -> Cow<'_, str> {
        if !self.token.iter().any(|byte| matches!(byte, b'+' | b'%')) {
            return self.charset.decode_without_bom_handling(&self.token).0;
        }
        let spaced = Vec::from_iter(self.token.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
        let bytes = Vec::from_iter(percent_encoding::percent_decode(&spaced));
        self.charset.decode_without_bom_handling(&bytes).0.into_owned().into()
    }
}
