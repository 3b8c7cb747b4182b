//! One request's way through the gateway: identify, decide, prepare, hold, send, conclude.

use std::cell::Cell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use tidegate::{BodyInspector, Decision, Identity, Inspection, LogEntry, Problem};

use super::cache::{self, Arrival, Visit};
use super::conclusion::{Concluding, Underway};
use super::headers::{self, Forwarding, Kind, Session, Unfit};
use super::reply::Reply;
use super::upload::Upload;
use super::upstream::{LocalPool, Sender};
use super::{Gateway, Latest, Snapshot};
use crate::access::{self, Access, Proof};
use crate::observe::Logged;
use crate::runtime::{BodyFault, Client, Handler, RequestBody};

/// One worker's gateway.
#[derive(Debug)]
pub(crate) struct Proxy {
    worker: usize,
    local: Latest<Local>,
}

/// A snapshot, with this worker's connections to each of its pools.
#[derive(Debug)]
struct Local {
    snapshot: Arc<Snapshot>,
    pools: Vec<Rc<LocalPool>>,
}

impl Local {
    fn new(snapshot: Arc<Snapshot>, worker: usize, previous: &[Rc<LocalPool>]) -> Self {
        let previous: HashMap<_, _> =
            previous.iter().map(|local| (Arc::as_ptr(local.shared()), local)).collect();
        let pools = snapshot.pools.iter().map(|pool| match previous.get(&Arc::as_ptr(pool)) {
            Some(local) => Rc::clone(local),
            None => LocalPool::new(pool, worker),
        });
        Self { pools: pools.collect(), snapshot }
    }
}

impl Proxy {
    pub(crate) fn new(gateway: &Gateway, worker: usize) -> Self {
        Self { worker, local: Latest::new(gateway, |snapshot| Local::new(snapshot, worker, &[])) }
    }
}

impl Handler for Proxy {
    type Body = Logged<Concluding>;
    type Session = Session;

    fn identify_client(&self, peer: IpAddr, headers: &HeaderMap) -> Option<IpAddr> {
        let local = self.local.get(|snapshot, before| Local::new(snapshot, self.worker, &before.pools));
        local.snapshot.limiter.policy().identify_client_network(peer, headers)
    }

    fn handle(
        &self,
        request: Request<RequestBody>,
        client: &Client,
        session: &Session,
    ) -> impl Future<Output = Response<Self::Body>> {
        let local = self.local.get(|snapshot, before| Local::new(snapshot, self.worker, &before.pools));
        let (mut head, body) = request.into_parts();
        async move {
            let Snapshot { limiter, access, cache, pages, .. } = &*local.snapshot;
            let request = tidegate::Request::new(&head).peer(client.peer).body_framing(head.version, &body);
            let upload = Upload::new(body);
            let proof = access.identify(limiter, &request).await;
            if pages.has(&head) {
                let entry = limiter.log_undecided(&proof.shown_with(request));
                return own(entry, Box::pin(pages.answer(&local.snapshot, &head, request, &proof)).await);
            }
            let inspector =
                (!upload.is_empty()).then(|| limiter.policy().new_body_inspector(&proof.shown_with(request)));
            let inspection = match inspector.flatten() {
                None => None,
                Some(inspector) => {
                    match Box::pin(inspect_body(&local.snapshot, request, &proof, &upload, inspector)).await {
                        Ok(inspection) => Some(inspection),
                        Err(rejection) => return *rejection,
                    }
                }
            };
            let was_sent = Cell::new(false);
            let way = Way { local: &local, client, session, identity: proof.identity(), was_sent: &was_sent };
            let (visit, free_hit);
            // In a block, so that the plan takes no room in this future.
            let charging = {
                let request = match &inspection {
                    Some(inspection) => request.inspected_body(inspection),
                    // The query can still give a field its value.
                    None if upload.is_empty() => request.body(&[], true),
                    None => request,
                };
                let mut planned = Access::plan(limiter, request, &proof);
                let arrival = Arrival {
                    route: planned.so_far().route(),
                    is_tls: client.is_tls,
                    has_body: !upload.is_empty(),
                    is_identified: way.identity.is_some(),
                };
                visit = cache.visit(limiter.policy(), &head, arrival);
                let look = || way.free_hit(&visit, planned.so_far(), head.clone(), &upload).map(Box::new);
                free_hit = (visit.may_be_free() && planned.is_permitted()).then(look).flatten();
                if free_hit.is_some() {
                    planned.waive();
                }
                access.charge(planned, &proof)
            };
            let mut underway = Underway::new(charging.await, &was_sent);
            let decision = &mut underway.ticket().decision;
            let entry = decision.log_entry();
            if let Some(response) = free_hit {
                return Logged::response(response.map(Concluding::from), entry);
            }
            if let Some(refusal) = decision.refusal() {
                return own(entry, refusal);
            }

            let is_head = head.method == Method::HEAD;
            let answer = async {
                let (pool, sender) = way.prepare(decision, &mut head, &upload)?;
                if decision.is_held() {
                    let turn = upload.while_wanted(Some(client), head.version, decision.ready());
                    Box::pin(turn).await.map_err(Unfit::from)?;
                }
                let answer = cache::answer(&visit, pool, &mut head, upload, sender).await;
                // An answer from the cache counts as well.
                answer.inspect(|_| was_sent.set(true)).map_err(|failure| failure.for_client())
            };
            let response = match answer.await {
                Ok(response) if !underway.ticket().is_open() => underway.pass(response),
                Ok(response) => Box::pin(underway.conclude(response, is_head, client)).await,
                Err(problem) => Box::pin(underway.fail(problem)).await,
            };
            Logged::response(response, entry)
        }
    }
}

