//! What a request would meet, and why.

use std::net::IpAddr;

use super::plan::{Access, bar_to, cost_under, counts_preflights, route_cost};
use super::subject::{Subject, counters_of, is_by_address};
use crate::policy::body::find_uncertainty;
use crate::policy::limit::Passed;
use crate::policy::upgrade::is_unmeterable_upgrade;
use crate::policy::{Bar, Limit, Route, Terms, Tier};
use crate::request::Facts;
use crate::{Attribute, Policy, Request};

#[derive(Debug)]
#[non_exhaustive]
pub struct Explanation<'a> {
    pub client: Option<IpAddr>,
    /// How the address was found, and anything that spares the request its limits, in words.
    pub notes: Vec<String>,
    /// More than one if servers could read the path in different ways. The request is sent to the first.
    pub routes: Vec<&'a Route>,
    pub forbidden: bool,
    /// Why the caller gets 401 or 403, if it does.
    pub bar: Option<Bar>,
    pub limits: Vec<(&'a Limit, Reason<'a>)>,
}

#[derive(Debug)]
pub enum Reason<'a> {
    /// `subject` says against whom, in words.
    Counts {
        tier: &'a Tier,
        terms: &'a Terms,
        cost: u64,
        subject: String,
    },
    /// The request lacks a value that the limit requires, or a quota cannot meter it.
    Refuses(String),
    Passes(String),
}

impl Policy {
    /// Follows the path of [`Limiter::decide`](crate::Limiter::decide) up to the store.
    pub fn explain<'a>(&'a self, request: &Request) -> Explanation<'a> {
        Facts::under_each_method(self, request, |all| self.explain_all(all))
    }

    fn explain_all<'a>(&'a self, all: &[Facts]) -> Explanation<'a> {
        let (facts, request) = (&all[0], all[0].request);
        let others = Vec::from_iter(
            all[1..]
                .iter()
                .take_while(|other| other.group_index == facts.group_index)
                .map(|other| other.request.method),
        );
        let (access, is_preflight) = (Access::of(facts), facts.is_preflight());
        let is_reached = |number: &usize| !is_preflight || counts_preflights(self, &self.limits[*number]);
        let bar = bar_to(all, (0..self.envoy.first_limit).filter(is_reached))
            .filter(|_| access != Access::Forbidden);
        let header = &self.locator.address_header;
        let notes = [
            (
                facts.client() != request.peer,
                format!("the address is from {header}, since the peer is a trusted proxy"),
            ),
            (
                !facts.origin.is_peer_trusted && request.headers.contains_key(header),
                format!("{header} is ignored, since the peer is not in identity.trusted_proxies"),
            ),
            (
                access == Access::Forbidden,
                "the lists under `networks` refuse this address with 403".to_owned(),
            ),
            (access == Access::Exempt, "the address is in networks.exempt".to_owned()),
            (is_preflight, "this is a browser's preflight".to_owned()),
            (
                facts.group_index.is_some(),
                "the body is a JSON array, and each element that matches is counted".to_owned(),
            ),
            (!others.is_empty(), format!("a server may take this for {}", others.join(" or "))),
        ];

        let own = self.limits[..self.envoy.first_limit].iter().enumerate();
        let limits = own.chain(self.limits.iter().enumerate().next_back().filter(|_| is_preflight)).map(
            |(number, limit)| {
                let reason = match () {
                    () if access == Access::Forbidden || (access == Access::Exempt && !limit.is_quota()) => {
                        Reason::Passes("the address is listed under `networks`".to_owned())
                    }
                    () if number < self.limits().len() && !is_reached(&number) => {
                        Reason::Passes("preflights have a cap of their own".to_owned())
                    }
                    () if bar.is_some()
                        && limit.select_among(all).is_ok_and(|(facts, ..)| !is_by_address(limit, facts)) =>
                    {
                        Reason::Passes("a caller who is kept out is counted only by its address".to_owned())
                    }
                    () => reason(limit, all),
                };
                (limit, reason)
            },
        );
        let mut routes: Vec<_> = facts.routes.iter().map(|taken| &self.routes()[taken.route]).collect();
        routes.dedup_by_key(|route| route.name().to_owned());
        Explanation {
            client: facts.client(),
            notes: notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect(),
            routes,
            forbidden: access == Access::Forbidden,
            limits: limits.collect(),
            bar,
        }
    }
}

fn reason<'a>(limit: &'a Limit, all: &[Facts]) -> Reason<'a> {
    let (facts, tier, terms) = match limit.select_among(all) {
        Ok(selected) => selected,
        Err(Passed::When(test)) => return Reason::Passes(format!("only when {test}")),
        Err(Passed::Unless(condition)) => return Reason::Passes(format!("not when {condition}")),
        Err(Passed::Unlimited(tier)) if tier.condition().is_empty() => {
            return Reason::Passes("unlimited".to_owned());
        }
        Err(Passed::Unlimited(tier)) => {
            return Reason::Passes(format!("unlimited when {}", tier.condition()));
        }
    };
    let mut subject = match counters_of(limit, terms, facts, |_| {}) {
        Subject::Named if limit.by.is_empty() => "everyone together".to_owned(),
        Subject::Named => {
            limit.by.iter().map(|attribute| show(attribute, facts)).collect::<Vec<_>>().join(", ")
        }
        Subject::Address(hidden) if facts.field(hidden).is_doubtful => {
            format!("{} too, as the body may hide {hidden}", show(&Attribute::Ip, facts))
        }
        Subject::Address(missing) => format!("{}, as there is no {missing}", show(&Attribute::Ip, facts)),
        Subject::Skipped(missing) => return Reason::Passes(format!("there is no {missing}")),
        Subject::Denied(missing) => return Reason::Refuses(format!("there is no {missing}")),
    };
    if limit.is_quota() && is_unmeterable_upgrade(terms, facts.request) {
        return Reason::Refuses("a protocol upgrade has no response to read the cost from".to_owned());
    }
    if let Some((_, detail)) = find_uncertainty(limit, all) {
        return Reason::Refuses(detail.to_owned());
    }
    for (.., other) in limit.select_ambiguous(all, terms) {
        let counter = other
            .counter_scope()
            .map_or("the limit's own counter".to_owned(), |label| format!("the counter `{label}`"));
        subject += &format!(", and also in {counter}, since servers may interpret this request differently");
    }
    let cost = cost_under(limit, terms, facts, route_cost(all));
    Reason::Counts { tier: &limit.tiers[tier], terms, cost, subject }
}

fn show(attribute: &Attribute, facts: &Facts) -> String {
    let value = match (attribute, facts.client().map(|client| facts.policy.locator.group(client))) {
        (Attribute::Ip, Some(group)) if group.prefix_len() == group.max_prefix_len() => {
            group.addr().to_string()
        }
        (Attribute::Ip, Some(group)) => group.to_string(),
        _ if attribute.may_be_secret() => "(hidden)".to_owned(),
        _ => {
            let values: Vec<_> = facts
                .values(attribute)
                .iter()
                .map(|value| format!("{:?}", String::from_utf8_lossy(value)))
                .collect();
            values.join(" and ")
        }
    };
    format!("{attribute} {value}")
}
