//! A batch of jobs as one call of `counters.lua`, and its reply as readings.

use std::sync::LazyLock;

use bytes::{Buf, BufMut};
use hashbrown::hash_map::Entry;
use hashbrown::{HashMap, HashSet};
use indexmap::IndexSet;
use redis::{Cmd, Script};
use tidegate_core::{Counter, Effect, Gauge, Kind, Log, Meter, Micros, Operation, Reading, Window};

use crate::shared::job::{Job, Mode, Step};
use crate::shared::name::{Name, Names};
use crate::store::Charge;

const SOURCE: &str = include_str!("counters.lua");
static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(SOURCE));

/// A reply has a reading for each step, or this mark and each counter as it was before the batch.
const BY_COUNTER: u8 = 1;

/// The flags that end a reading. After the second comes the end of the block.
const FITS: u8 = 1;
const BLOCKED: u8 = 2;

/// A stored counter and the end of its block.
const LAST_KNOWN_BYTES: usize = 41;

/// How many of the latest operations a new one is compared with. A policy has few that are busy.
const RECENT: usize = 16;

/// An operation, whether it never refuses, its effect, and its charge's `block` and `reserved`.
type Asked = (Operation, bool, Effect, [u64; 2]);

/// A counter as a node last read it. The script uses it in place of a key that is missing.
pub(crate) struct LastKnown {
    pub(crate) counter: Counter,
    pub(crate) expires_at: Micros,
    pub(crate) blocked_until: Micros,
}

pub(crate) trait LastKnownSource: Sync {
    fn get_last_known(&self, charge: &Charge) -> Option<LastKnown>;
}

/// The script's arguments other than the jobs.
pub(crate) struct CallOptions<'a> {
    pub(crate) names: &'a Names,
    /// Given in place of the server's time.
    pub(crate) time: Option<Micros>,
    pub(crate) last_known: Option<&'a dyn LastKnownSource>,
    /// The name of a sender's sequence number, and this call's. A call whose number is not higher changes nothing.
    pub(crate) sequence: Option<(Name, u64)>,
}

impl<'a> CallOptions<'a> {
    pub(crate) fn new(names: &'a Names, time: Option<Micros>) -> Self {
        Self { names, time, last_known: None, sequence: None }
    }
}

/// For each counter in turn, the number of its operation and the sum of its costs.
/// `None` once the batch has anything but plain charges, with one gauge and capacity for each counter.
struct Sums(Option<Vec<(usize, u64)>>);

impl Sums {
    fn add(&mut self, mode: Mode, charge: &Charge, counter: usize, number: usize, operations: &[Asked]) {
        let Some(sums) = &mut self.0 else { return };
        if counter == sums.len() {
            sums.push((number, 0));
        }
        let (Operation { gauge, capacity, cost }, (first, sum)) = (charge.operation, &mut sums[counter]);
        *sum = sum.saturating_add(cost);
        let is_plain = mode == Mode::Charge
            && charge.effect == Effect::Spend
            && charge.reserved == 0
            && cost > 0
            && matches!(gauge, Gauge::Meter(_));
        let (known, ..) = &operations[*first - 1];
        if !is_plain || (*first != number && (known.gauge, known.capacity) != (gauge, capacity)) {
            self.0 = None;
        }
    }

    fn pack(&self) -> Vec<u8> {
        let mut packed = Vec::with_capacity(12 * self.0.as_ref().map_or(0, Vec::len));
        for (number, sum) in self.0.iter().flatten() {
            packed.put_u32_le(*number as u32);
            put_numbers(&mut packed, &[*sum]);
        }
        packed
    }
}

/// `with_source` is for a server that does not have the script.
pub(super) fn command(jobs: &[Job], options: &CallOptions, with_routing_key: bool, with_source: bool) -> Cmd {
    let &CallOptions { names, time, last_known, sequence } = options;
    let steps = jobs.iter().map(|job| job.steps.len()).sum();
    let mut counters =
        IndexSet::<Name, _>::with_capacity_and_hasher(steps, hashbrown::DefaultHashBuilder::default());
    let mut logs = HashSet::new();
    let mut operations = Vec::<Asked>::new();
    let mut sums = Sums(Some(Vec::with_capacity(steps)));
    let mut packed_jobs = Vec::with_capacity(5 * jobs.len() + 8 * steps);
    let mut packed_last_known = Vec::new();
    for job in jobs {
        packed_jobs.put_u8(match job.mode {
            Mode::Look => 0,
            Mode::Charge => 1,
            Mode::Take => 2,
            Mode::Refund(_) => 3,
            Mode::Reset => 4,
            Mode::Block => 5,
            Mode::Merge(_) => 6,
        });
        packed_jobs.put_u32_le(job.steps.len() as u32);
        if let Mode::Refund(operand) | Mode::Merge(operand) = &job.mode {
            put_counter(&mut packed_jobs, operand, 0);
        }
        for Step { name, charge } in &job.steps {
            let operation = (
                charge.operation,
                charge.shadow || charge.effect == Effect::Credit,
                charge.effect,
                [charge.block, charge.reserved],
            );
            let recent = operations.iter().rev().take(RECENT).position(|known| *known == operation);
            operations.extend(recent.is_none().then_some(operation));
            logs.extend(matches!(charge.operation.gauge, Gauge::Hold(_)).then_some(*name));
            let ((counter, is_new), number) =
                (counters.insert_full(*name), operations.len() - recent.unwrap_or(0));
            if is_new && let Some(known) = last_known.and_then(|source| source.get_last_known(charge)) {
                packed_last_known.resize(counter * LAST_KNOWN_BYTES, 0);
                put_counter(&mut packed_last_known, &known.counter, known.expires_at);
                put_numbers(&mut packed_last_known, &[known.blocked_until]);
            }
            packed_jobs.put_u32_le(counter as u32 + 1);
            packed_jobs.put_u32_le(number as u32);
            sums.add(job.mode, charge, counter, number, &operations);
        }
    }
    if !packed_last_known.is_empty() {
        packed_last_known.resize(counters.len() * LAST_KNOWN_BYTES, 0);
    }

    let keys = usize::from(with_routing_key) + counters.len() + logs.len() + usize::from(sequence.is_some());
    let packed_bytes = packed_jobs.len() + packed_last_known.len() + 67 * operations.len();
    let mut command = Cmd::with_capacity(keys + 11, 60 * keys + packed_bytes + 100);
    if with_source { command.arg("EVAL").arg(SOURCE) } else { command.arg("EVALSHA").arg(SCRIPT.get_hash()) }
        .arg(keys);
    command.arg(with_routing_key.then(|| names.format_routing_key(jobs[0].tag())));
    let mut key = String::new();
    let counter_keys = counters.iter().map(|name| (name, "")).chain(logs.iter().map(|name| (name, ":log")));
    for (name, suffix) in counter_keys.chain(sequence.iter().map(|(name, _)| (name, ""))) {
        names.spell(name, &mut key);
        key += suffix;
        command.arg(&key);
    }
    command.arg(time.unwrap_or(0)).arg(pack_operations(&operations)).arg(packed_jobs).arg(counters.len());
    command.arg(sums.pack()).arg(packed_last_known);
    command.arg(sequence.map_or(0, |(_, number)| number)).arg(with_routing_key);
    command
}

