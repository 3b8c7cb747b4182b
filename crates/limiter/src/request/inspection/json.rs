//! Finds fields in a JSON body that arrives in pieces, separately for each element of a top-level array.

use super::field::{FieldCollector, Spelling};
use super::findings::{Inspection, InspectionFailure};
use crate::Attribute;
use crate::json::{Found, Scanner};

#[derive(Clone, Copy)]
enum State {
    /// Before the first `{` or `[`. `is_wide` is whether the bytes so far indicate UTF-16 or UTF-32.
    Prefix {
        nul_run_length: u8,
        is_wide: bool,
    },
    /// Directly after the first `{` or `[`, where NUL indicates little-endian UTF-16 or UTF-32.
    Opened,
    Structure,
    String,
    Escape,
    Stopped,
}

struct PathScanner {
    scanner: Scanner,
    target_index: usize,
    spelling: Spelling,
    is_per_element: bool,
}

/// Checks the syntax and finds the element boundaries. Each [`Scanner`] finds one path.
pub(super) struct JsonScanner {
    paths: Vec<PathScanner>,
    /// Whether `Content-Type` declares JSON, so that a lenient parser may accept what a strict one does not.
    is_declared: bool,
    has_supported_charset: bool,
    state: State,
    depth: usize,
    is_after_string: bool,
    is_in_array: bool,
    /// The current element's values, in the order of the targets.
    element_fields: Vec<FieldCollector>,
}

impl JsonScanner {
    pub(super) fn new(inspection: &Inspection, is_declared: bool, has_supported_charset: bool) -> Self {
        let mut paths = Vec::new();
        for (target_index, target) in inspection.targets.iter().enumerate() {
            let exact_spelling = target.attribute.as_ref().map(|attribute| match attribute {
                Attribute::Json(_) if is_declared => Spelling::Plain,
                _ => Spelling::Exact,
            });
            paths.extend(exact_spelling.into_iter().chain([Spelling::Variant]).map(|spelling| PathScanner {
                scanner: Scanner::new(target.json_path.clone(), spelling == Spelling::Variant),
                target_index,
                spelling,
                is_per_element: target.is_per_element(),
            }));
        }
        Self {
            paths,
            is_declared,
            has_supported_charset,
            state: State::Prefix { nul_run_length: 0, is_wide: false },
            depth: 0,
            is_after_string: false,
            is_in_array: false,
            element_fields: vec![FieldCollector::default(); inspection.targets.len()],
        }
    }

    pub(super) fn is_active(&self) -> bool {
        !matches!(self.state, State::Stopped)
    }

    pub(super) fn handle_data(&mut self, data: &[u8], inspection: &mut Inspection) {
        // The bytes from `start_index` to `index` have not been given to the path scanners yet.
        let (mut start_index, mut index) = (0, 0);
        while let Some(&byte) = data.get(index) {
            match self.state {
                State::Stopped => break,
                State::Prefix { nul_run_length, is_wide } => {
                    self.handle_prefix_byte(byte, nul_run_length, is_wide, inspection);
                    start_index = index + 1;
                }
                State::Opened if byte == 0 => {
                    self.stop(Some(InspectionFailure::UnsupportedEncoding), inspection)
                }
                State::Opened => {
                    self.state = State::Structure;
                    continue;
                }
                State::String => {
                    let Some(offset) = memchr::memchr2(b'"', b'\\', &data[index..]) else {
                        index = data.len();
                        break;
                    };
                    index += offset;
                    self.state = if data[index] == b'"' { State::Structure } else { State::Escape };
                }
                State::Escape => self.state = State::String,
                State::Structure if self.is_element_boundary(byte) => {
                    self.scan_paths(&data[start_index..index], inspection);
                    self.handle_element_boundary(byte, inspection);
                    start_index = index + 1;
                }
                State::Structure => self.handle_structure_byte(byte, inspection),
            }
            index += 1;
        }
        self.scan_paths(&data[start_index..index], inspection);
    }

    pub(super) fn finish(&mut self, inspection: &mut Inspection) {
        if self.is_in_array {
            self.handle_element_boundary(b']', inspection);
        }
    }

