//! Warning of accounts whose plan the policy no longer has.

use tidegate::Limiter;
use tidegate::words::{counted, printable};
use tidegate_ledger::Ledger;
use tracing::warn;

use crate::gateway::Snapshot;

const MOST_LOGGED: usize = 10;

/// Counting reads every account, so nothing waits for it, and a reload that drops no plan does not count again.
pub(super) fn look_for(snapshot: &Snapshot, before: Option<&Snapshot>) {
    let plans = &snapshot.limiter.policy().file().plans;
    let before = before.filter(|before| before.access.ledger().is_some());
    let had = before.map(|before| &before.limiter.policy().file().plans).filter(|had| !had.is_empty());
    // A policy with no `plans` takes any name.
    if plans.is_empty() || had.is_some_and(|had| had.keys().all(|name| plans.contains_key(name))) {
        return;
    }
    if let Some(ledger) = snapshot.access.ledger() {
        tokio::spawn(report(snapshot.limiter.clone(), ledger.clone()));
    }
}

async fn report(limiter: Limiter, ledger: Ledger) {
    let counts = match ledger.accounts_by_plan().await {
        Ok(counts) => counts,
        Err(error) => return warn!("cannot see whether every account's plan is in the policy: {error}"),
    };
    let is_known = |plan: &str| limiter.policy().file().plans.keys().any(|name| name.as_str() == plan);
    for (plan, count) in counts.iter().filter(|(plan, _)| !is_known(plan)).take(MOST_LOGGED) {
        warn!(
            "the policy has no plan `{}`, which leaves {} without its scopes and terms; \
             put it back under `plans`, or move them with `tidegate accounts set ID --plan`",
            printable(plan),
            counted(*count as usize, "account")
        );
    }
}
