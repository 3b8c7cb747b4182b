//! The dashboard in a real browser, and the calls that feed it.

mod accounts;
mod cache;
mod calls;
mod chromium;
mod clients;
mod session;
mod traffic;

use serde_json::Value;

use self::chromium::Tab;
use crate::support::{Message, Tidegate, Upstream, curl};

const TOKEN: &str = "open+sesame";
/// If this ever became an element, it would show in the page and in the requests.
const MARKUP: &str = "<img/src=//127.0.0.1:1/x><b>bold</b>";

struct Node {
    gateway: Tidegate,
    admin: String,
    _upstream: Upstream,
}

impl Node {
    async fn start(policy: &str) -> Self {
        Self::start_on("127.0.0.1:0", policy).await
    }

    async fn start_on(address: &str, policy: &str) -> Self {
        let upstream = Upstream::start().await;
        let policy = format!("admin: {{listen: {address}, token: {TOKEN}}}\n{policy}");
        let gateway = Tidegate::before(&upstream.url, &policy).await;
        let admin = format!("http://{}", gateway.listener("admin", 0).await);
        Self { gateway, admin, _upstream: upstream }
    }

    async fn send(&self, method: &str, target: &str, body: &str) -> Message {
        let (token, url) = (format!("Authorization: Bearer {TOKEN}"), format!("{}{target}", self.admin));
        curl(&["-X", method, "-H", &token, "--data-binary", body, &url]).await
    }

    async fn get(&self, target: &str) -> Value {
        serde_json::from_slice(&self.send("GET", target, "").await.body).unwrap()
    }

    /// The statuses of so many requests through the gateway.
    async fn calls(&self, path: &str, header: &str, count: usize) -> Vec<u16> {
        let (mut wire, mut statuses) = (self.gateway.connect().await, Vec::new());
        for _ in 0..count {
            let request = format!("GET {path} HTTP/1.1\r\nHost: api.test\r\n{header}\r\n\r\n");
            statuses.push(wire.exchange(request).await.status());
        }
        statuses
    }

    /// A tab that has signed in by link, and gone to a view.
    async fn visit(&self, view: &str) -> Tab {
        let mut tab = Tab::open(&format!("{}/#token={TOKEN}", self.admin)).await;
        tab.shows("main > header", "Live").await;
        tab.click("nav a", view).await;
        tab.shows("h1", view).await;
        tab
    }

    /// The page made no markup from data, called nobody else, and complained of nothing but `expected`.
    async fn assert_clean(&self, mut tab: Tab, expected: Option<&str>) {
        assert_eq!(tab.value("document.querySelectorAll('img').length").await, 0);
        tab.complaints.retain(|complaint| !expected.is_some_and(|expected| complaint.contains(expected)));
        assert!(tab.complaints.is_empty(), "{:#?}", tab.complaints);
        assert!(tab.requests.iter().any(|(_, url)| url.contains("/v1/live")));
        for (_, url) in &tab.requests {
            // The browser draws a date field's icon from a `data:` URL.
            assert!(url.starts_with(&format!("{}/", self.admin)) || url.starts_with("data:"), "{url}");
            assert!(!url.contains("sesame"), "{url}");
        }
    }
}
