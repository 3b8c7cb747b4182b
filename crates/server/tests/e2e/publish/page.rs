//! `tidegate docs`, and the gateway's copy of the page.

use serde_json::json;

use super::{POLICY, call, gateway, json};
use crate::support::{BINARY, Tidegate, Upstream, browse, run};

pub(super) async fn docs(policy: &str, file_name: &str) -> String {
    let folder = tempfile::TempDir::new().unwrap();
    let [config, page] =
        ["policy.yaml", file_name].map(|name| folder.path().join(name).display().to_string());
    std::fs::write(&config, policy).unwrap();
    let output = run(BINARY, &["docs", "-c", &config, "-o", &page]).await;
    assert!(output.status.success(), "{output:?}");
    std::fs::read_to_string(page).unwrap()
}

#[tokio::test]
async fn each_plan_has_its_own_terms_and_nothing_private_shows() {
    let secrets = "admin: {token: '${NOT_SET}'}\nstore: '${NOT_SET}'\ndatabase: '${NOT_SET}'";
    let policy = format!("{POLICY}{secrets}\nupstream: http://hidden.invalid\nheaders: ietf-6");
    let (markdown, html) = (docs(&policy, "page.md").await, docs(&policy, "page.html").await);
    let plans: Vec<_> = markdown.split("### ").collect();
    assert!(plans[1].contains("| 2 per hour |") && plans[1].contains("Europe/Berlin"), "{markdown}");
    assert!(plans[2].contains("| 500 per hour |") && plans[2].contains("0.002 USD"), "{markdown}");
    assert!(plans[4].contains("| 3 per hour |") && !plans[4].contains("`calls`"), "{markdown}");
    for text in [&*markdown, html.split_once("</style>").unwrap().1] {
        assert!(text.contains("RateLimit-Reset"));
        for word in ["hidden", "7,77", "10.77", "unset", "X-RateLimit"] {
            assert!(!text.contains(word), "{word} is in {text}");
        }
    }
}

#[tokio::test]
async fn a_private_plan_and_its_price_are_left_out() {
    let policy = "plans: {free: , bespoke: {private: true}}
routes: [{path: /a, plans: [free, bespoke]}, {path: /b, plans: bespoke}]
quotas: {calls: {included: 5/day, overrides: [{when: {plan: bespoke}, then: bill, price: '0.037'}]}}";
    for (policy, is_shown) in [(policy.to_owned(), false), (policy.replace("true", "false"), true)] {
        let page = docs(&policy, "page.md").await;
        assert_eq!(["free", "bespoke", "0.037"].map(|word| page.contains(word)), [true, is_shown, is_shown]);
    }
}

#[tokio::test]
async fn markup_stays_text() {
    let policy = "consumers: {docs: /limits, title: '</title><b>x', introduction: '1. [a](b) <i>'}\n\
        routes: [{path: '/x<b>y`|'}]";
    let markdown = docs(policy, "page.md").await;
    for escaped in [r"# \</title\>\<b\>x", r"1\. \[a\](b) \<i\>", r"`` /x<b>y`\| ``"] {
        assert!(markdown.contains(escaped), "{markdown}");
    }
    let upstream = Upstream::start().await;
    let shown = browse(&Tidegate::before(&upstream.url, policy).await.url("/limits")).await;
    assert!(shown.contains("<h1>&lt;/title&gt;&lt;b&gt;x</h1>"), "{shown}");
    assert!(!shown.contains("<b>") && !shown.contains("<i>"), "{shown}");
}

#[tokio::test]
async fn refusals_link_to_the_page_and_name_no_private_limit() {
    let (gateway, _upstream) = gateway("").await;
    let allowed = call(&gateway, "pro", "/scrape").await;
    let private = call(&gateway, "pro", "/scrape").await;
    assert_eq!((allowed.status(), private.status()), (200, 429));
    assert!(!format!("{:?}{:?}", allowed.headers, private.headers).contains("hidden"));
    assert_eq!(allowed.header("ratelimit-policy"), Some(r#""calls";q=500;w=3600"#));
    assert_eq!(json(&private)["violated-policies"], json!([]));
    assert!(private.header("retry-after").is_some() && private.header("x-ratelimit-limit").is_none());
    for refusal in [private, call(&gateway, "free", "/search").await, call(&gateway, "", "/search").await] {
        assert_eq!(refusal.header("link"), Some(r#"<https://api.example.com/limits>; rel="help""#));
        assert_eq!(json(&refusal)["documentation_url"], "https://api.example.com/limits");
    }
    assert!(gateway.get("/limits").await.text().contains("<h1>Weather API limits</h1>"));
}
