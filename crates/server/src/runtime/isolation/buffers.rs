//! The node-wide budget of bytes buffered for clients, `clients.max_buffered_bytes`.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, ReadBuf};

use super::with_usage;
use crate::runtime::Client;
use crate::runtime::clock::Tick;

/// A worker updates the shared total once its own differs by this much, so that workers rarely share a write.
const PUBLISH_STEP_BYTES: usize = 256 * 1024;
/// A connection that buffers more than this stops reading while the budget is exceeded.
const PAUSE_THRESHOLD_BYTES: usize = 32 * 1024;
/// The size of a read under memory pressure. It is just under a power of two, at which hyper would double its buffer.
pub(in crate::runtime) const REDUCED_READ_BYTES: usize = 16 * 1024 - 1;
/// Memory pressure begins when this much of the budget is in use.
const PRESSURE_PERCENT: usize = 25;
/// For this long after a round of reclaiming, and up to this much of the budget, only its victims are paused.
const EXEMPTION_TIME: Duration = Duration::from_secs(1);
const MAX_EXEMPT_PERCENT: usize = 150;

thread_local! {
    static WORKER_BYTES: Cell<usize> = const { Cell::new(0) };
    static PUBLISHED_BYTES: Cell<usize> = const { Cell::new(0) };
    static RECENTLY_EVICTED: RefCell<Option<(EvictedClients, Tick)>> = const { RefCell::new(None) };
    static PAUSED_TASKS: RefCell<Vec<Waker>> = const { RefCell::new(Vec::new()) };
}

/// Counts bytes that are buffered for one request, until it is dropped.
///
/// It never fails: when the total exceeds the budget, the client that holds the most is evicted.
#[derive(Debug)]
pub(crate) struct BufferLease {
    client: Client,
    byte_count: usize,
}

impl BufferLease {
    pub(crate) fn new(client: &Client) -> Self {
        Self { client: client.clone(), byte_count: 0 }
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.byte_count
    }

    #[inline]
    pub(crate) fn set(&mut self, byte_count: usize) {
        if byte_count != self.byte_count {
            self.client.request().replace_buffered_bytes(self.byte_count, byte_count);
            self.byte_count = byte_count;
        }
    }

    pub(in crate::runtime) fn client(&self) -> &Client {
        &self.client
    }
}

impl Drop for BufferLease {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Replaces `previous` bytes of this worker's total with `current`.
#[inline]
pub(in crate::runtime) fn replace_bytes(previous: usize, current: usize) {
    let total = WORKER_BYTES.get() - previous + current;
    WORKER_BYTES.set(total);
    if total.abs_diff(PUBLISHED_BYTES.get()) >= PUBLISH_STEP_BYTES {
        publish_total();
    }
}

pub(super) fn publish_total() {
    with_usage(|usage| {
        // The difference wraps when the total has fallen, and so does the addition.
        let difference = WORKER_BYTES.get().wrapping_sub(PUBLISHED_BYTES.replace(WORKER_BYTES.get()));
        let total = usage.buffered_bytes.fetch_add(difference, Relaxed).wrapping_add(difference);
        if total > usage.max_buffered_bytes.load(Relaxed) {
            usage.buffer_budget_exceeded.notify_one();
        }
    });
}

fn is_above_budget_percent(percent: usize) -> bool {
    with_usage(|usage| {
        usage.buffered_bytes() > usage.max_buffered_bytes.load(Relaxed).div_ceil(100).saturating_mul(percent)
    }) == Some(true)
}

/// Whether transfers should use small buffers, so that the rest of the budget serves more of them.
pub(crate) fn is_under_pressure() -> bool {
    is_above_budget_percent(PRESSURE_PERCENT)
}

/// Pending while the budget is exceeded, for a holder of more than a small buffer. Reclaiming takes several turns of
/// each worker's event loop, in which the total would otherwise go on growing.
#[inline]
pub(in crate::runtime) fn poll_budget(cx: &Context, held_bytes: usize, client: Option<IpAddr>) -> Poll<()> {
    if held_bytes <= PAUSE_THRESHOLD_BYTES || !is_above_budget_percent(100) || is_exempt_from_pause(client) {
        return Poll::Ready(());
    }
    PAUSED_TASKS.with_borrow_mut(|tasks| tasks.push(cx.waker().clone()));
    // The reclaimer resumes the paused tasks after each round.
    with_usage(|usage| usage.buffer_budget_exceeded.notify_one());
    Poll::Pending
}

/// The largest client exceeds the budget again as soon as it is resumed, so pausing the others too would starve them.
fn is_exempt_from_pause(client: Option<IpAddr>) -> bool {
    let is_other_client = |(clients, expires_at): &(EvictedClients, Tick)| {
        !expires_at.has_passed() && client.is_none_or(|client| !clients.contains(&client))
    };
    RECENTLY_EVICTED.with_borrow(|evicted| evicted.as_ref().is_some_and(is_other_client))
        && !is_above_budget_percent(MAX_EXEMPT_PERCENT)
}

/// The clients that one round of reclaiming evicted.
pub(super) type EvictedClients = Arc<HashSet<IpAddr>>;

/// Ends a round of reclaiming.
pub(super) fn resume_paused_tasks(evicted: EvictedClients) {
    if !evicted.is_empty() {
        RECENTLY_EVICTED.set(Some((evicted, Tick::now().after(EXEMPTION_TIME))));
    }
    publish_total();
    PAUSED_TASKS.take().into_iter().for_each(Waker::wake);
}

/// Reads as `AsyncRead::poll_read` does, but only a little at a time under memory pressure.
#[inline]
pub(crate) fn poll_read_within_budget(
    stream: &mut (impl AsyncRead + Unpin),
    cx: &mut Context,
    buffer: &mut ReadBuf,
) -> Poll<io::Result<()>> {
    if buffer.remaining() > REDUCED_READ_BYTES && is_under_pressure() {
        Pin::new(&mut stream.take(REDUCED_READ_BYTES as u64)).poll_read(cx, buffer)
    } else {
        Pin::new(stream).poll_read(cx, buffer)
    }
}
