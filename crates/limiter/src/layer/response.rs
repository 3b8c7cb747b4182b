//! A response's body that owns its decision, and settles it before the client can see the end.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use bytes::Bytes;
use http::{Response, StatusCode};
use http_body::{Body, Frame, SizeHint};

use super::get_counted_status;
use crate::{CostReader, Decision};

type Settling<E> = Pin<Box<dyn Future<Output = Result<(), E>> + Send>>;

pin_project_lite::pin_project! {
    /// Dropping it before its end charges the greater of each estimate and the last reported value, and frees the slots.
    pub struct SettlingBody<B: Body> {
        #[pin]
        inner: B,
        ending: Option<Box<Ending<B::Error>>>,
    }
}

struct Ending<E> {
    stage: Stage<E>,
    /// The frames from which a client could tell that it has everything.
    last: VecDeque<Frame<Bytes>>,
    detach: fn(Settling<E>),
}

enum Stage<E> {
    Reading(CostReader, Box<dyn FnOnce(CostReader) -> Settling<E> + Send>),
    Settling(Settling<E>),
    Settled,
}

impl<E> Stage<E> {
    /// Ends the reading, if it has not ended yet.
    fn settle(&mut self) -> Option<Settling<E>> {
        let Self::Reading(reader, settle) = std::mem::replace(self, Self::Settled) else { return None };
        Some(settle(reader))
    }
}

impl<E> Drop for Ending<E> {
    fn drop(&mut self) {
        match std::mem::replace(&mut self.stage, Stage::Settled) {
            Stage::Reading(mut reader, settle) => {
                if !reader.has_seen_all() {
                    reader.interrupt();
                }
                (self.detach)(settle(reader));
            }
            Stage::Settling(settling) => (self.detach)(settling),
            Stage::Settled => {}
        }
    }
}

impl<B: Body<Data = Bytes, Error: 'static>> SettlingBody<B> {
    /// Adds the rate headers too. `is_head` says that the request's method was `HEAD`.
    pub async fn wrap(response: Response<B>, mut decision: Decision, is_head: bool) -> Response<Self> {
        let (mut head, inner) = response.into_parts();
        let reader = decision
            .is_open()
            .then(|| decision.reader(get_counted_status(head.status, &head.headers), &head.headers));
        // A server does not poll a body that it will not send.
        let is_empty = is_head
            || inner.is_end_stream()
            || matches!(head.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        match &reader {
            Some(reader) if is_empty || reader.has_seen_all() => {
                decision.settle(reader.status(), &reader.costs()).await
            }
            Some(reader) => decision.settle_head(reader).await,
            None => {}
        }
        decision.write_headers(&mut head.headers);
        let Some(reader) = reader.filter(|_| decision.is_open()) else {
            return Response::from_parts(head, inner.into());
        };
        let settle = |reader: CostReader| async move {
            decision.settle(reader.status(), &reader.costs()).await;
            Ok(())
        };
        // The first poll tells every store. The rest is only waiting for their answers.
        let detach = |mut settling: Settling<B::Error>| {
            drop(settling.as_mut().poll(&mut Context::from_waker(Waker::noop())));
        };
        Response::from_parts(head, Self::new(inner, reader, settle, detach))
    }

    /// For a caller with more to record than a decision. If `settle` fails, the client gets that in place of the
    /// body's end. `detach` has to complete it if the body is dropped first.
    pub fn new<F: Future<Output = Result<(), B::Error>> + Send + 'static>(
        inner: B,
        reader: CostReader,
        settle: impl FnOnce(CostReader) -> F + Send + 'static,
        detach: fn(Settling<B::Error>),
    ) -> Self {
        let stage = Stage::Reading(reader, Box::new(|reader| Box::pin(settle(reader))));
        Self { inner, ending: Some(Ending { stage, last: VecDeque::new(), detach }.into()) }
    }
}

/// With nothing to settle.
impl<B: Body> From<B> for SettlingBody<B> {
    #[inline]
    fn from(inner: B) -> Self {
        Self { inner, ending: None }
    }
}

impl<B: Body<Data = Bytes>> Body for SettlingBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let mut this = self.project();
        let Some(Ending { stage, last, .. }) = this.ending.as_deref_mut() else {
            return this.inner.poll_frame(context);
        };
        while let Stage::Reading(reader, _) = stage {
            let frame = ready!(this.inner.as_mut().poll_frame(context)).transpose()?;
            frame.iter().filter_map(Frame::trailers_ref).for_each(|trailers| reader.trailers(trailers));
            let data = frame.as_ref().and_then(Frame::data_ref);
            data.inspect(|data| reader.data(data));
            let has_ended = data.is_none() || this.inner.is_end_stream();
            if !has_ended && !reader.has_seen_all() {
                return Poll::Ready(frame.map(Ok));
            }
            // In HTTP/2 a body of a declared length may yet be followed by trailers.
            let is_empty = data.is_some_and(Bytes::is_empty);
            last.extend(frame.filter(|_| !is_empty));
            if has_ended && let Some(settling) = stage.settle() {
                *stage = Stage::Settling(settling);
            }
        }
        if let Stage::Settling(settling) = stage {
            let settled = ready!(settling.as_mut().poll(context));
            *stage = Stage::Settled;
            settled.inspect_err(|_| last.clear())?;
        }
        Poll::Ready(last.pop_front().map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        match self.ending.as_deref() {
            Some(Ending { stage, last, .. }) => matches!(stage, Stage::Settled) && last.is_empty(),
            None => self.inner.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        let Some(ending) = &self.ending else { return self.inner.size_hint() };
        let waiting = ending.last.iter().filter_map(Frame::data_ref).map(Bytes::len);
        super::lengthened(&self.inner.size_hint(), waiting.sum())
    }
}

impl<B: Body> std::fmt::Debug for SettlingBody<B> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("SettlingBody").finish_non_exhaustive()
    }
}
