//! One sequence of requests gets the same decisions, whichever way it comes in.

use std::convert::Infallible;
use std::net::IpAddr;

use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use serde_json::{Value, json};
use tidegate::{Limiter, Policy, ThrottleLayer};
use tower::{Layer, ServiceExt, service_fn};

use crate::envoy::{call, descriptor};
use crate::support::{Message, Tidegate, Upstream, curl};

const POLICY: &str = "
networks: {deny: 127.0.0.66}
routes: [{name: heavy, path: /4, cost: 4}]
limits:
  own:
    rate: 6/hour
    overrides: [{when: {ip: 127.0.0.3}, rate: 2/hour, algorithm: sliding-log}]
  all: {rate: 12/hour, algorithm: anchored-window, by: global}
  trial: {rate: 1/hour, shadow: true}";

/// The last number of the client's address, the cost, and what the client is told.
const SEQUENCE: [(u8, u32, &str); 13] = [
    (2, 1, "200, own has 5"),
    (2, 4, "200, own has 1"),
    (2, 4, "429, own has 1, retry in 30 min, [own]"),
    (2, 1, "200, own has 0"),
    (2, 1, "429, own has 0, retry in 10 min, [own]"),
    (3, 1, "200, own has 1"),
    (3, 4, "429, own has 1, [own]"),
    (3, 1, "200, own has 0"),
    (3, 1, "429, own has 0, retry in 60 min, [own]"),
    (66, 1, "403"),
    (4, 4, "200, all has 0"),
    (5, 1, "429, all has 0, retry in 60 min, [all]"),
    (2, 1, "429, all has 0, retry in 60 min, [own,all]"),
];

/// `ask` takes the client's address and the cost, which is also the request's path.
async fn agrees(way: &str, ask: impl AsyncFn(String, u32) -> Message) {
    for (step, (client, cost, expected)) in SEQUENCE.into_iter().enumerate() {
        let answer = ask(format!("127.0.0.{client}"), cost).await;
        let body = answer.header("x-tidegate-body").map_or(&answer.body[..], str::as_bytes);
        let body: Value = serde_json::from_slice(body).unwrap_or_default();
        let limit = answer.header("ratelimit").and_then(|field| field.split(';').next());
        let wait = answer.header("retry-after").map(|seconds| seconds.parse::<u64>().unwrap());
        let told = [
            Some(answer.header("x-tidegate-status").unwrap_or(answer.target()).to_owned()),
            limit
                .zip(answer.header("x-ratelimit-remaining"))
                .map(|(limit, left)| format!("{limit} has {left}")),
            wait.map(|seconds| format!("retry in {} min", seconds.div_ceil(600) * 10)),
            body.get("violated-policies").map(Value::to_string),
        ];
        let told = told.into_iter().flatten().collect::<Vec<_>>().join(", ").replace('"', "");
        assert_eq!(told, expected, "step {step} through {way}");
    }
}

fn message(status: u64, headers: impl IntoIterator<Item = (String, String)>, body: &[u8]) -> Message {
    Message {
        first_line: format!("HTTP {status}"),
        headers: headers.into_iter().collect(),
        body: body.into(),
    }
}

#[tokio::test]
async fn the_gateway() {
    let api = Upstream::start().await;
    let gateway = Tidegate::before(&api.url, POLICY).await;
    agrees("the gateway", async |ip, cost| {
        curl(&["--interface", &ip, &gateway.url(&format!("/{cost}"))]).await
    })
    .await;
}

#[tokio::test]
async fn the_tower_layer() {
    let limiter = Limiter::new(Policy::from_yaml(POLICY).unwrap()).unwrap();
    let api = service_fn(async |_| Ok::<_, Infallible>(http::Response::new(Empty::<Bytes>::new())));
    let api = ThrottleLayer::new(limiter, |extensions| extensions.get().copied()).layer(api);
    agrees("the layer", async |ip, cost| {
        let request = http::Request::get(format!("/{cost}")).extension(ip.parse::<IpAddr>().unwrap());
        let (head, body) =
            api.clone().oneshot(request.body(Empty::<Bytes>::new()).unwrap()).await.unwrap().into_parts();
        let headers =
            head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
        message(head.status.as_u16().into(), headers, &body.collect().await.unwrap().to_bytes())
    })
    .await;
}

#[tokio::test]
async fn the_check_api() {
    let service = Tidegate::service(POLICY).await;
    agrees("the check API", async |ip, cost| {
        service.post("/v1/check", &json!({"ip": ip, "path": format!("/{cost}")}).to_string()).await
    })
    .await;
}

#[tokio::test]
async fn forward_auth() {
    for proxy in ["nginx", "traefik", "caddy", "envoy"] {
        let service = Tidegate::service(POLICY).await;
        agrees(proxy, async |ip, cost| {
            let (path, headers) = match proxy {
                "nginx" => (String::new(), ["X-Original-Method", "X-Original-URI", "X-Real-IP"]),
                "envoy" => (format!("/{cost}"), ["X-Unused", "X-Unused", "X-Forwarded-For"]),
                _ => (String::new(), ["X-Forwarded-Method", "X-Forwarded-Uri", "X-Forwarded-For"]),
            };
            let [method, uri, address] = headers;
            let url = service.url(&format!("/v1/auth/{proxy}{path}"));
            curl(&[
                &format!("-H{method}: GET"),
                &format!("-H{uri}: /{cost}"),
                &format!("-H{address}: {ip}"),
                &url,
            ])
            .await
        })
        .await;
    }
}

#[tokio::test]
async fn envoys_grpc() {
    const OK: i32 = 1;
    let service = Tidegate::service(POLICY).await;
    agrees("gRPC", async |ip, cost| {
        let mut question = call([descriptor(&[("remote_address", &ip)])]);
        question.hits_addend = cost;
        let answer = service.should_rate_limit(question).await.unwrap();
        let stated =
            || serde_json::from_slice::<Value>(&answer.raw_body).unwrap()["status"].as_u64().unwrap();
        let status = if answer.overall_code == OK { 200 } else { stated() };
        let headers = answer.response_headers_to_add.into_iter().map(|header| (header.key, header.value));
        message(status, headers, &answer.raw_body)
    })
    .await;
}
