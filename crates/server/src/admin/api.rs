//! The admin listener's routes. A new one goes in [`routes`], where it cannot miss the token check.

use std::sync::Arc;

use bytes::Bytes;
use http::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, WWW_AUTHENTICATE};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use prometheus_client::registry::Registry;
use serde_json::{Value, json};
use tidegate::{Caller, Problem};

use super::call::unavailable;
use super::dashboard::{self, Monitor};
use super::listing::{Reply, ReplyBody, reply, whole};
use super::token::Tokens;
use super::{counters, metrics, routes};
use crate::gateway::{Gateway, Snapshot};
use crate::runtime::{Client, Handler, RequestBody};

pub(super) type Answer = Result<Response<Bytes>, Problem>;

#[derive(Debug)]
pub(super) struct Api {
    gateway: Arc<Gateway>,
    registry: Registry,
    pub(super) monitor: Arc<Monitor>,
    pub(super) tokens: Tokens,
}

impl Handler for Arc<Api> {
    type Body = ReplyBody;
    type Session = ();

    async fn handle(&self, request: Request<RequestBody>, _: &Client, (): &()) -> Response<Self::Body> {
        let (request, body) = request.into_parts();
        let mut response = self.route(&request, body).await.unwrap_or_else(|problem| whole(render(problem)));
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

impl Api {
    pub(super) fn new(gateway: &Arc<Gateway>, tokens: Tokens) -> Self {
        let (registry, monitor) = (metrics::registry(gateway), Monitor::new(gateway));
        Self { gateway: Arc::clone(gateway), registry, monitor, tokens }
    }

    async fn route(&self, request: &Parts, body: RequestBody) -> Reply {
        let is_read = matches!(request.method, Method::GET | Method::HEAD);
        if let Some(asset) = dashboard::asset(request.uri.path()).filter(|_| is_read) {
            return Ok(whole(asset));
        }
        let snapshot = self.gateway.snapshot();
        match (request.uri.path(), &request.method) {
            ("/healthz", &Method::GET | &Method::HEAD) => reply(json!({"status": "ok"})),
            ("/readyz", &Method::GET | &Method::HEAD) => self.readiness(&snapshot),
            ("/metrics", &Method::GET | &Method::HEAD) => metrics::scrape(&self.registry).map(whole),
            _ if self.tokens.accept(snapshot.limiter.policy(), &request.headers) => {
                self.guarded(snapshot, request, body).await
            }
            _ => {
                let problem = Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "Send the admin token as `Authorization: Bearer TOKEN`.",
                );
                Ok(with_header(whole(render(problem)), WWW_AUTHENTICATE, "Bearer realm=\"tidegate-admin\""))
            }
        }
    }

    async fn guarded(&self, snapshot: Arc<Snapshot>, request: &Parts, body: RequestBody) -> Reply {
        match request.uri.path() {
            "/" | "/healthz" | "/readyz" | "/metrics" => Ok(whole(wrong_method("GET, HEAD"))),
            path if path.starts_with("/v1/counters") => {
                let plan_of = |account: &str| super::accounts::on_record(&snapshot, account).0;
                counters::route(&snapshot.limiter, request, plan_of).await.map(whole)
            }
            _ => routes::dispatch(snapshot, &self.monitor, request, body).await,
        }
    }

    /// A node stays ready without its database. All nodes lose it together, and they can still serve whatever
    /// meets no quota and tell the rest when to come back.
    fn readiness(&self, snapshot: &Snapshot) -> Reply {
        if self.gateway.is_draining() {
            return Err(unavailable("This node is shutting down."));
        }
        snapshot.limiter.readiness().map_err(unavailable)?;
        let mut answer = json!({"status": "ready"});
        if let Some(ledger) = snapshot.access.ledger() {
            answer["database"] = if ledger.health().problem().is_none() { "up" } else { "down" }.into();
        }
        reply(answer)
    }
}

/// With no CORS headers: no other site's page has any business here.
fn render(problem: Problem) -> Response<Bytes> {
    problem.response(Caller::default())
}

pub(super) fn wrong_method(allowed: &str) -> Response<Bytes> {
    let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, &format!("This path takes {allowed}."));
    let mut response = render(problem);
    response.headers_mut().extend(HeaderValue::from_str(allowed).ok().map(|methods| (ALLOW, methods)));
    response
}

pub(super) fn with_header<B>(
    mut response: Response<B>,
    name: HeaderName,
    value: &'static str,
) -> Response<B> {
    response.headers_mut().insert(name, HeaderValue::from_static(value));
    response
}

pub(crate) fn json_response(body: &Value) -> Response<Bytes> {
    with_header(Response::new(format!("{body}\n").into()), CONTENT_TYPE, "application/json")
}
