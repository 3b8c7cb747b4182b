//! Plans, and what routes demand of a caller.

mod method_override;

use hashbrown::HashMap;
use http::header::AUTHORIZATION;
use http::{HeaderName, StatusCode};

pub(crate) use self::method_override::MethodOverrides;
pub(super) use self::method_override::find_distinct_methods;
use self::method_override::warn_of_unavailable_body;
use super::error::Mistake;
use super::file::{self, Auth, PolicyFile, Scope, suggest};
use super::{Limit, Policy};
use crate::request::{BodyState, Facts};
use crate::{Attribute, Identity, Request};

/// What a route demands.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Permission {
    /// `None` leaves it to the quotas.
    pub auth: Option<Auth>,
    /// The caller needs all of these.
    pub scopes: Vec<String>,
    /// The caller needs one of these, if there are any.
    pub plans: Vec<String>,
}

/// Why a caller may not make a request, whatever its limits say.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bar {
    NoCredential,
    /// With the reason, which the client is told.
    WrongCredential(&'static str),
    /// The request meets a quota, and its credential names no account.
    NoAccount,
    /// With the scopes that the route demands.
    Scopes(Vec<String>),
    /// With the plans that may use the route.
    Plans(Vec<String>),
}

impl Bar {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Scopes(_) | Self::Plans(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::UNAUTHORIZED,
        }
    }
}

impl Permission {
    pub(super) fn new(route: &file::Route) -> Result<Self, Mistake> {
        let scopes = route.scopes.iter().flat_map(file::List::values).map(|scope| scope.as_str().to_owned());
        let plans = route.plans.iter().flat_map(file::List::values).map(|plan| plan.as_str().to_owned());
        let (scopes, plans) = (Vec::from_iter(scopes), Vec::from_iter(plans));
        let auth = match route.auth {
            auth if scopes.is_empty() && plans.is_empty() => auth.map(|auth| *auth),
            Some(auth) if *auth != Auth::Required => {
                return Mistake::at(
                    auth.place,
                    "a route with `scopes` or `plans` needs a credential; remove this",
                );
            }
            _ => Some(Auth::Required),
        };
        Ok(Self { auth, scopes, plans })
    }
}

/// The policy's plans, by name.
#[derive(Debug)]
pub(crate) struct Plans {
    all: HashMap<String, Plan>,
    /// Each once, in order.
    priorities: Vec<u32>,
    caps_scopes: bool,
}

#[derive(Debug)]
struct Plan {
    priority: u32,
    scopes: Option<Vec<String>>,
}

impl Plans {
    pub(super) fn new(file: &PolicyFile, limits: &[Limit]) -> Result<Self, Mistake> {
        check_plan_names(file, limits)?;
        let plans = file.plans.iter().map(|(name, written)| {
            let written = written.clone().unwrap_or_default();
            let priority = written.priority.map_or(1, |priority| priority.0.min(1_000_000) as u32);
            let scopes =
                written.scopes.map(|list| list.values().map(Scope::as_str).map(String::from).collect());
            (name.as_str().to_owned(), Plan { priority, scopes })
        });
        let all: HashMap<_, _> = plans.collect();
        let priorities = std::collections::BTreeSet::from_iter(all.values().map(|plan| plan.priority));
        let caps_scopes = all.values().any(|plan| plan.scopes.is_some());
        Ok(Self { all, priorities: Vec::from_iter(priorities), caps_scopes })
    }

    /// A plan's place by priority, where 0 is for callers with none, and how many places there are.
    pub(crate) fn rank(&self, plan: Option<&str>) -> (u64, u64) {
        let priority = plan.and_then(|plan| self.all.get(plan)).map_or(0, |plan| plan.priority);
        (self.priorities.partition_point(|other| *other <= priority) as u64, self.priorities.len() as u64 + 1)
    }

    fn of(&self, identity: &Identity) -> Option<&Plan> {
        self.all.get(identity.plan.as_deref()?)
    }

    /// The most scopes that a caller can have. A plan that was misspelt or renamed must not lift that cap.
    fn scopes_of(&self, identity: &Identity) -> Option<&[String]> {
        match self.all.get(identity.plan.as_deref()?) {
            Some(plan) => plan.scopes.as_deref(),
            None => self.caps_scopes.then_some(&[]),
        }
    }
}

/// A misspelt plan would silently match nobody. With no `plans`, tokens may name any.
fn check_plan_names(file: &PolicyFile, limits: &[Limit]) -> Result<(), Mistake> {
    let known: Vec<_> = file.plans.keys().map(|name| name.as_str()).collect();
    let tests = limits.iter().flat_map(Limit::conditions).flat_map(|condition| &condition.tests);
    let tested = tests.filter(|test| test.attribute == Attribute::Plan).flat_map(|test| test.written.iter());
    let of_routes = file.routes.iter().flat_map(|route| &route.plans).flat_map(|plans| plans.iter());
    let named = of_routes.chain(file.accounts.values().flat_map(|account| &account.plan));
    let mut names =
        named.map(|name| (name.as_str(), name.place)).chain(tested.map(|name| (name.as_str(), name.place)));
    match names.find(|(name, _)| !known.is_empty() && !name.contains('*') && !known.contains(name)) {
        Some((name, place)) => {
            Mistake::at(place, format!("no plan is named `{name}`; {}", suggest(name, &known)))
        }
        None => Ok(()),
    }
}

