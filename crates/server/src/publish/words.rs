//! Limits and quotas as their consumers are told them.

use tidegate::policy::file::{CostSource, IfMissing};
use tidegate::policy::{Clause, Limit, QuotaTerms, Route, Terms};
use tidegate::words::{amount, duration, number};
use tidegate::{Algorithm, Attribute};

use super::page::code;

/// The headline, such as `10 per second`.
pub(super) fn allowance(terms: Option<&Terms>) -> String {
    let Some(terms) = terms else { return "Unlimited".to_owned() };
    match terms.quota() {
        Some(QuotaTerms { included: None, .. }) => "Unlimited".to_owned(),
        Some(_) => format!("{} included", amount(terms)),
        None => amount(terms),
    }
}

/// Whole sentences on how the allowance is spent and comes back.
pub(super) fn details(limit: &Limit, terms: &Terms, currency: Option<&str>) -> Vec<String> {
    if terms.quota().is_none() && terms.rule().rate().count() == 0 {
        return vec!["These requests are refused.".to_owned()];
    }
    let mut sentences = terms.quota().map_or_else(|| vec![renewal(terms)], |quota| sale(quota, currency));
    let floor = terms.at_floor().filter(|_| limit.adaptation().is_some());
    let remarks = [
        terms.counter_scope().map(|_| "These requests have a separate allowance.".to_owned()),
        cost(terms),
        terms.count().map(|count| format!("Only requests answered with {count} count.")),
        terms.overdraws().then(|| "Refused requests count too.".to_owned()),
        terms.block().map(|length| format!("Going over it blocks you for {}.", duration(length))),
        floor.map(|floor| format!("Under heavy load it may fall as low as {}.", amount(floor))),
    ];
    sentences.extend(remarks.into_iter().flatten());
    sentences
}

fn renewal(terms: &Terms) -> String {
    let rule = terms.rule();
    let (period, size) = (rule.rate().period(), number(rule.size()));
    match rule.algorithm() {
        _ if rule.is_slots() => "A request holds its place until its response has ended.".to_owned(),
        Algorithm::TokenBucket { wait, .. } if wait.is_zero() => {
            format!("Bursts of up to {size}, refilled steadily.")
        }
        Algorithm::TokenBucket { wait, .. } => format!(
            "Bursts of up to {size}, refilled steadily. Beyond that a request may be held for up to {}.",
            duration(wait)
        ),
        Algorithm::LeakyBucket { queue } => {
            format!(
                "Requests are evenly spaced, and up to {} can wait.",
                number(queue.unwrap_or(rule.size()))
            )
        }
        Algorithm::FixedWindow => match terms.timezone() {
            Some(zone) => format!("Starts afresh each calendar {period}, in {zone} time."),
            None => format!("Starts afresh every {period}, by the clock."),
        },
        Algorithm::AnchoredWindow => {
            format!("Each period of {} starts with your first request.", one(period))
        }
        Algorithm::SlidingWindow | Algorithm::SlidingLog => format!("Counted over the last {period}."),
    }
}

fn one(period: tidegate::Period) -> String {
    let words = period.to_string();
    if words.contains(' ') { words } else { format!("one {words}") }
}

fn sale(quota: &QuotaTerms, currency: Option<&str>) -> Vec<String> {
    let period = quota.period;
    if quota.included.is_none() {
        return vec![format!("Usage is metered per {period}.")];
    }
    let zone = quota.timezone();
    let renewal = match period.calendar() {
        None => format!("Renews every {period}."),
        Some(_) if period.to_string().contains("month") => {
            format!("Renews every {period} on your billing day, in {zone} time.")
        }
        Some(_) if period.to_string().contains("year") => {
            format!("Renews every {period} on your billing day in January, in {zone} time.")
        }
        Some(_) => format!("Renews every {period}, at midnight in {zone} time."),
    };
    let money = |sum: String| currency.map_or(sum.clone(), |currency| format!("{sum} {currency}"));
    let beyond = quota.billing.map_or("requests are refused".to_owned(), |billing| {
        let cap = billing.cap.map(|cap| {
            let most = money(billing.price.times(cap).to_string());
            format!(", for up to {} units ({most}) per {period}", number(cap))
        });
        format!("each unit costs {}{}", money(billing.price.to_string()), cap.unwrap_or_default())
    });
    let purchase = quota.purchase_url.as_ref().map(|url| format!("Buy credits at {}.", code(url)));
    let beyond = format!("After that, and any prepaid credits, {beyond}.");
    [renewal, beyond].into_iter().chain(purchase).collect()
}

fn cost(terms: &Terms) -> Option<String> {
    let Some(source) = terms.cost_source() else {
        return terms.cost().map(|cost| format!("Each request counts as {}.", number(cost)));
    };
    let real = match source {
        CostSource::ResponseBytes => "the bytes in its response",
        _ => "what it really used, such as its tokens",
    };
    let estimate = terms.cost().map_or("its route's cost".to_owned(), number);
    Some(format!("A request reserves {estimate}, and is then charged {real}."))
}

/// Such as `per account`.
pub(super) fn counted(limit: &Limit, has_credential: bool) -> String {
    let lacks_value = !has_credential && limit.by().iter().any(|by| by.is_verified());
    match limit.by() {
        [] => "for all callers together".to_owned(),
        _ if lacks_value && limit.if_missing() == IfMissing::Deny => {
            "by credential, and refused without one".to_owned()
        }
        _ if lacks_value => "per IP address".to_owned(),
        by => format!("per {}", Vec::from_iter(by.iter().map(|it| noun(it))).join(" and ")),
    }
}

fn noun(attribute: &Attribute) -> String {
    match attribute {
        Attribute::Ip => "IP address".to_owned(),
        Attribute::ApiKey => "API key".to_owned(),
        Attribute::UserAgent => "user agent".to_owned(),
        Attribute::Region => "serving region".to_owned(),
        Attribute::ClientRegion => "caller's region".to_owned(),
        Attribute::Header(name) => format!("{} header", code(name.as_str())),
        Attribute::Cookie(name) => format!("{} cookie", code(name)),
        Attribute::Query(name) | Attribute::Param(name) => format!("{} parameter", code(name)),
        Attribute::Form(name) => format!("{} field", code(name)),
        Attribute::Json(path) => format!("{} field", code(&path.to_string())),
        Attribute::Claim(name) => format!("{} claim", code(name)),
        Attribute::Attr(name) => code(name),
        other => other.to_string(),
    }
}

/// Such as `the method is PUT or DELETE and the path is /users`.
pub(super) fn condition(clauses: &[Clause]) -> String {
    let clause = |(attribute, values): &Clause| match &**values {
        [] => format!("the {} has certain values", noun(attribute)),
        _ => format!("the {} is {}", noun(attribute), either(values.iter().copied())),
    };
    Vec::from_iter(clauses.iter().map(clause)).join(" and ")
}

pub(super) fn either<'a>(values: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(values.map(code)).join(" or ")
}

/// What a route costs, such as `5 units`.
pub(super) fn route_cost(route: &Route) -> String {
    match route.cost() {
        0 => "Free".to_owned(),
        1 => "1 unit".to_owned(),
        cost => format!("{} units", number(cost)),
    }
}
