//! What a policy may tell its consumers, and where.

use http::{HeaderMap, Uri};

use super::condition::{Condition, Matching, Test};
use super::error::Mistake;
use super::file::{IfMissing, PolicyFile, Text};
use super::{Limit, Policy, Terms, Tier};
use crate::request::{Facts, Path};
use crate::{Attribute, Identity, Request};

const USAGE_PATH: &str = "/.well-known/tidegate/usage";

/// The paths that the gateway answers itself.
#[derive(Debug)]
#[non_exhaustive]
pub struct Published {
    /// Where the gateway serves the page.
    pub docs_path: Option<String>,
    pub usage_path: Option<String>,
}

/// A test that anyone may know of: the attribute has one of the values. They are left out if they may be secret.
pub type Clause<'a> = (&'a Attribute, Vec<&'a str>);

/// One limit or quota, as one kind of caller meets it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Offer<'a> {
    pub limit: &'a Limit,
    pub when: Vec<Clause<'a>>,
    pub unless: Vec<Clause<'a>>,
    /// The first whose clauses hold is used, and the last has none. `None` is unlimited.
    pub cases: Vec<(Vec<Clause<'a>>, Option<&'a Terms>)>,
}

impl Published {
    pub(crate) fn new(file: &PolicyFile) -> Result<Self, Mistake> {
        let written = &file.consumers;
        if let Some(url) = written.base_url.as_ref().filter(|url| !is_url(url) || url.contains(['?', '#'])) {
            return Mistake::at(url.place, "expected a URL, such as `https://api.example.com`");
        }
        let docs_path = match &written.docs {
            None => None,
            Some(url) if is_url(url) => None,
            Some(path) if is_path(path) => Some(path.value.clone()),
            Some(Text { place, .. }) => {
                return Mistake::at(*place, "expected a path such as `/limits`, or a URL with no login");
            }
        };
        let usage_path = match &written.usage {
            None => (file.takes_keys() || file.takes_tokens()).then(|| USAGE_PATH.to_owned()),
            Some(word) => match word.to_ascii_lowercase().as_str() {
                "off" | "false" => None,
                "on" | "true" => Some(USAGE_PATH.to_owned()),
                _ if is_path(word) => Some(word.value.clone()),
                _ => return Mistake::at(word.place, "expected a path such as `/usage`, `on` or `off`"),
            },
        };
        if let Some(docs) = written.docs.as_ref().filter(|docs| usage_path.as_ref() == Some(&docs.value)) {
            return Mistake::at(docs.place, "`usage` has this path; choose another");
        }
        Ok(Self { docs_path, usage_path })
    }
}

/// Whether it can stand in a header and between angle brackets as it is.
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_graphic() && !b"<>\"\\`{}*".contains(&byte))
}

fn is_path(text: &str) -> bool {
    is_plain(text) && text.starts_with('/') && !text.starts_with("//") && !text.contains(['?', '#'])
}

fn is_url(text: &str) -> bool {
    let is_public = |url: Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
    };
    is_plain(text) && text.parse().is_ok_and(is_public)
}

/// Whether one caller's requests differ in it as a matter of course.
pub(crate) fn varies_by_request(attribute: &Attribute) -> bool {
    use Attribute::{Attr, Domain, Form, Json, Method, Param, Path, Query, Route};
    matches!(attribute, Route | Method | Path | Query(_) | Param(_) | Form(_) | Json(_) | Attr(_) | Domain)
}

impl Limit {
    /// The tier for this caller's requests in general, which may have any value of an attribute that `varies`,
    /// and then one for each separate counter that some of them use. Empty if the limit applies to none.
    pub(crate) fn list_caller_tiers(
        &self,
        facts: &Facts,
        varies: fn(&Attribute) -> bool,
    ) -> Vec<(usize, &Terms)> {
        let always = |condition: &Condition, matching| {
            condition.tests.iter().all(|test| !varies(&test.attribute) && test.passes(facts, matching))
        };
        let may_hold = |test: &Test| varies(&test.attribute) || test.passes(facts, Matching::Broad);
        let is_spared = self.unless.as_ref().is_some_and(|unless| always(unless, Matching::Strict));
        let default_index = self.tiers.iter().position(|tier| always(tier.condition(), tier.matching));
        let Some(default_index) =
            default_index.filter(|_| !is_spared && self.when.tests.iter().all(may_hold))
        else {
            return Vec::new();
        };
        let scoped = (0..default_index).filter(|index| {
            self.tiers[*index].counter_scope().is_some() && self.tiers[*index].matches_except(facts, varies)
        });
        let mut seen_scopes = hashbrown::HashSet::new();
        let indexes = [default_index].into_iter().chain(scoped);
        let tiers = indexes.filter_map(|index| Some((index, self.tiers[index].terms()?)));
        tiers.filter(|(_, terms)| seen_scopes.insert(terms.counter_scope())).collect()
    }
}

