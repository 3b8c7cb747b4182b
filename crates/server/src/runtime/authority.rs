//! Makes an invalid HTTP/2 `:authority` valid before h2 parses it.
//!
//! Envoy's gRPC client sends its cluster's name as the default authority, and Istio names clusters
//! `outbound|8081||host`. h2 resets such a stream, and Envoy then fails open. Offending characters are replaced in
//! place by characters with HPACK codes of the same length, so frame sizes and the dynamic table stay consistent.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, ready};

use http::uri::Authority;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::LogGate;

const PREFACE_BYTES: usize = 24;
const FRAME_HEADER_BYTES: usize = 9;
/// The server's `SETTINGS_MAX_FRAME_SIZE`. h2 rejects a larger frame, so it is not buffered.
const MAX_FRAME_BYTES: usize = 16 * 1024;
const HEADERS_FRAME: u8 = 0x1;
const PADDED_FLAG: u8 = 0x8;
const PRIORITY_FLAG: u8 = 0x20;

/// The canonical Huffman code of RFC 7541, appendix B, up to 15 bits: each code length, its symbols in code order,
/// and one of them that is valid anywhere in an authority.
const HUFFMAN_CODES: [(usize, &[u8], Option<u8>); 10] = [
    (5, b"012aceiost", None),
    (6, b" %-./3456789=A_bdfghlmnpru", Some(b'-')),
    (7, b":BCDEFGHIJKLMNOPQRSTUVWYjkqvwxyz", Some(b'x')),
    (8, b"&*,;XZ", Some(b'X')),
    (10, b"!\"()?", Some(b'!')),
    (11, b"'+|", Some(b'+')),
    (12, b"#>", None),
    (13, b"\0$@[]~", Some(b'~')),
    (14, b"^}", None),
    (15, b"<`{", None),
];

/// Wraps the server side of an HTTP/2 connection, starting at the client's preface.
pub(super) struct AuthorityRepair<I> {
    io: I,
    is_enabled: bool,
    /// Bytes to pass through before the next frame header.
    passthrough_bytes: usize,
    /// Input that was withheld because it ended in an incomplete frame header or HEADERS frame.
    buffer: Vec<u8>,
    /// The length of the prefix of `buffer` that has been scanned.
    scanned_bytes: usize,
}

impl<I> AuthorityRepair<I> {
    pub(super) fn new(io: I, is_enabled: bool) -> Self {
        Self { io, is_enabled, passthrough_bytes: PREFACE_BYTES, buffer: Vec::new(), scanned_bytes: 0 }
    }
}

impl<I: AsyncRead + Unpin> AsyncRead for AuthorityRepair<I> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, output: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.is_enabled {
            return Pin::new(&mut this.io).poll_read(cx, output);
        }
        let start = output.filled().len();
        while this.scanned_bytes == 0 {
            ready!(Pin::new(&mut this.io).poll_read(cx, output))?;
            let received = &mut output.filled_mut()[start..];
            if received.is_empty() {
                return Poll::Ready(Ok(()));
            }
            if this.buffer.is_empty()
                && let length @ 1.. = scan_frames(received, &mut this.passthrough_bytes)
            {
                this.buffer.extend_from_slice(&received[length..]);
                output.set_filled(start + length);
                return Poll::Ready(Ok(()));
            }
            this.buffer.extend_from_slice(received);
            output.set_filled(start);
            this.scanned_bytes = scan_frames(&mut this.buffer, &mut this.passthrough_bytes);
        }
        let length = this.scanned_bytes.min(output.remaining());
        output.put_slice(&this.buffer[..length]);
        this.buffer = this.buffer.split_off(length);
        this.scanned_bytes -= length;
        Poll::Ready(Ok(()))
    }
}

impl<I: AsyncWrite + Unpin> AsyncWrite for AuthorityRepair<I> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        slices: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

