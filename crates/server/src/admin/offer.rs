//! `/v1/plans` and `/v1/quotas`: what the policy sells.

use serde_json::{Value, json};
use tidegate::policy::file::Scope;
use tidegate::policy::{Condition, Limit, QuotaTerms, Tier};

use super::call::Call;
use super::listing::{Reply, reply};

pub(super) async fn plans(call: Call) -> Reply {
    let plans = call.file().plans.iter().map(|(name, plan)| {
        let priority = plan.as_ref().and_then(|plan| plan.priority).map_or(1, |priority| priority.0);
        let scopes = plan.as_ref().and_then(|plan| plan.scopes.as_ref());
        let scopes = scopes.map(|scopes| scopes.values().map(Scope::as_str).collect::<Vec<_>>());
        json!({"name": name.as_str(), "priority": priority, "scopes": scopes})
    });
    reply(json!({"plans": plans.collect::<Vec<_>>()}))
}

pub(super) async fn quotas(call: Call) -> Reply {
    let quotas = call.snapshot.limiter.policy().limits().iter().filter(|limit| limit.is_quota());
    reply(json!({"quotas": quotas.map(quota).collect::<Vec<_>>()}))
}

fn quota(quota: &Limit) -> Value {
    let tier = |tier: &Tier| {
        let mut shown = terms(tier.terms()?.quota()?);
        shown["when"] = in_words(tier.condition()).into();
        Some(shown)
    };
    json!({
        "name": quota.name(),
        "when": in_words(quota.when()),
        "unless": quota.unless().and_then(in_words),
        "tiers": quota.tiers().iter().filter_map(tier).collect::<Vec<_>>(),
    })
}

pub(super) fn terms(terms: &QuotaTerms) -> Value {
    json!({
        "included": terms.included,
        "period": terms.period.to_string(),
        "timezone": terms.timezone(),
        "then": if terms.billing.is_some() { "bill" } else { "deny" },
        "price": terms.billing.map(|billing| billing.price.to_string()),
        "cap": terms.billing.and_then(|billing| billing.cap),
        "purchase_url": terms.purchase_url,
    })
}

pub(super) fn in_words(condition: &Condition) -> Option<String> {
    (!condition.is_empty()).then(|| condition.to_string())
}
