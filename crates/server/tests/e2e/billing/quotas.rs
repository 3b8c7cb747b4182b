//! What the gateway bills, and what it does not.

use std::fs;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio_tungstenite::connect_async;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use super::{ANN, BOB, PAT, Shop, call, obedient_api, remaining, send};
use crate::streaming::websocket_server;
use crate::support::{EXAMPLES, ReservedPort, Upstream, Wire, eventually, full, h2load, run, soon};

#[tokio::test]
async fn the_allowance_comes_first_then_credits_then_the_bill() {
    let api = Upstream::start().await;
    let policy = "
quotas:
  calls:
    included: 20/month
    purchase_url: https://example.com/credits
    overrides: [{when: {plan: pro}, then: bill, price: '0.002', cap: 7}]";
    let shop = Shop::open(&api.url, policy).await;
    let (_, key) = shop.enrol("acme", "free").await;
    let url = shop.node.url("/");
    let flood = async || h2load(&["--h1", "-n60", "-c6", "-H", &key, &url]).await;
    assert_eq!(remaining(&shop.call("GET /", &[&key]).await), 19);
    assert_eq!(flood().await, [19, 0, 41, 0]);
    let refusal = shop.call("GET /", &[&key]).await;
    assert_eq!((refusal.status(), &refusal.json()["violated-policies"]), (429, &json!(["calls"])));
    assert!(refusal.text().contains("https://example.com/credits"));
    assert!(refusal.header("retry-after").unwrap().parse::<u64>().unwrap() > 7 * 86_400);

    let credits = json!({"quota": "calls", "amount": 5, "idempotency_key": "order-1"});
    shop.manage("POST /v1/accounts/acme/credits", credits).await;
    assert_eq!(flood().await, [5, 0, 55, 0]);
    shop.enrol("acme", "pro").await;
    assert_eq!(flood().await, [7, 0, 53, 0]);
    let row = &shop.usage("acme").await[0];
    assert_eq!(
        json!([row["included"], row["credits"], row["billed"], row["amount"]]),
        json!([20, 5, 7, "0.014"])
    );
    assert_eq!(api.requests().len(), 32);
}

#[tokio::test]
async fn failures_and_refusals_are_not_billed() {
    let (api, nothing) = (obedient_api().await, ReservedPort::new());
    let policy = format!(
        "clients: {{max_body_bytes: 10}}
routes:
  - {{name: down, path: /down, upstream: '{}'}}
  - {{name: edit, method: PUT, scopes: [write]}}
  - {{name: open, path: /open, auth: optional}}
  - {{name: dear, path: /dear, cost: 11}}
limits:
  once: {{rate: 1/hour, when: {{path: /once}}}}
  spare: {{rate: 1/hour, when: {{path: /spare}}}}
quotas:
  calls: 10/month
  none: {{included: 0/month, when: {{path: /spare, plan: free}}}}",
        nothing.url()
    );
    let shop = Shop::open(&api.url, &policy).await;
    assert_eq!(shop.statuses("GET /", &[ANN, "X-Status: 500"]).await, [500; 4]);
    assert_eq!(shop.statuses("GET /down", &[ANN]).await, [502]);
    assert_eq!(shop.statuses("PUT /", &[ANN]).await, [403]);
    assert_eq!(shop.statuses("GET /dear", &[ANN]).await, [429]);
    assert_eq!(shop.statuses("GET /spare", &[ANN]).await, [429, 429]);
    assert_eq!(call(shop.node.address, "POST /", &[ANN], "more than ten bytes").await.status(), 413);
    let preflight = [ANN, "Origin: https://app.test", "Access-Control-Request-Method: GET"];
    assert_eq!(shop.statuses("OPTIONS /", &preflight).await, [200]);
    assert_eq!([shop.statuses("GET /", &[]).await, shop.statuses("GET /open", &[]).await], [[401], [200]]);
    assert_eq!(shop.used("ann", "calls").await, 0);
    assert_eq!(shop.statuses("GET /spare", &[PAT]).await, [200], "the quota's refusals spent no limit");

    assert_eq!(shop.statuses("GET /once", &[ANN]).await, [200, 429, 429]);
    assert_eq!(shop.statuses("GET /open", &[ANN, "X-Status: 404"]).await, [404]);
    assert_eq!(shop.statuses("GET /", &[ANN, "X-Status: 204"]).await, [204]);
    assert_eq!(remaining(&send(shop.node.address, "HEAD /", &[ANN], "").await.head().await), 6);
    assert_eq!(shop.used("ann", "calls").await, 4);
}

