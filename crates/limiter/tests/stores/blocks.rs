//! Clients that stay refused for a time.

use std::time::Duration;

use http::HeaderMap;
use tidegate::{Attribute, Request};

use crate::fleet::remaining;
use crate::{ALGORITHMS, Store, terms};

on_every_store!(
    a_client_that_exceeds_a_limit_stays_refused_for_the_block_and_no_longer,
    the_wait_is_the_longer_of_the_block_and_the_limit,
    only_a_real_excess_starts_a_block,
    an_operator_blocks_a_client_under_any_limit_and_lifts_it,
);

fn client() -> [(Attribute, String); 1] {
    [(Attribute::Ip, "192.0.2.1".to_owned())]
}

async fn a_client_that_exceeds_a_limit_stays_refused_for_the_block_and_no_longer(store: &Store) {
    for algorithm in ALGORITHMS {
        let terms = terms(algorithm, 3, "s");
        let fleet = store.fleet(&format!("limits: {{l: {{{terms}, block: 10m}}, other: {{rate: 9/day}}}}"));
        assert_eq!(fleet.burst("/").await, 3, "{algorithm}");
        for left in [600_000, 599_900, 599_800, 300_000, 100] {
            let target = std::time::SystemTime::UNIX_EPOCH + Duration::from_millis(1_704_067_800_000 - left);
            fleet.clock.set(target);
            for _ in &fleet.nodes {
                assert_eq!(fleet.wait("/").await, Some(left.into()), "{algorithm}");
            }
        }
        assert!(fleet.passes("/?peer=2").await);
        let standings = fleet.nodes[0].counters(&client(), None).await.unwrap();
        let seen = Vec::from_iter(standings.iter().map(|it| (it.remaining, it.blocked_for)));
        assert_eq!(seen, [(0, Some(Duration::from_millis(100))), (6, None)], "{algorithm}");
        fleet.advance(100);
        assert_eq!(fleet.burst("/").await, 3, "{algorithm}");
        assert_eq!(fleet.wait("/").await, Some(600_000), "{algorithm}");

        fleet.nodes[1].reset(&client(), Some("l")).await.unwrap();
        fleet.advance(500);
        assert_eq!(fleet.burst("/").await, 3, "{algorithm}");
    }
}

async fn the_wait_is_the_longer_of_the_block_and_the_limit(store: &Store) {
    let fleet = store.fleet("limits: {l: {rate: 1/hour, block: 40m}}");
    assert_eq!((fleet.passes("/").await, fleet.wait("/").await), (true, Some(3_600_000)));
    fleet.advance(2_400_000);
    assert_eq!(fleet.wait("/").await, Some(2_400_000), "it has exceeded the limit again");
    fleet.advance(2_400_000);
    assert!(fleet.passes("/").await);
}

async fn only_a_real_excess_starts_a_block(store: &Store) {
    let fleet = store.fleet(
        "limits:
  l: {rate: 2/s, block: 1h, overrides: [{when: {path: /mild}, block: 0}]}
  trial: {rate: 1/s, block: 1h, shadow: true}
  other: {rate: 0/s, when: {path: /closed}}",
    );
    assert_eq!((fleet.wait("/?cost=3").await, fleet.burst("/closed").await), (None, 0));
    assert_eq!(fleet.burst("/mild").await, 2);
    let headers = HeaderMap::new();
    let look = Request::of("GET", "/", &headers).peer(std::net::IpAddr::from([192, 0, 2, 1])).dry_run(true);
    assert_eq!(fleet.nodes[0].decide(&look).await.retry_after(), Some(Duration::from_millis(500)));
    assert_eq!(fleet.nodes[0].counters(&client(), Some("l")).await.unwrap()[0].blocked_for, None);
    fleet.advance(1000);
    let decision = fleet.send("/").await;
    assert!(decision.is_allowed() && decision.limits().nth(1).unwrap().refuses);
}

async fn an_operator_blocks_a_client_under_any_limit_and_lifts_it(store: &Store) {
    let rates = ALGORITHMS.map(|algorithm| terms(algorithm, 5, "year"));
    for terms in rates.iter().map(String::as_str).chain(["concurrent: 5"]) {
        let fleet = store.fleet(&format!("limits: {{l: {{{terms}}}}}"));
        let _first = fleet.send("/").await;
        let standings = fleet.nodes[0].block(&client(), None, Duration::from_secs(90)).await.unwrap();
        assert_eq!(standings[0].blocked_for, Some(Duration::from_secs(90)), "{terms}");
        for _ in &fleet.nodes {
            assert_eq!(fleet.wait("/").await, Some(90_000), "{terms}");
        }
        assert!(fleet.passes("/?peer=2").await);
        fleet.nodes[1].block(&client(), Some("l"), Duration::ZERO).await.unwrap();
        fleet.advance(500);
        assert_eq!(remaining(&fleet.send("/").await), [3], "{terms}");
    }

    let fleet = store.fleet("limits: {l: {rate: 100000/day, tolerance: 1%}}");
    assert_eq!(fleet.burst("/").await, 30);
    fleet.nodes[0].block(&client(), None, Duration::from_secs(90)).await.unwrap();
    let mut leased = 0;
    for _ in 0..40 {
        leased += fleet.burst("/").await;
    }
    assert!(leased <= 500 && fleet.burst("/").await == 0, "only permits that were already bought pass");
}
