//! Sending a request to a pool: waiting for the response, and trying again when that is safe.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Instant;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderValue, Method, Request, Response, Version};
use http_body::Body;
use hyper::body::Incoming;
use tidegate::surge::{self, BreakerState, Claimant, Health, Permit, outcome_of};
use tokio::sync::watch;
use tracing::{info, warn};

use super::admission::Peers;
use super::endpoint::Endpoint;
use super::failure::{Fate, fate};
use super::http2::{Http2Stream, STREAM_WINDOW};
use super::peer::{Connection, Peer, Sent};
use super::{Failure, Pool, PoolSettings};
use crate::gateway::headers::{self, Kind};
use crate::gateway::upload::{Attempt, Upload};
use crate::runtime::clock::{Alarm, Tick};
use crate::runtime::{BodyFault, Client, SlotClaim, SlotGuard};

/// How often one request is sent again after its connection turned out to be closing.
const MAX_RESENDS: u8 = 3;
/// The same, when each connection took other requests first. A burst may need many connections.
const MAX_RESENDS_IN_A_BURST: u8 = 100;

#[derive(Debug)]
pub(crate) struct LocalPool {
    pub(super) pool: Arc<Pool>,
    pub(super) worker: usize,
    pub(super) endpoints: RefCell<watch::Receiver<Vec<Arc<Endpoint>>>>,
    pub(super) peers: RefCell<Peers>,
    pub(super) next: Cell<usize>,
}

/// Whose request it is, and of what kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sender<'a> {
    pub(crate) kind: Kind,
    /// For a pool that keeps each client on one server.
    pub(crate) client_hash: Option<u64>,
    pub(crate) claimant: Claimant,
    /// Set once a server may have the request. Until then it costs its client nothing.
    pub(crate) was_sent: &'a Cell<bool>,
    /// `None` if nobody waits for the answer.
    pub(crate) client: Option<&'a Client>,
}

/// Where a response is coming from. Its body keeps this.
#[derive(Debug)]
pub(crate) struct Source {
    peer: Rc<Peer>,
    stream: Option<Http2Stream>,
    claim: SlotClaim,
    /// `None` while no client is reading the response.
    slot: Option<SlotGuard>,
    _permit: Permit,
}

impl Source {
    /// Accounts the pool's slot and the upstream connection to the client that reads the response.
    pub(crate) fn account_to(&mut self, client: &Client) {
        let slot = self.slot.get_or_insert_with(|| SlotGuard::new(client, self.claim));
        slot.set_upstream_connection(self.stream.as_ref().map(|_| STREAM_WINDOW as usize));
    }
}

impl LocalPool {
    pub(crate) fn new(pool: &Arc<Pool>, worker: usize) -> Rc<Self> {
        let mut endpoints = pool.endpoints.subscribe();
        endpoints.mark_changed();
        let (endpoints, peers) = (RefCell::new(endpoints), RefCell::default());
        Rc::new(Self { pool: Arc::clone(pool), worker, endpoints, peers, next: Cell::new(worker) })
    }

    pub(crate) fn shared(&self) -> &Arc<Pool> {
        &self.pool
    }

    pub(crate) fn settings(&self) -> &PoolSettings {
        &self.pool.settings
    }

    /// Returns once the response's head has come and is fit to pass on.
    pub(crate) async fn send(
        &self,
        head: &mut Parts,
        upload: &Upload,
        sender: Sender<'_>,
    ) -> Result<(Response<Incoming>, Source), Failure> {
        let mut permit = self.enter(head, upload, sender).await?;
        let claim = self.build_slot_claim(sender);
        let slot = sender.client.map(|client| SlotGuard::new(client, claim));
        let sent = self.deliver(head, upload, sender, slot.as_ref()).await;
        permit.answer(
            sent.as_ref().map_or_else(Failure::outcome, |(response, ..)| outcome_of(response.status())),
        );
        sent.map(|(response, peer, stream)| (response, Source { peer, stream, claim, slot, _permit: permit }))
    }

