//! A limit's terms and worst case, in plain words.

mod access;

use std::time::Duration;

use tidegate::policy::file::{IfMissing, OnStoreFailure};
use tidegate::policy::{Limit, Terms};
use tidegate::words::{amount, duration, number};
use tidegate::{Algorithm, Attribute, Policy, Rule};

pub(super) use self::access::{bar, permission};

/// Such as `10 per second, token-bucket, burst 20`.
pub(super) fn terms(terms: &Terms) -> String {
    if let Some(quota) = terms.quota() {
        return format!("quota of {}", access::quota(quota));
    }
    let rule = terms.rule();
    let algorithm = match rule.algorithm() {
        Algorithm::TokenBucket { .. } => format!("token-bucket, burst {}", number(rule.size())),
        Algorithm::LeakyBucket { queue } => {
            format!("leaky-bucket, queue {}", number(queue.unwrap_or(rule.size())))
        }
        Algorithm::FixedWindow => "fixed-window".to_owned(),
        Algorithm::AnchoredWindow => "anchored-window".to_owned(),
        Algorithm::SlidingWindow => "sliding-window".to_owned(),
        Algorithm::SlidingLog => "sliding-log".to_owned(),
    };
    let mut parts = vec![amount(terms)];
    parts.extend(terms.concurrent().is_none().then_some(algorithm));
    parts.extend(terms.timezone().map(|zone| format!("by the calendar in {zone}")));
    parts.extend(
        (terms.enforced() != rule).then(|| format!("{} with grace", number(terms.enforced().rate().count()))),
    );
    parts.extend(terms.is_shadow().then(|| "shadow".to_owned()));
    parts.join(", ")
}

/// What a request is charged, if that is not simply its route's cost.
pub(super) fn cost(terms: &Terms) -> Option<String> {
    let Some(source) = terms.cost_source() else {
        return terms.cost().map(|cost| format!("every request costs {}", number(cost)));
    };
    let estimate = terms.cost().map_or("the route's cost".to_owned(), number);
    Some(format!("reserves {estimate}, then settles from {source}, even into debt"))
}

/// What else can change a client's standing.
pub(super) fn consequences(limit: &Limit, terms: &Terms) -> impl Iterator<Item = String> + use<> {
    let lowered = limit.adaptation().zip(terms.at_floor());
    let remarks = [
        describe_counter(limit, terms),
        terms.count().map(|count| format!("only a status of {count} stays charged")),
        terms.overdraws().then(|| "refused requests are charged too".to_owned()),
        terms.block().map(|length| format!("a client that exceeds it is refused for {}", duration(length))),
        lowered.map(|(adaptation, floor)| {
            let signal = adaptation.signal.as_str();
            format!("the signal `{signal}` can lower it to {}, the lowest plans first", amount(floor))
        }),
    ];
    remarks.into_iter().flatten()
}

/// Which counter `terms` charge, if `limit` has more than one for a client.
fn describe_counter(limit: &Limit, terms: &Terms) -> Option<String> {
    match terms.counter_scope() {
        Some(label) => {
            let name = terms.quota().map_or(label, |quota| &quota.counter_name);
            Some(format!("has its own counter, `{name}`, so its worst case adds to the limit's"))
        }
        None => limit
            .has_scoped_counters()
            .then(|| "excludes the requests of overrides with their own counter".to_owned()),
    }
}

/// No stretch of one period sends on more units than this, if no request costs more than `cost`.
fn most_in_a_period(rule: &Rule, cost: u64) -> u64 {
    let count = rule.rate().count();
    match rule.algorithm() {
        Algorithm::TokenBucket { .. } => rule.size() + count,
        // A request leaves with its first unit.
        Algorithm::LeakyBucket { .. } => count + cost.clamp(1, rule.size()) - 1,
        Algorithm::FixedWindow | Algorithm::AnchoredWindow => 2 * count,
        Algorithm::SlidingWindow => 2 * count - 1,
        Algorithm::SlidingLog => count,
    }
}

/// The worst case, and then how it comes about. `route_cost` is the highest of any route.
pub(super) fn worst_case(terms: &Terms, route_cost: u64) -> (String, String) {
    if let Some(quota) = terms.quota() {
        return access::quota_worst_case(quota, terms);
    }
    let (rule, cost) = (terms.enforced(), terms.cost().unwrap_or(route_cost));
    let (count, period) = (number(rule.rate().count()), rule.rate().period().to_string());
    let shadow = if terms.is_shadow() { "refuses and holds nothing; if enforced, " } else { "" };
    if rule.rate().count() == 0 {
        return (format!("{shadow}refuses every request"), "its count is 0".to_owned());
    }
    if rule.is_slots() {
        return (
            format!("{shadow}at most {count} in flight"),
            "each until its response has ended".to_owned(),
        );
    }
    let (cause, hold) = match rule.algorithm() {
        Algorithm::TokenBucket { wait, .. } => {
            (format!("{} at once from a full bucket, then {count} as it refills", number(rule.size())), wait)
        }
        Algorithm::LeakyBucket { queue } => {
            let hold = Duration::from_micros(rule.time_for(queue.unwrap_or(rule.size())));
            ("evenly spaced, in order of arrival".to_owned(), hold)
        }
        Algorithm::FixedWindow | Algorithm::AnchoredWindow => {
            (format!("{count} before a window's edge and {count} right after it"), Duration::ZERO)
        }
        Algorithm::SlidingWindow => {
            (format!("{count} at once as a window ends, and the rest spread over the next"), Duration::ZERO)
        }
        Algorithm::SlidingLog => ("they may all come at once".to_owned(), Duration::ZERO),
    };
    let most = most_in_a_period(rule, cost);
    let unit = if cost == 1 && terms.cost_source().is_none() { "request" } else { "unit" };
    let amount = format!("{} {unit}{}", number(most), if most == 1 { "" } else { "s" });
    // Calendar periods differ in length, so a stretch of one can hold two edges.
    let stretch = if rule.calendar().is_some() {
        "across a window's edge".to_owned()
    } else {
        format!("in any {period}")
    };
    let hold =
        if hold.is_zero() { String::new() } else { format!(", each held for up to {}", duration(hold)) };
    let counted = if terms.count().is_some() { " that stay charged" } else { "" };
    let debt = if terms.cost_source().is_some() {
        ", and what requests in flight cost beyond their estimates"
    } else {
        ""
    };
    (format!("{shadow}at most {amount}{counted} {stretch}{hold}{debt}"), cause)
}

