//! Parts of a valid policy that can never take effect, or not the one that they seem to have.

use std::collections::HashMap;

use tidegate::policy::file::{self, Conditions, IfMissing, Place, Scalar, Text};
use tidegate::policy::{Limit, Route, Tier};
use tidegate::{Attribute, Policy};

use super::scope::Scope;
use super::{NO_CREDENTIALS, missing_source};
use crate::access::Access;

pub(crate) type Warning = (Place, String);

/// In the order of the file.
pub(crate) fn warnings(policy: &Policy) -> Vec<Warning> {
    let (mut found, costly) = (hidden_routes(policy), CostlyRoutes::of(policy));
    for (limit, written) in policy.limits().iter().zip(policy.file().limits.values()) {
        let overrides: Vec<_> = written.overrides.iter().map(|written| &written.when).collect();
        found.extend(idle_conditions(policy, written.when.as_ref(), written.unless.as_ref(), &overrides));
        found.extend(demands_unseen_body(policy, limit));
        found.extend(costs_too_high(&costly, limit, written));
    }
    for written in policy.file().quotas.values() {
        let overrides: Vec<_> = written.overrides.iter().map(|written| &written.when).collect();
        found.extend(idle_conditions(policy, written.when.as_ref(), written.unless.as_ref(), &overrides));
    }
    found.extend(default_database_tls(policy));
    found.sort_by_key(|(place, _)| place.line);
    found
}

/// The default differs from psql's, and few servers have a certificate from a public authority.
fn default_database_tls(policy: &Policy) -> Option<Warning> {
    let message = "this URL has a remote host and no `sslmode`, so the host needs a certificate from a public authority\n\
        add `sslmode=verify-full` if it has one, `sslrootcert=FILE` for a private one, or `sslmode=prefer` on a trusted network";
    let place = policy.file().database.as_ref()?.place;
    Access::database_for(policy).ok()??.is_verified_by_default().then(|| (place, message.to_owned()))
}

fn place_of(conditions: &Conditions) -> Place {
    conditions.keys().next().map(|attribute| attribute.place).unwrap_or_default()
}

/// Each position whose scope an earlier one covers, and that earlier position.
fn hidden<'a>(scopes: &'a [Scope]) -> impl Iterator<Item = (usize, usize)> + 'a {
    suspects(scopes).enumerate().filter_map(|(later, suspects)| {
        Some((later, suspects.into_iter().filter(|earlier| scopes[*earlier].covers(&scopes[later])).min()?))
    })
}

/// For each scope, the earlier ones that might cover it. Each is filed under the rarest mark of every value in
/// one of its tests, so that ten thousand need not all be compared with each other.
fn suspects<'a>(scopes: &'a [Scope]) -> impl Iterator<Item = Vec<usize>> + 'a {
    let mut sharers = HashMap::<_, usize>::new();
    for mark in scopes.iter().flat_map(Scope::marks).flatten().flatten() {
        *sharers.entry(mark).or_default() += 1;
    }
    let mut filed = HashMap::<_, Vec<usize>>::new();
    scopes.iter().enumerate().map(move |(later, scope)| {
        let marks = scope.covering_marks().into_iter().map(Some).chain([None]);
        let suspects = marks.filter_map(|mark| filed.get(&mark)).flatten().copied().collect();

        let rarest = |marks: Vec<_>| marks.into_iter().min_by_key(|mark| sharers[mark]);
        let tests = scope.marks().filter_map(|values| values.map(rarest).collect::<Option<Vec<_>>>());
        match tests.min_by_key(|marks| marks.iter().map(|mark| sharers[mark]).max()) {
            Some(marks) => {
                marks.into_iter().for_each(|mark| filed.entry(Some(mark)).or_default().push(later))
            }
            None => filed.entry(None).or_default().push(later),
        }
        suspects
    })
}

