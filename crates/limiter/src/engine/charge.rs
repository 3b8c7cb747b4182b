//! Charging a plan: at once where its counters are this node's, and otherwise after asking their stores.

mod early_rejection;

use tidegate_core::Micros;

use super::Limiter;
use super::decision::{Decision, Denial};
use super::met::Quotas;
use super::open::Keeper;
use super::plan::Plan;
use crate::line::{Booking, Entrance, Slot};
use crate::store::{Charge, Holding};
use crate::{Costs, Delay, Request};

impl Plan {
    /// The request as it is put to the limits.
    #[inline]
    fn asking<'a>(&self, request: &Request<'a>) -> Request<'a> {
        let quota_refuses = self.quotas.iter().any(|met| !met.verdict.admission.is_admitted());
        // A barred request does not wait, and must not give its departure back by leaving.
        let delay =
            if self.bar.is_some() && request.delay == Delay::Hold { Delay::Report } else { request.delay };
        request.dry_run(request.is_dry_run || quota_refuses).on_delay(delay)
    }

    #[inline]
    fn is_recorded(&self) -> bool {
        self.penalized_limits.is_none()
    }

    /// Whether [`Limiter::charge_here`] has left it to a shared store.
    #[inline]
    fn is_left_to_store(&self, decision: &Decision) -> bool {
        decision.is_allowed() && !self.shared_names.is_empty()
    }
}

impl Limiter {
    /// Most decisions end here. If one may have to wait, its plan is handed on to [`finish`](Self::finish).
    pub(super) fn charge_at_once(
        &self,
        request: &Request,
        decision: &mut Decision,
        plan: &mut Plan,
    ) -> Option<Box<Plan>> {
        let log = self.0.log.get().filter(|_| !request.is_dry_run && plan.is_recorded());
        let turn = log.map(|log| log.take_turn(request, decision, plan));
        self.charge_here(&plan.asking(request), decision, plan);
        drop(turn);
        if plan.is_left_to_store(decision) || plan.bar.is_some() {
            return Some(Box::new(std::mem::take(plan)));
        }
        join_quotas(request, decision, &mut plan.quotas);
        if plan.is_recorded() {
            self.record(request, decision, plan.now);
        }
        None
    }

    /// Counts and logs a dry run's rejection as a real one.
    fn record_rejection(&self, request: &Request, decision: &mut Decision) {
        let mut plan = Plan::at(self.now());
        drop(self.0.log.get().map(|log| log.take_turn(request, decision, &mut plan)));
        self.record(request, decision, plan.now);
    }

    /// Charges nothing if a shared store has a part in the plan.
    #[inline]
    fn charge_here(&self, request: &Request, decision: &mut Decision, plan: &mut Plan) {
        if !decision.is_allowed() || plan.charges.is_empty() {
            return;
        }
        if request.is_dry_run {
            plan.charges.iter_mut().for_each(|charge| charge.block = 0);
        } else if plan.may_stay_open && request.sees_response {
            decision.open.insert(self.open(&mut decision.met, &mut plan.charges)).entry =
                decision.entry.clone();
        }
        if !plan.shared_names.is_empty() {
            return;
        }
        let now = plan.now;
        let entrance = plan.may_hold.then(|| self.0.lines.enter());
        let charged = !request.is_dry_run && self.0.memory.apply(&mut plan.charges, now);
        if request.is_dry_run {
            self.0.memory.look(&mut plan.charges, now);
        }
        for (met, charge) in decision.met.iter_mut().zip(&plan.charges) {
            met.conclude(met.terms(self.policy()), charge, charged);
        }
        decision.conclude();
        if let Some(open) = &mut decision.open {
            let taken =
                |index: usize| Some(plan.charges[index]).filter(|charge| charged && charge.is_taken());
            open.confirm(|index| taken(index).map(Keeper::Memory));
            let slots = decision.met.iter().enumerate().filter(|(_, met)| met.is_slot && met.cost > 0);
            let holding = |charge| Holding::new(self.0.memory.clone(), &charge);
            open.slots.extend(slots.filter_map(|(index, _)| taken(index).map(holding)));
        }
        match entrance.filter(|_| charged) {
            Some(entrance) if request.delay == Delay::Report => entrance.book_behind(&plan.charges),
            Some(entrance) => self.take_place(decision, &plan.charges, entrance, true),
            None => {}
        }
    }

