//! Judging a policy as a whole: what makes it unusable, and what is probably not meant.

mod addresses;
mod implications;
mod reach;
mod scope;
mod shadowed_overrides;
mod unverified_keys;
mod warnings;

use tidegate::policy::file::Auth;
use tidegate::{Attribute, Policy, PolicyError};

use self::implications::Implications;
pub(crate) use self::reach::shortfalls;
use self::warnings::Warning;
use crate::{access, gateway};

/// Each is a thread, and no machine has use for more.
const MAX_WORKERS: usize = 1024;

/// Everything that `serve` demands of a policy, short of having something to serve. Opens no socket.
pub(crate) fn validate(policy: &Policy) -> Result<(), PolicyError> {
    validate_attributes(policy)?;
    addresses::validate(policy)?;
    if let Some(workers) = policy.file().workers.filter(|workers| workers.0 > MAX_WORKERS) {
        let message = format!("these are threads, so one for each core is enough; the most is {MAX_WORKERS}");
        return Err(policy.error_at(workers.place, message));
    }
    access::check(policy)?;
    validate_demands(policy)?;
    gateway::check(policy)
}

/// The parts of a valid policy that are probably not intended, in the order of the file.
pub(crate) fn warnings(policy: &Policy) -> Vec<Warning> {
    let (mut found, implications) = (warnings::warnings(policy), Implications::new(policy));
    found.extend(shadowed_overrides::find_shadowed_overrides(policy, &implications));
    found.extend(unverified_keys::find_unverified_keys(policy, &implications));
    found.sort_by_key(|(location, _)| location.line);
    found
}

/// A limit by a value that no request can have would silently count by address, or not at all.
fn validate_attributes(policy: &Policy) -> Result<(), PolicyError> {
    for (attribute, place) in policy.file().balancing_attributes() {
        if let Some(mend) = missing_source(policy, attribute) {
            return Err(
                policy.error_at(place, format!("nothing in this policy supplies `{attribute}`\n{mend}"))
            );
        }
    }
    for limit in policy.limits() {
        for attribute in limit.by() {
            if let Some(mend) = missing_source(policy, attribute) {
                let (name, by) = (limit.name(), &attribute.value);
                let message =
                    format!("`{name}` counts by `{by}`, which nothing in this policy supplies\n{mend}");
                return Err(policy.error_at(attribute.place, message));
            }
        }
    }
    Ok(())
}

/// A route that demands a credential would be closed to everyone.
fn validate_demands(policy: &Policy) -> Result<(), PolicyError> {
    let file = policy.file();
    let mut demands = file.routes.iter().filter_map(|route| {
        let auth = route.auth.filter(|auth| **auth == Auth::Required).map(|auth| auth.place);
        let scope = route.scopes.as_ref().map(|scopes| scopes[0].place);
        auth.or(scope).or(route.plans.as_ref().map(|plans| plans[0].place))
    });
    match demands.next().filter(|_| !file.takes_keys() && !file.takes_tokens()) {
        Some(place) => Err(policy.error_at(place, format!("nobody could use this route\n{NO_CREDENTIALS}"))),
        None => Ok(()),
    }
}

const NO_CREDENTIALS: &str = "the policy verifies no credentials; set `identity.api_key` or `identity.jwt`";

/// If no request can have a value for `attribute`, how to mend that.
fn missing_source(policy: &Policy, attribute: &Attribute) -> Option<&'static str> {
    let (file, identity) = (policy.file(), &policy.file().identity);
    match attribute {
        Attribute::User | Attribute::App | Attribute::Claim(_) if !file.takes_tokens() => {
            Some("only a token has that; set `identity.jwt` or `identity.introspection`")
        }
        Attribute::ApiKey if !file.takes_keys() => Some("set `identity.api_key`, so that keys are verified"),
        _ if attribute.is_verified() && !file.takes_keys() && !file.takes_tokens() => Some(NO_CREDENTIALS),
        Attribute::Country if identity.geoip.is_none() && identity.country_header.is_none() => {
            Some("set `identity.geoip` or `identity.country_header`")
        }
        Attribute::ClientRegion if identity.geoip.is_none() && identity.client_region_header.is_none() => {
            Some("set `identity.geoip` or `identity.client_region_header`")
        }
        Attribute::Route if file.routes.is_empty() => Some("add `routes`, or use `path`"),
        Attribute::Region if file.region.is_none() => Some("say where this node runs, such as `region: eu`"),
        Attribute::Attr(_) if !file.listen.is_empty() && file.service.is_none() => {
            Some("requests to the gateway have no `attr:` values; use `header:NAME` or `query:NAME`")
        }
        Attribute::Domain if !file.listen.is_empty() && file.service.is_none() => {
            Some("only Envoy's calls to `service` have a domain; for a request's own, use `host`")
        }
        _ => None,
    }
}
