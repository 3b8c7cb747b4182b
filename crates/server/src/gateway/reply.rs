//! The body of the gateway's answer: its own, or the upstream's as it arrives.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;

use super::cache::{CachedBody, FillSource, Tap};
use super::upload::Upload;
use super::upstream::{Failure, LocalPool, Source};
use crate::runtime::clock::Silence;
use crate::runtime::{BoxError, Client};

#[derive(Debug)]
pub(crate) struct Reply(Origin);

#[derive(Debug)]
enum Origin {
    Own(Full<Bytes>),
    Cached(CachedBody),
    Filling(Tap),
    Upstream { body: Incoming, pool: Rc<LocalPool>, source: Source, upload: Upload, silence: Silence },
}

impl Reply {
    pub(super) fn own(body: Bytes) -> Self {
        Self(Origin::Own(Full::new(body)))
    }

    pub(super) fn cached(body: CachedBody) -> Self {
        Self(Origin::Cached(body))
    }

    pub(super) fn filling(body: Tap) -> Self {
        Self(Origin::Filling(body))
    }

    pub(super) fn relayed(body: Incoming, pool: Rc<LocalPool>, source: Source, upload: Upload) -> Self {
        Self(Origin::Upstream { body, pool, source, upload, silence: Silence::default() })
    }
}

impl FillSource for Reply {
    fn account_to(&mut self, client: &Client) {
        match &mut self.0 {
            Origin::Own(_) => {}
            Origin::Cached(body) => body.account_to(client),
            Origin::Filling(body) => body.account_to(client),
            Origin::Upstream { source, .. } => source.account_to(client),
        }
    }
}

impl Body for Reply {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        let (body, pool, source, upload, silence) = match &mut self.0 {
            Origin::Own(body) => return Pin::new(body).poll_frame(cx).map_err(|never| match never {}),
            Origin::Cached(body) => return Pin::new(body).poll_frame(cx),
            Origin::Filling(body) => return Pin::new(body).poll_frame(cx),
            Origin::Upstream { body, pool, source, upload, silence } => (body, pool, source, upload, silence),
        };
        let failure = match Pin::new(body).poll_frame(cx) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(Ok(frame))) => {
                silence.end();
                return Poll::Ready(Some(Ok(frame)));
            }
            Poll::Ready(Some(Err(error))) => {
                upload.fault().map_or(Failure::Broken(error.into()), Failure::Client)
            }
            Poll::Pending => {
                ready!(silence.poll(cx, pool.settings().stream_timeout, upload.moved()));
                Failure::StreamTimeout
            }
        };
        pool.report(source, &failure);
        Poll::Ready(Some(Err(failure.into())))
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Origin::Own(body) => body.is_end_stream(),
            Origin::Cached(body) => body.is_end_stream(),
            Origin::Filling(body) => body.is_end_stream(),
            Origin::Upstream { body, .. } => body.is_end_stream(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Origin::Own(body) => body.size_hint(),
            Origin::Cached(body) => body.size_hint(),
            Origin::Filling(body) => body.size_hint(),
            Origin::Upstream { body, .. } => body.size_hint(),
        }
    }
}
