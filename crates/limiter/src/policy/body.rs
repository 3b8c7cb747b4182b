//! Which requests need their body inspected, and for what.

use http::StatusCode;

use super::condition::{Condition, Matching, Test};
use super::file::PolicyFile;
use super::index::Candidates;
use super::permission::{Clearance, find_distinct_methods};
use super::{Limit, Policy, Route, Tier};
use crate::request::{BodyInspector, BodyState, Facts, InspectionFailure};
use crate::{Attribute, Request};

pub(crate) const DEFAULT_MAX_INSPECTED_BODY_BYTES: usize = 32 << 20;
const DEFAULT_MAX_BUFFERED_BYTES: usize = 512 << 20;

#[derive(Debug)]
pub(crate) struct BodyPolicy {
    /// Whether a limit or a quota reads `form:` or `json:`.
    reads_fields: bool,
    /// The methods that a route or a limit distinguishes from `POST`.
    pub(super) distinct_methods: Vec<String>,
    pub(super) finds_method_override: bool,
}

impl BodyPolicy {
    pub(super) fn new(file: &PolicyFile, routes: &[Route], limits: &[Limit]) -> Self {
        let distinct_methods = find_distinct_methods(routes, limits);
        let is_override_enabled = file.clients.body_method_override.is_none_or(|enabled| *enabled);
        Self {
            reads_fields: limits.iter().any(Limit::reads_body),
            finds_method_override: is_override_enabled && !distinct_methods.is_empty(),
            distinct_methods,
        }
    }
}

impl Policy {
    /// Whether a limit that could apply reads `form:` or `json:`, or a `_method` could change the request's
    /// permissions or limits. If so, give the body to [`Request::body`] before deciding. If the request has a prefix
    /// of its body already, this is whether the rest is needed. The request should have its identity.
    #[inline]
    pub fn needs_body(&self, request: &Request) -> bool {
        self.new_body_inspector(request).is_some_and(|mut inspector| {
            if let BodyState::Bytes(mut prefix, _) = request.body {
                inspector.handle_slice(&mut prefix);
            }
            inspector.needs_data()
        })
    }

    /// `None` if the decision does not depend on the request's body. The request should have its identity.
    #[inline]
    pub fn new_body_inspector(&self, request: &Request) -> Option<Box<BodyInspector>> {
        let may_override = self.may_override_in_body(request);
        (self.body.reads_fields || may_override).then(|| self.plan_inspection(request, may_override))?
    }

    /// `clients.max_inspected_body_bytes`.
    pub fn max_inspected_body_bytes(&self) -> usize {
        let configured = self.file.clients.max_inspected_body_bytes;
        configured.map_or(DEFAULT_MAX_INSPECTED_BODY_BYTES, |size| size.0.try_into().unwrap_or(usize::MAX))
    }

    /// `clients.max_buffered_bytes`.
    pub fn max_buffered_bytes(&self) -> usize {
        let configured = self.file.clients.max_buffered_bytes;
        configured.map_or(DEFAULT_MAX_BUFFERED_BYTES, |size| size.0.try_into().unwrap_or(usize::MAX))
    }

    /// Whether the body of any request can affect a decision.
    pub fn inspects_bodies(&self) -> bool {
        self.body.reads_fields || self.body.finds_method_override
    }

    fn plan_inspection(&self, request: &Request, may_override: bool) -> Option<Box<BodyInspector>> {
        Facts::under_each_method(self, &Request { body: BodyState::Arbitrary, ..*request }, |all| {
            let mut found = Candidates::new();
            let candidates = self.index.candidates_for_any(all, &mut found);
            let limits = candidates.iter().map(|index| &self.limits[*index as usize]);
            let readers = limits.clone().filter(|limit| limit.depends_on_body(all));
            let attributes = readers.flat_map(Limit::attributes).map(|(attribute, _)| attribute);
            let attributes = indexmap::IndexSet::<_>::from_iter(attributes.filter(|it| it.is_of_body()));
            let is_needed = !attributes.is_empty()
                || (may_override
                    && (Clearance::depends_on_method(all)
                        || limits.clone().any(|limit| limit.depends_on_method(all))));
            let max_bytes = self.max_inspected_body_bytes();
            is_needed.then(|| Box::new(BodyInspector::new(request, attributes, may_override, max_bytes)))
        })
    }
}

