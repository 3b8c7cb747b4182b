//! Chooses the formats in which a server might parse a body, and runs a scanner for each.

use encoding_rs::{Encoding, UTF_8};

use super::field::Target;
use super::findings::{Inspection, InspectionFailure};
use super::json::JsonScanner;
use super::multipart::MultipartScanner;
use super::urlencoded::{FormScanner, FormSource};
use crate::request::ContentType;

/// White space and byte order marks, in any UTF.
const LEADING_BYTES: &[u8] = b" \t\r\n\0\xef\xbb\xbf\xfe\xff";

pub(super) struct ContentScanner {
    json: JsonScanner,
    forms: Vec<FormScanner>,
    multipart: Option<MultipartScanner>,
    /// A failure that `Content-Type` implies for any content that is not empty.
    pending_failure: Option<InspectionFailure>,
    /// The first that is not in [`LEADING_BYTES`].
    first_byte: Option<u8>,
}

impl ContentScanner {
    pub(super) fn new(content_type: &ContentType, is_post: bool, inspection: &Inspection) -> Self {
        let charset = content_type.find_charset();
        let boundary = content_type.find_boundary();
        let pending_failure = match (&charset, &boundary) {
            (None, _) if content_type.has_fields() => Some(InspectionFailure::UnsupportedEncoding),
            (_, Err(_)) => Some(InspectionFailure::AmbiguousSyntax),
            _ => None,
        };
        let multipart = boundary.ok().flatten().map(|boundary| MultipartScanner::new(&boundary));

        // Rack parses a `POST` with no type, and a multipart body with no boundary, as a form.
        let is_implied =
            (is_post && content_type.is_absent()) || (content_type.says_multipart() && multipart.is_none());
        let form_charset = charset.unwrap_or(UTF_8);
        let forms = match () {
            () if content_type.says_urlencoded() => {
                new_form_scanners(FormSource::Declared, form_charset, inspection)
            }
            () if is_implied => new_form_scanners(FormSource::Implied, form_charset, inspection),
            () if multipart.is_some() || !inspection.targets.iter().any(Target::is_form_attribute) => {
                Vec::new()
            }
            () => {
                let attribute_count = count_attributes(inspection);
                vec![FormScanner::new(0..attribute_count, FormSource::Speculative, form_charset)]
            }
        };
        // In a multi-byte charset such as Shift_JIS, a character can contain the byte of a backslash.
        let has_json_charset = charset.is_some_and(|charset| charset == UTF_8 || charset.is_single_byte());
        let json = JsonScanner::new(inspection, content_type.says_json(), has_json_charset);
        Self { json, forms, multipart, pending_failure, first_byte: None }
    }

    /// Whether more content could contain a field.
    pub(super) fn is_active(&self) -> bool {
        self.json.is_active() || self.multipart.is_some() || self.forms.iter().any(FormScanner::is_active)
    }

    pub(super) fn handle_data(&mut self, data: &[u8], inspection: &mut Inspection) {
        if let Some(failure) = self.pending_failure.take_if(|_| !data.is_empty()) {
            inspection.record_failure(failure);
        }
        self.first_byte =
            self.first_byte.or_else(|| data.iter().copied().find(|byte| !LEADING_BYTES.contains(byte)));
        self.json.handle_data(data, inspection);
        self.forms.iter_mut().for_each(|form| form.handle_data(data, inspection));
        self.multipart.iter_mut().for_each(|multipart| multipart.handle_data(data, inspection));
    }

    /// Unless `is_whole`, the last value of a form is truncated, and is discarded.
    pub(super) fn finish(mut self, is_whole: bool, inspection: &mut Inspection) {
        // Some parsers accept a comment before the value.
        inspection.may_be_array |= matches!(self.first_byte, None | Some(b'[' | b'/'));
        self.json.finish(inspection);
        if is_whole {
            self.forms.iter_mut().for_each(|form| form.end_pair(inspection));
            self.multipart.iter_mut().for_each(|multipart| multipart.finish(inspection));
        }
    }
}

/// Collects the values that `query` gives to the targets.
pub(super) fn scan_query(query: &str, inspection: &mut Inspection) {
    for mut form in new_form_scanners(FormSource::Query, UTF_8, inspection) {
        form.handle_data(query.as_bytes(), inspection);
        form.end_pair(inspection);
    }
}

/// One scanner for all targets. The method override, which is the last target if present, also gets one that splits
/// at `;`, as some servers do.
fn new_form_scanners(
    source: FormSource,
    charset: &'static Encoding,
    inspection: &Inspection,
) -> Vec<FormScanner> {
    let attribute_count = count_attributes(inspection);
    vec![
        FormScanner::new(0..inspection.targets.len(), source, charset),
        FormScanner::new(attribute_count..inspection.targets.len(), source, charset)
            .with_semicolon_separator(),
    ]
}

fn count_attributes(inspection: &Inspection) -> usize {
    inspection.targets.iter().filter(|target| target.attribute.is_some()).count()
}
