//! Whom a limit counts a request against.

use std::net::IpAddr;

use siphasher::sip::SipHasher13;

pub(crate) use super::name::CounterName;
use crate::policy::file::{IfMissing, Text};
use crate::policy::{Limit, Terms};
use crate::request::{Facts, Values, caseless};
use crate::{Attribute, Policy, Request};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Subject<'a> {
    /// By the values that `by` names.
    Named,
    /// By its address, for want of this value.
    Address(&'a Attribute),
    /// Not at all, for want of this value.
    Skipped(&'a Attribute),
    /// Refused, for want of this value.
    Denied(&'a Attribute),
}

/// Of one limit for one request, not counting its address's.
const MOST_COUNTERS: usize = 4;

const TEXT: u8 = 0;
const IPV4: u8 = 1;
const IPV6: u8 = 2;
const FALLBACK: u8 = 3;
const SLOTS: u8 = 4;
const SCOPE: u8 = 5;

/// Calls `count` with the name of each counter to charge. There are two if the request repeats a header or
/// parameter with different values: some servers read the first and some the last, and a decoy must hide neither.
#[inline]
pub(crate) fn counters_of<'a>(
    limit: &'a Limit,
    terms: &Terms,
    facts: &Facts,
    mut count: impl FnMut(&[u8]),
) -> Subject<'a> {
    let mut name = CounterName::new();
    push_text(&mut name, limit.name().as_bytes(), false);
    if limit.is_concurrent {
        // Otherwise a limit that changes from a rate would take what was used for slots that nobody releases.
        name[0] = SLOTS;
    }
    if let Some(scope) = terms.scope.as_ref().filter(|scope| !scope.is_implied_by_key) {
        push_scope(&mut name, scope.digest);
    }
    let stem = name.len();

    let (missing, if_missing) = if limit.is_by_body || limit.ignores_case {
        match count_spellings(limit, &name, facts, &mut count) {
            Ok(()) => return Subject::Named,
            Err(lack) => lack,
        }
    } else {
        match push_values(&mut name, &limit.by, facts, false) {
            Ok(has_other) => {
                count(&name);
                if has_other {
                    name.truncate(stem);
                    push_values(&mut name, &limit.by, facts, true).ok();
                    count(&name);
                }
                return Subject::Named;
            }
            Err(missing) => (missing, limit.if_missing),
        }
    };
    match (if_missing, facts.client()) {
        (IfMissing::Deny, _) => Subject::Denied(missing),
        (IfMissing::Skip, _) | (IfMissing::Address, None) => Subject::Skipped(missing),
        (IfMissing::Address, Some(address)) => {
            name.truncate(stem);
            // The fallback key lacks the values in `by`, so it implies no scope.
            if let Some(scope) = terms.scope.as_ref().filter(|scope| scope.is_implied_by_key) {
                push_scope(&mut name, scope.digest);
            }
            name.push(&[FALLBACK]);
            push_address(&mut name, facts, address);
            count(&name);
            Subject::Address(missing)
        }
    }
}

/// The slower way, for values that need folding or come from a body: each that a server might read is counted.
///
/// The error names a value that is missing, or that the body may hide, and what to do about that. A client
/// can always hide one, so it is never skipped for it: its address is counted beside whatever was found.
fn count_spellings<'a>(
    limit: &'a Limit,
    stem: &CounterName,
    facts: &Facts,
    count: &mut impl FnMut(&[u8]),
) -> Result<(), (&'a Attribute, IfMissing)> {
    let (mut all, mut hidden) = (Vec::new(), None);
    for attribute in limit.by.iter().map(|text| &text.value) {
        let field = attribute.is_of_body().then(|| facts.field(attribute));
        hidden = hidden.or(field.as_ref().is_some_and(|field| field.is_doubtful).then_some(attribute));
        let values: Values = match field {
            Some(field) => field.values.into_iter().map(|value| value.into_bytes().into()).collect(),
            None => {
                let values = facts.values(attribute);
                values.first().into_iter().chain(values.last()).cloned().collect()
            }
        };
        all.push((attribute, values));
    }
    let if_hidden = if limit.if_missing == IfMissing::Deny { IfMissing::Deny } else { IfMissing::Address };

    let mut names = vec![stem.clone()];
    for (attribute, values) in all {
        let mut endings = Vec::new();
        for value in &values {
            let mut ending = CounterName::new();
            match limit.ignores_case {
                true => push_text(
                    &mut ending,
                    String::from_iter(caseless(&String::from_utf8_lossy(value))).as_bytes(),
                    false,
                ),
                false => push_text(&mut ending, value, attribute.ignores_case()),
            }
            endings.extend((!endings.contains(&ending)).then_some(ending));
        }
        if let Some(address) = facts.client().filter(|_| *attribute == Attribute::Ip) {
            endings = vec![CounterName::new()];
            push_address(&mut endings[0], facts, address);
        }
        if endings.is_empty() {
            return Err(hidden.map_or((attribute, limit.if_missing), |hidden| (hidden, if_hidden)));
        }
        let joined = names.iter().flat_map(|name| {
            endings.iter().map(|ending| CounterName::from_slice(&[&name[..], ending].concat()))
        });
        names = joined.take(MOST_COUNTERS + 1).collect();
        hidden = hidden.or((names.len() > MOST_COUNTERS).then_some(attribute));
    }
    if hidden.is_none() || if_hidden != IfMissing::Deny {
        names.iter().take(MOST_COUNTERS).for_each(|name| count(name));
    }
    hidden.map_or(Ok(()), |hidden| Err((hidden, if_hidden)))
}

