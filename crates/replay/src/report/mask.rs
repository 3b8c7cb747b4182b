//! Showing what clients sent without showing their credentials.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use tidegate::{Policy, mask};

use crate::run::text;

pub(super) fn path(target: &[u8], policy: &Policy) -> String {
    let target = text(target);
    mask::words(&policy.without_secret_params(target.split(['?', '#']).next().unwrap_or_default()))
}

pub(super) fn words(bytes: &[u8]) -> String {
    mask::words(&text(bytes))
}

/// A verified name. A key in its place, as Basic authentication often has, is shown by a short hash.
pub(super) fn name(bytes: &[u8], is_secret: bool) -> String {
    let name = text(bytes);
    match is_secret || mask::looks_secret(&name) {
        true => format!("#{:06x}", FixedState::default().hash_one(bytes) >> 40),
        false => name.chars().take(mask::LONGEST).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_in_place_of_a_name_is_hashed() {
        assert_eq!(name(b"alice@example.com", false), "alice@example.com");
        assert!(name(b"sk_live_abc", false).starts_with('#'));
    }
}
