//! One client's connection: who it is, what it is doing, and how long it may go on doing that.

use std::cell::{Cell, RefCell};
use std::future::{pending, poll_fn};
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use hyper::upgrade::Upgraded;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use super::clock::Tick;
use super::input::InputBuffer;
use super::isolation::buffers;
use super::workers::is_draining;
use super::{ClientLimits, DescriptorGuard, Stream, poll_read_within_budget};

/// In a drain, a client that has just connected or been answered may have a request on its way.
const DRAIN_GRACE: Duration = Duration::from_millis(500);
/// h2 decodes all that a socket has, which can be megabytes of headers, so other connections get a turn this often.
const HTTP2_YIELD_BYTES: usize = 64 * 1024;

/// Where a connection's bytes go after a 101 response.
#[derive(Debug)]
pub(crate) struct Tunnel {
    pub(crate) far_end: Upgraded,
    pub(crate) idle_timeout: Duration,
    /// Slots and the like, which are given back when the tunnel closes.
    pub(crate) held: Box<dyn std::fmt::Debug>,
}

impl Tunnel {
    pub(crate) fn holding(self, also: impl std::fmt::Debug + 'static) -> Self {
        Self { held: Box::new((self.held, also)), ..self }
    }
}

#[derive(Debug)]
pub(crate) struct ClientConnection {
    /// The other end of the socket, or the source that its PROXY protocol header named.
    pub(crate) peer: IpAddr,
    pub(crate) is_tls: bool,
    pub(crate) limits: ClientLimits,
    stream: RefCell<Stream>,
    /// Bytes that were read and handed back, to be read again.
    unread: RefCell<Bytes>,
    pub(super) tunnel: RefCell<Option<Box<Tunnel>>>,
    pub(super) activity: Activity,
    pub(super) is_http2: Cell<bool>,
    pub(super) is_from_trusted_proxy: bool,
    /// The client that the connection is accounted to. For a trusted proxy, that of the latest HTTP/1 request.
    pub(super) client_address: Cell<Option<IpAddr>>,
    pub(super) registry_key: Cell<(usize, u64)>,
    pub(super) input: InputBuffer,
    /// The sum of its requests' buffered bytes.
    pub(super) request_bytes: Cell<usize>,
}

/// Written in passing by the I/O and the bodies, and read only to work out the next deadline.
#[derive(Debug, Default)]
pub(super) struct Activity {
    /// The requests and bodies in progress.
    busy: Cell<u32>,
    pub(super) has_made_request: Cell<bool>,
    idle_since: Cell<Tick>,
    /// When the first byte came of a request whose head is not yet complete.
    head_since: Cell<Option<Tick>>,
    write_blocked_since: Cell<Option<Tick>>,
    pub(super) last_transfer: Cell<Tick>,
    /// The response bodies that are waiting for the client to take more, and when any last moved.
    pub(super) bodies_waiting: Cell<u32>,
    pub(super) body_moved: Cell<Tick>,
    /// A request's body is wanted, and has yet to come.
    pub(super) awaits_upload: Cell<bool>,
    /// Up to when the client has kept up a pace of a byte each millisecond.
    kept_pace_until: Cell<Tick>,
    /// The client may still be sending a body that nobody wants.
    pub(super) body_abandoned: Cell<bool>,
    /// All that the client sent has been read, and it has closed its side.
    pub(super) has_ended: Cell<bool>,
    resets_on_close: Cell<bool>,
}

impl Activity {
    /// Since when there has been no request in progress and nothing left to write.
    pub(super) fn idle_since(&self) -> Option<Tick> {
        (self.busy.get() == 0 && self.write_blocked_since.get().is_none()).then(|| self.idle_since.get())
    }

    /// The same for HTTP/1, where a byte read is the start of a request.
    pub(super) fn silent_since(&self) -> Option<Tick> {
        self.idle_since().filter(|_| self.head_since.get().is_none())
    }

    /// If a message in progress is waiting for the client, since when that has been too slow.
    pub(super) fn behind_since(&self) -> Option<Tick> {
        let awaits_reader = self.write_blocked_since.get().is_some() || self.bodies_waiting.get() > 0;
        (awaits_reader || self.awaits_upload.get()).then(|| self.kept_pace_until.get())
    }

    fn note_transfer(&self, bytes: usize) {
        self.last_transfer.set(Tick::now());
        self.kept_pace_until.update(|until| until.catch_up(bytes));
    }
}

