//! The end of an admitted request: settling its costs, and holding back its response until they are recorded.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::LazyLock;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Response, StatusCode};
use http_body::Body;
use tidegate::{CostReader, Costs, Problem, SettlingBody, get_counted_status};
use tracing::warn;

use super::reply::Reply;
use crate::access::{Ticket, UNRECORDED};
use crate::runtime::{Client, LogGate};

/// A response's body that owns its ticket.
pub(super) type Concluding = SettlingBody<Reply>;

/// A ticket whose request is on its way. If the client leaves, it is billed only if the upstream got the request.
#[derive(Debug)]
pub(super) struct Underway<'a> {
    ticket: Option<Ticket>,
    was_sent: &'a Cell<bool>,
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.ticket.iter_mut().filter(|_| self.was_sent.get()).for_each(Ticket::record_estimates);
    }
}

impl<'a> Underway<'a> {
    pub(super) fn new(ticket: Ticket, was_sent: &'a Cell<bool>) -> Self {
        Self { ticket: Some(ticket), was_sent }
    }

    pub(super) fn ticket(&mut self) -> &mut Ticket {
        self.ticket.as_mut().expect("only the methods that consume this take the ticket")
    }

    /// Tidegate's own answer, which is never billed.
    pub(super) async fn fail(mut self, problem: Problem) -> Response<Concluding> {
        let was_sent = self.was_sent.get();
        let ticket = self.ticket();
        ticket.waive();
        ticket.decision.settle(problem.status(), &Costs::all((!was_sent).then_some(0))).await;
        let mut response = problem.response(ticket.decision.caller());
        ticket.decision.write_headers(response.headers_mut());
        response.map(|body| Reply::own(body).into())
    }

    /// Only for a ticket that is not open.
    #[inline]
    pub(super) fn pass(mut self, mut response: Response<Reply>) -> Response<Concluding> {
        self.ticket().decision.write_headers(response.headers_mut());
        response.map(Concluding::from)
    }

    /// `is_head` says that the request's method was `HEAD`.
    pub(super) async fn conclude(
        mut self,
        response: Response<Reply>,
        is_head: bool,
        client: &Client,
    ) -> Response<Concluding> {
        let (mut head, reply) = response.into_parts();
        let (ticket, status) = (self.ticket(), get_counted_status(head.status, &head.headers));
        if status.is_server_error() {
            ticket.waive();
        }
        let reader = ticket.decision.reader(status, &head.headers);
        let is_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
        // A server does not poll a body that it will not send.
        let is_empty = is_head || reply.is_end_stream() || matches!(status.as_u16(), 204 | 304);
        if !is_tunnel && (is_empty || reader.has_seen_all()) {
            ticket.decision.settle(status, &reader.costs()).await;
        } else {
            ticket.decision.settle_head(&reader).await;
            if !is_tunnel && !ticket.decision.is_open() {
                warn_of_missing_figure(&reader);
            }
        }
        if ticket.record().await.is_err() {
            client.change_tunnel(|_| None);
            let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, UNRECORDED);
            return Box::pin(self.fail(problem.retry_after(Duration::from_secs(1)))).await;
        }
        ticket.decision.write_headers(&mut head.headers);

        let mut ticket = self.ticket.take().filter(|ticket| ticket.decision.is_open());
        if is_tunnel {
            client.change_tunnel(|tunnel| Some(tunnel.holding(ticket.take())));
        }
        let Some(mut ticket) = ticket else { return Response::from_parts(head, reply.into()) };
        let settle = |reader: CostReader| async move {
            warn_of_missing_figure(&reader);
            let recorded = ticket.settle(Some(reader.status()), &reader.costs()).await;
            // The client has had the body, so the ledger retries an abandoned adjustment until it is stored.
            Ok(recorded.inspect_err(|_| _ = ticket.record().now_or_never())?)
        };
        // Polled first, since a task that is spawned during shutdown never runs.
        let detach = |mut settling: Pin<Box<dyn Future<Output = _> + Send>>| {
            if settling.as_mut().now_or_never().is_none() {
                tokio::task::spawn_local(settling);
            }
        };
        Response::from_parts(head, Concluding::new(reply, reader, settle, detach))
    }
}

/// Otherwise a misspelt `from`, or a server that reports nothing, would bill estimates unnoticed.
fn warn_of_missing_figure(reader: &CostReader) {
    static LOG: LazyLock<LogGate> = LazyLock::new(LogGate::default);
    if reader.status().is_success()
        && !reader.is_interrupted()
        && let Some(name) = reader.lacking().next()
        && let Some(repeats) = LOG.pass()
    {
        warn!(
            repeats,
            "a response gave no cost for `{name}`, so the estimate stays charged; check `cost.from`, \
             and that the upstream reports usage in streams too and obeys `Accept-Encoding: identity`"
        );
    }
}
