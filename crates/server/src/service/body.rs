//! Reading a call's body, and the answers that the service gives.

use std::borrow::Cow;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_ORIGIN, ALLOW, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;
use tidegate::{Caller, Problem};
use tokio::sync::mpsc;

use crate::runtime::{BodyFault, RequestBody};

/// A body of at most `limit` bytes. One that came in a single piece, as nearly all do, is not copied.
pub(super) async fn read(mut body: RequestBody, limit: usize) -> Result<Bytes, Rejection> {
    let too_large = || Rejection::too_large(limit);
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let (mut first, mut rest) = (Bytes::new(), Vec::new());
    let mut lease = body.buffer_lease();
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let Ok(data) = frame?.into_data() else { continue };
        if first.len() + rest.len() + data.len() > limit {
            return Err(too_large());
        }
        if first.is_empty() {
            first = data;
        } else {
            rest.extend_from_slice(&data);
        }
        lease.iter_mut().for_each(|lease| lease.set(first.len() + rest.capacity()));
    }
    Ok(if rest.is_empty() { first } else { [&first[..], &rest].concat().into() })
}

/// Why a call was not decided. It is the caller's doing, and spends nothing.
#[derive(Debug)]
pub(super) struct Rejection {
    pub(super) status: StatusCode,
    pub(super) detail: Cow<'static, str>,
    allowed_methods: Option<&'static str>,
}

impl Rejection {
    pub(super) fn new(status: StatusCode, detail: impl Into<Cow<'static, str>>) -> Self {
        Self { status, detail: detail.into(), allowed_methods: None }
    }

    pub(super) fn wrong_method(allowed: &'static str) -> Self {
        let detail = format!("This endpoint takes only {allowed}.");
        Self { allowed_methods: Some(allowed), ..Self::new(StatusCode::METHOD_NOT_ALLOWED, detail) }
    }

    pub(super) fn too_large(max_bytes: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("The body may have at most {} KiB.", max_bytes / 1024),
        )
    }

    pub(super) fn invalid(detail: impl Into<Cow<'static, str>>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }

    /// A problem, or a status if the caller speaks gRPC. No web page may read it.
    pub(super) fn response(&self, caller: Caller) -> Response<Bytes> {
        let mut response = Problem::new(self.status, &self.detail).response(caller);
        let headers = response.headers_mut();
        headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
        headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        headers.extend(self.allowed_methods.map(|methods| (ALLOW, HeaderValue::from_static(methods))));
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"tidegate\""));
        }
        response
    }
}

impl From<BodyFault> for Rejection {
    fn from(fault: BodyFault) -> Self {
        Self::new(fault.status(), fault.detail())
    }
}

/// A body that is complete from the start, unless it is a gRPC stream.
#[derive(Debug, Default)]
pub(crate) struct Reply {
    pub(super) data: Bytes,
    pub(super) trailers: Option<HeaderMap>,
    pub(super) later: Option<mpsc::Receiver<Frame<Bytes>>>,
}

impl From<Bytes> for Reply {
    fn from(data: Bytes) -> Self {
        Self { data, ..Self::default() }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        if let Some(later) = &mut self.later {
            return later.poll_recv(cx).map(|frame| frame.map(Ok));
        }
        let frame = match std::mem::take(&mut self.data) {
            data if data.is_empty() => self.trailers.take().map(Frame::trailers),
            data => Some(Frame::data(data)),
        };
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.data.is_empty() && self.trailers.is_none() && self.later.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        if self.trailers.is_some() || self.later.is_some() {
            SizeHint::default()
        } else {
            SizeHint::with_exact(self.data.len() as u64)
        }
    }
}