    async fn deliver(
        &self,
        head: &mut Parts,
        upload: &Upload,
        sender: Sender<'_>,
        slot: Option<&SlotGuard>,
    ) -> Result<(Response<Incoming>, Rc<Peer>, Option<Http2Stream>), Failure> {
        let (settings, kind, peers, started) = (self.settings(), sender.kind, self.peers(), Instant::now());
        let (mut unreachable, mut resends) = (Vec::new(), 0);
        let (mut peer, mut attempt) = (self.choose(&peers, sender, head, &unreachable))
            .map_err(|wait| wait.map_or_else(|| self.no_address(), |wait| self.count_refusal(wait)))?;
        loop {
            let protocol = peer.protocol(settings, kind);
            // If one idle connection was stale, the older ones are too.
            let reused = if resends == 0 { peer.reuse(protocol, head.method.is_idempotent()) } else { None };
            let was_reused = reused.is_some();
            let connection = match reused {
                Some(connection) => Ok(connection),
                None => Box::pin(peer.connect(settings, protocol, sender.client)).await,
            };
            let failure = match connection {
                Err(failure) => failure,
                Ok(connection) => {
                    if let Some(attempt) = &attempt {
                        attempt.record_connection();
                    }
                    let window_bytes =
                        matches!(connection, Connection::Http2(_)).then_some(STREAM_WINDOW as usize);
                    slot.iter().for_each(|slot| slot.set_upstream_connection(window_bytes));
                    let was_sent_before = sender.was_sent.replace(true);
                    let outcome = match &connection {
                        Connection::Http1(http) => {
                            let sent = pin!(http.send(self.request(head, upload, peer, Version::HTTP_11)?));
                            self.await_head(sent, upload, kind).await
                        }
                        Connection::Http2(http) => {
                            let sent = pin!(http.send(self.request(head, upload, peer, Version::HTTP_2)?));
                            self.await_head(sent, upload, kind).await
                        }
                    };
                    let stream = if let Connection::Http2(stream) = connection { Some(stream) } else { None };
                    let (failure, fate) = match outcome {
                        Ok(mut response) => {
                            self.pool.reported.take_from(response.headers_mut());
                            upload.commit();
                            self.note_response(peer, attempt, head, &response, started);
                            return Ok((response, Rc::clone(peer), stream));
                        }
                        Err(failed) => failed,
                    };
                    let is_unseen = matches!(fate, Fate::Unseen | Fate::TurnedAway);
                    let was_shared = stream.as_ref().is_some_and(|stream| !stream.is_first());
                    if let Some(stream) = stream.filter(|_| failure.kind().is_some()) {
                        if fate == Fate::TurnedAway {
                            peer.http2.note_turned_away(&stream);
                        }
                        peer.http2.retire(&stream);
                    }
                    sender.was_sent.set(was_sent_before || !is_unseen);
                    let is_safe = is_unseen
                        || (fate == Fate::ConnectionLost
                            && (was_reused || was_shared)
                            && head.method.is_idempotent());
                    if !is_safe || !upload.can_replay() {
                        self.note_failure(peer, attempt, head, &failure);
                        return Err(failure);
                    }
                    let max_resends =
                        if is_unseen && was_shared { MAX_RESENDS_IN_A_BURST } else { MAX_RESENDS };
                    if resends < max_resends && started.elapsed() < settings.response_timeout {
                        resends += 1;
                        continue;
                    }
                    failure
                }
            };
            // The server has not acted on the request, so another may have it.
            self.note_failure(peer, attempt, head, &failure);
            unreachable.push(peer);
            (peer, attempt) = (self.choose(&peers, sender, head, &unreachable).ok())
                .filter(|_| started.elapsed() < settings.response_timeout)
                .ok_or(failure)?;
        }
    }

