//! What a page on another origin sees, in a real browser.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use http::{Method, Response};

use crate::support::{Tidegate, Upstream, browse, curl, full};

/// Each call has a path of its own, so that no preflight is answered from the browser's cache.
const PAGE: &str = "<body><script>
for (let call = 0; call < 11; call++) {
  const request = new XMLHttpRequest();
  request.open('GET', `${location.hash.slice(1)}/${call}`, false);
  request.setRequestHeader('x-app', 'test');
  request.send();
  const [left, wait] = ['x-ratelimit-remaining', 'retry-after'].map(name => request.getResponseHeader(name));
  document.body.append(`[${request.status} ${left} ${wait > 0}]`);
}
</script>";

#[tokio::test]
async fn preflights_spend_nothing_and_the_page_reads_its_refusal() {
    let preflights = Arc::new(AtomicUsize::new(0));
    let seen = Arc::clone(&preflights);
    let api = Upstream::with(move |request| {
        seen.fetch_add((request.method() == Method::OPTIONS).into(), Relaxed);
        let response = Response::builder().header("access-control-allow-origin", "*");
        std::future::ready(response.header("access-control-allow-headers", "x-app").body(full("")).unwrap())
    });
    let site = Upstream::with(async |_| {
        Response::builder().header("content-type", "text/html").body(full(PAGE)).unwrap()
    });
    let (api, site) = (api.await, site.await);
    let gateway = Tidegate::before(&api.url, "limits: {api: {rate: 10/min, algorithm: sliding-log}}").await;

    let shown = browse(&format!("{}/#{}", site.url, gateway.url(""))).await;
    let expected: String = (0..10).rev().map(|left| format!("[200 {left} false]")).collect();
    assert!(shown.contains(&format!("{expected}[429 0 true]")), "{shown}");
    assert_eq!(preflights.load(Relaxed), 11);
}

#[tokio::test]
async fn a_request_with_a_body_is_no_preflight_though_http2_declares_none() {
    let api = Upstream::start().await;
    let gateway = Tidegate::before(
        &api.url,
        "identity: {api_key: {header: x-api-key}}\nroutes: [{path: /**, auth: required}]",
    )
    .await;
    let preflight = [
        "--http2-prior-knowledge",
        "-XOPTIONS",
        "-HOrigin: http://a.test",
        "-HAccess-Control-Request-Method: PUT",
    ];
    let send = async |more: &[&str]| curl(&[&preflight, more, &[&gateway.url("/")]].concat()).await.status();
    assert_eq!([send(&[]).await, send(&["-dtext", "-HContent-Length:"]).await], [200, 401]);
}
