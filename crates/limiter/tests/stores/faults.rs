//! A store that is damaged, or partly away.

use std::time::Duration;

use tidegate::{Limiter, Policy, VirtualClock};
use tidegate_testbed::{Cluster, Redis, wait_until};

use crate::fleet::ask;
use crate::{Store, doubles};

/// The key of the one client's counter. The nodes' counts have the tag 000.
fn counter_key(server: &Redis, fleet: usize) -> Vec<u8> {
    let keys = server.keys().into_iter().map(|key| String::from_utf8(key).unwrap());
    let mut keys = keys.filter(|key| key.starts_with(&format!("test{fleet}:")) && !key.contains("{000}"));
    keys.find(|key| !key.ends_with(":log")).unwrap().into()
}

#[tokio::test]
async fn a_value_that_is_no_counter_starts_afresh() {
    let counter = |numbers: [f64; 4]| [doubles(&numbers), vec![0]].concat();
    let values = [
        vec![b'x'; 33],
        b"7".to_vec(),
        counter([f64::NAN; 4]),
        counter([0., -1e9, 0., 0.]),
        counter([1e300, 1., 0., 0.]),
    ];
    for store in [Store::redis(), Store::valkey()] {
        for (number, value) in values.iter().enumerate() {
            let (api, server) = (store.fleet("limits: {it: 5/hour}"), &store.servers()[0]);
            assert!(api.passes("/").await);
            server.query::<()>(&[&b"SET"[..], &counter_key(server, number), value]);
            assert_eq!(api.burst("/").await, 5, "{value:?}");
        }
    }
}

#[tokio::test]
async fn a_log_that_cannot_be_read_is_made_again_from_its_counter() {
    let damage = [
        ("SET", vec![b'x']),
        ("LPUSH", vec![b'x']),
        ("RPUSH", vec![b'x'; 16]),
        ("LPUSH", doubles(&[0., 1e9])),
    ];
    for store in [Store::redis(), Store::valkey()] {
        for (number, (command, value)) in damage.iter().enumerate() {
            let (api, server) =
                (store.fleet("limits: {it: {rate: 5/hour, algorithm: sliding-log}}"), &store.servers()[0]);
            assert!(api.passes("/?cost=2").await);
            let log = [counter_key(server, number), b":log".to_vec()].concat();
            server.query::<()>(&[command.as_bytes(), &log, value]);
            assert_eq!(
                (api.burst("/").await, api.wait("/").await),
                (3, Some(3_600_000)),
                "{command} {value:?}"
            );
        }
    }
}

fn node(store: &str) -> Limiter {
    let policy = format!("store: {{{store}, timeout: 30s, on_store_failure: deny}}\nlimits: {{it: 5/hour}}");
    Limiter::new(Policy::from_yaml(&policy).unwrap()).unwrap()
}

#[tokio::test]
async fn the_first_request_is_exact_though_the_first_server_named_is_away() {
    let (mut away, cluster) = (Redis::start(), Cluster::start());
    away.kill();
    let node = node(&format!("cluster: ['{}', '{}']", away.url(), cluster.url()));
    assert!(tokio::time::timeout(Duration::from_secs(30), ask(&node, "/")).await.unwrap().is_allowed());
}

#[test]
fn an_idle_node_that_was_given_one_server_of_a_cluster_meets_another() {
    let cluster = Cluster::start();
    // Heartbeats go to this one, so they would never be redirected.
    let slot: usize = cluster.nodes[0].query(&["CLUSTER", "KEYSLOT", "{000}"]);
    let given = &cluster.nodes[slot * 3 / 16_384];
    let _node = node(&format!("url: '{}'", given.url()));
    let mut others = cluster.nodes.iter().filter(|server| server.port() != given.port()).cycle();
    wait_until("another server is asked", || others.next().unwrap().calls("eval") > 0);
}

#[test]
fn a_shared_stores_settings_without_its_address_are_a_mistake() {
    for setting in
        ["prefix: a", "username: a", "password: a", "secret: a", "db: 1", "timeout: 1s", "nodes: 2"]
    {
        let error = Policy::from_yaml(&format!("store: {{{setting}}}\nlimits: {{it: 1/s}}")).unwrap_err();
        assert!(error.to_string().contains("give its `url`"), "{error}");
    }
}

/// The delays, in seconds, of three requests before an outage, three during it and three after it.
async fn delays_around_an_outage(terms: &str) -> Vec<u64> {
    let (server, clock) = (Redis::start(), VirtualClock::new());
    let policy = format!(
        "store: {{url: '{}', timeout: 30s}}
limits: {{it: {{rate: 1/s, {terms}, by: global}}}}",
        server.url()
    );
    let node = Limiter::with_clock(Policy::from_yaml(&policy).unwrap(), &clock).unwrap();
    let mut delays = Vec::new();
    for (most_memory, is_up) in [(0, true), (1, false), (0, true)] {
        server.run(&format!("CONFIG SET maxmemory {most_memory}"));
        wait_until("the node has noticed", || node.stats().stores[0].is_up == is_up);
        for _ in 0..3 {
            delays.push(ask(&node, "/").await.delay().as_secs());
        }
    }
    delays
}

#[tokio::test]
async fn departures_booked_during_an_outage_are_not_booked_again() {
    assert_eq!(delays_around_an_outage("algorithm: leaky-bucket, queue: 20").await, Vec::from_iter(0..9));
}

#[tokio::test]
async fn a_token_bucket_that_waits_continues_its_schedule_after_an_outage() {
    assert_eq!(delays_around_an_outage("burst: 1, wait: 20s").await, Vec::from_iter(0..9));
}
