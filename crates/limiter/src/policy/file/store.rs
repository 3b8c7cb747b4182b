//! The `store` and `stores` sections.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Deserializer};

use super::{List, Positive, Scalar, Secret, Shorthand, Text, section, words};

section! {
    /// Where counters are kept. With no `url`, `cluster` or `sentinel`, that is this node's memory.
    #[derive(Default)]
    #[serde(default)]
    pub struct Store {
        /// `memory`, or a Redis or Valkey server. Any node of a Cluster will do.
        #[serde(deserialize_with = "never_empty")]
        pub url: Option<Text<StoreUrl>>,
        /// Several nodes of a Cluster, so that one may be down.
        pub cluster: List<StoreUrl>,
        pub sentinel: Option<Sentinel>,
        /// An ACL user, if the URL names none.
        pub username: Option<Text<String>>,
        /// Its password, which needs no escaping here.
        pub password: Option<Text<Secret>>,
        /// The database's number, if the URL gives none.
        pub db: Option<Text<u64>>,
        pub tls: Option<StoreTls>,
        /// How long a request waits for the store. The default is 250ms.
        pub timeout: Option<Text<Duration>>,
        /// What every key starts with. The default is `tidegate`.
        pub prefix: Option<Text<String>>,
        /// Keys the digests that name counters, so that a reader of the store cannot test guesses at them.
        pub secret: Option<Text<Secret>>,
        /// How many nodes share the limits, until the store has said. The default is 1.
        pub nodes: Option<Text<Positive>>,
        /// The default for this store's limits. The default is `local`.
        pub on_store_failure: Option<Text<OnStoreFailure>>,
        /// Past this many counters in memory, the least used are dropped. The default is 4,000,000.
        pub max_counters: Option<Text<Positive>>,
    }
}

/// A template that leaves `url:` empty must not turn a shared limit into one for each node.
fn never_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Text<StoreUrl>>, D::Error> {
    Text::deserialize(deserializer).map(Some)
}

impl Shorthand for Store {
    type Main = StoreUrl;

    fn from_main(url: Text<StoreUrl>) -> Self {
        Self { url: Some(url), ..Self::default() }
    }
}

impl Store {
    /// The URLs to try first. There are none for a store in memory.
    pub fn urls(&self) -> impl Iterator<Item = &Text<StoreUrl>> {
        let sentinels = self.sentinel.iter().flat_map(|sentinel| sentinel.urls.iter());
        self.url.iter().chain(self.cluster.iter()).chain(sentinels).filter(|url| url.0.is_some())
    }
}

section! {
    /// Sentinels that know which server is the primary.
    pub struct Sentinel {
        /// The name under which they watch it.
        pub master: Text<String>,
        /// With the sentinels' own credentials, if they have any.
        pub urls: List<StoreUrl>,
    }
}

section! {
    /// PEM files for a `rediss://` store.
    pub struct StoreTls {
        /// The authority to trust in place of the system's.
        pub ca: Option<Text<PathBuf>>,
        /// A client certificate.
        pub cert: Option<Text<PathBuf>>,
        pub key: Option<Text<PathBuf>>,
    }
}

words! {
    pub enum OnStoreFailure {
        Local = "local",
        Allow = "allow",
        Deny = "deny",
    }
}

/// A server's URL, which may hold a password, or `None` for `memory`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreUrl(pub Option<Secret>);

impl Scalar for StoreUrl {
    const STAND_IN: Option<&'static str> = Some("redis://unset.invalid");
    const EXAMPLES: &'static [&'static str] =
        &["memory", "redis://127.0.0.1:6379", "rediss://cache.internal:6380"];

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            memory if memory.eq_ignore_ascii_case("memory") => Ok(Self(None)),
            url if url.contains("://") => Secret::parse(url).map(Some).map(Self),
            _ => Err("expected `memory`, or a URL such as `redis://127.0.0.1:6379`".to_owned()),
        }
    }
}
