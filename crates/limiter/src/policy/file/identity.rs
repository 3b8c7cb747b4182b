//! The `identity` section.

use std::path::PathBuf;

use http::HeaderName;
use ipnet::IpNet;

use super::{ApiKey, Introspection, Jwt, List, Text, bare_is_on, may_be_empty, section};

section! {
    /// How to tell who is calling.
    #[derive(Default)]
    #[serde(default)]
    pub struct Identification {
        #[serde(deserialize_with = "bare_is_on")]
        pub api_key: Option<ApiKey>,
        pub jwt: Option<Jwt>,
        pub introspection: Option<Introspection>,
        /// Peers whose forwarding headers are believed. The default is none.
        #[serde(deserialize_with = "may_be_empty")]
        pub trusted_proxies: List<IpNet>,
        /// Where they put the client's address. The default is X-Forwarded-For.
        pub address_header: Option<Text<HeaderName>>,
        /// IPv4 clients that share this many leading bits share a counter. The default is 32.
        pub ipv4_prefix: Option<Text<u64>>,
        /// The same for IPv6. The default is 64.
        pub ipv6_prefix: Option<Text<u64>>,
        /// A MaxMind-format database, for `country` and `client_region` (the continent's code).
        pub geoip: Option<Text<PathBuf>>,
        /// A trusted proxy's header that gives `country`.
        pub country_header: Option<Text<HeaderName>>,
        /// A trusted proxy's header that gives `client_region`.
        pub client_region_header: Option<Text<HeaderName>>,
    }
}
