//! Who may get whose answer.

use super::*;

#[tokio::test]
async fn only_public_answers_cross_between_callers_with_credentials_and_others() {
    let origin = Origin::start(FRESH).await;
    let pool = format!("upstreams: {{api: {{servers: '{}', withhold: identity}}}}", origin.server.url);
    let limits = "limits: {a: {rate: 1000/s, by: ['header:x-tenant', 'query:who']}}";
    let gateway = Tidegate::before("api", &format!("{CACHED}\n{pool}\n{limits}")).await;
    let is_fetched = async |request: &str, headers: &str| {
        let next = origin.calls() + 1;
        ask(&gateway, request, headers).await.text() == next.to_string()
    };
    let credentials = [
        "authorization: Basic YTpi",
        "cookie: a=b",
        "x-api-key: k",
        "x_api_key: k",
        "x-auth-token: t",
        "x-tenant: acme",
        "connection: x-tenant\nx-tenant: acme",
    ];
    for (number, credential) in credentials.into_iter().enumerate() {
        origin.set(200, "cache-control: max-age=600, must-revalidate");
        let request = format!("GET /items/{number}");
        for (headers, expected) in [(credential, true), ("", true), (credential, true), ("", false)] {
            assert_eq!(is_fetched(&request, headers).await, expected, "{credential}");
        }
        for (kind, marked) in ["public, max-age=600", "s-maxage=600"].into_iter().enumerate() {
            origin.set(200, &format!("cache-control: {marked}"));
            let request = format!("{request}/{kind}");
            for (headers, expected) in [(credential, true), ("", false), ("cookie: other=1", false)] {
                assert_eq!(is_fetched(&request, headers).await, expected, "{credential}, {marked}");
            }
        }
    }
    origin.set(200, FRESH);
    assert!(is_fetched("GET /items?who=a", "").await && is_fetched("GET /items?who=a", "").await);
}

#[tokio::test]
async fn cookies_and_the_upstreams_rate_headers_are_never_shared() {
    let (origin, gateway) = Origin::behind(CACHED, &format!("{FRESH}\nset-cookie: s=1")).await;
    assert_eq!([items(&gateway, "").await, items(&gateway, "").await], ["1", "2"]);
    origin.set(200, "cache-control: public, max-age=600\nset-cookie: s=1\nx-ratelimit-remaining: 7");
    assert_eq!(gateway.get("/items").await.header("set-cookie"), Some("s=1"));
    let hit = gateway.get("/items").await;
    assert_eq!(
        (hit.text(), hit.header("set-cookie"), hit.header("x-ratelimit-remaining")),
        ("3", None, None)
    );
}

#[tokio::test]
async fn variants_are_kept_apart_and_bounded() {
    let policy = format!("{CACHED}\ncache: {{max_variants: 3}}");
    let (_origin, gateway) = Origin::behind(&policy, &format!("{FRESH}\nvary: X-Language")).await;
    let (en, both) = ("x-language: en", "x-language: en\nx-language: de");
    for (headers, expected) in
        [(en, 1), ("", 2), (both, 3), (en, 1), ("", 2), ("x-language: fr", 4), (both, 3), (en, 5)]
    {
        assert_eq!(items(&gateway, headers).await, expected.to_string(), "{headers}");
    }
}

#[tokio::test]
async fn headers_that_steer_an_upstream_cannot_change_what_others_get() {
    let policy = format!("{CACHED}\nidentity: {{trusted_proxies: 127.0.0.1}}");
    let (origin, gateway) = Origin::behind(&policy, FRESH).await;
    for header in [
        "x-forwarded-host: other.test",
        "x-forwarded-proto: https",
        "x_forwarded_prefix: /a",
        "forwarded: for=192.0.2.1;host=other.test",
        "x-forwarded-for: <b>, 192.0.2.1",
        "x-original-url: /admin",
        "x-http-method-override: DELETE",
        "x-http-method-override: DELETE",
        "origin: https://other.test",
        "x-forwarded-for: 192.0.2.1",
    ] {
        let next = origin.calls() + 1;
        assert_eq!(items(&gateway, header).await, next.to_string(), "{header}");
    }
    assert_eq!(
        [items(&gateway, "x-forwarded-for: 192.0.2.2").await, items(&gateway, "").await],
        ["10", "10"]
    );
}

const ROUTE_LIFETIME: &str =
    "routes: [{path: /items/**, cache: {ttl: 10min, stale_while_revalidate: 10min, stale_if_error: 10min}}]";

