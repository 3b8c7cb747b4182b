//! `tidegate simulate`

mod cast;
mod scenario;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use fastrand::Rng;
use jiff::civil::date;
use jiff::tz::TimeZone;
use tidegate::policy::file::Scalar;
use tidegate::words::number;
use tidegate::{Policy, Rate, Reason};
use tidegate_core::{DAY, Micros, SECOND, micros};

use self::scenario::{Pace, Part, Scenario, Spell};
use crate::field::{self, Fields, Set};
use crate::log::Times;
use crate::policy::{Choice, Supply, fields_for};
use crate::record::{Batch, Draft, Record};
use crate::report::{Input, Output, Report};
use crate::run::{Asker, Run};

const MOST_REQUESTS: u64 = 50_000_000;

const SLOWEST_ANSWER: Micros = SECOND / 5;

/// What the default length of a run aims to stay under.
const QUICK: u64 = 1_000_000;

/// Run made-up traffic through a policy, and give the report that `replay` gives
#[derive(Debug, clap::Args)]
pub struct Simulate {
    #[command(flatten)]
    policies: Choice,

    /// The shape of the traffic
    #[arg(long, value_name = "NAME", default_value = "abuser")]
    scenario: Scenario,

    /// The regular clients. The default is 50, or for window-edge one for each kind of request
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=20_000))]
    clients: Option<u32>,

    /// Pace each client as if this were its limit. The default is the limits that it meets
    #[arg(long, value_name = "RATE")]
    pace: Option<Rate>,

    /// How long the traffic lasts. The default is ten of the shortest periods, from a minute to an hour, and at least one
    #[arg(long, value_name = "LENGTH", value_parser = tidegate_core::parse_duration)]
    duration: Option<Duration>,

    /// The same seed gives the same traffic
    #[arg(long, value_name = "NUMBER", default_value_t = 1)]
    seed: u64,

    #[command(flatten)]
    output: Output,
}

/// One of the limits that a client meets, in that client's own requests.
#[derive(Clone, Debug)]
struct Bound {
    count: u64,
    period: Micros,
    /// If its windows are the calendar's.
    zone: Option<String>,
}

impl Simulate {
    pub fn run(self) -> anyhow::Result<()> {
        self.output.check()?;
        let policies = self.policies.load()?;
        let (policy, fields) = (&policies[0].policy, fields_for(&policies, std::iter::empty())?);
        let kinds = cast::kinds(policy);
        let regulars = self.clients.unwrap_or(if self.scenario == Scenario::WindowEdge {
            kinds.len() as u32
        } else {
            50
        });
        let parts: Vec<_> = self.scenario.parts(regulars).collect();
        let mut random = Rng::with_seed(self.seed);
        let cast = make_cast(&parts, &kinds, policy, &fields, &mut random);

        let mut asker = Asker::new(policy, &fields, true);
        let bounds = (0..parts.len()).map(|client| match self.pace {
            Some(rate) => {
                vec![Bound { count: rate.count().max(1), period: rate.period().length(), zone: None }]
            }
            None => bounds_of(&cast.record(client), policy, &mut asker, regulars),
        });
        let bounds: Vec<_> = bounds.collect();
        let (start, length, usual) = self.timing(&bounds)?;
        let spells = parts.iter().zip(&bounds).enumerate().flat_map(|(client, (part, bounds))| {
            let spells = self.scenario.spells(
                *part,
                pace(bounds, length.max(usual)).within(length, usual),
                length,
                &mut random,
            );
            spells.into_iter().filter(|spell| spell.count > 0).map(move |spell| (client, spell))
        });
        let spells: Vec<_> = spells.take(MOST_REQUESTS as usize / 10).collect();
        let total = spells.iter().fold(0_u64, |total, (_, spell)| total.saturating_add(spell.count));
        ensure!(
            total <= MOST_REQUESTS && spells.len() < MOST_REQUESTS as usize / 10,
            "that would be more than {} requests; lower --duration, --clients or --pace",
            number(total.min(MOST_REQUESTS))
        );

        let digests = fields.all().filter(|(_, name)| name.starts_with("digest:")).map(|(slot, _)| slot);
        let told = Set::ALL - Set::of(digests.chain([field::DECISION]));
        let supply = Supply { fields: &fields, logs: vec![("", told)], assumes_absent: true };
        let mut run = Run::new(&policies, &fields, &supply)?;
        self.play(&mut run, cast, &spells, start, &mut random)?;
        let name =
            self.scenario.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default();
        let input =
            Input { source: format!("Simulated traffic ({name}, seed {})", self.seed), ..Input::default() };
        self.output.write(&Report::new(&run, &policies[0], input))
    }

    /// When the run starts, how long it lasts, and how long it would by default.
    /// A window of the shortest period ends at its start or in its middle.
    fn timing(&self, bounds: &[Vec<Bound>]) -> anyhow::Result<(Micros, Micros, Micros)> {
        let shortest = bounds.iter().map(|bounds| tightest(bounds)).min_by_key(|bound| bound.period);
        let Bound { period, zone, .. } = shortest.expect("a run has a client");
        let midnight = |zone: TimeZone| {
            Ok::<_, jiff::Error>(date(2024, 1, 1).to_zoned_datetime(zone)?.timestamp().as_microsecond() as u64)
        };
        let edge = match zone.as_deref().and_then(|zone| <TimeZone as Scalar>::parse(zone).ok()) {
            Some(zone) => midnight(zone)?,
            None => midnight(TimeZone::UTC)?.next_multiple_of(*period),
        };
        let is_edge = self.scenario == Scenario::WindowEdge;
        let mut length =
            if is_edge { 2 * period } else { (10 * period).clamp(60 * SECOND, (3600 * SECOND).max(*period)) };
        let total = |length| {
            bounds.iter().fold(0_u64, |total, bounds| total.saturating_add(pace(bounds, length).in_all))
        };
        while length >= 4 * period && total(length) > QUICK {
            length /= 2;
        }
        let (length, usual) = (self.duration.map_or(length, micros), length);
        ensure!((1000..=732 * DAY).contains(&length), "a run lasts from a millisecond to two years");
        Ok((if is_edge { edge - length / 2 } else { edge }, length, usual))
    }

