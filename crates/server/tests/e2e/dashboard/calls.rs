//! The page's files, `/v1/live` and `/v1/signals`, without a browser.

use serde_json::json;

use super::Node;
use crate::support::curl;

#[tokio::test]
async fn the_files_are_public_and_the_data_is_not() {
    let node = Node::start("limits: {api: 5/min}").await;
    for (path, status) in
        [("/", 200), ("/dashboard/main.js", 200), ("/dashboard/../v1/live", 401), ("/v1/live", 401)]
    {
        let answer = curl(&[&format!("{}{path}", node.admin)]).await;
        let policy = answer.header("content-security-policy").unwrap_or_default();
        let is_strict = policy.starts_with("default-src 'none'") && !policy.contains("unsafe");
        assert_eq!((answer.status(), is_strict), (status, status == 200), "{path}");
    }
    for query in ["rows=51", "rows=-1", "other=1"] {
        assert_eq!(node.send("GET", &format!("/v1/live?{query}"), "").await.status(), 400, "{query}");
    }
}

#[tokio::test]
async fn a_signal_takes_readings_only_if_it_has_no_source() {
    let node = Node::start("signals: {db: {target: 50%}, app: {target: 1, header: x-load}}").await;
    for (name, body, status) in [
        ("db", r#"{"value": 0.9}"#, 200),
        ("db", r#"{"value": -1}"#, 400),
        ("db", r#"{"value": "high"}"#, 400),
        ("db", "", 400),
        ("app", r#"{"value": 0.9}"#, 409),
        ("other", r#"{"value": 0.9}"#, 404),
    ] {
        assert_eq!(
            node.send("PUT", &format!("/v1/signals/{name}"), body).await.status(),
            status,
            "{name} {body}"
        );
    }
    let signals = &node.get("/v1/signals").await["signals"];
    assert_eq!([&signals[0]["value"], &signals[1]["value"]], [&json!(0.9), &json!(null)]);
}
