//! Credentials, what the store gets to see, and what operators do.

use serde_json::{Value, json};
use tidegate_testbed::{Cluster, Redis, Secured};

use super::{Fleet, STRICT, admin};
use crate::support::{Tidegate, eventually};

const LIMIT: &str = "limits: {own: 5/year}";

#[tokio::test]
async fn nodes_reach_the_store_over_tls_as_an_acl_user() {
    let store = Secured::start();
    let policy = |ca| {
        let tls = format!("{{{ca}cert: {:?}, key: {:?}}}", store.client_cert(), store.client_key());
        let user = format!("username: {}, password: {}", Secured::USER, Secured::PASSWORD);
        format!("store: {{url: '{}', tls: {tls}, {user}, {STRICT}}}\n{LIMIT}", store.url())
    };
    let fleet = Fleet::start(2, &policy(format!("ca: {:?}, ", store.ca()))).await;
    assert_eq!(fleet.burst(12, "/").await, 5);

    let doubting = fleet.node(&policy(String::new())).await;
    assert_eq!(doubting.get("/").await.status(), 503);
    doubting.logs("certificate").await;
    assert_eq!(admin(&doubting, "GET /readyz").await.status(), 503);
}

#[tokio::test]
async fn a_unix_socket_and_a_database_number_are_used() {
    let store = Redis::start();
    let policy =
        format!("store: {{url: 'redis+unix://{}', db: 3, {STRICT}}}\n{LIMIT}", store.socket().display());
    assert_eq!(Fleet::start(2, &policy).await.burst(12, "/").await, 5);
    assert!(store.info("db3").is_some() && store.info("db0").is_none());
}

#[tokio::test]
async fn a_password_is_never_shown() {
    let (mut dead, guarded) = (Redis::start(), Redis::start());
    dead.kill();
    guarded.run("CONFIG SET requirepass another");
    // It repeats the unknown command in its error.
    let echoing = Redis::configured("rename-command AUTH \"\"");
    for store in [&dead, &guarded, &echoing] {
        let address = format!("127.0.0.1:{}", store.port());
        for settings in [
            format!("url: 'redis://:hunter2@{address}'"),
            format!("url: 'redis://{address}', password: hunter2"),
        ] {
            let fleet = Fleet::launch(
                1,
                &format!("store: {{{settings}, secret: hunter2-hunter2-hunter2, {STRICT}}}\n{LIMIT}"),
            )
            .await;
            let node = &fleet.nodes[0];
            let mut answers = vec![node.get("/").await];
            for path in ["/metrics", "/readyz", "/v1/counters?ip=127.0.0.1"] {
                answers.push(admin(node, &format!("GET {path}")).await);
            }
            assert!(node.logs("is down").await.contains(&address));
            assert_eq!(node.log_lines("hunter2"), [""; 0]);
            assert!(answers.iter().all(|answer| !answer.text().contains("hunter2")));
        }
    }
}

#[tokio::test]
async fn every_key_expires_and_none_shows_a_client() {
    let store = Redis::start();
    let policy = format!(
        "store: {{url: '{}', prefix: shop, {STRICT}}}\nlimits:
          bucket: 50/min
          log: {{rate: 5/min, algorithm: sliding-log, by: query:key}}
          leased: {{rate: 100000/day, by: [ip, query:key], tolerance: 5%}}",
        store.url()
    );
    assert_eq!(Fleet::start(2, &policy).await.burst(12, "/?key=sk-live-1").await, 5);
    let keys = store.keys();
    assert!(keys.len() >= 3);
    for key in keys {
        let name = String::from_utf8_lossy(&key);
        assert!(name.starts_with("shop:1:"), "{name}");
        assert_ne!(store.query::<i64>(&[&b"PTTL"[..], &key]), -1, "{name} never expires");
        let stored =
            [key.clone(), store.query::<Option<Vec<u8>>>(&[&b"DUMP"[..], &key]).unwrap_or_default()].concat();
        for private in [&b"127.0.0.1"[..], &[127, 0, 0, 1], b"sk-live"] {
            assert!(!stored.windows(private.len()).any(|part| part == private), "{name}");
        }
    }
}

