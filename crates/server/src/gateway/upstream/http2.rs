//! One worker's HTTP/2 connections to one address.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use http::Request;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::task::spawn_local;

use super::peer::Sent;
use crate::gateway::upload::Attempt;
use crate::runtime::clock::{Alarm, Tick};
use crate::runtime::{DescriptorGuard, LocalExecutor, Stream};

/// The most that is buffered for a client that reads slowly.
pub(super) const STREAM_WINDOW: u32 = 512 * 1024;
/// Streams belong to different clients, so none may be able to use up the window that they share.
const CONNECTION_WINDOW: u32 = 1 << 30;
const MAX_STREAMS: usize = (CONNECTION_WINDOW / STREAM_WINDOW) as usize / 2;
/// The most of one request body that is queued for a server that reads slowly.
const MAX_SEND_BUFFER_BYTES: usize = 256 * 1024;
const MAX_HEADER_BYTES: u32 = 256 * 1024;
/// A server that ends a connection after fewer requests than this is stopping, not counting.
const SMALLEST_ALLOWANCE: usize = 20;
/// A restart can look like an allowance too, so one is not believed for ever.
const ALLOWANCE_LIFETIME: Duration = Duration::from_secs(600);
const RETIRED_IDLE_TIMEOUT: Duration = Duration::from_secs(1);

/// hyper parks the request that takes the last stream, and if the connection ends cannot say whether it was sent.
fn usable_streams(allowed: usize) -> usize {
    allowed.saturating_sub(1).clamp(1, MAX_STREAMS)
}

#[derive(Debug)]
struct Http2 {
    sender: RefCell<SendRequest<Attempt>>,
    streams: Cell<usize>,
    max_streams: Cell<usize>,
    last_used: Cell<Tick>,
    /// How many it has been given in all.
    requests: Cell<usize>,
    is_retired: Cell<bool>,
}

/// A place for one request on a connection, kept until its response's body is done.
#[derive(Debug)]
pub(super) struct Http2Stream {
    connection: Rc<Http2>,
    requests_before: usize,
}

impl Http2Stream {
    fn new(connection: &Rc<Http2>) -> Self {
        connection.streams.update(|streams| streams + 1);
        let requests_before = connection.requests.replace(connection.requests.get() + 1);
        Self { connection: Rc::clone(connection), requests_before }
    }

    pub(super) fn is_first(&self) -> bool {
        self.requests_before == 0
    }

    #[expect(clippy::result_large_err, reason = "the error is hyper's, and returns the unsent request")]
    pub(super) fn send(&self, request: Request<Attempt>) -> impl Future<Output = Sent> + use<> {
        self.connection.sender.borrow_mut().try_send_request(request)
    }
}

impl Drop for Http2Stream {
    fn drop(&mut self) {
        self.connection.streams.update(|streams| streams - 1);
        self.connection.last_used.set(Tick::now());
    }
}

/// The connections that take new requests. There is a second only when the first has all the streams it may.
#[derive(Clone, Debug, Default)]
pub(super) struct Http2Connections(Rc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    open: RefCell<Vec<Rc<Http2>>>,
    /// How many requests the server takes on one connection, and until when that is believed.
    allowance: Cell<Option<(usize, Tick)>>,
}

impl Http2Connections {
    pub(super) fn take(&self) -> Option<Http2Stream> {
        let has_room = |connection: &&Rc<Http2>| connection.streams.get() < connection.max_streams.get();
        let stream = self.0.open.borrow().iter().find(has_room).map(Http2Stream::new)?;
        if stream.requests_before + 1 >= self.allowance() {
            self.retire(&stream);
        }
        Some(stream)
    }

    fn allowance(&self) -> usize {
        let believed = self.0.allowance.get().filter(|(_, until)| Tick::now() < *until);
        believed.map_or(usize::MAX, |(requests, _)| requests)
    }

    /// Servers such as nginx end a connection after so many requests, and turn away those on their way. One with a
    /// large body cannot be sent again, so from now on connections are given no more than this one took.
    pub(super) fn note_turned_away(&self, stream: &Http2Stream) {
        if (SMALLEST_ALLOWANCE..self.allowance()).contains(&stream.requests_before) {
            self.0.allowance.set(Some((stream.requests_before, Tick::now().after(ALLOWANCE_LIFETIME))));
        }
    }

    /// Gives the stream's connection no more requests. Those on it run to their end.
    pub(super) fn retire(&self, stream: &Http2Stream) {
        stream.connection.is_retired.set(true);
        self.remove(&stream.connection);
    }

    fn remove(&self, connection: &Rc<Http2>) {
        self.0.open.borrow_mut().retain(|other| !Rc::ptr_eq(other, connection));
    }

    pub(super) async fn open(
        &self,
        stream: Stream,
        descriptor: DescriptorGuard,
        idle_timeout: Duration,
    ) -> hyper::Result<Http2Stream> {
        let (sender, mut http) = http2::Builder::new(LocalExecutor)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_send_buf_size(MAX_SEND_BUFFER_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .handshake(TokioIo::new(stream))
            .await?;
        let connection = Rc::new(Http2 {
            sender: RefCell::new(sender),
            streams: Cell::new(0),
            max_streams: Cell::new(usable_streams(http.current_max_send_streams())),
            last_used: Cell::new(Tick::now()),
            requests: Cell::new(0),
            is_retired: Cell::new(false),
        });
        self.0.open.borrow_mut().push(Rc::clone(&connection));
        let (first_stream, all, mut alarm) = (Http2Stream::new(&connection), self.clone(), Alarm::default());
        spawn_local(async move {
            poll_fn(|cx| {
                if Pin::new(&mut http).poll(cx).is_ready() {
                    return Poll::Ready(());
                }
                connection.max_streams.set(usable_streams(http.current_max_send_streams()));
                let since =
                    if connection.streams.get() > 0 { Tick::now() } else { connection.last_used.get() };
                let kept_for = if connection.is_retired.get() { RETIRED_IDLE_TIMEOUT } else { idle_timeout };
                alarm.poll_at(cx, since.after(kept_for))
            })
            .await;
            all.remove(&connection);
            drop(descriptor);
        });
        Ok(first_stream)
    }
}
