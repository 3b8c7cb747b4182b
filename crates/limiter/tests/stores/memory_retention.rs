//! Which counters the memory store keeps when it frees or evicts others.

use crate::Store;

#[tokio::test]
async fn a_lowered_rate_keeps_the_usage_of_an_idle_client() {
    for algorithm in ["token-bucket", "anchored-window", "sliding-log"] {
        let format_policy =
            |rate| format!("limits: {{api: {{rate: {rate}, algorithm: {algorithm}, by: 'query:id'}}}}");
        let mut fleet = Store::memory().fleet(&format_policy("10/s"));
        assert_eq!(fleet.burst("/?id=idle").await, 10);
        fleet.reload(&format_policy("10/hour"));
        fleet.advance(60_000);
        // A table is swept before it grows.
        for id in 0..3000 {
            assert!(fleet.passes(&format!("/?id={id}")).await);
        }
        assert_eq!(fleet.burst("/?id=idle").await, 0, "{algorithm}");
    }
}

#[tokio::test]
async fn one_address_that_fills_the_store_evicts_its_own_counters() {
    let policy = "store: {max_counters: 1000}\nlimits: {api: {rate: 10/hour, by: 'query:id'}}";
    let node = tidegate::Limiter::new(tidegate::Policy::from_yaml(policy).unwrap()).unwrap();
    let is_admitted = async |network: u8, id: &str, cost| {
        let (target, headers) = (format!("/?id={id}"), http::HeaderMap::new());
        let request = tidegate::Request::of("GET", &target, &headers);
        node.decide(&request.peer(std::net::IpAddr::from([10, 0, network, 1])).cost(cost)).await.is_allowed()
    };
    for network in 1..=100 {
        assert!(is_admitted(network, &format!("client{network}"), 6).await);
    }
    for id in 0..5000 {
        is_admitted(0, &id.to_string(), 10).await;
    }
    let mut reset_count = 0;
    for network in 1..=100 {
        reset_count += usize::from(is_admitted(network, &format!("client{network}"), 6).await);
    }
    // One network in 127 shares the flood's eviction group.
    assert!(reset_count <= 10, "{reset_count} counters were reset");
}
