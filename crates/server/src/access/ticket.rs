//! A decision together with what it owes the ledger.

use std::sync::Arc;

use http::StatusCode;
use smallvec::SmallVec;
use tidegate::{Costs, Decision, Identity};
use tidegate_ledger::{Labels, Receipt, Recorded, Reservation, Unavailable};

use super::meter::Meter;

pub(crate) const UNRECORDED: &str = "Usage cannot be recorded just now.";

/// Dropping it gives back what was reserved and not [recorded](Self::record).
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) decision: Decision,
    bill: Option<Box<Bill>>,
}

#[derive(Debug)]
pub(super) struct Bill {
    meter: Arc<Meter>,
    identity: Arc<Identity>,
    route: Option<usize>,
    /// One for each of the decision's quotas, until they are recorded.
    reservations: SmallVec<Reservation, 1>,
    receipt: Option<Receipt>,
    /// What the ledger has been told of each.
    costs: SmallVec<u64, 2>,
    /// Whether the call ended in a 5xx, once its caller has said.
    has_failed: Option<bool>,
}

impl Bill {
    pub(super) fn new(
        meter: Arc<Meter>,
        identity: Arc<Identity>,
        route: Option<usize>,
        reservations: SmallVec<Reservation, 1>,
    ) -> Self {
        let costs = reservations.iter().map(Reservation::cost).collect();
        Self { meter, identity, route, reservations, receipt: None, costs, has_failed: None }
    }

    fn record_estimates(&mut self) -> Option<Recorded> {
        let key = self.identity.api_key.as_deref().unwrap_or_default();
        let route = self.route.map_or("", |route| &self.meter.routes[route]);
        let reservations = Some(std::mem::take(&mut self.reservations)).filter(|all| !all.is_empty())?;
        Some(self.meter.ledger.record(reservations, Labels { key, route }))
    }

    /// Tells the ledger of each cost that the decision has settled since.
    async fn adjust(&mut self, decision: &Decision) -> Result<(), Unavailable> {
        let is_free = self.has_failed == Some(true);
        let costs: SmallVec<_, _> =
            decision.quotas().map(|charge| if is_free { 0 } else { charge.cost }).collect();
        let Some(receipt) = self.receipt.as_ref().filter(|_| costs != self.costs) else { return Ok(()) };
        // An adjustment that is abandoned is still made, so it counts as made unless it fails.
        let before = std::mem::replace(&mut self.costs, costs);
        let adjusted = self.meter.ledger.adjust(receipt, |name| {
            let index = decision.quotas().position(|charge| charge.terms.counter_name == name)?;
            Some(self.costs[index]).filter(|cost| *cost != before[index])
        });
        adjusted.await.map(drop).inspect_err(|_| self.costs = before)
    }
}

impl Ticket {
    #[inline]
    pub(super) fn new(bill: Option<Box<Bill>>, decision: Decision) -> Self {
        Self { decision, bill }
    }

    /// Whether the response has any bearing on it.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        self.bill.is_some() || self.decision.is_open()
    }

    /// Completes once the ledger holds what the decision now says that its quotas cost. It can be called again.
    pub(crate) async fn record(&mut self) -> Result<(), Unavailable> {
        let Some(bill) = &mut self.bill else { return Ok(()) };
        if let Some(recorded) = bill.record_estimates() {
            bill.receipt = Some(recorded.await?);
        }
        bill.adjust(&self.decision).await
    }

    /// Records how a call ended whose caller served it. The first word on that stands, even if recording it fails.
    pub(crate) async fn settle(
        &mut self,
        status: Option<StatusCode>,
        costs: &Costs,
    ) -> Result<(), Unavailable> {
        if let Some(bill) = &mut self.bill {
            bill.has_failed.get_or_insert(status.is_some_and(|status| status.is_server_error()));
        }
        self.decision.settle(status, costs).await;
        self.record().await
    }

    /// For a call that was served, but whose client has left. The ledger finishes this by itself.
    pub(crate) fn record_estimates(&mut self) {
        drop(self.bill.as_mut().and_then(|bill| bill.record_estimates()));
    }

    /// The call is not to be billed, even if its estimates are recorded already.
    pub(crate) fn waive(&mut self) {
        let Some(bill) = self.bill.take() else { return };
        self.decision.waive_quotas();
        bill.receipt.iter().for_each(|receipt| drop(bill.meter.ledger.adjust(receipt, |_| Some(0))));
    }
}
