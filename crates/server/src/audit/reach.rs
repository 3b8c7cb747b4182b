//! What each way into a node cannot enforce of a limit.

use tidegate::policy::{Limit, Terms, Tier};
use tidegate::{Attribute, Policy};

/// A remark for each shortfall. The gateway alone has none, since a policy that asks too much of it is invalid.
pub(crate) fn shortfalls(policy: &Policy, limit: &Limit) -> Vec<String> {
    use Attribute::*;
    if policy.file().service.is_none() {
        return Vec::new();
    }
    let used = |is_lacking: fn(&Attribute) -> bool| {
        let mut names: Vec<_> = limit
            .attributes()
            .filter(|(used, _)| is_lacking(used))
            .map(|(used, _)| used.to_string())
            .collect();
        names.sort();
        names.dedup();
        (!names.is_empty()).then(|| names.join(" or "))
    };
    let any = |holds: fn(&Terms) -> bool| limit.tiers().iter().filter_map(Tier::terms).any(holds);
    let blind = |shortfall: &str| format!("forward auth and Envoy's rate limit calls {shortfall}");
    let http = if policy.file().listen.is_empty() {
        "forward auth has"
    } else {
        "the gateway and forward auth have"
    };
    let of_http = |used: &Attribute| {
        used.is_verified()
            || matches!(
                used,
                UserAgent | Route | Method | Host | Path | Header(_) | Query(_) | Cookie(_) | Param(_)
            )
    };
    let remarks = [
        any(|terms| terms.rule().holds_requests())
            .then(|| blind("cannot hold a request, and refuse it instead")),
        any(|terms| terms.concurrent().is_some())
            .then(|| blind("cannot hold a slot, so it does not apply to them")),
        any(|terms| terms.cost_source().is_some())
            .then(|| blind("see no response, so the estimate stands as the cost")),
        any(|terms| terms.count().is_some()).then(|| blind("see no response, so every status counts")),
        used(Attribute::is_of_body).map(|names| blind(&format!("see no body, so they have no {names}"))),
        used(|used| matches!(used, Attr(_))).map(|names| format!("{http} no {names}")),
        used(|used| *used == Domain).map(|_| "only Envoy's rate limit calls have a domain".into()),
        used(of_http).map(|names| format!("Envoy's rate limit calls have no {names}")),
    ];
    remarks.into_iter().flatten().collect()
}
