//! Accounts, keys, usage and credits.

use serde_json::{Value, json};

use super::{MARKUP, Node, Tab};

const POLICY: &str = "plans: {free: {}, pro: {}}\nquotas: {calls: {included: 2/year}}";

async fn take_key(tab: &mut Tab) -> String {
    let key = tab.until("document.querySelector('.secret').textContent").await;
    let key = key.as_str().unwrap();
    tab.click("dialog button", "Done").await;
    tab.lacks("body", key).await;
    format!("X-API-Key: {key}")
}

#[tokio::test]
async fn an_account_is_made_given_keys_and_credited_once() {
    let node = Node::start(POLICY).await;
    let mut tab = node.visit("Accounts").await;
    tab.shows(".empty", "No accounts yet").await;
    tab.click("button", "New account").await;
    tab.fill("dialog [name=account]", "a/b?c#d").await;
    tab.fill("dialog [name=name]", MARKUP).await;
    tab.press("Enter").await;
    tab.shows("h1", "a/b?c#d").await;
    tab.shows("[aria-label=Account] dd", MARKUP).await;

    tab.click("button", "New key").await;
    tab.click_times("dialog button", "Create", 2).await;
    let first = take_key(&mut tab).await;
    assert_eq!(node.calls("/", &first, 3).await, [200, 200, 429]);
    tab.shows("[aria-label=Quotas]", "2 of 2 included").await;

    tab.click("button", "Add credits").await;
    tab.fill("dialog [name=amount]", "500").await;
    tab.click_times("dialog button", "Add", 2).await;
    tab.shows("[aria-label='Credits added'] td", "500").await;
    let balances = node.get("/v1/accounts/a%2Fb%3Fc%23d/credits").await;
    assert_eq!(balances["balances"], json!([{"quota": "calls", "balance": 500}]));
    assert_eq!(tab.requests.iter().filter(|(method, _)| method == "POST").count(), 2);

    tab.click("td button", "Revoke").await;
    tab.press("Escape").await;
    tab.click("td button", "Rotate").await;
    tab.until("document.activeElement.name === 'overlap'").await;
    tab.type_text("Not").await;
    tab.click("dialog button", "Rotate").await;
    let second = take_key(&mut tab).await;
    assert_eq!([node.calls("/", &first, 1).await, node.calls("/", &second, 1).await], [[401], [200]]);
    tab.shows("[aria-label=Usage] [data-title=Included]", "2").await;
    tab.click("button", "All periods").await;
    tab.shows("[aria-label=Usage]", "In every period").await;
    tab.shows("[aria-label=Usage] [data-title='From credits']", "1").await;

    tab.click("td button", "Revoke").await;
    tab.click("dialog button", "Revoke").await;
    tab.lacks("td .badge", "active").await;
    assert_eq!(node.calls("/", &second, 1).await, [401]);

    tab.click("nav a", "Accounts").await;
    tab.shows("td", MARKUP).await;
    tab.click("button", "New account").await;
    tab.fill("dialog [name=account]", "a/b?c#d").await;
    tab.press("Enter").await;
    tab.shows("dialog [role=alert]", "exists already").await;
    tab.value("history.back()").await;
    tab.shows("h1", "a/b?c#d").await;
    tab.lacks("dialog", "").await;
    node.assert_clean(tab, None).await;
}

#[tokio::test]
async fn accounts_are_fetched_a_page_at_a_time_and_searched() {
    let node = Node::start(POLICY).await;
    let accounts: Value = (100..160).map(|number| json!({"id": format!("shop-{number}")})).collect();
    let import = json!({"accounts": accounts, "keys": []}).to_string();
    assert_eq!(node.send("POST", "/v1/keys/import", &import).await.status(), 200);

    let mut tab = node.visit("Accounts").await;
    tab.shows("header", "60 accounts").await;
    for (turn, first) in [("Next", "shop-125"), ("Next", "shop-150"), ("Previous", "shop-125")] {
        tab.click(".pager button", turn).await;
        tab.shows("tr:first-child a", first).await;
    }
    tab.fill("[name=prefix]", "shop-11").await;
    tab.shows("tr:first-child a", "shop-110").await;
    tab.shows("tr:last-child a", "shop-119").await;
    assert!(tab.requests.iter().all(|(_, url)| !url.contains("/v1/accounts") || url.contains("limit=25")));
    node.assert_clean(tab, None).await;
}

#[tokio::test]
async fn an_account_is_deleted_with_its_keys() {
    let node = Node::start(POLICY).await;
    node.send("PUT", "/v1/accounts/a%2Fb", "{}").await;
    let issued = node.send("POST", "/v1/accounts/a%2Fb/keys", "{}").await;
    let issued: Value = serde_json::from_slice(&issued.body).unwrap();
    let key = format!("X-API-Key: {}", issued["key"].as_str().unwrap());

    let mut tab = node.visit("Accounts").await;
    tab.click("td a", "a/b").await;
    tab.click("[aria-label=Account] button", "Delete").await;
    tab.shows("dialog h2", "Delete a/b?").await;
    assert_eq!(node.calls("/", &key, 1).await, [200]);
    tab.click("dialog button", "Delete").await;
    tab.shows(".empty", "No accounts yet").await;
    tab.shows("#toast", "The account is deleted.").await;
    assert_eq!(node.calls("/", &key, 1).await, [401]);
    // A refresh may cross the deletion.
    node.assert_clean(tab, Some("404")).await;
}
