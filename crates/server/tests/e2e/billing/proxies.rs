//! Keys and quotas by forward auth, through the real proxies.

use super::{ANN, ANNS_IDENTITY, BOB, CLAIMS, Shop, identity_in};
use crate::support::{FrontProxy, Tidegate, Upstream};

const POLICY: &str = "
routes:
  - {name: ready, path: /ready, auth: none}
  - {name: edit, method: PUT, scopes: [write]}
quotas:
  calls: 3/month
  words: {included: 1000/month, cost: {estimate: 100, from: 'header:x-cost'}}";

async fn identifies_and_bills(name: &str) {
    let api = Upstream::start().await;
    let shop = Shop::open(&api.url, POLICY).await;
    let proxy = FrontProxy::start(name, shop.service, api.address).await;
    for options in [&[][..], &CLAIMS, &["-HX-API-Key: wrong"]] {
        let answer = proxy.send("/api", options).await;
        assert_eq!((answer.status(), &answer.json()["status"]), (401, &401.into()));
        assert!(answer.header("www-authenticate").unwrap().starts_with("ApiKey "));
    }
    assert_eq!(proxy.send("/api", &["-XPUT", "-H", ANN]).await.status(), 403);
    proxy.send("/ready?anonymous", &CLAIMS).await;
    let request = api.last_request();
    assert_eq!((request.target(), identity_in(&request)), ("/ready?anonymous", vec![]));

    let hiding = ["-HConnection: x-tidegate-account, X-Tidegate-Plan"];
    for options in [&[][..], &CLAIMS, &hiding] {
        let answer = proxy.send("/api", &[&["-H", ANN], options].concat()).await;
        assert_eq!((answer.status(), identity_in(&answer)), (200, vec![]));
        assert_eq!(identity_in(&api.last_request()), ANNS_IDENTITY, "{options:?}");
    }
    assert_eq!(proxy.send("/api", &["-H", ANN]).await.json()["violated-policies"][0], "calls");
    assert_eq!(proxy.send("/api", &["-H", BOB]).await.status(), 200);
    assert_eq!((shop.used("ann", "calls").await, shop.used("ann", "words").await), (3, 300));

    // The claims go even if the policy verifies nothing.
    let service = Tidegate::service("limits: {all: 100/s}").await;
    FrontProxy::start(name, service.address, api.address).await.send("/plain", &CLAIMS).await;
    let request = api.last_request();
    assert_eq!((request.target(), identity_in(&request)), ("/plain", vec![]));
}

#[tokio::test]
async fn nginx() {
    identifies_and_bills("nginx").await;
}

#[tokio::test]
async fn traefik() {
    identifies_and_bills("traefik").await;
}

#[tokio::test]
async fn caddy() {
    identifies_and_bills("caddy").await;
}

#[tokio::test]
async fn envoy() {
    identifies_and_bills("envoy").await;
}
