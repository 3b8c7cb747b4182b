//! API keys, permissions, and what the upstream is told of them.

use http::Response;
use http_body_util::BodyExt;

use super::{ANN, ANNS_IDENTITY, CLAIMS, PAT, Shop, call, digest, identity_in};
use crate::support::{Tidegate, Upstream, curl, full};

const ROUTES: &str = "
routes:
  - {name: edit, path: '/users/{id}', method: [PUT, DELETE], scopes: [write]}
  - {name: reports, path: /reports/**, plans: [pro]}
  - {name: me, path: /me, auth: required}
  - {name: health, path: /health, auth: none}";

#[tokio::test]
async fn a_missing_or_wrong_key_gets_401_and_is_repeated_nowhere() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, &format!("identity: {{api_key: {{query: key}}}}{ROUTES}")).await;
    for (line, headers) in [
        ("GET /me", &[][..]),
        ("GET /me", &["X-API-Key:"]),
        ("GET /me", &["X-API-Key: secret-of-nobody"]),
        ("GET /open", &["X-API-Key: secret-of-nobody"]),
        ("GET /me?key=secret-of-nobody", &[]),
        ("GET /me", &["Authorization: Bearer tg_secret-of-nobody"]),
        ("GET /me", &[ANN, PAT]),
        ("GET /me?key=secret-of-pat", &[ANN]),
        ("GET /me", &[&format!("X-API-Key: {}", digest("secret-of-ann"))]),
    ] {
        let answer = shop.call(line, headers).await;
        assert_eq!((answer.status(), &answer.json()["status"]), (401, &401.into()), "{line} {headers:?}");
        assert!(answer.header("www-authenticate").unwrap().starts_with("ApiKey "));
        assert!(!format!("{:?}{}", answer.headers, answer.text()).contains("secret-of"));
    }
    assert!(api.requests().is_empty());
    for (line, headers) in [
        ("GET /me", &[ANN][..]),
        ("GET /me", &[ANN, ANN]),
        ("GET /me?key=secret-of-ann", &[]),
        ("GET /open", &[]),
        ("GET /health", &["X-API-Key: secret-of-nobody"]),
    ] {
        assert_eq!(shop.statuses(line, headers).await, [200], "{line} {headers:?}");
    }

    drop(api);
    assert_eq!(shop.statuses("GET /me?key=secret-of-ann", &[ANN]).await, [502]);
    assert!(!call(shop.admin, "GET /metrics", &[], "").await.text().contains("secret-of"));
    shop.node.signal("TERM").await;
    shop.node.logs("stopped").await;
    assert_eq!(shop.node.log_lines("secret-of"), [""; 0]);
}

#[tokio::test]
async fn a_listed_key_may_expire_or_have_fewer_scopes_and_goes_with_a_reload() {
    let api = Upstream::start().await;
    let policy = |keys: &str| {
        let plans = "plans: {pro: {scopes: [read, write]}}";
        format!("upstream: {}\n{plans}\naccounts: {{acme: {{plan: pro, keys: [{keys}]}}}}{ROUTES}", api.url)
    };
    let [whole, narrow, old] = ["whole", "narrow", "old"].map(digest);
    let keys = format!("{{digest: '{narrow}', scopes: [read]}}, {{digest: '{old}', expires: 2020-01-01}}");
    let gateway = Tidegate::start(&policy(&format!("'{whole}', {keys}"))).await;
    let edit = async |key: &str| {
        call(gateway.address, "PUT /users/1", &[&format!("X-API-Key: {key}")], "").await.status()
    };
    assert_eq!([edit("whole").await, edit("narrow").await, edit("old").await], [200, 403, 401]);
    gateway.reload(&policy(&keys)).await;
    assert_eq!(edit("whole").await, 401);
    assert!(!gateway.folder.path().join("tidegate.db").exists(), "nothing here needs a database");
}

#[tokio::test]
async fn scopes_and_plans_hold_on_any_spelling_of_the_path() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, ROUTES).await;
    let lines = [
        "PUT /users/7",
        "DELETE /Users/7/",
        "PUT //users//7?x=1",
        "PUT /health/../users/7",
        "PUT /health/%2e%2e/users/7",
        "PUT /%75sers/7",
        "PUT /users%2F7",
        "PUT /users;v=1/7",
        "PUT http://api.test/users/7",
        "GET /reports",
        "HEAD /REPORTS/a",
        "GET /./reports/a/b",
        "GET /reports/../health",
    ];
    for line in lines {
        let mut statuses = Vec::new();
        for headers in [&[][..], &[ANN], &[PAT]] {
            statuses.push(super::send(shop.node.address, line, headers, "").await.head().await.status());
        }
        assert_eq!(statuses, [401, 403, 200], "{line}");
    }
    assert_eq!(api.requests().len(), lines.len());
    let refusal = shop.call("PUT /users/7", &[ANN]).await;
    assert!(refusal.header("www-authenticate").unwrap().contains(r#""insufficient_scope", scope="write""#));
    assert_eq!(shop.statuses("GET /users/7", &[ANN]).await, [200]);
}

#[tokio::test]
async fn a_401_or_403_spends_only_limits_by_address() {
    let api = Upstream::start().await;
    let limits = "
limits:
  strangers: {rate: 2/hour, by: ip, unless: {authenticated: true}}
  everyone: {rate: 2/hour, by: global}
quotas: {calls: 2/month}";
    let shop = Shop::open(&api.url, &format!("{ROUTES}{limits}")).await;
    assert_eq!(shop.statuses("GET /me", &["X-API-Key: wrong"]).await, [401, 401, 429]);
    assert_eq!(shop.statuses("PUT /users/7", &[ANN]).await, [403; 3]);
    assert_eq!(shop.statuses("GET /me", &[ANN]).await, [200, 200, 429]);
}

#[tokio::test]
async fn the_upstream_is_told_who_is_calling_and_never_what_the_client_claims() {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, "identity: {trusted_proxies: 127.0.0.1}").await;
    let (url, key) = (shop.node.url("/"), format!("-H{ANN}"));
    let hiding = "-HConnection: x-tidegate-account, x-tidegate-plan";
    for options in [&["--http1.1", hiding][..], &["--http1.0"], &["--http2-prior-knowledge"]] {
        let options = [options, &CLAIMS, &["-HX.Tidegate.App: mine", &url]].concat();
        curl(&options).await;
        assert_eq!(identity_in(&api.last_request()), [""; 0]);
        curl(&[&options[..], &[&key]].concat()).await;
        assert_eq!(identity_in(&api.last_request()), ANNS_IDENTITY);
    }
    assert_eq!(api.requests().len(), 6);
}

#[tokio::test]
async fn nor_does_it_get_a_claim_in_the_trailers() {
    let api = Upstream::with(async |request| {
        let body = request.into_body().collect().await.unwrap();
        Response::new(full(format!("{:?}", body.trailers().unwrap())))
    })
    .await;
    // A limit that reads the body makes the gateway take the trailers early.
    for (protocol, by) in [("http1", "ip"), ("http2", "ip"), ("http1", "json:user")] {
        let pool = format!("upstreams: {{api: {{servers: '{}', protocol: {protocol}}}}}", api.url);
        let shop = Shop::open("api", &format!("{pool}\nlimits: {{all: {{rate: 9/s, by: '{by}'}}}}")).await;
        let head = "POST / HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\
            Trailer: x-sum, x-tidegate-account, x_tidegate_plan\r\n\r\n";
        let rest = "2\r\n{}\r\n0\r\nx-sum: 9\r\nx-tidegate-account: pat\r\nx_tidegate_plan: pro\r\n\r\n";
        let answer = shop.node.connect().await.exchange([head, rest].concat()).await;
        assert_eq!(answer.text(), r#"{"x-sum": "9"}"#);
    }
}

#[tokio::test]
async fn a_post_that_stands_for_another_method_needs_that_methods_scope() {
    let api = Upstream::start().await;
    let shop =
        Shop::open(&api.url, "routes: [{path: '/users/{id}', method: [PUT, DELETE], scopes: [write]}]").await;
    for (line, header, free) in [
        ("POST /users/1", "X-HTTP-Method-Override: DELETE", 403),
        ("POST /users/1", "X_Http_Method_Override: put", 403),
        ("POST /users/1", "X-Method-Override: GET, PUT", 403),
        ("POST /users/1?a=b&%5Fmethod=delete", "Accept: */*", 403),
        ("POST /users/1", "X-HTTP-Method: GET", 200),
        ("POST /users", "X-HTTP-Method: PUT", 200),
        ("POST /users/1", "Accept: */*", 200),
    ] {
        let statuses = [shop.statuses(line, &[ANN, header]).await, shop.statuses(line, &[PAT, header]).await];
        assert_eq!(statuses, [[free], [200]], "{line} {header}");
    }
}
