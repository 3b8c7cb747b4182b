//! Method overrides in a body, sent to Express with method-override.

use std::io::Write;
use std::net::SocketAddr;
use std::process::Stdio;

use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::{FORM, GZIP, JSON, SCRIPT_DIRECTORY, compress_gzip, post_body};
use crate::billing::{ANN, PAT, Shop};
use crate::support::{FrontProxy, soon};

const POLICY: &str = "routes: [{path: '/users/{id}', method: [DELETE, PURGE], scopes: write}]";
const MULTIPART: &str = "Content-Type: multipart/form-data; boundary=separator";
/// `_method=DELETE` in one uncompressed Brotli meta-block.
const BROTLI_OVERRIDE: &[u8] = b"\x8b\x06\x80_method=DELETE\x03";

/// Returns the process, which ends on drop, and its URL.
async fn start_express() -> (Child, String) {
    let mut command = Command::new("node");
    command.arg(format!("{SCRIPT_DIRECTORY}/express.cjs")).stdout(Stdio::piped()).kill_on_drop(true);
    let mut process = command.spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    (process, soon("the URL of Express", lines.next_line()).await.unwrap().unwrap())
}

fn build_multipart(parts: &[(&str, &str)]) -> Vec<u8> {
    let parts = parts.iter().map(|(parameters, value)| {
        format!("--separator\r\nContent-Disposition: form-data; {parameters}\r\n\r\n{value}\r\n")
    });
    (String::from_iter(parts) + "--separator--\r\n").into_bytes()
}

fn compress_deflate(text: &str) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// The headers and body of requests that Express handles as `DELETE` or `PURGE`.
fn build_overrides() -> Vec<(Vec<&'static str>, Vec<u8>)> {
    let padding = "x".repeat(100_000);
    let json_override = r#"{"_method": "DELETE"}"#;
    let utf16 = Vec::from_iter(json_override.encode_utf16().flat_map(u16::to_be_bytes));
    let file = ("name=\"file\"; filename=\"a.txt\"", &*padding);
    vec![
        (vec![FORM], "_method[]=DELETE".into()),
        (vec![FORM], "_method%5B0%5D=delete".into()),
        (vec![FORM], "[_method]=DELETE".into()),
        (vec![FORM], "\u{feff}_method=DELETE".into()),
        (vec![FORM], "_method=PURGE".into()),
        (vec![FORM], format!("a={padding}&%5Fmethod=%44ELETE").into()),
        (vec![FORM, GZIP], compress_gzip("_method=DELETE")),
        (vec![FORM, GZIP], [compress_gzip("a=1&_met"), compress_gzip("hod=DELETE")].concat()),
        (vec![FORM, "Content-Encoding: Deflate"], compress_deflate("_method=DELETE")),
        (vec![FORM, "Content-Encoding: br"], BROTLI_OVERRIDE.into()),
        (vec![JSON], format!(r#"{{"a": "{padding}", "_method": "DELETE"}}"#).into()),
        (vec![JSON], r#"{"\u005fmethod": "\u0044ELETE"}"#.into()),
        (vec![JSON], r#"{"_method": ["DELETE"]}"#.into()),
        (vec!["Content-Type: application/json; charset=utf-16be"], utf16),
        (vec!["Content-Type: application/json; charset=utf-7"], r#"{"+AF8-method": "DELETE"}"#.into()),
        (vec![MULTIPART], build_multipart(&[file, ("name=\"_method\"", "DELETE")])),
        (vec![MULTIPART], build_multipart(&[("name=\"_method[]\"", "DELETE")])),
        (
            vec![MULTIPART],
            build_multipart(&[(
                "name=_method\r\nContent-Type: text/plain; charset=utf-16le",
                "P\0U\0R\0G\0E\0",
            )]),
        ),
    ]
}

#[tokio::test]
async fn no_encoding_of_an_override_reaches_a_handler_without_its_scope() {
    let (_express, url) = start_express().await;
    let shop = Shop::open(&url, POLICY).await;
    let mut admitted_indexes = Vec::new();
    for (index, (headers, body)) in build_overrides().into_iter().enumerate() {
        let post_as =
            async |key| post_body(shop.node.address, "/users/1", &[&[key], &*headers].concat(), &body).await;
        let response = post_as(PAT).await;
        assert!(["DELETE", "PURGE"].contains(&response.text()), "override {index}: {}", response.text());
        admitted_indexes.extend((post_as(ANN).await.status() != 403).then_some(index));
    }
    assert_eq!(admitted_indexes, [0; 0]);
}

#[tokio::test]
async fn an_ordinary_large_post_needs_no_other_scope() {
    let (_express, url) = start_express().await;
    let shop = Shop::open(&url, POLICY).await;
    let padding = "x".repeat(1_000_000);
    let form = format!("payment_method=delete&a={padding}&user[_method]=DELETE");
    let document = json!({"a": padding, "b": "&_method=DELETE&", "c": {"_method": "DELETE"}}).to_string();
    let file = ("name=\"file\"; filename=\"a.txt\"", &*format!("{padding}&_method=DELETE&"));
    for (headers, body) in [
        (vec![ANN, FORM, GZIP], compress_gzip(&form)),
        (vec![ANN, FORM], form.into()),
        (vec![ANN, JSON], document.into()),
        (vec![ANN, MULTIPART], build_multipart(&[file])),
    ] {
        assert_eq!(
            post_body(shop.node.address, "/users/1", &headers, body).await.text(),
            "POST",
            "{headers:?}"
        );
    }
}

#[tokio::test]
async fn a_limit_on_a_method_counts_overrides_in_the_body() {
    let (_express, url) = start_express().await;
    let shop = Shop::open(&url, "limits: {deletions: {rate: 1/hour, when: {method: DELETE}}}").await;
    for (body, expected_status) in
        [("a=1", 200), ("_method=DELETE", 200), ("_method[]=DELETE", 429), ("a=1", 200)]
    {
        assert_eq!(post_body(shop.node.address, "/users/1", &[FORM], body).await.status(), expected_status);
    }
}

#[tokio::test]
async fn forward_auth_requires_the_scope_of_any_method_that_an_unseen_body_could_name() {
    let (_express, url) = start_express().await;
    let address: SocketAddr = url.trim_start_matches("http://").parse().unwrap();
    let shop = Shop::open(&url, POLICY).await;
    let proxy = FrontProxy::start("nginx", shop.service, address).await;
    let post_as =
        async |key, header| proxy.send("/users/1", &["-H", key, "-H", header, "-d_method=DELETE"]).await;
    assert_eq!(post_as(ANN, FORM).await.status(), 403);
    assert_eq!(post_as(PAT, FORM).await.text(), "DELETE");
    assert_eq!(post_as(ANN, "Content-Type: application/octet-stream").await.text(), "POST");

    shop.reload(&format!("{POLICY}\nclients: {{body_method_override: false}}")).await;
    assert_eq!(proxy.send("/users/1", &["-H", ANN, "-da=1"]).await.text(), "POST");
}
