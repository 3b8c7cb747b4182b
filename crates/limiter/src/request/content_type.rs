//! What servers might take a request's `Content-Type` to say. It may come several times, and some servers only
//! search it for a word.

use encoding_rs::{Encoding, UTF_8};
use http::header::{CONTENT_TYPE, GetAll};
use http::{HeaderMap, HeaderValue};

const FRAMED_TYPE_PREFIXES: [&str; 3] = ["application/grpc", "application/connect+", "application/json-seq"];
/// Bounds the work for a header that repeats a parameter.
const MAX_PARAMETER_COUNT: usize = 8;

pub(crate) struct ContentType<'a>(GetAll<'a, HeaderValue>);

/// Servers could read different multipart boundaries from the header.
pub(super) struct AmbiguousBoundary;

impl<'a> ContentType<'a> {
    pub(crate) fn of(headers: &'a HeaderMap) -> Self {
        Self(headers.get_all(CONTENT_TYPE))
    }

    fn values(&self) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().map(HeaderValue::as_bytes)
    }

    fn says(&self, word: &str) -> bool {
        let mut parts = self.values().flat_map(|value| value.windows(word.len()));
        parts.any(|part| part.eq_ignore_ascii_case(word.as_bytes()))
    }

    pub(super) fn says_json(&self) -> bool {
        self.says("/json") || self.says("+json")
    }

    pub(super) fn says_urlencoded(&self) -> bool {
        self.says("urlencoded")
    }

    pub(super) fn says_multipart(&self) -> bool {
        self.says("multipart")
    }

    /// Rack reads the type up to the first `;` or `,`.
    pub(super) fn is_absent(&self) -> bool {
        self.values().next().is_none_or(|value| matches!(value, [] | [b';' | b',', ..]))
    }

    /// Whether a server might look for fields in the body of a `POST`. Rack parses one with no type as a form.
    pub(crate) fn has_fields(&self) -> bool {
        self.is_absent() || self.says_json() || self.says_urlencoded() || self.says_multipart()
    }

    /// Whether it declares gRPC, Connect or RFC 7464 frames, which no server parses as a form or as one JSON value.
    pub(super) fn is_framed_stream(&self) -> bool {
        let is_framed =
            |value: &[u8]| FRAMED_TYPE_PREFIXES.iter().any(|prefix| value.starts_with(prefix.as_bytes()));
        !self.is_absent() && self.values().all(is_framed) && !self.says_urlencoded() && !self.says_multipart()
    }

    /// UTF-8 if none is declared. `None` if it is unknown, is not a superset of ASCII, or is declared inconsistently.
    pub(super) fn find_charset(&self) -> Option<&'static Encoding> {
        let text = self.join_values();
        let mut charsets =
            find_parameters(&text, "charset").map(|label| Encoding::for_label(unquote(label?).as_bytes()));
        let first = charsets.next().unwrap_or(Some(UTF_8));
        first.filter(|charset| charset.is_ascii_compatible() && charsets.all(|other| other == first))
    }

    /// `None` unless the type is multipart and has a boundary.
    pub(super) fn find_boundary(&self) -> Result<Option<String>, AmbiguousBoundary> {
        if !self.says_multipart() || !self.says("boundary") {
            return Ok(None);
        }
        let text = self.join_values();
        let written = find_parameters(&text, "boundary").next().flatten().ok_or(AmbiguousBoundary)?;
        let boundary = written.trim_matches('"');
        let is_quoted = written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) == Some(boundary);
        let punctuation = if is_quoted { "-_.+*~$()/:=?' " } else { "-_.+*~$=" };
        let is_valid = |character: char| character.is_ascii_alphanumeric() || punctuation.contains(character);
        // PHP uses the first occurrence of the word, even inside another parameter.
        let count_words = |text: &str| text.to_ascii_lowercase().matches("boundary").count();
        let is_unique = count_words(&text) == count_words(boundary) + 1
            && find_parameters(&text, "boundary").count() == 1;
        match is_unique
            && (is_quoted || boundary == written)
            && !boundary.is_empty()
            && boundary.trim() == boundary
            && boundary.chars().all(is_valid)
        {
            true => Ok(Some(boundary.to_owned())),
            false => Err(AmbiguousBoundary),
        }
    }

    fn join_values(&self) -> String {
        Vec::from_iter(self.values().map(String::from_utf8_lossy)).join("\n")
    }
}

/// The value, with its quotes, of everything in `headers` that looks like the parameter `name`, even inside another's
/// quotes. `None` is a value that cannot be read: an RFC 2231 extended one, or any after the first few.
pub(super) fn find_parameters<'a>(headers: &'a str, name: &'a str) -> impl Iterator<Item = Option<&'a str>> {
    let windows = headers.as_bytes().windows(name.len()).enumerate();
    let values = windows.filter_map(move |(index, window)| {
        let is_word = window.eq_ignore_ascii_case(name.as_bytes())
            && (index == 0 || !headers.as_bytes()[index - 1].is_ascii_alphanumeric());
        let suffix = is_word.then(|| headers[index + name.len()..].trim_ascii_start())?;
        if let Some(section) = suffix.strip_prefix('*') {
            let rest =
                section.trim_start_matches(|character: char| character.is_ascii_digit() || character == '*');
            return rest.trim_ascii_start().starts_with('=').then_some(None);
        }
        Some(Some(take_value(suffix.strip_prefix('=')?.trim_ascii_start())))
    });
    let values = values.take(MAX_PARAMETER_COUNT + 1).enumerate();
    values.map(|(index, value)| value.filter(|_| index < MAX_PARAMETER_COUNT))
}

/// The quoted string or the token at the start of `text`.
fn take_value(text: &str) -> &str {
    let line = text.lines().next().unwrap_or_default();
    let end_index = match line.chars().next() {
        Some(quote @ ('"' | '\'')) => line[1..].find(quote).map(|index| index + 2),
        _ => line.find(';'),
    };
    line[..end_index.unwrap_or(line.len())].trim_ascii_end()
}

/// Strips double quotes, and the single quotes that PHP accepts too.
pub(super) fn unquote(value: &str) -> &str {
    value
        .chars()
        .next()
        .filter(|first| matches!(first, '"' | '\''))
        .map_or(value, |quote| value.trim_matches(quote))
}
