//! One request in progress: the client that it is accounted to, the resources that it holds, and its eviction.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use tokio::task::JoinHandle;

use super::client::ClientConnection;
use super::clock::Tick;
use super::isolation::{Resource, SlotClaim, buffers, registry};
use super::transfer::{ClientWait, TransferProgress};

/// An HTTP/2 stream's task and state. An HTTP/1 request's are bounded by `max_connections`, and are not counted.
const STREAM_OVERHEAD_BYTES: usize = 4 * 1024;
/// The same for the buffers and the task of an upstream connection that the stream has to itself.
const UPSTREAM_CONNECTION_BYTES: usize = 28 * 1024;
/// How long an evicted request may take to release its buffers before its connection is closed to free them.
const RELEASE_TIMEOUT: Duration = Duration::from_millis(200);

/// The client of one request. It dereferences to the connection that the request came on.
#[derive(Clone, Debug)]
pub(crate) struct Client(Rc<RequestState>);

impl Client {
    #[inline]
    pub(super) fn new(
        connection: &Rc<ClientConnection>,
        client_address: Option<IpAddr>,
        head_bytes: usize,
    ) -> Self {
        let request = Rc::new_cyclic(|request| RequestState {
            connection: Rc::clone(connection),
            client_address,
            head_bytes,
            registry_index: registry::register_request(request),
            serial: registry::allocate_serial(),
            transfer: TransferProgress::default(),
            pool_slot: Cell::new(None),
            has_upstream_connection: Cell::new(false),
            upstream_window_bytes: Cell::new(0),
            buffered_bytes: Cell::new(0),
            has_unread_body: Cell::new(false),
            has_response: Cell::new(false),
            queued_response_bytes: Cell::new(0),
            response_moved_at: Cell::new(Tick::NEVER),
            eviction: Cell::new(None),
            waker: RefCell::new(None),
            stream_task: Cell::new(None),
        });
        if connection.is_http2.get() {
            request.replace_buffered_bytes(0, STREAM_OVERHEAD_BYTES);
        }
        Self(request)
    }

    #[inline]
    pub(super) fn request(&self) -> &RequestState {
        &self.0
    }
}

impl Deref for Client {
    type Target = ClientConnection;

    #[inline]
    fn deref(&self) -> &ClientConnection {
        &self.0.connection
    }
}

pub(super) struct RequestState {
    pub(super) connection: Rc<ClientConnection>,
    /// `None` if a trusted proxy does not say who its client is.
    pub(super) client_address: Option<IpAddr>,
    pub(super) head_bytes: usize,
    pub(super) registry_index: usize,
    pub(super) serial: u64,
    pub(super) transfer: TransferProgress,
    /// With the time at which it was taken.
    pub(super) pool_slot: Cell<Option<(SlotClaim, Tick)>>,
    has_upstream_connection: Cell<bool>,
    pub(super) upstream_window_bytes: Cell<usize>,
    buffered_bytes: Cell<usize>,
    has_unread_body: Cell<bool>,
    has_response: Cell<bool>,
    /// The response's chunks that have been given to the connection and are not yet written.
    queued_response_bytes: Cell<usize>,
    response_moved_at: Cell<Tick>,
    eviction: Cell<Option<(Resource, Tick)>>,
    /// The task that waits for the handler's response or, after that, for queued chunks to be written.
    waker: RefCell<Option<Waker>>,
    pub(super) stream_task: Cell<Option<JoinHandle<()>>>,
}

impl RequestState {
    #[inline]
    pub(super) fn replace_buffered_bytes(&self, previous: usize, current: usize) {
        self.buffered_bytes.update(|total| total - previous + current);
        self.connection.request_bytes.update(|total| total - previous + current);
        buffers::replace_bytes(previous, current);
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes.get()
    }

    /// What evicting it would free, including its share of its connection's input buffer.
    pub(super) fn get_attributed_bytes(&self) -> usize {
        let input_share =
            if self.has_unread_body.get() { self.connection.input.bytes_per_unread_body() } else { 0 };
        self.buffered_bytes() + input_share
    }

    /// A body is unread unless it has ended or its reader is waiting for data.
    #[inline]
    pub(super) fn set_body_unread(&self, is_unread: bool) {
        match (self.has_unread_body.replace(is_unread), is_unread) {
            (false, true) => self.connection.input.add_unread_body(),
            (true, false) => self.connection.input.remove_unread_body(),
            _ => {}
        }
    }

