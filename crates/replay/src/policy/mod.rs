//! Fitting a policy to what the logs can tell.

mod document;
mod needs;
mod written;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tidegate::policy::file::{AlgorithmName, IfMissing, Scalar};
use tidegate::policy::{Condition, Limit, Route};
use tidegate::{Attribute, Policy, Rate};

pub(crate) use self::document::{Document, Node};
pub(crate) use self::needs::{Need, figure_field, is_extracted};
use crate::field::{self, Fields, Set, name_of};

#[derive(Debug, clap::Args)]
pub(crate) struct Choice {
    /// The policy file
    #[arg(short, long, value_name = "FILE", required_unless_present = "limit")]
    config: Option<PathBuf>,

    /// In place of a file: one limit for each address, such as 100/min
    #[arg(long, value_name = "RATE", conflicts_with = "config")]
    limit: Option<Rate>,

    /// Also run another policy, and show the difference
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,

    /// Run the policy's rates under each of the six algorithms, side by side
    #[arg(long, conflicts_with = "compare")]
    algorithms: bool,
}

impl Choice {
    fn own(&self) -> anyhow::Result<Loaded> {
        Loaded::new(match (&self.config, self.limit) {
            (Some(path), _) => Document::read(path)?,
            (None, rate) => Document::of_limit(rate.context("give a policy with -c, or --limit")?),
        })
    }

    /// The policy to report on, then those to compare it with.
    pub(crate) fn load(&self) -> anyhow::Result<Vec<Loaded>> {
        let own = self.own()?;
        if self.algorithms {
            return AlgorithmName::EXAMPLES
                .iter()
                .map(|name| Loaded::new(own.document.with_algorithm(name)))
                .collect();
        }
        [Ok(own)]
            .into_iter()
            .chain(self.compare.iter().map(|path| Loaded::new(Document::read(path)?)))
            .collect()
    }
}

/// A policy, whole but for the sections that decide nothing.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) document: Document,
    pub(crate) policy: Policy,
}

/// What each log tells, by the log's name.
#[derive(Debug)]
pub(crate) struct Supply<'a> {
    pub(crate) fields: &'a Fields,
    pub(crate) logs: Vec<(&'a str, Set)>,
    /// Whether to judge a limit anyway, as if no request had what the logs lack.
    pub(crate) assumes_absent: bool,
}

/// A limit of the policy as written.
#[derive(Debug)]
pub(crate) struct Judged {
    pub(crate) name: String,
    /// What it needs and the logs lack.
    pub(crate) lacks: Vec<String>,
    pub(crate) is_judged: bool,
}

/// A policy without the parts that the logs cannot answer.
#[derive(Debug)]
pub(crate) struct Fitted {
    pub(crate) name: String,
    pub(crate) policy: Policy,
    pub(crate) limits: Vec<Judged>,
    /// What a line must tell, to count.
    pub(crate) required: Set,
    pub(crate) notes: Vec<String>,
}

/// The fields that any of the policies may read, and `more`.
pub(crate) fn fields_for(
    policies: &[Loaded],
    more: impl Iterator<Item = String>,
) -> anyhow::Result<Arc<Fields>> {
    let mut names = Vec::from_iter(more);
    for Loaded { policy, .. } in policies {
        for limit in policy.limits() {
            names.extend(Need::of_limit(limit, policy).into_iter().flat_map(|need| need.ways).flatten());
            names.extend(tested(limit).map(|name| format!("digest:{name}")));
        }
        let header = policy.file().identity.address_header.iter();
        names.extend(header.map(|name| format!("header:{}", name.value)));
    }
    Ok(Fields::with(names)?.into())
}

/// The attributes whose values a limit compares with its own, which a digest does not allow.
fn tested(limit: &Limit) -> impl Iterator<Item = String> {
    let attributes = limit.conditions().flat_map(Condition::attributes);
    attributes.map(|(attribute, _)| name_of(attribute)).filter(|name| name.contains(':'))
}

impl Supply<'_> {
    fn slots(&self, names: &[String]) -> Set {
        Set::of(names.iter().filter_map(|name| self.fields.slot(name)))
    }

    /// What every log tells.
    pub(crate) fn common(&self) -> Set {
        self.logs.iter().fold(Set::ALL, |common, (_, told)| common & *told)
    }

    /// The fields that supply a need, or else what is lacking, in words.
    fn meet(&self, need: &Need) -> Result<Set, String> {
        let way_in = |told: Set| {
            need.ways.iter().map(|way| self.slots(way)).find(|way| (*way - told).first().is_none())
        };
        way_in(self.common()).ok_or_else(|| {
            let mut lacking = self.logs.iter().filter(|(_, told)| way_in(*told).is_none());
            match lacking.clone().count() < self.logs.len() {
                true => {
                    format!("{} (in {})", need.what, lacking.next().map_or("some logs", |(name, _)| name))
                }
                false => need.what.clone(),
            }
        })
    }

    fn meet_all(&self, needs: &[Need]) -> (Set, Vec<String>) {
        let met = needs.iter().map(|need| self.meet(need));
        (
            met.clone().flatten().fold(Set::default(), |all, way| all | way),
            met.filter_map(Result::err).collect(),
        )
    }

    fn is_digested(&self, name: &str) -> bool {
        let slot = self.fields.slot(&format!("digest:{name}"));
        slot.is_some_and(|slot| self.logs.iter().any(|(_, told)| told.has(slot)))
    }
}

