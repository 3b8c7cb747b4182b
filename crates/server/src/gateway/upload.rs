//! A request's body on its way upstream, which can be read early while the request is held, and sent again if small.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;
use http_body::{Body, Frame, SizeHint};
use tidegate::{BodyInspector, Inspection};

use super::headers::prepare_trailers;
use crate::runtime::clock::Tick;
use crate::runtime::{BodyFault, BufferLease, Client, RequestBody, is_under_pressure};

/// How much of a body is kept for a second attempt. Each frame may pin a whole read buffer, so they are counted too.
const REPLAY_BYTES: usize = 64 * 1024;
const REPLAY_FRAMES: usize = 16;
/// How much is read of a delayed request's body.
const MAX_READ_AHEAD_BYTES: usize = 8 * 1024 * 1024;

/// `None` is an empty body, which costs nothing.
#[derive(Clone, Debug, Default)]
pub(super) struct Upload(Option<Rc<RefCell<State>>>);

#[derive(Debug)]
struct State {
    source: RequestBody,
    /// Frames taken from `source`. The first `sent` have gone out in this attempt.
    frames: VecDeque<Frame<Bytes>>,
    sent: usize,
    can_replay: bool,
    attempt: u32,
    /// The memory that `frames` takes.
    buffer: BufferLease,
    fault: Option<BodyFault>,
    moved: Tick,
    waits_for_client: bool,
}

fn length(frame: &Frame<Bytes>) -> usize {
    frame.data_ref().map_or(0, Bytes::len)
}

fn get_frame_size(frame: &Frame<Bytes>) -> usize {
    length(frame) + size_of_val(frame)
}

impl Upload {
    pub(super) fn new(source: RequestBody) -> Self {
        Self(source.buffer_lease().filter(|_| !source.is_end_stream()).map(|buffer| {
            Rc::new(RefCell::new(State {
                source,
                frames: VecDeque::new(),
                sent: 0,
                can_replay: true,
                attempt: 0,
                buffer,
                fault: None,
                moved: Tick::default(),
                waits_for_client: false,
            }))
        }))
    }

    fn read<T: Default>(&self, part: impl FnOnce(&State) -> T) -> T {
        self.0.as_ref().map_or_else(T::default, |state| part(&state.borrow()))
    }

    pub(super) fn fault(&self) -> Option<BodyFault> {
        self.read(|state| state.fault)
    }

    /// When the upstream last took a piece.
    pub(super) fn moved(&self) -> Tick {
        self.read(|state| state.moved)
    }

    pub(super) fn waits_for_client(&self) -> bool {
        self.read(|state| state.waits_for_client)
    }

    /// Whether [`attempt`](Self::attempt) can still start from the first byte.
    pub(super) fn can_replay(&self) -> bool {
        !self.read(|state| !state.can_replay)
    }

    /// Waits for a request's `turn`, unless its client leaves first.
    pub(super) async fn while_wanted<T>(
        &self,
        client: Option<&Client>,
        version: Version,
        turn: impl Future<Output = T>,
    ) -> Result<T, BodyFault> {
        // hyper notices a close only if it has read all that came before it. In HTTP/2 it always has.
        let watched = client.filter(|_| version < Version::HTTP_2);
        tokio::select! {
            biased;
            Some(()) = async { watched?.hung_up().await; Some(()) } => Err(BodyFault::Broken),
            fault = self.read_ahead() => Err(fault),
            outcome = turn => Ok(outcome),
        }
    }

    /// Reads the body into memory, within bounds, and completes only on a fault.
    ///
    /// A client's close travels behind its body, so it cannot be seen until the body is out of the way.
    async fn read_ahead(&self) -> BodyFault {
        let Some(state) = &self.0 else { return pending().await };
        poll_fn(|cx| state.borrow_mut().poll_read_ahead(cx)).await
    }

