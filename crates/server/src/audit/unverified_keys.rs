//! Limits that a client escapes by sending a new value with each request.

use tidegate::policy::file::{self, IfMissing};
use tidegate::policy::{Limit, Tier};
use tidegate::{Attribute, Policy};

use super::implications::Implications;
use super::scope::Scope;
use super::warnings::Warning;

/// Warns of each limit by an unverified value, unless a limit by address or by a verified value also applies.
pub(super) fn find_unverified_keys<'a>(policy: &'a Policy, implications: &Implications<'a>) -> Vec<Warning> {
    let enforced = (policy.limits().iter().zip(policy.file().limits.values().map(|section| &**section)))
        .filter(|(limit, written)| {
            !written.shadow.is_some_and(|is_shadow| *is_shadow)
                && limit.tiers().iter().find_map(Tier::terms).is_some()
        });
    let build_scope = |written: &'a file::Limit| {
        written.when.as_ref().map(|when| implications.build_scope(when)).unwrap_or_default()
    };
    let bounding = enforced.clone().filter(|(limit, _)| bounds_each_client(policy, limit));
    let bounded_scopes: Vec<Scope> = bounding.map(|(_, written)| build_scope(written)).collect();
    let check_limit = |(limit, written): (&Limit, &'a file::Limit)| {
        let attribute = limit.by().iter().find(|attribute| is_unverified(policy, attribute))?;
        let scope = build_scope(written);
        let message = format!(
            "`{}` counts by `{}`, which is not verified, so every made-up value gets a fresh counter\n\
             count by a verified attribute such as `api_key`, or add a limit by `ip`",
            limit.name(),
            attribute.value
        );
        (!bounded_scopes.iter().any(|bounded| bounded.covers(&scope))).then_some((attribute.place, message))
    };
    enforced.filter_map(check_limit).collect()
}

/// Whether one client has a fixed number of counters under `limit`, and is always counted in one of them.
fn bounds_each_client(policy: &Policy, limit: &Limit) -> bool {
    let identifies_client = |attribute: &Attribute| {
        *attribute == Attribute::Ip || (attribute.is_verified() && limit.if_missing() != IfMissing::Skip)
    };
    limit.by().iter().any(|attribute| identifies_client(attribute))
        && !limit.by().iter().any(|attribute| is_unverified(policy, attribute) || attribute.is_of_body())
}

/// A path parameter or a body field is left out: it names what is protected, such as the user of a login.
fn is_unverified(policy: &Policy, attribute: &Attribute) -> bool {
    let identity = &policy.file().identity;
    match attribute {
        Attribute::Header(name) => {
            let of_proxy =
                [&identity.address_header, &identity.country_header, &identity.client_region_header];
            !of_proxy.into_iter().flatten().any(|header| **header == *name)
                && !policy.credential_headers().any(|header| header == *name)
        }
        Attribute::Query(name) => {
            identity.api_key.as_ref().and_then(|key| key.query.as_deref()).is_none_or(|query| query != name)
        }
        Attribute::Cookie(_) | Attribute::UserAgent => true,
        _ => false,
    }
}
