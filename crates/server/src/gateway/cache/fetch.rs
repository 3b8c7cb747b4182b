//! Asking the upstream on the cache's behalf, and storing what it says.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use http::header::{ETAG, IF_MODIFIED_SINCE, IF_NONE_MATCH, LAST_MODIFIED};
use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use tokio::sync::oneshot;
use tokio::task::spawn_local;
use tokio::time::Instant;

use super::entry::{Description, Entry};
use super::fields::is_same_tag;
use super::fill::Fill;
use super::step::forward;
use super::store::Ticket;
use super::terms::{Defaults, Terms, is_public};
use crate::gateway::headers::EndsWithConnection;
use crate::gateway::reply::Reply;
use crate::gateway::upload::Upload;
use crate::gateway::upstream::{Failure, LocalPool, Sender};

#[derive(Debug)]
pub(super) struct Fetch {
    pub(super) ticket: Ticket,
    pub(super) stored: Option<Arc<Entry>>,
    pub(super) defaults: Defaults,
    pub(super) pool: Rc<LocalPool>,
    pub(super) head: Parts,
}

#[derive(Debug)]
pub(super) struct Fetched {
    pub(super) response: Response<Reply>,
    /// The upstream's own, which is 304 where it confirmed a stored response.
    pub(super) status: StatusCode,
    pub(super) is_kept: bool,
}

/// Tells a request whether its detached fetch went out, however the wait for it ends.
struct ReportSent<'a> {
    from: Rc<Cell<bool>>,
    to: &'a Cell<bool>,
}

impl Drop for ReportSent<'_> {
    fn drop(&mut self) {
        self.to.set(self.from.get());
    }
}

impl Fetch {
    /// Runs in a task of its own, so that the others' answer does not hang on one client.
    /// The result is `None` if the worker is stopping.
    pub(super) async fn detach(self, sender: Sender<'_>) -> Option<Result<Fetched, Failure>> {
        let _interest = self.ticket.interest();
        let (was_sent, outcome) = self.spawn(sender);
        let _report = ReportSent { from: was_sent, to: sender.was_sent };
        outcome.await.ok()
    }

    fn spawn(self, sender: Sender) -> (Rc<Cell<bool>>, oneshot::Receiver<Result<Fetched, Failure>>) {
        let Sender { kind, client_hash, claimant, .. } = sender;
        let (unwanted, deserted) = (self.ticket.unwanted(), self.ticket.deserted());
        let (was_sent, (report, outcome)) = (Rc::new(Cell::new(false)), oneshot::channel());
        let shared = Rc::clone(&was_sent);
        spawn_local(async move {
            let sender = Sender { kind, client_hash, claimant, was_sent: &shared, client: None };
            // One that is still in the pool's queue has no work to save.
            let given_up = async {
                unwanted.await;
                if shared.get() {
                    deserted.await;
                }
            };
            tokio::select! {
                biased;
                () = given_up => {}
                fetched = self.run(sender) => drop(report.send(fetched)),
            }
        });
        (was_sent, outcome)
    }

    /// Runs to the end of the body, though no client waits for it.
    pub(super) fn refresh(self, sender: Sender) {
        let (mut interest, (_, fetched)) = (self.ticket.interest(), self.spawn(sender));
        spawn_local(async move {
            drop(fetched.await);
            interest.changed().await.ok();
        });
    }

    pub(super) async fn run(mut self, sender: Sender<'_>) -> Result<Fetched, Failure> {
        loop {
            let (asks_for_itself, asked) = (self.set_conditions(), Instant::now());
            let answer = forward(&self.pool, &mut self.head, Upload::default(), sender).await;
            let response = match answer {
                Ok(response) if !response.status().is_server_error() => response,
                failed => {
                    self.ticket.fail();
                    return failed.map(Fetched::unkept);
                }
            };
            if response.status() != StatusCode::NOT_MODIFIED {
                return Ok(self.keep(response, asked));
            }
            match self.stored.take().filter(|_| asks_for_itself) {
                // It answers the client's own conditions, and says nothing of what can be stored.
                None => return Ok(Fetched::unkept(response)),
                Some(stored) if confirms(response.headers(), &stored) => {
                    return Ok(self.renew(&stored, response.headers(), asked));
                }
                Some(stored) => {
                    self.ticket.discard(&stored);
                    self.remove_conditions();
                }
            }
        }
    }

