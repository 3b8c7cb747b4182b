//! Faults under load. No request may hang or get a 5xx, and the total stays within its bound: an outage adds
//! at most one limit's worth, and what the store forgets can be spent again.

use tidegate_testbed::{Cluster, Port, Redis, Sentinel};

use super::{Fleet, Load, STRICT};
use crate::support::eventually;

const LIMIT: usize = 600;

/// Three nodes under load, with a part of the limit spent.
async fn busy_fleet(store: &str) -> (Fleet, Load) {
    let policy = format!(
        "store: {{{store}}}\nlimits:
          all: {{rate: {LIMIT}/year, by: global, when: {{path: /}}}}
          own: {{rate: 1000000/year, algorithm: sliding-log}}
          fresh: {{rate: 5/year, when: {{path: /fresh}}}}"
    );
    let fleet = Fleet::start(3, &policy).await;
    let load = Load::start(&fleet.nodes).await;
    load.answers(60).await;
    (fleet, load)
}

/// These faults show at once, so the deadline can be one that a busy machine does not meet.
fn patient(store: &Redis) -> String {
    format!("url: '{}', timeout: 10s", store.url())
}

async fn ride_out(fleet: &Fleet, load: &Load) {
    fleet.all_report("tidegate_store_up", 0).await;
    load.answers(100).await;
}

/// Waits until the nodes count together again, and checks the total.
async fn assert_recovery(fleet: Fleet, load: Load, most: usize) {
    fleet.all_report("tidegate_store_up", 1).await;
    let admitted = load.finish().await;
    // A charge whose answer was lost may have been made for a request that was then refused.
    assert!((LIMIT - Load::CONNECTIONS..=most).contains(&admitted), "{admitted} passed");
    assert_eq!(fleet.burst(12, "/fresh").await, 5);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_store_is_killed_and_restarted_empty() {
    let mut store = Redis::start();
    let (fleet, load) = busy_fleet(&patient(&store)).await;
    store.kill();
    let forgotten = load.admitted() + Load::CONNECTIONS;
    ride_out(&fleet, &load).await;
    store.restart();
    assert_recovery(fleet, load, forgotten + 2 * LIMIT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_store_is_frozen() {
    let store = Redis::start();
    let (fleet, load) = busy_fleet(&format!("url: '{}', timeout: 2s", store.url())).await;
    store.freeze();
    ride_out(&fleet, &load).await;
    // If each of these waited for the deadline, they would outlast the test's patience.
    crate::support::soon("requests that do not wait", fleet.burst(60, "/other")).await;
    store.thaw();
    assert_recovery(fleet, load, 2 * LIMIT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_store_is_out_of_memory() {
    let store = Redis::start();
    let (fleet, load) = busy_fleet(&patient(&store)).await;
    store.run("CONFIG SET maxmemory 1");
    ride_out(&fleet, &load).await;
    store.run("CONFIG SET maxmemory 0");
    fleet.all_report("tidegate_store_up", 1).await;
    fleet.all_report("tidegate_store_outages_total", 1).await;
    assert_recovery(fleet, load, 2 * LIMIT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn the_primary_becomes_a_replica_with_its_sockets_open() {
    let (store, nobody) = (Redis::start(), Port::reserve());
    let (fleet, load) = busy_fleet(&patient(&store)).await;
    store.run(&format!("REPLICAOF 127.0.0.1 {}", nobody.number()));
    ride_out(&fleet, &load).await;
    store.run("REPLICAOF NO ONE");
    assert_recovery(fleet, load, 2 * LIMIT).await;
}

fn watched(sentinel: &Sentinel) -> String {
    format!("sentinel: {{master: {}, urls: ['{}']}}, timeout: 10s", Sentinel::MASTER, sentinel.url())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sentinel_replaces_a_dead_primary() {
    let mut sentinel = Sentinel::start();
    let (fleet, load) = busy_fleet(&watched(&sentinel)).await;
    let unreplicated = load.admitted() + Load::CONNECTIONS;
    sentinel.kill_primary();
    fleet.all_report("tidegate_store_outages_total", 1).await;
    assert_recovery(fleet, load, unreplicated + 2 * LIMIT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn sentinel_demotes_a_living_primary() {
    let sentinel = Sentinel::start();
    let (fleet, load) = busy_fleet(&watched(&sentinel)).await;
    sentinel.fail_over();
    // Sentinel itself does this some seconds later. Until then the old primary takes writes, which are lost.
    sentinel.servers[0].run(&format!("REPLICAOF 127.0.0.1 {}", sentinel.primary().port()));
    let unreplicated = load.admitted() + Load::CONNECTIONS;
    eventually("every node to use the new primary", async || {
        let clients: String = sentinel.primary().query(&["CLIENT", "LIST"]);
        clients.matches("cmd=eval").count() >= fleet.nodes.len()
    })
    .await;
    assert_recovery(fleet, load, unreplicated + 2 * LIMIT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn flushing_the_scripts_changes_nothing() {
    let store = Redis::start();
    let (_fleet, load) = busy_fleet(&format!("url: '{}', {STRICT}", store.url())).await;
    for _ in 0..10 {
        store.run("SCRIPT FLUSH");
        load.answers(20).await;
    }
    assert_eq!(load.finish().await, LIMIT);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn resharding_the_cluster_changes_nothing() {
    let cluster = Cluster::start();
    let (_fleet, load) = busy_fleet(&format!("cluster: {:?}, {STRICT}", cluster.urls())).await;
    for _ in 0..4 {
        assert!(cluster.reshard() >= 2);
        load.answers(40).await;
    }
    assert_eq!(load.finish().await, LIMIT);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_cluster_loses_its_primaries_and_gets_them_back() {
    let mut cluster = Cluster::start();
    let (fleet, load) = busy_fleet(&format!("cluster: {:?}, timeout: 10s", cluster.urls())).await;
    cluster.nodes.iter_mut().for_each(Redis::kill);
    let forgotten = load.admitted() + Load::CONNECTIONS;
    ride_out(&fleet, &load).await;
    cluster.nodes.iter_mut().for_each(Redis::restart);
    cluster.wait_until_formed();
    assert_recovery(fleet, load, forgotten + 2 * LIMIT).await;
}
