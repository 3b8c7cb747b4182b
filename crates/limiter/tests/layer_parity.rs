//! The tower layer treats request bodies and gRPC statuses as the gateway does.

#![cfg(test)]
#![cfg(feature = "tower")]

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::request::Builder;
use http::{Request, Response, Version};
use http_body::Frame;
use tidegate::{Limiter, Policy, ThrottleLayer, VirtualClock};
use tokio::sync::mpsc;
use tower_service::Service;

/// A body that ends when its sender is dropped.
struct ChannelBody(mpsc::UnboundedReceiver<Bytes>);

impl http_body::Body for ChannelBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|data| data.map(|data| Ok(Frame::data(data))))
    }
}

fn open_body(first_bytes: impl Into<Bytes>) -> (mpsc::UnboundedSender<Bytes>, Body) {
    let (sender, receiver) = mpsc::unbounded_channel();
    sender.send(first_bytes.into()).unwrap();
    (sender, Body::new(ChannelBody(receiver)))
}

/// The handler responds without reading the body, and copies the request's `grpc-status`.
fn build_app(policy: &str) -> Router {
    let limiter = Limiter::with_clock(Policy::from_yaml(policy).unwrap(), &VirtualClock::new()).unwrap();
    let respond = async |request: Request<Body>| {
        let mut response = Response::new(Body::empty());
        let grpc_status = request.headers().get("grpc-status").cloned();
        grpc_status.map(|status| response.headers_mut().insert("grpc-status", status));
        response
    };
    Router::new().fallback(respond).layer(ThrottleLayer::new(limiter, |extensions| extensions.get().copied()))
}

fn build_post(client_index: u8, content_type: &str) -> Builder {
    Request::post("/").header("content-type", content_type).extension(IpAddr::from([192, 0, 2, client_index]))
}

/// On the paused clock, the timeout elapses only if the layer waits for more of the body.
async fn get_status(mut app: Router, request: Builder, body: Body) -> u16 {
    let response = tokio::time::timeout(Duration::from_secs(60), app.call(request.body(body).unwrap()));
    response.await.expect("the layer waits for the body").unwrap().status().as_u16()
}

#[tokio::test(start_paused = true)]
async fn a_streaming_rpc_is_not_buffered() {
    for policy in
        ["routes: [{method: DELETE, auth: required}]", "limits: {users: {rate: 9/s, by: 'json:user'}}"]
    {
        let (_sender, body) = open_body(&b"\0\0\0\0\x02{}"[..]);
        assert_eq!(get_status(build_app(policy), build_post(1, "application/grpc+json"), body).await, 200);
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_server_error_is_not_charged() {
    let app = build_app("limits: {calls: {rate: 1/hour, count: {status: [2xx]}}}");
    for (grpc_status, expected_status) in [("13", 200), ("14", 200), ("0", 200), ("0", 429)] {
        let request = build_post(1, "application/json").header("grpc-status", grpc_status);
        assert_eq!(get_status(app.clone(), request, Body::empty()).await, expected_status);
    }
}

#[tokio::test(start_paused = true)]
async fn an_http2_options_request_with_a_body_is_not_a_preflight() {
    let app = build_app("routes: [{path: /, auth: required}]");
    for (body, expected_status) in [(Body::empty(), 200), (open_body("{}").1, 401)] {
        let request = build_post(1, "application/json").method("OPTIONS").version(Version::HTTP_2);
        let request =
            request.header("origin", "https://a.test").header("access-control-request-method", "PUT");
        assert_eq!(get_status(app.clone(), request, body).await, expected_status);
    }
}

#[tokio::test(start_paused = true)]
async fn an_exhausted_limit_rejects_before_the_body() {
    let app = build_app("limits: {address: 1/hour, users: {rate: 9/s, by: 'json:user'}}");
    assert_eq!(get_status(app.clone(), build_post(1, "application/json"), "{}".into()).await, 200);
    let (_sender, body) = open_body("{");
    assert_eq!(get_status(app, build_post(1, "application/json"), body).await, 429);
}

#[tokio::test(start_paused = true)]
async fn the_client_with_the_most_buffered_bytes_is_evicted() {
    let app =
        build_app("clients: {max_buffered_bytes: 16MiB}\nlimits: {users: {rate: 9/s, by: 'json:user'}}");
    let start_upload = async |client_index, mebibytes: usize| {
        let (sender, body) = open_body(format!(r#"{{"a": "{}"#, "x".repeat(mebibytes << 20)));
        let status =
            tokio::spawn(get_status(app.clone(), build_post(client_index, "application/json"), body));
        // The paused clock advances once the layer has buffered all that was sent.
        tokio::time::sleep(Duration::from_secs(1)).await;
        (sender, status)
    };
    let uploads = [start_upload(1, 6).await, start_upload(1, 4).await, start_upload(2, 7).await];
    let mut statuses = Vec::new();
    for (sender, status) in uploads {
        drop(sender);
        statuses.push(status.await.unwrap());
    }
    assert_eq!(statuses, [503, 200, 200]);
}
