//! What a run found. This is the JSON; the terminal's summary and the page are made from it.

mod abuse;
mod chart;
mod mask;
mod output;
mod page;
mod people;
mod suggest;
mod tables;
mod terminal;
mod words;

use serde::Serialize;
use tidegate::policy::{Terms, Tier};
use tidegate::words::counted;
use tidegate_core::SECOND;

pub(crate) use self::output::Output;
use self::people::People;
use self::words::Moment;
use crate::policy::Loaded;
use crate::run::{Agreement, Judge, Run, Span, Step, Tally, Timeline, Totals};

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    #[serde(flatten)]
    main: Trial,
    #[serde(flatten)]
    input: Input,
    from: Option<Moment>,
    to: Option<Moment>,
    #[serde(flatten)]
    people: People,
    compared: Vec<Trial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    agreement: Option<Agreement>,
    notes: Vec<String>,
}

/// Where the requests came from.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Input {
    /// In words.
    pub(crate) source: String,
    pub(crate) files: Vec<LogFile>,
    pub(crate) unreadable: u64,
    pub(crate) unreadable_lines: Vec<UnreadableLine>,
    #[serde(skip)]
    pub(crate) notes: Vec<String>,
    /// Whether the names of clients come from a field that holds credentials.
    #[serde(skip)]
    pub(crate) are_names_secret: bool,
}

#[derive(Debug, Serialize)]
pub(crate) struct LogFile {
    pub(crate) file: String,
    pub(crate) format: Option<&'static str>,
}

#[derive(Debug, Serialize)]
pub(crate) struct UnreadableLine {
    pub(crate) file: String,
    pub(crate) line: u64,
    pub(crate) reason: String,
}

/// The requests under one policy.
#[derive(Debug, Serialize)]
struct Trial {
    policy: String,
    #[serde(flatten)]
    totals: Totals,
    mean_delay_ms: f64,
    longest_delay_ms: f64,
    /// Against the first policy.
    #[serde(flatten)]
    change: Option<Change>,
    limits: Vec<LimitRow>,
    routes: Vec<RouteRow>,
    timeline: Steps,
}

#[derive(Debug, Serialize)]
struct Change {
    newly_refused: u64,
    newly_allowed: u64,
}

#[derive(Debug, Serialize)]
struct LimitRow {
    name: String,
    judged: bool,
    /// What it needs and the logs lack.
    lacks: Vec<String>,
    /// A limit that is not judged has no figures, not zeros.
    #[serde(flatten)]
    figures: Option<LimitFigures>,
}

#[derive(Debug, Serialize)]
struct LimitFigures {
    allowed: u64,
    delayed: u64,
    refused: u64,
    shadow_refused: u64,
    #[serde(flatten)]
    refusals: Refusals,
}

#[derive(Debug, Serialize)]
struct Refusals {
    first_refusal: Option<Moment>,
    last_refusal: Option<Moment>,
}

impl From<Span> for Refusals {
    fn from(Span(span): Span) -> Self {
        let (first_refusal, last_refusal) = span.map(|(first, last)| (Moment(first), Moment(last))).unzip();
        Self { first_refusal, last_refusal }
    }
}

#[derive(Debug, Serialize)]
struct RouteRow {
    route: Option<String>,
    #[serde(flatten)]
    totals: Totals,
}

#[derive(Debug, Serialize)]
struct Steps {
    start: Moment,
    step_ms: u64,
    steps: Vec<Step>,
}

