//! The gate and the breaker as tower middleware.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::request::Parts;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::{Either, Full};
use tower_layer::Layer;
use tower_service::Service;

use super::{Breaker, Claimant, Gate, Health, Outcome, Permit, Target, Unavailable, outcome_of};
use crate::{Caller, Problem};

type Identify = Arc<dyn Fn(&Parts) -> Claimant + Send + Sync>;
type Answer<B, E> = Pin<Box<dyn Future<Output = Result<Response<Either<B, Full<Bytes>>>, E>> + Send>>;

/// Declares a layer around a shared guard, and the service that it makes.
macro_rules! layer {
    ($(#[$meta:meta])* $layer:ident($guard:ty) => $service:ident) => {
        $(#[$meta])*
        #[derive(Clone)]
        pub struct $layer {
            guard: $guard,
            identify: Identify,
        }

        impl $layer {
            /// `identify` says whose request it is, for instance with [`Limiter::claimant`](crate::Limiter::claimant).
            pub fn new(
                guard: impl Into<$guard>,
                identify: impl Fn(&Parts) -> Claimant + Send + Sync + 'static,
            ) -> Self {
                Self { guard: guard.into(), identify: Arc::new(identify) }
            }
        }

        impl std::fmt::Debug for $layer {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.debug_tuple(stringify!($layer)).field(&self.guard).finish_non_exhaustive()
            }
        }

        impl<S> Layer<S> for $layer {
            type Service = $service<S>;

            fn layer(&self, inner: S) -> $service<S> {
                $service { layer: self.clone(), inner }
            }
        }

        #[doc = concat!("The service that a [`", stringify!($layer), "`] makes.")]
        #[derive(Clone, Debug)]
        pub struct $service<S> {
            layer: $layer,
            inner: S,
        }
    };
}

layer! {
    /// Makes requests wait at a [`Gate`], and answers 503 to those that it sheds.
    GateLayer(Gate) => Gated
}

layer! {
    /// Answers 503 to the requests that a [`Breaker`] rejects. The inner service's errors count as failures.
    BreakerLayer(Arc<Breaker>) => Fused
}

impl<S, In, Out> Service<Request<In>> for Gated<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
{
    type Response = Response<Either<PermitBody<Out>, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Answer<PermitBody<Out>, S::Error>;

    /// Who goes next depends on whose request it is, so every request is taken in.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (Self { layer, inner }, (head, body)) = (self.clone(), request.into_parts());
        Box::pin(async move {
            let mut permit = match layer.guard.acquire((layer.identify)(&head)).await {
                Ok(permit) => permit,
                Err(unavailable) => return Ok(refuse(unavailable, &head)),
            };
            let response = call_when_ready(inner, Request::from_parts(head, body)).await;
            permit.answer(
                response.as_ref().map_or(Outcome::Overloaded, |response| outcome_of(response.status())),
            );
            Ok(response?.map(|inner| Either::Left(PermitBody { inner, permit: Some(permit) })))
        })
    }
}

impl<S, In, Out> Service<Request<In>> for Fused<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
{
    type Response = Response<Either<Out, Full<Bytes>>>;
    type Error = S::Error;
    type Future = Answer<Out, S::Error>;

    /// An open breaker answers even if the inner service is never ready.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (Self { layer: BreakerLayer { guard, identify }, inner }, (head, body)) =
            (self.clone(), request.into_parts());
        Box::pin(async move {
            let client = identify(&head).client;
            let attempt = match guard.admit(client, &head) {
                Ok(attempt) => attempt,
                Err(wait) => return Ok(refuse(Unavailable::BreakerOpen(wait), &head)),
            };
            let origin = Target::from(&head).to_origin(client);
            let response = call_when_ready(inner, Request::from_parts(head, body)).await;
            let health =
                response.as_ref().map_or(Health::Error, |it| guard.health_of(it.status(), it.headers()));
            attempt.record_result(|| origin, health);
            Ok(response?.map(Either::Left))
        })
    }
}

async fn call_when_ready<S: Service<R>, R>(mut service: S, request: R) -> Result<S::Response, S::Error> {
    poll_fn(|context| service.poll_ready(context)).await?;
    service.call(request).await
}

fn refuse<B>(unavailable: Unavailable, head: &Parts) -> Response<Either<B, Full<Bytes>>> {
    Problem::from(unavailable).response(Caller::of(head)).map(|body| Either::Right(Full::new(body)))
}

pin_project_lite::pin_project! {
    /// A response's body, which holds its slot until it ends or is dropped.
    #[derive(Debug)]
    pub struct PermitBody<B> {
        #[pin]
        inner: B,
        permit: Option<Permit>,
    }
}

impl<B: Body> Body for PermitBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let frame = ready!(this.inner.poll_frame(context));
        this.permit.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
