//! What is stored, and for how long.

use std::time::Duration;

use tokio::time::{Instant, advance};

use super::*;
use crate::gateway::cache::entry::Freshness;

/// The ages until which it is fresh, refreshable and a fallback, on a route whose own times are 10, 20 and 30.
fn times(status: u16, response: &str) -> Option<[u64; 3]> {
    let [lifetime, while_revalidating, if_error] = [10, 20, 30].map(Duration::from_secs);
    let defaults = Defaults { lifetime, while_revalidating, if_error };
    let terms = Terms::of(StatusCode::from_u16(status).unwrap(), &headers(response), false, defaults)?;
    Some([terms.fresh_until, terms.refreshable_until, terms.fallback_until].map(|age| age.as_secs()))
}

#[test]
fn the_upstreams_times_come_before_the_routes() {
    for (response, expected) in [
        ("", [10, 30, 40]),
        ("last-modified: Mon, 01 Jan 2001 00:00:00 GMT\ncache-control: immutable", [10, 30, 40]),
        ("cache-control: Max-Age=\"5\"", [5, 25, 35]),
        ("cache-control: max-age=5\ncache-control: stale-while-revalidate=1, stale-if-error=0", [5, 6, 5]),
        ("cache-control: max-age=5, s-maxage=7", [7, 7, 7]),
        ("cache-control: s-maxage=7, stale-if-error=2", [7, 7, 9]),
        ("cache-control: max-age=5, must-revalidate, stale-if-error=2", [5, 5, 5]),
        ("cache-control: max-age=5, proxy-revalidate", [5, 5, 5]),
        ("cache-control: max-age=5, no-cache\netag: \"a\"", [0, 0, 0]),
        ("pragma: no-cache\netag: \"a\"", [0, 0, 0]),
        ("date: Mon, 01 Jan 2001 00:00:00 GMT\nexpires: Mon, 01 Jan 2001 00:01:00 GMT", [60, 80, 90]),
        ("expires: 0", [0, 20, 30]),
        ("cache-control: s-maxage=18446744073709551615", [1 << 31; 3]),
    ] {
        assert_eq!(times(200, response), Some(expected), "{response}");
    }
    assert_eq!(times(404, FRESH), Some([60; 3]));
}

#[test]
fn some_responses_are_never_stored() {
    for response in [
        "cache-control: Private, max-age=60",
        "cache-control: public\ncache-control: NO-STORE",
        "cache-control: s-maxage=60, private=\"x-user\"",
        "cache-control: no-cache=\"x-user\"\netag: \"a\"",
        "cache-control: no-store, note=é",
        "cache-control: no-cache",
        "vary: accept, *",
        "set-cookie: a=b",
        "content-type: Text/Event-Stream; charset=utf-8",
        "age: 99999999999999999999999",
    ] {
        assert_eq!(times(200, response), None, "{response}");
    }
    for (status, response) in [(404, ""), (302, ""), (206, FRESH), (401, FRESH), (429, FRESH), (501, FRESH)] {
        assert_eq!(times(status, response), None, "{status}");
    }
}

#[test]
fn an_encoded_body_varies_on_accept_encoding() {
    assert_eq!(*describe(&format!("{FRESH}\ncontent-encoding: br")).terms.vary, ["accept-encoding"]);
}

#[tokio::test(start_paused = true)]
async fn an_entry_ages_from_the_age_that_it_came_with() {
    let cache = cache("");
    let response = "cache-control: max-age=60, stale-while-revalidate=10, stale-if-error=20\nage: 50";
    cache.land(&cache.ticket("x/a"), response, "");
    let entry = cache.get("x/a").unwrap();
    for (millis, age, freshness, is_fallback) in [
        (9_999, "59", Freshness::Fresh, true),
        (1, "60", Freshness::Refreshable, true),
        (9_999, "69", Freshness::Refreshable, true),
        (1, "70", Freshness::Stale, true),
        (9_999, "79", Freshness::Stale, true),
        (1, "80", Freshness::Stale, false),
    ] {
        advance(Duration::from_millis(millis)).await;
        let now = Instant::now();
        assert_eq!((entry.freshness(now, None), entry.can_replace_error(now)), (freshness, is_fallback));
        assert_eq!(entry.respond(&HeaderMap::new(), now).headers()["age"], age);
    }
}
