//! The data of server-sent events, as it streams past.

/// What a stream of events is made of, to a reader of their data.
pub(super) enum Piece<'a> {
    Data(&'a [u8]),
    EndOfEvent,
}

const DATA: &[u8] = b"data:";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq)]
enum Line {
    /// This many bytes of [`DATA`] have been read.
    Starting(usize),
    Data,
    Other,
}

#[derive(Debug)]
pub(super) struct Events {
    line: Line,
    is_after_return: bool,
}

impl Events {
    pub(super) fn new() -> Self {
        Self { line: Line::Starting(0), is_after_return: false }
    }

    pub(super) fn feed(&mut self, mut bytes: &[u8], mut each: impl FnMut(Piece)) {
        while let Some(&first) = bytes.first() {
            let is_after_return = std::mem::replace(&mut self.is_after_return, first == b'\r');
            let mut length = 1;
            match (first, self.line) {
                (b'\n', _) if is_after_return => {}
                (b'\n' | b'\r', Line::Starting(0)) => each(Piece::EndOfEvent),
                (b'\n' | b'\r', line) => {
                    if line == Line::Data {
                        each(Piece::Data(b"\n"));
                    }
                    self.line = Line::Starting(0);
                }
                (_, Line::Starting(0)) if BYTE_ORDER_MARK.contains(&first) => {}
                (_, Line::Starting(read)) if first != DATA[read] => self.line = Line::Other,
                (b':', Line::Starting(_)) => self.line = Line::Data,
                (_, Line::Starting(read)) => self.line = Line::Starting(read + 1),
                (_, line) => {
                    length = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
                    if line == Line::Data {
                        each(Piece::Data(&bytes[..length]));
                    }
                }
            }
            bytes = &bytes[length..];
        }
    }
}
