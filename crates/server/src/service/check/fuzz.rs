//! The check API takes only JSON, and a check means the same alone and in a batch.

use http::HeaderMap;
use serde::de::IgnoredAny;

use super::{Json, Question, read_batch};

#[test]
fn check_bodies() {
    let seeds = [
        r#"{"ip": "203.0.113.7", "method": "GET", "path": "/a?b", "host": "h", "body": "\u00e9", "cost": 5.0}"#,
        r#"{"headers": {":authority": "h", "a": ["b", 1, null]}, "attributes": {"u": true}, "dry_run": true}"#,
        r#"{"checks": [{"settle_within_ms": 1e3}, {}]}"#,
    ];
    tidegate_testbed::fuzz(&seeds, |body| {
        let alone = Json::of_body(body).and_then(|json| Question::read(json, HeaderMap::new()));
        let body = body.trim_ascii();
        if (alone.is_ok() || read_batch(body).is_ok()) && !body.is_empty() {
            serde_json::from_slice::<IgnoredAny>(body).unwrap();
        }
        if let Some(alone) = alone.ok().filter(|_| !body.is_empty()) {
            let batch = [br#"{"checks": ["#, body, b"]}"].concat();
            assert_eq!(read_batch(&batch).unwrap()[0].headers, alone.headers);
        }
    });
}
