//! Who may call the service.

use std::fs;

use tempfile::TempDir;
use tidegate_testbed::Port;

use crate::support::{Authority, BINARY, Tidegate, Upstream, browse, curl, full, run, try_curl};

const ONCE: &str = "limits: {all: {rate: 1/hour, by: global}}";

async fn status(service: &Tidegate, path: &str, options: &[&str]) -> u16 {
    curl(&[options, &[&service.url(path)]].concat()).await.status()
}

#[tokio::test]
async fn an_address_beyond_loopback_needs_a_guard() {
    let folder = TempDir::new().unwrap();
    let path = format!("{}/policy.yaml", folder.path().display());
    fs::write(&path, "service: {listen: '0.0.0.0:8081'}").unwrap();
    let output = run(BINARY, &["check", "-c", &path]).await;
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("add `token`, `allow` or `tls.client_ca`"));
    for guard in ["token: abc", "allow: 10.0.0.0/8"] {
        fs::write(&path, format!("service: {{listen: '0.0.0.0:8081', {guard}}}\n{ONCE}")).unwrap();
        assert!(run(BINARY, &["check", "-c", &path]).await.status.success());
    }
}

#[tokio::test]
async fn a_token_and_a_list_of_networks_both_hold_and_a_reload_cannot_drop_the_port() {
    let service =
        Tidegate::service(&format!("service: {{listen: 0, token: s3cret, allow: 127.0.0.1}}\n{ONCE}")).await;
    let call = async |options: &[&str]| status(&service, "/v1/check", &[&["-d{}"], options].concat()).await;
    assert_eq!(call(&[]).await, 401);
    assert_eq!(call(&["-H", "Authorization: Bearer s3cre"]).await, 401);
    assert_eq!(call(&["-H", "X-Tidegate-Token: s3cret", "--interface", "127.0.0.2"]).await, 403);
    let grpc_client = ["-HX-Forwarded-For: 192.0.2.1", "-HContent-Type: application/grpc"];
    assert_eq!(status(&service, "/v1/auth/envoy/", &grpc_client).await, 401);
    assert_eq!(call(&["-H", "Authorization: bearer s3cret"]).await, 200);
    assert_eq!(call(&["-H", "X-Tidegate-Token: s3cret"]).await, 429);

    fs::write(service.policy_path(), "listen: 0\nupstream: http://127.0.0.1:1").unwrap();
    service.logs("moving or removing `service` needs a restart").await;
    assert_eq!(call(&[]).await, 401);
    assert_eq!(service.log_lines("s3cret"), [""; 0]);
}

#[tokio::test]
async fn client_certificates_must_come_from_the_named_authority() {
    let (authority, stranger) = (Authority::new(), Authority::new());
    let [folder, ours, theirs] = [(); 3].map(|()| TempDir::new().unwrap());
    authority.issue_into(&folder, "127.0.0.1");
    authority.issue_into(&ours, "proxy.test");
    stranger.issue_into(&theirs, "proxy.test");
    let tls = format!(
        "cert: '{0}/cert.pem', key: '{0}/key.pem', client_ca: '{1}'",
        folder.path().display(),
        authority.file
    );
    let service = Tidegate::service(&format!("service: {{listen: 0, tls: {{{tls}}}}}\n{ONCE}")).await;
    let call = ["--cacert", &authority.file, "-d{}", &format!("https://{}/v1/check", service.address)];
    let call_as = async |holder: &TempDir| {
        let [cert, key] = ["cert", "key"].map(|file| format!("{}/{file}.pem", holder.path().display()));
        try_curl(&[&["--cert", &cert, "--key", &key], &call[..]].concat()).await.map(|answer| answer.status())
    };
    assert!(try_curl(&call).await.is_err() && call_as(&theirs).await.is_err());
    assert_eq!(call_as(&ours).await, Ok(200));
}