impl Trial {
    fn new(judge: &Judge, tally: &Tally, step: u64, is_compared: bool) -> Self {
        let stats = judge.limiter.stats();
        let limits = judge.limits.iter().enumerate().map(|(place, limit)| LimitRow {
            name: limit.name.clone(),
            judged: limit.is_judged,
            lacks: limit.lacks.clone(),
            figures: stats.limits.iter().find(|of| of.name == limit.name).map(|of| LimitFigures {
                allowed: of.allowed + of.held + of.shadow_refused,
                delayed: of.held,
                refused: of.refused,
                shadow_refused: of.shadow_refused,
                refusals: tally.refusing.get(place).copied().unwrap_or_default().into(),
            }),
        });
        let routes = tally.routes.iter().enumerate().map(|(place, totals)| RouteRow {
            route: place.checked_sub(1).map(|route| judge.limiter.policy().routes()[route].name().to_owned()),
            totals: *totals,
        });
        let mut routes: Vec<_> = routes.filter(|row| row.totals.requests > 0).collect();
        routes.sort_by_key(|row| row.route.is_none());
        let mut timeline = tally.timeline.clone();
        while timeline.width < step {
            timeline.widen();
        }
        let Timeline { start, width, steps } = timeline;
        Self {
            policy: judge.name.clone(),
            totals: tally.totals,
            mean_delay_ms: (tally.all_delays / u128::from(tally.totals.delayed.max(1))) as f64 / 1000.0,
            longest_delay_ms: tally.longest_delay as f64 / 1000.0,
            change: is_compared
                .then_some(Change { newly_refused: tally.newly_refused, newly_allowed: tally.newly_allowed }),
            limits: limits.collect(),
            routes,
            timeline: Steps { start: Moment(start), step_ms: width / 1000, steps },
        }
    }
}

impl Report {
    pub(crate) fn new(run: &Run, loaded: &Loaded, mut input: Input) -> Self {
        let step = run.trials.iter().map(|(_, tally)| tally.timeline.width).max().unwrap_or_default();
        let trial = |place: usize| Trial::new(&run.trials[place].0, &run.trials[place].1, step, place > 0);
        let mut notes = std::mem::take(&mut input.notes);
        for (place, (judge, _)) in run.trials.iter().enumerate() {
            let mut own = notes_on(judge);
            own.retain(|note| !notes.contains(note));
            notes.extend(
                own.iter()
                    .map(|note| if place == 0 { note.clone() } else { format!("{}: {note}", judge.name) }),
            );
        }
        notes.extend(coarse_times(run));
        let people = People::new(run, loaded, input.are_names_secret, &mut notes);
        let Refusals { first_refusal: from, last_refusal: to } = run.span.into();
        let compared = (1..run.trials.len()).map(trial).collect();
        Self { main: trial(0), input, from, to, people, compared, agreement: run.agreement, notes }
    }
}

/// Requests that a log puts in one second seem to come at once.
fn coarse_times(run: &Run) -> Option<String> {
    let (judge, tally) = &run.trials[0];
    let is_fine = |terms: &Terms| {
        let (rule, rate) = (terms.rule(), terms.rule().rate());
        let is_brief = || rule.time_for(rule.size()) < SECOND || rate.period().length() < SECOND;
        rule.is_slots() || (rate.count() > 0 && is_brief())
    };
    let fine = judge
        .limiter
        .policy()
        .limits()
        .iter()
        .filter(|it| it.tiers().iter().filter_map(Tier::terms).any(is_fine));
    let names = Vec::from_iter(fine.map(|limit| format!("`{}`", limit.name()))).join(", ");
    (!run.has_fractions && tally.totals.refused > 0 && !names.is_empty())
        .then(|| format!("Times are logged to the second, which overstates the refusals of {names}."))
}

fn notes_on(judge: &Judge) -> Vec<String> {
    let lacking = judge.limits.iter().filter(|limit| !limit.lacks.is_empty()).map(|limit| {
        let (name, lacks) = (&limit.name, limit.lacks.join(", "));
        match limit.is_judged {
            true => format!("`{name}` is judged as if no request had what the logs lack: {lacks}."),
            false => format!(
                "`{name}` is not judged: the logs lack {lacks}. See --map, --set and --assume-absent."
            ),
        }
    });
    let stats = judge.limiter.stats();
    let untrusted = (stats.untrusted_forwarding > 0).then(|| {
        format!(
            "{} came with a forwarding header from a private address that is not in identity.trusted_proxies, \
             and were counted under that address.",
            counted(stats.untrusted_forwarding, "request")
        )
    });
    let evicted = (stats.memory.evicted > 0).then(|| {
        format!(
            "{} were dropped while in use, at the cap on memory.",
            counted(stats.memory.evicted, "counter")
        )
    });
    lacking.chain(judge.notes.iter().cloned()).chain(untrusted).chain(evicted).collect()
}
