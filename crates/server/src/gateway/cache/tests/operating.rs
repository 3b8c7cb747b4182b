//! Settings, reloads, purges and metrics.

use prometheus_client::encoding::text;
use prometheus_client::registry::Registry;

use super::*;
use crate::gateway::cache::purge::{Purge, PurgeError};
use crate::gateway::cache::stats::Outcome;

#[test]
fn a_purge_drops_what_it_names_and_counts_it() {
    let urls = ["x/a/1", "x/a/1?page=2", "x/a/12", "y/a/1", "x/b"];
    for (purge, dropped) in [
        (Purge::All, &[0, 1, 2, 3, 4][..]),
        (Purge::Route("b"), &[4]),
        (Purge::Url("/A//1/"), &[0, 1, 3]),
        (Purge::Url("https://X:8443/a/1"), &[0, 1]),
        (Purge::Url("/a/1?page=2"), &[1]),
        (Purge::Prefix("http://x/a/1"), &[0, 1, 2]),
        (Purge::Prefix("http://y"), &[3]),
        (Purge::Prefix("/c"), &[]),
    ] {
        let cache = cache("");
        urls.into_iter().for_each(|url| cache.put(url));
        assert_eq!(cache.purge(purge), Ok(dropped.len()), "{purge:?}");
        assert!(dropped.iter().all(|index| cache.get(urls[*index]).is_none()), "{purge:?}");
    }
    assert_eq!(cache("").purge(Purge::Route("c")), Err(PurgeError::UnknownRoute));
    for url in ["", "items", "*"] {
        assert_eq!(cache("").purge(Purge::Prefix(url)), Err(PurgeError::BadUrl));
    }
}

#[test]
fn a_reload_changes_nothing_until_it_takes_over() {
    let running = cache("");
    (0..100).for_each(|number| running.put(&format!("x/a/{number}")));
    let smaller = Cache::new(Settings::read(&policy("cache: {size: 64KiB}")).unwrap(), Some(&running));
    assert_eq!(running.view().entries, 100);
    smaller.take_over();
    assert!(smaller.view().bytes <= 64 << 10 && smaller.get("x/a/99").is_some());

    // What was anonymous may now be one tenant's.
    let by_tenant = policy("limits: {a: {rate: 1/s, by: 'header:x-tenant'}}");
    Cache::new(Settings::read(&by_tenant).unwrap(), Some(&smaller)).take_over();
    assert_eq!(smaller.view().bytes, 0);
}

#[test]
fn bounds_that_cannot_work_are_refused() {
    for (section, message) in [
        ("{size: 0}", "at least 64KiB"),
        ("{size: 1MiB, max_entry_size: 1MiB}", "half of"),
        ("{max_variants: 257}", "at most 256"),
    ] {
        let error = Settings::read(&policy(&format!("cache: {section}"))).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}

#[test]
fn the_view_and_the_metrics_tell_of_each_route() {
    let cache = cache("");
    cache.put("x/a/secret");
    cache.routes[1].as_ref().unwrap().tally.add(Outcome::Collapsed);
    let view = serde_json::to_value(cache.view()).unwrap();
    assert!(view["entries"] == 1 && view["routes"][1]["requests"]["collapsed"] == 1, "{view}");

    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(cache));
    text::encode(&mut page, &registry).unwrap();
    assert!(page.contains("tidegate_cache_requests_total{route=\"b\",outcome=\"collapsed\"} 1\n"), "{page}");
    assert!(page.contains("tidegate_cache_entries 1\n") && !page.contains("secret"));
}
