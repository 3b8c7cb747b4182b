//! A stored body, and sending it. Once it leaves the cache, the clients that are still reading it pay for its memory.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::watch;
use tokio::task::{JoinHandle, spawn_local};

use super::budget::Share;
use crate::runtime::{BoxError, BufferLease, Client, MAX_QUEUED_BYTES};

/// A body up to this size is sent as one chunk, which its connection accounts for until it is written.
const MAX_SINGLE_CHUNK_BYTES: usize = 64 * 1024;
const CHUNK_BYTES: usize = 16 * 1024;
/// How often a reader's part of an evicted body is recalculated, since it grows as the other readers finish.
const ACCOUNTING_INTERVAL: Duration = Duration::from_millis(500);

/// Closes when a body leaves the cache. Its reference count is the number of readers.
type EvictionSignal = Arc<watch::Receiver<()>>;

/// A body's bytes and its share of the cache. Successive entries share it when a response is revalidated.
#[derive(Debug)]
pub(super) struct StoredBody {
    bytes: Bytes,
    eviction: Option<(watch::Sender<()>, EvictionSignal)>,
    _share: Share,
}

impl StoredBody {
    pub(super) fn new(bytes: Bytes, share: Share) -> Arc<Self> {
        let eviction = (bytes.len() > MAX_SINGLE_CHUNK_BYTES).then(|| {
            let (sender, receiver) = watch::channel(());
            (sender, Arc::new(receiver))
        });
        Arc::new(Self { bytes, eviction, _share: share })
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn read_from(&self, offset: usize) -> CachedBody {
        let large = self.eviction.as_ref().map(|(_, signal)| {
            Box::new(LargeBody {
                total_bytes: self.len(),
                signal: Some(Arc::clone(signal)),
                accounting: None,
            })
        });
        CachedBody { unsent: self.bytes.slice(offset..), large }
    }
}

/// One client's view of a [`StoredBody`], which does not keep that in the cache.
#[derive(Debug, Default)]
pub(crate) struct CachedBody {
    unsent: Bytes,
    large: Option<Box<LargeBody>>,
}

#[derive(Debug)]
struct LargeBody {
    total_bytes: usize,
    /// Moves to the `accounting` task.
    signal: Option<EvictionSignal>,
    accounting: Option<JoinHandle<()>>,
}

impl Drop for LargeBody {
    fn drop(&mut self) {
        self.accounting.iter().for_each(JoinHandle::abort);
    }
}

impl CachedBody {
    /// A reader that has stalled is not polled, so a task waits for the eviction.
    pub(crate) fn account_to(&mut self, client: &Client) {
        let Some(large) = &mut self.large else { return };
        let Some(signal) = large.signal.take() else { return };
        let (total_bytes, mut lease) = (large.total_bytes, BufferLease::new(client));
        large.accounting = Some(spawn_local(async move {
            watch::Receiver::clone(&signal).changed().await.ok();
            loop {
                lease.set(total_bytes / Arc::strong_count(&signal));
                tokio::time::sleep(ACCOUNTING_INTERVAL).await;
            }
        }));
    }

    pub(super) fn take_chunk(&mut self) -> Bytes {
        if self.large.is_none() {
            return std::mem::take(&mut self.unsent);
        }
        let chunk = self.unsent.split_to(CHUNK_BYTES.min(self.unsent.len()));
        // The last chunks can stay queued after this reader is dropped, and a slice would keep the whole body allocated.
        let chunk = if self.unsent.len() < MAX_QUEUED_BYTES { Bytes::copy_from_slice(&chunk) } else { chunk };
        if self.unsent.is_empty() {
            *self = Self::default();
        }
        chunk
    }
}

impl Body for CachedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        Poll::Ready((!self.unsent.is_empty()).then(|| Ok(Frame::data(self.take_chunk()))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.unsent.len() as u64)
    }
}