impl ClientConnection {
    /// `client_address` is `None` for a trusted proxy.
    pub(super) fn new(
        stream: Stream,
        peer: IpAddr,
        client_address: Option<IpAddr>,
        limits: ClientLimits,
    ) -> Rc<Self> {
        Rc::new(Self {
            peer,
            is_tls: matches!(stream, Stream::Tls(_)),
            limits,
            stream: RefCell::new(stream),
            unread: RefCell::default(),
            tunnel: RefCell::default(),
            activity: Activity { idle_since: Cell::new(Tick::now()), ..Activity::default() },
            is_http2: Cell::new(false),
            is_from_trusted_proxy: client_address.is_none(),
            client_address: Cell::new(client_address),
            registry_key: Cell::default(),
            input: InputBuffer::default(),
            request_bytes: Cell::new(0),
        })
    }

    /// `None` unless the connection currently serves one known client.
    pub(super) fn get_client_address(&self) -> Option<IpAddr> {
        self.client_address
            .get()
            .filter(|_| !self.is_from_trusted_proxy || self.activity.idle_since().is_none())
    }

    pub(super) fn carries_several_clients(&self) -> bool {
        self.is_from_trusted_proxy && self.is_http2.get()
    }

    /// Joins this connection to `tunnel` once the handler's 101 response has been sent.
    pub(crate) fn upgrade(&self, tunnel: Tunnel) {
        self.tunnel.replace(Some(Box::new(tunnel)));
    }

    /// Changes the tunnel that the response will open, or with `None` calls it off.
    pub(crate) fn change_tunnel(&self, change: impl FnOnce(Tunnel) -> Option<Tunnel>) {
        self.tunnel.replace(self.tunnel.take().and_then(|tunnel| change(*tunnel)).map(Box::new));
    }

    /// Completes when the client closes its side, even if what it sent before that is still unread.
    /// Poll it only in the connection's own task, whose place as the socket's reader it shares.
    pub(crate) async fn hung_up(&self) {
        let next = poll_fn(|cx| self.stream.borrow().tcp().poll_peek(cx, &mut ReadBuf::new(&mut [0]))).await;
        if !matches!(next, Ok(1..)) {
            return;
        }
        // A second descriptor has its own readiness, which can be cleared without hiding bytes from the reader.
        let duplicate = self.stream.borrow().tcp().as_fd().try_clone_to_owned();
        if let Ok(watched) = duplicate.and_then(|fd| TcpStream::from_std(fd.into())) {
            let _descriptor = DescriptorGuard::new();
            while let Ok(event) = watched.ready(Interest::READABLE).await {
                if event.is_read_closed() {
                    return;
                }
                watched.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
            }
        }
        pending().await
    }

    /// Whether it has closed its side while it only awaits a response. If not, its next move wakes the task.
    pub(super) fn has_left(&self, cx: &mut Context) -> bool {
        let stream = self.stream.borrow();
        let readiness = || stream.tcp().ready(Interest::READABLE).now_or_never();
        self.activity.busy.get() == 1
            && stream.tcp().poll_read_ready(cx).is_ready()
            && matches!(readiness(), Some(Ok(ready)) if ready.is_read_closed())
    }

    /// Has the kernel end the connection with a reset, even if the process is killed.
    pub(super) fn reset_on_close(&self, resets: bool) {
        if self.activity.resets_on_close.replace(resets) != resets {
            SockRef::from(self.stream.borrow().tcp()).set_linger(resets.then_some(Duration::ZERO)).ok();
        }
    }

    pub(super) fn read_again(&self, bytes: &[u8]) {
        self.unread.replace_with(|later| [bytes, later].concat().into());
    }

    pub(super) fn poll_readable(&self, cx: &mut Context) -> Poll<()> {
        if self.unread.borrow().is_empty() {
            self.stream.borrow().tcp().poll_read_ready(cx).map(drop)
        } else {
            Poll::Ready(())
        }
    }

    /// When a client that is not taking what it is sent has had long enough.
    pub(super) fn write_deadline(&self) -> Tick {
        self.activity
            .write_blocked_since
            .get()
            .map_or(Tick::NEVER, |since| since.after(self.limits.stall_timeout))
    }