/// Reads the body for `inspector`, unless something that needs no body rejects the request first.
async fn inspect_body(
    Snapshot { limiter, access, .. }: &Snapshot,
    request: tidegate::Request<'_>,
    proof: &Proof,
    upload: &Upload,
    inspector: Box<BodyInspector>,
) -> Result<Box<Inspection>, Box<Response<Logged<Concluding>>>> {
    let preview = access.charge(Access::plan(limiter, request.before_body(), proof), proof).await.decision;
    let (request, caller) = (proof.shown_with(request).metered(), preview.caller().clone());
    if let Some(decision) = limiter.reject_before_body(&request, preview).await
        && let Some(response) = decision.refusal()
    {
        return Err(own(decision.log_entry(), response).into());
    }
    upload.inspect(inspector).await.map(Box::new).map_err(|fault| {
        own(limiter.log_undecided(&request), Problem::from(Unfit::from(fault)).response(caller)).into()
    })
}

/// What stays the same along one request's way.
struct Way<'a> {
    local: &'a Local,
    client: &'a Client,
    session: &'a Session,
    identity: Option<&'a Identity>,
    was_sent: &'a Cell<bool>,
}

impl<'a> Way<'a> {
    /// Looks in the cache before anything is charged. It takes a copy of the head, which a miss still needs as it came.
    fn free_hit(
        &self,
        visit: &Visit,
        decision: &Decision,
        mut head: Parts,
        upload: &Upload,
    ) -> Option<Response<Reply>> {
        let (pool, sender) = self.prepare(decision, &mut head, upload).ok()?;
        visit.hit(pool, &head, sender)
    }

    /// Finds an admitted request's pool, and makes its head what that pool should get.
    fn prepare(
        &self,
        decision: &Decision,
        head: &mut Parts,
        upload: &Upload,
    ) -> Result<(&'a Rc<LocalPool>, Sender<'a>), Unfit> {
        let Self { local: Local { snapshot, pools }, client, session, identity, was_sent } = *self;
        let pool = snapshot.routing.pool(decision.route());
        let pool = &pools[pool.ok_or(Unfit(StatusCode::NOT_FOUND, "No route serves this request."))?];
        if upload.is_too_large() {
            return Err(BodyFault::TooLarge.into());
        }
        let settings = pool.settings();
        let policy = snapshot.limiter.policy();
        let client_hash = (settings.sticky_by.as_ref()).and_then(|by| {
            policy.client_hash(by, &tidegate::Request::new(head).peer(client.peer).identity(identity))
        });
        let forwarding = if settings.withholds_address {
            Forwarding::Withheld
        } else if policy.trusts(client.peer) {
            Forwarding::TheirsAndOurs
        } else {
            Forwarding::Ours
        };
        if forwarding != Forwarding::TheirsAndOurs {
            headers::remove_proxy_claims(&mut head.headers, &policy.file().identity);
        }
        let kind = headers::prepare_request(head, client, session, forwarding)?;
        if let Some(identity) = identity.filter(|_| !settings.withholds_identity) {
            access::announce(policy, identity, &mut head.headers);
        }
        if decision.needs_plain_body() {
            head.headers.insert(ACCEPT_ENCODING, const { HeaderValue::from_static("identity") });
        }
        settings.rewrite(head)?;
        if kind == Kind::Grpc {
            upload.allow_pauses();
        }
        let claimant = snapshot.limiter.claimant(identity, decision.client());
        Ok((pool, Sender { kind, client_hash, claimant, was_sent, client: Some(client) }))
    }
}

impl From<BodyFault> for Unfit {
    fn from(fault: BodyFault) -> Self {
        Self(fault.status(), fault.detail())
    }
}

impl From<Unfit> for Problem {
    fn from(Unfit(status, detail): Unfit) -> Self {
        Self::new(status, detail)
    }
}

fn own(entry: Option<LogEntry>, response: Response<Bytes>) -> Response<Logged<Concluding>> {
    Logged::response(response.map(|body| Reply::own(body).into()), entry)
}
