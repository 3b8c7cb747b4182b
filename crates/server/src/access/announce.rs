//! The headers that tell an upstream who is calling.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tidegate::{Identity, Policy};

/// A client's own headers that start so never reach the upstream.
pub(crate) const HEADER_PREFIX: &str = "x-tidegate-";

static NAMES: [HeaderName; 6] = [
    HeaderName::from_static("x-tidegate-account"),
    HeaderName::from_static("x-tidegate-plan"),
    HeaderName::from_static("x-tidegate-key"),
    HeaderName::from_static("x-tidegate-user"),
    HeaderName::from_static("x-tidegate-app"),
    HeaderName::from_static("x-tidegate-scopes"),
];

/// Spaces too, since HTTP would trim ` admin` to `admin`.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%').add(b' ');

pub(crate) fn announce(policy: &Policy, identity: &Identity, headers: &mut HeaderMap) {
    let escaped = |text| Cow::from(utf8_percent_encode(text, ESCAPED));
    let scopes = policy.scopes(identity).map(escaped).reduce(|all, next| format!("{all} {next}").into());
    let Identity { account, plan, api_key, user, app, .. } = identity;
    let values = [account, plan, api_key, user, app].map(|value| value.as_deref().map(escaped));
    for (name, value) in NAMES.iter().zip(values.into_iter().chain([scopes])) {
        if let Some(Ok(value)) = value.map(|value| HeaderValue::from_str(&value)) {
            // A map that is full announces less, which grants nothing.
            headers.try_insert(name, value).ok();
        }
    }
}

/// For a proxy that copies these to its request: one that is absent here would leave the client's own in place.
pub(crate) fn blank_the_rest(headers: &mut HeaderMap) {
    for name in &NAMES {
        headers.entry(name).or_insert(const { HeaderValue::from_static("") });
    }
}
