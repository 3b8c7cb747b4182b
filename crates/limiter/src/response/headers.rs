//! Rate headers, in each dialect.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use http::header::Entry;
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{CONTROLS, utf8_percent_encode};
use smallvec::SmallVec;
use tidegate_core::{Micros, Rule, SECOND};

use super::problem::Help;
use crate::policy::Mistake;
use crate::policy::file::{Dialect, PolicyFile};

const X_TRIO: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];
const DRAFT_6_TRIO: [HeaderName; 3] = [
    HeaderName::from_static("ratelimit-limit"),
    HeaderName::from_static("ratelimit-remaining"),
    HeaderName::from_static("ratelimit-reset"),
];
const RATELIMIT: HeaderName = HeaderName::from_static("ratelimit");
const RATELIMIT_POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// A structured field's integer has at most 15 digits.
const LARGEST_INTEGER: u64 = 999_999_999_999_999;

/// How a policy talks to clients.
#[derive(Debug)]
pub(crate) struct Style {
    x_ratelimit: bool,
    ietf: Option<Dialect>,
    /// The names of the headers sent, for `Access-Control-Expose-Headers`.
    pub(super) exposed: Option<HeaderValue>,
    pub(super) origins: Vec<String>,
}

/// What is said of one limit in every answer, rendered once.
#[derive(Debug)]
pub(crate) struct Labels {
    /// As a JSON string.
    pub(super) quoted_name: String,
    /// As a structured field's string, which is ASCII: other characters are percent-encoded.
    encoded_name: String,
    size: u64,
    policy: HeaderValue,
    /// As drafts 6 and 7 write it, with no name.
    unnamed_policy: HeaderValue,
    pub(super) used_up_body: OnceLock<Bytes>,
    pub(crate) is_private: bool,
    pub(super) help: Option<Arc<Help>>,
    pub(super) is_quota: bool,
    pub(super) is_slots: bool,
    pub(super) purchase_url: Option<String>,
}

/// What is said of one limit in one answer.
pub(crate) struct Figures {
    pub(crate) remaining: u64,
    pub(crate) cost: u64,
    pub(crate) whole_at: Micros,
    /// For how long `remaining` is all there is: until the limit is whole, or until a refused request passes.
    pub(crate) window: Micros,
}

impl Labels {
    pub(crate) fn new(name: &str, rule: &Rule) -> Self {
        // The window is whole seconds, so 5 per 100 ms is published as 50 a second.
        let period = rule.rate().period().length();
        let times = (1..=1000).find(|times| (period * times).is_multiple_of(SECOND)).unwrap_or(1);
        let quota = rule.rate().count().saturating_mul(times).min(LARGEST_INTEGER);
        let seconds = (period * times).div_ceil(SECOND);
        let quoted_name = format!("\"{name}\"");
        let encoded_name = utf8_percent_encode(&quoted_name, CONTROLS).to_string();
        let (terms, unnamed_terms) = match rule.is_slots() {
            true => (r#";qu="concurrent-requests""#.to_owned(), String::new()),
            false => (format!(";w={seconds}"), format!(";w={seconds}")),
        };
        Self {
            is_slots: rule.is_slots(),
            size: rule.size(),
            policy: value(format!("{encoded_name};q={quota}{terms}").into()),
            unnamed_policy: value(format!("{quota}{unnamed_terms}").into()),
            used_up_body: OnceLock::new(),
            is_private: false,
            help: None,
            is_quota: false,
            purchase_url: None,
            quoted_name,
            encoded_name,
        }
    }

    pub(crate) fn publish(&mut self, is_private: bool, help: Option<Arc<Help>>) {
        (self.is_private, self.help) = (is_private, help);
    }

    /// For the same limit under another rule.
    pub(crate) fn with_rule(&self, name: &str, rule: &Rule) -> Self {
        Self { is_private: self.is_private, help: self.help.clone(), ..Self::new(name, rule) }
    }

    pub(crate) fn describe_quota(&mut self, purchase_url: Option<&str>) {
        (self.is_quota, self.purchase_url) = (true, purchase_url.map(str::to_owned));
    }
}

impl Style {
    pub(crate) fn new(file: &PolicyFile) -> Result<Self, Mistake> {
        let default = [Dialect::XRateLimit.into(), Dialect::Ietf.into()];
        let dialects = file.headers.as_deref().unwrap_or(&default);
        let mut drafts =
            dialects.iter().filter(|dialect| !matches!(***dialect, Dialect::XRateLimit | Dialect::None));
        let ietf = drafts.next().map(|draft| **draft);
        if let Some(second) = drafts.next() {
            return Mistake::at(second.place, "the IETF drafts use the same header names, so choose one");
        }
        if let Some(none) = dialects.iter().find(|dialect| ***dialect == Dialect::None && dialects.len() > 1)
        {
            return Mistake::at(none.place, "`none` stands alone");
        }
        if let Some(origin) =
            file.cors.origins.iter().find(|origin| !origin.contains("://") || origin.contains('*'))
        {
            return Mistake::at(
                origin.place,
                "an origin is exact, such as `https://app.example.com`; leave out `origins` to allow any",
            );
        }

        let x_ratelimit = dialects.iter().any(|dialect| **dialect == Dialect::XRateLimit);
        let mut names = Vec::from_iter(X_TRIO.into_iter().filter(|_| x_ratelimit));
        match ietf {
            None => {}
            Some(Dialect::Ietf6) => names.extend(DRAFT_6_TRIO.into_iter().chain([RATELIMIT_POLICY])),
            Some(_) => names.extend([RATELIMIT, RATELIMIT_POLICY]),
        }
        let exposed = names.iter().map(HeaderName::as_str).collect::<Vec<_>>().join(", ");
        Ok(Self {
            x_ratelimit,
            ietf,
            exposed: (!names.is_empty()).then(|| value(exposed.into())),
            origins: file
                .cors
                .origins
                .values()
                .map(|origin| origin.trim_end_matches('/').to_owned())
                .collect(),
        })
    }

