//! A bounded buffer between the workers and the thread that writes a log.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tidegate::LogSink;
use tracing::{info, warn};

use super::output::{Destination, Output};
use crate::runtime::LogGate;

/// The writer may hold as much again.
const MOST_BYTES: usize = 8 << 20;
/// Lines gather for this long, so that a busy worker seldom has to wake the writer.
const PAUSE: Duration = Duration::from_millis(5);
/// How long a shutdown waits for a reader that may never read.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(3);

/// Of lines, since the node started.
#[derive(Debug, Default)]
pub(super) struct Counts {
    waiting: AtomicU64,
    pub(super) written: AtomicU64,
    pub(super) dropped: AtomicU64,
}

impl Counts {
    /// Blocks until the lines so far are written, or it is time to give up. Returns how many are left.
    pub(super) fn flush(&self) -> u64 {
        let deadline = Instant::now() + FLUSH_TIMEOUT;
        while self.waiting.load(Relaxed) > 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.waiting.load(Relaxed)
    }
}

/// When it is dropped, its thread writes what is left and ends.
#[derive(Debug)]
pub(super) struct Queue(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    buffer: Mutex<Buffer>,
    has_work: Condvar,
    counts: Arc<Counts>,
}

#[derive(Debug, Default)]
struct Buffer {
    lines: Vec<u8>,
    /// A message of several lines counts as one.
    count: u64,
    has_overflowed: bool,
    is_closed: bool,
    is_reopen_requested: bool,
}

impl Queue {
    pub(super) fn start(
        name: &'static str,
        destination: &Destination,
        counts: &Arc<Counts>,
    ) -> io::Result<Self> {
        let output = Output::new(destination.clone())?;
        let shared = Arc::new(Shared { counts: Arc::clone(counts), ..Shared::default() });
        let queue = Self(Arc::clone(&shared));
        std::thread::Builder::new()
            .name(name.replace(' ', "-"))
            .spawn(move || shared.write_to(name, output))?;
        Ok(queue)
    }

    pub(super) fn request_reopen(&self) {
        self.0.buffer.lock().is_reopen_requested = true;
        self.0.has_work.notify_one();
    }
}

impl LogSink for Queue {
    fn write(&self, line: &[u8]) {
        let Shared { buffer, has_work, counts } = &*self.0;
        let mut buffer = buffer.lock();
        if buffer.lines.len() + line.len() > MOST_BYTES {
            buffer.has_overflowed = true;
            counts.dropped.fetch_add(1, Relaxed);
            return;
        }
        buffer.lines.extend_from_slice(line);
        buffer.count += 1;
        counts.waiting.fetch_add(1, Relaxed);
        drop(buffer);
        has_work.notify_one();
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.buffer.lock().is_closed = true;
        self.0.has_work.notify_one();
    }
}

impl Shared {
    fn write_to(&self, name: &str, mut output: Output) {
        let (mut batch, complaints) = (Vec::new(), LogGate::default());
        let count = |lines: &[u8]| lines.iter().filter(|byte| **byte == b'\n').count() as u64;
        loop {
            let mut buffer = self.buffer.lock();
            self.has_work.wait_while(&mut buffer, |buffer| {
                buffer.lines.is_empty() && !buffer.is_closed && !buffer.is_reopen_requested
            });
            if std::mem::take(&mut buffer.is_reopen_requested) {
                drop(buffer);
                match output.reopen() {
                    Ok(()) => info!("reopened the {name}"),
                    Err(error) => warn!("cannot reopen the {name}: {error}"),
                }
                continue;
            }
            if buffer.lines.is_empty() {
                return;
            }
            std::mem::swap(&mut batch, &mut buffer.lines);
            let all = std::mem::take(&mut buffer.count);
            let has_overflowed = std::mem::take(&mut buffer.has_overflowed);
            drop(buffer);

            let mut rest = &batch[..];
            let fault = output.write(&mut rest).err().map(|error| error.to_string());
            let lost = count(rest).min(all);
            self.counts.written.fetch_add(all - lost, Relaxed);
            let dropped = self.counts.dropped.fetch_add(lost, Relaxed) + lost;
            if let Some(fault) = fault.or(has_overflowed.then(|| "it is not read fast enough".to_owned()))
                && complaints.pass().is_some()
            {
                warn!("the {name} has dropped {dropped} lines: {fault}");
            }
            self.counts.waiting.fetch_sub(all, Relaxed);
            batch.clear();
            std::thread::sleep(PAUSE);
        }
    }
}
