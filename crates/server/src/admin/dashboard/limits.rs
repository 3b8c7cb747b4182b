//! The limits' part of `/v1/live`: a few of them, however many there are.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use tidegate::policy::{Limit, Terms};
use tidegate::{LimitStats, Limiter, Problem, Stats};

use super::history::{Counts, History, OUTCOMES, SAMPLES, Sample};
use crate::admin::call::{Call, invalid};
use crate::admin::offer::in_words;

const MAX_ROWS: usize = 50;
const SAMPLES_PER_ROW: usize = 60;

/// Totals since the start, and the rate in each sample.
pub(super) fn traffic<'a>(
    total: Counts,
    samples: impl Iterator<Item = &'a Sample>,
    read: impl Fn(&Sample) -> Option<Counts>,
) -> Value {
    let rates = |sample: &Sample| {
        let rate = |count| (1000.0 * count as f64 / sample.length.as_secs_f64()).round() / 1000.0;
        read(sample).map(|counts| counts.0.map(rate))
    };
    let rates: Vec<_> = samples.map(rates).collect();
    let by_outcome = |value: &dyn Fn(usize) -> Value| -> Map<_, _> {
        OUTCOMES.iter().enumerate().map(|(outcome, name)| ((*name).to_owned(), value(outcome))).collect()
    };
    json!({
        "total": by_outcome(&|outcome| total.0[outcome].into()),
        "per_second": by_outcome(&|outcome| rates.iter().map(|all| all.map(|all| all[outcome])).collect()),
    })
}

/// The busiest that match the query, in the policy's order so that rows keep their places.
pub(super) fn select(call: &Call, stats: &Stats, history: &mut History) -> Result<Value, Problem> {
    let rows = call.query.get("rows").map_or(Some(MAX_ROWS), |text| text.parse().ok());
    let rows = rows.filter(|rows| *rows <= MAX_ROWS);
    let rows = rows.ok_or_else(|| invalid(format!("`rows` is a number from 0 to {MAX_ROWS}.")))?;
    let (find, asked) = (call.query.get("find").unwrap_or_default().to_lowercase(), call.query.get("name"));

    let limiter = &call.snapshot.limiter;
    let all = limiter.policy().limits();
    let found = all.iter().enumerate().filter(|(_, limit)| limit.name().to_lowercase().contains(&find));
    let mut found: Vec<_> = found.map(|(place, limit)| (history.busyness(limit.name()), place)).collect();
    let matching = found.len();
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.truncate(rows);
    found.sort_by_key(|(_, place)| *place);

    let totals: HashMap<&str, &LimitStats> = stats.limits.iter().map(|it| (it.name.as_str(), it)).collect();
    let mut show = |limit: &Limit, samples| {
        history.watch(limit.name(), call.monitor.started.elapsed());
        let total = totals.get(limit.name()).map(|stats| Counts::from(*stats)).unwrap_or_default();
        describe(limiter, limit, traffic(total, history.last(samples), history.reader(limit.name())))
    };
    Ok(json!({
        "total": all.len(),
        "matching": matching,
        "shown": Vec::from_iter(found.iter().map(|(_, place)| show(&all[*place], SAMPLES_PER_ROW))),
        "asked": asked,
        "chosen": all.iter().find(|limit| Some(limit.name()) == asked).map(|limit| show(limit, SAMPLES)),
    }))
}

fn describe(limiter: &Limiter, limit: &Limit, traffic: Value) -> Value {
    // The limit's own terms come after its overrides.
    let terms = limit.tiers().last().and_then(|tier| tier.terms());
    let signal = limit.adaptation().map(|adaptation| adaptation.signal.as_str());
    json!({
        "name": limit.name(),
        "terms": terms.and_then(allowance).unwrap_or_else(|| "unlimited".to_owned()),
        "by": Vec::from_iter(limit.by().iter().map(|attribute| attribute.value.to_string())),
        "when": in_words(limit.when()),
        "unless": limit.unless().and_then(in_words),
        "overrides": limit.tiers().len().saturating_sub(1),
        "quota": limit.is_quota(),
        "shadow": terms.is_some_and(Terms::is_shadow),
        "signal": signal,
        "pressure": signal.and_then(|signal| limiter.pressure(signal)),
        "traffic": traffic,
    })
}

fn allowance(terms: &Terms) -> Option<String> {
    Some(match (terms.quota(), terms.concurrent(), terms.rule().rate()) {
        (Some(quota), ..) => format!("{} per {}", quota.included?, quota.period),
        (None, Some(slots), _) => format!("{slots} at once"),
        (None, None, rate) => rate.to_string(),
    })
}

/// The attributes by which a client can be looked up, the usual ones first.
pub(super) fn identities(limiter: &Limiter) -> Vec<String> {
    const MOST: usize = 12;
    let mut names = Vec::new();
    for limit in limiter.policy().limits().iter().filter(|limit| !limit.is_quota() && !limit.by().is_empty())
    {
        // Any limit may fall back on the address.
        for name in limit.by().iter().map(|attribute| attribute.value.to_string()).chain(["ip".to_owned()]) {
            if !names.contains(&name) && names.len() < MOST {
                names.push(name);
            }
        }
    }
    names.sort_by_key(|name| name != "ip");
    names
}
