//! Standard error, which must not hold up a node when nobody reads it.

use std::io::{self, Write};
use std::sync::{Arc, OnceLock};

use tidegate::LogSink;

use super::output::Destination;
use super::queue::{Counts, Queue};

static QUEUE: OnceLock<(Queue, Arc<Counts>)> = OnceLock::new();

/// Takes whole lines. It writes them itself, until it is [detached](Self::detach).
#[derive(Debug)]
pub(crate) struct Diagnostics;

impl Diagnostics {
    /// From now on a thread of its own writes the lines, and those that it cannot keep up with are dropped.
    pub(crate) fn detach() -> io::Result<()> {
        let counts = Arc::default();
        QUEUE.set((Queue::start("log", &Destination::Stderr, &counts)?, counts)).ok();
        Ok(())
    }

    /// Waits a little for the lines so far to be written.
    pub(crate) fn finish() {
        if let Some((_, counts)) = QUEUE.get() {
            counts.flush();
        }
    }
}

impl Write for Diagnostics {
    fn write(&mut self, lines: &[u8]) -> io::Result<usize> {
        match QUEUE.get() {
            Some((queue, _)) => queue.write(lines),
            None => io::stderr().write_all(lines)?,
        }
        Ok(lines.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
