//! The policy's quotas in the ledger's terms, and reserving from them.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate::policy::file::Price;
use tidegate::policy::{Limit, QuotaTerms};
use tidegate::{Admission, Planned, Policy, QuotaAnswer, QuotaCharge};
use tidegate_core::micros;
use tidegate_ledger::{Decimal, Denied, Ledger, Overage, Payer, Standing, Terms};

use super::identify::Holder;
use super::ticket::{Bill, UNRECORDED};

#[derive(Debug)]
pub(crate) struct Meter {
    pub(super) ledger: Ledger,
    /// By the position of the quota among the policy's limits, and then of its tier.
    terms: Vec<Vec<Arc<Terms>>>,
    pub(super) routes: Vec<String>,
}

impl Meter {
    pub(super) fn new(policy: &Policy, ledger: &Ledger) -> Self {
        let thresholds: Vec<_> = match policy.file().webhook.as_ref().map(|webhook| &webhook.thresholds) {
            None => Vec::new(),
            Some(None) => vec![80, 100],
            Some(Some(shares)) => shares.values().map(|share| share.of(100) as u32).collect(),
        };
        let tiers = |limit: &Limit| {
            let tier_terms = limit.tiers().iter().filter_map(|tier| {
                let (sold, is_estimated) = (tier.terms()?.quota()?, tier.terms()?.cost_source().is_some());
                Some(Arc::new(Terms { is_estimated, ..terms(&sold.counter_name, sold, &thresholds) }))
            });
            tier_terms.collect()
        };
        Self {
            ledger: ledger.clone(),
            terms: policy.limits().iter().map(tiers).collect(),
            routes: policy.routes().iter().map(|route| route.name().to_owned()).collect(),
        }
    }

    fn terms_of(&self, charge: &QuotaCharge) -> &Arc<Terms> {
        &self.terms[charge.position.0][charge.position.1]
    }

    /// Where a payer stands, with nothing spent. `None` if the database does not answer.
    pub(super) async fn look(&self, payer: Payer<'_>, charge: &QuotaCharge<'_>) -> Option<Standing> {
        let seen = self.ledger.look(payer, self.terms_of(charge)).await;
        seen.map_or_else(|denied| denied.standing(), Some)
    }

    /// Answers each of the request's quotas. Whatever was reserved goes back if the bill is dropped.
    pub(super) async fn reserve(self: &Arc<Self>, planned: &mut Planned<'_>, holder: &Holder) -> Box<Bill> {
        let account = holder.identity.account.as_deref().unwrap_or_default();
        let payer = Payer { account, billing_day: holder.billing_day.unwrap_or(1) };
        let (mut reservations, mut index) = (SmallVec::new(), 0);
        while let Some(charge) = planned.quota(index) {
            let terms = self.terms_of(&charge);
            let (admission, standing) = match self.ledger.reserve(payer, terms, charge.cost).await {
                Ok(reservation) => {
                    let mut standing = reservation.standing();
                    match planned.is_dry_run() {
                        true => standing.remaining = standing.remaining.map(|left| left + charge.cost),
                        false => reservations.push(reservation),
                    }
                    (Admission::AT_ONCE, standing)
                }
                Err(Denied::UsedUp { standing, retry_after }) => {
                    (Admission::NotYet { retry_after: micros(retry_after) }, standing)
                }
                Err(Denied::NeverFits { standing }) => (Admission::Never, standing),
                Err(_) => {
                    planned.fail(UNRECORDED);
                    break;
                }
            };
            let (remaining, renews_at) = (standing.remaining, standing.period_end);
            planned.answer(index, QuotaAnswer { admission, remaining, renews_at });
            index += 1;
        }
        Box::new(Bill::new(
            Arc::clone(self),
            Arc::clone(&holder.identity),
            planned.so_far().route(),
            reservations,
        ))
    }
}

fn terms(name: &str, sold: &QuotaTerms, thresholds: &[u32]) -> Terms {
    let then = sold.billing.map_or(Overage::Deny, |billing| Overage::Bill {
        price: Decimal::from_i128_with_scale(billing.price.scaled() as i128, Price::SCALE).normalize(),
        cap: billing.cap,
    });
    let (zone, thresholds) = (sold.zone.clone(), thresholds.to_vec());
    Terms { zone, from_billing_day: true, then, thresholds, ..Terms::new(name, sold.included, sold.period) }
}
