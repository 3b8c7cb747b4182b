//! The script against the Rust operations, on real servers.

use std::sync::Arc;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tidegate_core::{
    Counter, DAY, Drain, Effect, Gauge, Hold, Log, MAX_UNITS, Meter, Micros, Operation, Reading, Window,
    Windows,
};
use tidegate_testbed::Redis;

use super::{Directory, Link};
use crate::Policy;
use crate::shared::name::Names;
use crate::shared::{Job, Mode, Step};
use crate::store::{Charge, Key};

const COUNTERS: usize = 3;

/// In 2027, and as late as it can be while a year's window and a century's wait stay below 2^53.
const STARTS: [Micros; 2] = [1_798_761_600_000_000, 5_000_000_000_000_000];

#[derive(Default)]
struct Reference {
    entries: [Entry; COUNTERS],
    /// How often a block refused what would have fitted, and the guard lowered a receipt.
    blocked: usize,
    guarded: usize,
}

#[derive(Default)]
struct Entry {
    counter: Counter,
    log: Log,
    blocked_until: Micros,
    largest_reserved: u64,
    /// When it was last charged while it held no more than that.
    low_at: Micros,
    is_changed: bool,
}

impl Entry {
    fn read(&mut self, mode: Mode, charge: &mut Charge, now: Micros) {
        match mode {
            Mode::Reset => {
                (self.counter, self.blocked_until) =
                    (Counter { at: self.counter.at, ..Counter::default() }, 0);
            }
            Mode::Block => self.blocked_until = if charge.block > 0 { now + charge.block } else { 0 },
            _ => {}
        }
        self.is_changed |= matches!(mode, Mode::Reset | Mode::Block);
        charge.reading = charge.operation.read(&mut self.counter, &mut self.log, now);
        charge.blocked_until = if self.blocked_until > now { self.blocked_until } else { 0 };
        if matches!(mode, Mode::Look | Mode::Charge) && charge.starts_block() {
            (self.blocked_until, charge.blocked_until) = (now + charge.block, now + charge.block);
        }
    }
}

impl Reference {
    fn run(&mut self, job: &Job, now: Micros) -> Vec<(Reading, Micros)> {
        let mut job = job.clone();
        for Step { charge, .. } in &mut job.steps {
            self.entries[charge.key.0 as usize].read(job.mode, charge, now);
            self.blocked += usize::from(charge.is_blocked() && charge.reading.fits);
        }
        for (Step { charge, .. }, spent) in job.steps.iter().zip(job.spent()) {
            let (entry, Charge { operation, reading, reserved, .. }) =
                (&mut self.entries[charge.key.0 as usize], *charge);
            entry.counter = match job.mode {
                Mode::Refund(mut receipt) => {
                    if entry.low_at > receipt.at && (1..receipt.level).contains(&reserved) {
                        receipt.level = reserved;
                        self.guarded += 1;
                    }
                    operation.refund(&reading, &mut entry.log, &receipt)
                }
                _ if charge.effect == Effect::Credit => operation.credit(&reading, &mut entry.log),
                _ if spent == 0 => continue,
                _ => {
                    entry.largest_reserved = entry.largest_reserved.max(reserved);
                    if entry.largest_reserved >= reading.level.max(1) {
                        entry.low_at = now;
                    }
                    match charge.effect {
                        Effect::Overdraw => operation.overdraft(&reading),
                        _ => Operation { cost: spent, ..operation },
                    }
                    .charge(&reading, &mut entry.log)
                }
            };
            entry.is_changed = true;
        }
        answers(&job)
    }

    /// As the script does at the end of a call.
    fn forget_unused(&mut self, now: Micros) {
        for entry in &mut self.entries {
            let is_changed = std::mem::take(&mut entry.is_changed);
            if entry.counter.level + entry.counter.extra == 0 && entry.blocked_until <= now {
                (entry.counter, entry.log) = Default::default();
                if is_changed {
                    *entry = Entry::default();
                }
            }
        }
    }
}

fn answers(job: &Job) -> Vec<(Reading, Micros)> {
    job.steps.iter().map(|Step { charge, .. }| (charge.reading, charge.blocked_until)).collect()
}

fn units() -> impl Strategy<Value = u64> {
    prop_oneof![3 => 1..20u64, 1 => 1..100_000_000u64, 2 => MAX_UNITS / 3..MAX_UNITS]
}