impl Policy {
    #[doc(hidden)]
    pub fn published(&self) -> &Published {
        &self.published
    }

    /// The policy's public plans or, if it leaves them to tokens, those that its public limits name.
    #[doc(hidden)]
    pub fn plan_names(&self) -> Vec<&str> {
        if !self.file.plans.is_empty() {
            let plans = self.file.plans.iter();
            let public = plans.filter(|(_, plan)| !plan.iter().flat_map(|it| it.private).any(|is| is.value));
            return public.map(|(name, _)| name.as_str()).collect();
        }
        let conditions = self.public_limits().flat_map(|(_, limit)| limit.conditions());
        let tests = conditions.flat_map(|it| &it.tests).filter(|test| test.attribute == Attribute::Plan);
        let names = tests.flat_map(|test| test.written.values()).filter(|name| !name.contains('*'));
        indexmap::IndexSet::<_>::from_iter(names.map(String::as_str)).into_iter().collect()
    }

    /// With their positions: those that are neither private nor only for private routes.
    pub(crate) fn public_limits(&self) -> impl Iterator<Item = (usize, &Limit)> {
        let own = self.limits[..self.file.limits.len() + self.file.quotas.len()].iter().enumerate();
        own.filter(|(_, limit)| {
            !limit.is_private() && limit.when.tests.iter().all(|test| !self.public_values(test).is_empty())
        })
    }

    /// What may be published of the limits that a caller with this plan, or with no identity, can meet.
    /// Terms for named accounts, addresses or headers are left out, and a shadow counts as unlimited.
    #[doc(hidden)]
    pub fn offers(&self, identity: Option<&Identity>) -> Vec<Offer<'_>> {
        let headers = HeaderMap::new();
        let request = Request::of("", "", &headers).identity(identity);
        let facts = Facts::new(self, &request);
        self.public_limits().filter_map(|(_, limit)| self.offer(limit, &facts)).collect()
    }

    fn offer<'a>(&'a self, limit: &'a Limit, facts: &Facts) -> Option<Offer<'a>> {
        let lacks_value = facts.request.identity.is_none() && limit.by.iter().any(|by| by.is_verified());
        let in_full = |condition| {
            self.clauses(condition, facts).filter(|all| all.iter().all(|(_, values)| !values.is_empty()))
        };
        let unless = limit.unless.as_ref().and_then(in_full);
        if unless.as_ref().is_some_and(Vec::is_empty) || (lacks_value && limit.if_missing == IfMissing::Skip)
        {
            return None;
        }
        let mut cases: Vec<(Vec<Clause>, _)> = Vec::new();
        for tier in &limit.tiers {
            cases.extend(in_full(tier.condition()).map(|when| (when, tier.terms().filter(|it| !it.shadow))));
            if cases.last().is_some_and(|(when, _)| when.is_empty()) {
                break;
            }
        }
        let (when, unless) = (self.clauses(&limit.when, facts)?, unless.unwrap_or_default());
        cases.iter().any(|(_, terms)| terms.is_some()).then_some(Offer { limit, when, unless, cases })
    }

    /// What the caller's plan leaves open of a condition. `None` if it cannot hold, or singles somebody out.
    fn clauses<'a>(&'a self, condition: &'a Condition, facts: &Facts) -> Option<Vec<Clause<'a>>> {
        use Attribute as A;
        let mut open = Vec::new();
        for test in &condition.tests {
            match &test.attribute {
                A::Plan | A::Authenticated if test.passes(facts, Matching::Broad) => {}
                A::Route | A::Method | A::Path | A::Host | A::Region | A::ClientRegion | A::Country => {
                    open.push((&test.attribute, self.public_values(test)));
                }
                A::Query(_) | A::Param(_) | A::Form(_) | A::Json(_) => {
                    open.push((&test.attribute, Vec::new()))
                }
                _ => return None,
            }
        }
        Some(open)
    }

    /// Whether the label of the tier's counter shows only what the consumers' page does.
    pub(crate) fn is_counter_public(&self, tier: &Tier) -> bool {
        use Attribute::{Host, Method, Path, Route};
        tier.counter_scope().is_none()
            || tier.condition().request_tests().all(|test| {
                matches!(test.attribute, Route | Method | Path | Host)
                    && self.public_values(test).len() == test.written.len()
            })
    }

    /// A test's values, but for those that would give a private route away.
    fn public_values<'a>(&'a self, test: &'a Test) -> Vec<&'a str> {
        let routes = || self.routes().iter();
        let is_hidden = |value: &str| match test.attribute {
            Attribute::Route => routes().any(|route| route.is_private() && route.name() == value),
            Attribute::Path => {
                let path = Path::new(value);
                (routes().find(|route| route.condition.path_patterns().any(|it| it.matches_strictly(&path))))
                    .is_some_and(super::Route::is_private)
            }
            _ => false,
        };
        test.written.values().map(String::as_str).filter(|value| !is_hidden(value)).collect()
    }
}
