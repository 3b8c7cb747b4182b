//! What a log must tell for a limit to be judged.

use tidegate::policy::{CostSource, Limit, Route};
use tidegate::{Attribute, Policy};

use crate::field::name_of;

/// Something that a limit depends on, and the lists of fields that would each supply it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Need {
    pub(crate) what: String,
    pub(crate) ways: Vec<Vec<String>>,
}

impl Need {
    fn new(what: impl ToString, ways: &[&[&str]]) -> Self {
        let ways = ways.iter().map(|way| way.iter().map(|name| (*name).to_owned()).collect());
        Self { what: what.to_string(), ways: ways.collect() }
    }

    fn field(name: &str) -> Self {
        Self::new(name, &[&[name]])
    }

    pub(super) fn of(attribute: &Attribute, policy: &Policy) -> Vec<Self> {
        let (name, file) = (name_of(attribute), policy.file());
        let mut need = Self::field(&name);
        match attribute {
            Attribute::Global | Attribute::Region | Attribute::Domain => return Vec::new(),
            Attribute::Route | Attribute::Param(_) => return Self::of_routes(policy),
            Attribute::Authenticated => {
                need = Self::new(
                    name,
                    &[&["account"], &["user"], &["api_key"], &["app"], &["plan"], &["credential"]],
                );
            }
            Attribute::Plan if !file.accounts.is_empty() => need.ways.push(vec!["account".to_owned()]),
            Attribute::Query(_) => need.ways.push(vec!["target".to_owned()]),
            Attribute::Cookie(_) => need.ways.push(vec!["header:cookie".to_owned()]),
            Attribute::Country | Attribute::ClientRegion => {
                let (identity, is_country) = (&file.identity, *attribute == Attribute::Country);
                let header =
                    if is_country { &identity.country_header } else { &identity.client_region_header };
                need.ways.extend(header.iter().map(|header| vec![format!("header:{}", header.value)]));
                need.ways.extend(identity.geoip.iter().map(|_| vec!["ip".to_owned()]));
            }
            _ => {}
        }
        vec![need]
    }

    pub(super) fn of_routes(policy: &Policy) -> Vec<Self> {
        let is_tested = |wanted: &&Attribute| {
            let mut tested = policy.routes().iter().flat_map(|route| route.condition().attributes());
            tested.any(|(attribute, _)| attribute == *wanted)
        };
        let keys = [Attribute::Path, Attribute::Method, Attribute::Host];
        keys.iter().filter(is_tested).map(|attribute| Self::field(&name_of(attribute))).collect()
    }

    pub(crate) fn of_limit(limit: &Limit, policy: &Policy) -> Vec<Self> {
        let mut needs: Vec<_> =
            limit.attributes().flat_map(|(attribute, _)| Self::of(attribute, policy)).collect();
        let terms = || limit.tiers().iter().filter_map(|tier| tier.terms());
        if terms().any(|terms| terms.cost().is_none() && terms.concurrent().is_none())
            && policy.routes().iter().map(Route::cost).any(|cost| cost != 1)
        {
            needs.extend(Self::of_routes(policy));
        }
        needs.extend(
            terms().filter_map(|terms| terms.cost_source()).map(|from| Self::field(&figure_field(from))),
        );
        needs.extend(terms().any(|terms| terms.concurrent().is_some()).then(|| Self::field("duration")));
        needs.extend(terms().any(|terms| terms.count().is_some()).then(|| Self::field("status")));
        let mut distinct = Vec::new();
        needs.into_iter().for_each(|need| distinct.extend((!distinct.contains(&need)).then_some(need)));
        distinct
    }
}

/// The field that holds a real cost.
pub(crate) fn figure_field(source: &CostSource) -> String {
    if *source == CostSource::ResponseBytes { "bytes".to_owned() } else { format!("figure:{source}") }
}

/// Whether the engine finds it inside something else, so that a logged value has to be handed over as `attr:`.
pub(crate) fn is_extracted(name: &str) -> bool {
    let kind = name.split(':').next().unwrap_or_default();
    ["query", "cookie", "form", "json", "country", "client_region"].contains(&kind)
}