/// Whether the request has every value that the limit counts by.
pub(crate) fn has_values(limit: &Limit, facts: &Facts) -> bool {
    limit.by.iter().all(|attribute| match &attribute.value {
        Attribute::Ip => facts.client().is_some(),
        other => !facts.values(other).is_empty(),
    })
}

/// Whether the request's counter is one of its address's own.
pub(crate) fn is_by_address(limit: &Limit, facts: &Facts) -> bool {
    match has_values(limit, facts) {
        true => limit.by.iter().any(|attribute| **attribute == Attribute::Ip),
        false => limit.if_missing == IfMissing::Address,
    }
}

/// For a limit whose values are already at hand.
pub(crate) fn counter_name<'a>(limit: &'a Limit, values: impl Iterator<Item = &'a str>) -> CounterName {
    let mut name = CounterName::new();
    [limit.name()].into_iter().chain(values).for_each(|text| push_text(&mut name, text.as_bytes(), false));
    name
}

/// The part of a counter's name that is the client's.
#[cfg(feature = "redis")]
pub(crate) fn values_in<'a>(name: &'a [u8], limit: &Limit) -> &'a [u8] {
    match &name[1 + size_of::<u32>() + limit.name().len()..] {
        [SCOPE, scoped @ ..] => &scoped[size_of::<u64>()..],
        values => values,
    }
}

impl Policy {
    /// A number for the client that a limit with this `by` would count, for sending each client to one node.
    /// It is the same on every machine and in every release, and is no secret.
    ///
    /// The address stands in where a value is missing, and where it is repeated with a difference, since
    /// otherwise a decoy could pick any node. `None` if there is no address either.
    #[doc(hidden)]
    pub fn client_hash(&self, by: &[Text<Attribute>], request: &Request) -> Option<u64> {
        let mut facts = Facts::new(self, request);
        facts.find_route();
        let mut name = CounterName::new();
        if push_values(&mut name, by, &facts, false) != Ok(false) {
            name.truncate(0);
            push_address(&mut name, &facts, facts.client()?);
        }
        Some(SipHasher13::new().hash(&name))
    }
}

/// Says whether the values from the other end would be different.
#[inline]
fn push_values<'a>(
    name: &mut CounterName,
    by: &'a [Text<Attribute>],
    facts: &Facts,
    last: bool,
) -> Result<bool, &'a Attribute> {
    let mut has_other = false;
    for attribute in by.iter().map(|text| &text.value) {
        if *attribute == Attribute::Ip {
            push_address(name, facts, facts.client().ok_or(attribute)?);
            continue;
        }
        let (values, fold) = (facts.values(attribute), attribute.ignores_case());
        let (first, end) = values.first().zip(values.last()).ok_or(attribute)?;
        has_other |= values.len() > 1 && if fold { !first.eq_ignore_ascii_case(end) } else { first != end };
        push_text(name, if last { end } else { first }, fold);
    }
    Ok(has_other)
}

fn push_scope(name: &mut CounterName, digest: [u8; size_of::<u64>()]) {
    name.push(&[SCOPE]);
    name.push(&digest);
}

#[inline(always)]
fn push_text(name: &mut CounterName, text: &[u8], fold: bool) {
    let [a, b, c, d] = (text.len() as u32).to_le_bytes();
    name.push(&[TEXT, a, b, c, d]);
    name.push(text);
    if fold {
        let start = name.len() - text.len();
        name[start..].make_ascii_lowercase();
    }
}

#[inline]
fn push_address(name: &mut CounterName, facts: &Facts, address: IpAddr) {
    match facts.policy.locator.group(address).addr() {
        IpAddr::V4(v4) => {
            let [a, b, c, d] = v4.octets();
            name.push(&[IPV4, a, b, c, d]);
        }
        IpAddr::V6(v6) => {
            name.push(&[IPV6]);
            name.push(&v6.octets());
        }
    }
}
