//! gRPC's framing and statuses, directly on HTTP/2.

use bytes::{Buf, Bytes};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use http_body::Frame;
use prost::Message;
use tokio::sync::mpsc;

use crate::service::body::{Rejection, Reply};

pub(super) const OK: &str = "0";
pub(super) const INVALID_ARGUMENT: &str = "3";
pub(super) const NOT_FOUND: &str = "5";
pub(super) const UNAVAILABLE: &str = "14";

/// A flag for compression, and the length.
const PREFIX_BYTES: usize = 5;
const STATUS: HeaderName = HeaderName::from_static("grpc-status");

pub(super) fn check_type(head: &Parts) -> Result<(), Rejection> {
    match head.headers.get(CONTENT_TYPE).map(HeaderValue::as_bytes) {
        Some(b"application/grpc" | b"application/grpc+proto") if head.version == http::Version::HTTP_2 => {
            Ok(())
        }
        _ => Err(Rejection::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "This endpoint speaks gRPC: send application/grpc over HTTP/2.",
        )),
    }
}

/// A message, and what follows it.
type Split<'a> = (&'a [u8], &'a [u8]);

/// `None` until all of the first message is there.
pub(super) fn split_message(mut bytes: &[u8]) -> Result<Option<Split<'_>>, Rejection> {
    if bytes.len() < PREFIX_BYTES {
        return Ok(None);
    }
    if bytes.get_u8() != 0 {
        return Err(Rejection::new(StatusCode::NOT_IMPLEMENTED, "Send the message uncompressed."));
    }
    let length = bytes.get_u32() as usize;
    Ok(bytes.split_at_checked(length))
}

pub(super) fn only_message(body: &[u8]) -> Result<&[u8], Rejection> {
    match split_message(body)? {
        Some((message, [])) => Ok(message),
        _ => Err(Rejection::invalid("The call must hold exactly one whole message.")),
    }
}

pub(super) fn malformed(error: prost::DecodeError) -> Rejection {
    Rejection::invalid(format!("The message is malformed: {error}."))
}

/// A message being written, after the room for its prefix.
pub(super) struct Framed(pub(super) Vec<u8>);

impl Framed {
    pub(super) fn new() -> Self {
        let mut bytes = Vec::with_capacity(512);
        bytes.resize(PREFIX_BYTES, 0);
        Self(bytes)
    }

    pub(super) fn of(message: &impl Message) -> Bytes {
        let mut framed = Self::new();
        framed.0.extend(message.encode_to_vec());
        framed.finish()
    }

    pub(super) fn finish(mut self) -> Bytes {
        let length = (self.0.len() - PREFIX_BYTES) as u32;
        self.0[1..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
        self.0.into()
    }
}

/// `detail` is printable ASCII with no `%`.
pub(super) fn status(code: &'static str, detail: &'static str) -> HeaderMap {
    let mut fields = HeaderMap::with_capacity(2);
    fields.insert(STATUS, HeaderValue::from_static(code));
    if !detail.is_empty() {
        fields.insert("grpc-message", HeaderValue::from_static(detail));
    }
    fields
}

/// The whole reply is ready at once, so its three frames leave in one write. `spare` is used for its room.
pub(super) fn success(mut spare: HeaderMap, message: Bytes) -> Response<Reply> {
    spare.clear();
    respond(spare, Reply { data: message, trailers: Some(status(OK, "")), later: None })
}

pub(super) fn failure(code: &'static str, detail: &'static str) -> Response<Reply> {
    respond(status(code, detail), Reply::default())
}

/// Runs `work` until it ends with a status or the caller leaves, and streams the frames that it sends.
pub(super) fn stream(
    work: impl AsyncFnOnce(&mpsc::Sender<Frame<Bytes>>) -> HeaderMap + 'static,
) -> Response<Reply> {
    let (frames, later) = mpsc::channel(1);
    tokio::task::spawn_local(async move {
        tokio::select! {
            status = work(&frames) => drop(frames.send(Frame::trailers(status)).await),
            () = frames.closed() => {}
        }
    });
    respond(HeaderMap::new(), Reply { later: Some(later), ..Reply::default() })
}

fn respond(mut headers: HeaderMap, reply: Reply) -> Response<Reply> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let mut response = Response::new(reply);
    *response.headers_mut() = headers;
    response
}
