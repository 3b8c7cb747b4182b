//! `tidegate serve`: its flags, and how it refuses to start.

use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Authority, BINARY, Tidegate, Upstream, curl, run};

async fn refusal(arguments: &[&str]) -> (Option<i32>, String) {
    let output = run(BINARY, &[&["serve"], arguments].concat()).await;
    assert!(output.stdout.is_empty());
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[tokio::test]
async fn flags_alone_make_a_gateway_with_limits_per_address() {
    let upstream = Upstream::start().await;
    let flags =
        ["serve", "--upstream", &upstream.url, "--limit", "100/s", "--limit", "2/hour", "--listen", "0"];
    let gateway = Tidegate::launch(TempDir::new().unwrap(), Command::new(BINARY).args(flags)).await;

    for remaining in ["1", "0"] {
        assert_eq!(curl(&[&gateway.url("/")]).await.header("x-ratelimit-remaining"), Some(remaining));
    }
    let refused = curl(&[&gateway.url("/")]).await;
    assert_eq!((refused.status(), refused.header("content-type")), (429, Some("application/problem+json")));
    assert_eq!(upstream.requests().len(), 2);
    assert_eq!(curl(&["--interface", "127.0.0.2", &gateway.url("/")]).await.status(), 200);
}

#[tokio::test]
async fn wrong_usage_exits_with_2_and_names_the_flag() {
    let cases: [(&[&str], &str); 7] = [
        (&[], "--upstream"),
        (&["--upstream", "http://127.0.0.1:1"], "--limit"),
        (&["--upstream", "http://127.0.0.1:1", "--limit", "fast"], "--limit"),
        (&["--upstream", "http://127.0.0.1:1", "--limit", "1/s", "--listen", "here"], "--listen"),
        (&["--upstream", "127.0.0.1:1", "--limit", "1/s"], "--upstream"),
        (&["--upstream", "http://me:hunter2@127.0.0.1:1", "--limit", "1/s"], "--upstream"),
        (&["-c", "policy.yaml", "--limit", "1/s"], "--limit"),
    ];
    for (arguments, flag) in cases {
        let (code, message) = refusal(arguments).await;
        assert!(
            code == Some(2) && message.contains(flag) && !message.contains("hunter2"),
            "{arguments:?}: {message}"
        );
    }
}

#[tokio::test]
async fn a_mistake_in_the_flags_quotes_no_policy() {
    let (code, message) =
        refusal(&["--upstream", "http://127.0.0.1:1", "--limit", "1/s", "--listen", "1"]).await;
    assert!(
        code == Some(2) && message.contains("the gateway itself") && !message.contains("line"),
        "{message}"
    );
}

#[tokio::test]
async fn a_second_gateway_cannot_share_the_port() {
    let first = Tidegate::before("http://127.0.0.1:1", "").await;
    let address = first.address.to_string();
    let (code, message) =
        refusal(&["--upstream", "http://127.0.0.1:1", "--limit", "1/s", "--listen", &address]).await;
    assert!(code == Some(1) && message.contains(&format!("cannot listen on {address}")), "{message}");
}

#[tokio::test]
async fn mistakes_in_the_gateways_settings_exit_with_1_and_say_how_to_mend_them() {
    let (folder, other) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    Authority::new().issue_into(&folder, "a.test");
    Authority::new().issue_into(&other, "b.test");
    fs::copy(other.path().join("key.pem"), folder.path().join("other.pem")).unwrap();
    let pool = |settings: &str| {
        format!("upstream: api\nupstreams: {{api: {{servers: 'http://127.0.0.1:1', {settings}}}}}")
    };
    let with = |section: &str| format!("upstream: http://127.0.0.1:1\n{section}");
    let tls =
        |cert: &str, key: &str| with(&format!("listen: {{address: 0, tls: {{cert: {cert}, key: {key}}}}}"));
    let cases = [
        ("limits: {all: {rate: 1/s}}".to_owned(), "nowhere to send requests"),
        (pool("").replacen("api", "apis", 1), "did you mean `api`?"),
        ("upstream: ftp://127.0.0.1".to_owned(), "`http://` or `https://`"),
        ("upstream: http://me:hunter2@127.0.0.1".to_owned(), "cannot hold a password"),
        (pool("tls: {server_name: a.test}"), "need `https://`"),
        (pool("response_timeout: 0s"), "longer than zero"),
        (pool("set_headers: {content-length: 1}"), "sets this header itself"),
        (pool("host: a/b"), "expected `client`, `server`"),
        (pool("withhold: adress"), "did you mean `address`?"),
        (with("clients: {max_header_bytes: 10}"), "from 1KiB to 256KiB"),
        (with("listen: {address: 0, proxy_protocol: true}"), "`identity.trusted_proxies`"),
        (tls("missing.pem", "key.pem"), "missing.pem"),
        (tls("key.pem", "key.pem"), "PEM certificates"),
        (tls("cert.pem", "cert.pem"), "PEM private key"),
        (tls("cert.pem", "other.pem"), "cannot be used with the certificate"),
    ];
    let path = folder.path().join("policy.yaml");
    for (policy, advice) in cases {
        fs::write(&path, Tidegate::complete(&policy)).unwrap();
        let (code, message) = refusal(&["-c", path.to_str().unwrap()]).await;
        assert!(
            code == Some(1) && message.contains(advice) && !message.contains("hunter2"),
            "{policy}\n{message}"
        );
    }
}
