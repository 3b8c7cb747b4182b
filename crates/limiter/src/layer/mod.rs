//! A policy as tower middleware.

mod budget;
mod grpc;
mod request;
mod response;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::header::ACCEPT_ENCODING;
use http::request::Parts;
use http::{Extensions, HeaderValue, Method, StatusCode};
use http_body::{Body, SizeHint};
use http_body_util::{Either, Full};
use tower_layer::Layer;
use tower_service::Service;

use self::budget::BufferBudget;
pub use self::grpc::get_counted_status;
pub use self::request::PeekedBody;
pub use self::response::SettlingBody;
use crate::{BodyInspector, Decision, Identity, Limiter, Problem, Request};

const EVICTED: &str = "Too much request data is buffered for this client. Retry with fewer requests at once.";

type Admission = Result<Decision, http::Response<Bytes>>;

/// Enforces a policy before a tower service, with the gateway's answers and headers.
///
/// If an earlier layer puts an [`Identity`] in a request's extensions, limits can count by it. The
/// response's body settles the costs that are known only afterwards, and holds the slots of `concurrent` limits.
///
/// ```
/// use axum::extract::ConnectInfo;
/// use std::net::SocketAddr;
/// use tidegate::{Limiter, Policy, ThrottleLayer};
///
/// let limiter = Limiter::new(Policy::from_yaml("limits: {api: 100/min}")?)?;
/// let throttle = ThrottleLayer::new(limiter, |request| request.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip()));
/// let app = axum::Router::new().layer(throttle).into_make_service_with_connect_info::<SocketAddr>();
/// # Ok::<(), tidegate::PolicyError>(())
/// ```
#[derive(Clone, Debug)]
pub struct ThrottleLayer {
    limiter: Limiter,
    peer: fn(&Extensions) -> Option<IpAddr>,
    budget: Arc<BufferBudget>,
}

impl ThrottleLayer {
    /// `peer` finds the connection's address, which each server keeps in an extension of its own.
    pub fn new(limiter: Limiter, peer: fn(&Extensions) -> Option<IpAddr>) -> Self {
        let budget = Arc::new(BufferBudget::new(limiter.policy().max_buffered_bytes()));
        Self { limiter, peer, budget }
    }

    /// Returns the decision once the request may proceed, or the response that rejects it.
    async fn admit<B: Body<Data = Bytes>>(&self, parts: &Parts, body: &mut PeekedBody<B>) -> Admission {
        let request = Request::new(parts)
            .peer(self.peer(&parts.extensions))
            .identity(parts.extensions.get::<Identity>())
            .body_framing(parts.version, body);
        if body.is_end_stream() {
            return self.wait_for_admission(&request.body(&[], true)).await;
        }
        match self.limiter.policy().new_body_inspector(&request) {
            None => self.wait_for_admission(&request).await,
            Some(inspector) => Box::pin(self.admit_after_inspection(request, inspector, body)).await,
        }
    }

    /// The body counts toward `clients.max_buffered_bytes` until the inner service gets it.
    async fn admit_after_inspection<B: Body<Data = Bytes>>(
        &self,
        request: Request<'_>,
        inspector: Box<BodyInspector>,
        body: &mut PeekedBody<B>,
    ) -> Admission {
        let preview = self.limiter.decide(&request.before_body()).await;
        let (client, caller) =
            (self.limiter.claimant(request.identity, preview.client()), preview.caller().clone());
        let rejection = self.limiter.reject_before_body(&request, preview).await;
        if let Some(response) = rejection.and_then(|decision| decision.refusal()) {
            return Err(response);
        }
        let lease = self.budget.new_lease(client.client);
        let admission = lease.run_until_evicted(async {
            let inspection = body.inspect(inspector, |byte_count| lease.set_size(byte_count)).await;
            self.wait_for_admission(&request.inspected_body(&inspection)).await
        });
        admission.await.unwrap_or_else(|| {
            let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, EVICTED);
            Err(problem.retry_after(Duration::from_secs(1)).response(caller))
        })
    }

    async fn wait_for_admission(&self, request: &Request<'_>) -> Admission {
        let mut decision = self.limiter.decide(request).await;
        if let Some(response) = decision.refusal() {
            return Err(response);
        }
        decision.ready().await;
        Ok(decision)
    }

    /// Requests with no address share one, so that a server which does not supply it is not left unlimited.
    fn peer(&self, extensions: &Extensions) -> IpAddr {
        static WARNING: Once = Once::new();
        (self.peer)(extensions).unwrap_or_else(|| {
            WARNING.call_once(|| {
                tracing::warn!("ThrottleLayer found no peer address, so all such requests count as 0.0.0.0")
            });
            IpAddr::from([0; 4])
        })
    }
}

impl<S> Layer<S> for ThrottleLayer {
    type Service = Throttle<S>;

    fn layer(&self, inner: S) -> Throttle<S> {
        Throttle { layer: self.clone(), inner }
    }
}

/// The service that a [`ThrottleLayer`] makes.
#[derive(Clone, Debug)]
pub struct Throttle<S> {
    layer: ThrottleLayer,
    inner: S,
}

impl<S, In, Out> Service<http::Request<In>> for Throttle<S>
where
    S: Service<http::Request<PeekedBody<In>>, Response = http::Response<Out>, Future: Send>,
    S: Clone + Send + 'static,
    In: Body<Data = Bytes, Error: Send> + Send + 'static,
    Out: Body<Data = Bytes, Error: 'static> + Send,
{
    type Response = http::Response<Either<SettlingBody<Out>, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, S::Error>> + Send>>;

    /// The inner service is readied only once a request is let through, so that a held or refused one takes none of its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: http::Request<In>) -> Self::Future {
        let Self { layer, mut inner } = self.clone();
        Box::pin(async move {
            let (mut parts, mut body) = request.map(PeekedBody::new).into_parts();
            let decision = match layer.admit(&parts, &mut body).await {
                Ok(decision) => decision,
                Err(rejection) => return Ok(rejection.map(|body| Either::Right(Full::new(body)))),
            };
            std::future::poll_fn(|context| inner.poll_ready(context)).await?;
            if decision.needs_plain_body() {
                parts.headers.try_insert(ACCEPT_ENCODING, HeaderValue::from_static("identity")).ok();
            }
            let is_head = parts.method == Method::HEAD;
            let response = inner.call(http::Request::from_parts(parts, body)).await?;
            Ok(SettlingBody::wrap(response, decision, is_head).await.map(Either::Left))
        })
    }
}

fn lengthened(hint: &SizeHint, bytes: usize) -> SizeHint {
    let (mut longer, add) = (SizeHint::new(), |length: u64| length.saturating_add(bytes as u64));
    longer.set_lower(add(hint.lower()));
    hint.upper().into_iter().for_each(|upper| longer.set_upper(add(upper)));
    longer
}
