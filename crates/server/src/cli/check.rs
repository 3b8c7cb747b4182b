//! `tidegate check`

use std::path::PathBuf;

use clap::Args;
use tidegate::Policy;
use tidegate::policy::file::Scope;
use tidegate::policy::{Limit, Route, Tier};
use tidegate::words::counted;

use super::output::{note, print};
use super::words;
use crate::access::Access;
use crate::audit;

/// Past this many limits or warnings, the report is shortened.
const SHOWN_IN_FULL: usize = 30;

/// Validate a policy, and say each limit's worst case in words
#[derive(Debug, Args)]
pub(super) struct Check {
    /// The policy file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// Show every limit and warning in full, however many there are
    #[arg(long)]
    all: bool,
}

impl Check {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let policy = Policy::from_file(&self.config)?;
        audit::validate(&policy)?;
        let in_full = if self.all { usize::MAX } else { SHOWN_IN_FULL };

        let route_cost = policy.routes().iter().map(Route::cost).fold(1, u64::max);
        let is_short = policy.limits().len() > in_full;
        let quotas = policy.file().quotas.len();
        let (own, from_envoy_files) = policy.limits().split_at(policy.file().limits.len() + quotas);
        let describe = |limit| match is_short {
            true => in_short(limit, route_cost, &audit::shortfalls(&policy, limit)),
            false => in_detail(&policy, limit, route_cost),
        };
        let mut lines: Vec<_> = own.iter().flat_map(describe).collect();
        // Only Envoy's calls reach these, and only with all their values, so the other remarks would mislead.
        lines.extend(from_envoy_files.iter().flat_map(|limit| in_short(limit, 1, &[])));

        lines.extend(permissions(&policy));
        lines.extend(Access::describe_webhook_secret(&policy).map(str::to_owned));

        let warnings = audit::warnings(&policy);
        let mut counts = vec![counted(policy.limits().len() - quotas, "limit")];
        counts.extend((quotas > 0).then(|| counted(quotas, "quota")));
        counts.extend([counted(policy.routes().len(), "route"), counted(warnings.len(), "warning")]);
        let counts = counts.join(", ");
        let more = if is_short || warnings.len() > in_full { " Add --all for the full report." } else { "" };
        lines.push(format!("{} is valid: {counts}.{more}", self.config.display()));
        print(&lines)?;
        for (place, message) in warnings.into_iter().take(in_full) {
            note(&format!("warning: {}", policy.error_at(place, message)));
        }
        Ok(())
    }
}

/// What each plan grants, and what each route demands.
fn permissions(policy: &Policy) -> Vec<String> {
    let plans = policy.file().plans.iter().map(|(name, plan)| {
        let plan = plan.clone().unwrap_or_default();
        let scopes = match plan.scopes.as_ref().map(|list| Vec::from_iter(list.values().map(Scope::as_str))) {
            Some(scopes) if !scopes.is_empty() => format!(", with {}", tidegate::words::scopes(&scopes)),
            _ => String::new(),
        };
        format!("plan {}: priority {}{scopes}", name.as_str(), plan.priority.map_or(1, |priority| priority.0))
    });
    let demand =
        |route: &Route| Some(format!("route {}: {}", route.name(), words::permission(route.permission())?));
    let mut lines: Vec<_> = plans.chain(policy.routes().iter().filter_map(demand)).collect();
    lines.extend((!lines.is_empty()).then(String::new));
    lines
}

/// The limit's own terms, then its overrides in order.
fn own_first(limit: &Limit) -> impl Iterator<Item = &Tier> {
    limit.tiers().split_last().into_iter().flat_map(|(own, overrides)| [own].into_iter().chain(overrides))
}

fn heading(limit: &Limit, tier: &Tier) -> String {
    let terms = tier.terms().map_or("unlimited".to_owned(), words::terms);
    match tier.condition() {
        own if own.is_empty() => format!("{}: {terms}", limit.name()),
        condition => format!("  override when {condition}: {terms}"),
    }
}

fn in_detail(policy: &Policy, limit: &Limit, route_cost: u64) -> Vec<String> {
    let mut lines = Vec::new();
    for tier in own_first(limit) {
        lines.push(heading(limit, tier));
        let is_own = tier.condition().is_empty();
        let indent = if is_own { "  " } else { "    " };
        if is_own {
            lines.push(format!("  counts {}", words::subject(limit)));
            let remarks = words::if_missing(limit).into_iter().chain(words::sharing(policy, limit));
            lines.extend(remarks.chain(audit::shortfalls(policy, limit)).map(|remark| format!("  {remark}")));
        }
        let Some(terms) = tier.terms() else { continue };
        let (worst, cause) = words::worst_case(terms, route_cost);
        let remarks = words::cost(terms).into_iter().chain(words::consequences(limit, terms));
        lines.extend(remarks.map(|remark| format!("{indent}{remark}")));
        lines.push(format!("{indent}worst case: {worst} ({cause})"));
    }
    lines.push(String::new());
    lines
}

fn in_short(limit: &Limit, route_cost: u64, shortfalls: &[String]) -> Vec<String> {
    let line = |tier: &Tier| {
        let subject = tier.condition().is_empty().then(|| words::subject(limit));
        let worst = tier.terms().map(|terms| words::worst_case(terms, route_cost).0);
        let shortfalls = if subject.is_some() { shortfalls.to_vec() } else { Vec::new() };
        [heading(limit, tier)]
            .into_iter()
            .chain(subject)
            .chain(worst)
            .chain(tier.terms().into_iter().flat_map(|terms| words::consequences(limit, terms)))
            .chain(shortfalls)
            .collect::<Vec<_>>()
            .join("; ")
    };
    own_first(limit).map(line).collect()
}