#[tokio::test]
async fn the_headers_of_an_unbilled_call_show_its_units_back() {
    let (api, nothing) = (obedient_api().await, ReservedPort::new());
    for cost in ["4", "{estimate: 4, from: 'header:x-cost'}", "{estimate: 4, from: response-bytes}"] {
        let routes = format!("routes: [{{path: /down, upstream: '{}'}}]", nothing.url());
        let policy = format!("{routes}\nquotas: {{calls: {{included: 10/month, cost: {cost}}}}}");
        let shop = Shop::open(&api.url, &policy).await;
        assert_eq!(remaining(&shop.call("GET /", &[ANN, "X-Status: 500", "X-Cost: 7"]).await), 10, "{cost}");
        assert_eq!(remaining(&shop.call("GET /down", &[ANN]).await), 10, "{cost}");
        assert_eq!(remaining(&shop.call("GET /", &[ANN]).await), 6, "{cost}");
    }
}

#[tokio::test]
async fn a_client_that_leaves_pays_only_if_the_upstream_got_its_request() {
    let (server, url) = Wire::listen().await;
    let policy = "
limits: {slow: {rate: 1/hour, algorithm: leaky-bucket, queue: 5, when: {path: /slow}}}
quotas: {calls: 10/month}";
    let shop = Shop::open(&url, policy).await;
    let client = send(shop.node.address, "GET /slow", &[ANN], "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    client.close();
    upstream.rest().await;
    shop.comes_to_have_used("ann", "calls", 1).await;

    let left = async || {
        let question = json!({"headers": {"x-api-key": "secret-of-bob"}, "dry_run": true});
        shop.ask("/v1/check", question).await.json()["limits"][0]["remaining"].clone()
    };
    let held = send(shop.node.address, "GET /slow", &[BOB], "").await;
    eventually("the held call to reserve", async || left().await == 9).await;
    held.close();
    eventually("its unit to go back", async || left().await == 10).await;
    assert_eq!(shop.used("bob", "calls").await, 0);
}

#[tokio::test]
async fn a_request_that_the_upstreams_queue_sheds_is_not_billed() {
    let (server, url) = Wire::listen().await;
    let pool = format!("upstreams: {{api: {{servers: '{url}', concurrency: 1, queue: {{wait: 50ms}}}}}}");
    let shop = Shop::open("api", &format!("{pool}\nquotas: {{calls: 2/month}}")).await;
    let mut client = send(shop.node.address, "GET /", &[ANN], "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [503; 3]);
    upstream.respond("").await;
    assert_eq!((client.message().await.status(), shop.used("ann", "calls").await), (200, 1));
}

#[tokio::test]
async fn a_cache_hit_is_billed_unless_its_route_says_otherwise() {
    let api = Upstream::with(async |_| {
        Response::builder().header("cache-control", "public, max-age=3600").body(full("page")).unwrap()
    })
    .await;
    let routes = "routes: [{path: /paid, cache: true}, {path: /free, cache: {count_hits: false}}]";
    let shop = Shop::open(&api.url, &format!("{routes}\nquotas: {{calls: 4/month}}")).await;
    assert_eq!(shop.statuses("GET /free", &[ANN]).await, [200; 5]);
    assert_eq!(shop.statuses("GET /free", &[]).await, [401]);
    assert_eq!(shop.statuses("GET /paid", &[ANN]).await, [200, 200, 200, 429]);
    assert_eq!(shop.used("ann", "calls").await, 4);
}

#[tokio::test]
async fn a_websocket_is_one_call_and_holds_its_slot_until_it_closes() {
    let policy = "limits: {open: {concurrent: 1, by: account}}\nquotas: {calls: 10/month}";
    let shop = Shop::open(&websocket_server().await, policy).await;
    let mut request = format!("ws://{}/", shop.node.address).into_client_request().unwrap();
    request.headers_mut().insert("x-api-key", "secret-of-ann".try_into().unwrap());
    let (mut socket, _) = connect_async(request.clone()).await.unwrap();
    assert_eq!(soon("the greeting", socket.next()).await.unwrap().unwrap(), "hello".into());
    assert_eq!((shop.statuses("GET /", &[ANN]).await, shop.used("ann", "calls").await), ([429], 1));
    drop(socket);
    eventually("the slot", async || connect_async(request.clone()).await.is_ok()).await;
    assert_eq!(shop.used("ann", "calls").await, 2);
}

#[tokio::test]
async fn grpc_calls_are_billed_unless_the_server_is_at_fault() {
    let api = Upstream::with(async |request| {
        let code = request.headers()["x-code"].clone();
        let head = Response::builder().header("content-type", "application/grpc").header("grpc-status", code);
        head.body(full("")).unwrap()
    })
    .await;
    let shop = Shop::open(&api.url, "quotas: {calls: 2/month}").await;
    let mut client =
        HealthClient::new(Channel::from_shared(shop.node.url("")).unwrap().connect().await.unwrap());
    for (key, sent, got) in [
        ("wrong", Code::NotFound, Code::Unauthenticated),
        ("secret-of-ann", Code::Internal, Code::Internal),
        ("secret-of-ann", Code::NotFound, Code::NotFound),
        ("secret-of-ann", Code::Unavailable, Code::Unavailable),
        ("secret-of-ann", Code::NotFound, Code::NotFound),
        ("secret-of-ann", Code::NotFound, Code::ResourceExhausted),
    ] {
        let mut request = tonic::Request::new(HealthCheckRequest::default());
        request.metadata_mut().insert("x-api-key", key.parse().unwrap());
        request.metadata_mut().insert("x-code", (sent as i32).into());
        assert_eq!(client.check(request).await.unwrap_err().code(), got);
    }
    assert_eq!(shop.used("ann", "calls").await, 2);
}

#[tokio::test]
async fn reloads_add_change_and_remove_quotas_and_keep_what_was_used() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, "").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200; 3]);
    shop.reload("quotas: {calls: 2/month}").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200, 200, 429]);
    shop.reload("quotas: {earlier: 9/month, calls: 3/month}").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200, 429]);
    shop.reload("").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200; 2]);
    shop.reload("quotas: {calls: 4/month}").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200, 429]);
    assert_eq!((shop.used("ann", "calls").await, shop.used("ann", "earlier").await), (4, 1));

    fs::write(shop.node.policy_path(), format!("{}listen: 0\ndatabase: other.db", shop.base)).unwrap();
    shop.node.logs("a change to `database` needs a restart").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [429]);
}