    /// The request as `peer` should get it. `head` is left with a copy, in case of another attempt.
    fn request(
        &self,
        head: &mut Parts,
        upload: &Upload,
        peer: &Peer,
        version: Version,
    ) -> Result<Request<Attempt>, Failure> {
        let server = &self.settings().servers[peer.endpoint.server];
        // The original goes, because hyper reuses its header table and that has grown to fit.
        let mut head = std::mem::replace(head, head.clone());
        let body = upload.attempt();
        let aimed = if version == Version::HTTP_2 {
            let clients = head.headers.remove(HOST);
            server
                .url
                .aim(&mut head.uri, server.host.as_ref().or(clients.as_ref()).or(Some(&server.url.authority)))
        } else {
            if let Some(host) = &server.host {
                head.headers.insert(HOST, host.clone());
            } else if !head.headers.contains_key(HOST) {
                head.headers.insert(HOST, server.url.authority.clone());
            }
            match body.size_hint().exact() {
                // Left to itself, hyper takes a GET of unknown length to have no body.
                None => drop(head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"))),
                // HTTP/2 needs no length to say so, but some HTTP/1 servers answer 411 without one.
                Some(0) if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {
                    head.headers.insert(CONTENT_LENGTH, HeaderValue::from_static("0"));
                }
                Some(_) => {}
            }
            server.url.aim(&mut head.uri, None)
        };
        head.version = version;
        aimed.map(|()| Request::from_parts(head, body)).map_err(|_| Failure::BadTarget)
    }

    /// The server's time runs only while it is not waiting for more of the request.
    fn await_head(
        &self,
        mut sent: Pin<&mut impl Future<Output = Sent>>,
        upload: &Upload,
        kind: Kind,
    ) -> impl Future<Output = Result<Response<Incoming>, (Failure, Fate)>> {
        let (mut alarm, sent_at) = (Alarm::default(), Tick::now());
        poll_fn(move |cx| {
            let Poll::Ready(outcome) = sent.as_mut().poll(cx) else {
                let PoolSettings { response_timeout, stream_timeout, .. } = *self.settings();
                let (limit, failure) = match (upload.waits_for_client(), kind) {
                    (false, _) => (response_timeout, Failure::ResponseTimeout),
                    (true, Kind::Grpc) => (stream_timeout, Failure::Client(BodyFault::Stalled)),
                    // The body times itself.
                    (true, _) => (std::time::Duration::MAX, Failure::Client(BodyFault::Stalled)),
                };
                let due = sent_at.max(upload.moved()).after(limit);
                ready!(alarm.poll_at(cx, due.min(Tick::now().after(response_timeout))));
                return Poll::Ready(Err((failure, Fate::Other)));
            };
            Poll::Ready(match (outcome, upload.fault()) {
                (Ok(mut response), _) => match headers::prepare_response(&mut response, kind) {
                    Ok(()) => Ok(response),
                    Err(reason) => Err((Failure::Broken(reason.into()), Fate::Other)),
                },
                (Err(_), Some(fault)) => Err((Failure::Client(fault), Fate::Other)),
                (Err(error), None) => {
                    let fate = if error.message().is_some() { Fate::Unseen } else { fate(error.error()) };
                    Err((Failure::Broken(error.into_error().into()), fate))
                }
            })
        })
    }

    fn note_response(
        &self,
        peer: &Peer,
        attempt: Option<surge::Attempt>,
        head: &Parts,
        response: &Response<Incoming>,
        started: Instant,
    ) {
        self.pool.stats.note_response(self.worker, response.status(), started.elapsed());
        if let Some(breaker) = &peer.endpoint.breaker {
            self.note_health(peer, attempt, head, breaker.health_of(response.status(), response.headers()));
        }
    }

    fn note_failure(&self, peer: &Peer, attempt: Option<surge::Attempt>, head: &Parts, failure: &Failure) {
        self.count_and_log(Some(peer), failure);
        self.note_health(peer, attempt, head, failure.health());
    }

    fn no_address(&self) -> Failure {
        self.count_and_log(None, &Failure::NoAddress);
        Failure::NoAddress
    }

    /// For a failure in a response's body, which says little about the server's health.
    pub(crate) fn report(&self, source: &Source, failure: &Failure) {
        self.count_and_log(Some(&source.peer), failure);
    }

    fn count_and_log(&self, peer: Option<&Peer>, failure: &Failure) {
        let Some(kind) = failure.kind() else { return };
        self.pool.stats.note_error(self.worker, kind);
        if let Some(repeats) = self.pool.error_log.pass() {
            let address = peer.map(|peer| tracing::field::display(peer.endpoint.address));
            warn!(pool = %self.settings().label, address, repeats, "upstream error: {}", failure.with_causes());
        }
    }

    fn note_health(&self, peer: &Peer, attempt: Option<surge::Attempt>, head: &Parts, health: Health) {
        let Some(states) = attempt.and_then(|attempt| attempt.finish(head, health)) else {
            return;
        };
        let is_up = states.map(|state| state <= BreakerState::Ramping);
        let change = match (is_up, health) {
            ([true, false], Health::Resting(_) | Health::RateLimited(_)) => {
                "returned Retry-After, so its breaker is open"
            }
            ([true, false], _) => "keeps failing, so its breaker is open",
            ([false, true], _) => "is answering again",
            _ => return,
        };
        if let Some(repeats) = self.pool.health_log[usize::from(is_up[1])].pass() {
            info!(pool = %self.settings().label, repeats, "{} {change}", peer.endpoint.address);
        }
    }
}