impl Limit {
    /// Whether a field could change how this limit counts the request. `all` must have a body that is not known.
    pub(crate) fn depends_on_body(&self, all: &[Facts]) -> bool {
        let depends = |facts: &Facts| {
            let reads_field = |condition: &Condition| {
                condition.tests.iter().any(|test| test.attribute.is_of_body())
                    && condition.matches(facts, Matching::Broad)
            };
            self.applies(facts).is_ok() && (self.is_by_body || self.conditions().any(reads_field))
        };
        self.reads_body() && all.iter().any(depends)
    }

    #[inline]
    pub(crate) fn is_by_method_or_route(&self) -> bool {
        self.by.iter().any(|by| varies_with_method(by))
    }

    /// Whether this limit counts the request under a method in `all` in a way that it does not under the first.
    fn depends_on_method(&self, all: &[Facts]) -> bool {
        let own = &all[0];
        let own_tier = self.select(own).ok().map(|(tier, _)| tier);
        let has_other_counter = |other: &Facts| {
            self.by.iter().any(|by| varies_with_method(by) && other.values(by) != own.values(by))
        };
        let uses_route_cost =
            own_tier.and_then(|tier| self.tiers[tier].terms()).is_some_and(|it| it.cost.is_none());
        all[1..].iter().any(|other| {
            (uses_route_cost && !self.is_concurrent && other.cost() > own.cost())
                || self
                    .select(other)
                    .is_ok_and(|(tier, _)| Some(tier) != own_tier || has_other_counter(other))
        })
    }

    /// Whether a value that the body may hide could change whether this limit applies, or select another tier than `tier`.
    fn is_selection_uncertain(&self, facts: &Facts, tier: usize) -> bool {
        let overrides = self.tiers[..=tier].iter().map(Tier::condition);
        [&self.when].into_iter().chain(&self.unless).chain(overrides).any(|condition| {
            condition.tests.iter().any(|test| test.is_uncertain(facts))
                && condition.matches(facts, Matching::Broad)
        })
    }
}

fn varies_with_method(attribute: &Attribute) -> bool {
    matches!(attribute, Attribute::Method | Attribute::Route | Attribute::Param(_))
}

/// The status and detail with which to reject the request, if `limit` would have to guess what its body contains.
/// A rate limit assumes the worst of a single request, but cannot do so of a batch of unknown length.
#[inline]
pub(crate) fn find_uncertainty(limit: &Limit, all: &[Facts]) -> Option<(StatusCode, &'static str)> {
    let inspection = all[0].request.inspection()?;
    let is_field_uncertain = |facts: &Facts| {
        limit
            .select(facts)
            .is_ok_and(|(tier, terms)| !terms.shadow && limit.is_selection_uncertain(facts, tier))
    };
    let tests_json = |condition: &Condition| {
        condition.tests.iter().any(|test| matches!(test.attribute, Attribute::Json(_)))
    };
    let is_uncertain = if limit.is_quota() {
        all.iter().any(is_field_uncertain) || (all[0].is_method_uncertain && limit.depends_on_method(all))
    } else {
        inspection.may_hide_elements()
            && !limit.is_concurrent
            && limit.conditions().any(tests_json)
            && all.iter().any(is_field_uncertain)
    };
    is_uncertain.then(|| match inspection.failure() {
        Some(InspectionFailure::TooLarge) => (
            StatusCode::PAYLOAD_TOO_LARGE,
            "The request's body is too large to inspect, so its cost cannot be determined.",
        ),
        Some(InspectionFailure::UnsupportedEncoding) => (
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "The request's body cannot be decoded, so its cost cannot be determined. \
             Send UTF-8, either uncompressed or with gzip or deflate.",
        ),
        None if inspection.has_too_many_groups() => (
            StatusCode::PAYLOAD_TOO_LARGE,
            "The batch has too many distinct elements to determine its cost. Send smaller batches.",
        ),
        Some(InspectionFailure::AmbiguousSyntax) | None => (
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "The request's body is ambiguous, so its cost cannot be determined. \
             Use standard syntax, and give each field one string, number or boolean.",
        ),
    })
}

impl Test {
    fn is_uncertain(&self, facts: &Facts) -> bool {
        let field = facts.field(&self.attribute);
        // `*` tests only for presence.
        let is_present = field.has_opaque_value || !field.values.is_empty();
        field.is_doubtful && !(is_present && self.written.values().any(|pattern| pattern == "*"))
    }
}
