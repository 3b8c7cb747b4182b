use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;
use tidegate_testbed::fuzz;

use crate::CostReader;
use crate::policy::CostSource;
use crate::policy::file::Scalar;

fn cost(kind: &'static str, body: &[u8], piece: usize) -> Option<u64> {
    let source = CostSource::parse("json:usage.total").unwrap();
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(kind))]);
    let mut reader = CostReader::new(StatusCode::OK, &headers, [("tokens", &source)].into_iter());
    body.chunks(piece).for_each(|piece| reader.data(piece));
    reader.costs().of("tokens")
}

#[test]
fn json_responses() {
    let seeds =
        [r#"{"a": [{"usage": "\"}"}], "us\u0061ge": {"n": {"total": 1}, "total": 42}}"#, "[1.5e3, null]"];
    fuzz(&seeds, |body| {
        let found = cost("application/json", body, usize::MAX);
        assert_eq!(cost("application/json", body, 1), found);
        let parsed = serde_json::from_slice::<Value>(body).ok();
        if let Some(total) = parsed.and_then(|json| json["usage"]["total"].as_u64()) {
            assert_eq!(found, Some(total.min(tidegate_core::MAX_UNITS)));
        }
    });
}

#[test]
fn server_sent_events() {
    const KIND: &str = "text/event-stream";
    let seeds =
        ["\u{feff}event: a\r\ndata: {\"usage\":\r\ndata:{\"total\": 7}}\r\n\r\n", ": x\rdata: [DONE]\n\n"];
    fuzz(&seeds, |body| {
        assert_eq!(cost(KIND, body, 1), cost(KIND, body, usize::MAX));
        // Nothing in earlier events hides a later one.
        let followed = [body, b"\n\n\ndata: {\"usage\": {\"total\": 42}}\n\n"].concat();
        assert_eq!(cost(KIND, &followed, 7), Some(42));
    });
}