    fn play(
        &self,
        run: &mut Run,
        mut cast: Batch,
        spells: &[(usize, Spell)],
        start: Micros,
        random: &mut Rng,
    ) -> anyhow::Result<()> {
        let mut printer = self.output.printer(vec!["simulated".to_owned()], false);
        let firsts = spells
            .iter()
            .enumerate()
            .map(|(place, (_, spell))| Reverse((spell.time_of(0, random), place, 0)));
        let (mut next, mut line): (BinaryHeap<_>, _) = (firsts.collect(), 0);
        while let Some(Reverse((time, place, index))) = next.pop() {
            let (client, spell) = spells[place];
            line += 1;
            let entry = &mut cast.entries[client];
            (entry.time, entry.line, entry.duration) =
                (start + time, line, random.u64(SLOWEST_ANSWER / 10..SLOWEST_ANSWER));
            let record = cast.record(client);
            let outcome = run.add(&record);
            printer.print(run, &record, &outcome)?;
            next.extend(
                (index + 1 < spell.count)
                    .then(|| Reverse((spell.time_of(index + 1, random), place, index + 1))),
            );
        }
        printer.finish()
    }
}

/// One entry for each client, which stands for all its requests.
fn make_cast(
    parts: &[Part],
    kinds: &[cast::Kind],
    policy: &Policy,
    fields: &Fields,
    random: &mut Rng,
) -> Batch {
    let (mut cast, mut times) = (Batch::default(), Times::default());
    // A kind that names one caller is played once, or its clients would use up each other's limits.
    let is_anyones = |kind: &usize| {
        !["account", "api_key", "user", "app"].iter().any(|key| kinds[*kind].contains_key(*key))
    };
    let shared: Vec<_> = (0..kinds.len()).filter(is_anyones).collect();
    for (number, part) in (1..).zip(parts) {
        let kind = match part {
            Part::Regular if number as usize <= kinds.len() => number as usize - 1,
            Part::Regular | Part::Crowd if !shared.is_empty() => {
                shared[random.u32(..shared.len() as u32) as usize]
            }
            Part::Regular | Part::Crowd => 0,
            Part::Abuser => shared.first().copied().unwrap_or_default(),
        };
        let mut draft = Draft::new(&mut cast, &mut times);
        for (name, value) in cast::client(&kinds[kind], number, policy) {
            fields.slot(&name).into_iter().for_each(|slot| draft.put(slot, value.as_bytes()));
        }
        // The abuser's calls fail, so that limits which count only failures meet it too.
        draft.entry.status = if *part == Part::Abuser { 401 } else { 200 };
        draft.entry.bytes = 1000;
        draft.keep();
    }
    cast
}

/// A limit that clients share is divided among the regular ones. Shadows set the pace only where nothing else does.
fn bounds_of(record: &Record, policy: &Policy, asker: &mut Asker, regulars: u32) -> Vec<Bound> {
    let mut met = asker.ask(record, |request| {
        let counting = policy.explain(request).limits.into_iter().filter_map(|(limit, reason)| {
            let Reason::Counts { terms, cost: cost @ 1.., .. } = reason else { return None };
            let (rate, sharers) =
                (terms.rule().rate(), if cast::is_shared(limit) { regulars.into() } else { 1 });
            let (count, period) = match terms.concurrent() {
                Some(slots) => (slots.saturating_mul(SECOND / SLOWEST_ANSWER - 1), SECOND),
                None => (rate.count() / cost, rate.period().length()),
            };
            Some((
                terms.is_shadow(),
                Bound { count: (count / sharers).max(1), period, zone: terms.timezone() },
            ))
        });
        let (shadows, real): (Vec<_>, Vec<_>) = counting
            .filter(|(_, bound)| bound.count < tidegate_core::MAX_UNITS / QUICK)
            .partition(|(is_shadow, _)| *is_shadow);
        Vec::from_iter(if real.is_empty() { shadows } else { real }.into_iter().map(|(_, bound)| bound))
    });
    met.extend(met.is_empty().then_some(Bound { count: 60, period: 60 * SECOND, zone: None }));
    met
}

/// The one that a burst runs into first.
fn tightest(bounds: &[Bound]) -> &Bound {
    bounds.iter().min_by_key(|bound| (bound.count, bound.period)).expect("every client has a bound")
}

fn pace(bounds: &[Bound], run: Micros) -> Pace {
    let in_all = |bound: &Bound| {
        u128::from(bound.count) * u128::from(run.max(bound.period)) / u128::from(bound.period)
    };
    let in_all = bounds.iter().map(in_all).min().and_then(|least| least.try_into().ok()).unwrap_or(u64::MAX);
    let Bound { count, period, .. } = *tightest(bounds);
    Pace { in_all, count, period }
}
