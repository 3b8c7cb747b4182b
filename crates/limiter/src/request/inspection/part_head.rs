//! The head of one part of a multipart body, read in every way that a server might.

use crate::request::content_type::{find_parameters, unquote};

const CONVENTIONAL_START: &str = "content-disposition: form-data; name=";
const MAX_NAME_COUNT: usize = 8;

pub(super) struct PartHead {
    /// Every name that a server might give the part.
    pub(super) names: Vec<String>,
    /// Whether a server might decode the part's value.
    pub(super) is_encoded: bool,
    /// Whether a server might find a name that is not in `names`, or another end of the head.
    pub(super) is_ambiguous: bool,
}

impl PartHead {
    /// `text` runs from the end of the delimiter to the end of the blank line.
    pub(super) fn parse(text: &str) -> Self {
        let (delimiter_suffix, headers) = text.split_once('\n').unwrap_or_default();
        let mut head = Self { names: Vec::new(), is_encoded: false, is_ambiguous: false };
        let is_closing = delimiter_suffix.trim_ascii_end() == "--";
        head.is_ambiguous = !is_closing
            && (!delimiter_suffix.trim_ascii().is_empty()
                || headers.trim_ascii().is_empty()
                || !text.split_inclusive('\n').all(|line| line.ends_with("\r\n")));

        let mut fallback_names = Vec::from_iter(find_parameters(headers, "filename").flatten());
        for line in headers.lines().filter(|line| !line.is_empty()) {
            // PHP appends a line with no colon to the previous one.
            let Some((name, value)) = line.split_once(':').filter(|_| !line.starts_with([' ', '\t'])) else {
                head.is_ambiguous = true;
                continue;
            };
            let (name, value) = (name.trim_ascii(), value.trim_ascii());
            if name.eq_ignore_ascii_case("content-id") {
                fallback_names.push(value);
            } else if name.eq_ignore_ascii_case("content-transfer-encoding") {
                head.is_encoded |=
                    !["7bit", "8bit", "binary"].iter().any(|it| value.eq_ignore_ascii_case(it));
            }
        }
        head.is_encoded |= find_parameters(headers, "charset").any(|label| {
            let charset = label.and_then(|label| encoding_rs::Encoding::for_label(unquote(label).as_bytes()));
            !charset.is_some_and(encoding_rs::Encoding::is_ascii_compatible)
        });

        for name in find_parameters(headers, "name") {
            // `=?` starts an RFC 2047 encoded word.
            match name.filter(|name| !name.contains("=?")) {
                Some(name) => head.add_name(name),
                None => head.is_ambiguous = true,
            }
        }
        // Rack names a part by its file name or `Content-ID` if it finds no `name`, as in a header that it does not read.
        let is_conventional = headers
            .get(..CONVENTIONAL_START.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(CONVENTIONAL_START));
        if !is_conventional || head.names.is_empty() {
            fallback_names.into_iter().for_each(|name| head.add_name(name));
        }
        head
    }

    fn add_name(&mut self, written: &str) {
        // Some parsers end an unquoted name at the first character that a token cannot have.
        let is_separator = |character| "\"'(),/:<=>?@ \t".contains(character);
        let token = written.split(is_separator).next().unwrap_or_default();
        for candidate in [unquote(written), token] {
            let unescaped = candidate.replace('\\', "");
            let name = percent_encoding::percent_decode_str(&unescaped).decode_utf8_lossy();
            if !name.is_empty()
                && self.names.len() <= MAX_NAME_COUNT
                && !self.names.iter().any(|known| *known == name)
            {
                self.names.push(name.into_owned());
            }
        }
        self.is_ambiguous |= self.names.len() > MAX_NAME_COUNT;
    }
}
