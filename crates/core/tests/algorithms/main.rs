//! The six algorithms against their definitions.

#![cfg(test)]

mod cases;
mod model;
mod properties;

use tidegate_core::{Admission, Counter, Log, Micros, Rule, Verdict};

/// 2027-01-01T00:00:00Z.
const START: Micros = 1_798_761_600_000_000;

/// The smallest possible store: one counter, forgotten as soon as the operation says it may be.
#[derive(Clone, Default)]
struct Client {
    counter: Counter,
    log: Log,
    expires: Micros,
}

impl Client {
    fn spend(&mut self, rule: &Rule, now: Micros, cost: u64) -> Verdict {
        if now >= self.expires {
            *self = Self::default();
        }
        let operation = rule.plan(cost, None);
        let reading = operation.read(&mut self.counter, &mut self.log, now);
        if reading.fits && cost > 0 {
            self.counter = operation.charge(&reading, &mut self.log);
            self.expires = operation.whole_at(&reading, &self.counter);
        }
        rule.verdict(&operation, &reading, reading.fits)
    }

    fn passes(&mut self, rule: &Rule, now: Micros, cost: u64) -> bool {
        matches!(self.spend(rule, now, cost).admission, Admission::Admitted { .. })
    }

    fn refund(&mut self, rule: &Rule, now: Micros, amount: u64, receipt: &Counter) {
        let operation = rule.plan(amount, None);
        let reading = operation.read(&mut self.counter, &mut self.log, now);
        self.counter = operation.refund(&reading, &mut self.log, receipt);
        self.expires = operation.whole_at(&reading, &self.counter);
    }
}
