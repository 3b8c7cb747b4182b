//! The separate counter of an override that selects requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use siphasher::sip::SipHasher13;

use super::condition::{Condition, Matching, Test};
use super::file::{Override, Text};
use super::{Limit, Terms, Tier};
use crate::Attribute;
use crate::request::Facts;

/// With a quota's name of up to 100 bytes, this fits the ledger's 256.
const MAX_LABEL_BYTES: usize = 120;
/// Headers and attributes that do a path's job in protocols that have one endpoint, such as SOAP and GraphQL.
const OPERATION_NAMES: [&str; 7] = [
    "action",
    "endpoint",
    "operation",
    "soapaction",
    "x-amz-target",
    "x-apollo-operation-name",
    "x-operation",
];

/// Identifies a separate counter by the override's tests on the request. It does not depend on the override's
/// index, its parameters or its tests on the client, so a reload or a change of plan keeps the usage.
#[derive(Debug)]
pub(crate) struct CounterScope {
    /// Such as `method=POST|PUT,path=/login`. It is stored in the ledger, so its format cannot change.
    pub(crate) label: String,
    /// It is hashed into the store's keys, so its input cannot change.
    pub(crate) digest: [u8; 8],
    /// Whether the limit's `by` names every tested attribute, so that its keys are separate already.
    pub(crate) is_implied_by_key: bool,
}

impl CounterScope {
    /// `None` if the override shares the limit's counter: it tests only the client, or it changes only how a
    /// request is charged (`cost`, `count`, `block`, `shadow`).
    pub(super) fn new(
        written: &Override,
        condition: &Condition,
        by: &[Text<Attribute>],
    ) -> Option<Arc<Self>> {
        let sets_allowance = written.rate.is_some()
            || written.concurrent.is_some()
            || written.algorithm.is_some()
            || written.burst.is_some()
            || written.queue.is_some()
            || written.wait.is_some()
            || written.timezone.is_some();
        let tests = Vec::from_iter(condition.request_tests());
        if !sets_allowance || tests.is_empty() {
            return None;
        }
        let sorted: BTreeMap<_, _> =
            tests.iter().map(|test| (test.attribute.to_string(), normalize_values(test))).collect();
        let encoded = serde_json::to_vec(&sorted).expect("a map of strings serializes");
        let digest = SipHasher13::new().hash(&encoded).to_be_bytes();

        let clauses = sorted.iter().map(|(attribute, values)| {
            format!("{attribute}={}", Vec::from_iter(values.iter().map(String::as_str)).join("|"))
        });
        let label = Vec::from_iter(clauses).join(",");
        let is_printable = label.len() <= MAX_LABEL_BYTES
            && label.bytes().all(|byte| byte.is_ascii_graphic())
            && !sorted.values().flatten().any(|value| value.contains(['|', ',', '=']))
            && !tests.iter().any(|test| test.attribute.may_be_secret());
        Some(Arc::new(Self {
            label: if is_printable { label } else { hex::encode(digest) },
            digest,
            is_implied_by_key: tests.iter().all(|test| by.iter().any(|key| key.value == test.attribute)),
        }))
    }
}

fn normalize_values(test: &Test) -> BTreeSet<String> {
    let normalize = |value: &String| match &test.attribute {
        Attribute::Method => value.to_ascii_uppercase(),
        attribute if attribute.ignores_case() => value.to_ascii_lowercase(),
        _ => value.clone(),
    };
    test.written.values().map(normalize).collect()
}

/// Whether a test of `attribute` selects a kind of request, as opposed to a kind of client.
fn selects_requests(attribute: &Attribute) -> bool {
    use Attribute::{Attr, Domain, Form, Header, Host, Json, Method, Param, Path, Query, Route};
    match attribute {
        Route | Method | Host | Path | Domain | Form(_) | Json(_) => true,
        // A credential in the URL identifies a client.
        Query(_) | Param(_) => !attribute.may_be_secret(),
        Header(name) => OPERATION_NAMES.contains(&name.as_str()),
        Attr(name) if OPERATION_NAMES.contains(&name.as_str()) => true,
        // Envoy passes a path as `attr:path`, and replay passes a logged field as `attr:json:model`.
        Attr(name) => name.parse().is_ok_and(|inner| selects_requests(&inner)),
        _ => false,
    }
}

