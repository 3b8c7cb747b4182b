//! One pass over a request's body, for `json:`, `form:` and method overrides. It performs no I/O, takes linear
//! time, and keeps only the values that it finds.

mod content;
mod decompressor;
mod field;
mod findings;
mod json;
mod multipart;
mod part_head;
#[cfg(feature = "tower")]
mod reader;
#[cfg(test)]
mod tests;
mod urlencoded;

use http::header::CONTENT_LENGTH;

use self::content::{ContentScanner, scan_query};
use self::decompressor::{DECOMPRESSOR_BYTES, Decompressor};
pub(crate) use self::field::Field;
use self::field::Target;
pub use self::findings::Inspection;
pub(crate) use self::findings::InspectionFailure;
#[cfg(feature = "tower")]
pub use self::reader::BufferedBody;
use super::{ContentType, Request};
use crate::Attribute;

/// The most input that one call of [`BodyInspector::handle_data`] consumes.
const MAX_STEP_BYTES: usize = 16 * 1024;

/// Inspects one request's body as it arrives.
///
/// Get it from [`Policy::new_body_inspector`](crate::Policy::new_body_inspector), call
/// [`handle_data`](Self::handle_data) while it [needs data](Self::needs_data), and then [`finish`](Self::finish).
pub struct BodyInspector {
    inspection: Inspection,
    /// Scans the bytes as sent, even if they are compressed, since some servers ignore `Content-Encoding`.
    raw_scanner: ContentScanner,
    decompression: Option<Decompression>,
    may_be_framed: bool,
    received_bytes: usize,
    max_received_bytes: usize,
    is_stopped: bool,
}

struct Decompression {
    decompressor: Decompressor,
    scanner: ContentScanner,
    /// How much more output is within `clients.max_inspected_body_bytes`.
    remaining_bytes: usize,
}

impl BodyInspector {
    pub(crate) fn new<'a>(
        request: &Request,
        attributes: impl IntoIterator<Item = &'a Attribute>,
        finds_method_override: bool,
        max_bytes: usize,
    ) -> Self {
        let targets = attributes.into_iter().filter_map(Target::from_attribute);
        let targets = targets.chain(finds_method_override.then(Target::for_method_override));
        let mut inspection = Inspection::new(targets.collect());
        scan_query(request.query(), &mut inspection);

        let content_type = ContentType::of(request.headers);
        let new_scanner = || ContentScanner::new(&content_type, request.is_post(), &inspection);
        let decompression = Decompressor::from_headers(request.headers).map(|decompressor| Decompression {
            decompressor,
            scanner: new_scanner(),
            remaining_bytes: max_bytes,
        });
        let declared_bytes =
            request.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
        // Of a body that is declared too large, the start is enough to rule out a match or to fail.
        let is_declared_too_large = declared_bytes.is_some_and(|bytes: u64| bytes > max_bytes as u64);
        Self {
            raw_scanner: new_scanner(),
            may_be_framed: decompression.is_none() && content_type.is_framed_stream(),
            decompression,
            received_bytes: 0,
            max_received_bytes: if is_declared_too_large {
                max_bytes.min(Request::BODY_PREFIX)
            } else {
                max_bytes
            },
            is_stopped: false,
            inspection,
        }
    }

    /// The `_method` parameters of `query`.
    pub(crate) fn find_method_override_in_query(query: &str) -> Field {
        let mut inspection = Inspection::new(vec![Target::for_method_override()]);
        scan_query(query, &mut inspection);
        inspection.get_method_override_field()
    }

    /// False once the content has ruled out any further match, or the inspection has failed.
    pub fn needs_data(&self) -> bool {
        let is_decompressing = self.decompression.as_ref().is_some_and(|it| it.scanner.is_active());
        !self.is_stopped && (self.raw_scanner.is_active() || is_decompressing)
    }

    /// Inspects a prefix of `data` in bounded time, and advances `data` past it. Call it until `data` is empty.
    /// Returns the number of bytes processed, including decompressed ones, by which a caller can decide when to yield.
    pub fn handle_data(&mut self, data: &mut &[u8]) -> usize {
        // The first byte of a gRPC or Connect frame is its flags, and that of a JSON text sequence is 0x1e.
        self.is_stopped |=
            self.may_be_framed && self.received_bytes == 0 && matches!(data, [0 | 1 | 0x1e, ..]);
        if self.needs_data() && !data.is_empty() && self.received_bytes == self.max_received_bytes {
            self.fail(InspectionFailure::TooLarge);
        }
        if !self.needs_data() || data.is_empty() {
            *data = &[];
            return 0;
        }
        let mut input =
            &data[..data.len().min(MAX_STEP_BYTES).min(self.max_received_bytes - self.received_bytes)];
        let mut decompression_bytes = 0;
        if let Some(decompression) = self.decompression.as_mut().filter(|it| it.scanner.is_active()) {
            match decompression.decompressor.decompress_step(input) {
                Ok((consumed_bytes, output)) => {
                    input = &input[..consumed_bytes];
                    // A step has a fixed cost too: each gzip member resets the window.
                    decompression_bytes = output.len().max(1024);
                    self.scan_decompressed(&output);
                }
                Err(_) => self.fail(InspectionFailure::UnsupportedEncoding),
            }
        }
        self.raw_scanner.handle_data(input, &mut self.inspection);
        self.received_bytes += input.len();
        *data = &data[input.len()..];
        input.len() + decompression_bytes
    }

    /// `is_whole` is whether [`handle_data`](Self::handle_data) got the whole body.
    pub fn finish(mut self, is_whole: bool) -> Inspection {
        if self.needs_data() && !is_whole {
            self.fail(InspectionFailure::TooLarge);
        }
        let has_pending_output = !self.is_stopped && self.received_bytes > 0;
        if let Some(decompression) =
            self.decompression.as_mut().filter(|it| has_pending_output && it.scanner.is_active())
        {
            match decompression.decompressor.finish() {
                Ok(output) => self.scan_decompressed(&output),
                Err(_) => self.fail(InspectionFailure::UnsupportedEncoding),
            }
        }
        let scanners = [self.raw_scanner].into_iter().chain(self.decompression.map(|it| it.scanner));
        scanners.for_each(|scanner| scanner.finish(!self.is_stopped, &mut self.inspection));
        self.inspection
    }

    /// Inspects `body` without yielding.
    pub(crate) fn inspect_slice(mut self, mut body: &[u8], is_whole: bool) -> Inspection {
        self.handle_slice(&mut body);
        self.finish(is_whole)
    }

    pub(crate) fn handle_slice(&mut self, data: &mut &[u8]) {
        while !data.is_empty() {
            self.handle_data(data);
        }
    }

    /// The memory that it uses beyond a fraction of the bytes received.
    pub fn overhead_bytes(&self) -> usize {
        if self.decompression.is_some() { DECOMPRESSOR_BYTES } else { 0 }
    }

    fn scan_decompressed(&mut self, output: &[u8]) {
        let Some(Decompression { scanner, remaining_bytes, .. }) = &mut self.decompression else { return };
        let (allowed, excess) = output.split_at(output.len().min(*remaining_bytes));
        *remaining_bytes -= allowed.len();
        scanner.handle_data(allowed, &mut self.inspection);
        if !excess.is_empty() && scanner.is_active() {
            self.fail(InspectionFailure::TooLarge);
        }
    }

    fn fail(&mut self, failure: InspectionFailure) {
        self.inspection.record_failure(failure);
        self.is_stopped = true;
    }
}

impl std::fmt::Debug for BodyInspector {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("BodyInspector").field("received_bytes", &self.received_bytes).finish_non_exhaustive()
    }
}
