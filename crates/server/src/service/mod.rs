//! The decision service: proxies and programs ask it about requests that they serve themselves.

mod body;
mod check;
mod envoy;
mod forward_auth;
mod gate;
mod reservations;
mod settings;
mod stats;

use std::net::IpAddr;
use std::sync::Arc;

use http::{HeaderMap, Method, Request, Response, StatusCode};
use tidegate::Caller;

use self::body::{Rejection, Reply};
use self::forward_auth::Asker;
pub(crate) use self::reservations::Reservations;
pub(crate) use self::settings::{Settings, address, files};
pub(crate) use self::stats::Stats;
use self::stats::{Counts, Outcome, Protocol};
use crate::gateway::{Gateway, Latest, Snapshot};
use crate::runtime::{Client, Handler, RequestBody};

/// One worker's decision service.
#[derive(Debug)]
pub(crate) struct Service {
    snapshot: Latest<Arc<Snapshot>>,
    counts: Arc<Counts>,
    reservations: Arc<Reservations>,
}

/// What a path asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Endpoint {
    Check,
    Batch,
    Settle,
    OpenApi,
    ForwardAuth(Asker),
    Envoy(envoy::Call),
    Unknown,
}

impl Endpoint {
    fn of(path: &str) -> Self {
        match path {
            "/v1/check" => Self::Check,
            "/v1/check/batch" => Self::Batch,
            "/v1/settle" => Self::Settle,
            "/openapi.json" => Self::OpenApi,
            _ if let Some(call) = envoy::Call::of(path) => Self::Envoy(call),
            _ => Asker::of(path).map_or(Self::Unknown, Self::ForwardAuth),
        }
    }

    fn protocol(self) -> Protocol {
        match self {
            Self::Check => Protocol::Check,
            Self::Batch => Protocol::Batch,
            Self::ForwardAuth(asker) => asker.protocol(),
            Self::Envoy(call) => call.protocol(),
            Self::Settle | Self::OpenApi | Self::Unknown => Protocol::Other,
        }
    }

    /// The methods that it takes, as an `Allow` header, if `method` is not one of them.
    fn other_methods(self, method: &Method) -> Option<&'static str> {
        match self {
            Self::ForwardAuth(_) | Self::Unknown => None,
            Self::OpenApi | Self::Envoy(envoy::Call::HttpHealth) => {
                (!matches!(*method, Method::GET | Method::HEAD)).then_some("GET, HEAD")
            }
            _ => (method != Method::POST).then_some("POST"),
        }
    }

    /// Whether it can be called without the token, as by a probe. Nothing that spends or shows a limit may be.
    fn is_public(self) -> bool {
        self == Self::OpenApi || matches!(self, Self::Envoy(call) if call.is_probe())
    }
}

impl Service {
    pub(crate) fn new(gateway: &Gateway, worker: usize) -> Self {
        let (counts, reservations) = (gateway.service_stats().of(worker), Arc::clone(&gateway.reservations));
        Self { snapshot: Latest::new(gateway, |snapshot| snapshot), counts, reservations }
    }
}

impl Handler for Service {
    type Body = Reply;
    type Session = ();
    const REPAIRS_AUTHORITY: bool = true;

    fn identify_client(&self, peer: IpAddr, _: &HeaderMap) -> Option<IpAddr> {
        // A call's headers describe the request that is being checked, so they do not name the caller.
        let snapshot = self.snapshot.get(|snapshot, _| snapshot);
        Some(snapshot.limiter.policy().client_network(peer).addr())
    }

    fn handle(
        &self,
        request: Request<RequestBody>,
        client: &Client,
        (): &(),
    ) -> impl Future<Output = Response<Reply>> {
        let snapshot = self.snapshot.get(|snapshot, _| snapshot);
        let (mut head, body) = request.into_parts();
        async move {
            let endpoint = Endpoint::of(head.uri.path());
            let settings = snapshot.service.as_ref().expect("a reload cannot remove an open service");
            // Each endpoint counts its own decisions. A rejection is counted below.
            let answer: Result<Response<Reply>, Rejection> = match endpoint {
                _ if let Err(rejection) = settings.gate.admit(endpoint, client.peer, &mut head.headers) => {
                    Err(rejection)
                }
                _ if let Some(methods) = endpoint.other_methods(&head.method) => {
                    Err(Rejection::wrong_method(methods))
                }
                Endpoint::Check => check::one(self, &snapshot, client.peer, &mut head, body).await,
                // Boxed, so that every other call's future stays small.
                Endpoint::Batch => Box::pin(check::batch(self, &snapshot, client.peer, &head, body)).await,
                Endpoint::Settle => Box::pin(check::settle(&self.reservations, body)).await,
                Endpoint::OpenApi => Ok(check::openapi()),
                Endpoint::ForwardAuth(asker) => {
                    forward_auth::answer(asker, &snapshot, &self.counts, &mut head).await
                }
                Endpoint::Envoy(call) => call.answer(self, &snapshot.limiter, &mut head, body).await,
                Endpoint::Unknown => Err(Rejection::new(
                    StatusCode::NOT_FOUND,
                    "There is no such endpoint; see /openapi.json.",
                )),
            };
            answer.unwrap_or_else(|rejection| {
                self.counts.add(endpoint.protocol(), Outcome::of_rejection(rejection.status));
                // In gRPC's form a rejection is a 200, on which a proxy would let its client through.
                let is_plain = matches!(
                    endpoint,
                    Endpoint::Check | Endpoint::Batch | Endpoint::Settle | Endpoint::ForwardAuth(_)
                );
                rejection
                    .response(if is_plain { Caller::default() } else { Caller::of(&head) })
                    .map(Reply::from)
            })
        }
    }
}