    pub(super) fn has_upstream_connection(&self) -> bool {
        self.has_upstream_connection.get()
    }

    #[inline]
    pub(super) fn set_upstream_connection(&self, has_connection: bool) {
        // The connection's write buffer keeps the capacity that the head needed.
        let byte_count =
            self.head_bytes + if self.connection.is_http2.get() { UPSTREAM_CONNECTION_BYTES } else { 0 };
        let previous = self.has_upstream_connection.replace(has_connection);
        self.replace_buffered_bytes(
            usize::from(previous) * byte_count,
            usize::from(has_connection) * byte_count,
        );
    }

    pub(super) fn has_response(&self) -> bool {
        self.has_response.get()
    }

    #[inline]
    pub(super) fn start_response(&self) {
        self.has_response.set(true);
        self.waker.take();
    }

    #[inline]
    pub(super) fn add_queued_bytes(&self, byte_count: usize) {
        self.replace_buffered_bytes(0, byte_count);
        if self.queued_response_bytes.replace(self.queued_response_bytes.get() + byte_count) == 0 {
            self.transfer.set_waiting(ClientWait::Download, true);
            self.response_moved_at.set(Tick::now());
        }
    }

    #[inline]
    pub(super) fn record_written_bytes(&self, byte_count: usize) {
        self.transfer.record_bytes(byte_count);
        self.response_moved_at.set(Tick::now());
    }

    #[inline]
    pub(super) fn remove_queued_bytes(&self, byte_count: usize) {
        self.replace_buffered_bytes(byte_count, 0);
        self.queued_response_bytes.update(|total| total - byte_count);
        if self.queued_response_bytes.get() == 0 {
            self.transfer.set_waiting(ClientWait::Download, false);
            self.response_moved_at.set(Tick::NEVER);
        }
        self.wake_task();
    }

    pub(super) fn has_queued_bytes(&self) -> bool {
        self.queued_response_bytes.get() > 0
    }

    /// Ready while none or fewer than `max_bytes` of the response are queued.
    #[inline]
    pub(super) fn poll_queue_capacity(&self, cx: &Context, max_bytes: impl FnOnce() -> usize) -> Poll<()> {
        let queued_bytes = self.queued_response_bytes.get();
        if queued_bytes == 0 || queued_bytes < max_bytes() {
            return Poll::Ready(());
        }
        self.register_waker(cx);
        Poll::Pending
    }

    /// Ready once the request is evicted before its response, with the resource that it was evicted for.
    #[inline]
    pub(super) fn poll_eviction(&self, cx: &Context) -> Poll<Resource> {
        if let Some((resource, _)) = self.eviction.get() {
            return Poll::Ready(resource);
        }
        self.register_waker(cx);
        Poll::Pending
    }

    pub(super) fn is_evicted(&self) -> bool {
        self.eviction.get().is_some()
    }

    pub(super) fn is_being_released(&self) -> bool {
        self.eviction.get().is_some_and(|(_, since)| !since.after(RELEASE_TIMEOUT).has_passed())
    }

    /// Ends the request with an error response if it has none yet, and otherwise by resetting its stream or closing
    /// its connection. Returns the task that this aborts, if any.
    pub(super) fn evict(&self, resource: Resource) -> Option<JoinHandle<()>> {
        let was_evicted = self.eviction.replace(Some((resource, Tick::now()))).is_some();
        if !was_evicted && !self.has_response() {
            self.wake_task();
            return None;
        }
        // A stream whose last chunk is queued has no task left to abort, so only its connection can release it.
        match self.stream_task.take() {
            Some(task) => Some(task).inspect(JoinHandle::abort),
            None => registry::abort_connection(self.connection.registry_key.get()),
        }
    }

    pub(super) fn reset_stream_if_timed_out(&self) {
        if self.response_moved_at.get().after(self.connection.limits.stall_timeout).has_passed() {
            self.stream_task.take().iter().for_each(JoinHandle::abort);
        }
    }

    #[inline]
    fn register_waker(&self, cx: &Context) {
        self.waker.borrow_mut().get_or_insert_with(|| cx.waker().clone()).clone_from(cx.waker());
    }

    #[inline]
    fn wake_task(&self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for RequestState {
    fn drop(&mut self) {
        self.replace_buffered_bytes(self.buffered_bytes(), 0);
        registry::unregister_request(self.registry_index);
    }
}

impl std::fmt::Debug for RequestState {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("RequestState").field("serial", &self.serial).finish_non_exhaustive()
    }
}
