//! The cache's card.

use super::Node;

#[tokio::test]
async fn one_route_or_the_whole_cache_is_purged() {
    let node = Node::start(
        "routes: [{name: books, path: /b/*, cache: {ttl: 1h}}, {name: maps, path: /m/*, cache: {ttl: 1h}}]",
    )
    .await;
    for path in ["/b/1", "/b/2", "/m/1"] {
        node.calls(path, "Accept: */*", 1).await;
    }
    let mut tab = node.visit("System").await;
    tab.shows("[aria-label=Cache]", "3 responses").await;
    for (route, purged, left) in
        [("maps", "Purged 1 response.", "2 responses"), ("", "Purged 2 responses.", "0 responses")]
    {
        tab.click("[aria-label=Cache] button", "Purge").await;
        tab.until("document.activeElement.name === 'route'").await;
        tab.type_text(route).await;
        tab.click("dialog button", "Purge").await;
        tab.shows("#toast", purged).await;
        tab.shows("[aria-label=Cache]", left).await;
    }
    node.assert_clean(tab, None).await;
}
