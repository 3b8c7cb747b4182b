//! One counter's usage that the store has not recorded.

use tidegate_core::{Counter, Gauge, Hold, Log, Meter, Micros, Operation, Reading};

use super::name::Name;
use super::{Job, Mode, Step};
use crate::store::{Charge, Key};

/// The highest level that a counter can have.
const MAX_LEVEL: u64 = 1 << 52;

/// Charges to a sliding log that fall in the same 1/16 of its period share an entry, with the later time.
const LOG_INTERVAL_COUNT: u64 = 16;

/// A meter's pending usage is the difference between two counters that drain and reset alike: `baseline`, and
/// `projected`, which also has each charge `scale` times, as if every node had admitted it. So a bucket's refill
/// is not subtracted once for each node. A sliding log's pending usage is `log`.
#[derive(Clone)]
pub(super) struct PendingUsage {
    pub(super) name: Name,
    key: Key,
    /// Its cost is 0.
    operation: Operation,
    /// A leaky bucket's release times are reserved for all nodes, so `projected` is written back undivided.
    is_schedule: bool,
    scale: u64,
    baseline: Counter,
    projected: Counter,
    log: Log,
    /// The store's counter as this node last read it, plus `unconfirmed_units`.
    stored: Counter,
    /// Units of calls that got no reply, which the store may have charged.
    unconfirmed_units: u64,
}

impl PendingUsage {
    /// `step` has the reading of this node's copy of the counter, before the charge.
    pub(super) fn new(Step { name, charge }: &Step, node_count: u64, is_schedule: bool) -> Self {
        let stored = charge.operation.copy(&charge.reading, 0);
        let (scale, baseline) =
            if is_hold(&charge.operation) { (1, Counter::default()) } else { (node_count, stored) };
        Self {
            name: *name,
            key: charge.key,
            operation: Operation { cost: 0, ..charge.operation },
            is_schedule,
            scale,
            baseline,
            projected: baseline,
            log: Log::new(),
            stored,
            unconfirmed_units: 0,
        }
    }

    /// Takes the parameters of `current`, which differ after a reload or in a new calendar window.
    pub(super) fn update_parameters(&mut self, current: Self, now: Micros) {
        if is_hold(&self.operation) == is_hold(&current.operation) {
            (self.operation, self.is_schedule) = (current.operation, current.is_schedule);
            return;
        }
        let units = self.count_units(now);
        *self = Self { stored: self.stored, unconfirmed_units: self.unconfirmed_units, ..current };
        self.add(units, now);
    }

    pub(super) fn stored(&self) -> Counter {
        self.stored
    }

    pub(super) fn add(&mut self, units: u64, now: Micros) {
        let reading = self.read_projected(now);
        let operation = self.with_cost(units.saturating_mul(self.scale)).overdraft(&reading);
        self.projected = operation.charge(&reading, &mut self.log);
        if let (Gauge::Hold(hold), Some(index)) = (self.operation.gauge, self.log.len().checked_sub(2)) {
            let interval = hold.lifetime.div_ceil(LOG_INTERVAL_COUNT);
            let ((earlier, earlier_units), (later, later_units)) = (self.log[index], self.log[index + 1]);
            if earlier / interval == later / interval {
                self.log[index] = (later, earlier_units + later_units);
                self.log.pop_back();
            }
        }
    }

    pub(super) fn add_unconfirmed(&mut self, units: u64, now: Micros) {
        if self.is_schedule {
            return self.add(units, now);
        }
        let reading = self.read(self.stored, now);
        let units = self.with_cost(units).overdraft(&reading).cost;
        self.stored = self.operation.copy(&reading, units);
        self.unconfirmed_units = (self.unconfirmed_units + units).min(MAX_LEVEL);
    }

    /// Refunds up to `units` of the charge that `receipt` is for, or with no `receipt` credits them. Returns how
    /// many of them were pending.
    pub(super) fn subtract(&mut self, units: u64, receipt: Option<&Counter>, now: Micros) -> u64 {
        let (units, reading) = (units.min(self.count_units(now)), self.read_projected(now));
        let operation = allow_merged_entries(self.with_cost(units.saturating_mul(self.scale)));
        self.projected = match receipt {
            Some(receipt) => operation.refund(&reading, &mut self.log, receipt),
            None => operation.credit(&reading, &mut self.log),
        };
        units
    }

    /// The pending usage as a fraction of the capacity. The entry with the lowest is evicted first.
    pub(super) fn get_priority(&mut self, now: Micros) -> f32 {
        (self.count_units(now) + self.unconfirmed_units) as f32 / self.operation.capacity.max(1) as f32
    }

