//! Estimates how much of what a connection has read is still buffered inside hyper and h2, which do not report it.

use std::cell::Cell;

use super::isolation::buffers;

/// What one HTTP/2 stream may send ahead of its reader.
pub(super) const STREAM_WINDOW_BYTES: u32 = 512 * 1024;

#[derive(Debug, Default)]
pub(super) struct InputBuffer {
    /// Bytes read from the socket since the buffers were last known to be empty, less those that bodies delivered.
    byte_count: Cell<usize>,
    /// The request bodies that are not waiting for data, and so may have some buffered.
    unread_body_count: Cell<usize>,
}

impl InputBuffer {
    pub(super) fn byte_count(&self) -> usize {
        self.byte_count.get()
    }

    /// The bytes that belong to no request, such as those of an incomplete head.
    pub(super) fn unattributed_bytes(&self) -> usize {
        if self.unread_body_count.get() == 0 { self.byte_count() } else { 0 }
    }

    /// An equal share for each unread body.
    pub(super) fn bytes_per_unread_body(&self) -> usize {
        self.byte_count().checked_div(self.unread_body_count.get()).unwrap_or(0)
    }

    #[inline]
    pub(super) fn record_read(&self, byte_count: usize) {
        // Heads and control frames are never delivered, so on a connection that is never drained they would add up.
        let max_bytes = self.unread_body_count.get().max(4) * STREAM_WINDOW_BYTES as usize;
        self.set_byte_count((self.byte_count() + byte_count).min(max_bytes));
    }

    #[inline]
    pub(super) fn record_delivered(&self, byte_count: usize) {
        self.set_byte_count(self.byte_count().saturating_sub(byte_count));
    }

    #[inline]
    pub(super) fn add_unread_body(&self) {
        self.unread_body_count.update(|count| count + 1);
    }

    #[inline]
    pub(super) fn remove_unread_body(&self) {
        self.unread_body_count.update(|count| count - 1);
        self.set_byte_count(
            self.byte_count().min(self.unread_body_count.get() * STREAM_WINDOW_BYTES as usize),
        );
    }

    /// Call this from a request's task: by then, every complete head that was read has become a request.
    #[inline]
    pub(super) fn clear_if_drained(&self) {
        if self.unread_body_count.get() == 0 {
            self.set_byte_count(0);
        }
    }

    #[inline]
    fn set_byte_count(&self, byte_count: usize) {
        buffers::replace_bytes(self.byte_count.replace(byte_count), byte_count);
    }
}

impl Drop for InputBuffer {
    fn drop(&mut self) {
        self.set_byte_count(0);
    }
}