#[tokio::test]
async fn a_call_in_flight_through_a_reload_and_sigterm_is_stored_once() {
    let (server, url) = Wire::listen().await;
    let policy = "quotas: {calls: {included: 100/month, cost: {estimate: 10, from: 'header:x-cost'}}}";
    let mut shop = Shop::open(&url, policy).await;
    let mut client = send(shop.node.address, "GET /", &[ANN], "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    shop.reload("").await;
    shop.node.signal("TERM").await;
    shop.node.logs("draining").await;
    upstream.send("HTTP/1.1 200 OK\r\nX-Cost: 7\r\nContent-Length: 0\r\n\r\n").await;
    assert_eq!(client.message().await.status(), 200);
    assert_eq!(shop.node.exit_code().await, Some(0));
    let shop = Shop::open_in(shop.node.folder, &url, policy).await;
    assert_eq!(shop.used("ann", "calls").await, 7);
}

#[tokio::test]
async fn a_signed_webhook_is_sent_until_it_is_taken() {
    const SIGN: &str = "import base64, hmac, sys
print('v1,' + base64.b64encode(hmac.digest(b'secret-of-the-hook', sys.argv[1].encode(), 'sha256')).decode(), end='')";
    let (api, received) = (Upstream::start().await, Arc::new(Mutex::new(Vec::new())));
    let kept = Arc::clone(&received);
    let receiver = Upstream::with(move |request| {
        let kept = Arc::clone(&kept);
        async move {
            let (head, body) = request.into_parts();
            let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            let [id, time, signature] = ["id", "timestamp", "signature"]
                .map(|name| head.headers[format!("webhook-{name}")].to_str().unwrap().to_owned());
            let mut kept = kept.lock().unwrap();
            kept.push([id, time, signature, body]);
            Response::builder().status(if kept.len() == 1 { 500 } else { 204 }).body(full("")).unwrap()
        }
    })
    .await;
    let webhook =
        format!("webhook: {{url: '{}/secret-of-the-path', secret: secret-of-the-hook}}", receiver.url);
    let shop = Shop::open(&api.url, &format!("{webhook}\nquotas: {{calls: 5/month}}")).await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200; 4]);
    eventually("a second attempt", async || received.lock().unwrap().len() == 2).await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200, 429]);
    eventually("the second event", async || received.lock().unwrap().len() == 3).await;

    let received = received.lock().unwrap().clone();
    assert!(received[0][0] == received[1][0] && received[1][0] != received[2][0]);
    for ([id, time, signature, body], threshold) in received.iter().zip([80, 80, 100]) {
        let data = &serde_json::from_str::<Value>(body).unwrap()["data"];
        assert_eq!(
            json!([data["account"], data["quota"], data["threshold"]]),
            json!(["ann", "calls", threshold])
        );
        assert_eq!(
            run("python3", &["-c", SIGN, &format!("{id}.{time}.{body}")]).await.stdout,
            signature.as_bytes()
        );
    }
    shop.node.logs("a webhook failed").await;
    assert_eq!(shop.node.log_lines("secret-of"), [""; 0]);
}