fn hidden_routes(policy: &Policy) -> Vec<Warning> {
    let written = &policy.file().routes;
    let scopes: Vec<_> = written.iter().map(Scope::of_route).collect();
    let warn = |(later, earlier): (usize, usize)| {
        let (route, first) = (&policy.routes()[later], policy.routes()[earlier].name());
        let tested = route.condition().attributes().next().map(|(_, place)| place);
        let place = written[later].name.as_ref().map(|name| name.place).or(tested).unwrap_or_default();
        let name = route.name();
        (
            place,
            format!(
                "route `{name}` is never taken, because `{first}` matches first\nmove it above `{first}`"
            ),
        )
    };
    hidden(&scopes).map(warn).collect()
}

fn unmatchable(policy: &Policy, conditions: &Conditions) -> Option<Warning> {
    conditions.iter().find_map(|(attribute, values)| {
        let needs_credential = **attribute == Attribute::Authenticated
            && !(policy.file().takes_keys() || policy.file().takes_tokens())
            && values.values().all(|value| bool::parse(value) == Ok(true));
        let mend = missing_source(policy, attribute).or(needs_credential.then_some(NO_CREDENTIALS))?;
        let message =
            format!("this never matches, because nothing in this policy supplies `{}`", attribute.value);
        Some((attribute.place, format!("{message}\n{mend}")))
    })
}

/// Of a limit or a quota.
fn idle_conditions(
    policy: &Policy,
    when: Option<&Conditions>,
    unless: Option<&Conditions>,
    overrides: &[&Conditions],
) -> Vec<Warning> {
    let all = when.into_iter().chain(unless).chain(overrides.iter().copied());
    let never_met = all.filter_map(|conditions| unmatchable(policy, conditions));
    let scopes: Vec<_> = overrides.iter().copied().map(Scope::of).collect();
    let warn = |(later, earlier): (usize, usize)| {
        let line = place_of(overrides[earlier]).line;
        let message =
            format!("the override on line {line} matches these requests first\nmove this one above it");
        (place_of(overrides[later]), message)
    };
    let when = when.map(Scope::of).unwrap_or_default();
    let cancelled = unless.into_iter().filter(|unless| Scope::of(unless).covers(&when));
    let cancelled = cancelled
        .map(|unless| (place_of(unless), "this exempts every request that the limit applies to".into()));
    never_met.chain(hidden(&scopes).map(warn)).chain(cancelled).collect()
}

/// With no gateway, a body comes only from a caller of the check API that sends one.
fn demands_unseen_body(policy: &Policy, limit: &Limit) -> Option<Warning> {
    let is_blind = policy.file().listen.is_empty() && policy.file().service.is_some();
    let field = limit.by().iter().find(|attribute| attribute.is_of_body())?;
    let message = format!(
        "forward auth sees no body, so `{}` refuses every such call for want of `{}`\n\
         send these requests through the gateway, or give `body` to /v1/check",
        limit.name(),
        field.value
    );
    (is_blind && limit.if_missing() == IfMissing::Deny).then_some((field.place, message))
}

/// The routes that set a cost, in order.
struct CostlyRoutes<'a> {
    all: Vec<(&'a str, Text<u64>, Scope<'a>)>,
    positions: HashMap<&'a str, usize>,
    highest: u64,
}

impl<'a> CostlyRoutes<'a> {
    fn of(policy: &'a Policy) -> Self {
        let routes = policy.routes().iter().map(Route::name).zip(&policy.file().routes);
        let all: Vec<_> = routes
            .filter_map(|(name, written)| {
                Some((name, written.cost?, Scope::of_route(written).on_route(name)))
            })
            .collect();
        let highest = all.iter().map(|(_, cost, _)| **cost).max().unwrap_or(0);
        Self { positions: all.iter().map(|(name, ..)| *name).zip(0..).collect(), highest, all }
    }

