//! The JSON values in a decoded response body, as it streams past.

use std::io::{self, Write};

use super::events::{Events, Piece};
use super::reader::parse_number;
use crate::JsonPath;
use crate::json::{Found, Scanner};

/// Enough for `\ndata: [DONE]` and the blank line after it.
const TAIL_BYTES: usize = 24;

#[derive(Debug)]
pub(super) struct BodyScanner {
    /// For each path, its scanner and the last value that it found.
    paths: Vec<(Scanner, Option<f64>)>,
    events: Option<Events>,
    tail: [u8; TAIL_BYTES],
}

impl BodyScanner {
    pub(super) fn new(is_event_stream: bool) -> Self {
        Self { paths: Vec::new(), events: is_event_stream.then(Events::new), tail: [b'\n'; TAIL_BYTES] }
    }

    /// Returns the index for [`last_value`](Self::last_value).
    pub(super) fn add_path(&mut self, path: &JsonPath) -> usize {
        self.paths.push((Scanner::new(path.clone(), false), None));
        self.paths.len() - 1
    }

    pub(super) fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    pub(super) fn last_value(&self, index: usize) -> Option<f64> {
        self.paths[index].1
    }

    /// Whether the last line is OpenAI's end-of-stream marker. Its clients disconnect there, before the body ends.
    pub(super) fn has_done_marker(&self) -> bool {
        let last_line = self.tail.trim_ascii_end().rsplit(|byte| matches!(byte, b'\n' | b'\r')).next();
        matches!(last_line, Some(b"data: [DONE]" | b"data:[DONE]"))
    }
}

impl Write for BodyScanner {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let new_count = bytes.len().min(TAIL_BYTES);
        self.tail.copy_within(new_count.., 0);
        self.tail[TAIL_BYTES - new_count..].copy_from_slice(&bytes[bytes.len() - new_count..]);

        let mut scan = |piece: Piece| {
            for (scanner, last) in &mut self.paths {
                match piece {
                    Piece::Data(bytes) => {
                        scanner.feed(bytes, &mut |found| *last = parse_value(&found).or(*last))
                    }
                    Piece::EndOfEvent => scanner.restart(),
                }
            }
        };
        match &mut self.events {
            Some(events) => events.feed(bytes, scan),
            None => scan(Piece::Data(bytes)),
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn parse_value(found: &Found) -> Option<f64> {
    match found {
        Found::Text(text) => parse_number(text.as_bytes()),
        Found::Bare(bare) => parse_number(bare),
        Found::Unreadable => None,
    }
}
