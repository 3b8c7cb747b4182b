//! An HTTP/1 connection's socket, which knows when the server closed it too early to have seen a request.

use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::runtime::{DescriptorGuard, Stream, poll_read_within_budget};

/// Proof that a request was not acted on, which makes it safe to send again whatever its method.
#[derive(Debug, thiserror::Error)]
#[error("it closed the connection before the request arrived")]
pub(super) struct NeverArrived;

#[derive(Debug)]
pub(super) struct Http1Socket {
    stream: Stream,
    _descriptor: DescriptorGuard,
    writes_since_read: u8,
    write_error: Option<ErrorKind>,
}

impl Http1Socket {
    pub(super) fn new(stream: Stream, descriptor: DescriptorGuard) -> Self {
        Self { stream, _descriptor: descriptor, writes_since_read: 0, write_error: None }
    }

    /// The kernel says "broken pipe" when bytes reach a peer that had already closed in good order.
    fn only_write_came_too_late(&self) -> bool {
        let error = || self.write_error.or_else(|| Some(self.stream.tcp().take_error().ok()??.kind()));
        self.writes_since_read == 1 && error() == Some(ErrorKind::BrokenPipe)
    }

    /// A server may answer and close without reading a whole upload. So a failed write is left for the reader to
    /// report, after any such answer.
    fn defer_error<T>(&mut self, outcome: io::Result<T>, pretended: T) -> T {
        outcome.unwrap_or_else(|error| {
            self.write_error = Some(error.kind());
            pretended
        })
    }
}

impl AsyncRead for Http1Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buf: &mut ReadBuf) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        let outcome = ready!(poll_read_within_budget(&mut self.stream, cx, buf));
        if buf.filled().len() > before {
            self.writes_since_read = 0;
        } else if self.only_write_came_too_late() {
            return Poll::Ready(Err(io::Error::other(NeverArrived)));
        }
        Poll::Ready(outcome)
    }
}

impl AsyncWrite for Http1Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context, buf: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
        bufs: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let everything = bufs.iter().map(|buf| buf.len()).sum();
        if self.write_error.is_some() {
            return Poll::Ready(Ok(everything));
        }
        let outcome = ready!(Pin::new(&mut self.stream).poll_write_vectored(cx, bufs));
        self.writes_since_read = self.writes_since_read.saturating_add(1);
        Poll::Ready(Ok(self.defer_error(outcome, everything)))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        if self.write_error.is_none() {
            let outcome = ready!(Pin::new(&mut self.stream).poll_flush(cx));
            self.defer_error(outcome, ());
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