    /// When a connection that has been idle `since` then is closed.
    pub(super) fn idle_deadline(&self, since: Tick) -> Tick {
        let ClientLimits { idle_timeout, header_timeout, .. } = self.limits;
        let timeout = if self.activity.has_made_request.get() { idle_timeout } else { header_timeout };
        since.after(if is_draining() { timeout.min(DRAIN_GRACE) } else { timeout })
    }

    /// When an HTTP/1 request's head must be complete, however steadily it trickles in.
    pub(super) fn head_deadline(&self) -> Tick {
        self.activity.head_since.get().map_or(Tick::NEVER, |since| since.after(self.limits.header_timeout))
    }

    fn note_write<T>(&self, outcome: Poll<T>) -> Poll<T> {
        let Activity { write_blocked_since, last_transfer, idle_since, .. } = &self.activity;
        if outcome.is_pending() {
            write_blocked_since.set(write_blocked_since.get().or(Some(Tick::now())));
        } else if write_blocked_since.take().is_some() {
            // The end of a response can take long to leave, and that is not idleness.
            idle_since.set(Tick::now());
            last_transfer.set(Tick::now());
        }
        outcome
    }
}

/// Keeps a connection from counting as idle.
#[derive(Debug)]
pub(super) struct Busy(pub(super) Rc<ClientConnection>);

impl Busy {
    pub(super) fn new(client: &Rc<ClientConnection>) -> Self {
        let activity = &client.activity;
        activity.busy.update(|busy| busy + 1);
        activity.has_made_request.set(true);
        activity.head_since.set(None);
        activity.kept_pace_until.set(Tick::now());
        Self(Rc::clone(client))
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.activity.busy.update(|busy| busy - 1);
        self.0.activity.idle_since.set(Tick::now());
    }
}

/// A client's bytes.
#[derive(Debug)]
pub(super) struct ClientIo {
    client: Rc<ClientConnection>,
    ignores_shutdown: bool,
    /// Whether what is read is passed on or discarded at once, and never buffered.
    is_unbuffered: bool,
    bytes_since_yield: usize,
}

impl ClientIo {
    pub(super) fn new(client: &Rc<ClientConnection>) -> Self {
        Self {
            client: Rc::clone(client),
            ignores_shutdown: false,
            is_unbuffered: false,
            bytes_since_yield: 0,
        }
    }

    pub(super) fn unbuffered(client: &Rc<ClientConnection>) -> Self {
        Self { is_unbuffered: true, ..Self::new(client) }
    }

    /// For a user after whom the connection goes on.
    pub(super) fn lent(client: &Rc<ClientConnection>) -> Self {
        Self { ignores_shutdown: true, ..Self::new(client) }
    }
}

impl AsyncRead for ClientIo {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if this.bytes_since_yield >= HTTP2_YIELD_BYTES {
            this.bytes_since_yield = 0;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let ClientConnection { unread, stream, activity, input, request_bytes, .. } = &*this.client;
        let mut unread = unread.borrow_mut();
        let room = buf.remaining();
        if unread.is_empty() {
            ready!(buffers::poll_budget(
                cx,
                input.byte_count() + request_bytes.get(),
                this.client.client_address.get()
            ));
            ready!(poll_read_within_budget(&mut *stream.borrow_mut(), cx, buf))?;
            if !this.is_unbuffered {
                input.record_read(room - buf.remaining());
            }
            activity.has_ended.set(room > 0 && buf.remaining() == room);
        } else {
            let length = unread.len().min(buf.remaining());
            buf.put_slice(&unread[..length]);
            unread.advance(length);
        }
        if this.client.is_http2.get() {
            this.bytes_since_yield += room - buf.remaining();
        }
        activity.note_transfer(room - buf.remaining());
        if activity.busy.get() == 0 && activity.head_since.get().is_none() {
            activity.head_since.set(Some(Tick::now()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientIo {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let client = &self.client;
        let written = ready!(
            client.note_write(Pin::new(&mut *client.stream.borrow_mut()).poll_write_vectored(cx, bufs))
        );
        client.activity.note_transfer(*written.as_ref().unwrap_or(&0));
        Poll::Ready(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        self.client.note_write(Pin::new(&mut *self.client.stream.borrow_mut()).poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.ignores_shutdown {
            return Poll::Ready(Ok(()));
        }
        Pin::new(&mut *self.client.stream.borrow_mut()).poll_shutdown(cx)
    }
}
