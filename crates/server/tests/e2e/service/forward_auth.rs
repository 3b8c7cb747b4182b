//! Forward auth, through the real proxies.

use std::fs;

use serde_json::json;

use crate::support::{EXAMPLES, FrontProxy, Message, ReservedPort, Tidegate, Upstream, curl, h2load};

const LIMITS: &str = "
networks: {deny: 127.0.0.66}
limits:
  api: {rate: 3/hour, when: {path: /api/**}}
  line: {rate: 1/hour, when: {method: PUT, host: shop.test, path: /cart, 'query:op': pay}}
  credential: {rate: 1/hour, by: 'header:authorization', if_missing: skip}
  slow: {rate: 1/hour, algorithm: leaky-bucket, queue: 5, when: {path: /slow}}
  flood: {rate: 50/720h, algorithm: sliding-log, when: {path: /flood}}
  docs: {rate: 3/hour, when: {path: /docs/**}}
  strict: {rate: 1/hour, store: dead, on_store_failure: deny, when: {path: /strict}}";

/// Everything by which a client might pass for another, or for a request that no limit matches.
const DISGUISE: [&str; 9] = [
    "-HX-Forwarded-For: 192.0.2.1",
    "-HX-Real-IP: 192.0.2.1",
    "-HX-Forwarded-Uri: /ready",
    "-HX-Original-URI: /ready",
    "-HX-Forwarded-Method: GET",
    "-HX-Original-Method: GET",
    "-HX-Forwarded-Host: other.test",
    "-HX-Tidegate-Token: mine",
    "-HX-Tidegate-Status: 200",
];

struct Stage {
    proxy: FrontProxy,
    service: Tidegate,
    api: Upstream,
    _dead_store: ReservedPort,
}

impl Stage {
    async fn start(name: &str) -> Self {
        let (api, dead_store) = (Upstream::start().await, ReservedPort::new());
        let guard = "service: {listen: 0, token: the-service-token}";
        let service = Tidegate::service(&format!(
            "{guard}\nstores: {{dead: 'redis://{}'}}{LIMITS}",
            dead_store.address
        ))
        .await;
        Self {
            proxy: FrontProxy::start(name, service.address, api.address).await,
            service,
            api,
            _dead_store: dead_store,
        }
    }

    async fn statuses<const N: usize>(&self, path: &str, options: &[&str]) -> [u16; N] {
        let mut statuses = [0; N];
        for status in &mut statuses {
            *status = self.proxy.send(path, options).await.status();
        }
        statuses
    }
}

fn assert_refusal(answer: &Message, limit: &str, about_seconds: u64) {
    assert_eq!((answer.status(), answer.header("content-type")), (429, Some("application/problem+json")));
    assert_eq!(answer.json()["violated-policies"], json!([limit]));
    assert_eq!(answer.header("x-ratelimit-remaining"), Some("0"));
    assert!(answer.header("ratelimit").unwrap().starts_with(&format!("\"{limit}\";a=0;")));
    let wait: u64 = answer.header("retry-after").unwrap().parse().unwrap();
    assert!((about_seconds - 120..=about_seconds).contains(&wait), "{wait}");
}

async fn limits_as_the_gateway_does(name: &str) {
    let mut stage = Stage::start(name).await;
    let Stage { proxy, api, .. } = &stage;
    let unlimited = proxy.send("/ready", &[]).await;
    assert!(unlimited.headers.iter().all(|(name, _)| !name.contains("ratelimit")), "{unlimited:?}");

    for remaining in ["2", "1", "0"] {
        let answer = proxy.send("/api/a.html", &["-d", "a body"]).await;
        assert_eq!((answer.status(), answer.header("retry-after")), (200, None));
        assert!(answer.text().contains("a body"));
        let told = if name == "traefik" { api.last_request() } else { answer };
        assert_eq!(told.header("x-ratelimit-remaining"), Some(remaining));
        assert_eq!(told.header("ratelimit-policy"), Some("\"api\";q=3;w=3600"));
    }
    assert_refusal(&proxy.send("/api/a.html", &[]).await, "api", 1200);
    let from_a_page = proxy.send("/api/a", &["-HOrigin: https://app.test"]).await;
    assert_eq!(from_a_page.header("access-control-allow-origin"), Some("https://app.test"));
    let hiding = "-HConnection: x-forwarded-uri, x-forwarded-for, x-original-uri, x-real-ip";
    for options in [&DISGUISE[..], &[hiding], &["-HContent-Type: application/grpc"], &["--head"]] {
        let answer = proxy.send("/API//a", options).await;
        assert!(matches!(answer.status(), 400 | 429) || answer.header("grpc-status").is_some(), "{answer:?}");
    }
    assert_eq!(api.targets().iter().filter(|target| *target != "/ready").count(), 3);
    assert_eq!(stage.statuses("/api/a", &["--interface", "127.0.0.2"]).await, [200]);

    let paying = [&["-XPUT", "-HHost: shop.test"][..], &DISGUISE].concat();
    assert_eq!(stage.statuses("/cart?op=pay", &paying).await, [200, 429]);
    assert_eq!(stage.statuses("/cart?op=view", &paying).await, [200]);

    assert_eq!(stage.statuses("/me", &["-HAuthorization: Bearer ann"]).await, [200, 429]);
    assert_eq!(stage.statuses("/me", &["-HAuthorization: Bearer bob"]).await, [200]);
    assert_eq!(api.last_request().header("authorization"), Some("Bearer bob"));
    assert!(!format!("{:?}", api.requests()).contains("the-service-token"));

    assert_eq!(stage.statuses("/slow", &[]).await, [200]);
    assert_refusal(&proxy.send("/slow", &[]).await, "slow", 3600);
    let denied = proxy.send("/", &["--interface", "127.0.0.66"]).await;
    assert_eq!((denied.status(), &denied.json()["status"]), (403, &json!(403)));
    let unavailable = proxy.send("/strict", &[]).await;
    assert_eq!(unavailable.status(), 503);
    assert!(name == "envoy" || unavailable.header("retry-after") == Some("1"));
    assert_eq!(h2load(&["--h1", "-n200", "-c8", &proxy.url("/flood")]).await, [50, 0, 150, 0]);

    stage.service.signal("KILL").await;
    stage.service.exit_code().await;
    let when_down = [("nginx", 503), ("traefik", 500), ("caddy", 502), ("envoy", 503)];
    assert!(when_down.contains(&(name, stage.proxy.send("/ready", &[]).await.status())));
}

#[tokio::test]
async fn nginx() {
    limits_as_the_gateway_does("nginx").await;
}

#[tokio::test]
async fn traefik() {
    limits_as_the_gateway_does("traefik").await;
}

#[tokio::test]
async fn caddy() {
    limits_as_the_gateway_does("caddy").await;
}

#[tokio::test]
async fn envoy() {
    limits_as_the_gateway_does("envoy").await;
}

#[tokio::test]
async fn nginx_charges_once_however_it_redirects() {
    let Stage { proxy, service: _service, api: _api, .. } = Stage::start("nginx").await;
    let html = proxy.folder.path().join("html");
    fs::create_dir_all(html.join("docs/empty")).unwrap();
    fs::write(html.join("docs/index.html"), "index").unwrap();
    fs::write(html.join("404.html"), "lost").unwrap();
    for (path, status, text, remaining) in [
        ("/docs/", 200, "index", "2"),
        ("/docs/none", 404, "lost", "1"),
        ("/docs/empty/", 403, "<html>", "0"),
    ] {
        let answer = proxy.send(path, &[]).await;
        assert_eq!((answer.status(), answer.header("x-ratelimit-remaining")), (status, Some(remaining)));
        assert!(answer.text().starts_with(text));
    }
    assert_refusal(&proxy.send("/docs/", &[]).await, "docs", 1200);
    let crowd: Vec<_> = (0..150).map(|index| format!("-Hx-{index}: 1")).collect();
    assert_eq!(proxy.send("/", &Vec::from_iter(crowd.iter().map(String::as_str))).await.status(), 400);
}

#[tokio::test]
async fn each_path_believes_only_its_own_proxys_headers() {
    let policy = fs::read_to_string(format!("{EXAMPLES}/tidegate.yaml")).unwrap().replace(":8081", ":0");
    let service = Tidegate::service(&format!("{policy}identity: {{trusted_proxies: 10.0.0.0/8}}")).await;
    let ask = async |proxy: &str, headers: &[&str]| {
        let answer = curl(&[headers, &[&service.url(&format!("/v1/auth/{proxy}"))]].concat()).await;
        (answer.status(), answer.header("x-ratelimit-remaining").map(|left| left.parse::<u64>().unwrap()))
    };
    let nginx = ["-HX-Original-Method: POST", "-HX-Original-URI: /login", "-HX-Real-IP: 192.0.2.1"];
    let caddy = ["-HX-Forwarded-Method: POST", "-HX-Forwarded-Uri: /login", "-HX-Forwarded-For: 192.0.2.1"];
    let twice = [&nginx[..], &["-HX-Real-IP: 192.0.2.2"]].concat();
    for (proxy, headers) in [
        ("nginx", &caddy[..]),
        ("caddy", &nginx),
        ("traefik", &nginx),
        ("envoy/", &["-HX-Forwarded-For: unknown"]),
        ("nginx", &nginx[1..]),
        ("nginx", &twice),
    ] {
        assert_eq!(ask(proxy, headers).await, (400, None));
    }
    assert_eq!(ask("nginx", &nginx).await, (200, Some(4)));
    assert_eq!(ask("caddy", &caddy).await, (200, Some(3)));
    let balanced = ["-XPOST", "-HX-Forwarded-For: 1.1.1.1, 192.0.2.1", "-HX-Forwarded-For: 10.0.0.1"];
    assert_eq!(ask("envoy/login", &balanced).await, (200, Some(2)));
    assert_eq!(ask("envoy/login", &["-XPOST", "-HX-Forwarded-For: 192.0.2.1:4711"]).await, (200, Some(1)));
    assert_eq!(ask("envoy/login", &nginx).await, (200, None));
}

#[tokio::test]
async fn a_call_that_leaves_something_out_meets_the_limits_that_do_not_need_it() {
    let service = Tidegate::service(
        "limits: {address: 1/hour, key: {rate: 9/hour, by: 'header:x-key', when: {method: GET}}}",
    )
    .await;
    let ask = async |proxy: &str, headers: &[&str]| {
        let answer =
            curl(&[headers, &["-HX-Key: a", &service.url(&format!("/v1/auth/{proxy}"))]].concat()).await;
        format!("{} {}", answer.status(), answer.header("x-ratelimit-remaining").unwrap_or("-"))
    };
    assert_eq!(ask("envoy/a", &[]).await, "200 8");
    assert_eq!(ask("envoy/a", &["-AMozilla/5.0"]).await, "400 -");
    assert_eq!(ask("envoy/a", &["-AMozilla/5.0", "-HX-Envoy-Internal: true"]).await, "200 7");
    assert_eq!(ask("caddy", &["-HX-Forwarded-Uri: /a"]).await, "200 6");
    assert_eq!(ask("traefik", &["-HX-Forwarded-For: 192.0.2.1"]).await, "200 0");
    service.logs("has no X-Forwarded-For").await;
    assert_eq!(service.log_lines("has no X-Forwarded-For").len(), 1);
}
