//! Envoy's rate limit protocol over gRPC, and the HTTP endpoints of envoyproxy/ratelimit.

#[cfg(test)]
mod fuzz;
mod grpc;
mod health;
mod json;
mod question;
mod reflection;
mod response;
mod schema;

use http::request::Parts;
use http::{HeaderMap, Response, StatusCode};
use tidegate::Limiter;

use self::question::{Question, QuotaMode};
use super::Service;
use super::body::{self, Rejection, Reply};
use super::stats::{Counts, Outcome, Protocol};
use crate::runtime::RequestBody;

/// Envoy lets a request through when its call fails, so this is well above the 60 KiB of headers that it accepts.
const LARGEST_CALL: usize = 1024 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    ShouldRateLimit,
    Json,
    HealthCheck,
    HealthWatch,
    HttpHealth,
    Reflection,
}

impl Call {
    pub(super) fn of(path: &str) -> Option<Self> {
        Some(match path {
            "/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit" => Self::ShouldRateLimit,
            "/json" => Self::Json,
            "/grpc.health.v1.Health/Check" => Self::HealthCheck,
            "/grpc.health.v1.Health/Watch" => Self::HealthWatch,
            "/healthcheck" => Self::HttpHealth,
            "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"
            | "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo" => Self::Reflection,
            _ => return None,
        })
    }

    pub(super) fn protocol(self) -> Protocol {
        match self {
            Self::ShouldRateLimit => Protocol::EnvoyGrpc,
            Self::Json => Protocol::EnvoyJson,
            _ => Protocol::Other,
        }
    }

    pub(super) fn is_probe(self) -> bool {
        matches!(self, Self::HealthCheck | Self::HealthWatch | Self::HttpHealth)
    }

    fn is_grpc(self) -> bool {
        !matches!(self, Self::Json | Self::HttpHealth)
    }

    pub(super) async fn answer(
        self,
        service: &Service,
        limiter: &Limiter,
        head: &mut Parts,
        body: RequestBody,
    ) -> Result<Response<Reply>, Rejection> {
        if self.is_grpc() {
            grpc::check_type(head)?;
        }
        if self != Self::ShouldRateLimit {
            // Boxed, so that the future of the call that matters stays small.
            return Box::pin(self.answer_other(service, limiter, body)).await;
        }
        let body = body::read(body, LARGEST_CALL).await?;
        let (message, mut reply) = (grpc::only_message(&body)?, grpc::Framed::new());
        // The call's own map of headers has room for the rate headers, and after them for the reply's.
        let headers = &mut head.headers;
        match decide(limiter, &service.counts, self.protocol(), message, headers, &mut reply.0).await? {
            StatusCode::SERVICE_UNAVAILABLE => Ok(grpc::failure(grpc::UNAVAILABLE, STORE_DOWN)),
            _ => Ok(grpc::success(std::mem::take(headers), reply.finish())),
        }
    }

    async fn answer_other(
        self,
        service: &Service,
        limiter: &Limiter,
        body: RequestBody,
    ) -> Result<Response<Reply>, Rejection> {
        match self {
            Self::HealthCheck => health::check(limiter, body).await,
            Self::HealthWatch => health::watch(service.snapshot.subscribe(), body).await,
            Self::HttpHealth => Ok(health::over_http(limiter)),
            Self::Reflection => Ok(reflection::converse(body)),
            Self::Json | Self::ShouldRateLimit => json::answer(limiter, &service.counts, body).await,
        }
    }
}

const STORE_DOWN: &str = "The rate limit cannot be checked just now.";

/// Decides a `RateLimitRequest`, and appends the `RateLimitResponse` to `reply`. `scratch` is overwritten.
/// The status is 200, 429, or 503 if there is no answer.
async fn decide(
    limiter: &Limiter,
    counts: &Counts,
    protocol: Protocol,
    message: &[u8],
    scratch: &mut HeaderMap,
    reply: &mut Vec<u8>,
) -> Result<StatusCode, Rejection> {
    let question = Question::read(message)?;
    let entries = question.entries();
    let descriptors = question.descriptors(&entries);
    let ruling = match question.quota_mode {
        QuotaMode::Default | QuotaMode::CheckAndConsume => {
            limiter.decide_descriptors(&question.domain, &descriptors).await
        }
        QuotaMode::Check => limiter.check_descriptors(&question.domain, &descriptors).await,
        QuotaMode::Consume => limiter.consume_descriptors(&question.domain, &descriptors).await,
    };
    let ruling = ruling.map_err(question::miscounted)?;
    response::write(&ruling, &question, scratch, reply);
    let status = match () {
        () if ruling.is_allowed() => StatusCode::OK,
        () if ruling.is_unavailable() => StatusCode::SERVICE_UNAVAILABLE,
        () => StatusCode::TOO_MANY_REQUESTS,
    };
    counts.add(protocol, Outcome::of_decision(status));
    Ok(status)
}