    /// A request that several limits hold waits in the line of the slowest. Standing in the others too
    /// would keep everyone behind it there waiting for a limit that is not theirs.
    ///
    /// A place can be given back only if the entrance was held while it was booked: otherwise departures
    /// that are not in this line may have been booked behind it, and cannot be moved up.
    pub(super) fn take_place(
        &self,
        decision: &mut Decision,
        charges: &[Charge],
        entrance: Entrance,
        can_give_back: bool,
    ) {
        let holding = decision.met.iter().zip(charges).filter(|(met, charge)| {
            let holds = !charge.shadow && met.cost > 0 && met.terms(self.policy()).rule().holds_requests();
            holds && (met.verdict.admission.delay() > 0 || entrance.has_line(charge.key))
        });
        let mut holding: Vec<_> = holding.collect();
        holding.sort_by_key(|(met, _)| met.verdict.admission.delay());
        let Some((met, charge)) = holding.pop() else { return };

        let now = if can_give_back { charge.reading.now } else { self.now() };
        let booking = can_give_back.then(|| Booking {
            operation: charge.operation,
            receipt: charge.operation.receipt(&charge.reading),
        });
        let earliest = holding.last().map_or(0, |(next, _)| now + next.verdict.admission.delay());
        let (wait, length) =
            (met.verdict.admission.delay(), met.terms(self.policy()).enforced().time_for(met.cost));
        let place = entrance.join(charge.key, Slot { due: now + wait, wait, length }, booking);
        decision.hold = Some(Box::new((place, earliest)));
    }

    /// Asks the shared stores, and turns away a request that is barred.
    pub(super) async fn finish(
        &self,
        request: &Request<'_>,
        mut decision: Decision,
        mut plan: Box<Plan>,
    ) -> Decision {
        let (asked, is_recorded) = (plan.asking(request), plan.is_recorded());
        let (mut quotas, bar, now) = (std::mem::take(&mut plan.quotas), plan.bar.take(), plan.now);
        match plan.is_left_to_store(&decision) {
            false => {}
            #[cfg(feature = "redis")]
            true if decision.open.is_some() && decision.met.iter().any(|met| met.is_slot) => {
                decision = Box::pin(self.decide_apart(&asked, decision, plan)).await;
            }
            true => self.decide_together(&asked, &mut decision, plan, &[]).await,
        }
        join_quotas(request, &mut decision, &mut quotas);
        if let Some(bar) = bar.filter(|_| decision.is_allowed()) {
            if decision.is_open() {
                Box::pin(decision.settle(bar.status(), &Costs::default())).await;
            }
            decision.deny(Denial::Barred(*bar));
        }
        if is_recorded {
            self.record(request, &decision, now);
        }
        decision
    }

    #[inline]
    fn record(&self, request: &Request, decision: &Decision, now: Micros) {
        if !request.is_dry_run {
            self.tally(decision);
            self.note_activity(request, decision, now);
            decision.entry.iter().for_each(|entry| entry.decided(decision));
        }
    }

    #[cfg(not(feature = "redis"))]
    pub(super) async fn decide_together(
        &self,
        _: &Request<'_>,
        _: &mut Decision,
        _: Box<Plan>,
        _: &[crate::policy::Terms],
    ) {
        unreachable!(
            "without the `redis` feature, a policy that names a shared store is refused when it is read"
        )
    }
}

#[inline]
fn join_quotas(request: &Request, decision: &mut Decision, quotas: &mut Quotas) {
    if let count @ 1.. = quotas.len() {
        decision.add_quotas(std::mem::take(quotas), !request.is_dry_run);
        if decision.is_allowed() && request.sees_response && !request.is_dry_run {
            decision.open_quotas(count);
        }
    }
}