impl Condition {
    pub(super) fn request_tests(&self) -> impl Iterator<Item = &Test> {
        self.tests.iter().filter(|test| selects_requests(&test.attribute))
    }
}

impl Tier {
    pub(super) fn counter_scope(&self) -> Option<&str> {
        self.terms()?.counter_scope()
    }

    /// Whether every test passes, except those for which `is_ignored` holds.
    pub(super) fn matches_except(&self, facts: &Facts, is_ignored: impl Fn(&Attribute) -> bool) -> bool {
        let mut tests = self.condition().tests.iter();
        tests.all(|test| is_ignored(&test.attribute) || test.passes(facts, self.matching))
    }
}

/// A tier's index and parameters, with the interpretation of the request that selects it.
type Selection<'l, 'a, 'f> = (&'a Facts<'f>, usize, &'l Terms);

impl Limit {
    /// Whether any override has a separate counter.
    #[inline]
    pub fn has_scoped_counters(&self) -> bool {
        self.has_scoped_counters
    }

    /// The overrides' counters that an ambiguous request is charged to besides that of `selected`. Otherwise a
    /// path or method that servers interpret in two ways would spend one override's allowance on another's requests.
    pub(crate) fn select_ambiguous<'l, 'a, 'f>(
        &'l self,
        all: &'a [Facts<'f>],
        selected: &Terms,
    ) -> Vec<Selection<'l, 'a, 'f>> {
        let mut others: Vec<Selection> = Vec::new();
        // A quota bills a request once.
        let interpretations = if self.has_scoped_counters && !self.is_quota() { all } else { &[] };
        for facts in interpretations.iter().filter(|facts| self.applies(facts).is_ok()) {
            for index in self.find_matching_tiers(facts) {
                let tier = &self.tiers[index];
                let is_new = |terms: &&Terms| {
                    let mut charged = others.iter().map(|(.., terms)| *terms).chain([selected]);
                    terms.shadow == selected.shadow
                        && terms.scope.is_some()
                        && charged.all(|other| other.counter_scope() != terms.counter_scope())
                };
                others.extend(tier.terms().filter(is_new).map(|terms| (facts, index, terms)));
                if tier.condition().request_tests().all(|test| test.passes(facts, Matching::Strict)) {
                    break;
                }
            }
        }
        others
    }

    /// One tier for each counter that the client described by `facts.given` can have, the limit's own first.
    /// An attribute that is not given may have any value.
    pub(crate) fn list_counter_tiers(&self, facts: &Facts) -> Vec<(usize, &Terms)> {
        let is_unknown = |attribute: &Attribute| {
            *attribute != Attribute::Region && facts.given.iter().all(|(given, _)| given != attribute)
        };
        let is_certain = |tier: &Tier| {
            tier.condition().attributes().all(|(attribute, _)| !is_unknown(attribute))
                && tier.matches_except(facts, |_| false)
        };
        let reachable_count = self.tiers.iter().position(is_certain).map_or(0, |index| index + 1);
        let limited = self.tiers.iter().enumerate().filter_map(|(index, tier)| Some((index, tier.terms()?)));
        let reachable = limited.clone().take_while(|(index, _)| *index < reachable_count);

        // For each counter: the first tier that matches the client, or else the last that could.
        let mut by_scope = indexmap::IndexMap::<_, (bool, _)>::new();
        for (index, terms) in reachable {
            let tier = &self.tiers[index];
            if tier.matches_except(facts, is_unknown)
                && !by_scope.get(&terms.counter_scope()).is_some_and(|it| it.0)
            {
                let is_match = tier.matches_except(facts, |attribute| {
                    terms.scope.is_some() && is_unknown(attribute) && selects_requests(attribute)
                });
                by_scope.insert(terms.counter_scope(), (is_match, (index, terms)));
            }
        }
        // A client that is now unlimited may still have a counter from other parameters.
        if self.tiers[reachable_count - 1].terms().is_none() && !by_scope.contains_key(&None) {
            let fallback = limited.rev().find(|(_, terms)| terms.scope.is_none());
            by_scope.extend(fallback.map(|tier| (None, (false, tier))));
        }
        let mut tiers = Vec::from_iter(by_scope.into_values().map(|(_, tier)| tier));
        tiers.sort_by_key(|(_, terms)| terms.scope.is_some());
        tiers
    }
}