    /// Buffers as much of the body as `inspector` needs.
    pub(super) async fn inspect(&self, inspector: Box<BodyInspector>) -> Result<Inspection, BodyFault> {
        let Some(state) = &self.0 else { return Ok(inspector.finish(true)) };
        if self.is_too_large() {
            return Err(BodyFault::TooLarge);
        }
        let poll_frame = |cx: &mut Context| Pin::new(&mut state.borrow_mut().source).poll_frame(cx);
        let record_size = |byte_count| state.borrow_mut().buffer.set(byte_count);
        let (inspection, buffered) = inspector.read_body(poll_frame, record_size).await;
        buffered.end.transpose()?;
        let state = &mut *state.borrow_mut();
        state.buffer.set(buffered.frames.iter().map(get_frame_size).sum());
        state.frames = buffered.frames;
        Ok(inspection)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Whether its declared length is already over the limit.
    pub(super) fn is_too_large(&self) -> bool {
        self.read(|state| state.source.is_too_large())
    }

    pub(super) fn allow_pauses(&self) {
        self.0.iter().for_each(|state| state.borrow_mut().source.allow_pauses());
    }

    /// The body for one attempt to send the request. That of any earlier attempt fails from now on.
    pub(super) fn attempt(&self) -> Attempt {
        if let Some(state) = &self.0 {
            let state = &mut *state.borrow_mut();
            (state.sent, state.attempt) = (0, state.attempt + 1);
        }
        Attempt { upload: self.clone(), number: self.read(|state| state.attempt) }
    }

    /// There will be no further attempt.
    pub(super) fn commit(&self) {
        if let Some(state) = &self.0 {
            state.borrow_mut().forget_sent();
        }
    }
}

impl State {
    fn push_frame(&mut self, frame: Frame<Bytes>) {
        self.buffer.set(self.buffer.byte_count() + get_frame_size(&frame));
        self.frames.push_back(frame);
    }

    fn poll_read_ahead(&mut self, cx: &mut Context) -> Poll<BodyFault> {
        while self.buffer.byte_count() < MAX_READ_AHEAD_BYTES && !is_under_pressure() {
            match ready!(Pin::new(&mut self.source).poll_frame(cx)) {
                Some(Ok(frame)) => {
                    // A copy, because a slice would keep its whole read buffer alive.
                    self.push_frame(frame.map_data(|data| Bytes::copy_from_slice(&data)));
                }
                Some(Err(fault)) => return Poll::Ready(fault),
                None => break,
            }
        }
        self.source.pause_reading();
        Poll::Pending
    }

    fn poll_next(&mut self, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        if self.sent == self.frames.len() {
            let next = Pin::new(&mut self.source).poll_frame(cx);
            self.waits_for_client = next.is_pending();
            let next = ready!(next);
            self.moved = Tick::now();
            match next {
                Some(Ok(frame)) => self.push_frame(frame),
                Some(Err(fault)) => return Poll::Ready(Some(Err(*self.fault.insert(fault)))),
                None => return Poll::Ready(None),
            }
        }
        self.moved = Tick::now();
        let frame = &self.frames[self.sent];
        let copy = frame
            .data_ref()
            .cloned()
            .map(Frame::data)
            .or_else(|| frame.trailers_ref().cloned().map(prepare_trailers).map(Frame::trailers));
        self.sent += 1;
        let kept: usize = self.frames.range(..self.sent).map(length).sum();
        if !self.can_replay || self.sent > REPLAY_FRAMES || kept > REPLAY_BYTES {
            self.forget_sent();
        }
        Poll::Ready(copy.map(Ok))
    }

    fn forget_sent(&mut self) {
        let released_bytes: usize = self.frames.drain(..self.sent).map(|frame| get_frame_size(&frame)).sum();
        self.buffer.set(self.buffer.byte_count() - released_bytes);
        (self.sent, self.can_replay) = (0, false);
    }
}

#[derive(Debug)]
pub(super) struct Attempt {
    upload: Upload,
    number: u32,
}

impl Body for Attempt {
    type Data = Bytes;
    type Error = BodyFault;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        match self.upload.0.as_ref().map(|state| state.borrow_mut()) {
            None => Poll::Ready(None),
            Some(mut state) if state.attempt == self.number => state.poll_next(cx),
            Some(_) => Poll::Ready(Some(Err(BodyFault::Broken))),
        }
    }

    fn is_end_stream(&self) -> bool {
        !self.upload.read(|state| {
            state.attempt != self.number || state.sent < state.frames.len() || !state.source.is_end_stream()
        })
    }

    fn size_hint(&self) -> SizeHint {
        let Some(state) = &self.upload.0 else { return SizeHint::with_exact(0) };
        let state = state.borrow();
        let unsent = state.frames.range(state.sent..);
        match state.source.size_hint().exact() {
            // Trailers can only follow a body whose length is not declared.
            Some(rest) if state.frames.back().is_none_or(Frame::is_data) => {
                SizeHint::with_exact(rest + unsent.map(length).sum::<usize>() as u64)
            }
            _ => SizeHint::default(),
        }
    }
}
