//! The tower layer's part in what is read from bodies.

#![cfg(test)]
#![cfg(feature = "tower")]

use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use axum::Router;
use axum::body::Body;
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use tidegate::{Limiter, Policy, ThrottleLayer, VirtualClock};
use tower_service::Service;

struct Frames(VecDeque<Frame<Bytes>>);

impl http_body::Body for Frames {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.pop_front().map(Ok))
    }
}

fn in_pieces(text: &str, trailers: Option<HeaderMap>) -> Body {
    let data = text
        .as_bytes()
        .chunks(if text.starts_with("data:") { 100 } else { 7 })
        .map(|piece| Frame::data(Bytes::copy_from_slice(piece)));
    Body::new(Frames(data.chain(trailers.map(Frame::trailers)).collect()))
}

/// Answers with the request's own body, and with 401 if that holds `wrong`.
async fn echo(headers: HeaderMap, body: String) -> Response<Body> {
    let status = if body.contains("wrong") { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
    let mut response = Response::builder().status(status).header("x-accepted", &headers["accept-encoding"]);
    if body.contains("sized") {
        response = response.header("content-length", body.len());
    }
    let trailers = HeaderMap::from_iter([("x-cost".parse().unwrap(), 3.into())]);
    response.body(in_pieces(&body, body.contains("trailed").then_some(trailers))).unwrap()
}

fn app(limit: &str) -> Router {
    let policy = Policy::from_yaml(&format!("limits: {{l: {{{limit}}}}}")).unwrap();
    let limiter = Limiter::with_clock(policy, &VirtualClock::new()).unwrap();
    Router::new().route("/", post(echo)).layer(ThrottleLayer::new(limiter, |_| Some([192, 0, 2, 1].into())))
}

async fn send(app: &mut Router, body: &str) -> Response<Body> {
    let request = Request::post("/").header("accept-encoding", "gzip").body(in_pieces(body, None));
    app.call(request.unwrap()).await.unwrap()
}

async fn text(response: Response<Body>) -> Bytes {
    response.into_body().collect().await.unwrap().to_bytes()
}

#[tokio::test]
async fn failed_logins_are_counted_by_a_name_in_a_body_that_arrives_whole() {
    let mut app = app("rate: 2/min, by: 'form:user', count: {status: 401}");
    for (password, status) in [("right", 200), ("wrong", 401), ("right", 200), ("wrong", 401), ("right", 429)]
    {
        assert_eq!(send(&mut app, &format!("password={password}&user=ann")).await.status(), status);
    }
    let long = format!("user=bob&note={}", "0123456789".repeat(5000));
    let response = send(&mut app, &long).await;
    assert_eq!(response.headers()["x-accepted"], "gzip");
    assert_eq!(text(response).await, long);
}

#[tokio::test]
async fn a_body_settles_at_its_end_and_not_if_it_is_dropped() {
    let mut app = app("rate: 100/min, cost: {estimate: 10, from: 'json:n'}");
    let response = send(&mut app, r#"{"n": 25}"#).await;
    assert_eq!(response.headers()["x-accepted"], "identity");
    assert_eq!(text(response).await, r#"{"n": 25}"#);
    drop(send(&mut app, r#"{"n": 1}"#).await);

    // A server stops polling once it has sent the promised length.
    let mut sized = send(&mut app, r#"{"sized":0,"n":2}"#).await.into_body();
    for _ in 0..3 {
        sized.frame().await.unwrap().unwrap();
    }
    assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], "53");
}

#[tokio::test]
async fn trailers_are_read_and_passed_on() {
    let mut app = app("rate: 100/min, cost: {estimate: 10, from: 'trailer:x-cost'}");
    let body = send(&mut app, "trailed").await.into_body().collect().await.unwrap();
    assert_eq!(body.trailers().unwrap()["x-cost"], "3");
    assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], "87");
}

#[tokio::test]
async fn a_trailer_counts_after_a_body_of_declared_length() {
    let mut app = app("rate: 100/min, cost: {estimate: 10, from: 'trailer:x-cost'}");
    assert_eq!(text(send(&mut app, "sized and trailed").await).await, "sized and trailed");
    assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], "87");
}

#[tokio::test]
async fn a_client_that_hangs_up_on_done_pays_the_real_cost() {
    let mut app = app("rate: 100/min, cost: {estimate: 10, from: response-bytes}");
    let mut events = send(&mut app, "data: {}\n\ndata: [DONE]\n\n").await.into_body();
    events.frame().await.unwrap().unwrap();
    drop(events);
    assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], "66");
}

#[tokio::test]
async fn a_dropped_body_is_charged_the_greater_of_the_estimate_and_the_reported_value() {
    for (reported, expected_remaining) in [(40, "50"), (3, "80")] {
        let mut app = app("rate: 100/min, cost: {estimate: 10, from: 'json:n'}");
        let event = format!("data: {{\"n\": {reported}}}\n\n{}", " ".repeat(200));
        let mut body = send(&mut app, &event).await.into_body();
        body.frame().await.unwrap().unwrap();
        drop(body);
        assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], expected_remaining);
    }
}

#[tokio::test]
async fn a_client_error_without_a_value_is_free() {
    let mut app = app("rate: 100/min, cost: {estimate: 10, from: 'json:n'}");
    assert_eq!(text(send(&mut app, "wrong").await).await, "wrong");
    assert_eq!(send(&mut app, "").await.headers()["x-ratelimit-remaining"], "90");
}