    /// The positions of those that might cost more than `size` and meet all these scopes.
    fn suspects(&self, size: u64, scopes: &[&Scope]) -> Vec<usize> {
        let mut named = scopes.iter().filter_map(|scope| scope.values(&Attribute::Route));
        match named.rfind(|names| names.iter().all(|name| !name.contains('*'))) {
            _ if self.highest <= size => Vec::new(),
            Some(names) => names.iter().filter_map(|name| self.positions.get(name).copied()).collect(),
            None => (0..self.all.len()).collect(),
        }
    }
}

fn costs_too_high(costly: &CostlyRoutes, limit: &Limit, written: &file::Limit) -> Vec<Warning> {
    let (when, unless) =
        (written.when.as_ref().map(Scope::of).unwrap_or_default(), written.unless.as_ref().map(Scope::of));
    let overrides: Vec<_> = written.overrides.iter().map(|written| Scope::of(&written.when)).collect();
    let too_high = |(position, tier): (usize, &Tier)| {
        let terms =
            tier.terms().filter(|terms| terms.enforced().size() > 0 && terms.concurrent().is_none())?;
        let (size, name) = (terms.enforced().size(), limit.name());
        let mend = "lower the cost, or raise the count, `burst` or `queue`";
        if let Some(cost) = terms.cost() {
            let own = written.overrides.get(position);
            let place = own
                .map(|own| place_of(&own.when))
                .or(written.cost.as_ref().and_then(|cost| Some(cost.estimate?.place)))?;
            let message = format!("a cost of {cost} never fits in `{name}`, which holds {size}\n{mend}");
            return (cost > size).then_some((place, message));
        }
        let scopes = Vec::from_iter([&when].into_iter().chain(overrides.get(position)));
        let is_too_high = |suspect: &usize| {
            let (_, cost, scope) = &costly.all[*suspect];
            **cost > size
                && scopes.iter().all(|own| own.overlaps(scope))
                && !unless.iter().chain(&overrides[..position]).any(|other| other.covers(scope))
        };
        let (route, cost, _) =
            &costly.all[costly.suspects(size, &scopes).into_iter().filter(is_too_high).min()?];
        let message =
            format!("route `{route}` costs {}, which never fits in `{name}`, which holds {size}", **cost);
        Some((cost.place, format!("{message}\n{mend}")))
    };
    limit.tiers().iter().enumerate().filter_map(too_high).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_routes(route: &str, last: &str) -> Policy {
        let each = |n: u8| format!("  - {{name: rN, {route}}}\n").replace('N', &n.to_string());
        let routes = String::from_iter((0..200).map(each));
        Policy::from_yaml(&format!("limits: {{it: 1/s}}\nroutes:\n{routes}  - {{{last}}}")).unwrap()
    }

    #[test]
    fn a_route_is_compared_only_with_those_that_might_hide_it() {
        for (route, last) in [
            ("path: [/aN/x, /bN/x]", "path: /B77/x"),
            ("path: '/rN-*/**', method: [GET, PUT]", "path: '/r77-*/x', method: PUT"),
            ("host: '*.tN.example.com'", "host: a.t77.example.com"),
            ("host: ['tN.*', tN-a.test], path: /**", "host: t77.test"),
        ] {
            let policy = with_routes(route, last);
            let scopes = Vec::from_iter(policy.file().routes.iter().map(Scope::of_route));
            assert_eq!(Vec::from_iter(suspects(&scopes).flatten()), [77], "{route}");
            assert_eq!(Vec::from_iter(hidden(&scopes)), [(200, 77)], "{route}");
        }
    }

    #[test]
    fn a_limit_is_compared_only_with_the_costly_routes_that_it_might_meet() {
        let policy = with_routes("path: /rN, cost: 5", "path: /free");
        let (costly, named) = (CostlyRoutes::of(&policy), Scope::default().on_route("r77"));
        assert_eq!(costly.suspects(4, &[&named]), [77]);
        assert_eq!(costly.suspects(4, &[&Scope::default().on_route("r7*")]).len(), 200);
        assert!(costly.suspects(5, &[&Scope::default()]).is_empty());
    }
}
