//! How each contender is asked about a client.

use serde::Serialize;
use serde_json::{Value, json};

use crate::client::Client;
use crate::scenario::{Limit, Setup};

/// Decisions in one call of the batch form.
pub(crate) const BATCH: usize = 100;
const PADDING_LINE: usize = 500;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Api {
    /// The client's own request, which goes on to the upstream.
    Proxy,
    Check,
    Batch,
    ForwardAuth,
    /// Envoy's `ShouldRateLimit`.
    Grpc,
    LimitadorCheck,
    Throttlecrab,
}

impl Api {
    pub(crate) fn decisions_per_call(self) -> usize {
        if self == Self::Batch { BATCH } else { 1 }
    }

    /// One HTTP/1.1 request, about the first of `clients` or, as a batch, about all of them.
    pub(crate) fn request(self, clients: &[Client], setup: &Setup) -> String {
        let client = clients[0];
        let close = if setup.keep_alive { "" } else { "connection: close\r\n" };
        let get = |path: &str, headers: &[String]| {
            format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{}\r\n{close}\r\n", headers.join("\r\n"))
        };
        let post = |path: &str, body: Value| {
            let (body, kind) = (body.to_string(), "content-type: application/json");
            format!(
                "POST {path} HTTP/1.1\r\nhost: localhost\r\n{kind}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let check = |client: &Client| match setup.limits {
            [Limit::Address] => json!({"ip": client.ip()}),
            _ if setup.feature.is_metered() => {
                let (name, credential) = client.credential(setup);
                json!({"ip": client.ip(), "attributes": {"key": client.api_key()}, "headers": {name: credential}})
            }
            _ => json!({"ip": client.ip(), "attributes": {"key": client.api_key()}}),
        };
        match self {
            Self::Proxy if setup.upload > 0 => format!(
                "POST /upload HTTP/1.1\r\nhost: localhost\r\n{}\r\ncontent-length: {}\r\n\r\n{}",
                client.headers(setup).join("\r\n"),
                setup.upload,
                "x".repeat(setup.upload)
            ),
            Self::Proxy | Self::Grpc => {
                let padding = (0..setup.header_bytes / PADDING_LINE)
                    .map(|line| format!("{:x<PADDING_LINE$}", format!("x-padding-{line}: ")));
                get(&client.path(), &Vec::from_iter(client.headers(setup).into_iter().chain(padding)))
            }
            Self::Check => post("/v1/check", check(&client)),
            Self::Batch => {
                post("/v1/check/batch", json!({"checks": Vec::from_iter(clients.iter().map(check))}))
            }
            Self::ForwardAuth => {
                let [_, key] = client.headers(setup);
                let original = format!("x-original-method: GET\r\nx-original-uri: {}", client.path());
                get("/v1/auth/nginx", &[original, format!("x-real-ip: {}", client.ip()), key])
            }
            Self::LimitadorCheck => {
                let values = json!({"remote_address": client.ip(), "key": client.api_key()});
                post("/check_and_report", json!({"namespace": "api", "values": values, "delta": 1}))
            }
            Self::Throttlecrab => {
                // It forgets a bucket of one at once, so a tight limit is a bucket of two that each request empties.
                let (per_minute, burst) = setup.bucket(Limit::Address);
                let (key, cost) = (client.ip(), if burst == 1 { 2 } else { 1 });
                let body = json!({
                    "key": key, "max_burst": burst * cost, "count_per_period": per_minute, "period": 60, "quantity": cost
                });
                post("/throttle", body)
            }
        }
    }

    /// `None` if the answer is neither an admission nor a refusal.
    pub(crate) fn admits(self, status: u16, body: &[u8]) -> Option<bool> {
        let allowed = |pointer| serde_json::from_slice::<Value>(body).ok()?.pointer(pointer)?.as_bool();
        match (self, status) {
            (Self::Batch, 200) => allowed("/results/0/allowed"),
            (Self::Throttlecrab, 200) => allowed("/allowed"),
            (_, 200) => Some(true),
            (Self::ForwardAuth, 403) | (_, 429) => Some(false),
            _ => None,
        }
    }
}
