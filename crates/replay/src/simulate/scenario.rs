//! When made-up clients send their requests.

use fastrand::Rng;
use tidegate_core::Micros;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Scenario {
    /// Every client keeps to an even pace, below its limits
    Steady,
    /// Clients are quiet, and then send from half to twice their limit at once
    Bursts,
    /// A whole limit just before a window ends and another just after, then the limit's own pace
    #[value(alias = "edge")]
    WindowEdge,
    /// Steady traffic, and a crowd five times as large that comes at once and hurries
    FlashSale,
    /// Steady traffic, and one client at twenty times its limit
    Abuser,
}

/// What the limits let one client send.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pace {
    /// In the whole run.
    pub(super) in_all: u64,
    /// The tightest limit's requests in a period, and that period.
    pub(super) count: u64,
    pub(super) period: Micros,
}

impl Pace {
    /// A run that is shorter than usual has the same pace, and so fewer requests.
    pub(super) fn within(self, run: Micros, usual: Micros) -> Self {
        let in_all = u128::from(self.in_all) * u128::from(run.min(usual)) / u128::from(usual);
        Self { in_all: in_all as u64, ..self }
    }
}

/// So many requests, spread over a time that is counted from the run's start.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spell {
    pub(super) from: Micros,
    pub(super) length: Micros,
    pub(super) count: u64,
}

impl Spell {
    /// Each request has an equal share of the time, and comes at some moment in it.
    pub(super) fn time_of(&self, index: u64, random: &mut Rng) -> Micros {
        let edge = |index: u64| (u128::from(self.length) * u128::from(index) / u128::from(self.count)) as u64;
        self.from + random.u64(edge(index)..edge(index + 1).max(edge(index) + 1))
    }
}

/// What a client does in its scenario.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Part {
    Regular,
    Crowd,
    Abuser,
}

impl Scenario {
    pub(super) fn parts(self, clients: u32) -> impl Iterator<Item = Part> {
        let (extra, count) = match self {
            Self::FlashSale => (Part::Crowd, 5 * clients),
            Self::Abuser => (Part::Abuser, 1),
            _ => (Part::Regular, 0),
        };
        std::iter::repeat_n(Part::Regular, clients as usize).chain(std::iter::repeat_n(extra, count as usize))
    }

    /// For `WindowEdge`, the edge is in the middle of the run.
    pub(super) fn spells(self, part: Part, pace: Pace, run: Micros, random: &mut Rng) -> Vec<Spell> {
        let share = |count: u64, percent: u64| (count.saturating_mul(percent) / 100).max(1);
        let spell = |from, length, count| Spell { from, length, count };
        let Pace { in_all, count, period } = pace;
        match (self, part) {
            (_, Part::Abuser) => vec![spell(run / 4, run / 2, share(in_all, 1000).max(200))],
            (_, Part::Crowd) => {
                // Most come at the opening, and fewer and fewer after it.
                let late = random.u64(..=run / 4).min(random.u64(..=run / 4));
                vec![spell(run * 2 / 5 + late, period.min(run / 10), share(count, random.u64(50..=300)))]
            }
            (Self::Bursts, _) => {
                let (gap, length) = ((3 * period).min(run), period.min(run) / 10);
                let burst = |start| {
                    spell(start + random.u64(..=gap - length), length, share(count, random.u64(50..=200)))
                };
                (0..run / gap).map(|number| number * gap).map(burst).collect()
            }
            (Self::WindowEdge, _) => {
                let (edge, near) = (run / 2, period.min(run / 2) / 10);
                let rest = (u128::from(edge - near) * u128::from(count) / u128::from(period)) as u64;
                vec![
                    // This one opens an anchored window that ends at the edge too.
                    spell(edge.saturating_sub(period), 0, 1),
                    spell(edge - near, near, count - 1),
                    spell(edge, near, count),
                    spell(edge + near, edge - near, rest),
                ]
            }
            _ => vec![spell(0, run, share(in_all, random.u64(10..=60)))],
        }
    }
}
