//! The faults that other tests rely on really happen.

use std::time::{Duration, Instant};

use tidegate_testbed::{Cluster, Redis, Relay, Secured, Sentinel};

#[test]
fn a_restart_keeps_the_port_and_loses_the_data() {
    for mut server in [Redis::start(), Redis::valkey()] {
        server.run("SET a 1");
        assert_eq!((server.keys().len(), server.calls("set")), (1, 1));
        server.kill();
        let client = redis::Client::open(server.url()).unwrap();
        assert!(client.get_connection().is_err());
        server.restart();
        assert!(client.get_connection().is_ok());
        assert!(server.keys().is_empty());
    }
}

#[test]
fn resharding_moves_keys_to_another_primary() {
    let cluster = Cluster::start();
    cluster.nodes[0].run("SET b 1");
    assert_eq!(cluster.reshard(), 1);
    assert_eq!(cluster.nodes.each_ref().map(|node| node.keys().len()), [0, 1, 0]);
}

#[test]
fn the_replica_takes_over_from_a_dead_primary() {
    let mut sentinel = Sentinel::start();
    sentinel.kill_primary();
    assert_eq!(sentinel.servers[1].info("role").as_deref(), Some("master"));
}

#[test]
fn a_secured_server_refuses_strangers() {
    assert!(Secured::start().server.try_query::<()>(&["GET", "tidegate:a"]).is_err());
}

#[test]
fn a_relay_delays_each_exchange() {
    let (server, delay) = (Redis::start(), Duration::from_millis(50));
    let relay = Relay::start(server.port(), delay);
    let mut connection = redis::Client::open(relay.url()).unwrap().get_connection().unwrap();
    let start = Instant::now();
    redis::cmd("PING").exec(&mut connection).unwrap();
    assert!(start.elapsed() >= delay);
}