/// Repairs each complete HEADERS frame in `input`. Returns the length of the prefix that can be passed to h2.
fn scan_frames(input: &mut [u8], passthrough_bytes: &mut usize) -> usize {
    let mut offset = 0;
    loop {
        let skipped_bytes = (*passthrough_bytes).min(input.len() - offset);
        offset += skipped_bytes;
        *passthrough_bytes -= skipped_bytes;
        let Some((&mut [high, middle, low, frame_type, flags, ..], rest)) =
            input[offset..].split_first_chunk_mut::<FRAME_HEADER_BYTES>()
        else {
            return offset;
        };
        let length = u32::from_be_bytes([0, high, middle, low]) as usize;
        if frame_type == HEADERS_FRAME && length <= MAX_FRAME_BYTES {
            let Some(payload) = rest.get_mut(..length) else { return offset };
            if let Some((range, is_huffman)) = find_literal_authority(payload, flags) {
                repair_authority(&mut payload[range], is_huffman);
            }
        }
        *passthrough_bytes = FRAME_HEADER_BYTES + length;
    }
}

/// Returns the range of the `:authority` value in a HEADERS payload, and whether it is Huffman-coded. A value that
/// refers to the dynamic table needs no repair, because it was repaired when it was inserted.
fn find_literal_authority(payload: &[u8], flags: u8) -> Option<(Range<usize>, bool)> {
    let mut offset = usize::from(flags & PADDED_FLAG != 0) + 5 * usize::from(flags & PRIORITY_FLAG != 0);
    loop {
        let (prefix_mask, is_literal) = match payload.get(offset)? {
            0x80.. => (0x7f, false),
            0x40..0x80 => (0x3f, true),
            0x20..0x40 => (0x1f, false),
            ..0x20 => (0x0f, true),
        };
        let name_index = read_integer(payload, &mut offset, prefix_mask)?;
        if !is_literal {
            continue;
        }
        // Pseudo-headers come first. Their names are entries 1 to 7 of the static table, and `:authority` is 1.
        if !(1..=7).contains(&name_index) {
            return None;
        }
        let is_huffman = payload.get(offset)? & 0x80 != 0;
        let length = read_integer(payload, &mut offset, 0x7f)?;
        offset += length;
        if name_index == 1 {
            return (offset <= payload.len()).then_some((offset - length..offset, is_huffman));
        }
    }
}

/// Reads an HPACK integer of at most four bytes, and advances `offset` past it.
fn read_integer(payload: &[u8], offset: &mut usize, prefix_mask: u8) -> Option<usize> {
    let mut read_byte = || payload.get(*offset).copied().inspect(|_| *offset += 1);
    let mut value = usize::from(read_byte()? & prefix_mask);
    if value < usize::from(prefix_mask) {
        return Some(value);
    }
    for shift in [0, 7, 14] {
        let byte = read_byte()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(value);
        }
    }
    None
}

#[cold]
fn repair_authority(value: &mut [u8], is_huffman: bool) {
    static LOG_GATE: LazyLock<LogGate> = LazyLock::new(LogGate::default);
    let is_valid = |value: &mut [u8]| match is_huffman {
        true => decode_huffman(value, |_| false).is_some_and(|text| Authority::try_from(text).is_ok()),
        false => Authority::try_from(&*value).is_ok(),
    };
    if is_valid(value) {
        return;
    }
    let needs_replacement = |symbol: u8| !symbol.is_ascii_alphanumeric() && !b"-._".contains(&symbol);
    match is_huffman {
        true => drop(decode_huffman(value, needs_replacement)),
        false => {
            value.iter_mut().filter(|symbol| needs_replacement(**symbol)).for_each(|symbol| *symbol = b'-')
        }
    }
    if !is_valid(value)
        && let Some(repeats) = LOG_GATE.pass()
    {
        tracing::error!(
            repeats,
            "reset a call whose :authority is not a valid host name; in Envoy, set grpc_service.envoy_grpc.authority"
        );
    }
}

