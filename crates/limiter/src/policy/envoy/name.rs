//! A limit's name, made from where it stands in its file: `shop/plan:free/user`.
//!
//! Counters belong to the name, so it is the same on every node and whatever else is in the file.

use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use crate::policy::file::{Name, Scalar};

const LONGEST: usize = 100;

/// A value as it may be shown in headers, metrics and reports.
pub(super) fn shown<'a>(key: &str, value: &'a str) -> &'a str {
    // Envoy itself names a route's constant `generic_key`.
    if !value.is_empty() && key != "generic_key" && names_secret(key) { "(hidden)" } else { value }
}

/// Not `mask`'s longer list, which may grow: a word added here would rename limits, and so lose their counters.
fn names_secret(name: &str) -> bool {
    const TELLING: [&str; 8] = ["token", "secret", "passw", "key", "auth", "cookie", "session", "credential"];
    let name = name.to_ascii_lowercase();
    TELLING.iter().any(|word| name.contains(word))
}

/// Where something had to be left out, a digest of the whole path keeps the name apart from others.
pub(super) fn limit_name(domain: &str, path: &[(&str, &str)]) -> Result<Name, String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.+".contains(c);
    let (mut name, mut is_whole, mut digest) = (String::new(), true, SipHasher13::new());
    let steps = path.iter().flat_map(|(key, value)| [("/", *key, *key), (":", *value, shown(key, value))]);
    for (separator, text, shown) in [("", domain, domain)].into_iter().chain(steps) {
        digest.write(&(text.len() as u64).to_le_bytes());
        digest.write(text.as_bytes());
        is_whole &= shown.chars().all(is_plain);
        if !text.is_empty() {
            name += separator;
            name.extend(shown.chars().filter(|c| is_plain(*c) || *c == '/'));
        }
    }
    if !is_whole || name.len() > LONGEST {
        let digest = format!("@{:016x}", digest.finish());
        name.truncate(LONGEST - digest.len());
        name += &digest;
    }
    Name::parse(&name)
}
