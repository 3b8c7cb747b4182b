//! Made-up clients that meet a policy's own routes, limits and plans.

use std::net::{IpAddr, Ipv4Addr};

use indexmap::IndexMap;
use ipnet::IpNet;
use tidegate::policy::file::{Auth, Conditions, Scalar, Scope, Text};
use tidegate::policy::{Limit, Route};
use tidegate::{Attribute, Policy};

use crate::field::name_of;

/// The values that a kind of request must have, by the names of their fields.
pub(super) type Kind = IndexMap<String, String>;

/// So many kinds are enough to tell a policy's story.
const MOST_KINDS: usize = 24;

/// One for each route, and one for each condition of a limit or an override that those do not already meet.
pub(super) fn kinds(policy: &Policy) -> Vec<Kind> {
    let file = policy.file();
    let limits =
        file.limits.values().map(|it| (&it.when, Vec::from_iter(it.overrides.iter().map(|it| &it.when))));
    let quotas =
        file.quotas.values().map(|it| (&it.when, Vec::from_iter(it.overrides.iter().map(|it| &it.when))));
    let mut kinds = Vec::new();
    for (when, overrides) in limits.chain(quotas) {
        let mut kind = Kind::new();
        when.iter().for_each(|when| meet(&mut kind, when, policy));
        kinds.push(kind.clone());
        kinds.extend(overrides.into_iter().map(|when| {
            let mut kind = kind.clone();
            meet(&mut kind, when, policy);
            kind
        }));
    }
    for route in 0..file.routes.len() {
        kinds.push(Kind::new());
        take_route(kinds.last_mut().expect("one was just added"), route, policy);
    }
    // A limit that spares verified callers needs some who are not.
    let spares = |limit: &Limit| {
        limit.unless().is_some_and(|it| it.attributes().any(|(key, _)| *key == Attribute::Authenticated))
    };
    if policy.limits().iter().any(spares) {
        let mut kind = Kind::from([("authenticated".into(), "false".into())]);
        let is_open = |route: &Route| route.permission().auth.is_some_and(|auth| auth != Auth::Required);
        policy
            .routes()
            .iter()
            .position(is_open)
            .into_iter()
            .for_each(|route| take_route(&mut kind, route, policy));
        kinds.push(kind);
    }

    let mut distinct: Vec<Kind> = Vec::new();
    kinds.into_iter().for_each(|kind| distinct.extend((!distinct.contains(&kind)).then_some(kind)));
    distinct.extend(distinct.is_empty().then(Kind::new));
    distinct.truncate(MOST_KINDS);
    distinct
}

fn meet(kind: &mut Kind, conditions: &Conditions, policy: &Policy) {
    for (attribute, values) in conditions {
        let wanted = &values[0].value;
        match &attribute.value {
            Attribute::Route => {
                let stem = wanted.split('*').next().unwrap_or_default();
                let named =
                    |test: &dyn Fn(&str) -> bool| policy.routes().iter().map(Route::name).position(test);
                let route = named(&|name| name == wanted).or_else(|| named(&|name| name.starts_with(stem)));
                route.into_iter().for_each(|route| take_route(kind, route, policy));
            }
            attribute => drop(kind.insert(name_of(attribute), wanted.clone())),
        }
    }
}

fn take_route(kind: &mut Kind, route: usize, policy: &Policy) {
    let (written, permission) = (&policy.file().routes[route], policy.routes()[route].permission());
    for (key, values) in [("path", &written.path), ("method", &written.method), ("host", &written.host)] {
        kind.extend(values.as_ref().map(|values| (key.to_owned(), values[0].value.clone())));
    }
    let has_scopes = |scopes: &[Text<Scope>]| {
        permission.scopes.iter().all(|wanted| scopes.iter().any(|scope| scope.as_str() == wanted))
    };
    let mut plans = policy.file().plans.iter().filter(|_| !permission.scopes.is_empty());
    let enough =
        plans.find(|(_, plan)| plan.as_ref().and_then(|plan| plan.scopes.as_deref()).is_none_or(has_scopes));
    let plan = permission.plans.first().map(String::as_str).or(enough.map(|(name, _)| name.as_str()));
    kind.extend(plan.map(|plan| ("plan".to_owned(), plan.to_owned())));
    kind.extend((!permission.scopes.is_empty()).then(|| ("scopes".to_owned(), permission.scopes.join(" "))));
}

/// The fields of every request of the client with this number.
pub(super) fn client(kind: &Kind, number: u32, policy: &Policy) -> Kind {
    let read = || policy.limits().iter().flat_map(Limit::attributes).map(|(attribute, _)| attribute);
    let wants_identity = read()
        .any(|attribute| attribute.is_verified() || *attribute == Attribute::Authenticated)
        || policy.routes().iter().any(|route| route.permission().auth == Some(Auth::Required));
    let is_verified =
        wants_identity && kind.get("authenticated").is_none_or(|wanted| bool::parse(wanted) == Ok(true));

    let own =
        [("method", "GET"), ("path", "/"), ("host", "api.example.com"), ("user_agent", "simulated/1.0")];
    let mut fields = Kind::from_iter(own.map(|(name, value)| (name.to_owned(), value.to_owned())));
    let counted_by = policy.limits().iter().flat_map(Limit::by).map(|attribute| &attribute.value);
    let varied = counted_by.filter(|attribute| is_verified || !attribute.is_verified()).map(name_of);
    let verified =
        ["account", "api_key", "user", "app"].into_iter().filter(|_| is_verified).map(str::to_owned);
    fields.extend(
        varied
            .filter(|name| name.contains(':') || name == "user_agent")
            .chain(verified)
            .map(|name| (name, format!("client-{number}"))),
    );
    let plans = &policy.file().plans;
    let plan = plans.get_index(number as usize % plans.len().max(1)).filter(|_| is_verified);
    fields.extend(plan.map(|(name, _)| ("plan".to_owned(), name.as_str().to_owned())));
    fields.extend(
        kind.iter().map(|(name, pattern)| (name.clone(), pattern.replace("**", "*").replace('*', "x"))),
    );

    let segment = |part: &str| match part.strip_prefix('{').and_then(|name| name.strip_suffix('}')) {
        Some(name) => kind.get(&format!("param:{name}")).cloned().unwrap_or_else(|| number.to_string()),
        None => part.to_owned(),
    };
    fields["path"] = Vec::from_iter(fields["path"].split('/').map(segment)).join("/");
    let allowed = policy.file().networks.allow.values().next().copied();
    let network = kind.get("ip").and_then(|network| IpNet::parse(network).ok()).or(allowed);
    fields.insert("ip".to_owned(), address_in(network, number).to_string());
    fields
}

/// Whether it counts by nothing that tells one made-up client from another.
pub(super) fn is_shared(limit: &Limit) -> bool {
    use Attribute::*;
    let mut by = limit.by().iter();
    by.all(|by| matches!(by.value, Route | Method | Host | Path | Plan | Authenticated | Region))
}

/// By default in 198.18.0.0/15, which is set aside for tests.
fn address_in(network: Option<IpNet>, number: u32) -> IpAddr {
    match network.unwrap_or(IpNet::new_assert(Ipv4Addr::new(198, 18, 0, 0).into(), 15)) {
        IpNet::V4(v4) => IpAddr::V4((v4.network().to_bits() | (number & v4.hostmask().to_bits())).into()),
        IpNet::V6(v6) => {
            let own = (u128::from(number) << 64 | u128::from(number)) & v6.hostmask().to_bits();
            IpAddr::V6((v6.network().to_bits() | own).into())
        }
    }
}
