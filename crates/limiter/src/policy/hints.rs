//! The ways in which YAML reads a file otherwise than its author meant.

use super::file::Place;

/// A cause that makes the whole text something other than one YAML document, and where it first shows.
pub(super) fn for_text(text: &str) -> Option<(Place, &'static str)> {
    text.lines().zip(1..).find_map(|(line, number)| {
        let cause = if line.starts_with("```") || line.starts_with("~~~") {
            "this is a Markdown code fence; keep only the YAML between the fences"
        } else if line.contains('\0') {
            "this line has NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8"
        } else if line.trim_start_matches(' ').starts_with('\u{a0}') {
            "this line is indented with no-break spaces, as text copied from a web page often is; use ordinary ones"
        } else {
            return None;
        };
        Some((Place { line: number, column: 1 }, cause))
    })
}

pub(super) fn for_line(line: &str) -> Option<&'static str> {
    let unquoted: String = line.split(['"', '\'']).step_by(2).collect();
    let in_brackets = unquoted.split_once(['{', '[']).map_or("", |(_, inside)| inside);
    let has_thousands =
        |part: &[u8]| part[1] == b',' && [0, 2, 3, 4].iter().all(|at| part[*at].is_ascii_digit());
    let is_split = |kind: &str| {
        unquoted.contains(kind) && ["by:", "when:", "unless:"].iter().any(|key| unquoted.contains(key))
    };
    let words = unquoted.trim();
    if line.trim_start_matches(' ').starts_with('\t') {
        Some("YAML is indented with spaces, not tabs")
    } else if in_brackets.as_bytes().windows(5).any(has_thousands) {
        Some("between brackets a comma ends a value, so put a number such as \"1,000/hour\" in quotes")
    } else if in_brackets.contains("/{") || in_brackets.contains("${") {
        Some("between brackets, put a value that holds `{` in quotes, such as \"/users/{id}\"")
    } else if unquoted.contains(": *") || in_brackets.starts_with('*') {
        Some("put a value that starts with `*` in quotes")
    } else if unquoted.contains(['\u{201c}', '\u{201d}', '\u{2018}', '\u{2019}', '\u{a0}']) {
        Some("this line has curly quotes or a no-break space, which YAML reads as ordinary letters")
    } else if line.contains(['\u{200b}', '\u{2060}', '\u{feff}']) {
        Some("this line has an invisible character; type it again")
    } else if ["header: ", "query: ", "cookie: "].into_iter().any(is_split) {
        Some("an attribute is one word, with no space after its colon, such as \"header:x-api-key\"")
    } else if words.contains(':')
        && !words.ends_with(':')
        && !line.trim().contains(' ')
        && !words.contains("//")
    {
        Some("YAML needs a space after a key's colon")
    } else {
        None
    }
}
