//! The methods as which a server might handle a `POST`, as Rails and Laravel do by default.

use std::borrow::Cow;
use std::sync::Once;

use percent_encoding::percent_decode_str;
use smallvec::SmallVec;

use crate::policy::condition::Condition;
use crate::policy::pattern::Glob;
use crate::policy::{Limit, Policy, Route, Tier};
use crate::request::{BodyInspector, BodyState, ContentType, Field};
use crate::{Attribute, Request};

/// `LINK` represents every method that a policy does not name.
const COMMON_METHODS: [&str; 7] = ["GET", "HEAD", "PUT", "PATCH", "DELETE", "OPTIONS", "LINK"];
const HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
/// A request that names more methods, or a longer one, is treated as naming all of them.
const MAX_METHOD_COUNT: usize = 8;
const MAX_METHOD_BYTES: usize = 32;

/// The methods other than `POST` that a request names, in upper case.
#[derive(Default)]
pub(crate) struct MethodOverrides<'a> {
    pub(crate) methods: SmallVec<Cow<'a, str>, 2>,
    /// Whether the request may name methods that were not found. `methods` then has all that the policy distinguishes.
    pub(crate) is_uncertain: bool,
}

impl<'a> MethodOverrides<'a> {
    /// Searches the headers, the query and the inspected body.
    pub(crate) fn find(policy: &'a Policy, request: &Request) -> Self {
        let mut overrides = Self::default();
        if !request.is_post() {
            return overrides;
        }
        for (name, value) in request.headers {
            // Servers that pass headers on as variables take `_` for `-`.
            let name = name.as_str().bytes().map(|byte| if byte == b'_' { b'-' } else { byte });
            if HEADERS.iter().any(|header| name.clone().eq(header.bytes())) {
                overrides.add_list(&String::from_utf8_lossy(value.as_bytes()));
            }
        }
        if mentions_method(request.query()) {
            overrides.add_field(&BodyInspector::find_method_override_in_query(request.query()));
        }
        match request.body {
            BodyState::Inspected(inspection) => overrides.add_field(&inspection.get_method_override_field()),
            BodyState::Arbitrary => overrides.is_uncertain |= policy.may_override_in_body(request),
            _ => {}
        }
        if overrides.is_uncertain {
            let missing = policy.body.distinct_methods.iter().map(|method| Cow::Borrowed(&**method));
            let missing = Vec::from_iter(missing.filter(|method| !overrides.methods.contains(method)));
            overrides.methods.extend(missing);
        }
        overrides
    }

    fn add_field(&mut self, field: &Field) {
        self.is_uncertain |= field.is_doubtful;
        field.values.iter().for_each(|value| self.add_list(value));
    }

    fn add_list(&mut self, list: &str) {
        for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            if word.eq_ignore_ascii_case("POST")
                || self.methods.iter().any(|it| it.eq_ignore_ascii_case(word))
            {
                continue;
            }
            // A server may decode other text further, or map it to ASCII when it converts it to upper case.
            let is_token = word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
            if !is_token || word.len() > MAX_METHOD_BYTES || self.methods.len() == MAX_METHOD_COUNT {
                self.is_uncertain = true;
                return;
            }
            let common = COMMON_METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(word));
            self.methods.push(common.map_or_else(|| word.to_ascii_uppercase().into(), Cow::Borrowed));
        }
    }
}

/// Whether the decoded `query` contains "method" in any letter case. It does not allocate, unlike parsing the query.
fn mentions_method(query: &str) -> bool {
    let mut window = [0; 6];
    percent_decode_str(query).any(|byte| {
        window.rotate_left(1);
        window[5] = byte;
        window.eq_ignore_ascii_case(b"method")
    })
}

/// The methods under which a request can get another route than a `POST`, or match a limit that the `POST` does not.
pub(in crate::policy) fn find_distinct_methods(routes: &[Route], limits: &[Limit]) -> Vec<String> {
    let get_patterns = |condition: &Condition| {
        let tests = condition.tests.iter().filter(|test| test.attribute == Attribute::Method);
        Vec::from_iter(tests.flat_map(|test| test.written.values()).map(|method| method.to_ascii_uppercase()))
    };
    let overrides = limits.iter().flat_map(Limit::tiers).map(Tier::condition);
    let selectors = routes.iter().map(Route::condition).chain(overrides);
    // Each list of patterns, with the results for `POST` under which another result matters.
    let mut lists = indexmap::IndexSet::<(Vec<String>, &[bool])>::new();
    lists.extend(selectors.map(|condition| (get_patterns(condition), &[false, true][..])));
    lists.extend(limits.iter().map(|limit| (get_patterns(limit.when()), &[false][..])));
    lists.extend(limits.iter().filter_map(Limit::unless).map(|unless| (get_patterns(unless), &[true][..])));

    let is_match = |patterns: &[String], method: &str| {
        patterns.iter().any(|pattern| Glob::new(pattern.as_bytes()).matches(method.as_bytes(), true))
    };
    let is_counted_by_method = limits.iter().any(Limit::is_by_method);
    let is_distinct = |method: &&str| {
        let differs = |(patterns, post_results): &(Vec<String>, &[bool])| {
            let post_result = is_match(patterns, "POST");
            post_results.contains(&post_result) && is_match(patterns, method) != post_result
        };
        *method != "POST" && (is_counted_by_method || lists.iter().any(differs))
    };
    let named = lists.iter().flat_map(|(patterns, _)| patterns).map(String::as_str);
    let methods = indexmap::IndexSet::<_>::from_iter(COMMON_METHODS.into_iter().chain(named));
    methods.into_iter().filter(is_distinct).map(str::to_owned).collect()
}

#[cold]
pub(super) fn warn_of_unavailable_body() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        tracing::warn!(
            "rejected a POST whose body was not provided, since a `_method` in it could name a method that the caller \
             may not use; if the upstream ignores `_method` in a body, set clients.body_method_override to false"
        );
    });
}

impl Limit {
    pub(crate) fn is_by_method(&self) -> bool {
        self.by.iter().any(|attribute| **attribute == Attribute::Method)
    }
}

impl Policy {
    /// Whether the request's head allows its body to contain a method override that this policy distinguishes.
    #[inline]
    pub(crate) fn may_override_in_body(&self, request: &Request) -> bool {
        self.body.finds_method_override && request.is_post() && ContentType::of(request.headers).has_fields()
    }
}