impl Loaded {
    pub(crate) fn new(document: Document) -> anyhow::Result<Self> {
        Ok(Self { policy: document.policy()?, document })
    }

    pub(crate) fn fit(&self, supply: &Supply) -> anyhow::Result<Fitted> {
        let (policy, mut document) = (&self.policy, self.document.clone());
        let (mut required, mut limits, mut notes) = (Set::default(), Vec::new(), Vec::new());
        for limit in policy.limits() {
            let (fields, mut lacks) = supply.meet_all(&Need::of_limit(limit, policy));
            lacks.extend(
                tested(limit).filter(|name| supply.is_digested(name)).map(|name| format!("{name} in clear")),
            );
            let is_judged = lacks.is_empty() || supply.assumes_absent;
            if is_judged {
                let falls_back = !limit.by().is_empty() && limit.if_missing() == IfMissing::Address;
                required |= fields | (Set::of(falls_back.then_some(field::IP)) & supply.common());
            } else {
                document.remove_limit(limit.name());
            }
            limits.push(Judged { name: limit.name().to_owned(), lacks, is_judged });
            notes.extend(limit.adaptation().filter(|_| is_judged).map(|_| {
                format!(
                    "`{}` is adaptive, and is judged at its full rate: there is no load signal here.",
                    limit.name()
                )
            }));
            for (attribute, _) in limit.attributes() {
                let name = name_of(attribute);
                if is_extracted(&name)
                    && supply.fields.slot(&name).is_some_and(|slot| supply.common().has(slot))
                {
                    document.give_directly(attribute);
                }
            }
        }

        let (_, lacks) = supply.meet_all(&Need::of_routes(policy));
        notes
            .extend((!lacks.is_empty()).then(|| {
                format!("Some requests may miss their routes: the logs lack {}.", lacks.join(", "))
            }));
        let networks = &policy.file().networks;
        if [&networks.allow, &networks.deny, &networks.exempt].iter().any(|list| !list.is_empty()) {
            required |= Set::of([field::IP]) & supply.common();
            if !supply.common().has(field::IP) {
                document.remove_networks();
                notes.push("The lists under `networks` are not judged: the logs lack ip.".to_owned());
            }
        }
        for (keys, needs) in self.permissions() {
            match supply.meet_all(&needs) {
                (fields, lacks) if lacks.is_empty() || supply.assumes_absent => required |= fields,
                (_, lacks) => {
                    document.remove_from_routes(keys);
                    notes.push(format!(
                        "Routes' `{}` is not judged: the logs lack {}.",
                        keys[0],
                        lacks.join(", ")
                    ));
                }
            }
        }
        let policy = document.policy().context("cannot leave out what the logs lack")?;
        Ok(Fitted { name: document.name, policy, limits, required, notes })
    }

    /// The keys with which routes make demands, and what each needs.
    fn permissions(&self) -> Vec<(&'static [&'static str], Vec<Need>)> {
        let policy = &self.policy;
        let with = |attribute| [Need::of(&attribute, policy), Need::of_routes(policy)].concat();
        let any = |test: fn(&Route) -> bool| policy.routes().iter().any(test);
        let plans = &policy.file().plans;
        let mut scopes = with(Attribute::Plan);
        if plans.is_empty()
            || plans.values().any(|plan| plan.as_ref().is_none_or(|plan| plan.scopes.is_none()))
        {
            scopes[0].ways.clear();
        }
        scopes[0].what = "scopes".to_owned();
        scopes[0].ways.push(vec!["scopes".to_owned()]);
        let demands: [(_, &[_], _); 3] = [
            (
                any(|route| route.permission().auth.is_some()),
                &["auth", "scopes", "plans"],
                with(Attribute::Authenticated),
            ),
            (any(|route| !route.permission().scopes.is_empty()), &["scopes"], scopes),
            (any(|route| !route.permission().plans.is_empty()), &["plans"], with(Attribute::Plan)),
        ];
        demands.into_iter().filter(|(is_made, ..)| *is_made).map(|(_, keys, needs)| (keys, needs)).collect()
    }
}
