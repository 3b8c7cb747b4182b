//! A response's body that keeps its line of the log open until it ends.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::Response;
use http_body::{Body, Frame, SizeHint};
use tidegate::LogEntry;

#[derive(Debug)]
pub(crate) struct Logged<B> {
    body: B,
    entry: Option<LogEntry>,
    bytes: u64,
}

impl<B> Logged<B> {
    #[inline]
    pub(crate) fn response(response: Response<B>, entry: Option<LogEntry>) -> Response<Self> {
        entry.iter().for_each(|entry| entry.answered(response.status()));
        response.map(|body| Self { body, entry, bytes: 0 })
    }
}

impl<B> Drop for Logged<B> {
    fn drop(&mut self) {
        self.entry.iter().for_each(|entry| entry.sent(self.bytes));
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Logged<B> {
    type Data = Bytes;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let polled = Pin::new(&mut self.body).poll_frame(cx);
        if let Poll::Ready(Some(Ok(frame))) = &polled {
            self.bytes += frame.data_ref().map_or(0, |data| data.len() as u64);
        }
        polled
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
