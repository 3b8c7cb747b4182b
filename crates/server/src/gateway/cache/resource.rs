//! What a write changes: a path on a host, however either is spelt, and with any scheme, port or query.

use super::key::{Digest, digest_of};

/// In lower case, with no port or final dot.
pub(super) fn host_name(authority: &[u8]) -> String {
    String::from_utf8_lossy(tidegate::host_name(authority)).to_ascii_lowercase()
}

/// The resource that a response is filed under.
pub(super) fn resource(host: &str, path: &str) -> Digest {
    digest_of((host, Readings::of(path).0[0]))
}

/// Every way in which some server might read a path, in any letter case.
#[derive(Debug)]
pub(super) struct Readings(Vec<Digest>);

impl Readings {
    pub(super) fn of(path: &str) -> Self {
        Self(tidegate::path_readings(path).iter().map(|path| digest_of(path.to_ascii_lowercase())).collect())
    }

    pub(super) fn on(&self, host: &str) -> impl Iterator<Item = Digest> {
        self.0.iter().map(move |path| digest_of((host, path)))
    }
}
