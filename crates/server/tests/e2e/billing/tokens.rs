//! JWTs from PyJWT, and opaque tokens.

use std::path::Path;
use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use http::Response;
use http_body_util::BodyExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::{ANN, Shop, identity_in};
use crate::support::{ReservedPort, Upstream, full, soon};

const ROUTES: &str = "
routes:
  - {name: health, path: /health, auth: none}
  - {name: edit, method: PUT, scopes: [write]}
  - {name: rest, path: /**, auth: required}";

async fn mint(keys: &Path, arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tokens/tests/mint.py"));
    let mut child =
        command.arg(keys).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = soon("mint.py", child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "mint.py failed; it needs python3-jwt and python3-cryptography");
    String::from_utf8(output.stdout).unwrap()
}

/// An identity provider that publishes its key set.
struct Issuer {
    keys: TempDir,
    published: Arc<Mutex<String>>,
    server: Upstream,
}

impl Issuer {
    async fn start() -> Self {
        let published = Arc::new(Mutex::new(String::new()));
        let served = Arc::clone(&published);
        let server =
            Upstream::with(move |_| std::future::ready(Response::new(full(served.lock().unwrap().clone()))));
        let issuer = Self { keys: TempDir::new().unwrap(), published, server: server.await };
        issuer.publish("RS256").await;
        issuer
    }

    async fn publish(&self, key: &str) {
        let set = mint(self.keys.path(), &["jwks", key], "").await;
        *self.published.lock().unwrap() = set;
    }

    fn section(&self) -> String {
        format!("identity: {{jwt: {{jwks: '{}/keys', issuer: id, audience: api}}}}", self.server.url)
    }

    /// An `Authorization` header for each of mint.py's orders, whose claims are laid over those of a good token.
    async fn sign<const N: usize>(&self, orders: [Value; N]) -> [String; N] {
        let lines = orders.map(|mut order| {
            let good =
                json!({"iss": "id", "aud": "api", "sub": "u1", "exp": Timestamp::now().as_second() + 3600});
            for (name, value) in good.as_object().unwrap() {
                if order["claims"][name].is_null() {
                    order["claims"][name] = value.clone();
                }
            }
            format!("{order}\n")
        });
        let tokens = mint(self.keys.path(), &["sign"], &lines.concat()).await;
        Vec::from_iter(tokens.lines().map(|token| format!("Authorization: Bearer {token}")))
            .try_into()
            .unwrap()
    }
}

#[tokio::test]
async fn only_a_good_jwt_passes_and_a_new_signing_key_works_at_once() {
    let (api, issuer) = (Upstream::start().await, Issuer::start().await);
    let shop = Shop::open(&api.url, &format!("{}{ROUTES}", issuer.section())).await;
    let now = Timestamp::now().as_second();
    let [good, next, bad @ ..] = issuer
        .sign([
            json!({}),
            json!({"key": "ES256-next"}),
            json!({"claims": {"exp": now - 60}}),
            json!({"claims": {"nbf": now + 3000}}),
            json!({"claims": {"aud": "another"}}),
            json!({"claims": {"iss": "another"}}),
            json!({"alg": "none"}),
            json!({"key": "RS256-forged", "header": {"kid": "RS256"}}),
        ])
        .await;
    assert_eq!(shop.statuses("GET /", &[&good]).await, [200, 200]);
    issuer.publish("ES256-next").await;
    assert_eq!(shop.statuses("GET /", &[&next]).await, [200]);
    assert_eq!(shop.statuses("GET /", &[&good]).await, [401], "its key has left the set");

    // On a node that knows their key, so that each is refused for its own fault.
    issuer.publish("RS256").await;
    let shop = Shop::open(&api.url, &format!("{}{ROUTES}", issuer.section())).await;
    for token in &bad {
        let answer = shop.call("GET /", &[token]).await;
        let challenge = answer.header("www-authenticate").unwrap();
        assert!(
            answer.status() == 401 && challenge.starts_with(r#"Bearer realm="api", error="invalid_token""#)
        );
        assert!(!format!("{challenge}{}", answer.text()).contains("eyJ"));
    }
    assert_eq!(shop.statuses("GET /", &[&good]).await, [200]);
    assert_eq!((api.requests().len(), shop.node.log_lines("eyJ").len()), (4, 0));
}

#[tokio::test]
async fn claims_say_who_calls_what_they_may_do_and_who_pays() {
    let (api, issuer) = (Upstream::start().await, Issuer::start().await);
    let shop =
        Shop::open(&api.url, &format!("{}{ROUTES}\nquotas: {{calls: 3/month}}", issuer.section())).await;
    let [writer, reader, outdated, unattached, overlong] = issuer
        .sign([
            json!({"claims": {"sub": " Zoë 100%", "azp": "cli", "account": "pat", "scope": "read write root"}}),
            json!({"claims": {"account": "pat", "scope": "read"}}),
            json!({"claims": {"account": "bob", "plan": "pro", "scope": "read write"}}),
            json!({"claims": {"scope": "read write"}}),
            json!({"claims": {"account": "a".repeat(257)}}),
        ])
        .await;
    assert_eq!(shop.statuses("PUT /", &[&writer]).await, [200]);
    let told = ["account: pat", "app: cli", "plan: pro", "scopes: read write", "user: %20Zo%C3%AB%20100%25"];
    assert_eq!(identity_in(&api.last_request()), told.map(|line| format!("x-tidegate-{line}")));
    assert_eq!(shop.statuses("PUT /", &[&reader]).await, [403]);
    assert_eq!(shop.statuses("GET /", &[&reader]).await, [200, 200, 429]);
    assert_eq!(shop.statuses("PUT /", &[&outdated]).await, [403], "the plan on record has no such scope");

    assert_eq!(shop.statuses("GET /", &[&overlong]).await, [401]);
    assert_eq!(shop.statuses("GET /", &[&unattached]).await, [401]);
    assert_eq!(shop.statuses("GET /", &[&unattached, ANN]).await, [200]);
    assert_eq!(shop.statuses("PUT /", &[&unattached, ANN]).await, [403]);
    assert_eq!((shop.used("pat", "calls").await, shop.used("ann", "calls").await), (3, 1));
}

#[tokio::test]
async fn a_token_gains_nothing_from_an_unknown_plan_or_a_closed_account() {
    let (api, issuer) = (Upstream::start().await, Issuer::start().await);
    let shop =
        Shop::open(&api.url, &format!("{}{ROUTES}\nquotas: {{calls: 9/month}}", issuer.section())).await;
    let claims = |plan| json!({"claims": {"account": "kim", "plan": plan, "scope": "write"}});
    let [known, unknown] = issuer.sign([claims("pro"), claims("Pro")]).await;
    assert_eq!(shop.statuses("PUT /", &[&known]).await, [200]);
    assert_eq!(shop.statuses("PUT /", &[&unknown]).await, [403]);

    for (method, body, status) in
        [("PUT", json!({"disabled": true}), 401), ("DELETE", Value::Null, 401), ("PUT", json!({}), 200)]
    {
        shop.manage(&format!("{method} /v1/accounts/kim"), body).await;
        assert_eq!(shop.statuses("GET /", &[&known]).await, [status], "{method}");
        assert_eq!(shop.statuses("GET /", &[&known, ANN]).await, [status], "{method}");
    }
}

fn introspection(url: &str) -> String {
    let client = "client_id: tidegate, client_secret: secret-of-the-client";
    format!("identity: {{introspection: {{url: '{url}', {client}, cache: 1h}}}}{ROUTES}")
}

#[tokio::test]
async fn an_address_that_has_used_up_its_limits_causes_no_more_introspection() {
    let (api, calls) = (Upstream::start().await, Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&calls);
    let provider = Upstream::with(move |request| {
        counted.fetch_add(1, SeqCst);
        async {
            let form = request.into_body().collect().await.unwrap().to_bytes();
            let is_active = str::from_utf8(&form).unwrap().contains("token=good");
            Response::new(full(json!({"active": is_active, "sub": "u1"}).to_string()))
        }
    })
    .await;
    let limits = "limits: {strangers: {rate: 3/hour, by: ip, unless: {authenticated: true}}}";
    let shop = Shop::open(&api.url, &format!("{}\n{limits}", introspection(&provider.url))).await;
    assert_eq!(shop.statuses("GET /", &["Authorization: Bearer good"]).await, [200; 5]);
    assert_eq!(
        (identity_in(&api.last_request()), calls.load(SeqCst)),
        (vec!["x-tidegate-user: u1".into()], 1)
    );

    for (number, status) in [401, 401, 401, 429, 429, 429].into_iter().enumerate() {
        assert_eq!(shop.statuses("GET /", &[&format!("Authorization: Bearer bad-{number}")]).await, [status]);
    }
    assert_eq!(shop.statuses("GET /", &["Authorization: Bearer good"]).await, [200]);
    assert_eq!(calls.load(SeqCst), 4);
}

#[tokio::test]
async fn a_provider_that_is_away_gives_503_where_the_token_matters() {
    let (api, provider) = (Upstream::start().await, ReservedPort::new());
    let shop = Shop::open(&api.url, &introspection(&provider.url())).await;
    let token = "Authorization: Bearer secret-of-the-user";
    let answer = shop.call("GET /", &[token]).await;
    assert_eq!((answer.status(), answer.header("retry-after")), (503, Some("1")));
    assert_eq!(shop.statuses("GET /health", &[token]).await, [200]);
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200]);
    shop.node.signal("TERM").await;
    shop.node.logs("stopped").await;
    assert_eq!(shop.node.log_lines("secret-of"), [""; 0]);
}
