//! A GET or HEAD on a cached route: a hit, a wait for another's fetch, or a fetch of its own.

use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Response};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::entry::{Entry, Freshness, shorten_if_unmodified};
use super::fetch::{Fetch, Fetched};
use super::fields::{directive, refresh_age};
use super::key::{key, target};
use super::page::{Address, Landing, Query, Rank};
use super::resource::{host_name, resource};
use super::settings::CachedRoute;
use super::stats::Outcome;
use super::step::forward;
use super::store::{Boarding, Errand, Store, Ticket};
use crate::gateway::reply::Reply;
use crate::gateway::upload::Upload;
use crate::gateway::upstream::{Failure, LocalPool, Sender};

pub(super) static CACHE_STATUS: HeaderName = HeaderName::from_static("cache-status");

/// A first wait may only show what the response varies on, and a second may lose its leader or see it fail.
const MAX_WAITS: usize = 3;

/// As the client sent it.
pub(super) type Host = SmallVec<u8, 48>;

#[derive(Debug)]
pub(crate) struct Read<'a> {
    pub(super) store: &'a Arc<Store>,
    pub(super) route: &'a CachedRoute,
    pub(super) host: Host,
    pub(super) is_tls: bool,
    pub(super) has_credentials: bool,
}

impl Read<'_> {
    fn query<'a>(&self, head: &'a Parts, sender: Sender) -> Query<'a> {
        Query {
            key: key(self.route.id, self.is_tls, &self.host, head),
            headers: &head.headers,
            client: sender.claimant.client,
            has_credentials: self.has_credentials,
            refresh_age: self.route.allows_refresh.then(|| refresh_age(&head.headers)).flatten(),
        }
    }

    fn board(&self, query: &Query, head: &Parts, errand: Errand, rank: Rank) -> Boarding {
        let host = host_name(&self.host);
        let resource = resource(&host, head.uri.path());
        let address = Address { route: self.route.id, host, target: target(head).to_owned(), resource };
        self.store.board(query, address, errand, rank)
    }

    fn fetch(&self, ticket: Ticket, stored: Option<Arc<Entry>>, pool: &Rc<LocalPool>, head: &Parts) -> Fetch {
        let mut head = head.clone();
        head.method = Method::GET;
        Fetch { ticket, stored, defaults: self.route.defaults, pool: Rc::clone(pool), head }
    }

    /// The answer, if it can be given without waiting.
    pub(super) fn hit(&self, pool: &Rc<LocalPool>, head: &Parts, sender: Sender) -> Option<Response<Reply>> {
        let query = self.query(head, sender);
        let (entry, now) = (self.store.find(&query)?, Instant::now());
        match entry.freshness(now, query.refresh_age) {
            Freshness::Fresh => Some(self.serve_fresh(&entry, head, now)),
            Freshness::Refreshable => {
                if allows_storing(head)
                    && let Boarding::Fetch(ticket, stored) =
                        self.board(&query, head, Errand::Refresh, rank(pool, sender))
                    && ticket.leads
                {
                    self.fetch(ticket, stored, pool, head).refresh(sender);
                }
                let status = format!("tidegate; hit; ttl={}", time_to_live(&entry, now));
                Some(self.label(entry.respond(&head.headers, now).map(Reply::cached), Outcome::Stale, status))
            }
            Freshness::Stale => None,
        }
    }

    fn serve_fresh(&self, entry: &Entry, head: &Parts, now: Instant) -> Response<Reply> {
        let response = entry.respond(&head.headers, now).map(Reply::cached);
        self.label(response, Outcome::Hit, const { HeaderValue::from_static("tidegate; hit") })
    }

    pub(super) async fn miss(
        &self,
        pool: &Rc<LocalPool>,
        head: &mut Parts,
        sender: Sender<'_>,
    ) -> Result<Response<Reply>, Failure> {
        let query = self.query(head, sender);
        let reason = match self.store.find(&query).map(|stored| stored.freshness(Instant::now(), None)) {
            None => "miss",
            Some(Freshness::Stale) => "stale",
            Some(_) => "request",
        };
        let (mut waits, arrived) = (0, Instant::now());
        let fetched = loop {
            let errand = if waits < MAX_WAITS { Errand::Miss } else { Errand::Alone };
            let may_store = head.method == Method::GET && allows_storing(head);
            match may_store.then(|| self.board(&query, head, errand, rank(pool, sender))) {
                Some(Boarding::Ready(entry)) => return Ok(self.serve_fresh(&entry, head, Instant::now())),
                Some(Boarding::Wait(mut flight)) => {
                    let landing = flight.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
                    match landing {
                        Some(Landing::Shared(entry))
                            if entry.is_open_to(self.has_credentials)
                                && entry.is_selected_by(&head.headers) =>
                        {
                            let response = entry.respond(&head.headers, Instant::now()).map(Reply::cached);
                            let status = format!("tidegate; fwd={reason}; collapsed");
                            return Ok(self.label(response, Outcome::Collapsed, status));
                        }
                        Some(Landing::Failed) => match self.fall_back(head, sender, "; collapsed") {
                            Some(response) => return Ok(response),
                            None if arrived.elapsed() >= pool.settings().response_timeout => {
                                break Err(Failure::ResponseTimeout);
                            }
                            // The failure may be its caller's own, or over. One more call tells, without a herd.
                            None => waits = (waits + 1).max(MAX_WAITS - 1),
                        },
                        _ => waits += 1,
                    }
                }
                Some(Boarding::Fetch(ticket, stored)) => {
                    let fetch = self.fetch(ticket, stored, pool, head);
                    if !fetch.ticket.leads {
                        break fetch.run(sender).await;
                    }
                    let stopped = || Err(Failure::Broken("the gateway is stopping".into()));
                    break fetch.detach(sender).await.unwrap_or_else(stopped);
                }
                Some(Boarding::Full) | None => {
                    break forward(pool, head, Upload::default(), sender).await.map(Fetched::unkept);
                }
            }
        };
        self.conclude(fetched, head, sender, reason)
    }

    fn conclude(
        &self,
        fetched: Result<Fetched, Failure>,
        head: &Parts,
        sender: Sender,
        reason: &str,
    ) -> Result<Response<Reply>, Failure> {
        let Fetched { mut response, status, is_kept } = match fetched {
            Ok(fetched) => fetched,
            Err(failure) => {
                return self
                    .fall_back(head, sender, "")
                    .ok_or(failure)
                    .inspect_err(|_| self.route.tally.add(Outcome::Miss));
            }
        };
        let forwarded = format!("; fwd-status={}", status.as_u16());
        if status.is_server_error()
            && let Some(response) = self.fall_back(head, sender, &forwarded)
        {
            return Ok(response);
        }
        let outcome = if status == response.status() { Outcome::Miss } else { Outcome::Revalidated };
        shorten_if_unmodified(&mut response, &head.headers, || Reply::own(Bytes::new()));
        let kept = if is_kept { "; stored" } else { "" };
        Ok(self.label(response, outcome, format!("tidegate; fwd={reason}{forwarded}{kept}")))
    }

    /// It looks again, because the response that was there before the fetch may have been invalidated since.
    fn fall_back(&self, head: &Parts, sender: Sender, parameters: &str) -> Option<Response<Reply>> {
        let now = Instant::now();
        let entry =
            self.store.find(&self.query(head, sender)).filter(|entry| entry.can_replace_error(now))?;
        let ttl = time_to_live(&entry, now);
        let status = format!("tidegate; fwd=stale{parameters}; ttl={ttl}; detail=stale-if-error");
        Some(self.label(entry.respond(&head.headers, now).map(Reply::cached), Outcome::StaleIfError, status))
    }

    fn label(
        &self,
        mut response: Response<Reply>,
        outcome: Outcome,
        status: impl TryInto<HeaderValue>,
    ) -> Response<Reply> {
        self.route.tally.add(outcome);
        if let Ok(status) = status.try_into() {
            response.headers_mut().try_append(&CACHE_STATUS, status).ok();
        }
        response
    }
}

fn rank(pool: &LocalPool, sender: Sender) -> Rank {
    let priority = sender.claimant.priority;
    Rank { priority, overtakes: priority > 0 && pool.has_backlog() }
}

fn allows_storing(head: &Parts) -> bool {
    directive(&head.headers, "no-store").is_none()
}

/// In seconds, and negative once it is stale.
fn time_to_live(entry: &Entry, now: Instant) -> i64 {
    (entry.about.terms.fresh_until.as_secs_f64() - entry.age(now).as_secs_f64()).floor() as i64
}
