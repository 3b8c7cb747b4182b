//! Patterns for text and for paths.

pub(super) mod regex_syntax;

use percent_encoding::percent_decode_str;

use crate::request::{Path, Segments};

/// Text in which `*` stands for any run of characters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Glob(Box<[u8]>);

/// A whole text, or so many bytes at one end of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Start(usize),
    End(usize),
}

impl Part {
    #[inline]
    pub(crate) fn of(self, text: &[u8]) -> Option<&[u8]> {
        match self {
            Self::Whole => Some(text),
            Self::Start(length) => text.get(..length),
            Self::End(length) => text.get(text.len().checked_sub(length)?..),
        }
    }
}

impl Glob {
    pub(crate) fn new(pattern: &[u8]) -> Self {
        Self(pattern.into())
    }

    pub(crate) fn literal(&self) -> Option<&[u8]> {
        (!self.0.contains(&b'*')).then_some(&self.0)
    }

    /// The longest part that every matching text has in a known place.
    pub(crate) fn literal_part(&self) -> (Part, &[u8]) {
        let mut parts = self.0.split(|byte| *byte == b'*');
        match (parts.next().unwrap_or_default(), parts.next_back()) {
            (whole, None) => (Part::Whole, whole),
            (first, Some(last)) if last.len() > first.len() => (Part::End(last.len()), last),
            (first, Some(_)) => (Part::Start(first.len()), first),
        }
    }

    pub(crate) fn matches(&self, text: &[u8], ignore_case: bool) -> bool {
        let same = |a: &[u8], b: &[u8]| if ignore_case { a.eq_ignore_ascii_case(b) } else { a == b };
        let mut parts = self.0.split(|byte| *byte == b'*');
        let (first, last) = (parts.next().unwrap_or_default(), parts.next_back());
        let Some(last) = last else { return same(first, text) };
        let Some(end) = text.len().checked_sub(last.len()).filter(|end| *end >= first.len()) else {
            return false;
        };
        let mut middle = &text[first.len()..end];
        same(first, &text[..first.len()])
            && same(last, &text[end..])
            && parts.filter(|part| !part.is_empty()).all(|part| {
                let found = middle.windows(part.len()).position(|window| same(part, window));
                found.map(|at| middle = &middle[at + part.len()..]).is_some()
            })
    }
}

/// Such as `/users/{id}`, `/*.png` or `/search/**`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathPattern {
    /// The segments before `**`, or all of them.
    pub(crate) head: Vec<Segment>,
    /// The segments after `**`, if there is one.
    pub(crate) tail: Option<Vec<Segment>>,
    trailing_slash: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Segment {
    pub(crate) glob: Glob,
    param: Option<String>,
}

fn is_cut_or_trimmed(segment: &[u8]) -> bool {
    segment.contains(&b';') || segment.contains(&0) || segment.trim_ascii() != segment
}

impl PathPattern {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        regex_syntax::check_path(text)?;
        Self::parse_segments(text).map_err(str::to_owned)
    }

    fn parse_segments(text: &str) -> Result<Self, &'static str> {
        if !text.starts_with('/') {
            return Err("a path starts with `/`, such as `/login`, `/users/{id}` or `/search/**`");
        }
        if text.contains(['?', '#']) {
            return Err("a path has no query; match that with `query:NAME`");
        }
        if [",/", " /", "|/"].iter().any(|joint| text.contains(joint)) {
            return Err("write several paths as a list, such as `[/login, /signup]`");
        }
        let mut pattern = Self { head: Vec::new(), tail: None, trailing_slash: text.ends_with('/') };
        for part in text.split('/').filter(|part| !part.is_empty()) {
            let param = part.strip_prefix('{').and_then(|part| part.strip_suffix('}'));
            match param.unwrap_or(part) {
                "**" if pattern.tail.is_none() && param.is_none() => {
                    pattern.tail = Some(Vec::new());
                    continue;
                }
                inner if inner.contains("**") => {
                    return Err("`**` is a whole segment, and a path has at most one");
                }
                inner
                    if inner.is_empty()
                        || inner.contains(['{', '}'])
                        || (param.is_some() && inner.contains('*')) =>
                {
                    return Err(
                        "a parameter is a whole segment, such as `/users/{id}`; `*` matches part of one",
                    );
                }
                inner if inner.starts_with([':', '<']) => {
                    return Err("write a parameter as `{name}`, not `:name` or `<name>`");
                }
                inner if param.is_some() && (inner.contains([':', '+']) || inner.ends_with("...")) => {
                    return Err(
                        "a parameter is only a name, and matches one segment; `**` matches any number",
                    );
                }
                inner if matches!(inner, "." | "..") || inner.contains([';', '\\']) => {
                    return Err(
                        "paths are compared without `.`, `..`, `;` and `\\`, so this would never match",
                    );
                }
                _ if param.is_none() && is_cut_or_trimmed(&Vec::from_iter(percent_decode_str(part))) => {
                    return Err(
                        "a segment is compared without `;`, NUL or a space at either end, so this would never match",
                    );
                }
                _ => {}
            }
            let glob = if param.is_some() {
                Glob::new(b"*")
            } else {
                Glob::new(&Vec::from_iter(percent_decode_str(part)))
            };
            pattern
                .tail
                .as_mut()
                .unwrap_or(&mut pattern.head)
                .push(Segment { glob, param: param.map(str::to_owned) });
        }
        Ok(pattern)
    }

    /// Each of the pattern's segments beside the path's, if the two are of lengths that can match.
    fn align<'a, 'p>(
        &'a self,
        path: &'a Segments<'p>,
    ) -> Option<impl Iterator<Item = (&'a Segment, &'a [u8])>> {
        let tail = self.tail.as_deref().unwrap_or_default();
        let spare = path
            .len()
            .checked_sub(self.head.len() + tail.len())
            .filter(|spare| *spare == 0 || self.tail.is_some())?;
        let pairs = self.head.iter().zip(path).chain(tail.iter().zip(&path[self.head.len() + spare..]));
        Some(pairs.map(|(segment, text)| (segment, &**text)))
    }

    fn matches_segments(&self, path: &Segments, ignore_case: bool) -> bool {
        self.align(path)
            .is_some_and(|mut pairs| pairs.all(|(segment, text)| segment.glob.matches(text, ignore_case)))
    }

    /// Whether one reading of a path matches, in any letter case.
    pub(crate) fn matches(&self, reading: &Segments) -> bool {
        self.matches_segments(reading, true)
    }

    /// Whether the path matches as it was spelled, so that no server could take it for another.
    pub(crate) fn matches_strictly(&self, path: &Path) -> bool {
        let ends_open = self.tail.as_ref().is_some_and(Vec::is_empty);
        path.is_plain()
            && (ends_open || path.has_trailing_slash() == self.trailing_slash)
            && self.matches_segments(&path.readings()[0], false)
    }

    pub(crate) fn params(&self) -> impl Iterator<Item = &str> {
        self.head.iter().chain(self.tail.iter().flatten()).filter_map(|segment| segment.param.as_deref())
    }

    pub(crate) fn param<'a>(&'a self, name: &str, reading: &'a Segments) -> Option<&'a [u8]> {
        let mut pairs = self.align(reading).filter(|_| self.matches(reading))?;
        pairs.find(|(segment, _)| segment.param.as_deref() == Some(name)).map(|(_, text)| text)
    }
}
