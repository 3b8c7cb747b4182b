//! A response's body on its way to the client: backpressure, and accounting for what is buffered.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http_body::{Body, Frame, SizeHint};

use super::client::Busy;
use super::clock::Tick;
use super::isolation::buffers::{self, REDUCED_READ_BYTES};
use super::{BoxError, BufferLease, Client};

/// How much of one response is queued on its connection before its source is paused.
pub(crate) const MAX_QUEUED_BYTES: usize = 256 * 1024;
/// A chunk is a slice of a read buffer, and keeps at least this much allocated.
const MIN_CHUNK_ALLOCATION_BYTES: usize = 8 * 1024;

#[derive(Debug)]
pub(super) enum ResponseSource<B> {
    Handler(B),
    /// The runtime's own response. `None` once it has been sent.
    Runtime(Option<Bytes>),
}

/// It shows whether it is waiting for the client, which under HTTP/2 flow control the socket cannot.
#[derive(Debug)]
pub(super) struct ResponseBody<B> {
    source: ResponseSource<B>,
    /// What the source has read ahead.
    source_buffer: BufferLease,
    busy: Busy,
    waits_for_client: bool,
    is_omitted: bool,
}

impl<B> ResponseBody<B> {
    pub(super) fn new(source: ResponseSource<B>, client: &Client, busy: Busy, is_omitted: bool) -> Self {
        let source_buffer = BufferLease::new(client);
        let mut body = Self { source, source_buffer, busy, waits_for_client: false, is_omitted };
        body.set_waits_for_client(true);
        body
    }

    /// hyper ends a stream's task once the last chunk is queued, after which only closing the connection frees that
    /// chunk. On a connection that clients share, the body therefore ends only when all of it has been written.
    fn defers_end(&self) -> bool {
        self.source_buffer.client().carries_several_clients()
    }

    fn set_waits_for_client(&mut self, waits: bool) {
        let activity = &self.busy.0.activity;
        activity.bodies_waiting.update(|count| count + u32::from(waits) - u32::from(self.waits_for_client));
        self.waits_for_client = waits;
        if waits {
            activity.body_moved.set(Tick::now());
        }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> ResponseBody<B> {
    /// Until the source is polled again, an upstream connection fills its read buffer or its receive window.
    fn estimate_read_ahead(&self, last_chunk_bytes: usize) -> usize {
        let window_bytes = self.source_buffer.client().request().upstream_window_bytes.get();
        let remaining_bytes = self.size_hint().upper().map_or(usize::MAX, |bytes| bytes as usize);
        window_bytes.max(3 * last_chunk_bytes).min(remaining_bytes)
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>> + Unpin> Body for ResponseBody<B> {
    type Data = ResponseChunk;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<ResponseChunk>, BoxError>>> {
        let request = self.source_buffer.client().request();
        let max_queued_bytes = || match () {
            () if self.defers_end() => 0,
            () if buffers::is_under_pressure() => REDUCED_READ_BYTES,
            () => MAX_QUEUED_BYTES,
        };
        ready!(request.poll_queue_capacity(cx, max_queued_bytes));
        ready!(buffers::poll_budget(cx, request.buffered_bytes(), request.client_address));
        request.connection.input.clear_if_drained();

        let frame = match &mut self.source {
            ResponseSource::Handler(body) => Pin::new(body).poll_frame(cx).map_err(Into::into),
            ResponseSource::Runtime(data) => Poll::Ready(data.take().map(|data| Ok(Frame::data(data)))),
        };
        self.set_waits_for_client(frame.is_ready());
        let read_ahead_bytes = match &frame {
            Poll::Ready(Some(Ok(frame))) => self.estimate_read_ahead(frame.data_ref().map_or(0, Bytes::len)),
            _ => 0,
        };
        self.source_buffer.set(read_ahead_bytes);
        frame.map_ok(|frame| frame.map_data(|data| ResponseChunk::new(data, self.source_buffer.client())))
    }

    fn is_end_stream(&self) -> bool {
        let is_deferred = self.defers_end() && self.source_buffer.client().request().has_queued_bytes();
        self.is_omitted
            || !is_deferred
                && match &self.source {
                    ResponseSource::Handler(body) => body.is_end_stream(),
                    ResponseSource::Runtime(data) => data.is_none(),
                }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.source {
            ResponseSource::Handler(body) => body.size_hint(),
            ResponseSource::Runtime(data) => SizeHint::with_exact(data.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

impl<B> Drop for ResponseBody<B> {
    fn drop(&mut self) {
        self.set_waits_for_client(false);
    }
}

/// Part of a response, which is accounted to its request until the connection has written and dropped it.
#[derive(Debug)]
pub(super) struct ResponseChunk {
    data: Bytes,
    accounted_bytes: usize,
    client: Client,
}

impl ResponseChunk {
    fn new(data: Bytes, client: &Client) -> Self {
        let accounted_bytes = data.len().max(MIN_CHUNK_ALLOCATION_BYTES);
        client.request().add_queued_bytes(accounted_bytes);
        Self { data, accounted_bytes, client: client.clone() }
    }
}

impl Buf for ResponseChunk {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, byte_count: usize) {
        self.data.advance(byte_count);
        self.client.request().record_written_bytes(byte_count);
    }
}

impl Drop for ResponseChunk {
    fn drop(&mut self) {
        self.client.request().remove_queued_bytes(self.accounted_bytes);
    }
}
