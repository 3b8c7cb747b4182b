//! Envoy's `redis_proxy` in front of three servers. It routes each script by its first key.

use futures_util::future::join_all;

use crate::{ALGORITHMS, Store, terms};

#[tokio::test]
async fn limits_are_exact_whether_or_not_the_proxy_uses_hash_tags() {
    for uses_hash_tags in [false, true] {
        let store = Store::sharding_proxy(uses_hash_tags);
        for algorithm in ALGORITHMS {
            let (client, global) = (terms(algorithm, 5, "hour"), terms(algorithm, 100, "hour"));
            let fleet = store.fleet(&format!(
                "limits:
                  writes: {{rate: 999/hour, when: {{path: /write}}}}
                  client: {{{client}}}
                  global: {{{global}, by: global}}"
            ));
            let count_admitted = async |peers: std::ops::Range<u8>| {
                let targets = Vec::from_iter(peers.flat_map(|peer| {
                    ["/", "/write"].repeat(6).into_iter().map(move |path| format!("{path}?peer={peer}"))
                }));
                let decisions = join_all(targets.iter().map(|target| fleet.send(target))).await;
                decisions.iter().filter(|decision| decision.is_allowed()).count()
            };
            assert_eq!([count_admitted(0..12).await, count_admitted(12..60).await], [60, 40], "{algorithm}");
        }
        assert!(store.servers().iter().all(|shard| shard.keys().len() > 10), "every shard holds counters");
        store.assert_keys_are_tidy();
    }
}

#[tokio::test]
async fn a_single_server_receives_one_call_for_a_batch_of_clients() {
    let store = Store::redis();
    let fleet = store.fleet("limits: {client: 5/hour, global: {rate: 999/hour, by: global}}");
    fleet.wait_for_store(true);
    let targets = Vec::from_iter((0..60).map(|peer| format!("/?peer={peer}")));
    join_all(targets.iter().map(|target| fleet.send(target))).await;
    assert!(fleet.nodes.iter().all(|node| node.stats().stores[0].calls == 1));
}