#[tokio::test]
async fn unknown_headers_separate_entries_unless_the_upstream_allows_reuse() {
    let (origin, gateway) = Origin::behind(ROUTE_LIFETIME, "").await;
    for (index, (response_headers, is_shared)) in [
        ("", false),
        ("cache-control: must-revalidate", false),
        ("cache-control: max-age=0", false),
        ("expires: 0", false),
        ("cache-control: public", true),
        (FRESH, true),
    ]
    .into_iter()
    .enumerate()
    {
        origin.set(200, response_headers);
        let request = format!("GET /items/{index}");
        let first = ask(&gateway, &request, "x-ticket: ann").await;
        assert_eq!(ask(&gateway, &request, "x-ticket: ann").await.text(), first.text());
        for headers in ["x-ticket: bob", "ticket: ann", "x-ticket: ann\nx-ticket: bob", "x-ticket:", ""] {
            let response = ask(&gateway, &request, headers).await;
            assert_eq!(response.text() == first.text(), is_shared, "{response_headers}, {headers}");
        }
    }
}

#[tokio::test]
async fn harmless_headers_share_an_entry_that_unknown_headers_cannot_evict() {
    let policy =
        format!("{ROUTE_LIFETIME}\ncache: {{max_variants: 3}}\nidentity: {{trusted_proxies: 127.0.0.1}}");
    let (origin, gateway) = Origin::behind(&policy, "").await;
    assert_eq!(items(&gateway, "").await, "1");
    for number in 2..8 {
        assert_eq!(items(&gateway, &format!("x-nonce: {number}")).await, number.to_string());
    }
    for headers in [
        "user-agent: curl/8\naccept: */*\naccept-encoding: gzip\naccept-language: de\nsec-fetch-mode: cors",
        "x-request-id: 7\ntraceparent: 00-1-2-01\nx-forwarded-for: 192.0.2.1\ncf-connecting-ip: 192.0.2.1",
    ] {
        assert_eq!(items(&gateway, headers).await, "1", "{headers}");
    }

    origin.set(200, "content-language: de");
    let german = ask(&gateway, "GET /items/text", "accept-language: de").await;
    assert_ne!(ask(&gateway, "GET /items/text", "accept-language: fr").await.text(), german.text());
}

#[tokio::test]
async fn concurrent_misses_with_different_unknown_headers_get_their_own_responses() {
    let upstream = Upstream::with(async |request| {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        Response::new(full(request.headers()["x-ticket"].as_bytes().to_vec()))
    });
    let upstream = upstream.await;
    let gateway = Tidegate::before(&upstream.url, ROUTE_LIFETIME).await;
    let tickets = ["ann", "bob", "cyd", "ann", "bob"];
    let requests = tickets.map(async |ticket| items(&gateway, &format!("x-ticket: {ticket}")).await);
    assert_eq!(futures_util::future::join_all(requests).await, tickets);
}

#[tokio::test]
async fn cdn_cache_control_takes_precedence_over_cache_control() {
    let (origin, gateway) = Origin::behind("routes: [{path: /items/**, cache: {ttl: 10min}}]", "").await;
    for (index, (cache_control, targeted, is_cached)) in [
        ("public, max-age=600", "cdn-cache-control: private", false),
        ("public, max-age=600", "cdn-cache-control: no-store", false),
        ("public, max-age=600", "cdn-cache-control: no-cache", false),
        ("public, max-age=600", "cdn-cache-control: max-age=0", false),
        ("public, max-age=600", "cdn-cache-control: max-age=600\ncdn-cache-control: private", false),
        ("public, max-age=600", "cdn-cache-control: max-age=600, private=\"x-user\"", false),
        ("public, max-age=600", "cdn-cache-control: No-Store", false),
        ("public, max-age=600", "surrogate-control: no-store", false),
        ("private", "cdn-cache-control: unknown", false),
        ("private", "cdn-cache-control: max-age=\"600\"", false),
        ("no-store", "cdn-cache-control: max-age=600, &", false),
        ("no-store", "cdn-cache-control: max-age=600", true),
        ("max-age=0", "cdn-cache-control: max-age=600, private=?0\nexpires: 0", true),
        ("max-age=600", "cdn-cache-control: max-age =0", true),
        ("max-age=600", "cloudflare-cdn-cache-control: no-store", true),
    ]
    .into_iter()
    .enumerate()
    {
        origin.set(200, &format!("cache-control: {cache_control}\n{targeted}"));
        let path = format!("/items/{index}");
        let (first, second) = (gateway.get(&path).await, gateway.get(&path).await);
        assert_eq!(first.text() == second.text(), is_cached, "{cache_control}, {targeted}");
        assert_eq!(second.header("cache-control"), Some(cache_control));
    }

    origin.set(200, "cache-control: public, max-age=600\ncdn-cache-control: max-age=600");
    assert_ne!(items(&gateway, "cookie: a=1").await, items(&gateway, "cookie: a=2").await);
}

#[tokio::test]
async fn a_revalidation_that_makes_a_response_private_removes_it() {
    let (origin, gateway) =
        Origin::behind(CACHED, "cache-control: public, max-age=60\nage: 90\netag: \"a\"").await;
    assert_eq!(items(&gateway, "").await, "1");
    origin.set(304, "cache-control: public, max-age=600\ncdn-cache-control: private");
    assert_eq!(items(&gateway, "cookie: a=1").await, "1");
    origin.set(200, "");
    assert_eq!(items(&gateway, "").await, "3");
}
