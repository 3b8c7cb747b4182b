//! What a client saw of one call, and the checks that need nothing else.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use crate::faults::Disturbance;
use crate::report::Check;
use crate::traffic::{Kind, MIX};

/// Longer than all the timeouts that one call can meet in a row.
pub(crate) const HANG: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Outcome {
    Served,
    Refused,
    Unavailable,
    /// Its node was not listening.
    Unreached,
    CutOff,
    /// Its client gave up on purpose.
    Left,
    Hung,
    Wrong(String),
}

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) kind: Kind,
    pub(crate) node: usize,
    pub(crate) account: Option<usize>,
    pub(crate) time: Range<Duration>,
    pub(crate) outcome: Outcome,
    pub(crate) at_upstream: Option<Range<Duration>>,
    pub(crate) owed: Owed,
}

/// The units that the ledger may hold for a call, by quota. A call that ended in order leaves no doubt.
#[derive(Clone, Debug)]
pub(crate) struct Owed {
    pub(crate) calls: RangeInclusive<u64>,
    pub(crate) tokens: RangeInclusive<u64>,
}

impl Owed {
    pub(crate) const NOTHING: Self = Self { calls: 0..=0, tokens: 0..=0 };
}

pub(crate) fn checks(calls: &[Call], disturbances: &[Disturbance]) -> Vec<Check> {
    let none = |name, is_bad: &dyn Fn(&Call) -> bool| {
        let bad: Vec<_> = calls.iter().filter(|call| is_bad(call)).collect();
        bad.iter().take(20).for_each(|call| eprintln!("{name}: {call:?}"));
        Check::at_most(name, bad.len(), 0)
    };
    let is_unexplained = |call: &Call| {
        let has_failed = match call.outcome {
            Outcome::Unavailable => !matches!(call.kind, Kind::Queued | Kind::Leaving),
            Outcome::Unreached | Outcome::CutOff => true,
            _ => false,
        };
        has_failed && !disturbances.iter().any(|fault| fault.explains(call))
    };
    let last_calm = disturbances.last().map_or(Duration::ZERO, |fault| fault.time.end);
    let served = calls.iter().filter(|call| call.outcome == Outcome::Served && call.time.start > last_calm);
    let starved = MIX
        .iter()
        .filter(|(kind, _)| *kind != Kind::Leaving && !served.clone().any(|call| call.kind == *kind));
    vec![
        none("Calls that hung", &|call| call.outcome == Outcome::Hung),
        none("Wrong answers", &|call| matches!(call.outcome, Outcome::Wrong(_))),
        none("Failures that no fault explains", &is_unexplained),
        Check::at_most("Kinds of call not served after the last fault", starved.count(), 0),
    ]
}
