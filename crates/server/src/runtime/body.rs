//! A request's body, held to the client's limits.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;

use super::client::Busy;
use super::clock::{Silence, Tick};
use super::transfer::ClientWait;
use super::{BufferLease, Client};

/// An unwanted body up to this size is read and thrown away, which keeps its connection usable.
const DISCARD_LIMIT: usize = 256 * 1024;
const DISCARD_TASK_BYTES: usize = 1024;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);
/// An upstream connection queues at most so many frames, and about so many bytes, before it stops polling the body.
const MAX_FORWARDED_FRAMES: usize = 16;
const MAX_FORWARDED_BYTES: usize = 400 * 1024;

/// Why a request's body could not be read. It is always the client's doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.detail())]
pub(crate) enum BodyFault {
    Stalled,
    TooLarge,
    Broken,
}

impl BodyFault {
    pub(crate) fn detail(self) -> &'static str {
        match self {
            Self::Stalled => "The request's body stopped arriving.",
            Self::TooLarge => "The request's body is larger than this server accepts.",
            Self::Broken => "The request's body is incomplete or malformed.",
        }
    }

    pub(crate) fn status(self) -> StatusCode {
        match self {
            Self::Stalled => StatusCode::REQUEST_TIMEOUT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Broken => StatusCode::BAD_REQUEST,
        }
    }
}

/// A request's body, which fails if it is too large or stops arriving.
#[derive(Debug)]
pub(crate) struct RequestBody(Option<Box<Arriving>>);

#[derive(Debug)]
struct Arriving {
    body: Incoming,
    busy: Busy,
    accounting: UploadAccounting,
    bytes_allowed: u64,
    patience: Duration,
    silence: Silence,
    is_http1: bool,
    /// Not so after a fault, or while the client waits for `100 Continue`.
    is_coming: bool,
}

impl RequestBody {
    pub(super) fn wrap(request: Request<Incoming>, client: &Client) -> Request<Self> {
        if request.body().is_end_stream() {
            return request.map(|_| Self(None));
        }
        let is_http1 = request.version() < http::Version::HTTP_2;
        let is_coming = !request.headers().contains_key(EXPECT);
        request.map(|body| {
            Self(Some(Box::new(Arriving {
                body,
                busy: Busy::new(&client.request().connection),
                accounting: UploadAccounting::new(client),
                bytes_allowed: client.limits.max_body_bytes,
                patience: client.limits.stall_timeout,
                silence: Silence::default(),
                is_http1,
                is_coming,
            })))
        })
    }

    /// Whether its declared length is already over the limit.
    pub(crate) fn is_too_large(&self) -> bool {
        self.0.as_ref().is_some_and(|arriving| arriving.body.size_hint().lower() > arriving.bytes_allowed)
    }

    /// A lease for the parts of this body that its reader keeps in memory. `None` once the body has ended.
    pub(crate) fn buffer_lease(&self) -> Option<BufferLease> {
        self.0.as_ref().map(|arriving| BufferLease::new(arriving.accounting.in_transit.client()))
    }

    /// Says that its reader has stopped polling it, so that what arrives meanwhile is counted as buffered.
    pub(crate) fn pause_reading(&self) {
        if let Some(arriving) = &self.0 {
            arriving.accounting.stop_waiting();
            arriving.accounting.in_transit.client().request().set_body_unread(true);
        }
    }

