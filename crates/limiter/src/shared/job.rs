//! What a node asks of a shared store.

use tidegate_core::{Counter, Effect};

use super::name::Name;
use crate::store::Charge;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Spends nothing, as for a request that is already refused. Overdrafts and credits still apply.
    Look,
    /// All the steps, or none.
    Charge,
    /// As much of one step's cost as fits.
    Take,
    /// One step's cost, as far as it is left of the charge that this receipt is for.
    Refund(Counter),
    Reset,
    /// Blocks one step's counter for its `block` from now, or lifts its block if that is 0.
    Block,
    /// Adds what is left of this usage to one step's counter, even into debt. The reading includes it.
    Merge(Counter),
}

/// Why a job has no answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallError {
    NotExecuted,
    /// The job was sent, and may have been executed.
    UnknownOutcome,
}

pub(super) type Reply = Result<Job, CallError>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Step {
    pub(crate) name: Name,
    pub(crate) charge: Charge,
}

/// Steps that run together. On a Cluster they have one tag.
#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub(crate) mode: Mode,
    pub(crate) steps: Vec<Step>,
}

impl Job {
    pub(crate) fn tag(&self) -> u16 {
        self.steps[0].name.tag
    }

    /// Once the store has filled in the readings.
    pub(crate) fn is_admitted(&self) -> bool {
        self.steps.iter().all(|step| step.charge.admits())
    }

    /// The units that each step was charged.
    pub(crate) fn spent(&self) -> impl Iterator<Item = u64> {
        let is_charged = self.mode == Mode::Charge && self.is_admitted();
        self.steps.iter().map(move |Step { charge, .. }| match self.mode {
            Mode::Take if charge.is_blocked() => 0,
            Mode::Take => charge.operation.cost.min(charge.operation.room(&charge.reading)),
            _ => charge.spending(is_charged).cost,
        })
    }

    /// Whether it is worth sending once nobody waits for the answer.
    pub(crate) fn outlives_its_request(&self) -> bool {
        self.mode != Mode::Charge || self.steps.iter().any(|step| step.charge.effect != Effect::Spend)
    }
}
