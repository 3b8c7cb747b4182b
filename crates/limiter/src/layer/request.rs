//! A request's body, of which some or all may have been read for `form:`, `json:` and method overrides.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};

use crate::policy::body::DEFAULT_MAX_INSPECTED_BODY_BYTES;
use crate::{BodyInspector, BufferedBody, Inspection};

/// Gives back exactly what the client sent.
pub struct PeekedBody<B: Body> {
    buffered: BufferedBody<B::Error>,
    rest: Pin<Box<B>>,
}

impl<B: Body<Data = Bytes>> PeekedBody<B> {
    pub fn new(body: B) -> Self {
        Self { buffered: BufferedBody { frames: VecDeque::new(), end: None }, rest: Box::pin(body) }
    }

    /// Reads as much as `inspector` needs, for [`Request::inspected_body`](crate::Request::inspected_body).
    /// `record_size` is called with the total number of bytes buffered. Call it once, before the body is polled.
    pub async fn inspect(
        &mut self,
        inspector: Box<BodyInspector>,
        record_size: impl FnMut(usize),
    ) -> Inspection {
        let (inspection, buffered) =
            inspector.read_body(|context| self.rest.as_mut().poll_frame(context), record_size).await;
        self.buffered = buffered;
        inspection
    }

    /// Reads up to 32 MiB, and returns the arguments of [`Request::body`](crate::Request::body). Unlike
    /// [`inspect`](Self::inspect), it does not stop early for a stream. Call it once, before the body is polled.
    pub async fn peek(&mut self) -> (&[u8], bool) {
        let (mut prefix, BufferedBody { frames, end }) = (BytesMut::new(), &mut self.buffered);
        while end.is_none() && prefix.len() <= DEFAULT_MAX_INSPECTED_BODY_BYTES {
            match poll_fn(|context| self.rest.as_mut().poll_frame(context)).await {
                Some(Ok(frame)) if frame.is_data() => prefix.extend(frame.into_data().ok()),
                last => *end = Some(last.transpose().map(|trailers| frames.extend(trailers))),
            }
        }
        if !prefix.is_empty() {
            frames.push_front(Frame::data(prefix.freeze()));
        }
        (frames.front().and_then(Frame::data_ref).map_or(&[], |data| data), matches!(end, Some(Ok(()))))
    }
}

impl<B: Body> Unpin for PeekedBody<B> {}

impl<B: Body<Data = Bytes>> Body for PeekedBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if let Some(frame) = self.buffered.frames.pop_front() {
            return Poll::Ready(Some(Ok(frame)));
        }
        match &mut self.buffered.end {
            Some(end) => Poll::Ready(std::mem::replace(end, Ok(())).err().map(Err)),
            None => self.rest.as_mut().poll_frame(context),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.frames.is_empty()
            && self.buffered.end.as_ref().map_or_else(|| self.rest.is_end_stream(), Result::is_ok)
    }

    fn size_hint(&self) -> SizeHint {
        let BufferedBody { frames, end } = &self.buffered;
        let has_ended = matches!(end, Some(Ok(()))) && frames.back().is_none_or(Frame::is_data);
        let rest = if has_ended { SizeHint::with_exact(0) } else { self.rest.size_hint() };
        super::lengthened(&rest, frames.iter().filter_map(Frame::data_ref).map(Bytes::len).sum())
    }
}

impl<B: Body> std::fmt::Debug for PeekedBody<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("PeekedBody").finish_non_exhaustive()
    }
}
