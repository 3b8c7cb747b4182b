//! Identifies what a request asks for, so that a circuit breaker can distinguish failing requests from others.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

use http::header::HOST;
use http::request::Parts;
use http::uri::PathAndQuery;
use tidegate_core::surge::Origin;

/// What a request asks for. It converts from a `&str` or from `&Parts`.
#[derive(Clone, Copy, Debug)]
pub enum Target<'a> {
    /// A path, with or without a query, or any other name of an operation.
    Path(&'a str),
    /// The request's method, host, path and query.
    Request(&'a Parts),
}

impl<'a> From<&'a str> for Target<'a> {
    fn from(path: &'a str) -> Self {
        Self::Path(path)
    }
}

impl<'a> From<&'a String> for Target<'a> {
    fn from(path: &'a String) -> Self {
        Self::Path(path)
    }
}

impl<'a> From<&'a Parts> for Target<'a> {
    fn from(head: &'a Parts) -> Self {
        Self::Request(head)
    }
}

impl Target<'_> {
    pub(super) fn to_origin(self, client: u64) -> Origin {
        static HASH_STATE: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let mut target = HASH_STATE.build_hasher();
        let path = match self {
            Self::Path(path) => path,
            Self::Request(head) => {
                (&head.method, head.uri.host(), head.headers.get(HOST)).hash(&mut target);
                head.uri.path_and_query().map_or("", PathAndQuery::as_str)
            }
        };
        let mut template = target.clone();
        path.hash(&mut target);
        for token in path.split(['/', '?', '&', '=']) {
            (!is_identifier(token)).then_some(token).hash(&mut template);
        }
        Origin { client, target: target.finish(), template: template.finish() }
    }
}

/// Whether `token` is a decimal number, a hexadecimal id or a UUID.
fn is_identifier(token: &str) -> bool {
    const MIN_HEX_DIGITS: usize = 8;
    let is_hex = token.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
    (is_hex && token.len() >= MIN_HEX_DIGITS) || token.parse::<u32>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_ignores_only_identifiers() {
        for (first, second, is_same_template) in [
            ("/items/1/parts?page=2", "/items/98765432109/parts?page=3", true),
            ("/items/0b9e51c2-7d4a-4f0e-9c55-1f2a3b4c5d6e", "/items/5f3a9c01", true),
            ("/v1/items/1", "/v2/items/1", false),
            ("/items/1", "/items/", false),
            ("/feed/1", "/face/1", false),
            ("/search?q=a", "/search?q=b", false),
        ] {
            let [left, right] = [first, second].map(|path| Target::from(path).to_origin(0));
            assert_ne!(left.target, right.target);
            assert_eq!(left.template == right.template, is_same_template, "{first} {second}");
        }
    }
}
