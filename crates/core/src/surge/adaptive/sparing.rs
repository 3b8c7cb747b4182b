//! Sparing a request from being shed while overload is in doubt.

use super::ramp::Ramp;
use super::{Adaptive, Phase};
use crate::surge::load::Load;

impl Adaptive {
    /// A request is about to be shed. Returns whether the limit has been lifted above all that wait instead.
    pub(in crate::surge) fn give_way(&mut self, load: Load) -> bool {
        match self.phase {
            _ if self.is_firm() => return false,
            Phase::Probing(probe) => self.give_up(true, &probe.before, load),
            Phase::Holding { .. } => self.open(load),
            Phase::Open | Phase::Down => {}
        }
        self.ramp = Ramp::starting(load.now, (load.total() + 1.0).max(self.ramp.limit() as f64));
        true
    }

    /// A request has reached its deadline. Returns whether it should wait on: overload is in doubt, but letting it
    /// in would get ahead of the ramp or only move its wait to the upstream.
    pub(in crate::surge) fn note_overdue(&mut self) -> bool {
        self.evidence.note_overdue();
        match self.phase {
            Phase::Open => true,
            Phase::Down => false,
            _ => self.evidence.is_suspected() && !self.evidence.is_proven(),
        }
    }

    /// Whether one request that has waited too long may go in above the limit, which spares the rest of a trial.
    pub(in crate::surge) fn make_exception(&mut self, unanswered: usize) -> bool {
        let most = match self.phase {
            Phase::Probing(probe) if !self.is_firm() => 2 * probe.before.concurrency as usize + 8,
            Phase::Holding { .. } if !self.is_firm() => 2 * self.limit(),
            _ => 0,
        };
        if unanswered < most && self.drained.is_none() {
            self.limit = self.limit.max(unanswered);
        }
        unanswered < most
    }
}