#[tokio::test]
async fn a_newcomer_with_another_secret_is_not_ready_until_it_is_mended() {
    let store = Redis::start();
    let policy = |secret| format!("store: {{url: '{}', secret: {secret}, {STRICT}}}\n{LIMIT}", store.url());
    let mut fleet = Fleet::start(1, &policy("the-secret-of-the-fleet")).await;
    let newcomer = fleet.node(&policy("a-secret-with-a-typo")).await;
    eventually("it to object", async || admin(&newcomer, "GET /readyz").await.text().contains("secret"))
        .await;
    assert_eq!(admin(&newcomer, "GET /readyz").await.status(), 503);
    assert_eq!(admin(&fleet.nodes[0], "GET /readyz").await.status(), 200);

    newcomer.reload(&fleet.complete(&policy("the-secret-of-the-fleet"))).await;
    eventually("it to be ready", async || admin(&newcomer, "GET /readyz").await.status() == 200).await;
    fleet.nodes.push(newcomer);
    assert_eq!(fleet.burst(12, "/").await, 5);
}

#[tokio::test]
async fn a_reset_reaches_every_node_and_a_restart_or_reload_forgets_nothing() {
    let store = Redis::start();
    let policy = format!("store: {{url: '{}', {STRICT}}}\n{LIMIT}", store.url());
    let mut fleet = Fleet::start(2, &policy).await;
    assert_eq!(fleet.burst(12, "/").await, 5);
    fleet.nodes[0] = fleet.node(&policy).await;
    fleet.nodes[1].reload(&fleet.complete(&format!("{policy}\nregion: eu"))).await;
    assert_eq!(fleet.burst(4, "/").await, 0);

    assert!(admin(&fleet.nodes[0], "DELETE /v1/counters?ip=127.0.0.1").await.status() < 300);
    eventually("the other node to admit", async || fleet.nodes[1].get("/").await.status() == 200).await;
    assert_eq!(fleet.burst(12, "/").await, 4);
}

#[tokio::test]
async fn a_store_that_evicts_is_named_in_the_log() {
    let store = Redis::configured("maxmemory 64mb\nmaxmemory-policy volatile-lru");
    let fleet = Fleet::start(1, &format!("store: {{url: '{}', {STRICT}}}\n{LIMIT}", store.url())).await;
    fleet.nodes[0].logs("maxmemory-policy volatile-lru").await;
}

#[tokio::test]
async fn a_store_that_is_changed_during_an_outage_keeps_its_count_of_nodes() {
    let mut store = Redis::start();
    let url = store.url();
    let policy = |timeout| format!("store: {{url: '{url}', timeout: {timeout}}}\nlimits: {{own: 6/year}}");
    let fleet = Fleet::start(2, &policy("30s")).await;
    store.kill();
    for node in &fleet.nodes {
        node.reload(&fleet.complete(&policy("20s"))).await;
        assert_eq!(node.metric("tidegate_store_nodes").await, 2);
    }
    assert_eq!(fleet.burst(12, "/").await, 6);
    fleet.node(&policy("20s")).await.logs("takes itself for the only one").await;
}

#[tokio::test]
async fn a_reservation_is_settled_through_any_node() {
    let (single, cluster) = (Redis::start(), Cluster::start());
    for url in [single.url(), cluster.url()] {
        let policy = format!(
            "store: {{url: '{url}', {STRICT}}}\nlimits:
              tokens: {{rate: 1000/year, by: global, cost: {{estimate: 100, from: 'header:x-tokens'}}}}"
        );
        let (mut holder, other) = (Tidegate::service(&policy).await, Tidegate::service(&policy).await);
        let settle = async |checked: &Value, costs: Value| {
            let report = json!({"reservation": checked["reservation"], "costs": costs});
            other.post("/v1/settle", &report.to_string()).await
        };
        let checked = holder.check(json!({})).await;
        let misspelt = settle(&checked, json!({"token": 1})).await;
        assert!(misspelt.status() == 400 && misspelt.text().contains("`tokens`"), "{misspelt:?}");
        for cost in [300, 900] {
            assert_eq!(settle(&checked, json!({"tokens": cost})).await.status(), 200);
            assert_eq!(other.check(json!({"dry_run": true})).await["limits"][0]["remaining"], 700);
        }

        let orphan = holder.check(json!({})).await;
        holder.signal("TERM").await;
        holder.exit_code().await;
        assert_eq!(settle(&orphan, json!({})).await.status(), 404);
    }
}
