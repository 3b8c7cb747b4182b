//! Eviction, invalidation, and who waits for whom.

use std::time::Duration;

use tokio::time::{Instant, advance};

use super::*;
use crate::gateway::cache::entry::Freshness;
use crate::gateway::cache::purge::Purge;

#[test]
fn a_scan_stays_within_the_size_and_spares_what_is_used() {
    let cache = cache("cache: {size: 64KiB}");
    cache.put("x/a/popular");
    for number in 0..1000 {
        match number % 2 {
            0 => cache.put(&format!("x/a/{number}")),
            _ => cache.ticket(&format!("x/a/{number}?{}", "q".repeat(2000))).release(),
        }
        assert!(cache.get("x/a/popular").is_some() && cache.view().bytes <= 64 << 10);
    }
    let view = cache.view();
    assert!(view.entries < 32 && view.entries as u64 + view.evicted == 501, "{view:?}");
    assert_eq!((cache.purge(Purge::All), cache.view().bytes), (Ok(view.entries), 0));
}

#[test]
fn a_client_that_fills_the_cache_evicts_only_its_own_responses() {
    let cache = cache("cache: {size: 256KiB}");
    let other_urls: Vec<_> = (0..20).map(|index| format!("client-{index}/a")).collect();
    other_urls.iter().for_each(|url| cache.put(url));
    for index in 0..100 {
        let url = format!("greedy/a/{index}");
        cache.land(&cache.ticket(&url), FRESH, &"x".repeat(20_000));
        assert!(cache.get(&url).is_some());
    }
    assert!(other_urls.iter().all(|url| cache.get(url).is_some()));
}

#[tokio::test(start_paused = true)]
async fn expired_responses_are_evicted_before_the_largest_clients() {
    let cache = cache("cache: {size: 256KiB}");
    let store_large = |url: &str| cache.land(&cache.ticket(url), FRESH, &"x".repeat(20_000));
    (0..10).for_each(|index| store_large(&format!("client-{index}/a")));
    advance(Duration::from_secs(61)).await;
    let urls: Vec<_> = (0..10).map(|index| format!("active/a/{index}")).collect();
    urls.iter().for_each(|url| store_large(url));
    assert!(urls.iter().all(|url| cache.get(url).is_some()));
}

#[test]
fn no_fetch_from_before_an_invalidation_is_stored() {
    let ways: [fn(&Cache); 3] = [
        |cache| cache.store.invalidate(resource("x", "/a")),
        |cache| cache.store.doubt(resource("x", "/a")),
        |cache| assert_eq!(cache.purge(Purge::Route("a")), Ok(0)),
    ];
    for invalidate in ways {
        let cache = cache("");
        let early = cache.ticket("x/a");
        invalidate(&cache);
        let late = cache.ticket("x/a");
        cache.land(&early, FRESH, "old");
        drop(early);
        assert!(cache.get("x/a").is_none());
        cache.land(&late, FRESH, "new");
        assert_eq!(read_body(&cache.get("x/a").unwrap()), "new");
    }
}

#[test]
fn a_doubted_entry_is_only_a_fallback() {
    let cache = cache("");
    cache.put("x/a");
    cache.store.doubt(resource("x", "/a"));
    let (entry, now) = (cache.get("x/a").unwrap(), Instant::now());
    assert_eq!((entry.freshness(now, None), entry.can_replace_error(now)), (Freshness::Stale, true));
}

#[test]
fn a_slow_fetch_does_not_replace_a_later_one() {
    let cache = cache("");
    cache.ticket("x/a").release();
    let (early, late) = (cache.ticket("x/a"), cache.ticket("x/a"));
    cache.land(&late, FRESH, "new");
    cache.land(&early, FRESH, "old");
    assert_eq!(read_body(&cache.get("x/a").unwrap()), "new");
}

#[tokio::test(start_paused = true)]
async fn requests_go_side_by_side_for_a_minute_after_an_unshared_answer() {
    let cache = cache("");
    cache.ticket("x/a").release();
    advance(Duration::from_secs(59)).await;
    assert!(!cache.ticket("x/a").leads);
    advance(Duration::from_secs(1)).await;
    let leader = cache.ticket("x/a");
    let Boarding::Wait(mut follower) = cache.board("x/a", Errand::Miss) else { panic!("it did not wait") };
    drop(leader);
    assert!(follower.changed().await.is_err() && cache.ticket("x/a").leads);
}

#[test]
fn whatever_happens_all_memory_comes_back() {
    let cache = cache("cache: {size: 64KiB}");
    let mut tickets = Vec::new();
    for step in 0..20_000_u64 {
        let random = siphasher::sip::SipHasher13::new().hash(&step.to_le_bytes()) as usize;
        let path = format!("/a/{}", (random >> 8) % 100);
        let ticket = (tickets.len() > 8).then(|| tickets.swap_remove((random >> 24) % tickets.len()));
        match (random % 8, ticket) {
            (0..=3, Some(ticket)) => cache.land(&ticket, "etag: \"a\"", ""),
            (4, Some(ticket)) => ticket.release(),
            (5, _) => cache.store.invalidate(resource("x", &path)),
            (6, _) => cache.store.doubt(resource("x", &path)),
            _ => {}
        }
        let url = format!("x/a/{}", (random >> 16) % 100);
        if let Boarding::Fetch(ticket, _) = cache.board(&url, Errand::Miss) {
            tickets.push(ticket);
        }
        assert!(cache.view().bytes <= 64 << 10);
    }
    let view = cache.view();
    assert!(view.evicted > 0 && view.invalidated > 0);
    drop(tickets);
    assert_eq!((cache.purge(Purge::All), cache.view().bytes), (Ok(view.entries), 0));
}

#[test]
fn a_client_that_varies_a_header_evicts_only_its_own_variants() {
    let cache = cache("cache: {max_variants: 4}");
    let store_variant = |client: u64, request: &HeaderMap| {
        let response = headers("cache-control: max-age=60\nvary: x-version");
        let terms = Terms::of(StatusCode::OK, &response, false, Defaults::default()).unwrap();
        let (mut ticket, about) =
            (cache.ticket("x/a"), Description::new(StatusCode::OK, &response, terms, request));
        ticket.client = client;
        let body = StoredBody::new(Bytes::new(), cache.store.reserve(0).unwrap());
        ticket.store(Entry::new(about, body, ticket.fetch, cache.store.reserve(0).unwrap()), request);
    };
    let shared_request = headers("x-version: 3");
    store_variant(1, &shared_request);
    (0..16).for_each(|index| store_variant(2, &headers(&format!("x-version: other-{index}"))));
    assert!(cache.store.find(&query("x/a", &shared_request)).is_some());
    assert_eq!(cache.view().entries, 4);
}