#[tokio::test]
async fn a_page_in_a_browser_spends_nothing() {
    let service = Tidegate::service(ONCE).await;
    let page = Upstream::with({
        let script = format!(
            "<body><script>const at = '{}', simple = {{mode: 'no-cors'}}; Promise.allSettled([
                fetch(at + 'check', {{...simple, method: 'POST', body: '{{}}'}}),
                fetch(at + 'check', {{...simple, method: 'POST', referrerPolicy: 'no-referrer'}}),
                fetch(at + 'auth/envoy/x', simple),
                fetch(at + 'auth/envoy/x', {{headers: {{'x-forwarded-for': '192.0.2.1'}}}}),
            ]).then(all => document.body.textContent = all.map(call => call.status).join())</script>",
            service.url("/v1/")
        );
        move |_| std::future::ready(http::Response::new(full(format!("<!DOCTYPE html>{script}"))))
    })
    .await;
    let shown = browse(&page.url).await;
    assert!(shown.contains("fulfilled,fulfilled,fulfilled,rejected"), "{shown}");
    assert_eq!(service.post("/v1/check", "").await.status(), 200);
}

#[tokio::test]
async fn a_page_whose_name_resolves_to_loopback_cannot_pose_as_a_proxy() {
    let reserved = Port::reserve();
    let port = reserved.number();
    let service = Tidegate::service(&format!("service: {{listen: {port}}}\nlimits: {{all: 9/hour}}")).await;
    let call = async |proxy: &str, host: &str| {
        let host = format!("-HHost: {host}");
        let nginx = ["-HX-Real-IP: 192.0.2.1", "-HX-Original-Method: GET", "-HX-Original-URI: /"];
        status(
            &service,
            &format!("/v1/auth/{proxy}"),
            &[&nginx[..], &["-HX-Forwarded-For: 192.0.2.1", &host]].concat(),
        )
        .await
    };
    for proxy in ["nginx", "traefik", "caddy", "envoy/"] {
        assert_eq!(call(proxy, &format!("page.example:{port}")).await, 403, "{proxy}");
    }
    assert_eq!(call("traefik", &format!("page.local.example:{port}")).await, 403);
    let private =
        ["a.localhost", "localhost.localdomain", "tidegate.svc.cluster.local", "host.docker.internal"];
    let own = ["127.0.0.1", "localhost", "tidegate"].iter().chain(&private);
    let own = Vec::from_iter(own.map(|name| format!("{name}:{port}")));
    for host in own.iter().map(String::as_str).chain(["api.example", "api.example:1"]) {
        assert_eq!(call("traefik", host).await, 200, "{host}");
    }
    assert_eq!(call("traefik", "api.example").await, 429);
}

#[tokio::test]
async fn answers_are_counted_by_protocol_and_outcome() {
    let service = Tidegate::service(&format!("admin: {{listen: 0, token: sesame}}\n{ONCE}")).await;
    service.post("/v1/check/batch", r#"{"checks": [{"dry_run": true}, {}, {}, {}]}"#).await;
    service.post("/v1/check", "nonsense").await;
    status(&service, "/v1/check", &["-d{}", "-HOrigin: null"]).await;
    status(&service, "/v1/auth/envoy/", &["-HX-Forwarded-For: 192.0.2.1"]).await;
    let page = curl(&[&format!("http://{}/metrics", service.listener("admin", 0).await)]).await;
    let series = page.text().lines().filter_map(|line| line.strip_prefix("tidegate_service_answers_total"));
    let counted = series.filter(|line| !line.ends_with(" 0")).map(|line| line.split('"').collect::<Vec<_>>());
    assert_eq!(
        counted
            .map(|parts| format!("{} {}{}", parts[1], parts[3], &parts[4][1..]))
            .collect::<Vec<_>>()
            .join(", "),
        "check invalid 1, check unauthorized 1, batch allowed 1, batch refused 2, batch dry_run 1, ext_authz refused 1"
    );
}