fn pack_operations(operations: &[Asked]) -> Vec<u8> {
    let mut packed = Vec::new();
    for (Operation { gauge, capacity, cost }, never_refuses, effect, notes) in operations {
        let (code, numbers) = match *gauge {
            Gauge::Meter(Meter::Drain(drain)) => (0, [drain.units, drain.period, drain.slack, 0]),
            Gauge::Meter(Meter::Lapse(Window::Fixed(length))) => (1, [length, 0, 0, 0]),
            Gauge::Meter(Meter::Lapse(Window::Carrying(length))) => (2, [length, 0, 0, 0]),
            Gauge::Meter(Meter::Lapse(Window::Anchored(length))) => (3, [length, 0, 0, 0]),
            Gauge::Meter(Meter::Lapse(Window::Calendar(windows))) => (4, windows.0),
            Gauge::Hold(hold) => (5, [hold.lifetime, hold.grain, 0, 0]),
        };
        packed.extend([code, u8::from(*never_refuses), *effect as u8]);
        put_numbers(&mut packed, &[*capacity, *cost]);
        put_numbers(&mut packed, &numbers);
        put_numbers(&mut packed, notes);
    }
    packed
}

fn put_counter(packed: &mut Vec<u8>, counter: &Counter, expires_at: Micros) {
    put_numbers(packed, &[counter.at, counter.level, counter.extra, expires_at]);
    packed.put_u8(counter.kind as u8);
}

fn put_numbers(packed: &mut Vec<u8>, numbers: &[u64]) {
    numbers.iter().for_each(|number| packed.put_f64_le(*number as f64));
}

/// Fills in every step's reading, and returns the server's time. `None` if this is not the script's reply.
pub(super) fn read_reply(mut reply: &[u8], jobs: &mut [Job]) -> Option<Micros> {
    let time = take_number(&mut reply)?;
    let steps = jobs.iter_mut().flat_map(|job| &mut job.steps);
    match reply.try_get_u8().ok()? {
        BY_COUNTER => repeat_charges(&mut reply, steps, time)?,
        _ => take_readings(&mut reply, steps)?,
    }
    reply.is_empty().then_some(time)
}

fn take_readings<'a>(bytes: &mut &[u8], steps: impl Iterator<Item = &'a mut Step>) -> Option<()> {
    for Step { charge, .. } in steps {
        let ([now, level, extra, until], flags) = take_record(bytes)?;
        charge.reading = Reading { now, level, extra, until, fits: flags & FITS != 0 };
        charge.blocked_until = if flags & BLOCKED == 0 { 0 } else { take_number(bytes)? };
    }
    Some(())
}

/// The script charged each counter its sum. Charging the costs one by one gives what each step would have read.
fn repeat_charges<'a>(
    bytes: &mut &[u8],
    steps: impl Iterator<Item = &'a mut Step>,
    time: Micros,
) -> Option<()> {
    let (mut counters, no_log) = (HashMap::with_capacity(bytes.len() / 33), &mut Log::new());
    for Step { name, charge } in steps {
        let counter = match counters.entry(*name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let ([at, level, extra, _], kind) = take_record(bytes)?;
                let kind = *[Kind::Drain, Kind::Lapse, Kind::Hold].get(usize::from(kind))?;
                new.insert(Counter { at, level, extra, kind })
            }
        };
        (charge.reading, charge.blocked_until) = (charge.operation.read(counter, no_log, time), 0);
        *counter = charge.operation.receipt(&charge.reading);
    }
    Some(())
}

/// A reading and a stored counter are both four numbers and a byte.
fn take_record(bytes: &mut &[u8]) -> Option<([u64; 4], u8)> {
    let numbers = [take_number(bytes)?, take_number(bytes)?, take_number(bytes)?, take_number(bytes)?];
    Some((numbers, bytes.try_get_u8().ok()?))
}

/// Whatever is in the store, the arithmetic on these must not overflow.
fn take_number(bytes: &mut &[u8]) -> Option<u64> {
    Some(bytes.try_get_f64_le().ok()? as u64).filter(|number| *number < 1 << 53)
}
