//! TLS towards clients and towards upstreams.

use std::fs;

use tempfile::TempDir;
use tokio::process::Command;

use crate::support::{Authority, BINARY, Tidegate, Upstream, curl, h2load, try_curl};

async fn https_gateway(authority: &Authority, upstream: &Upstream) -> (Tidegate, String) {
    let folder = TempDir::new().unwrap();
    authority.issue_into(&folder, "127.0.0.1");
    let listen = "listen: [0, {address: 0, tls: {cert: cert.pem, key: key.pem}}]";
    let gateway = Tidegate::start_in(folder, &format!("{listen}\nupstream: {}", upstream.url)).await;
    let url = format!("https://{}/", gateway.listener("gateway", 1).await);
    (gateway, url)
}

#[tokio::test]
async fn serves_https_in_both_versions_beside_plain_http() {
    let (authority, upstream) = (Authority::new(), Upstream::start().await);
    let (gateway, url) = https_gateway(&authority, &upstream).await;
    let body = "x".repeat(100_000);
    for (flag, version) in
        [("--http1.1", "HTTP/1.1 200"), ("--http2", "HTTP/2 200"), ("--no-alpn", "HTTP/1.1 200")]
    {
        let response = curl(&[flag, "--cacert", &authority.file, "-d", &body, &url]).await;
        assert!(
            response.first_line.starts_with(version) && response.text() == body,
            "{}",
            response.first_line
        );
        assert_eq!(upstream.last_request().header("x-forwarded-proto"), Some("https"));
    }
    assert_eq!(h2load(&["-n400", "-c4", "-m10", &url]).await, [400, 0, 0, 0]);
    assert!(try_curl(&[&url.replace("https", "http")]).await.is_err());
    assert_eq!(gateway.get("/").await.status(), 200);
}

#[tokio::test]
async fn a_renewed_certificate_is_served_once_its_key_has_come_too() {
    let (old, new, upstream) = (Authority::new(), Authority::new(), Upstream::start().await);
    let (gateway, url) = https_gateway(&old, &upstream).await;
    let staging = TempDir::new_in(&gateway.folder).unwrap();
    new.issue_into(&staging, "127.0.0.1");
    let install = |file| fs::rename(staging.path().join(file), gateway.folder.path().join(file)).unwrap();

    install("cert.pem");
    gateway.logs("kept the running policy").await;
    assert_eq!(curl(&["--cacert", &old.file, &url]).await.status(), 200);
    install("key.pem");
    gateway.logs("reloaded the policy").await;
    assert_eq!(curl(&["--cacert", &new.file, &url]).await.status(), 200);
    assert!(try_curl(&["--cacert", &old.file, &url]).await.is_err());
}

#[tokio::test]
async fn a_supplier_is_trusted_by_the_systems_roots_and_gets_its_own_name_as_host() {
    let authority = Authority::new();
    let supplier = Upstream::start_tls(authority.server("localhost", &["http/1.1"], None)).await;
    let name = format!("localhost:{}", supplier.address.port());
    let flags = ["serve", "--upstream", &format!("https://{name}"), "--limit", "9/s", "--listen", "0"];
    let mut command = Command::new(BINARY);
    let gateway =
        Tidegate::launch(TempDir::new().unwrap(), command.args(flags).env("SSL_CERT_FILE", &authority.file))
            .await;
    assert_eq!(gateway.get("/").await.status(), 200);
    assert_eq!(supplier.last_request().header("host"), Some(name.as_str()));
}

#[tokio::test]
async fn the_handshake_chooses_the_version_and_a_burst_shares_one_http2_connection() {
    let authority = Authority::new();
    let both = ["h2", "http/1.1"].as_slice();
    for (offered, protocol, version) in
        [(both, "auto", "HTTP/2.0"), (both, "http1", "HTTP/1.1"), (&[], "auto", "HTTP/1.1")]
    {
        let upstream = Upstream::start_tls(authority.server("127.0.0.1", offered, None)).await;
        let pool =
            format!("servers: '{}', protocol: {protocol}, tls: {{ca: '{}'}}", upstream.url, authority.file);
        let gateway = Tidegate::before_pool(&pool).await;
        assert_eq!(h2load(&["-n60", "-m20", &gateway.url("/")]).await, [60, 0, 0, 0]);
        assert!(upstream.last_request().first_line.ends_with(version));
        assert!(version != "HTTP/2.0" || upstream.connections() == 1);
    }
}

#[tokio::test]
async fn an_upstream_must_prove_its_name_and_may_ask_for_ours() {
    let (authority, clients, folder) = (Authority::new(), Authority::new(), TempDir::new().unwrap());
    clients.issue_into(&folder, "gateway.test");
    let upstream = Upstream::start_tls(authority.server("api.internal", &[], Some(&clients))).await;
    let identity = format!("cert: '{0}/cert.pem', key: '{0}/key.pem'", folder.path().display());
    let cases = [
        (format!("ca: '{}', server_name: api.internal, {identity}", clients.file), 502),
        (format!("ca: '{}', {identity}", authority.file), 502),
        (format!("ca: '{}', server_name: api.internal", authority.file), 502),
        (format!("ca: '{}', server_name: api.internal, {identity}", authority.file), 200),
    ];
    for (tls, status) in cases {
        let gateway = Tidegate::before_pool(&format!("servers: '{}', tls: {{{tls}}}", upstream.url)).await;
        assert_eq!(gateway.get("/").await.status(), status, "{tls}");
    }
    assert_eq!(upstream.requests().len(), 1);
}

#[tokio::test]
async fn a_callers_key_reaches_a_server_that_may_be_someone_elses_only_if_that_is_asked_for() {
    const KEY: &str = "tg_secret";
    let authority = Authority::new();
    let digest = tidegate::policy::file::Digest(tidegate_ledger::digest(KEY.as_bytes()));
    for (name, setting, is_forwarded) in [
        ("localhost", "", false),
        ("localhost", "forward_keys: true", true),
        ("127.0.0.1", "", true),
        ("127.0.0.1", "forward_keys: false", false),
        ("127.0.0.1", "withhold: address", false),
        ("127.0.0.1", "withhold: identity, forward_keys: true", false),
    ] {
        let upstream = Upstream::start_tls(authority.server(name, &[], None)).await;
        let (port, ca) = (upstream.address.port(), &authority.file);
        let gateway = Tidegate::start(&format!(
            "identity: {{api_key: {{query: key}}}}
accounts: {{ann: {{keys: ['{digest}']}}}}
upstream: api
upstreams: {{api: {{servers: 'https://{name}:{port}', tls: {{ca: '{ca}'}}, {setting}}}}}"
        ))
        .await;
        for (target, header) in
            [("/", "X-API-Key: KEY"), ("/", "Authorization: Bearer KEY"), ("/?key=KEY", "A: b")]
        {
            let request = format!("GET {target} HTTP/1.1\r\nHost: api.test\r\n{header}\r\n\r\n");
            assert_eq!(gateway.connect().await.exchange(request.replace("KEY", KEY)).await.status(), 200);
            let seen = format!("{:?}", upstream.last_request());
            assert_eq!(seen.contains(KEY), is_forwarded, "{name}, {setting}: {seen}");
        }
    }
}