impl Policy {
    /// The priority of the caller's plan, or 0 if it has none that the policy defines.
    pub fn priority(&self, identity: &Identity) -> u32 {
        self.plans.of(identity).map_or(0, |plan| plan.priority)
    }

    /// What the caller may do: its credential's scopes as far as its plan has them, or else the plan's.
    pub fn scopes<'a>(&'a self, identity: &'a Identity) -> impl Iterator<Item = &'a str> {
        let of_plan = self.plans.scopes_of(identity);
        let own = if identity.has_plans_scopes { of_plan } else { Some(&identity.scopes[..]) };
        let own =
            own.into_iter().flatten().filter(move |scope| of_plan.is_none_or(|all| all.contains(scope)));
        own.map(String::as_str)
    }

    /// Whether `path` is where callers read their usage and takes a credential, whatever the routes say.
    #[inline]
    fn guards_usage_at(&self, path: &str) -> bool {
        self.published.usage_path.as_deref() == Some(path)
            && (self.file.takes_keys() || self.file.takes_tokens())
    }

    /// The headers in which this policy looks for a key or a token.
    pub fn credential_headers(&self) -> impl Iterator<Item = HeaderName> + use<> {
        self.file.key_header().into_iter().chain(self.file.takes_tokens().then_some(AUTHORIZATION))
    }
}

/// What the routes that a request might take demand of it, all together.
#[derive(Debug, Default)]
pub(crate) struct Clearance {
    pub(crate) bar: Option<Bar>,
    /// Whether it may pass a quota without an account.
    pub(crate) may_be_anonymous: bool,
}

impl Clearance {
    /// `all` is from [`Facts::under_each_method`].
    #[inline]
    pub(crate) fn of(all: &[Facts]) -> Self {
        let facts = &all[0];
        if facts.request.identity.is_none()
            && facts.policy.guards_usage_at(facts.request.path)
            && !facts.is_preflight()
        {
            let bar = facts.request.rejection.map_or(Bar::NoCredential, Bar::WrongCredential);
            Self { bar: Some(bar), may_be_anonymous: false }
        } else if facts.policy.routes.has_permissions || facts.request.rejection.is_some() {
            let mut clearance = Self::work_out(facts);
            let Facts { policy, request, .. } = facts;
            let may_hide =
                matches!(request.body, BodyState::Unavailable) && policy.may_override_in_body(request);
            let hidden_methods = if may_hide { &policy.body.distinct_methods[..] } else { &[] };
            let hidden = hidden_methods.iter().map(|method| Self::under(policy, request, method));
            let named = all[1..].iter().take_while(|other| other.group_index == facts.group_index);
            named.for_each(|other| clearance.restrict(Self::work_out(other)));
            if clearance.bar.is_none() {
                hidden.for_each(|other| clearance.restrict(other));
                clearance.bar.iter().for_each(|_| warn_of_unavailable_body());
            }
            clearance
        } else {
            Self::default()
        }
    }

    fn restrict(&mut self, other: Self) {
        self.bar = self.bar.take().or(other.bar);
        self.may_be_anonymous &= other.may_be_anonymous;
    }

    /// Whether the caller may make the request under the first method in `all`, but not under another.
    pub(super) fn depends_on_method(all: &[Facts]) -> bool {
        if !all[0].policy.routes.has_permissions {
            return false;
        }
        let own = Self::work_out(&all[0]);
        // Only a quota asks whether a caller may be anonymous.
        let is_spared = own.may_be_anonymous && !all[0].policy.file().quotas.is_empty();
        let is_stricter = |other: Self| other.bar.is_some() || (is_spared && !other.may_be_anonymous);
        own.bar.is_none() && all[1..].iter().map(Self::work_out).any(is_stricter)
    }

    fn under(policy: &Policy, request: &Request, method: &str) -> Self {
        Self::work_out(&Facts::new(policy, &Request { method, ..*request }))
    }

    fn work_out(facts: &Facts) -> Self {
        let (policy, request) = (facts.policy, facts.request);
        let (mut routes, is_certain) = policy.routes.possible(facts);
        // A browser sends a preflight with no credential, so only a route that names a method can bar it.
        if facts.is_preflight() {
            routes.retain(|route| route.condition.reads_method());
        }
        let all_say = |allowed: &[Auth]| {
            is_certain
                && routes.iter().all(|route| route.permission.auth.is_some_and(|it| allowed.contains(&it)))
        };
        let mut permissions = routes.iter().map(|route| &route.permission);
        let bar = match (request.rejection, request.identity) {
            (Some(reason), _) => (!all_say(&[Auth::None])).then_some(Bar::WrongCredential(reason)),
            (None, None) => {
                permissions.any(|it| it.auth == Some(Auth::Required)).then_some(Bar::NoCredential)
            }
            (None, Some(identity)) => permissions.find_map(|permission| lack(policy, permission, identity)),
        };
        Self { bar, may_be_anonymous: all_say(&[Auth::Optional, Auth::None]) }
    }
}

fn lack(policy: &Policy, Permission { scopes, plans, .. }: &Permission, identity: &Identity) -> Option<Bar> {
    if !plans.is_empty() && !identity.plan.as_ref().is_some_and(|plan| plans.contains(plan)) {
        return Some(Bar::Plans(plans.clone()));
    }
    let has = |wanted: &String| policy.scopes(identity).any(|scope| scope == wanted);
    (!scopes.iter().all(has)).then(|| Bar::Scopes(scopes.clone()))
}
