//! A log's lines, whatever its compression, encoding and line ends.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::memchr;

pub(super) const LONGEST_LINE: usize = 1 << 20;
const BUFFER: usize = 128 << 10;

/// How much of a file's start shows its format and its fields.
const SAMPLE: u64 = 256 << 10;

pub(super) type Bytes = Box<dyn Read + Send>;

/// The text, and a copy of its first lines.
pub(super) fn open(mut bytes: Bytes) -> io::Result<(Lines, Vec<u8>)> {
    let mut magic = Vec::new();
    bytes.by_ref().take(2).read_to_end(&mut magic)?;
    let is_gzip = magic == [0x1f, 0x8b];
    let bytes = Cursor::new(magic).chain(bytes);
    let bytes: Bytes = if is_gzip { Box::new(MultiGzDecoder::new(bytes)) } else { Box::new(bytes) };
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);

    let mut sample = Vec::new();
    let mut rest: Bytes = match text.by_ref().take(SAMPLE).read_to_end(&mut sample) {
        Ok(_) => Box::new(text),
        Err(error) => Box::new(Broken(Some(error))),
    };
    // Among line feeds, a carriage return is only an odd byte of its line.
    let inner = sample.trim_ascii_end();
    if !inner.contains(&b'\n') && inner.contains(&b'\r') {
        feed_lines(&mut sample);
        rest = Box::new(CarriageReturns(rest));
    }
    let source = BufReader::with_capacity(BUFFER, Box::new(Cursor::new(sample.clone()).chain(rest)) as Bytes);
    Ok((Lines { source, taken: 0, long: Vec::new() }, sample))
}

/// Text whose lines end with a carriage return alone.
struct CarriageReturns(Bytes);

impl Read for CarriageReturns {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|length| feed_lines(&mut buffer[..*length]))
    }
}

fn feed_lines(text: &mut [u8]) {
    text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

/// Keeps an error until the lines before it have been read.
struct Broken(Option<io::Error>);

impl Read for Broken {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

pub(super) struct Lines {
    source: BufReader<Bytes>,
    /// The length of the last line, which is still in the buffer.
    taken: usize,
    long: Vec<u8>,
}

impl Lines {
    /// A line beyond [`LONGEST_LINE`] comes cut, but still longer than that.
    #[inline]
    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        self.source.consume(std::mem::take(&mut self.taken));
        if let Some(end) = memchr(b'\n', self.source.buffer()) {
            self.taken = end + 1;
            return Ok(Some(&self.source.buffer()[..end]));
        }
        self.long.clear();
        let length = self.source.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut self.long)?;
        if self.long.pop_if(|byte| *byte == b'\n').is_none() && length > LONGEST_LINE {
            self.source.skip_until(b'\n')?;
        }
        Ok((length > 0).then_some(&self.long))
    }
}

/// Files that were joined have byte-order marks inside, and one that was emptied while open starts with NULs.
#[inline]
pub(super) fn trim(mut line: &[u8]) -> &[u8] {
    while let [0, rest @ ..] | [0xef, 0xbb, 0xbf, rest @ ..] = line {
        line = rest;
    }
    line.trim_ascii()
}
