//! `/v1/accounts/{id}/quotas`: what an account has left.

use jiff::Timestamp;
use serde_json::json;
use tidegate::Identity;
use tidegate_ledger::{Payer, is_storable};

use super::call::{Call, invalid, unavailable};
use super::listing::{Reply, reply};
use super::{accounts, offer};

pub(super) async fn show(call: Call) -> Reply {
    call.ledger()?;
    accounts::require(&call).await?;
    if !is_storable(&call.id) {
        return Err(invalid("No account can have this id."));
    }
    let (plan, billing_day) = accounts::on_record(&call.snapshot, &call.id);
    let mut holder = Identity::default();
    (holder.account, holder.plan) = (Some(call.id.clone()), plan.clone());
    let (payer, mut quotas) = (Payer { account: &call.id, billing_day }, Vec::new());
    for charge in call.snapshot.limiter.account_quotas(&holder) {
        let standing = call.snapshot.access.standing(payer, &charge).await;
        let standing = standing.ok_or_else(|| unavailable("The database cannot be used just now."))?;
        let time = |micros| Timestamp::from_microsecond(micros as i64).unwrap_or(Timestamp::MAX);
        let mut shown = offer::terms(charge.terms);
        for (name, value) in [
            ("quota", json!(charge.terms.counter_name)),
            ("used", json!(standing.used)),
            ("credits", json!(standing.credits)),
            ("remaining", json!(standing.remaining)),
            ("period_start", json!(time(standing.period_start))),
            ("period_end", json!(time(standing.period_end))),
        ] {
            shown[name] = value;
        }
        quotas.push(shown);
    }
    reply(json!({"account": call.id, "plan": plan, "quotas": quotas}))
}
