//! What a client is called, and the values that find its counters.

use std::net::IpAddr;

use super::snippet::Snippet;
use super::view::ClientName;
use crate::{Attribute, Decision, Request, mask};

/// In the order in which they name a client.
pub(super) const VERIFIED: [Attribute; 4] =
    [Attribute::Account, Attribute::User, Attribute::ApiKey, Attribute::App];

/// The first are [`VERIFIED`]. A caller's other attributes never name a client, since they may be credentials.
const KINDS: [&str; 13] = [
    "account",
    "user",
    "api_key",
    "app",
    "plan",
    "attr:account",
    "attr:account_id",
    "attr:tenant",
    "attr:tenant_id",
    "attr:org",
    "attr:customer",
    "attr:user",
    "attr:user_id",
];
const PLAN: usize = 4;
/// No text has this byte.
const END: u8 = 0xff;

pub(super) struct Who<'a> {
    /// The position of its kind, and its value.
    name: Option<(usize, &'a str)>,
    verified: [Option<&'a str>; 4],
    counted: u8,
    request: &'a Request<'a>,
    decision: &'a Decision,
}

/// A [`Who`] that outlives its request.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Name {
    /// Each is a kind's position, a value and [`END`]. The first is what the client is called.
    values: Snippet<156>,
    /// Only where it is the name, or where no limit counts by the values.
    address: Option<IpAddr>,
}

impl<'a> Who<'a> {
    #[inline]
    pub(super) fn of(request: &'a Request<'a>, decision: &'a Decision) -> Self {
        let counted = decision.limiter.0.counted_by.0;
        let mut who = Self { name: None, verified: [None; 4], counted, request, decision };
        if let Some(it) = request.identity {
            who.verified = [&it.account, &it.user, &it.api_key, &it.app].map(Option::as_deref);
            who.name = who.counted_values().next().or_else(|| who.values().next());
        }
        if who.name.is_none() && decision.client().is_none() {
            who.name = request.attributes.iter().find_map(|(key, value)| {
                Some((KINDS.iter().position(|kind| kind.strip_prefix("attr:") == Some(key))?, *value))
            });
        }
        who
    }

    fn values(&self) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        let present = self.verified.into_iter().enumerate().filter_map(|(kind, value)| Some((kind, value?)));
        present.filter(|(_, value)| !value.is_empty())
    }

    fn counted_values(&self) -> impl Iterator<Item = (usize, &'a str)> + use<'a> {
        let counted = self.counted;
        self.values().filter(move |(kind, _)| counted >> kind & 1 == 1)
    }

    fn network(&self) -> Option<IpAddr> {
        self.decision.client().map(|address| self.decision.policy().locator.group(address).addr())
    }

    /// What tells it from other clients.
    #[inline]
    pub(super) fn key(&self) -> (usize, &str, Option<IpAddr>) {
        self.name.map_or_else(|| (0, "", self.network()), |(kind, value)| (kind, value, None))
    }

    pub(super) fn write_to(&self, name: &mut Name) {
        name.values.clear();
        name.address = self.counted_values().next().is_none().then(|| self.network()).flatten();
        let Some(own) = self.name else { return };
        let plan = self.request.identity.and_then(|identity| identity.plan.as_deref());
        let others = self.counted_values().skip(1);
        for (kind, value) in [own].into_iter().chain(plan.map(|plan| (PLAN, plan))).chain(others) {
            [&[kind as u8], value.as_bytes(), &[END]].into_iter().for_each(|part| name.values.push(part));
        }
    }
}

impl Name {
    pub(super) fn view(&self) -> ClientName {
        let mut pairs = Vec::new();
        for packed in self.values.bytes().split_inclusive(|byte| *byte == END) {
            let (kind, value) = (usize::from(packed[0]), &packed[1..]);
            let text = String::from_utf8_lossy(value.strip_suffix(&[END]).unwrap_or(value)).into_owned();
            pairs.push(match () {
                () if kind > PLAN && mask::looks_secret(&text) => (KINDS[kind], "***".to_owned(), false),
                () if self.values.is_cut() && !value.ends_with(&[END]) => (KINDS[kind], text + "…", false),
                () => (KINDS[kind], text, true),
            });
        }
        pairs.extend(self.address.map(|address| ("ip", address.to_string(), true)));
        let (kind, name, is_usable) = pairs.first().cloned().unwrap_or(("unknown", String::new(), false));
        let usable = pairs.into_iter().filter(|(.., is_whole)| is_usable && *is_whole);
        ClientName { kind, name, lookup: usable.map(|(kind, value, _)| (kind, value)).collect() }
    }
}
