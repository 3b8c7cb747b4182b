//! The tables that a run ends with.

use std::ops::RangeInclusive;

use crate::call::{Call, Outcome};
use crate::traffic::MIX;

/// A figure, and what it may be.
#[derive(Debug)]
pub(crate) struct Check {
    name: String,
    measured: usize,
    allowed: RangeInclusive<usize>,
    pub(crate) holds: bool,
}

impl Check {
    pub(crate) fn within(name: impl Into<String>, measured: usize, allowed: RangeInclusive<usize>) -> Self {
        Self { name: name.into(), measured, holds: allowed.contains(&measured), allowed }
    }

    pub(crate) fn at_most(name: impl Into<String>, measured: usize, most: usize) -> Self {
        Self::within(name, measured, 0..=most)
    }
}

pub(crate) fn print(calls: &[Call], checks: &[Check]) {
    use Outcome::{CutOff, Left, Refused, Served, Unavailable, Unreached};
    let outcomes = [Served, Refused, Unavailable, Unreached, CutOff, Left];
    let headings = outcomes.each_ref().map(|outcome| format!("{:>12}", format!("{outcome:?}")));
    println!("{:10}{}{:>10}", "", headings.concat(), "Slowest");
    for (kind, _) in MIX {
        let own = calls.iter().filter(|call| call.kind == kind);
        let count =
            |outcome: &Outcome| format!("{:12}", own.clone().filter(|call| call.outcome == *outcome).count());
        let slowest = own.clone().map(|call| call.time.end - call.time.start).max().unwrap_or_default();
        println!("{:10}{}{slowest:>10.1?}", format!("{kind:?}"), outcomes.each_ref().map(count).concat());
    }
    println!("\n{:68}{:>10}  Allowed", "", "Measured");
    for Check { name, measured, allowed, holds } in checks {
        let allowed = match (allowed.start(), allowed.end()) {
            (least, most) if least == most => most.to_string(),
            (0, most) => format!("at most {most}"),
            (least, most) => format!("{least} to {most}"),
        };
        println!("{:6}{name:62}{measured:10}  {allowed}", if *holds { "ok" } else { "FAIL" });
    }
}
