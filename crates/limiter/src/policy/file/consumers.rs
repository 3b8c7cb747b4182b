//! The `consumers` section.

use super::{Text, section};

section! {
    /// What the gateway tells the API's consumers about their limits.
    #[derive(Default)]
    pub struct Consumers {
        /// The path at which the gateway serves the page of limits, or the URL where you host it. Refusals link to it.
        pub docs: Option<Text<String>>,
        /// The path at which a caller reads its own usage, or `off`.
        /// The default is `/.well-known/tidegate/usage` if the policy verifies credentials.
        pub usage: Option<Text<String>>,
        /// The page's title.
        pub title: Option<Text<String>>,
        /// Plain text for the top of the page. An empty line starts a paragraph.
        pub introduction: Option<Text<String>>,
        /// What prices are in, such as `USD`.
        pub currency: Option<Text<String>>,
        /// Where consumers reach the gateway, such as `https://api.example.com`.
        pub base_url: Option<Text<String>>,
    }
}

impl Consumers {
    /// With no final slash. Empty if it is not known.
    pub fn base(&self) -> &str {
        self.base_url.as_ref().map_or("", |url| url.trim_end_matches('/'))
    }

    /// What refusals link to.
    pub fn docs_url(&self) -> Option<String> {
        let docs = self.docs.as_deref()?;
        Some(if docs.starts_with('/') { format!("{}{docs}", self.base()) } else { docs.clone() })
    }
}
