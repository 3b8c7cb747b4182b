//! Text in a buffer of fixed size.

use crate::mask;

#[derive(Clone, Copy, Debug)]
pub(super) struct Snippet<const SIZE: usize> {
    length: u16,
    is_cut: bool,
    bytes: [u8; SIZE],
}

impl<const SIZE: usize> Default for Snippet<SIZE> {
    fn default() -> Self {
        Self { length: 0, is_cut: false, bytes: [0; SIZE] }
    }
}

impl<const SIZE: usize> Snippet<SIZE> {
    pub(super) fn clear(&mut self) {
        (self.length, self.is_cut) = (0, false);
    }

    pub(super) fn set(&mut self, text: &[u8]) {
        self.clear();
        self.push(text);
    }

    pub(super) fn push(&mut self, text: &[u8]) {
        let room = &mut self.bytes[usize::from(self.length)..];
        let taken = text.len().min(room.len());
        room[..taken].copy_from_slice(&text[..taken]);
        self.length += taken as u16;
        self.is_cut |= taken < text.len();
    }

    pub(super) fn is_cut(&self) -> bool {
        self.is_cut
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..usize::from(self.length)]
    }

    /// A word that was cut goes, since the start of a key may not look like one.
    pub(super) fn text(&self) -> String {
        let text = String::from_utf8_lossy(self.bytes());
        if self.is_cut {
            format!("{}…", text.trim_end_matches(|c| !mask::is_separator(c)))
        } else {
            text.into()
        }
    }
}
