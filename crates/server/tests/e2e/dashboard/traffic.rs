//! The charts and the limits.

use std::fs;

use serde_json::json;

use super::Node;
use crate::support::{ReservedPort, eventually};

const POLICY: &str = "
signals: {db: {target: 50%}}
routes: [{name: shelf, path: /shelf, cache: {ttl: 1h}}]
limits:
  api: {rate: 5/hour, when: {path: /api}}
  trial: {rate: 3/hour, shadow: true, when: {path: /api}}
  slow: {rate: 1/s, algorithm: leaky-bucket, queue: 5, when: {path: /slow}, adaptive: db}
";

#[tokio::test]
async fn the_page_opens_on_past_traffic_which_pointer_and_keyboard_can_read() {
    let node = Node::start(POLICY).await;
    node.calls("/api", "Accept: */*", 9).await;
    let slow = || node.calls("/slow", "Accept: */*", 1);
    tokio::join!(slow(), slow());
    node.calls("/shelf", "Accept: */*", 4).await;
    eventually("two samples", async || node.get("/v1/live").await["times_ms"][1].is_number()).await;

    let mut tab = node.visit("Overview").await;
    for (outcome, total) in [("allowed", 10), ("delayed", 1), ("refused", 4), ("shadow_refused", 2)] {
        tab.shows(&format!("[data-outcome={outcome}]"), &format!("s{total} in all")).await;
    }
    tab.until("document.querySelector('.plot .bad .area').getBBox().height > 0").await;
    tab.point_at(".plot", "").await;
    tab.shows(".tooltip", "Shadow-refused").await;
    tab.point_at("h1", "").await;
    tab.lacks(".tooltip", "").await;

    // From the heading, past the pause button.
    tab.click("h1", "").await;
    for key in ["Tab", "Tab", "Home"] {
        tab.press(key).await;
    }
    let first = node.get("/v1/live").await["times_ms"][0].as_i64().unwrap();
    // A sample's time is worked out anew for each answer, so it may differ by a millisecond.
    let is_first = "ms => document.querySelector('.tooltip').textContent.startsWith(new Date(ms).toTimeString().slice(0, 8))";
    tab.until(&format!("[{}, {}].some({is_first})", first - 50, first + 50)).await;

    tab.click("td a", "trial").await;
    tab.shows("[aria-label=Terms]", "3 per hour").await;
    tab.shows("[data-outcome=shadow_refused]", "s2 in all").await;

    node.send("PUT", "/v1/signals/db", r#"{"value": 0.9}"#).await;
    tab.click("nav a", "System").await;
    tab.shows("[aria-label=Signals]", "over its target").await;
    tab.shows("[aria-label=Cache] tr", "shelf475%").await;
    tab.shows("[aria-label=Upstreams] tr", "closed").await;

    let phone = json!({"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": true});
    tab.call("Emulation.setDeviceMetricsOverride", phone).await;
    for view in ["Overview", "Limits", "Clients", "Accounts", "System"] {
        tab.click("nav a", view).await;
        tab.shows("h1", view).await;
        assert_eq!(tab.value("document.documentElement.scrollWidth").await, 360, "{view}");
    }
    node.assert_clean(tab, None).await;
}

#[tokio::test]
async fn a_store_and_an_upstream_that_are_down_are_named() {
    let (store, server) = (ReservedPort::new(), ReservedPort::new());
    let node = Node::start(&format!(
        "store: redis://{}\nlimits: {{api: 1000/s}}\nroutes: [{{path: /gone, upstream: gone}}]\n\
         upstreams: {{gone: {{servers: [{}], cooldown: 1h}}}}",
        store.address,
        server.url()
    ))
    .await;
    eventually("the breaker", async || node.calls("/gone", "Accept: */*", 1).await == [503]).await;
    let mut tab = node.visit("Overview").await;
    tab.shows(".notice", "The store “default” is down").await;
    tab.shows(".notice", &format!("{} is out of service", server.url())).await;
    tab.click(".notice a", "").await;
    tab.shows("[aria-label=Stores] .badge", "down").await;
    tab.shows("[aria-label=Upstreams] td .badge", "open").await;
    node.assert_clean(tab, None).await;
}

#[tokio::test]
async fn ten_thousand_limits_are_searched_and_follow_a_reload() {
    let limits = (0..10_000).map(|n| format!("  tenant-{n}: {{rate: 1/hour, when: {{path: /t/{n}}}}}\n"));
    let node = Node::start(&format!("limits:\n{}", String::from_iter(limits))).await;
    let mut tab = node.visit("Limits").await;
    assert_eq!(node.calls("/t/9876", "Accept: */*", 2).await, [200, 429]);
    tab.shows("td a", "tenant-9876").await;
    assert_eq!(tab.value("document.querySelectorAll('tbody tr').length").await, 50);

    tab.fill("[name=find]", "T-432").await;
    tab.shows("header", "11 of 10,000 limits").await;
    let policy = fs::read_to_string(node.gateway.policy_path()).unwrap();
    node.gateway.reload(&policy.replace("tenant-4321:", "renamed:")).await;
    tab.shows("header", "10 of 10,000 limits").await;
    // The field has kept the focus and the caret through those redraws.
    tab.type_text("0").await;
    tab.shows("header", "1 of 10,000 limits").await;
    tab.click("td a", "tenant-4320").await;
    tab.shows("[aria-label=Terms]", "/t/4320").await;
    node.assert_clean(tab, None).await;
}
