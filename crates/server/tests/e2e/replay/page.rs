//! The HTML report, in a real browser.

use serde_json::json;

use super::{Desk, START};
use crate::support::browse;

#[tokio::test]
async fn markup_from_a_log_stays_text() {
    let markup = |id: &str| format!("</td><img id={id} src=x onerror=\"document.body.remove()\">");
    let line = json!({
        "time_us": START * 1_000_000, "client": "203.0.113.7", "method": "GET",
        "target": format!("/{}", markup("path")), "user_agent": markup("agent"), "account": markup("account"),
    });
    let desk =
        Desk::new("limits: {api: {rate: 1/min, by: account}}").with("<i>.log", format!("{line}\n").repeat(3));
    desk.replay("<i>.log --html report.html");

    let shown = browse(&format!("file://{}/report.html", desk.0.path().display())).await;
    for id in ["path", "agent", "account"] {
        assert!(shown.contains(&format!("&lt;/td&gt;&lt;img id={id} src=x")), "{shown}");
    }
    assert!(shown.contains(r#"<path class="refused""#), "{shown}");
    for outside in ["<img", "<i>", "<script", "<link", "url(", "Content Security Policy"] {
        assert!(!shown.contains(outside), "{outside} in {shown}");
    }
}