/// Who shares a counter, and which requests are counted.
pub(super) fn subject(limit: &Limit) -> String {
    let by: Vec<_> = limit.by().iter().map(|attribute| attribute.value.to_string()).collect();
    let mut words = match &*by {
        [] => "everyone together".to_owned(),
        [one] => format!("each {one}"),
        several => format!("each combination of {}", several.join(" and ")),
    };
    words.extend(limit.ignores_case().then_some(" in any letter case"));
    if !limit.when().is_empty() {
        words += &format!(", when {}", limit.when());
    }
    words.extend(limit.unless().map(|unless| format!(", unless {unless}")));
    words
}

/// What happens to a request that lacks a value in `by`, if one can.
pub(super) fn if_missing(limit: &Limit) -> Option<String> {
    use Attribute::{Authenticated, Ip, Method, Path, Region};
    let optional =
        limit.by().iter().filter(|by| !matches!(by.value, Authenticated | Ip | Method | Path | Region));
    let optional: Vec<_> = optional.map(|attribute| attribute.value.to_string()).collect();
    let fate = match limit.if_missing() {
        _ if limit.is_quota() => "gets 401, unless its route says that `auth` is optional",
        IfMissing::Address => "is counted by its address",
        IfMissing::Skip => "escapes this limit",
        IfMissing::Deny => "is refused",
    };
    (!optional.is_empty()).then(|| format!("a request with no {} {fate}", optional.join(" or no ")))
}

/// How a shared store can change the worst case.
pub(super) fn sharing(policy: &Policy, limit: &Limit) -> Option<String> {
    if limit.is_quota() {
        return None;
    }
    let Some(sharing) = limit.sharing() else {
        let is_fleet = policy.limits().iter().any(|other| other.sharing().is_some() && !other.is_quota());
        return is_fleet.then(|| "counted on each node alone".to_owned());
    };
    let accuracy = sharing.tolerance.map_or("exactly".to_owned(), |tolerance| format!("within {tolerance}"));
    let fallback = match sharing.on_failure {
        OnStoreFailure::Local => "each node admits its share",
        OnStoreFailure::Allow => "every request passes",
        OnStoreFailure::Deny => "every request gets 503",
    };
    Some(format!("shared by all nodes, {accuracy}; while the store `{}` is down, {fallback}", sharing.store))
}

#[cfg(test)]
mod tests {
    use tidegate::{RateLimiter, VirtualClock};

    use super::*;

    /// The most that a client sends on in one second, if it calls once, pauses, and then takes all it can.
    fn greediest(rule: Rule, pause: u64) -> u64 {
        let clock = VirtualClock::new();
        let limiter = RateLimiter::builder().rule(rule).clock(&clock).build().unwrap();
        let is_anchored = rule.algorithm() == Algorithm::AnchoredWindow;
        let mut sent = Vec::from_iter((is_anchored && limiter.check("a").is_allowed()).then_some(0));
        clock.advance(Duration::from_millis(pause));
        for now in pause..pause + 3000 {
            let outcomes =
                std::iter::repeat_with(|| limiter.check("a")).take_while(tidegate::Outcome::is_allowed);
            sent.extend(outcomes.map(|outcome| now + outcome.delay().as_millis() as u64));
            clock.advance(Duration::from_millis(1));
        }
        let within = |start: &u64| sent.iter().filter(|at| (*start..start + 1000).contains(at)).count();
        sent.iter().map(within).max().unwrap() as u64
    }

    #[test]
    fn the_stated_worst_case_is_never_passed_and_is_reached_within_one() {
        for algorithm in [
            Algorithm::TOKEN_BUCKET,
            Algorithm::TokenBucket { burst: Some(3), wait: Duration::from_millis(500) },
            Algorithm::LeakyBucket { queue: Some(25) },
            Algorithm::FixedWindow,
            Algorithm::AnchoredWindow,
            Algorithm::SlidingWindow,
            Algorithm::SlidingLog,
        ] {
            let rule = Rule::new("10/s".parse().unwrap(), algorithm).unwrap();
            let seen = [0, 500, 999].map(|pause| greediest(rule, pause)).into_iter().max().unwrap();
            let stated = most_in_a_period(&rule, 1);
            assert!((stated - 1..=stated).contains(&seen), "{algorithm:?}: stated {stated}, saw {seen}");
        }
    }
}
