//! Finds the limits that did not apply to a request because it lacked an attribute.
//!
//! This is a separate pass after the decision, so callers that do not report skipped limits pay nothing for it.

use std::collections::BTreeMap;

use super::Decision;
use super::plan::{Access, counts_preflights};
use super::subject::{Subject, counters_of};
use crate::policy::Limit;
use crate::policy::condition::Matching;
use crate::policy::index::Candidates;
use crate::request::Facts;
use crate::{Attribute, Policy, Request};

/// A limit that did not apply, and the first of its attributes that the request lacked.
#[derive(Clone, Copy, Debug)]
pub struct SkippedLimit<'a> {
    pub limit: &'a Limit,
    pub missing_attribute: &'a Attribute,
}

/// The limits of one policy that test an `attr:` value in `when`. The policy's own index does not return them for
/// a request without that value.
#[derive(Debug)]
pub struct SkippedLimitIndex {
    limits_by_attribute: Vec<(Attribute, Vec<usize>)>,
}

impl SkippedLimitIndex {
    pub fn new(policy: &Policy) -> Self {
        let mut limits_by_name = BTreeMap::<_, Vec<_>>::new();
        for (index, limit) in policy.limits[..policy.envoy.first_limit].iter().enumerate() {
            for (attribute, _) in limit.when.attributes() {
                if let Attribute::Attr(name) = attribute {
                    limits_by_name.entry(name).or_default().push(index);
                }
            }
        }
        let entries =
            limits_by_name.into_iter().map(|(name, limits)| (Attribute::Attr(name.clone()), limits));
        Self { limits_by_attribute: entries.collect() }
    }

    /// Returns the enforced limits that `request` skipped, in policy order. `decision` is the result for `request`
    /// under `policy`, which must be the policy that this index was built from.
    pub fn find_skipped<'a>(
        &self,
        policy: &'a Policy,
        request: &Request,
        decision: &Decision,
    ) -> Vec<SkippedLimit<'a>> {
        let applied = decision.met.iter().filter(|met| met.is_own(policy)).map(|met| met.limit as usize);
        if decision.denial.is_some() || applied.clone().eq(0..policy.envoy.first_limit) {
            return Vec::new();
        }
        Facts::under_each_method(policy, request, |all_facts| {
            let facts = &all_facts[0];
            if Access::of(facts) != Access::Limited {
                return Vec::new();
            }
            let mut buffer = Candidates::new();
            let candidates = policy.index.candidates_for_any(all_facts, &mut buffer);
            let absent = self.limits_by_attribute.iter().filter(|(name, _)| facts.values(name).is_empty());
            let mut indexes: Vec<_> = (candidates.iter().map(|index| *index as usize))
                .chain(absent.flat_map(|(_, limits)| limits.iter().copied()))
                .filter(|index| !applied.clone().any(|applied_index| applied_index == *index))
                .collect();
            indexes.sort_unstable();
            indexes.dedup();
            (indexes.into_iter().map(|index| &policy.limits[index]))
                .filter(|limit| {
                    !limit.is_quota() && (!facts.is_preflight() || counts_preflights(policy, limit))
                })
                .filter_map(|limit| {
                    Some(SkippedLimit { limit, missing_attribute: find_missing_attribute(limit, all_facts)? })
                })
                .collect()
        })
    }
}

/// Returns `None` if `limit` is a shadow, or would not apply even if the request had all its attributes.
fn find_missing_attribute<'a>(limit: &'a Limit, all_facts: &[Facts]) -> Option<&'a Attribute> {
    if let Ok((facts, _, terms)) = limit.select_among(all_facts) {
        return match counters_of(limit, terms, facts, |_| {}) {
            Subject::Skipped(attribute) if !terms.shadow => Some(attribute),
            _ => None,
        };
    }
    let facts = &all_facts[0];
    let is_absent = |name: &Attribute| matches!(name, Attribute::Attr(_)) && facts.values(name).is_empty();
    let tested = || limit.when.tests.iter();
    let is_excluded = tested()
        .any(|test| !is_absent(&test.attribute) && !test.passes(facts, Matching::Broad))
        || limit.unless.as_ref().is_some_and(|unless| unless.matches(facts, Matching::Strict))
        || !limit.terms_for(facts).is_ok_and(|(_, terms)| !terms.shadow);
    tested().map(|test| &test.attribute).find(|attribute| !is_excluded && is_absent(attribute))
}
