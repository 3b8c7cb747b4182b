//! A store that loses keys, by eviction or by a restart.

use std::time::Duration;

use tidegate::Attribute;

use crate::fleet::ask;
use crate::{ALGORITHMS, Store, terms};

#[tokio::test]
async fn eviction_does_not_reset_a_counter() {
    let store = Store::redis();
    let server = &store.servers()[0];
    server.run("CONFIG SET maxmemory-policy volatile-lru");
    for algorithm in ALGORITHMS {
        let mut fleet = store.fleet(&format!("limits: {{api: {{{}}}}}", terms(algorithm, 10, "hour")));
        fleet.nodes.truncate(1);
        assert_eq!(fleet.rush(7, "/").await, 7);
        // One pipeline, so that no heartbeat finds the server full.
        let mut connection = server.connection().unwrap();
        let mut pipeline = redis::pipe();
        for arguments in [["SET", "maxmemory", "1"], ["GET", "maxmemory", "port"], ["SET", "maxmemory", "0"]]
        {
            pipeline.cmd("CONFIG").arg(&arguments);
        }
        pipeline.exec(&mut connection).unwrap();
        assert!(server.keys().iter().all(|key| key.windows(5).any(|tag| tag == b"{000}")));
        fleet.wait_for_store(true);
        assert_eq!(fleet.burst("/").await, 3, "{algorithm}");
    }
}

#[tokio::test]
async fn a_log_that_is_evicted_without_its_counter_is_rebuilt() {
    let store = Store::redis();
    let (fleet, server) =
        (store.fleet("limits: {api: {rate: 10/hour, algorithm: sliding-log}}"), &store.servers()[0]);
    assert_eq!(fleet.rush(7, "/").await, 7);
    for key in server.keys().iter().filter(|key| key.ends_with(b":log")) {
        server.query::<()>(&[&b"DEL"[..], key]);
    }
    assert_eq!(fleet.burst("/").await, 3);
}

#[tokio::test]
async fn a_block_is_restored_unless_it_was_lifted() {
    let store = Store::redis();
    let (fleet, client) = (store.fleet("limits: {api: 10/hour}"), [(Attribute::Ip, "192.0.2.1".to_owned())]);
    fleet.nodes[0].block(&client, None, Duration::from_secs(3600)).await.unwrap();
    store.servers()[0].run("FLUSHALL");
    assert!(!ask(&fleet.nodes[0], "/").await.is_allowed());
    assert!(!ask(&fleet.nodes[1], "/").await.is_allowed());

    fleet.nodes[2].block(&client, None, Duration::ZERO).await.unwrap();
    fleet.advance(500);
    assert_eq!(fleet.burst("/").await, 10);
}

/// Otherwise the key would expire while another node still has the counter from before the reset.
#[tokio::test]
async fn a_reset_and_later_charges_do_not_shorten_the_lifetime_of_a_key() {
    let store = Store::redis();
    let (fleet, server) = (store.fleet("limits: {api: 10/hour}"), &store.servers()[0]);
    assert_eq!(fleet.burst("/").await, 10);
    fleet.nodes[0].reset(&[(Attribute::Ip, "192.0.2.1".to_owned())], None).await.unwrap();
    assert!(ask(&fleet.nodes[0], "/").await.is_allowed());
    let lifetimes = server.keys().into_iter().map(|key| server.query::<i64>(&[&b"PTTL"[..], &key]));
    assert!(lifetimes.max() > Some(3_000_000));
}