    /// Returns the jobs that write the usage back, and clears it. The last job reads the resulting counter.
    pub(super) fn take_jobs(&mut self, now: Micros) -> Vec<Job> {
        let reading = self.read_projected(now);
        if reading.level + reading.extra + self.unconfirmed_units == 0 {
            return Vec::new();
        }
        let (floor, max_added, mut usages) = match self.operation.gauge {
            _ if self.is_schedule => (self.projected, MAX_LEVEL, Vec::new()),
            Gauge::Meter(_) => (self.stored, self.unconfirmed_units, vec![self.get_difference(now)]),
            Gauge::Hold(_) => {
                let entries = self.log.iter().map(|&(at, level)| Counter { at, level, ..self.projected });
                (self.stored, self.unconfirmed_units, entries.collect())
            }
        };
        usages.extend(usages.is_empty().then(Counter::default));
        // Unconfirmed units are added only as far as the store is below `floor`, which proves that it lacks them.
        let capacity = count_used(&self.operation, &self.read(floor, now));
        let raise = Operation { capacity, cost: max_added.min(capacity), ..self.operation };
        let create_job = |mode, operation| Job {
            mode,
            steps: vec![Step { name: self.name, charge: Charge::new(self.key, operation, false) }],
        };
        let merges = usages.into_iter().map(|usage| create_job(Mode::Merge(usage), self.operation));
        let jobs =
            (raise.cost > 0).then(|| create_job(Mode::Take, raise)).into_iter().chain(merges).collect();

        if is_hold(&self.operation) {
            self.projected = Counter::default();
        }
        (self.baseline, self.log, self.unconfirmed_units) = (self.projected, Log::new(), 0);
        jobs
    }

    /// `reading` is the store's, after an earlier write-back of this counter.
    pub(super) fn record_stored(&mut self, reading: &Reading) {
        if self.unconfirmed_units == 0 {
            self.stored = self.operation.copy(reading, 0);
        }
    }

    fn count_units(&mut self, now: Micros) -> u64 {
        let Counter { level, extra, .. } = self.get_difference(now);
        level + extra
    }

    /// `projected` minus `baseline`, for one node and rounded up.
    fn get_difference(&mut self, now: Micros) -> Counter {
        let (baseline, projected) = (self.read(self.baseline, now), self.read_projected(now));
        let divide = |projected: u64, baseline| projected.saturating_sub(baseline).div_ceil(self.scale);
        let is_window = matches!(self.operation.gauge, Gauge::Meter(Meter::Lapse(_)));
        Counter {
            level: divide(projected.level, baseline.level),
            extra: if is_window { divide(projected.extra, baseline.extra) } else { 0 },
            ..self.operation.receipt(&projected)
        }
    }

    fn read(&self, mut counter: Counter, now: Micros) -> Reading {
        self.operation.read(&mut counter, &mut Log::new(), now)
    }

    fn read_projected(&mut self, now: Micros) -> Reading {
        self.operation.read(&mut self.projected, &mut self.log, now)
    }

    fn with_cost(&self, cost: u64) -> Operation {
        Operation { cost: cost.min(MAX_LEVEL), ..self.operation }
    }
}

fn is_hold(operation: &Operation) -> bool {
    matches!(operation.gauge, Gauge::Hold(_))
}

/// The units in use at `reading`, including what a sliding window carries over.
pub(super) fn count_used(operation: &Operation, reading: &Reading) -> u64 {
    MAX_LEVEL.saturating_sub(Operation { capacity: MAX_LEVEL, ..*operation }.room(reading))
}

/// Lets a refund find its charge in a log entry with a later time, as pending usage has.
pub(super) fn allow_merged_entries(operation: Operation) -> Operation {
    match operation.gauge {
        Gauge::Hold(hold) => {
            Operation { gauge: Gauge::Hold(Hold { grain: hold.grain.max(1), ..hold }), ..operation }
        }
        Gauge::Meter(_) => operation,
    }
}

#[cfg(test)]
mod tests {
    use tidegate_core::{Algorithm, Rule, SECOND};

    use super::*;

    fn create_usage(algorithm: Algorithm, level: u64) -> PendingUsage {
        let operation = Rule::new("100/100s".parse().unwrap(), algorithm).unwrap().plan(1, None);
        let reading = Reading { level, until: 100 * SECOND, ..Reading::default() };
        let charge = Charge { reading, ..Charge::new(Key(1), operation, false) };
        PendingUsage::new(&Step { name: Name::default(), charge }, 2, false)
    }

    #[test]
    fn pending_usage_drains_after_the_stored_level_and_at_this_nodes_share_of_the_rate() {
        let mut usage = create_usage(Algorithm::TOKEN_BUCKET, 40);
        usage.add(30, 0);
        assert_eq!([40, 60, 100].map(|seconds| usage.count_units(seconds * SECOND)), [30, 20, 0]);
    }

    #[test]
    fn a_pending_log_has_a_bounded_length() {
        let mut usage = create_usage(Algorithm::SlidingLog, 0);
        for seconds in 0..1000 {
            usage.add(1, seconds * SECOND);
            assert!(usage.log.len() as u64 <= LOG_INTERVAL_COUNT + 1);
        }
        assert!((100..=107).contains(&usage.count_units(999 * SECOND)));
    }
}
