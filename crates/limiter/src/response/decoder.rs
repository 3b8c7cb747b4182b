//! Streaming decompression of a response body whose cost is read from its JSON.

use std::io::Write;

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// Writes a body to `W` with its `Content-Encoding` removed, in constant memory.
#[derive(Debug)]
pub(super) enum Decoder<W: Write> {
    Identity(W),
    Gzip(Box<MultiGzDecoder<W>>),
    Deflate(Box<ZlibDecoder<W>>),
    /// Nothing is written.
    Unsupported(W),
}

impl<W: Write> Decoder<W> {
    pub(super) fn new(headers: &HeaderMap, output: W) -> Self {
        let lines = headers.get_all(CONTENT_ENCODING).iter();
        let codings = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
        let codings = codings.map(|coding| coding.trim_ascii().to_ascii_lowercase());
        let mut codings = codings.filter(|coding| !coding.is_empty() && coding != b"identity");
        match (codings.next().as_deref(), codings.next()) {
            (None, _) => Self::Identity(output),
            (Some(b"gzip" | b"x-gzip"), None) => Self::Gzip(MultiGzDecoder::new(output).into()),
            (Some(b"deflate"), None) => Self::Deflate(ZlibDecoder::new(output).into()),
            _ => Self::Unsupported(output),
        }
    }

    /// Corrupt input produces no further output.
    pub(super) fn decode(&mut self, bytes: &[u8]) {
        let writer: &mut dyn Write = match self {
            Self::Identity(output) => output,
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Unsupported(_) => return,
        };
        // What preceded an error is flushed too.
        let _ = (writer.write_all(bytes), writer.flush());
    }

    pub(super) fn output(&self) -> &W {
        match self {
            Self::Identity(output) | Self::Unsupported(output) => output,
            Self::Gzip(decoder) => decoder.get_ref(),
            Self::Deflate(decoder) => decoder.get_ref(),
        }
    }
}