#[tokio::test]
async fn a_reload_that_fails_leaves_the_webhook_where_it_was() {
    let (api, kept, rejected) = (Upstream::start().await, Upstream::start().await, Upstream::start().await);
    let policy =
        |url| format!("webhook: {{url: '{url}', secret: secret-of-the-hook}}\nquotas: {{calls: 1/month}}");
    let shop = Shop::open(&api.url, &policy(&kept.url)).await;
    let base = shop.base.replace("service: {listen: 0}", "listen: 0");
    fs::write(shop.node.policy_path(), format!("{base}{}", policy(&rejected.url))).unwrap();
    shop.node.logs("removing `service` needs a restart").await;
    assert_eq!(shop.statuses("GET /", &[ANN]).await, [200]);
    eventually("both events", async || kept.requests().len() == 2).await;
    assert_eq!(rejected.requests().len(), 0);
}

/// An example from `routes` on, which leaves out its addresses and plans.
pub(super) fn example(name: &str) -> String {
    let text = fs::read_to_string(format!("{EXAMPLES}/../{name}.yaml")).unwrap();
    text[text.find("\nroutes:").unwrap()..text.find("\nwebhook:").unwrap_or(text.len())].to_owned()
}

#[tokio::test]
async fn the_paid_api_example_does_what_it_says() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, &example("paid-api")).await;
    for (line, headers, status) in [
        ("GET /health", &[][..], 200),
        ("GET /health", &[ANN], 200),
        ("GET /items", &[], 401),
        ("GET /items", &[ANN], 200),
        ("GET /search/a", &[ANN], 200),
        ("POST /items", &[ANN], 403),
        ("POST /items", &[PAT], 200),
    ] {
        assert_eq!(shop.statuses(line, headers).await, [status], "{line} {headers:?}");
    }
    assert_eq!((shop.used("ann", "calls").await, shop.used("pat", "calls").await), (6, 1));
}