/// Returns the text of `encoded`, or `None` if it has a code of over 15 bits. Overwrites the code of each symbol
/// for which `needs_replacement` is true, if a valid symbol has a code of the same length.
fn decode_huffman(encoded: &mut [u8], needs_replacement: impl Fn(u8) -> bool) -> Option<Vec<u8>> {
    let (mut text, mut position, total_bits) = (Vec::new(), 0, encoded.len() * 8);
    'symbols: loop {
        let (mut first_code, mut previous_length) = (0, 0);
        for (length, symbols, replacement) in HUFFMAN_CODES {
            let bits = position..position + length;
            // The remaining bits are padding, which h2 validates.
            if bits.end > total_bits {
                return Some(text);
            }
            first_code <<= length - previous_length;
            let code = bits
                .clone()
                .fold(0, |code, bit| code * 2 + usize::from((encoded[bit / 8] >> (7 - bit % 8)) & 1));
            if let Some(&symbol) = symbols.get(code - first_code) {
                if needs_replacement(symbol)
                    && let Some(index) = symbols.iter().position(|other| Some(*other) == replacement)
                {
                    let changed_bits = code ^ (first_code + index);
                    for (shift, bit) in bits.rev().enumerate() {
                        encoded[bit / 8] ^= (((changed_bits >> shift) & 1) as u8) << (7 - bit % 8);
                    }
                }
                text.push(symbol);
                position += length;
                continue 'symbols;
            }
            (first_code, previous_length) = (first_code + symbols.len(), length);
        }
        return None;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;

    use super::*;

    /// `www.example.com`, from RFC 7541, appendix C.4.1.
    const VALID_HUFFMAN: &[u8] = b"\xf1\xe3\xc2\xe5\xf2\x3a\x6b\xa0\xab\x90\xf4\xff";

    fn build_frame(frame_type: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[frame_type, flags, 0, 0, 0, 1], payload].concat()
    }

    /// A connection's input, with `plain` and `huffman` as authorities. The DATA frame resembles a header block.
    fn build_input(plain: &[u8; 3], huffman: &[u8; 3]) -> Vec<u8> {
        [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            build_frame(HEADERS_FRAME, 0, &[b"\x3f\xe1\x1f\x83\x04\x02/|\x41\x03", &plain[..]].concat()),
            build_frame(0, 0, b"\x41\x03a|b"),
            build_frame(
                HEADERS_FRAME,
                PADDED_FLAG | PRIORITY_FLAG,
                &[b"\x01\0\0\0\0\0\x01\x83", &huffman[..], b"\0"].concat(),
            ),
            build_frame(HEADERS_FRAME, 0, &[b"\x41\x8c", VALID_HUFFMAN].concat()),
            build_frame(HEADERS_FRAME, 0, b"\x41\x08[::1]:80"),
        ]
        .concat()
    }

    fn read_repaired(io: impl AsyncRead + Unpin, is_enabled: bool) -> Vec<u8> {
        let mut output = Vec::new();
        AuthorityRepair::new(io, is_enabled).read_to_end(&mut output).now_or_never().unwrap().unwrap();
        output
    }

    #[test]
    fn repairs_only_invalid_authorities_wherever_the_input_is_split() {
        // The Huffman values are `a|a` and `a+a`.
        let (input, expected) = (build_input(b"a|b", b"\x1f\xfc\x1f"), build_input(b"a-b", b"\x1f\xfb\x1f"));
        for first in 0..input.len() {
            for second in first..input.len() {
                let io = input[..first].chain(&input[first..second]).chain(&input[second..]);
                assert_eq!(read_repaired(io, true), expected, "split at {first} and {second}");
            }
        }
        assert_eq!(read_repaired(&input[..], false), input);
        assert_eq!(decode_huffman(&mut VALID_HUFFMAN.to_vec(), |_| false).unwrap(), b"www.example.com");
    }

    #[test]
    fn withholds_at_most_one_frame_of_arbitrary_input() {
        tidegate_testbed::fuzz(&[build_input(b"a|b", b"\x1f\xfc\x1f")], |input| {
            let withheld_bytes = input.len() - read_repaired(input, true).len();
            assert!(withheld_bytes < FRAME_HEADER_BYTES + MAX_FRAME_BYTES);
        });
    }
}
