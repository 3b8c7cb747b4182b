//! The `access_log` section.

use std::path::PathBuf;

use super::{List, Secret, Shorthand, Text, section};

section! {
    /// A line of JSON for each request.
    pub struct AccessLog {
        /// A file, `stdout` or `off`.
        pub path: Text<PathBuf>,
        /// Keep only the /24 of an IPv4 address, and the /48 of an IPv6 one.
        #[serde(default)]
        pub mask_addresses: Text<bool>,
        /// More names of query parameters, headers and attributes that hold credentials.
        #[serde(default)]
        pub mask: List<String>,
        /// The key of the digests, so that they are the same on every node. The default is a new one at each start.
        pub secret: Option<Text<Secret>>,
    }
}

impl Shorthand for AccessLog {
    type Main = PathBuf;

    fn from_main(path: Text<PathBuf>) -> Self {
        Self { path, mask_addresses: false.into(), mask: List::default(), secret: None }
    }
}