    fn handle_prefix_byte(
        &mut self,
        byte: u8,
        nul_run_length: u8,
        is_wide: bool,
        inspection: &mut Inspection,
    ) {
        match byte {
            0 if nul_run_length < 3 => {
                self.state = State::Prefix { nul_run_length: nul_run_length + 1, is_wide: true };
            }
            // White space and the bytes of byte-order marks.
            b' ' | b'\t' | b'\r' | b'\n' | 0xef | 0xbb | 0xbf | 0xfe | 0xff => {
                self.state = State::Prefix { nul_run_length: 0, is_wide: is_wide || byte >= 0xfe };
            }
            b'{' | b'[' if is_wide || !self.has_supported_charset => {
                self.stop(Some(InspectionFailure::UnsupportedEncoding), inspection);
            }
            b'[' => {
                self.handle_element_boundary(byte, inspection);
                self.state = State::Opened;
            }
            b'{' => {
                self.scan_paths(b"{", inspection);
                (self.depth, self.state) = (1, State::Opened);
            }
            // Lenient parsers skip comments and the `)]}'` prefix.
            b'/' | b'#' | b')' => self.stop_at_invalid_syntax(inspection),
            _ => self.stop(None, inspection),
        }
    }

    fn handle_structure_byte(&mut self, byte: u8, inspection: &mut Inspection) {
        match byte {
            b' ' | b'\t' | b'\r' | b'\n' => return,
            b'"' => self.state = State::String,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth > 0 => self.depth -= 1,
            b':' if self.is_after_string => {}
            b',' | b'+' | b'-' | b'.' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {}
            _ => self.stop_at_invalid_syntax(inspection),
        }
        self.is_after_string = byte == b'"';
    }

    fn is_element_boundary(&self, byte: u8) -> bool {
        match byte {
            b'[' => self.depth == 0,
            b',' | b']' | b'}' => self.is_in_array && self.depth == 1,
            _ => false,
        }
    }

    fn handle_element_boundary(&mut self, byte: u8, inspection: &mut Inspection) {
        self.scan_paths(&[byte], inspection);
        self.paths.iter_mut().filter(|path| path.is_per_element).for_each(|path| path.scanner.restart());
        if self.is_in_array {
            inspection.record_element(&self.element_fields);
            self.element_fields.fill(FieldCollector::default());
        }
        self.is_in_array = matches!(byte, b'[' | b',');
        (self.depth, self.is_after_string) = (self.is_in_array.into(), false);
    }

    fn scan_paths(&mut self, data: &[u8], inspection: &mut Inspection) {
        for PathScanner { scanner, target_index, spelling, is_per_element } in &mut self.paths {
            let is_in_element = *is_per_element && self.is_in_array;
            let fields = if is_in_element { &mut self.element_fields } else { &mut inspection.fields };
            let field = &mut fields[*target_index];
            scanner.feed(data, &mut |found| match found {
                Found::Text(text) => field.add_value(&text, *spelling),
                Found::Bare(b"null") => {}
                Found::Bare(bare) => {
                    field.add_value(&normalize_number(&String::from_utf8_lossy(bare)), *spelling)
                }
                Found::Unreadable => field.add_opaque_value(),
            });
        }
    }

    /// A server that ignores `Content-Type` parses strictly, so under another type nothing after this can be a field.
    fn stop_at_invalid_syntax(&mut self, inspection: &mut Inspection) {
        self.stop(self.is_declared.then_some(InspectionFailure::AmbiguousSyntax), inspection);
    }

    fn stop(&mut self, failure: Option<InspectionFailure>, inspection: &mut Inspection) {
        self.state = State::Stopped;
        failure.into_iter().for_each(|failure| inspection.record_failure(failure));
    }
}

/// `7`, `7.0` and `0.7e1` are one number. An integer is unchanged, since it may be too long for a double.
fn normalize_number(bare: &str) -> String {
    let number = bare.parse::<f64>().ok().filter(|_| bare.contains(['.', 'e', 'E']));
    number.map_or_else(|| bare.to_owned(), |number| number.to_string())
}
