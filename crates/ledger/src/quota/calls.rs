//! What a request does with its quotas: reserve, record and adjust.

use std::fmt;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use smallvec::SmallVec;
use tidegate_core::{MAX_UNITS, Micros};

use super::batch::RecordedEstimate;
use super::stock::{Answer, Ask, Line};
use super::{Charge, Payer, Receipt, Recorded, Span, Terms};
use crate::Ledger;

/// A call gives up after this many syncs whose units went to others.
const ATTEMPTS: usize = 64;

/// Where an account stands with a quota. It is exact on a single node, and an estimate in a fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    /// The terms' allowance for a period.
    pub included: Option<u64>,
    /// What is left of the allowance, the credits and the cap together, in any node's block or in none.
    /// `None` if there is no end to it.
    pub remaining: Option<u64>,
    /// Units spent or reserved in the period, from any source.
    pub used: u64,
    /// The balance of credits, before what is only reserved.
    pub credits: u64,
    pub period_start: Micros,
    pub period_end: Micros,
}

/// Why nothing was reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error("the quota is used up")]
    UsedUp { standing: Standing, retry_after: Duration },
    /// Not even a new period would have room, unless credits are added.
    #[error("the cost is more than the quota can ever admit")]
    NeverFits { standing: Standing },
    #[error("usage cannot be recorded now")]
    Unavailable,
    /// The account's id or the quota's name is empty, longer than [`MAX_NAME`](crate::MAX_NAME), or has a
    /// control character.
    #[error("the account's id or the quota's name cannot be stored")]
    BadName,
}

impl Denied {
    pub fn standing(&self) -> Option<Standing> {
        match self {
            Self::UsedUp { standing, .. } | Self::NeverFits { standing } => Some(*standing),
            Self::Unavailable | Self::BadName => None,
        }
    }
}

/// What usage is reported by, beside the node's region. Either may be empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Labels<'a> {
    /// A key's id, never its secret.
    pub key: &'a str,
    pub route: &'a str,
}

/// Units set aside for one call. Dropping it gives them back.
#[must_use]
pub struct Reservation {
    /// Taken when it is recorded.
    charge: Option<Charge>,
    standing: Standing,
}

impl Reservation {
    /// The standing with these units taken.
    pub fn standing(&self) -> Standing {
        self.standing
    }

    pub fn quota(&self) -> &str {
        self.charge.as_ref().map_or("", |charge| &charge.terms.quota)
    }

    pub fn cost(&self) -> u64 {
        self.charge.as_ref().map_or(0, |charge| charge.units as u64)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.charge.iter().for_each(Charge::release);
    }
}

impl fmt::Debug for Reservation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Reservation").field(&self.quota()).field(&self.cost()).finish()
    }
}

impl Ledger {
    /// Sets `cost` units aside. It is ready at once unless the database, or another node, must be asked.
    pub async fn reserve(
        &self,
        payer: Payer<'_>,
        terms: &Arc<Terms>,
        cost: u64,
    ) -> Result<Reservation, Denied> {
        let mut attempts = 0;
        while attempts < ATTEMPTS {
            match self.try_reserve(payer, terms, cost) {
                Break(answer) => return answer,
                Continue(Line::Fast) => attempts += 1,
                // The call waits for a recall, which ends by itself.
                Continue(Line::Slow) => {}
            }
            // Boxed, so that the usual call does not carry the waiting one's state.
            Box::pin(self.0.quotas.synced(payer.account, &terms.quota)).await;
        }
        Err(Denied::Unavailable)
    }

    /// The standing, with nothing spent.
    pub async fn look(&self, payer: Payer<'_>, terms: &Arc<Terms>) -> Result<Standing, Denied> {
        self.reserve(payer, terms, 0).await.map(|reservation| reservation.standing)
    }

    /// The answer, or else the line for the sync to wait for.
    fn try_reserve(
        &self,
        payer: Payer,
        terms: &Arc<Terms>,
        cost: u64,
    ) -> ControlFlow<Result<Reservation, Denied>, Line> {
        let quotas = &self.0.quotas;
        if !quotas.available.load(Relaxed) {
            return Break(Err(Denied::Unavailable));
        }
        let Some(meter) = quotas.meters.get_or_add(payer.account, &terms.quota) else {
            return Break(Err(Denied::BadName));
        };
        let (now, billing_day) = (self.0.clock.now(), payer.billing_day);
        let ask = Ask { terms, billing_day, cost, now, shared: quotas.shared, leased: quotas.is_leased(now) };
        let mut stock = meter.stock.lock();
        let (answer, reserved) = (stock.decide(ask), Some(stock.generation));
        let line = match answer {
            Answer::Admitted(_, renewal) => renewal,
            Answer::Refused(_) => None,
            Answer::Unknown(line) => Some(line),
        };
        let joined = line.filter(|line| stock.join(*line));
        drop(stock);
        if let Some(line) = joined {
            quotas.ask_for_sync(meter.clone(), line);
        }
        match answer {
            Answer::Admitted(standing, _) => {
                let span = Span { start: standing.period_start, end: standing.period_end };
                let charge =
                    Charge { meter, terms: terms.clone(), span, units: cost as i64, reserved, base: None };
                Break(Ok(Reservation { charge: Some(charge), standing }))
            }
            Answer::Refused(denied) => Break(Err(denied)),
            Answer::Unknown(line) => Continue(line),
        }
    }

    /// Turns one request's reservations into usage, all or none. Complete the response only after this has.
    pub fn record(&self, reservations: impl IntoIterator<Item = Reservation>, labels: Labels) -> Recorded {
        let charges = reservations.into_iter().filter_map(|mut reservation| reservation.charge.take());
        self.0.quotas.submit(charges.collect(), labels)
    }

    /// Replaces recorded estimates by real costs, in their own periods and at their own prices.
    ///
    /// `actual` is given each quota's name, and answers `None` to leave it. Adjust each quota of a receipt
    /// once, or again only after an error. What goes beyond all that the terms allow counts as included.
    pub fn adjust(&self, receipt: &Receipt, mut actual: impl FnMut(&str) -> Option<u64>) -> Recorded {
        let labels = receipt.charges().next().map(|(_, labels)| labels).unwrap_or_default();
        let estimates = receipt.charges().filter(|(charge, _)| charge.reserved.is_some());
        let charges = estimates.filter_map(|(charge, _)| {
            let units = actual(&charge.terms.quota)?.min(MAX_UNITS) as i64 - charge.units;
            let base = Some(RecordedEstimate { batch_number: receipt.batch_number(), units: charge.units });
            (units != 0).then(|| Charge { units, reserved: None, base, ..charge.clone() })
        });
        self.0.quotas.submit(charges.collect::<SmallVec<_, _>>(), labels)
    }
}
