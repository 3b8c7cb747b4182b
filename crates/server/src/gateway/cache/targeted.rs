//! Cache directives that an upstream addresses to gateways only: `CDN-Cache-Control` (RFC 9213) and
//! `Surrogate-Control`.

use std::borrow::Cow;

use http::header::{CACHE_CONTROL, EXPIRES, PRAGMA};
use http::{HeaderMap, HeaderName, HeaderValue};
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use super::fields::members;

pub(super) const CDN_CACHE_CONTROL: HeaderName = HeaderName::from_static("cdn-cache-control");
pub(super) const SURROGATE_CONTROL: HeaderName = HeaderName::from_static("surrogate-control");

const RESTRICTIONS: [&str; 3] = ["private", "no-store", "no-cache"];
const LIFETIMES: [&str; 2] = ["max-age", "s-maxage"];

/// Returns `response` with the directives that apply to this cache in `Cache-Control`.
///
/// A valid, non-empty `CDN-Cache-Control` replaces `Cache-Control` and `Expires`. A cache may always decline to
/// store, so a restriction is also obeyed in an invalid field, in `Surrogate-Control`, and in a `Cache-Control`
/// whose replacement states no lifetime.
pub(super) fn apply_targeted_directives(response: &HeaderMap) -> Cow<'_, HeaderMap> {
    if !response.contains_key(CDN_CACHE_CONTROL) && !response.contains_key(SURROGATE_CONTROL) {
        return Cow::Borrowed(response);
    }
    let mut effective = response.clone();
    let mut directives = Vec::from_iter(find_restrictions(response, SURROGATE_CONTROL));
    match parse_dictionary(response) {
        Some(dictionary) => {
            let targeted =
                dictionary.iter().filter_map(|(name, value)| format_directive(name.as_str(), value));
            directives.extend(targeted);
            let is_lifetime =
                |text: &String| text.split_once('=').is_some_and(|(name, _)| LIFETIMES.contains(&name));
            if !directives.iter().any(is_lifetime) {
                directives.extend(find_restrictions(response, CACHE_CONTROL));
            }
            for name in [CACHE_CONTROL, EXPIRES, PRAGMA] {
                effective.remove(name);
            }
        }
        None => directives.extend(find_restrictions(response, CDN_CACHE_CONTROL)),
    }
    if !directives.is_empty() {
        let value = HeaderValue::try_from(directives.join(", ")).expect("directives are printable ASCII");
        effective.append(CACHE_CONTROL, value);
    }
    Cow::Owned(effective)
}

/// `None` if `CDN-Cache-Control` is absent, empty or not a structured dictionary.
fn parse_dictionary(response: &HeaderMap) -> Option<Dictionary> {
    let lines = Vec::from_iter(response.get_all(CDN_CACHE_CONTROL).iter().map(HeaderValue::as_bytes));
    Parser::new(&lines.join(&b',')).parse::<Dictionary>().ok().filter(|dictionary| !dictionary.is_empty())
}

/// A dictionary member in `Cache-Control` syntax. `None` if it is false, or its value has the wrong type.
fn format_directive(name: &str, value: &ListEntry) -> Option<String> {
    let item = if let ListEntry::Item(item) = value { Some(&item.bare_item) } else { None };
    match item {
        Some(BareItem::Boolean(false)) => None,
        Some(BareItem::Boolean(true)) => (!LIFETIMES.contains(&name)).then(|| name.to_owned()),
        _ if RESTRICTIONS.contains(&name) => Some("no-store".to_owned()),
        Some(BareItem::Integer(seconds)) => Some(format!("{name}={}", i64::from(*seconds).max(0))),
        _ => None,
    }
}

/// The restrictions in the header `name`, in any letter case. One with an argument becomes `no-store`.
fn find_restrictions(response: &HeaderMap, name: HeaderName) -> impl Iterator<Item = String> {
    let words = members(response, name).flat_map(|member| member.split(|byte| matches!(byte, b';' | b' ')));
    words.filter_map(|word| {
        let name = word.split(|byte| *byte == b'=').next()?;
        let restriction =
            RESTRICTIONS.into_iter().find(|known| name.eq_ignore_ascii_case(known.as_bytes()))?;
        Some(if name.len() == word.len() { restriction } else { "no-store" }.to_owned())
    })
}
