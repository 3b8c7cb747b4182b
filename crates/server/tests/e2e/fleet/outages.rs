//! What a node does without its store.

use tidegate_testbed::Redis;

use super::{Fleet, admin};

#[tokio::test]
async fn nodes_start_without_the_store_and_each_limit_follows_its_failure_policy() {
    let mut store = Redis::start();
    store.kill();
    let policy = format!(
        "store: {{url: '{}', timeout: 10s, nodes: 4}}\nlimits:
          local: {{rate: 20/year, when: {{path: /local}}}}
          allow: {{rate: 2/year, when: {{path: /allow}}, on_store_failure: allow}}
          deny: {{rate: 2/year, when: {{path: /deny}}, on_store_failure: deny}}",
        store.url()
    );
    let fleet = Fleet::launch(2, &policy).await;
    let node = &fleet.nodes[0];
    assert_eq!((fleet.burst(30, "/local").await, fleet.burst(30, "/allow").await), (10, 30));
    let refusal = node.get("/deny").await;
    assert_eq!((refusal.status(), refusal.header("retry-after")), (503, Some("1")));
    assert_eq!(node.get("/unlimited").await.status(), 200);
    assert_eq!(
        admin(node, "GET /readyz").await.status(),
        200,
        "a store that is down must not empty the balancer"
    );
    for method in ["GET", "DELETE"] {
        assert_eq!(admin(node, &format!("{method} /v1/counters?ip=127.0.0.1")).await.status(), 503);
    }
    assert_eq!(node.metric("tidegate_store_up").await, 0);

    store.restart();
    fleet.all_report("tidegate_store_up", 1).await;
    assert_eq!((fleet.burst(9, "/allow").await, fleet.burst(9, "/deny").await), (2, 2));
    node.logs("is up").await;
    assert_eq!(["is down", "is up"].map(|change| node.log_lines(change).len()), [1, 1]);
}

#[tokio::test]
async fn each_node_admits_its_share_of_what_was_left_and_an_exhausted_client_stays_refused() {
    let mut store = Redis::start();
    let policy = format!(
        "store: {{url: '{}', timeout: 10s}}\nlimits: {{it: {{rate: 60/year, by: path}}}}",
        store.url()
    );
    let fleet = Fleet::start(3, &policy).await;
    assert_eq!((fleet.burst(63, "/exhausted").await, fleet.burst(30, "/half").await), (60, 30));
    store.kill();
    assert_eq!((fleet.burst(30, "/exhausted").await, fleet.burst(90, "/new").await), (0, 60));
    // The nodes last heard of 32, 31 and 30 left.
    let admitted = fleet.burst(90, "/half").await;
    assert!((30..=32).contains(&admitted), "{admitted}");
}

#[tokio::test]
async fn a_store_that_repeatedly_restarts_empty_does_not_renew_the_limit() {
    let mut store = Redis::start();
    let policy = format!("store: {{url: '{}', timeout: 10s}}\nlimits: {{api: 100/year}}", store.url());
    let fleet = Fleet::start(2, &policy).await;
    let mut admitted = 0;
    for _ in 0..4 {
        store.kill();
        fleet.all_report("tidegate_store_up", 0).await;
        admitted += fleet.burst(40, "/").await;
        store.restart();
        fleet.all_report("tidegate_store_up", 1).await;
        admitted += fleet.burst(20, "/").await;
    }
    // Each node's last reading lacks at most one request of the other node.
    assert!((98..=104).contains(&admitted), "{admitted} admitted");
}
