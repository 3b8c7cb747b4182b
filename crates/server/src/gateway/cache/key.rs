//! What makes two requests the same request.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue};
use siphasher::sip128::{Hasher128, SipHasher13};
use tidegate::parse_address;

use super::credentials::words;
use super::vary::{Vary, is_harmless};
use crate::gateway::address_headers::is_address_header;

/// 128 bits under a secret key, so that no client can find two requests that share one.
pub(super) type Digest = u128;

fn digest(write: impl FnOnce(&mut SipHasher13)) -> Digest {
    static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
        let random = RandomState::new();
        SipHasher13::new_with_keys(random.hash_one(0), random.hash_one(1))
    });
    let mut hasher = *HASHER;
    write(&mut hasher);
    hasher.finish128().as_u128()
}

pub(super) fn digest_of(value: impl Hash) -> Digest {
    digest(|hasher| value.hash(hasher))
}

pub(super) fn target(head: &Parts) -> &str {
    head.uri.path_and_query().map_or("/", http::uri::PathAndQuery::as_str)
}

/// `route` stands for the pool too. `head` is as the upstream will get it.
pub(super) fn key(route: u64, is_tls: bool, host: &[u8], head: &Parts) -> Digest {
    digest(|hasher| {
        (route, is_tls, host, target(head)).hash(hasher);
        // A sum, because the order of different headers means nothing.
        let mut steering: Digest = 0;
        for name in head.headers.keys() {
            let lines = || head.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
            let part = match role(name.as_str()) {
                Role::None => continue,
                Role::Steers => digest_of_field(name, lines()),
                Role::NamesClient => {
                    let parts = lines().flat_map(|line| line.split(|byte| matches!(byte, b',' | b';')));
                    digest_of_field(name, parts.map(<[u8]>::trim_ascii).filter(|part| !is_address(part)))
                }
            };
            steering = steering.wrapping_add(part);
        }
        hasher.write_u128(steering);
    })
}

/// Zero if there are no values.
fn digest_of_field<'a>(name: &HeaderName, values: impl Iterator<Item = &'a [u8]>) -> Digest {
    let mut values = values.peekable();
    if values.peek().is_none() {
        return 0;
    }
    digest(|hasher| {
        name.as_str().hash(hasher);
        values.for_each(|value| value.hash(hasher));
    })
}

/// Which of a URL's variants a request selects.
pub(super) fn variant(vary: &Vary, request: &HeaderMap) -> Digest {
    let unknown =
        vary.includes_unknown_headers.then(|| request.keys().filter(|name| is_unknown_header(name)));
    let lines = |name| request.get_all(name).into_iter().map(HeaderValue::as_bytes);
    let names = vary.iter().chain(unknown.into_iter().flatten());
    names.map(|name| digest_of_field(name, lines(name))).fold(0, Digest::wrapping_add)
}

/// Whether `request` has a header that separates entries under [`Vary::includes_unknown_headers`].
pub(super) fn has_unknown_header(request: &HeaderMap) -> bool {
    request.keys().any(is_unknown_header)
}

/// A header with another role is already in the key.
fn is_unknown_header(name: &HeaderName) -> bool {
    !is_harmless(name.as_str()) && matches!(role(name.as_str()), Role::None)
}

enum Role {
    None,
    /// Frameworks build links, pick a handler or allow a page by it, and seldom say so in `Vary`.
    Steers,
    /// The addresses in it differ for every client. Anything else in it steers.
    NamesClient,
}

fn role(name: &str) -> Role {
    if is_address_header(name) {
        return Role::NamesClient;
    }
    if !name.starts_with('x') {
        return if matches!(name, "origin" | "front-end-https") { Role::Steers } else { Role::None };
    }
    let mut words = words(name).skip(1);
    match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
        (b"forwarded" | b"original" | b"rewrite" | b"host" | b"http" | b"method" | b"scheme", _)
        | (b"url", b"scheme")
        | (b"script", b"name") => Role::Steers,
        _ => Role::None,
    }
}

fn is_address(part: &[u8]) -> bool {
    let Ok(part) = str::from_utf8(part) else { return false };
    let address = part.strip_prefix("for=").or(part.strip_prefix("by=")).unwrap_or(part).trim_matches('"');
    // The parser passes over a port, where any text could hide.
    address.bytes().all(|byte| byte.is_ascii_hexdigit() || b".:[]".contains(&byte))
        && parse_address(address.as_bytes()).is_some()
}
