//! Reading a body into the cache at the upstream's pace, while its first client takes it at its own.

use std::cell::RefCell;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};
use http_body_util::BodyExt;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::body::{CachedBody, StoredBody};
use super::budget::Share;
use super::entry::{Description, Entry};
use super::store::{Interest, Ticket};
use crate::runtime::{BoxError, Client};

/// How long others wait for a body of unknown length, which may be a stream with no end.
const PATIENCE: Duration = Duration::from_secs(5);
/// The most that is copied for the first client at once.
const PIECE: usize = 64 * 1024;

type Polled = Option<Result<Frame<Bytes>, BoxError>>;

pub(crate) trait Source:
    Body<Data = Bytes, Error = BoxError> + std::fmt::Debug + Unpin + 'static
{
    /// Accounts what this body holds to the client that now reads it at its own pace.
    fn account_to(&mut self, client: &Client);
}

/// A body's bytes and their share of the budget.
#[derive(Debug)]
struct Buffer {
    bytes: Vec<u8>,
    share: Share,
}

impl Buffer {
    fn append(&mut self, data: &[u8], most: usize, ticket: &Ticket) -> bool {
        let (needed, capacity) = (self.bytes.len() + data.len(), self.bytes.capacity());
        if needed > capacity {
            let wanted = needed.max(2 * capacity).min(most);
            let more = (needed <= most).then(|| ticket.reserve_for_fill(wanted - capacity));
            let Some(more) = more.flatten() else { return false };
            self.share.absorb(more);
            self.bytes.reserve_exact(wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(data);
        true
    }

    fn freeze(mut self) -> Arc<StoredBody> {
        self.bytes.shrink_to_fit();
        self.share.finish_filling(self.bytes.capacity());
        StoredBody::new(self.bytes.into(), self.share)
    }
}

/// What the fill and its first client share.
#[derive(Debug, Default)]
struct Spool {
    /// `None` once the fill has ended. The client then gets `unsent`, `next` and `rest`, in that order.
    buffer: Option<Buffer>,
    sent: usize,
    unsent: CachedBody,
    next: Polled,
    rest: Option<Box<dyn Source>>,
    waker: Option<Waker>,
    client: Option<Client>,
    /// Keeps the fill going for its client. Kept any longer, it would keep the stored entry alive after its eviction.
    interest: Option<Interest>,
}

impl Spool {
    fn wake(&mut self) {
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    fn close(&mut self) -> Arc<StoredBody> {
        let whole = self.buffer.take().expect("a fill closes its spool once").freeze();
        (self.unsent, self.interest) = (whole.read_from(self.sent), None);
        self.account_to_client();
        self.wake();
        whole
    }

    fn account_to_client(&mut self) {
        let Some(client) = &self.client else { return };
        self.unsent.account_to(client);
        self.rest.iter_mut().for_each(|rest| rest.account_to(client));
    }
}

/// A response that is to be stored, with the memory to begin on it.
#[derive(Debug)]
pub(super) struct Fill {
    about: Description,
    share: Share,
    length: Option<usize>,
    most: usize,
    spool: Rc<RefCell<Spool>>,
}

impl Fill {
    /// `None` if it is too large, or there is no room.
    pub(super) fn new(about: Description, length: Option<u64>, ticket: &Ticket) -> Option<Self> {
        let store = &ticket.store;
        let most = store.bounds().entry_size.checked_sub(about.text_size())?;
        let length = length.map(|length| usize::try_from(length).unwrap_or(usize::MAX));
        let capacity = Some(length.unwrap_or(0)).filter(|capacity| *capacity <= most)?;
        let buffer =
            Buffer { share: ticket.reserve_for_fill(capacity)?, bytes: Vec::with_capacity(capacity) };
        let spool = Rc::new(RefCell::new(Spool { buffer: Some(buffer), ..Spool::default() }));
        Some(Self { share: store.reserve(about.weight())?, about, length, most, spool })
    }

    /// Reads `body` in a task of its own, and returns it as the first client should get it.
    pub(super) fn start(self, body: impl Source, ticket: Ticket, request: HeaderMap) -> Tap {
        self.spool.borrow_mut().interest = Some(ticket.interest());
        let tap = Tap { spool: Rc::clone(&self.spool) };
        spawn_local(self.run(body, ticket, request));
        tap
    }

    async fn run(self, mut body: impl Source, ticket: Ticket, request: HeaderMap) {
        let (mut deserted, mut patience) = (pin!(ticket.deserted()), pin!(sleep(PATIENCE)));
        let mut may_be_endless = self.length.is_none();
        let unstored = loop {
            // Checked first, so that the entry is there before its first client has the last byte.
            let frame = if self.length.is_some() && body.is_end_stream() {
                None
            } else {
                tokio::select! {
                    biased;
                    frame = body.frame() => frame,
                    () = &mut patience, if may_be_endless => {
                        may_be_endless = false;
                        ticket.release();
                        continue;
                    }
                    () = &mut deserted => return,
                }
            };
            match frame {
                None => return self.finish(&ticket, &request),
                Some(Ok(frame)) if frame.data_ref().is_some_and(|data| self.append(data, &ticket)) => {}
                Some(other) => break other,
            }
        };
        // Too large, or with trailers, or broken off.
        if unstored.is_ok() {
            ticket.release()
        } else {
            ticket.fail()
        }
        let mut spool = self.spool.borrow_mut();
        spool.rest = unstored.is_ok().then(|| Box::new(body) as _);
        spool.close();
        spool.next = Some(unstored);
    }

    fn append(&self, data: &[u8], ticket: &Ticket) -> bool {
        let mut spool = self.spool.borrow_mut();
        spool.wake();
        spool.buffer.as_mut().is_some_and(|buffer| buffer.append(data, self.most, ticket))
    }

    fn finish(self, ticket: &Ticket, request: &HeaderMap) {
        let mut spool = self.spool.borrow_mut();
        let body = spool.close();
        if self.length.is_some_and(|length| length != body.len()) {
            spool.next = Some(Err("the response is shorter than its Content-Length".into()));
            return ticket.fail();
        }
        ticket.store(Entry::new(self.about, body, ticket.fetch, self.share), request);
    }
}

/// The first client's view of a body that is being stored.
#[derive(Debug)]
pub(crate) struct Tap {
    spool: Rc<RefCell<Spool>>,
}

impl Tap {
    pub(crate) fn account_to(&self, client: &Client) {
        let mut spool = self.spool.borrow_mut();
        spool.client = Some(client.clone());
        spool.account_to_client();
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let mut spool = self.spool.borrow_mut();
        (spool.client, spool.interest) = (None, None);
    }
}

impl Body for Tap {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Polled> {
        let spool = &mut *self.spool.borrow_mut();
        let data = match &spool.buffer {
            Some(Buffer { bytes, .. }) if spool.sent == bytes.len() => {
                spool.waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Some(Buffer { bytes, .. }) => {
                Bytes::copy_from_slice(&bytes[spool.sent..bytes.len().min(spool.sent + PIECE)])
            }
            None => spool.unsent.take_chunk(),
        };
        spool.sent += data.len();
        match &mut spool.rest {
            _ if !data.is_empty() => Poll::Ready(Some(Ok(Frame::data(data)))),
            Some(rest) if spool.next.is_none() => Pin::new(&mut **rest).poll_frame(cx),
            _ => Poll::Ready(spool.next.take()),
        }
    }

    fn is_end_stream(&self) -> bool {
        let Spool { buffer, unsent, next, rest, .. } = &*self.spool.borrow();
        buffer.is_none() && unsent.is_end_stream() && next.is_none() && rest.is_none()
    }
}
