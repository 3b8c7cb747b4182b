//! Finding clients, and acting on them.

use serde_json::json;

use super::{MARKUP, Node};
use crate::support::curl;

#[tokio::test]
async fn a_refused_client_is_shown_as_text_then_reset_blocked_and_unblocked() {
    let node = Node::start(
        "service: {listen: 127.0.0.1:0}\nlimits: {api: 3/hour, agents: {rate: 50/hour, by: user_agent}}",
    )
    .await;
    let (path, agent) = ("/&ltb&gt", format!("User-Agent: {MARKUP}"));
    let status = async || node.calls(path, &agent, 1).await[0];
    assert_eq!(node.calls(path, &agent, 4).await, [200, 200, 200, 429]);
    // A request line cannot hold angle brackets, but a path that the decision service is asked about can.
    let check = format!("http://{}/v1/check", node.gateway.listener("service", 0).await);
    let question = json!({"ip": "127.0.0.1", "path": format!("/{MARKUP}")}).to_string();
    assert_eq!(curl(&["--json", &question, &check]).await.status(), 429);

    let mut tab = node.visit("Clients").await;
    tab.shows("[aria-label='Recent refusals'] code", path).await;
    tab.shows("[aria-label='Recent refusals'] code", "<b>bold<").await;
    tab.shows("[aria-label='Recent refusals'] small", MARKUP).await;
    tab.shows("[aria-label='Recent refusals'] a", "api").await;
    tab.click("[aria-label='Most refused clients'] button", "127.0.0.1").await;
    tab.shows(".panel tr", "used up0 of 3").await;

    for (action, shown, next) in
        [("Reset", "3 of 3", 200), ("Block", "blocked for", 429), ("Unblock", "within the limit2 of 3", 200)]
    {
        tab.click(".panel button", action).await;
        tab.click("dialog button", action).await;
        tab.lacks("dialog", "").await;
        tab.shows(".panel tr", shown).await;
        assert_eq!(status().await, next, "{action}");
    }

    tab.fill("[name=ip]", "nonsense").await;
    tab.press("Enter").await;
    tab.shows("[role=alert]", "`ip` is an address").await;
    assert_eq!(tab.value("document.activeElement.name").await, "ip");
    tab.fill("[name=ip]", "127.0.0.1").await;
    tab.fill("[name=user_agent]", MARKUP).await;
    tab.press("Enter").await;
    tab.shows(".panel h3", MARKUP).await;
    tab.shows(".panel tr", "agents").await;
    node.assert_clean(tab, Some("status of 400")).await;
}

#[tokio::test]
async fn new_refusals_take_neither_the_selection_nor_the_focus() {
    let node = Node::start("limits: {api: 0/s}").await;
    node.calls("/first", "Accept: */*", 1).await;
    let mut tab = node.visit("Clients").await;
    tab.click_times("[aria-label='Recent refusals'] code", "/first", 2).await;
    let selected = tab.until("getSelection().toString() || null").await;
    node.calls("/second", "Accept: */*", 1).await;
    tab.shows("[aria-label='Recent refusals'] code", "/second").await;
    assert_eq!(tab.value("getSelection().toString()").await, selected);

    tab.press("Tab").await;
    assert_eq!(tab.value("(window.focused = document.activeElement).closest('tr') !== null").await, true);
    // Enough to push its row off the list.
    node.calls("/third", "Accept: */*", 10).await;
    tab.shows("[aria-label='Recent refusals'] code", "/third").await;
    assert_eq!(tab.value("document.activeElement === window.focused").await, true);
    node.assert_clean(tab, None).await;
}
