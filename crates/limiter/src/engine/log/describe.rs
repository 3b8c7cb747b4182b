//! The part of a line that says what was asked: all that a decision rests on.

use http::HeaderMap;
use http::header::{HOST, USER_AGENT};
use serde_json::Value;
use siphasher::sip::SipHasher13;

use super::line::Line;
use super::redact::Redactor;
use crate::policy::pattern::PathPattern;
use crate::policy::permission::MethodOverrides;
use crate::request::{Facts, caseless};
use crate::{Attribute, Delay, Policy, Request, mask};

#[derive(Debug)]
pub(super) struct Describer {
    redactor: Redactor,
    read: Vec<Read>,
    secret_params: Vec<Attribute>,
}

/// An attribute that the policy reads, and that has no key of its own in a line.
#[derive(Debug)]
struct Read {
    attribute: Attribute,
    name: String,
    is_secret: bool,
    ignores_case: bool,
}

impl Describer {
    pub(super) fn new(policy: &Policy, random: SipHasher13) -> Self {
        use Attribute::*;
        let redactor = Redactor::new(policy, random);
        let all = policy.limits().iter().flat_map(|limit| limit.attributes().map(|(attribute, _)| attribute));
        let all: indexmap::IndexSet<_> = all.collect();
        let is_named = |attribute: &&&Attribute| match attribute {
            Header(name) => name != HOST && name != USER_AGENT,
            other => matches!(
                other,
                Query(_) | Cookie(_) | Claim(_) | Attr(_) | Form(_) | Json(_) | Country | ClientRegion
            ),
        };
        let read = all.iter().filter(is_named).map(|&attribute| Read {
            attribute: attribute.clone(),
            name: attribute.to_string(),
            is_secret: redactor.is_secret(attribute),
            ignores_case: (policy.limits().iter())
                .any(|limit| limit.ignores_case && limit.by.iter().any(|by| by.value == *attribute)),
        });
        let params = all.iter().filter(|it| matches!(it, Param(_)) && redactor.is_secret(it));
        let patterns = policy.routes().iter().flat_map(|route| route.condition.path_patterns());
        let named = patterns.flat_map(PathPattern::params).filter(|name| mask::names_secret_segment(name));
        let secret_params = params.map(|&it| it.clone()).chain(named.map(|name| Param(name.to_owned())));
        let secret_params = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(secret_params));
        Self { read: read.collect(), secret_params, redactor }
    }

    pub(super) fn describe(&self, policy: &Policy, request: &Request) -> Line {
        request.with_inspection(policy, |request| self.describe_inspected(policy, request))
    }

    fn describe_inspected(&self, policy: &Policy, request: &Request) -> Line {
        let (mut line, mut facts) = (Line::new(), Facts::new(policy, request));
        facts.find_route();
        line.put_some("client", facts.client().map(|address| self.redactor.address(address)));
        line.put_some("method", Some(request.method).filter(|method| !method.is_empty()));
        let others = MethodOverrides::find(policy, request).methods;
        line.put_some("method_override", (!others.is_empty()).then(|| others.join(",")));
        for (key, attribute) in [("host", Attribute::Host), ("user_agent", Attribute::UserAgent)] {
            let values = one_or_list(facts.values(&attribute).iter().map(|value| self.redactor.text(value)));
            line.put_some(key, Some(values).filter(|values| !values.is_null()));
        }
        line.put_some("target", (!request.path.is_empty()).then(|| self.target(&facts)));
        line.put_some("route", facts.routes.first().map(|taken| policy.routes()[taken.route].name()));
        line.put_some("trace_id", trace_id(request.headers));
        line.put_some("preflight", facts.is_preflight().then_some(true));
        put_credential(&mut line, request);

        for (key, are_secret) in [("attributes", false), ("digests", true)] {
            let wanted = self.read.iter().filter(|read| read.is_secret == are_secret);
            line.put_object(key, wanted.map(|read| (read.name.as_str(), self.values(read, &facts))));
        }
        line.put("cost", facts.cost());
        line.put_some("caller_cost", request.cost);
        line.put_some("no_response", (!request.sees_response).then_some(true));
        line.put_some("no_delay", (request.delay == Delay::Refuse).then_some(true));
        line
    }

    fn target(&self, facts: &Facts) -> String {
        let secrets: Vec<_> = self.secret_params.iter().flat_map(|param| facts.values(param)).collect();
        let path =
            mask::replace_segments(facts.request.path, &secrets, |secret| self.redactor.stand_in(secret));
        let mut target = self.redactor.text(path.as_bytes());
        target.extend(facts.request.query.map(|query| format!("?{}", self.redactor.query(query))));
        target
    }

    fn values(&self, read: &Read, facts: &Facts) -> Value {
        let folded = |value: &[u8]| match read.ignores_case {
            true => String::from_iter(caseless(&String::from_utf8_lossy(value))).into_bytes(),
            false => value.to_vec(),
        };
        one_or_list(facts.values(&read.attribute).iter().map(|value| match read.is_secret {
            true => self.redactor.digest(&folded(value)),
            false => self.redactor.value(value, || folded(value)),
        }))
    }
}

fn one_or_list(values: impl Iterator<Item = String>) -> Value {
    let mut values = Vec::from_iter(values);
    if values.len() > 1 { values.into() } else { values.pop().into() }
}

fn put_credential(line: &mut Line, request: &Request) {
    let Some(it) = request.identity else {
        return line.put_some("credential", request.rejection.map(|_| "wrong"));
    };
    line.put("credential", "valid");
    let keys = ["account", "key_id", "user", "app", "plan"];
    for (key, value) in keys.into_iter().zip([&it.account, &it.api_key, &it.user, &it.app, &it.plan]) {
        line.put_some(key, value.as_ref());
    }
    line.put_some("scopes", Some(&it.scopes).filter(|scopes| !scopes.is_empty()));
    line.put_some("plans_scopes", it.has_plans_scopes.then_some(true));
}

/// From a W3C `traceparent` that is well formed.
fn trace_id(headers: &HeaderMap) -> Option<&str> {
    let mut parts = headers.get("traceparent")?.to_str().ok()?.split('-');
    let is_hex = |part: &&str| part.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    let mut next = |length| parts.next().filter(|part| part.len() == length).filter(is_hex);
    let (version, trace, parent, _flags) = (next(2)?, next(32)?, next(16)?, next(2)?);
    let is_set = |id: &str| id.bytes().any(|digit| digit != b'0');
    (version != "ff" && is_set(trace) && is_set(parent)).then_some(trace)
}
