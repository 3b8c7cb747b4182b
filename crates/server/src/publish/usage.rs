//! A caller's own standing.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use jiff::Timestamp;
use serde_json::{Value, json};
use tidegate::{Algorithm, Decision, Problem, RateLimiter, Request, Standing};
use tidegate_ledger::{Decimal, Payer, UsageQuery};

use crate::access::{Access, Proof};
use crate::gateway::Snapshot;

/// Each reading asks the database and any shared store, so a caller gets one a second after a burst of this many.
pub(super) const BURST: u64 = 20;

#[derive(Debug)]
pub(super) struct Usage {
    readings: RateLimiter,
}

impl Usage {
    pub(super) fn new() -> Self {
        let bucket = Algorithm::TokenBucket { burst: Some(BURST), wait: Duration::ZERO };
        let readings = RateLimiter::builder().limit_with("1/s", bucket).max_counters(100_000).build();
        Self { readings: readings.expect("the rate is valid") }
    }

    pub(super) async fn answer(
        &self,
        snapshot: &Snapshot,
        request: Request<'_>,
        proof: &Proof,
        screened: &Decision,
    ) -> Response<Bytes> {
        let Snapshot { limiter, access, .. } = snapshot;
        let caller = screened.caller();
        let later = |status, detail, wait| Problem::new(status, detail).retry_after(wait).response(caller);
        if access.is_on()
            && proof.identity().is_none()
            && let Some(refusal) = Access::plan(limiter, request.cost(1), proof).charge().await.refusal()
        {
            return refusal;
        }
        let claimant = limiter.claimant(proof.identity(), screened.client());
        if let Some(wait) = self.readings.check(&claimant.client).retry_after() {
            return later(StatusCode::TOO_MANY_REQUESTS, "Usage can be read once a second.", wait);
        }
        let Some(standing) = standing(snapshot, &proof.shown_with(request), proof).await else {
            let detail = "Usage cannot be read just now.";
            return later(StatusCode::SERVICE_UNAVAILABLE, detail, Duration::from_secs(1));
        };
        let mut response = Response::new(format!("{standing:#}\n").into());
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        caller.allow(response.headers_mut());
        response
    }
}

/// `None` if a store or the database does not answer.
async fn standing(snapshot: &Snapshot, request: &Request<'_>, proof: &Proof) -> Option<Value> {
    let (policy, identity) = (snapshot.limiter.policy(), proof.identity());
    let limits = snapshot.limiter.own_counters(request).await.ok()?;
    let consumers = &policy.file().consumers;
    Some(json!({
        "account": identity.map(|it| &it.account),
        "plan": identity.map(|it| &it.plan),
        "key_id": identity.map(|it| &it.api_key),
        "user": identity.map(|it| &it.user),
        "app": identity.map(|it| &it.app),
        "scopes": Vec::from_iter(identity.into_iter().flat_map(|it| policy.scopes(it))),
        "limits": Vec::from_iter(limits.iter().map(limit)),
        "quotas": quotas(snapshot, request, proof).await?,
        "currency": consumers.currency.as_deref(),
        "documentation_url": consumers.docs_url(),
    }))
}

fn limit(standing: &Standing) -> Value {
    let millis = |length: Duration| length.as_micros().div_ceil(1000) as u64;
    let mut shown = json!({
        "name": standing.name,
        "limit": standing.limit,
        "remaining": standing.remaining,
        "reset_ms": millis(standing.reset_after),
        "concurrent": standing.is_concurrent,
        "blocked_ms": standing.blocked_for.map(millis),
    });
    if let Some(scope) = standing.scope {
        shown["scope"] = scope.into();
    }
    shown
}

async fn quotas(snapshot: &Snapshot, request: &Request<'_>, proof: &Proof) -> Option<Vec<Value>> {
    let (sold, mut shown) = (snapshot.limiter.own_quotas(request), Vec::new());
    let (Proof::Verified(holder), Some(ledger)) = (proof, snapshot.access.ledger()) else {
        return Some(shown);
    };
    let Some(account) = holder.identity.account.as_deref().filter(|_| !sold.is_empty()) else {
        return Some(shown);
    };
    let payer = Payer { account, billing_day: holder.billing_day.unwrap_or(1) };
    let (account, ends_after) = (Some(account.to_owned()), Some(Timestamp::now()));
    let rows = ledger.usage(UsageQuery { account, ends_after, ..UsageQuery::default() }).await.ok()?.rows;
    for charge in sold {
        let (name, sold) = (charge.terms.counter_name.as_str(), charge.terms);
        let standing = snapshot.access.standing(payer, &charge).await?;
        let time = |micros| Timestamp::from_microsecond(micros as i64).unwrap_or(Timestamp::MAX);
        let (start, end) = (time(standing.period_start), time(standing.period_end));
        let row =
            rows.iter().find(|row| row.quota == name && (row.period_start, row.period_end) == (start, end));
        shown.push(json!({
            "name": name,
            "period_start": start,
            "period_end": end,
            "included": standing.included,
            "used": standing.used,
            "credits": standing.credits,
            "remaining": standing.remaining,
            "billed": row.map_or(0, |row| row.billed),
            "amount": row.map_or(Decimal::ZERO, |row| row.amount).to_string(),
            "price": sold.billing.map(|billing| billing.price.to_string()),
            "purchase_url": sold.purchase_url,
        }));
    }
    Some(shown)
}
