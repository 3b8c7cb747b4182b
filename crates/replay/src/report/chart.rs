//! The geometry of bar charts over time, in lanes above one axis of time.

use serde::Serialize;
use tidegate::words::{number, printable};

use super::words::{Moment, length};
use super::{Report, Steps, Trial};
use crate::run::Step;

const WIDTH: f64 = 960.0;
const LEFT: f64 = 64.0;
const RIGHT: f64 = 20.0;
const LEGEND: f64 = 34.0;
const TITLE: f64 = 34.0;
const AXIS: f64 = 32.0;
const MOST_LANES: usize = 12;

/// A class and what the legend calls it, from the bottom of a bar up.
const SERIES: [(&str, &str); 5] = [
    ("allowed", "allowed at once"),
    ("delayed", "delayed, when it goes on"),
    ("refused", "refused"),
    ("barred", "401 or 403"),
    ("shadowed", "refused in shadow"),
];

type Bar = [u64; SERIES.len()];

#[derive(Debug, Serialize)]
pub(super) struct Chart {
    title: &'static str,
    unit: String,
    left: f64,
    right: f64,
    width: f64,
    height: f64,
    /// Each a place, a class and a text.
    legend: Vec<(f64, &'static str, &'static str)>,
    lanes: Vec<Lane>,
    ticks: Vec<(f64, String)>,
}

