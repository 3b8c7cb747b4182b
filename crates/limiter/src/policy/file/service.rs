//! The section that only the decision service acts on.

use std::net::SocketAddr;
use std::path::PathBuf;

use ipnet::IpNet;

use super::{List, Secret, Text, section};

section! {
    /// The decision service: the check API, forward auth and Envoy's rate limit protocol, on one port.
    #[derive(Default)]
    #[serde(default)]
    pub struct Service {
        /// The default is 127.0.0.1:8081. Beyond loopback it needs `token`, `tls.client_ca` or `allow`.
        pub listen: Option<Text<SocketAddr>>,
        /// What callers must send, as `Authorization: Bearer TOKEN` or `X-Tidegate-Token: TOKEN`.
        pub token: Option<Text<Secret>>,
        pub tls: Option<ServiceTls>,
        /// If given, callers from any other network are refused with 403.
        pub allow: List<IpNet>,
        /// Configuration files of envoyproxy/ratelimit, or folders of them.
        pub envoy_configs: List<PathBuf>,
    }
}

section! {
    /// PEM files, read again when they change.
    pub struct ServiceTls {
        /// The certificate, followed by its chain.
        pub cert: Text<PathBuf>,
        pub key: Text<PathBuf>,
        /// Callers must present a certificate from one of these authorities.
        pub client_ca: Option<Text<PathBuf>>,
    }
}
