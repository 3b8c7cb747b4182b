//! Counters' keys in a shared store: `PREFIX:1:{TAG}DIGEST`.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use siphasher::sip::SipHasher13;

/// Keys of another version are never read, and expire by themselves.
const FORMAT_VERSION: u32 = 1;

/// Enough to spread clients over a large Cluster.
pub(super) const TAGS: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Name {
    /// Decides the Cluster slot. It comes from the client's values alone, so that all the limits that
    /// count by the same values are in one slot, and are charged in one step.
    pub(crate) tag: u16,
    digest: [u8; 16],
}

/// Gives a counter the same name on every node.
pub(crate) struct Names {
    stem: String,
    digest_key: [u8; 32],
    tagger: SipHasher13,
}

impl Names {
    pub(crate) fn new(prefix: &str, secret: &str) -> Self {
        let tag_key = blake3::derive_key("tidegate 1 slot tag", secret.as_bytes());
        Self {
            stem: format!("{}:{FORMAT_VERSION}:{{", prefix.trim_end_matches(':')),
            digest_key: blake3::derive_key("tidegate 1 counter name", secret.as_bytes()),
            tagger: SipHasher13::new_with_key(&leading(&tag_key)),
        }
    }

    pub(crate) fn tag(&self, client_values: &[u8]) -> u16 {
        (self.tagger.hash(client_values) % TAGS) as u16
    }

    pub(crate) fn name(&self, tag: u16, counter_name: &[u8]) -> Name {
        Name { tag, digest: leading(blake3::keyed_hash(&self.digest_key, counter_name).as_bytes()) }
    }

    /// A key that is never stored. As a script's first key, it makes a proxy route by `tag` alone.
    pub(crate) fn format_routing_key(&self, tag: u16) -> String {
        format!("{}{tag:03x}}}route", self.stem)
    }

    /// Replaces `key` with the name as the store sees it.
    pub(crate) fn spell(&self, name: &Name, key: &mut String) {
        key.clone_from(&self.stem);
        key.extend(
            [8, 4, 0].map(|shift| char::from(b"0123456789abcdef"[usize::from(name.tag >> shift & 15)])),
        );
        key.push('}');
        URL_SAFE_NO_PAD.encode_string(name.digest, key);
    }
}

fn leading(bytes: &[u8; 32]) -> [u8; 16] {
    std::array::from_fn(|index| bytes[index])
}