    /// Returns whether the request now asks if the stored response still holds.
    fn set_conditions(&mut self) -> bool {
        // Where nothing is likely to be stored, the client's conditions save the upstream a body.
        if self.ticket.leads || self.stored.is_some() {
            self.remove_conditions();
        }
        let Some(stored) = self.stored.as_ref().filter(|stored| stored.about.status.is_success()) else {
            return false;
        };
        // With both, some servers go by the date, which misses a second change within one second.
        let validator = [(ETAG, IF_NONE_MATCH), (LAST_MODIFIED, IF_MODIFIED_SINCE)].into_iter().find_map(
            |(validator, condition)| Some((condition, stored.about.headers.get(validator)?.clone())),
        );
        validator.map(|(condition, value)| self.head.headers.insert(condition, value)).is_some()
    }

    fn remove_conditions(&mut self) {
        self.head.headers.remove(IF_NONE_MATCH);
        self.head.headers.remove(IF_MODIFIED_SINCE);
    }

    fn describe(&self, status: StatusCode, headers: &HeaderMap, asked: Instant) -> Option<Description> {
        let mut terms = Terms::of(status, headers, self.ticket.has_credentials, self.defaults)?;
        // RFC 9111, 4.2.3: the wait for a response is part of its age. A route's own times start when it arrives.
        if terms.states_lifetime {
            terms.first_age += asked.elapsed();
        }
        Some(Description::new(status, headers, terms, &self.head.headers))
    }

    fn keep(self, response: Response<Reply>, asked: Instant) -> Fetched {
        let status = response.status();
        // Such a body looks the same whether it is whole or cut short.
        let is_framed = response.extensions().get::<EndsWithConnection>().is_none();
        let about = self.describe(status, response.headers(), asked).filter(|_| is_framed);
        let length = response.body().size_hint().exact();
        let Some(fill) = about.and_then(|about| Fill::new(about, length, &self.ticket)) else {
            let is_about_caller = status.is_client_error() && !matches!(status.as_u16(), 404 | 410);
            // One client's bad request must not cost the others their response, or their shared fetch.
            if is_about_caller && self.stored.is_some() {
                self.ticket.pass_on();
            } else {
                self.stored.iter().for_each(|stored| self.ticket.discard(stored));
                self.ticket.release();
            }
            return Fetched::unkept(response);
        };
        let response = response.map(|body| Reply::filling(fill.start(body, self.ticket, self.head.headers)));
        Fetched { response, status, is_kept: true }
    }

    fn renew(self, stored: &Arc<Entry>, update: &HeaderMap, asked: Instant) -> Fetched {
        let may_be_personal = self.ticket.has_credentials && !is_public(update);
        let about =
            self.describe(stored.about.status, &stored.updated_headers(update, may_be_personal), asked);
        let most = self.ticket.store.bounds().entry_size;
        let renewed = about.filter(|about| about.text_size() + stored.body.len() <= most).and_then(|about| {
            let share = self.ticket.store.reserve(about.weight())?;
            Some(Entry::new(about, Arc::clone(&stored.body), self.ticket.fetch, share))
        });
        let is_kept = renewed.is_some();
        if let Some(entry) = renewed {
            self.ticket.store(entry, &self.head.headers);
        } else {
            self.ticket.discard(stored);
            self.ticket.release();
        }
        let mut response = Response::new(Reply::cached(stored.body.read_from(0)));
        *response.status_mut() = stored.about.status;
        *response.headers_mut() = stored.updated_headers(update, false);
        Fetched { response, status: StatusCode::NOT_MODIFIED, is_kept }
    }
}

impl Fetched {
    pub(super) fn unkept(response: Response<Reply>) -> Self {
        Self { status: response.status(), response, is_kept: false }
    }
}

/// Whether a 304 is about the stored response, and not some other version.
fn confirms(update: &HeaderMap, stored: &Entry) -> bool {
    let tags = update.get(ETAG).zip(stored.about.headers.get(ETAG));
    tags.is_none_or(|(new, old)| is_same_tag(new.as_bytes(), old.as_bytes()))
}
