//! The API behind the nodes.

use std::net::SocketAddr;
use std::ops::Range;
use std::time::Duration;

use http::{HeaderMap, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::now;
use crate::support::greedy::serve_greedy_request;
use crate::support::{Upstream, channel_body, full};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Well,
    Hanging,
    Failing,
}

/// What `/chat?TOKENS` sends, event by event.
pub(crate) fn chat_events(tokens: &str) -> [String; 4] {
    ["{\"text\": \"one\"}", "{\"text\": \"two\"}", &format!("{{\"tokens\": {tokens}}}"), "[DONE]"]
        .map(|data| format!("data: {data}\n\n"))
}

/// What `/catalog/N` holds. A few hundred fill the cache.
pub(crate) fn catalog_page(path: &str) -> String {
    path.repeat(200)
}

/// When the API was working on a response.
pub(crate) fn time_at_work(headers: &HeaderMap) -> Option<Range<Duration>> {
    let time = |name| Some(Duration::from_micros(headers.get(name)?.to_str().ok()?.parse().ok()?));
    Some(time("x-began")?..time("x-ended")?)
}

pub(crate) async fn start(address: SocketAddr, health: &watch::Sender<Health>) -> Upstream {
    let health = health.subscribe();
    Upstream::serve(address, None, move |mut request: Request<Incoming>| {
        let mut health = health.clone();
        async move {
            let health = health.wait_for(|&health| health != Health::Hanging).await.map(|health| *health);
            let response = Response::builder();
            let response = match request.uri().path() {
                _ if health.ok() != Some(Health::Well) => response.status(500).body(full("")),
                path if path.starts_with("/greedy/") => return serve_greedy_request(request).await,
                "/chat" => {
                    let (sender, body) = channel_body();
                    tokio::spawn(async move {
                        for event in chat_events(request.uri().query().unwrap()) {
                            sleep(Duration::from_millis(50)).await;
                            sender.send(Frame::data(event.into())).await.ok();
                        }
                    });
                    response.header("content-type", "text/event-stream").body(body)
                }
                "/socket" => {
                    tokio::spawn(echo(hyper::upgrade::on(&mut request)));
                    let response = response.header("connection", "upgrade").header("upgrade", "websocket");
                    response.status(StatusCode::SWITCHING_PROTOCOLS).body(full(""))
                }
                "/open/export" | "/queued" => {
                    let began = now().as_micros().to_string();
                    sleep(Duration::from_millis(400)).await;
                    let response = response.header("x-began", began);
                    response.header("x-ended", now().as_micros().to_string()).body(full(""))
                }
                path if path.starts_with("/catalog/") => {
                    response.header("cache-control", "public").body(full(catalog_page(path)))
                }
                _ => response.body(full(request.into_body().collect().await.unwrap_or_default().to_bytes())),
            };
            response.unwrap()
        }
    })
    .await
}

async fn echo(upgrade: hyper::upgrade::OnUpgrade) {
    if let Ok(socket) = upgrade.await {
        let (mut reader, mut writer) = tokio::io::split(TokioIo::new(socket));
        tokio::io::copy(&mut reader, &mut writer).await.ok();
    }
}