#[derive(Debug, Serialize)]
struct Lane {
    title: String,
    remark: String,
    top: f64,
    bottom: f64,
    levels: Vec<(f64, String)>,
    /// Each a class and an outline.
    shapes: Vec<(&'static str, String)>,
    /// Each a place, a width and what to say of the bar there.
    hints: Vec<(f64, f64, String)>,
}

fn bar(step: &Step) -> Bar {
    [step.at_once, step.delayed, step.refused, step.barred, 0]
}

/// A round number that the tallest bar fits under.
fn scale<'a>(bars: impl Iterator<Item = &'a Bar>) -> u64 {
    let tallest = bars.map(|bar| bar.iter().sum()).max().unwrap_or(0_u64).max(1);
    tallest.next_multiple_of((10_u64.pow(tallest.ilog10()) / 5).max(2))
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

impl Report {
    /// The requests under each policy.
    pub(super) fn traffic_chart(&self) -> Chart {
        let lane = |Trial { policy, totals, timeline, .. }: &Trial| {
            let delayed = if totals.delayed > 0 {
                format!(" ({} delayed)", number(totals.delayed))
            } else {
                String::new()
            };
            let remark =
                format!("{} allowed{delayed}, {} refused", number(totals.allowed), number(totals.refused));
            (printable(policy), remark, timeline.steps.iter().map(bar).collect())
        };
        let lanes: Vec<_> = [&self.main].into_iter().chain(&self.compared).map(lane).collect();
        let height = [200.0, 130.0].get(lanes.len() - 1).copied().unwrap_or(70.0);
        Chart::new("Requests over time", &self.main.timeline, &lanes, height, true)
    }

    /// When each limit refused, if more than one did or a shadow would have.
    pub(super) fn limits_chart(&self) -> Option<Chart> {
        let lanes = self.main.limits.iter().enumerate().filter_map(|(place, limit)| {
            let figures = limit.figures.as_ref().filter(|it| it.refused + it.shadow_refused > 0)?;
            let counts = self
                .main
                .timeline
                .steps
                .iter()
                .map(|step| step.by_limit.get(place).copied().unwrap_or_default());
            let bars = counts
                .map(|count| if figures.refused > 0 { [0, 0, count, 0, 0] } else { [0, 0, 0, 0, count] });
            Some((limit.name.clone(), number(figures.refused + figures.shadow_refused), bars.collect()))
        });
        let lanes: Vec<_> = lanes.take(MOST_LANES).collect();
        (lanes.len() > 1 || self.main.totals.shadow_refused > 0)
            .then(|| Chart::new("Refusals by limit", &self.main.timeline, &lanes, 48.0, false))
    }
}

impl Chart {
    fn new(
        title: &'static str,
        time: &Steps,
        lanes: &[(String, String, Vec<Bar>)],
        lane_height: f64,
        is_one_scale: bool,
    ) -> Self {
        let bars = || lanes.iter().flat_map(|(.., bars)| bars);
        let count = lanes.iter().map(|(.., bars)| bars.len()).max().unwrap_or_default().max(12);
        let highest = scale(bars());
        let pitch = (WIDTH - LEFT - RIGHT) / count as f64;
        let (x, step) = (|place: usize| tenths(LEFT + pitch * place as f64), time.step_ms.max(1) * 1000);
        let moment = |place: usize| Moment(time.start.0 + step * place as u64);

        let lane = |(number_of, (title, remark, bars)): (usize, &(String, String, Vec<Bar>))| {
            let top = LEGEND + TITLE + (lane_height + TITLE) * number_of as f64;
            let most = if is_one_scale { highest } else { scale(bars.iter()) };
            let y = |count: u64| tenths(top + lane_height * (1.0 - count as f64 / most as f64));
            let shape = |series: usize| {
                let pieces =
                    bars.iter().enumerate().filter(|(_, bar)| bar[series] > 0).map(|(place, bar)| {
                        let below: u64 = bar[..series].iter().sum();
                        // One refusal among millions still shows.
                        let (base, width) = (y(below), tenths(pitch * 0.82));
                        format!(
                            "M{} {base}V{}h{width}V{base}z",
                            x(place),
                            y(below + bar[series]).min(tenths(base - 1.0))
                        )
                    });
                (SERIES[series].0, String::from_iter(pieces))
            };
            let hint = |(place, bar): (usize, &Bar)| {
                let parts = bar.iter().zip(SERIES).filter(|(count, _)| **count > 0);
                let parts = parts.map(|(count, (_, words))| format!("\n{} {words}", number(*count)));
                (x(place), tenths(pitch), moment(place).show("%F %T%.f") + &String::from_iter(parts))
            };
            let levels = [0, most].into_iter().chain((lane_height > 100.0).then_some(most / 2));
            Lane {
                title: title.clone(),
                remark: remark.clone(),
                top,
                bottom: y(0),
                levels: levels.map(|count| (y(count), number(count))).collect(),
                shapes: (0..SERIES.len()).map(shape).filter(|(_, outline)| !outline.is_empty()).collect(),
                hints: bars.iter().enumerate().map(hint).collect(),
            }
        };

        let shown = SERIES.into_iter().enumerate().filter(|(series, _)| bars().any(|bar| bar[*series] > 0));
        let legend = shown.scan(LEFT, |next, (_, (class, words))| {
            Some((std::mem::replace(next, *next + 38.0 + 6.4 * words.len() as f64), class, words))
        });
        let (every, layout) = ticks(step, count as u64);
        let ticks = (0..count).filter(|place| moment(*place).0 % every == 0 && x(*place) < WIDTH - 40.0);
        Self {
            title,
            unit: format!("requests per {}; UTC", length(step)),
            left: LEFT,
            right: WIDTH - RIGHT,
            width: WIDTH,
            height: LEGEND + (lane_height + TITLE) * lanes.len() as f64 + AXIS,
            legend: legend.map(|(x, class, words)| (tenths(x), class, words)).collect(),
            lanes: lanes.iter().enumerate().map(lane).collect(),
            ticks: ticks.map(|place| (x(place), moment(place).show(layout))).collect(),
        }
    }
}

/// A round time between labels, and their layout.
fn ticks(step: u64, count: u64) -> (u64, &'static str) {
    use tidegate_core::{DAY, SECOND};
    let seconds = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 21_600, 43_200];
    let round = [20_000, 100_000, 200_000, 500_000].into_iter().chain(seconds.map(|count| count * SECOND));
    let mut round = round.chain((0..30).map(|doublings| DAY << doublings));
    let every = round.find(|every| every % step == 0 && every / step * 9 >= count).unwrap_or(step);
    let layout = match every {
        ..SECOND => "%T%.2f",
        _ if every < 60 * SECOND => "%T",
        _ if every < DAY && step * count <= DAY + step => "%H:%M",
        _ if every < DAY => "%b %-d %H:%M",
        _ => "%F",
    };
    (every, layout)
}
