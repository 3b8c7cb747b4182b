//! Slots and estimates that two nodes share through a real store.

use serde_json::json;
use tidegate_testbed::Redis;

use super::{ANN, BOB, Shop, remaining, send};
use crate::support::{Wire, eventually};

const LIMITS: &str = "
limits:
  exports: {concurrent: 2, by: account, when: {path: /export}}
  tokens:
    rate: 1000/720h
    algorithm: sliding-log
    by: account
    when: {path: /chat}
    cost: {estimate: 400, from: 'json:n'}";

async fn two_nodes(upstream: &str) -> (Shop, Shop, Redis) {
    let store = Redis::start();
    let policy = format!("store: {{url: '{}', timeout: 30s, on_store_failure: deny}}{LIMITS}", store.url());
    (Shop::open(upstream, &policy).await, Shop::open(upstream, &policy).await, store)
}

impl Shop {
    /// What is left to Ann of the limit on `path`.
    async fn left(&self, path: &str) -> u64 {
        let question = json!({"path": path, "headers": {"x-api-key": "secret-of-ann"}, "dry_run": true});
        remaining(&self.ask("/v1/check", question).await)
    }

    async fn comes_to_have_slots(&self, count: u64) {
        eventually(&format!("{count} free slots"), async || self.left("/export").await == count).await;
    }
}

#[tokio::test]
async fn slots_hold_across_nodes_and_come_back_however_their_holder_ends() {
    let (server, url) = Wire::listen().await;
    let (here, there, _store) = two_nodes(&url).await;
    let export = async |shop: &Shop, key| {
        (send(shop.node.address, "GET /export", &[key], "").await, Wire::accept(&server).await.0)
    };
    let check = json!({"path": "/export", "headers": {"x-api-key": "secret-of-ann"}});
    let (leaving, _unanswered) = export(&here, ANN).await;
    let reservation = here.ask("/v1/check", check.clone()).await.json()["reservation"].clone();
    assert_eq!(there.statuses("GET /export", &[ANN]).await, [429]);
    let _bobs_own = export(&there, BOB).await;

    leaving.close();
    there.comes_to_have_slots(1).await;
    let report = json!({"reservation": reservation});
    assert_eq!(there.ask("/v1/settle", report).await.status(), 200);
    there.comes_to_have_slots(2).await;

    let _held = (export(&here, ANN).await, here.ask("/v1/check", check).await);
    assert_eq!(there.left("/export").await, 0);
    here.stop("KILL").await;
    there.comes_to_have_slots(2).await;
}

#[tokio::test]
async fn one_node_sees_what_another_has_reserved_and_settled() {
    let (server, url) = Wire::listen().await;
    let (here, there, _store) = two_nodes(&url).await;
    let mut client = send(here.node.address, "GET /chat", &[ANN], "").await;
    let (mut upstream, _) = Wire::accept(&server).await;
    assert_eq!(there.left("/chat").await, 600);
    upstream.respond(r#"{"n": 25}"#).await;
    assert_eq!((client.message().await.status(), there.left("/chat").await), (200, 975));
}
