//! Costs that are known only from the response, and slots that last as long as it does.

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use serde_json::json;

use super::quotas::example;
use super::{ANN, BOB, Shop, call, obedient_api, remaining, send};
use crate::support::{Upstream, Wire, channel_body, curl, eventually};

const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n";

/// A limit and a quota of 1,000 units, each with an estimate of 100.
fn costing(from: &str) -> String {
    let cost = format!("cost: {{estimate: 100, from: '{from}'}}");
    format!(
        "limits: {{pace: {{rate: 1000/720h, algorithm: sliding-log, by: account, {cost}}}}}
quotas: {{units: {{included: 1000/month, {cost}}}}}"
    )
}

fn chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

impl Shop {
    /// What Ann has spent of the limit in [`costing`], and what the ledger holds.
    async fn spent(&self) -> [u64; 2] {
        let question = json!({"headers": {"x-api-key": "secret-of-ann"}, "dry_run": true});
        let left = self.ask("/v1/check", question).await.json()["limits"][0]["remaining"].as_u64().unwrap();
        [1000 - left, self.used("ann", "units").await]
    }
}

#[tokio::test]
async fn the_real_cost_is_stored_before_the_client_has_the_whole_answer() {
    let sized = |head: &str, body: &str| {
        format!("HTTP/1.1 200 OK\r\n{head}Content-Length: {}\r\n\r\n{body}", body.len())
    };
    let chunked = |head: &str, pieces: &[&str], trailer: &str| {
        format!(
            "{CHUNKED}{head}\r\n{}0\r\n{trailer}\r\n",
            String::from_iter(pieces.iter().map(|it| chunk(it)))
        )
    };
    let events = [
        "data: {\"usage\": null, \"text\": \"total_tokens\"}\n\ndata: {\"usage\": {\"total_tokens\": 2}}\n\n",
        "data: {\"usage\": {\"total_to",
        "kens\": 31}}\n\ndata: [DONE]\n\n",
    ];
    let cases = [
        ("header:x-cost", vec![(sized("X-Cost: 7\r\n", "a"), 7), (sized("X-Cost: many\r\n", ""), 100)]),
        (
            "trailer:x-cost",
            vec![(chunked("", &["a"], "X-Cost: 150\r\n"), 150), (chunked("", &["a"], ""), 100)],
        ),
        (
            "json:usage.total_tokens",
            vec![
                (sized("", r#"{"usage": {"total_tokens": 12}}"#), 12),
                (chunked("", &[r#"{"usage": {"total_tokens": 1"#, "3}}"], ""), 13),
                (chunked("Content-Type: text/event-stream\r\n", &events, ""), 31),
                (sized("", "{}"), 100),
            ],
        ),
        (
            "response-bytes",
            vec![(sized("", "12345"), 5), (chunked("", &["123", "45", "6"], ""), 6), (sized("", ""), 0)],
        ),
    ];
    for (from, responses) in cases {
        let (server, url) = Wire::listen().await;
        let (shop, mut total) = (Shop::open(&url, &costing(from)).await, 0);
        for version in ["--http1.1", "--http2-prior-knowledge"] {
            for (response, cost) in &responses {
                let options = [version, "--compressed", "-H", ANN, &shop.node.url("/")];
                let (answer, request) = tokio::join!(curl(&options), async {
                    let (mut upstream, request) = Wire::accept(&server).await;
                    upstream.send(response.replacen("\r\n", "\r\nConnection: close\r\n", 1)).await;
                    request
                });
                total += cost;
                assert_eq!((answer.status(), shop.spent().await), (200, [total; 2]), "{version} {response}");
                assert_eq!(request.header("accept-encoding") == Some("identity"), from.starts_with("json"));
            }
        }
    }
}

#[tokio::test]
async fn in_http2_a_trailer_may_follow_a_body_of_a_declared_length() {
    let api = Upstream::with(async |_| {
        let (frames, body) = channel_body();
        tokio::spawn(async move {
            let trailers = HeaderMap::from_iter([("x-cost".try_into().unwrap(), 9.into())]);
            for frame in [Frame::data(Bytes::from("done")), Frame::trailers(trailers)] {
                frames.send(frame).await.unwrap();
            }
        });
        Response::builder().header("content-length", 4).body(body).unwrap()
    })
    .await;
    let pool = format!("upstreams: {{api: {{servers: '{}', protocol: http2}}}}", api.url);
    let shop = Shop::open("api", &format!("{pool}\n{}", costing("trailer:x-cost"))).await;
    assert_eq!((shop.call("GET /", &[ANN]).await.text(), shop.spent().await), ("done", [9; 2]));
    let answer = curl(&["--http2-prior-knowledge", "-H", ANN, &shop.node.url("/")]).await;
    assert_eq!((answer.text().starts_with("done"), shop.spent().await), (true, [18; 2]));
}

#[tokio::test]
async fn a_cost_is_settled_in_full_even_into_debt_and_a_failure_is_free() {
    let api = obedient_api().await;
    let shop = Shop::open(&api.url, &costing("header:x-cost")).await;
    assert_eq!(remaining(&shop.call("GET /", &[ANN, "X-Cost: 30"]).await), 970);
    let head = send(shop.node.address, "HEAD /", &[ANN, "X-Cost: 5"], "").await.head().await;
    assert_eq!((remaining(&head), shop.spent().await), (965, [35; 2]));
    assert_eq!(shop.statuses("GET /", &[ANN, "X-Cost: 15", "X-Status: 500"]).await, [500]);
    assert_eq!(shop.spent().await, [50, 35]);
    assert_eq!(shop.statuses("GET /", &[ANN, "X-Cost: 5000"]).await, [200, 429]);
    assert_eq!(shop.used("ann", "units").await, 5035);
}

#[tokio::test]
async fn parallel_calls_reserve_first() {
    let cost = "cost: {estimate: 100, from: 'header:x-cost'}";
    let limit = format!("limits: {{units: {{rate: 350/day, algorithm: token-bucket, by: account, {cost}}}}}");
    for policy in [limit, format!("quotas: {{units: {{included: 350/month, {cost}}}}}")] {
        let (server, url) = Wire::listen().await;
        let (shop, mut calls) = (Shop::open(&url, &policy).await, Vec::new());
        for _ in 0..3 {
            calls.push((send(shop.node.address, "GET /", &[ANN], "").await, Wire::accept(&server).await.0));
        }
        assert_eq!(shop.statuses("GET /", &[ANN]).await, [429, 429]);
        for (mut client, mut upstream) in calls {
            upstream.send("HTTP/1.1 200 OK\r\nX-Cost: 10\r\nContent-Length: 0\r\n\r\n").await;
            assert_eq!(client.message().await.status(), 200);
        }
        let question = json!({"headers": {"x-api-key": "secret-of-ann"}});
        assert_eq!(remaining(&shop.ask("/v1/check", question).await), 350 - 30 - 100);
    }
}

#[tokio::test]
async fn a_stream_that_either_side_abandons_leaves_the_estimate_and_frees_its_slot() {
    let (server, url) = Wire::listen().await;
    let slots = "limits: {open: {concurrent: 3, by: account, when: {path: /stream}}, ";
    let shop = Shop::open(&url, &costing("json:usage").replace("limits: {", slots)).await;
    for round in 1..=2 {
        let mut streams = Vec::new();
        for _ in 0..3 {
            let mut client = send(shop.node.address, "GET /stream", &[ANN], "").await;
            let (mut upstream, _) = Wire::accept(&server).await;
            let event = chunk("data: {\"usage\": 1}\n\n");
            upstream.send(format!("{CHUNKED}Content-Type: text/event-stream\r\n\r\n{event}")).await;
            client.until("\n\n\r\n").await;
            streams.push((client, upstream));
        }
        assert_eq!(shop.call("GET /stream", &[ANN]).await.json()["violated-policies"], json!(["open"]));
        for (client, upstream) in streams {
            let (leaving, mut left) = if round == 1 { (client, upstream) } else { (upstream, client) };
            leaving.close();
            assert_eq!(left.rest().await, "");
        }
        let question = json!({"path": "/stream", "headers": {"x-api-key": "secret-of-ann"}, "dry_run": true});
        let free =
            async || shop.ask("/v1/check", question.clone()).await.json()["limits"][0]["remaining"] == 3;
        eventually("the slots", free).await;
        assert_eq!(shop.spent().await, [300 * round; 2]);
    }
}

#[tokio::test]
async fn a_client_that_hangs_up_on_done_is_charged_the_real_cost() {
    let (server, url) = Wire::listen().await;
    let shop = Shop::open(&url, &costing("json:usage")).await;
    let mut client = send(shop.node.address, "GET /", &[ANN], "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    let events = chunk("data: {\"usage\": 600}\n\n") + &chunk("data: [DONE]\n\n");
    upstream.send(format!("{CHUNKED}Content-Type: text/event-stream\r\n\r\n{events}")).await;
    client.until("[DONE]\n\n\r\n").await;
    client.close();
    eventually("the settlement", async || shop.spent().await == [600; 2]).await;
}

#[tokio::test]
async fn only_failed_logins_count_against_a_user_name() {
    let api = obedient_api().await;
    let form = ("application/x-www-form-urlencoded", "form:user", "password=x&user=NAME");
    for (kind, by, template) in
        [form, ("application/json", "json:login.user", r#"{"login": {"user": "NAME"}}"#)]
    {
        let limit = format!("rate: 2/hour, by: '{by}', ignore_case: true, count: {{status: [401]}}");
        let shop =
            Shop::open(&api.url, &format!("limits: {{logins: {{{limit}, when: {{path: /login}}}}}}")).await;
        for (name, answered, status) in [
            ("zoe", 200, 200),
            ("zoe", 401, 401),
            ("zoe", 200, 200),
            ("zoe", 500, 500),
            ("ZOE", 401, 401),
            ("Zoe", 200, 429),
            ("max", 401, 401),
        ] {
            let headers = [format!("Content-Type: {kind}"), format!("X-Status: {answered}")];
            let body = template.replace("NAME", name);
            let answer = call(shop.node.address, "POST /login", &[&headers[0], &headers[1]], &body).await;
            assert_eq!(answer.status(), status, "{body}");
        }
    }
}

#[tokio::test]
async fn a_body_that_a_limit_reads_reaches_the_upstream_whole() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, "limits: {logins: {rate: 1/hour, by: 'form:user'}}").await;
    let framings =
        ["--http1.1", "--http2-prior-knowledge", "-HTransfer-Encoding: chunked", "-HExpect: 100-continue"];
    for (number, framing) in framings.into_iter().enumerate() {
        for (step, padding) in [0, 16 * 1024 - 18, 16 * 1024, 100_000].into_iter().enumerate() {
            // A body that is too long to read counts against its address too.
            let address = format!("127.0.{number}.{}", step + 2);
            let body = format!("user={number}-{padding}&rest={}", "x".repeat(padding));
            let options = [framing, "--interface", &address, "-d", &body, &shop.node.url("/")];
            assert!(curl(&options).await.text() == body, "{framing} {padding}");
            assert_eq!(
                call(shop.node.address, "POST /", &[FORM], &body[..body.find('&').unwrap()]).await.status(),
                429
            );
        }
    }
}

#[tokio::test]
async fn only_listed_origins_may_read_that_such_a_body_was_refused() {
    let api = Upstream::start().await;
    let policy = "limits: {logins: {rate: 1/hour, by: 'form:user'}}
clients: {max_body_bytes: 4}
cors: {origins: 'https://a.test'}";
    let shop = Shop::open(&api.url, policy).await;
    for (origin, allowed) in [("https://a.test", Some("https://a.test")), ("https://b.test", None)] {
        let answer =
            call(shop.node.address, "POST /", &[FORM, &format!("Origin: {origin}")], "user=ann").await;
        assert_eq!((answer.status(), answer.header("access-control-allow-origin")), (413, allowed));
    }
}

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

#[tokio::test]
async fn the_language_model_example_does_what_it_says() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, &example("language-model").replace("plan: team", "plan: pro")).await;
    let chat = async |key, tokens: u64| {
        let echoed = json!({"usage": {"total_tokens": tokens}}).to_string();
        call(shop.node.address, "POST /v1/chat/completions", &[key], &echoed).await.status()
    };
    assert_eq!([chat(ANN, 42).await, chat(BOB, 900_000).await, chat(BOB, 1).await], [200, 200, 429]);
    assert_eq!(shop.statuses("GET /v1/models", &[BOB]).await, [200]);
    assert_eq!(
        (shop.used("ann", "monthly-tokens").await, shop.used("bob", "monthly-tokens").await),
        (42, 900_000)
    );
}
