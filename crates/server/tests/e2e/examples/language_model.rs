//! `language-model.yaml`, before a server that answers as OpenAI's API does.

use http::Response;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use super::{API, SECRET, invoice, policy, serve, sign_up};
use crate::support::{Upstream, curl, full};

/// Each answer uses all of `max_tokens`. It takes only the gateway's key, and would compress if it were asked to.
async fn model() -> Upstream {
    Upstream::with(async |request| {
        let (head, body) = request.into_parts();
        assert_eq!(head.headers["authorization"], format!("Bearer {SECRET}"));
        let Ok(asked) = serde_json::from_slice::<Value>(&body.collect().await.unwrap().to_bytes()) else {
            return Response::new(full(r#"{"data": []}"#));
        };
        assert_eq!(head.headers["accept-encoding"], "identity");
        let usage = json!({"choices": [], "usage": {"total_tokens": asked["max_tokens"]}});
        if asked["stream"] != true {
            return Response::new(full(usage.to_string()));
        }
        if head.uri.path() == "/v1/responses" {
            let event = json!({"type": "response.completed", "response": usage});
            let events = full(format!("event: response.completed\ndata: {event}\n\n"));
            return Response::builder().header("content-type", "text/event-stream").body(events).unwrap();
        }
        let words = json!({"choices": [{"delta": {"content": "hello"}}], "usage": null});
        let is_asked = asked["stream_options"]["include_usage"] == true;
        let last = if is_asked { format!("data: {usage}\n\n") } else { String::new() };
        let events = full(format!("data: {words}\n\n{last}data: [DONE]\n\n"));
        Response::builder().header("content-type", "text/event-stream").body(events).unwrap()
    })
    .await
}

#[tokio::test]
async fn every_endpoint_is_charged_its_tokens_and_a_missing_figure_is_logged() {
    let model = model().await;
    let edits = [(API, &*model.url), ("90000/min", "90000/10h"), ("/month", "/8000h")];
    let node = serve(&policy("language-model.yaml", &edits)).await;
    let key = sign_up(&node, "acme", "trial").await;
    let ask = async |path: &str, body: Value| {
        curl(&["-H", &key, "-HAccept-Encoding: gzip", "-d", &body.to_string(), &node.url(path)]).await
    };
    assert_eq!(curl(&["-H", &key, &node.url("/v1/models")]).await.status(), 200);
    for (path, body) in [
        ("/v1/chat/completions", json!({"max_tokens": 1})),
        ("/v1/embeddings", json!({"max_tokens": 20})),
        ("/v1/responses", json!({"max_tokens": 4000, "stream": true})),
        (
            "/v1/completions",
            json!({"max_tokens": 300, "stream": true, "stream_options": {"include_usage": true}}),
        ),
    ] {
        assert_eq!(ask(path, body).await.status(), 200);
    }
    assert_eq!(invoice(&node, "acme").await, ["4321,0,0,0"]);
    assert_eq!(node.log_lines("gave no cost"), [""; 0]);

    ask("/v1/chat/completions", json!({"max_tokens": 5, "stream": true})).await;
    assert_eq!(invoice(&node, "acme").await, ["6321,0,0,0"]);
    node.logs("a response gave no cost for `tokens`").await;

    assert_eq!(ask("/v1/chat/completions", json!({"max_tokens": 100_000})).await.status(), 200);
    let refusal = ask("/v1/chat/completions", json!({"max_tokens": 1})).await;
    assert_eq!((refusal.status(), &refusal.json()["violated-policies"]), (429, &json!(["tokens"])));
}

#[tokio::test]
async fn customers_reach_only_the_metered_endpoints() {
    let provider = Upstream::start().await;
    let node = serve(&policy("language-model.yaml", &[(API, &*provider.url)])).await;
    let key = sign_up(&node, "acme", "trial").await;
    for (method, target) in [
        ("GET", "/v1/files"),
        ("DELETE", "/v1/files/file-1"),
        ("GET", "/v1/responses/resp_1"),
        ("DELETE", "/v1/models/ft-1"),
        ("GET", "/v1/chat/completions"),
        ("POST", "/v1/batches"),
        ("POST", "/v1/chat/completions?_method=GET"),
        ("GET", "/v1/files/a%2F..%2F..%2Fmodels%2Fb/.."),
    ] {
        assert_eq!(
            curl(&["-X", method, "-H", &key, &node.url(target)]).await.status(),
            403,
            "{method} {target}"
        );
    }
    assert_eq!(provider.targets(), [""; 0]);
}
