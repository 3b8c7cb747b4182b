//! Quotas and permissions, in plain words.

use tidegate::policy::file::Auth;
use tidegate::policy::{Bar, Permission, QuotaTerms, Terms};
use tidegate::words::{number, scopes};

/// Such as `1,000 per hour included, then any credits, then refused`.
pub(super) fn quota(terms: &QuotaTerms) -> String {
    let Some(included) = terms.included else { return format!("unlimited, metered per {}", terms.period) };
    let beyond = terms.billing.map_or("refused".to_owned(), |billing| {
        let cap =
            billing.cap.map_or("with no cap".to_owned(), |cap| format!("for up to {} units", number(cap)));
        format!("billed at {} a unit {cap}", billing.price)
    });
    format!("{} per {} included, then any credits, then {beyond}", number(included), terms.period)
}

/// The worst case, and then how it comes about.
pub(super) fn quota_worst_case(terms: &QuotaTerms, tier: &Terms) -> (String, String) {
    let Some(most) = terms.most() else {
        let cause = if terms.included.is_some() { "there is no `cap`" } else { "it only meters" };
        return ("refuses nothing".to_owned(), cause.to_owned());
    };
    let bill = terms.billing.and_then(|billing| Some(billing.price.times(billing.cap?)));
    let bill = bill.map_or("nothing is billed".to_owned(), |amount| format!("a bill of {amount}"));
    let allowance = format!("{} units per {}, and the account's credits", number(most), terms.period);
    if tier.cost_source().is_none() {
        return (allowance, bill);
    }
    let in_flight = match tier.cost().and_then(|estimate| most.checked_div(estimate)) {
        Some(count) => format!("without credits, up to {} can be in flight at once", number(count)),
        None => "a `concurrent` limit bounds how many are in flight".to_owned(),
    };
    let bound =
        format!("unbounded: whatever requests in flight cost beyond their estimates, on top of {allowance}");
    (bound, format!("{in_flight}, and each is charged its actual cost in full; {bill}"))
}

/// `None` if the route says nothing of its callers.
pub(in crate::cli) fn permission(permission: &Permission) -> Option<String> {
    let mut words = match permission.auth? {
        Auth::Required => "needs a credential",
        Auth::Optional => "needs no credential, and refuses a wrong one",
        Auth::None => "needs no credential, and ignores a wrong one",
    }
    .to_owned();
    if !permission.scopes.is_empty() {
        words += &format!(", with {}", scopes(&permission.scopes));
    }
    if !permission.plans.is_empty() {
        words += &format!(", on the plan {}", permission.plans.join(" or "));
    }
    Some(words)
}

pub(in crate::cli) fn bar(bar: &Bar) -> String {
    let cause = match bar {
        Bar::NoCredential => "it has no credential".to_owned(),
        Bar::NoAccount => "it meets a quota, and has no account to charge".to_owned(),
        Bar::Scopes(names) => format!("it needs {}", scopes(names)),
        Bar::Plans(plans) => format!("it needs the plan {}", plans.join(" or ")),
        _ => "its credential is wrong".to_owned(),
    };
    format!("refused with {}, because {cause}", bar.status().as_u16())
}
