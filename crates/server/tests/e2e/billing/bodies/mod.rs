//! Inspection of request bodies, for `json:`, `form:` and method overrides.

mod early_rejection;
mod fields;
mod method_overrides;

use std::io::Write;
use std::net::SocketAddr;

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::support::{Message, Wire};

const FORM: &str = "Content-Type: application/x-www-form-urlencoded";
const JSON: &str = "Content-Type: application/json";
const GZIP: &str = "Content-Encoding: gzip";
const SCRIPT_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/billing/bodies");

fn format_post_head(target: &str, headers: &[&str], content_length: usize) -> String {
    let headers = String::from_iter(headers.iter().flat_map(|header| [header, "\r\n"]));
    format!("POST {target} HTTP/1.1\r\nHost: api.test\r\n{headers}Content-Length: {content_length}\r\n\r\n")
}

async fn post_body(address: SocketAddr, target: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Message {
    let (mut wire, body) = (Wire::connect(address).await, body.as_ref());
    // A rejection may close the connection before the whole body is written.
    wire.try_send([format_post_head(target, headers, body.len()).as_bytes(), body].concat()).await;
    wire.message().await
}

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}
