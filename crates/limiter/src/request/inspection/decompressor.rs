//! Decompresses a body in steps of bounded output.

use std::io::{self, Write};

use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;

/// The window, the Huffman tables and the output buffers.
pub(super) const DECOMPRESSOR_BYTES: usize = 128 * 1024;

pub(super) enum Decompressor {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
    /// Another coding, or several. Brotli and Zstandard let a few bytes of input allocate a window of many megabytes.
    Unsupported,
}

impl Decompressor {
    /// `None` if the body has no content coding.
    pub(super) fn from_headers(headers: &HeaderMap) -> Option<Self> {
        let lines = headers.get_all(CONTENT_ENCODING).into_iter();
        let codings =
            lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
        let mut codings =
            codings.filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"));
        Some(match (&*codings.next()?.to_ascii_lowercase(), codings.next()) {
            (b"gzip" | b"x-gzip", None) => Self::Gzip(Box::new(MultiGzDecoder::new(Vec::new()))),
            (b"deflate", None) => Self::Deflate(Box::new(ZlibDecoder::new(Vec::new()))),
            _ => Self::Unsupported,
        })
    }

    /// Returns the number of bytes of `input` consumed, and tens of kilobytes of output at most.
    pub(super) fn decompress_step(&mut self, input: &[u8]) -> io::Result<(usize, Vec<u8>)> {
        let writer: &mut dyn Write = match self {
            Self::Gzip(decoder) => decoder,
            Self::Deflate(decoder) => decoder,
            Self::Unsupported => return Err(io::ErrorKind::Unsupported.into()),
        };
        let consumed_bytes = writer.write(input)?;
        writer.flush()?;
        match (consumed_bytes, self.take_output()) {
            // Data follows the end of the compressed stream.
            (0, output) if output.is_empty() => Err(io::ErrorKind::InvalidData.into()),
            step => Ok(step),
        }
    }

    /// Returns the rest of the output. It fails if gzip data is truncated or its checksum is wrong.
    pub(super) fn finish(&mut self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(decoder) => decoder.try_finish()?,
            Self::Deflate(decoder) => decoder.try_finish()?,
            Self::Unsupported => return Err(io::ErrorKind::Unsupported.into()),
        }
        Ok(self.take_output())
    }

    fn take_output(&mut self) -> Vec<u8> {
        match self {
            Self::Gzip(decoder) => std::mem::take(decoder.get_mut()),
            Self::Deflate(decoder) => std::mem::take(decoder.get_mut()),
            Self::Unsupported => Vec::new(),
        }
    }
}