    pub(crate) fn write(&self, labels: &Labels, figures: &Figures, headers: &mut HeaderMap) {
        // A map that is full gets no rate headers.
        if self.exposed.is_none() || headers.try_reserve(7).is_err() {
            return;
        }
        let (remaining, window) = (figures.remaining.min(LARGEST_INTEGER), figures.window.div_ceil(SECOND));
        if self.x_ratelimit {
            set_unless_tighter(headers, X_TRIO, [labels.size, remaining, figures.whole_at.div_ceil(SECOND)]);
        }
        let name = labels.encoded_name.as_str();
        match self.ietf {
            None => {}
            Some(Dialect::Ietf6) => {
                let is_ours = set_unless_tighter(headers, DRAFT_6_TRIO, [labels.size, remaining, window]);
                if is_ours {
                    headers.insert(RATELIMIT_POLICY, labels.unnamed_policy.clone());
                }
            }
            Some(Dialect::Ietf7) => {
                let parameters = [("limit=", labels.size), (", remaining=", remaining), (", reset=", window)];
                headers.insert(RATELIMIT, with_numbers("", &parameters));
                headers.insert(RATELIMIT_POLICY, labels.unnamed_policy.clone());
            }
            Some(draft) => {
                let cost = figures.cost.min(LARGEST_INTEGER);
                let parameters: &[_] = match draft {
                    Dialect::Ietf11 => &[(";r=", remaining), (";t=", window)],
                    _ if cost == 1 => &[(";a=", remaining), (";w=", window)],
                    _ => &[(";a=", remaining), (";w=", window), (";c=", cost)],
                };
                let parameters = if labels.is_slots { &parameters[..1] } else { parameters };
                add_member(headers, RATELIMIT, name, with_numbers(name, parameters));
                add_member(headers, RATELIMIT_POLICY, name, labels.policy.clone());
            }
        }
    }
}

#[inline(always)]
fn with_numbers(start: &str, parameters: &[(&str, u64)]) -> HeaderValue {
    let mut text = SmallVec::<u8, 128>::from(start.as_bytes());
    for (label, number) in parameters {
        text.extend_from_slice_copy(label.as_bytes());
        text.extend_from_slice_copy(itoa::Buffer::new().format(*number).as_bytes());
    }
    value(Bytes::copy_from_slice(&text))
}

#[inline]
pub(super) fn value(text: Bytes) -> HeaderValue {
    HeaderValue::from_maybe_shared(text).expect("names and numbers are printable ASCII")
}

/// These dialects name one limit, so an upstream's own stands if it has less left.
#[inline(always)]
fn set_unless_tighter(
    headers: &mut HeaderMap,
    names: [HeaderName; 3],
    [limit, remaining, reset]: [u64; 3],
) -> bool {
    let [limit_name, remaining_name, reset_name] = names;
    let is_tighter = |theirs: &HeaderValue| {
        theirs.to_str().is_ok_and(|text| text.trim().parse().is_ok_and(|left: u64| left < remaining))
    };
    match headers.entry(remaining_name) {
        Entry::Occupied(entry) if is_tighter(entry.get()) => return false,
        Entry::Occupied(mut entry) => drop(entry.insert(remaining.into())),
        Entry::Vacant(entry) => drop(entry.insert(remaining.into())),
    }
    headers.insert(limit_name, limit.into());
    headers.insert(reset_name, reset.into());
    true
}

/// Joins an upstream's own list. A name may stand in it only once, and an older draft's syntax would spoil it.
#[inline]
fn add_member(headers: &mut HeaderMap, field: HeaderName, quoted_name: &str, member: HeaderValue) {
    match headers.entry(field) {
        Entry::Vacant(entry) => drop(entry.insert(member)),
        Entry::Occupied(mut entry) => {
            let is_other = |theirs: &&str| {
                let name = theirs.split(';').next().unwrap_or_default();
                let is_named =
                    name.starts_with(|c: char| c == '"' || c.is_ascii_alphabetic()) && !name.contains('=');
                is_named && !name.trim_matches('"').eq_ignore_ascii_case(quoted_name.trim_matches('"'))
            };
            let members = entry
                .iter()
                .chain([&member])
                .filter_map(|line| line.to_str().ok())
                .flat_map(|line| line.split(','));
            let others = members.map(str::trim).filter(is_other);
            let list = others.chain(member.to_str()).collect::<Vec<_>>().join(", ");
            entry.insert(value(list.into()));
        }
    }
}