fn gauge_and_capacity(start: Micros) -> impl Strategy<Value = (Gauge, u64)> {
    let length = prop_oneof![1000..5000u64, Just(1_000_000), 300 * DAY..366 * DAY];
    (0..8u8, length, units(), units(), any::<u64>()).prop_map(
        move |(which, length, units, capacity, random)| {
            let lapse = |window| Gauge::Meter(Meter::Lapse(window));
            let gauge = match which {
                0 => lapse(Window::Fixed(length)),
                1 => lapse(Window::Anchored(length)),
                2 => lapse(Window::Calendar(Windows([
                    start - length,
                    start,
                    start + length,
                    start + 3 * length,
                ]))),
                3 | 4 => lapse(Window::Carrying(length)),
                5 => Gauge::Hold(Hold { lifetime: length, grain: 0 }),
                _ => Gauge::Meter(Meter::Drain(Drain {
                    units,
                    period: length,
                    slack: random % 2 * (random % length),
                })),
            };
            (gauge, capacity)
        },
    )
}

/// A mode, the counters, whether each is under its other gauge or a shadow, and a cost in 64ths of the capacity.
type Asked = (u8, Vec<usize>, u8, u8, u64);

/// The time since the last call, and this one's jobs.
type Call = (i64, Vec<Asked>);

fn scenarios() -> impl Strategy<Value = (Micros, Vec<(Gauge, u64)>, Vec<Call>)> {
    let gap = prop_oneof![3 => 0..3i64, 3 => 0..3000i64, 1 => -3000..0i64, 2 => 0..2_000_000i64, 2 => 0..200 * DAY as i64];
    let counters = prop::sample::subsequence(Vec::from_iter(0..COUNTERS), 1..=COUNTERS);
    let asked = (0..22u8, counters, 0..24u8, 0..8u8, prop_oneof![4 => 0..20u64, 1 => 0..70u64]);
    let calls = prop::collection::vec((gap, prop::collection::vec(asked, 1..5)), 1..20);
    let gauges = |start| (Just(start), prop::collection::vec(gauge_and_capacity(start), 2 * COUNTERS));
    (prop::sample::select(STARTS.to_vec()).prop_flat_map(gauges), calls)
        .prop_map(|((start, gauges), calls)| (start, gauges, calls))
}

struct Bench {
    runtime: tokio::runtime::Runtime,
    link: Link,
    server: Redis,
}

impl Bench {
    fn new(server: Redis) -> Self {
        let policy = Policy::from_yaml(&format!("store: {}", server.url())).unwrap();
        let link =
            Link::new(Arc::new(Directory::new(&policy.stores.all[0]).unwrap()), Duration::from_secs(30));
        Self {
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            link,
            server,
        }
    }

    fn compare(&self, reference: &mut Reference, names: &Names, jobs: &mut [Job], now: Micros) {
        let expected: Vec<_> = jobs.iter().map(|job| reference.run(job, now)).collect();
        reference.forget_unused(now);
        self.runtime.block_on(self.link.run(jobs, names, Some(now))).unwrap();
        for (job, expected) in jobs.iter().zip(expected) {
            assert_eq!(answers(job), expected, "{job:?}");
        }
    }
}

fn step(names: &Names, counter: usize, operation: Operation, shadow: bool) -> Step {
    Step {
        name: names.name(0, &[counter as u8]),
        charge: Charge::new(Key(counter as u64), operation, shadow),
    }
}

#[test]
fn the_script_reads_and_writes_exactly_as_the_rust_operations_do() {
    compare_scenarios(false, |asked| asked);
}

/// The script charges such a batch by sums, unless something in it does not fit.
#[test]
fn batches_of_plain_charges_agree_too() {
    compare_scenarios(false, |(mode, counters, other_gauge, shadow, share)| {
        (if mode < 21 { 7 } else { mode }, counters, other_gauge, shadow, share.div_ceil(4))
    });
}

#[test]
fn blocks_and_the_guard_on_refunds_agree_too() {
    let (blocked, guarded) = compare_scenarios(true, |asked| asked);
    assert!(blocked > 100 && guarded > 10, "{blocked} blocked, {guarded} guarded");
}

