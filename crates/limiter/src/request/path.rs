//! The ways in which a server behind the gateway might read a path.
//!
//! Servers disagree on whether `%2F` separates segments and whether `..` is resolved. A limit that
//! followed one of them could be dodged in front of another, so a doubtful path has several readings.

use std::borrow::Cow;

use percent_encoding::percent_decode;
use smallvec::SmallVec;

/// Decoded, with no empty segments.
pub(crate) type Segments<'a> = SmallVec<Cow<'a, [u8]>, 6>;

#[derive(Debug)]
pub(crate) struct Path<'a> {
    /// The first is the most thorough: everything decoded and resolved.
    readings: SmallVec<Segments<'a>, 1>,
    plain: bool,
    trailing_slash: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Dots {
    /// `/a//../b` is `/b`.
    AfterMergingSlashes,
    /// `/a//../b` is `/a/b`.
    BeforeMergingSlashes,
    Kept,
}

impl<'a> Path<'a> {
    pub(crate) fn new(raw: &'a str) -> Self {
        let (raw, trailing_slash) = (raw.as_bytes(), raw.ends_with('/'));
        let mut previous = 0;
        let is_special = |&byte: &u8| {
            let follows_slash = std::mem::replace(&mut previous, byte) == b'/';
            matches!(byte, b'%' | b';' | b'\\' | ..=b' ') || (follows_slash && matches!(byte, b'/' | b'.'))
        };
        let written = raw.split(|byte| *byte == b'/');
        if !raw.iter().any(is_special) {
            let segments = written.filter(|segment| !segment.is_empty()).map(Cow::Borrowed).collect();
            return Self {
                readings: SmallVec::from([segments]),
                plain: raw.starts_with(b"/"),
                trailing_slash,
            };
        }

        let whole = Vec::from_iter(percent_decode(raw));
        let split_after_decoding: Vec<_> =
            whole.split(|byte| matches!(byte, b'/' | b'\\')).map(<[u8]>::to_vec).collect();
        let split_as_written: Vec<_> =
            written.map(|segment| Vec::from_iter(percent_decode(segment))).collect();
        let mut readings = SmallVec::<Segments, 1>::new();
        for segments in [&split_after_decoding, &split_as_written] {
            for dots in [Dots::AfterMergingSlashes, Dots::BeforeMergingSlashes, Dots::Kept] {
                let reading = read(segments, dots);
                if !readings.contains(&reading) {
                    readings.push(reading);
                }
            }
        }

        let as_written = &split_as_written[1.min(split_as_written.len())..];
        let as_written = as_written.strip_suffix(&[Vec::new()]).unwrap_or(as_written);
        let plain = readings.len() == 1 && readings[0].iter().eq(as_written) && !has_needless_escape(raw);
        Self { readings, plain, trailing_slash }
    }

    pub(crate) fn readings(&self) -> &[Segments<'a>] {
        &self.readings
    }

    /// Each reading as one path.
    pub(crate) fn spelt(&self) -> impl Iterator<Item = Vec<u8>> {
        self.readings.iter().map(|segments| [&b"/"[..], &segments.join(&b'/')].concat())
    }

    /// Whether every server reads it the same way.
    pub(crate) fn is_plain(&self) -> bool {
        self.plain
    }

    pub(crate) fn has_trailing_slash(&self) -> bool {
        self.trailing_slash
    }
}

/// Every way in which some server might read a path, decoded. The first is the most thorough.
///
/// ```
/// assert_eq!(tidegate::path_readings("/a/..//%62"), [&b"/b"[..], b"/a/../b"]);
/// ```
pub fn path_readings(path: &str) -> Vec<Vec<u8>> {
    Path::new(path).spelt().collect()
}

fn read<'a>(segments: &[Vec<u8>], dots: Dots) -> Segments<'a> {
    let mut kept = Segments::new();
    for segment in segments {
        // Servlet containers drop `;parameters`, and some routers trim spaces.
        match segment.split(|byte| matches!(byte, b';' | 0)).next().unwrap_or_default().trim_ascii() {
            b"" if dots != Dots::BeforeMergingSlashes => {}
            b"." if dots != Dots::Kept => {}
            b".." if dots != Dots::Kept => drop(kept.pop()),
            segment => kept.push(segment.to_vec().into()),
        }
    }
    kept.retain(|segment| !segment.is_empty());
    kept
}

/// A server that does not decode sees no match in `%61`, and one that decodes twice finds dots in `%252e`.
fn has_needless_escape(raw: &[u8]) -> bool {
    let is_needless = |byte: u8| byte.is_ascii_alphanumeric() || b"-._%".contains(&byte);
    raw.windows(3).any(|escape| escape[0] == b'%' && percent_decode(escape).next().is_some_and(is_needless))
}
