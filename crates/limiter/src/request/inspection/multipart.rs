//! Finds fields in a multipart body that arrives in pieces. Syntax on which parsers disagree is a failure.

use memchr::memmem::Finder;
use smallvec::SmallVec;

use super::field::{MAX_VALUE_BYTES, Spelling};
use super::findings::{Inspection, InspectionFailure};
use super::part_head::PartHead;

const MAX_HEAD_BYTES: usize = 16 * 1024;

pub(super) struct MultipartScanner {
    delimiter: Finder<'static>,
    /// Input that may be the start of a delimiter.
    pending: Vec<u8>,
    is_at_line_start: bool,
    is_in_head: bool,
    /// The current head, or the current value if `matches` is not empty. One byte over the maximum marks truncation.
    token: Vec<u8>,
    matches: SmallVec<(usize, Spelling), 1>,
}

impl MultipartScanner {
    pub(super) fn new(boundary: &str) -> Self {
        Self {
            delimiter: Finder::new(&format!("--{boundary}")).into_owned(),
            pending: Vec::new(),
            is_at_line_start: true,
            is_in_head: false,
            token: Vec::new(),
            matches: SmallVec::new(),
        }
    }

    pub(super) fn handle_data(&mut self, data: &[u8], inspection: &mut Inspection) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.extend_from_slice(data);
        let mut rest = &pending[..];
        loop {
            let consumed_bytes = match self.is_in_head {
                true => self.scan_head_line(rest, inspection),
                false => self.scan_content(rest, inspection),
            };
            if consumed_bytes == 0 {
                break;
            }
            rest = &rest[consumed_bytes..];
        }
        self.pending = rest.to_vec();
    }

    /// Ends a last part that lacks its closing delimiter.
    pub(super) fn finish(&mut self, inspection: &mut Inspection) {
        let pending = std::mem::take(&mut self.pending);
        self.append_content(pending.strip_suffix(self.delimiter.needle()).unwrap_or(&pending));
        self.end_part(inspection);
    }

    /// Returns the number of bytes consumed.
    fn scan_content(&mut self, data: &[u8], inspection: &mut Inspection) -> usize {
        let delimiter_length = self.delimiter.needle().len();
        // A delimiter is recognized only together with the byte after it.
        let searched = &data[..data.len().saturating_sub(1)];
        let Some(start_index) = self.delimiter.find(searched) else {
            let content = &data[..data.len().saturating_sub(delimiter_length)];
            self.append_content(content);
            return content.len();
        };
        let end_index = start_index + delimiter_length;
        self.append_content(&data[..start_index]);
        if self.is_at_line_start && b"-\r\n \t".contains(&data[end_index]) {
            self.end_part(inspection);
            self.is_in_head = true;
        } else {
            inspection.record_failure(InspectionFailure::AmbiguousSyntax);
            self.append_content(&data[start_index..end_index]);
        }
        end_index
    }

    fn append_content(&mut self, content: &[u8]) {
        self.is_at_line_start = content.last().map_or(self.is_at_line_start, |byte| *byte == b'\n');
        if !self.matches.is_empty() {
            self.token
                .extend_from_slice(&content[..content.len().min(MAX_VALUE_BYTES + 1 - self.token.len())]);
        }
    }

    fn end_part(&mut self, inspection: &mut Inspection) {
        for (index, spelling) in std::mem::take(&mut self.matches) {
            match self.token.len() > MAX_VALUE_BYTES {
                true => inspection.fields[index].add_opaque_value(),
                false => inspection.fields[index].add_value(&String::from_utf8_lossy(&self.token), spelling),
            }
        }
        self.token.clear();
    }

    /// Returns the number of bytes consumed.
    fn scan_head_line(&mut self, data: &[u8], inspection: &mut Inspection) -> usize {
        let line = memchr::memchr(b'\n', data).map_or(data, |end_index| &data[..=end_index]);
        self.token.extend_from_slice(line);
        if self.token.len() > MAX_HEAD_BYTES {
            inspection.record_failure(InspectionFailure::AmbiguousSyntax);
        } else if self.token.ends_with(b"\n\r\n") || self.token.ends_with(b"\n\n") {
            self.match_head(inspection);
        } else {
            return line.len();
        }
        self.token.clear();
        (self.is_in_head, self.is_at_line_start) = (false, true);
        line.len()
    }

    fn match_head(&mut self, inspection: &mut Inspection) {
        let head = PartHead::parse(&String::from_utf8_lossy(&self.token));
        if head.is_ambiguous {
            inspection.record_failure(InspectionFailure::AmbiguousSyntax);
        }
        for (index, target) in inspection.targets.iter().enumerate() {
            let mut spellings =
                head.names.iter().filter_map(|name| target.match_form_key(name, head.names.len() == 1));
            let Some(spelling) = spellings.next() else { continue };
            self.matches.push((index, spelling));
            if head.is_encoded {
                inspection.fields[index].add_opaque_value();
            }
        }
    }
}