/// `with_notes` adds blocks and reservations, on counters that keep their gauge and a clock that never goes back.
/// Returns how often each made a difference.
fn compare_scenarios(with_notes: bool, adapt: fn(Asked) -> Asked) -> (usize, usize) {
    let totals = std::cell::Cell::new((0, 0));
    for (seed, server) in [(1, Redis::start()), (2, Redis::valkey())] {
        let (bench, case) = (Bench::new(server), std::cell::Cell::new(0));
        let config = Config {
            cases: 400,
            rng_seed: RngSeed::Fixed(seed),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&scenarios(), |(mut now, gauges, calls)| {
            let names = Names::new(&format!("case{}", case.replace(case.get() + 1)), "");
            let (mut reference, mut refunds) = (Reference::default(), Vec::new());
            for (gap, asked) in calls {
                now = now.saturating_add_signed(if with_notes { gap.abs() } else { gap });
                let job = |(mode, counters, other_gauge, shadow, share): Asked| {
                    let steps = counters.into_iter().map(|counter| {
                        let (gauge, capacity) = gauges
                            [2 * counter + usize::from(usize::from(other_gauge) == counter && !with_notes)];
                        let cost = (capacity / 64 * share + share.min(1)).min(1 << 52);
                        let operation = Operation { gauge, capacity, cost };
                        let mut step = step(&names, counter, operation, usize::from(shadow) == counter);
                        if with_notes {
                            let drains = matches!(gauge, Gauge::Meter(Meter::Drain(_)));
                            step.charge.block = [0, 2000, 1_000_000][counter] * u64::from(shadow != 7);
                            step.charge.reserved = if drains && other_gauge % 4 != 0 { cost } else { 0 };
                        }
                        step
                    });
                    match mode {
                        0 => Job { mode: Mode::Look, steps: steps.collect() },
                        1 if share == 0 => Job { mode: Mode::Reset, steps: steps.collect() },
                        1 if with_notes => Job { mode: Mode::Block, steps: steps.take(1).collect() },
                        2 | 3 => Job { mode: Mode::Take, steps: steps.take(1).collect() },
                        4..=6 if !refunds.is_empty() => refunds.swap_remove(share as usize % refunds.len()),
                        16.. => {
                            let mut steps: Vec<_> = steps.collect();
                            let settled = &mut steps[0].charge;
                            settled.effect = if mode % 2 == 0 { Effect::Overdraw } else { Effect::Credit };
                            if mode < 18 {
                                settled.operation.cost = (settled.operation.cost * 40).min(1 << 52);
                            }
                            Job { mode: if other_gauge < 18 { Mode::Charge } else { Mode::Look }, steps }
                        }
                        _ => Job { mode: Mode::Charge, steps: steps.collect() },
                    }
                };
                let mut jobs: Vec<_> = asked.into_iter().map(adapt).map(job).collect();
                bench.compare(&mut reference, &names, &mut jobs, now);
                for job in jobs.iter().filter(|job| job.mode == Mode::Charge) {
                    let charged = job
                        .steps
                        .iter()
                        .zip(job.spent())
                        .filter(|(step, spent)| *spent > 0 && step.charge.effect == Effect::Spend);
                    let receipt = |step: &Step| step.charge.operation.receipt(&step.charge.reading);
                    refunds.extend(
                        charged
                            .map(|(step, _)| Job { mode: Mode::Refund(receipt(step)), steps: vec![*step] }),
                    );
                }
            }
            totals.update(|(blocked, guarded)| (blocked + reference.blocked, guarded + reference.guarded));
            Ok(())
        });
        outcome.unwrap();
    }
    totals.get()
}

#[test]
fn a_long_log_is_merged_and_trimmed_alike() {
    let (bench, names, mut reference) =
        (Bench::new(Redis::start()), Names::new("long", ""), Reference::default());
    let gauge = Gauge::Hold(Hold { lifetime: 3000, grain: 6 });
    let mut now = STARTS[0];
    for call in 0..5000 {
        now += if call % 2200 == 2199 { 1500 } else { 1 };
        let operation =
            Operation { gauge, capacity: 4000, cost: if call % 50 == 0 { 3000 } else { 1 + call % 3 } };
        let mut steps = vec![step(&names, 0, operation, false), step(&names, 1, operation, false)];
        steps[1].charge.operation.capacity = 10;
        steps[1].charge.effect = if call % 1500 == 1450 { Effect::Credit } else { Effect::Overdraw };
        steps[1].charge.shadow = true;
        bench.compare(&mut reference, &names, &mut [Job { mode: Mode::Charge, steps }], now);
        assert!(reference.entries[1].log.len() <= Hold::EXACT_ENTRIES, "a log in debt stays short");
    }
}

#[test]
fn giving_back_one_of_many_slots_reads_few_of_them() {
    let (bench, names, mut reference) =
        (Bench::new(Redis::start()), Names::new("slots", ""), Reference::default());
    let slot = Operation { gauge: Gauge::Hold(Hold { lifetime: DAY, grain: 0 }), capacity: 5000, cost: 1 };
    let job = |mode| [Job { mode, steps: vec![step(&names, 0, slot, false)] }];
    let mut receipts = Vec::new();
    for now in (STARTS[0]..).take(4096) {
        let mut taken = job(Mode::Charge);
        bench.compare(&mut reference, &names, &mut taken, now);
        receipts.push(slot.receipt(&taken[0].steps[0].charge.reading));
    }
    let commands = || {
        let report: String = bench.server.query(&["INFO", "stats"]);
        let count = report.lines().find_map(|line| line.strip_prefix("total_commands_processed:"));
        count.unwrap().parse::<u64>().unwrap()
    };
    for position in [0, 1500, 4095, 1] {
        let before = commands();
        bench.compare(&mut reference, &names, &mut job(Mode::Refund(receipts[position])), STARTS[0] + 5000);
        assert!(commands() - before < 30, "{} commands for slot {position}", commands() - before);
    }
    bench.compare(&mut reference, &names, &mut job(Mode::Look), STARTS[0] + DAY + 2000);
}
