//! The API that the demo protects. Like a real one, it can do only so much at once.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::Full;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::admin::json_response;
use crate::runtime::{Census, Client, Handler, Listener, RequestBody, Workers};

pub(super) const WORKERS: usize = 4;
const LOAD: HeaderName = HeaderName::from_static("x-load");
const TIME_PER_REQUEST: Duration = Duration::from_millis(80);

/// Serves until it is dropped.
pub(super) struct SampleApi {
    pub(super) url: String,
    _thread: Workers,
}

impl SampleApi {
    pub(super) fn start() -> io::Result<Self> {
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), Arc::default())?;
        let (url, thread) = (listener.url(), Workers::start("sample-api", 1)?);
        thread.serve(&[listener], &Census::new(1), |_| Greeter { idle: Semaphore::new(WORKERS) });
        Ok(Self { url, _thread: thread })
    }
}

struct Greeter {
    idle: Semaphore,
}

impl Handler for Greeter {
    type Body = Full<Bytes>;
    type Session = ();

    async fn handle(&self, request: Request<RequestBody>, _: &Client, (): &()) -> Response<Self::Body> {
        let _worker = self.idle.acquire().await;
        sleep(TIME_PER_REQUEST).await;
        let load = 1.0 - self.idle.available_permits() as f64 / WORKERS as f64;
        let mut response =
            json_response(&json!({"message": "Hello from the sample API", "path": request.uri().path()}));
        response.headers_mut().extend(HeaderValue::try_from(load.to_string()).ok().map(|load| (LOAD, load)));
        response.map(Full::new)
    }
}
