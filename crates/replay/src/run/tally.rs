//! What became of the requests under one policy, in all and over time.

use std::ops::AddAssign;

use serde::Serialize;
use tidegate_core::{DAY, Micros, SECOND};

use super::judge::{Outcome, Verdict};

const MOST_STEPS: u64 = 150;

/// Each divides the next, so that steps can be joined. Beyond these they double.
const WIDTHS: [Micros; 17] = {
    let (minute, hour) = (60 * SECOND, 3600 * SECOND);
    [
        10_000,
        50_000,
        100_000,
        SECOND / 2,
        SECOND,
        2 * SECOND,
        10 * SECOND,
        30 * SECOND,
        minute,
        5 * minute,
        10 * minute,
        30 * minute,
        hour,
        2 * hour,
        6 * hour,
        12 * hour,
        DAY,
    ]
};

#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Step {
    /// Without a wait.
    pub(crate) at_once: u64,
    /// Counted when they go on.
    pub(crate) delayed: u64,
    pub(crate) refused: u64,
    /// With 401 or 403.
    pub(crate) barred: u64,
    /// Refusals by each limit, real or in the shadow.
    #[serde(skip)]
    pub(crate) by_limit: Vec<u64>,
}

impl AddAssign<&Self> for Step {
    fn add_assign(&mut self, other: &Self) {
        self.at_once += other.at_once;
        self.delayed += other.delayed;
        self.refused += other.refused;
        self.barred += other.barred;
        other
            .by_limit
            .iter()
            .enumerate()
            .for_each(|(limit, count)| *grown(&mut self.by_limit, limit) += count);
    }
}

#[inline]
pub(crate) fn grown<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if index >= list.len() {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}

/// A fixed number of steps, which widen as time goes on.
#[derive(Clone, Debug, Default)]
pub(crate) struct Timeline {
    pub(crate) start: Micros,
    pub(crate) width: Micros,
    pub(crate) steps: Vec<Step>,
}

impl Timeline {
    #[inline]
    fn at(&mut self, time: Micros) -> &mut Step {
        if self.width == 0 {
            (self.start, self.width) = (time - time % WIDTHS[0], WIDTHS[0]);
        }
        while time.saturating_sub(self.start) >= self.width * MOST_STEPS {
            self.widen();
        }
        grown(&mut self.steps, (time.saturating_sub(self.start) / self.width) as usize)
    }

    pub(crate) fn widen(&mut self) {
        let width = WIDTHS.into_iter().find(|width| *width > self.width).unwrap_or(2 * self.width);
        let mut wider = Self { start: self.start - self.start % width, width, steps: Vec::new() };
        for (number, step) in (0..).zip(&self.steps) {
            *grown(&mut wider.steps, ((self.start + number * self.width - wider.start) / width) as usize) +=
                step;
        }
        *self = wider;
    }
}

/// The first and last of some moments.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Span(pub(crate) Option<(Micros, Micros)>);

impl Span {
    #[inline]
    pub(crate) fn reach(&mut self, time: Micros) {
        self.0 = Some((self.0.map_or(time, |(first, _)| first), time));
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Totals {
    pub(crate) requests: u64,
    /// At once or after a delay.
    pub(crate) allowed: u64,
    pub(crate) delayed: u64,
    /// With 429.
    pub(crate) refused: u64,
    pub(crate) unauthorized: u64,
    pub(crate) forbidden: u64,
    /// Allowed, though a shadow would have refused them.
    pub(crate) shadow_refused: u64,
}

impl Totals {
    #[inline]
    fn add(&mut self, outcome: &Outcome) {
        self.requests += 1;
        self.allowed += u64::from(outcome.verdict.passes());
        self.delayed += u64::from(outcome.verdict == Verdict::Delayed);
        self.refused += u64::from(outcome.verdict == Verdict::Refused);
        self.unauthorized += u64::from(outcome.verdict == Verdict::Unauthorized);
        self.forbidden += u64::from(outcome.verdict == Verdict::Forbidden);
        self.shadow_refused += u64::from(!outcome.shadow_refused_by.is_empty());
    }
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) totals: Totals,
    /// First those of requests that take no route.
    pub(crate) routes: Vec<Totals>,
    /// When each limit refused, or would have.
    pub(crate) refusing: Vec<Span>,
    pub(crate) timeline: Timeline,
    pub(crate) all_delays: u128,
    pub(crate) longest_delay: Micros,
    /// Against the first policy.
    pub(crate) newly_refused: u64,
    pub(crate) newly_allowed: u64,
}

impl Tally {
    #[inline]
    pub(super) fn add(&mut self, time: Micros, outcome: &Outcome) {
        self.totals.add(outcome);
        grown(&mut self.routes, outcome.route.map_or(0, |route| route + 1)).add(outcome);
        let step = self.timeline.at(time);
        for limit in outcome.refused_by.iter().chain(&outcome.shadow_refused_by) {
            *grown(&mut step.by_limit, *limit as usize) += 1;
            grown(&mut self.refusing, *limit as usize).reach(time);
        }
        match outcome.verdict {
            Verdict::Allowed => step.at_once += 1,
            Verdict::Refused => step.refused += 1,
            Verdict::Unauthorized | Verdict::Forbidden => step.barred += 1,
            Verdict::Delayed => {
                self.timeline.at(time + outcome.delay).delayed += 1;
                self.all_delays += u128::from(outcome.delay);
                self.longest_delay = self.longest_delay.max(outcome.delay);
            }
        }
    }
}