    /// For a stream in which pauses are normal, and which the handler times itself.
    pub(crate) fn allow_pauses(&mut self) {
        if let Some(arriving) = &mut self.0 {
            arriving.patience = Duration::MAX;
        }
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = BodyFault;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyFault>>> {
        let Some(arriving) = &mut self.0 else { return Poll::Ready(None) };
        let frame = Pin::new(&mut arriving.body).poll_frame(cx);
        arriving.busy.0.activity.awaits_upload.set(frame.is_pending() && arriving.patience != Duration::MAX);
        let Poll::Ready(frame) = frame else {
            arriving.accounting.record_pending(arriving.patience == Duration::MAX);
            ready!(arriving.silence.poll(cx, arriving.patience, Tick::default()));
            arriving.is_coming = false;
            return Poll::Ready(Some(Err(BodyFault::Stalled)));
        };
        arriving.silence.end();
        let Some(frame) = frame else {
            self.0 = None;
            return Poll::Ready(None);
        };
        let frame = frame.map_err(|_| BodyFault::Broken).and_then(|frame| {
            let length = frame.data_ref().map_or(0, Bytes::len) as u64;
            arriving.accounting.record_frame(length as usize);
            arriving.bytes_allowed = arriving.bytes_allowed.checked_sub(length).ok_or(BodyFault::TooLarge)?;
            Ok(frame)
        });
        arriving.is_coming = frame.is_ok();
        // Its reader may never ask again, and the connection would go on counting it as in progress.
        if frame.is_ok() && arriving.body.is_end_stream() {
            self.0 = None;
        }
        Poll::Ready(Some(frame))
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|arriving| arriving.body.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |arriving| arriving.body.size_hint())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(arriving) = self.0.take().filter(|arriving| !arriving.body.is_end_stream()) else { return };
        let Arriving { body, busy, accounting, is_http1, is_coming, .. } = *arriving;
        // An evicted request must release its memory at once, and a discarding task would hold more.
        let is_coming = is_coming && !accounting.in_transit.client().request().is_evicted();
        let mut discarding = BufferLease::new(accounting.in_transit.client());
        drop(accounting);
        busy.0.activity.awaits_upload.set(false);
        // HTTP/1 must say in the response whether the connection will close, so there the size has to be known.
        let is_small = body.size_hint().upper().map_or(!is_http1, |size| size <= DISCARD_LIMIT as u64);
        if !(is_coming && is_small) {
            return busy.0.activity.body_abandoned.set(true);
        }
        discarding.set(DISCARD_TASK_BYTES);
        tokio::task::spawn_local(tokio::time::timeout(DISCARD_TIMEOUT, async move {
            let mut body = Limited::new(body, DISCARD_LIMIT);
            while let Some(Ok(frame)) = body.frame().await {
                busy.0.input.record_delivered(frame.data_ref().map_or(0, Bytes::len));
            }
            busy.0.input.clear_if_drained();
            drop((busy, discarding));
        }));
    }
}

/// Accounts to a request its body's buffered bytes, and the time spent waiting for them.
#[derive(Debug)]
struct UploadAccounting {
    /// The frames that were delivered and may still be queued on an upstream connection.
    in_transit: BufferLease,
    delivered_bytes: usize,
}

impl UploadAccounting {
    fn new(client: &Client) -> Self {
        client.request().set_body_unread(true);
        Self { in_transit: BufferLease::new(client), delivered_bytes: 0 }
    }

    fn record_pending(&mut self, allows_pauses: bool) {
        let request = self.in_transit.client().request();
        request.set_body_unread(false);
        request.transfer.set_waiting(ClientWait::Upload, !allows_pauses);
        self.in_transit.set(0);
    }

    fn record_frame(&mut self, byte_count: usize) {
        let request = self.in_transit.client().request();
        request.set_body_unread(true);
        request.connection.input.record_delivered(byte_count);
        request.transfer.record_bytes(byte_count);
        self.stop_waiting();
        self.delivered_bytes += byte_count;
        // The last term is the read buffer that the next frame goes into.
        let max_bytes = (MAX_FORWARDED_FRAMES * byte_count).min(MAX_FORWARDED_BYTES) + byte_count;
        self.in_transit.set(self.delivered_bytes.min(max_bytes));
    }

    fn stop_waiting(&self) {
        self.in_transit.client().request().transfer.set_waiting(ClientWait::Upload, false);
    }
}

impl Drop for UploadAccounting {
    fn drop(&mut self) {
        self.stop_waiting();
        self.in_transit.client().request().set_body_unread(false);
    }
}
