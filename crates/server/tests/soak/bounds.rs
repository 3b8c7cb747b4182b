//! The bounds that `docs/fleets.md` and `docs/surge.md` promise, for the limits in the policy.

use std::ops::Range;
use std::time::Duration;

use crate::call::{Call, Outcome};
use crate::faults::Disturbance;
use crate::fleet::NODES;
use crate::report::Check;
use crate::traffic::Kind;

pub(crate) const EXPORT_SLOTS: usize = 3;
const POOL_SLOTS: usize = 2;
/// Every stretch of these many seconds is checked.
const STRETCHES: [u64; 3] = [1, 5, 60];

struct Rate {
    name: &'static str,
    kind: Kind,
    per_second: usize,
    /// What it admits at once, with half of any tolerance.
    at_once: usize,
    /// What each outage of the store may add.
    worth: usize,
}

const RATES: [Rate; 4] = [
    Rate { name: "an exact limit", kind: Kind::Exact, per_second: 3, at_once: 3, worth: 3 },
    Rate { name: "a limit that falls back", kind: Kind::Divided, per_second: 3, at_once: 3, worth: 3 },
    Rate { name: "a limit with a tolerance", kind: Kind::Tolerant, per_second: 8, at_once: 210, worth: 200 },
    Rate { name: "a leaky bucket", kind: Kind::Held, per_second: 2, at_once: 1, worth: 2 },
];

pub(crate) fn checks(calls: &[Call], disturbances: &[Disturbance]) -> Vec<Check> {
    let served = |kind| calls.iter().filter(move |call| call.kind == kind && call.outcome == Outcome::Served);
    let outages = |time: &Range<Duration>| {
        disturbances.iter().filter(|fault| fault.is_store_outage() && fault.touches(time)).count()
    };
    let mut checks: Vec<_> = RATES.iter().map(|rate| rate.check(served(rate.kind), outages)).collect();

    let (calm, disturbed): (Vec<_>, Vec<_>) = served(Kind::InSlot).partition(|call| outages(&call.time) == 0);
    let by_node = (0..NODES).map(|node| most_at_once(served(Kind::Queued).filter(|call| call.node == node)));
    // A bound that the traffic never reached has not been tested.
    let limited = RATES.iter().map(|rate| rate.kind).chain([Kind::InSlot]);
    let refuses = |kind| calls.iter().any(|call| call.kind == kind && call.outcome == Outcome::Refused);
    checks.extend([
        Check::at_most("Limits that never had to refuse", limited.filter(|&kind| !refuses(kind)).count(), 0),
        Check::at_most("Most at once under `concurrent`", most_at_once(calm), EXPORT_SLOTS),
        Check::at_most("The same in an outage of the store", most_at_once(disturbed), 2 * EXPORT_SLOTS),
        Check::at_most("Most at once from one node's pool", by_node.max().unwrap(), POOL_SLOTS),
    ]);
    checks
}

impl Rate {
    /// Reports the stretch that came nearest to its bound. A call counts if it began and ended within it.
    fn check<'a>(
        &self,
        served: impl Iterator<Item = &'a Call>,
        outages: impl Fn(&Range<Duration>) -> usize,
    ) -> Check {
        let mut times: Vec<_> = served.map(|call| call.time.clone()).collect();
        times.sort_by_key(|time| time.start);
        let stretches = (0..times.len()).flat_map(|first| STRETCHES.map(|seconds| (first, seconds)));
        let measured = stretches.map(|(first, seconds)| {
            let stretch = times[first].start..times[first].start + Duration::from_secs(seconds);
            let begun = times[first..].iter().take_while(|time| time.start < stretch.end);
            let bound = self.at_once + self.per_second * seconds as usize + self.worth * outages(&stretch);
            (begun.filter(|time| time.end < stretch.end).count(), bound, stretch)
        });
        let (admitted, bound, stretch) =
            measured.max_by_key(|&(admitted, bound, _)| admitted * 1_000_000 / bound).unwrap_or_default();
        Check::at_most(format!("Admitted by {}, at worst ({stretch:.0?})", self.name), admitted, bound)
    }
}

/// Of the calls that the API was working on.
fn most_at_once<'a>(calls: impl IntoIterator<Item = &'a Call>) -> usize {
    let times = calls.into_iter().map(|call| call.at_upstream.clone().unwrap());
    let mut steps: Vec<_> = times.flat_map(|time| [(time.start, 1), (time.end, -1)]).collect();
    steps.sort();
    let mut at_once = 0_usize;
    let levels = steps.iter().map(|&(_, step)| {
        at_once = at_once.strict_add_signed(step);
        at_once
    });
    levels.max().unwrap_or(0)
}
