//! Telling whether a request says who its caller is.

use std::collections::BTreeSet;

use http::request::Parts;
use tidegate::{Attribute, Policy};

/// The headers and query parameters that the policy tells clients apart by. Any cookie is a credential already.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Credentials {
    headers: BTreeSet<String>,
    parameters: BTreeSet<String>,
}

impl Credentials {
    pub(super) fn of(policy: &Policy) -> Self {
        let mut found = Self::default();
        let counted = policy.limits().iter().flat_map(|limit| limit.by().iter().map(|by| &by.value));
        for attribute in counted.chain(policy.file().balancing_attributes().map(|(attribute, _)| attribute)) {
            match attribute {
                Attribute::Header(name) => found.add_header(name.as_str()),
                Attribute::Query(name) => drop(found.parameters.insert(name.clone())),
                _ => {}
            }
        }
        policy.credential_headers().for_each(|name| found.add_header(name.as_str()));
        let key = policy.file().identity.api_key.as_ref();
        found.parameters.extend(key.and_then(|key| key.query.as_deref().cloned()));
        found
    }

    fn add_header(&mut self, name: &str) {
        if name != "host" && !is_telling(name) {
            self.headers.insert(name.to_owned());
        }
    }

    pub(super) fn are_in(&self, head: &Parts) -> bool {
        let is_credential =
            |name: &str| is_telling(name) || self.headers.iter().any(|known| words(known).eq(words(name)));
        let mut query = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        head.headers.keys().any(|name| is_credential(name.as_str()))
            || (!self.parameters.is_empty() && query.any(|(name, _)| self.parameters.contains(&*name)))
    }
}

/// Many servers read `_` in a header's name as `-`.
pub(super) fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    name.as_bytes().split(|byte| matches!(byte, b'-' | b'_'))
}

/// The upstream may accept credentials that the policy knows nothing of, such as `X-AccessToken` or `Remote-User`.
fn is_telling(name: &str) -> bool {
    const STEMS: [&str; 12] = [
        "auth",
        "cert",
        "cookie",
        "credential",
        "email",
        "jwt",
        "key",
        "passw",
        "secret",
        "session",
        "signature",
        "token",
    ];
    // Browsers send these for everyone.
    let may_name_user = !name.starts_with("sec-") && !name.ends_with("agent");
    words(name).any(|word| {
        let has = |stem: &str| word.starts_with(stem.as_bytes()) || word.ends_with(stem.as_bytes());
        STEMS.into_iter().any(has) || (may_name_user && has("user"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_credential_is_told_however_its_name_is_run_together() {
        let telling =
            "authtoken x-accesstoken x-sessionid x-credential x-client-cert remote-user x_userid apikey";
        let ordinary =
            "user-agent sec-fetch-user accept-encoding keep-alive if-none-match x-request-id traceparent";
        assert_eq!(telling.split(' ').find(|name| !is_telling(name)), None);
        assert_eq!(ordinary.split(' ').find(|name| is_telling(name)), None);
    }
}
