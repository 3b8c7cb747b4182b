//! Signing in and out, and a node that goes away.

use super::{Node, TOKEN, Tab};
use crate::support::ReservedPort;

#[tokio::test]
async fn the_token_is_asked_for_and_kept_for_the_tab_only() {
    let node = Node::start("region: eu-north").await;
    let mut tab = Tab::open(&node.admin).await;
    tab.fill("[name=token]", "wrong").await;
    tab.press("Enter").await;
    tab.shows("[role=alert]", "does not accept that token").await;
    tab.type_text(TOKEN).await;
    tab.press("Enter").await;
    tab.shows(".node", "eu-north").await;

    for (view, advice) in [
        ("Limits", "This policy has no limits"),
        ("Clients", "Nobody has been refused"),
        ("System", "No route is cached"),
        ("Accounts", "This node keeps no accounts"),
        ("Overview", "No requests yet"),
    ] {
        tab.click("nav a", view).await;
        tab.shows(".empty", advice).await;
    }
    tab.value("window.isOld = true; location.reload()").await;
    tab.until("!window.isOld").await;
    tab.shows(".node", "eu-north").await;
    assert_eq!(tab.value("localStorage.length + document.cookie.length").await, 0);

    tab.click("button", "Sign out").await;
    tab.shows("h1", "Sign in").await;
    assert_eq!(tab.value("sessionStorage.length").await, 0);
    node.assert_clean(tab, Some("status of 401")).await;
}

#[tokio::test]
async fn a_link_signs_in_and_the_page_follows_a_restart() {
    let port = ReservedPort::new();
    let address = port.address.to_string();
    let mut node = Node::start_on(&address, "limits: {before: 100/min}").await;
    node.calls("/", "Accept: */*", 3).await;
    let mut tab = Tab::open(&format!("{}/#token={TOKEN}", node.admin)).await;
    tab.shows("[data-outcome=allowed]", "3 in all").await;
    assert_eq!(tab.value("location.href").await, format!("{}/", node.admin));
    tab.shows(".node", &address).await;

    node.gateway.signal("TERM").await;
    node.gateway.exit_code().await;
    tab.shows("[role=alert]", "This node is not answering").await;
    tab.shows("td", "before").await;

    let node = Node::start_on(&address, "limits: {after: 100/min}").await;
    tab.shows("td", "after").await;
    tab.shows("[data-outcome=allowed]", "0 in all").await;
    tab.lacks("[role=alert]", "").await;
    node.assert_clean(tab, Some("net::ERR_")).await;
}
