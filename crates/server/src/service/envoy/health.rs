//! `grpc.health.v1` and `/healthcheck`. A store that is down is no reason to fail them: limits then fall back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use prost::Message;
use tidegate::Limiter;
use tokio::sync::watch;
use tokio::time::timeout;

use super::grpc::{self, Framed};
use super::schema::{HEALTH, RATE_LIMIT};
use crate::gateway::Snapshot;
use crate::runtime::{RequestBody, draining, is_draining};
use crate::service::body::{self, Rejection, Reply};

const SERVING: i32 = 1;
const NOT_SERVING: i32 = 2;
const SERVICE_UNKNOWN: i32 = 3;

/// The empty name is the whole server's, and `ratelimit` is what envoyproxy/ratelimit answers to.
const SERVICES: [&str; 4] = ["", RATE_LIMIT, HEALTH, "ratelimit"];

const WATCH_PERIOD: Duration = Duration::from_secs(1);

#[derive(Message)]
struct Asked {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct Answer {
    #[prost(int32, tag = "1")]
    status: i32,
}

fn status(limiter: &Limiter) -> i32 {
    if is_draining() || limiter.readiness().is_err() { NOT_SERVING } else { SERVING }
}

async fn names_a_service(body: RequestBody) -> Result<bool, Rejection> {
    let body = body::read(body, 1024).await?;
    let asked = Asked::decode(grpc::only_message(&body)?).map_err(grpc::malformed)?;
    Ok(SERVICES.contains(&asked.service.as_str()))
}

pub(super) async fn check(limiter: &Limiter, body: RequestBody) -> Result<Response<Reply>, Rejection> {
    Ok(match names_a_service(body).await? {
        true => grpc::success(HeaderMap::new(), Framed::of(&Answer { status: status(limiter) })),
        false => grpc::failure(grpc::NOT_FOUND, "There is no such service."),
    })
}

/// The stream ends when a drain begins, so that it does not hold the drain up.
pub(super) async fn watch(
    policies: watch::Receiver<Arc<Snapshot>>,
    body: RequestBody,
) -> Result<Response<Reply>, Rejection> {
    let is_known = names_a_service(body).await?;
    Ok(grpc::stream(async move |frames| {
        let mut told = None;
        loop {
            let is_last = is_draining();
            let status = if is_known { status(&policies.borrow().limiter) } else { SERVICE_UNKNOWN };
            if told.replace(status) != Some(status) {
                frames.send(Frame::data(Framed::of(&Answer { status }))).await.ok();
            }
            if is_last {
                return grpc::status(grpc::UNAVAILABLE, "The server is stopping.");
            }
            timeout(WATCH_PERIOD, draining()).await.ok();
        }
    }))
}

pub(super) fn over_http(limiter: &Limiter) -> Response<Reply> {
    let (status, text) = match status(limiter) {
        SERVING => (StatusCode::OK, "OK"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, "NOT_SERVING"),
    };
    let mut response = Response::new(Bytes::from(text).into());
    *response.status_mut() = status;
    response
}
