//! Medians, ratios and targets, as a table.

use comfy_table::presets::ASCII_MARKDOWN;
use comfy_table::{CellAlignment, Table};
use serde::{Deserialize, Serialize};

use crate::contender::OURS;
use crate::scenario::Target;

pub(crate) const CPU: &str = "µs CPU/request";
/// Tidegate's part of that, where a store or a database has the rest.
pub(crate) const OWN_CPU: &str = "µs in tidegate";

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Figure {
    pub value: f64,
    pub unit: String,
}

impl Figure {
    pub(crate) fn new(value: f64, unit: &str) -> Self {
        Self { value, unit: unit.to_owned() }
    }
}

/// What one round found. The first figure is the one that is compared.
pub(crate) type Sample = Vec<Figure>;

#[derive(Debug)]
pub(crate) struct Series {
    pub contender: &'static str,
    pub samples: Vec<Sample>,
}

impl Series {
    /// The least, the median and the greatest of the rounds.
    fn spread(&self, unit: &str) -> Option<[f64; 3]> {
        let figures = self.samples.iter().flatten().filter(|figure| figure.unit == unit);
        spread(figures.map(|figure| figure.value).collect())
    }

    fn median(&self, unit: &str) -> Option<f64> {
        self.spread(unit).map(|[_, median, _]| median)
    }

    /// The median of each round's ratio, in which drift cancels out.
    fn over(&self, plain: &Self) -> Option<f64> {
        let own =
            |sample: &Sample| sample.iter().find(|figure| figure.unit == OWN_CPU).unwrap_or(&sample[0]).value;
        let ratios = self.samples.iter().zip(&plain.samples).map(|(with, without)| own(with) / own(without));
        spread(ratios.collect()).map(|[_, median, _]| median)
    }

    fn verdict(&self, target: &Target, ratio: Option<f64>, ours: Option<&Self>) -> Option<String> {
        let (wanted, met) = match *target {
            Target::Ratio(peer, least) if peer == self.contender => (format!("{least}×"), ratio? >= least),
            Target::AtMost(most, unit) if self.contender == OURS => {
                (format!("{most} {unit}"), self.median(unit)? <= most)
            }
            Target::AtLeast(least, unit) if self.contender == OURS => {
                (format!("at least {least} {unit}"), self.median(unit)? >= least)
            }
            Target::Variant(name, most) if name == self.contender => {
                let ratio = self.over(ours?)?;
                (format!("{ratio:.3}× by round, of at most {most}×"), ratio <= most)
            }
            Target::OwnCost(other, most) if other == self.contender => {
                let ratio = ours?.median(OWN_CPU)? / self.median(&self.samples[0][0].unit)?;
                (format!("our process costs {ratio:.2}× this, of at most {most}×"), ratio <= most)
            }
            _ => return None,
        };
        Some(format!("{wanted}: {}", if met { "met" } else { "MISSED" }))
    }
}

fn spread(mut values: Vec<f64>) -> Option<[f64; 3]> {
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    Some([values[0], values[last / 2].midpoint(values[values.len() / 2]), values[last]])
}

pub(crate) fn table(all: &[Series], targets: &[Target]) -> Table {
    let mut units = Vec::new();
    for figure in all.iter().flat_map(|series| &series.samples).flatten() {
        if !units.contains(&figure.unit.as_str()) {
            units.push(&figure.unit);
        }
    }
    let mut table = Table::new();
    let Some((&compared, others)) = units.split_first() else { return table };
    let ours = all.iter().find(|series| series.contender == OURS);
    let our_figure = ours.and_then(|series| series.median(compared)).filter(|&figure| figure > 0.0);

    table.load_style(ASCII_MARKDOWN);
    table.set_header([&["", compared, "range"], others, &["over ours", "target"]].concat());
    for series in all {
        let median = |unit: &&str| series.median(unit).map(number);
        let ratio = series.median(compared).zip(our_figure).map(|(theirs, ours)| theirs / ours);
        let verdicts: Vec<_> =
            targets.iter().filter_map(|target| series.verdict(target, ratio, ours)).collect();
        let range =
            series.spread(compared).map(|[least, _, most]| format!("{} to {}", number(least), number(most)));
        let cells = [Some(series.contender.to_owned()), median(&compared), range]
            .into_iter()
            .chain(others.iter().map(median))
            .chain([ratio.filter(|_| series.contender != OURS).map(|ratio| format!("{ratio:.2}×"))])
            .chain([Some(verdicts.join(", "))]);
        table.add_row(cells.map(Option::unwrap_or_default));
    }
    for target in targets {
        let series = |name: &str| all.iter().find(|series| series.contender == name);
        let Target::Growth(small, large) = *target else { continue };
        let Some((before, after)) = series(small).zip(series(large)) else { continue };
        let growth = |unit: &&str| Some(format!("{:.2}×", after.median(unit)? / before.median(unit)?));
        let cells = [Some(format!("{large} over {small}")), growth(&compared), None];
        table.add_row(cells.into_iter().chain(others.iter().map(growth)).map(Option::unwrap_or_default));
    }
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

fn number(value: f64) -> String {
    format!("{value:.*}", usize::from(value < 1000.0) + usize::from(value < 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn series(contender: &'static str, rounds: &[f64]) -> Series {
        let sample = |&value| vec![Figure::new(value, "ns"), Figure::new(70.0, "bytes")];
        Series { contender, samples: rounds.iter().map(sample).collect() }
    }

    fn rows(all: &[Series]) -> Vec<Vec<String>> {
        let targets = [Target::Ratio("fast", 1.0), Target::Ratio("slow", 3.0), Target::AtMost(64.0, "bytes")];
        table(all, &targets)
            .row_iter()
            .map(|row| row.cell_iter().map(comfy_table::Cell::content).collect())
            .collect()
    }

    #[test]
    fn ratios_are_the_peers_median_over_ours() {
        let all = [series(OURS, &[90.0, 10.0, 20.0]), series("fast", &[19.0]), series("slow", &[70.0, 50.0])];
        assert_eq!(
            rows(&all),
            [
                [OURS, "20.0", "10.0 to 90.0", "70.0", "", "64 bytes: MISSED"],
                ["fast", "19.0", "19.0 to 19.0", "70.0", "0.95×", "1×: MISSED"],
                ["slow", "60.0", "50.0 to 70.0", "70.0", "3.00×", "3×: met"],
            ]
        );
    }

    #[test]
    fn a_variant_is_judged_round_by_round_and_without_its_database() {
        let plain = series(OURS, &[10.0, 20.0, 40.0]);
        let mut variant = series("variant", &[11.0, 60.0, 44.0]);
        let verdict =
            |variant: &Series| variant.verdict(&Target::Variant("variant", 1.25), None, Some(&plain));
        assert_eq!(verdict(&variant).as_deref(), Some("1.100× by round, of at most 1.25×: met"));
        variant.samples.iter_mut().for_each(|sample| sample.push(Figure::new(30.0, OWN_CPU)));
        assert_eq!(verdict(&variant).as_deref(), Some("1.500× by round, of at most 1.25×: MISSED"));
    }

    #[test]
    fn growth_is_shown_for_every_figure() {
        let table = table(&[series("1k", &[4.0]), series("10k", &[50.0])], &[Target::Growth("1k", "10k")]);
        let last = table.row_iter().last().unwrap().cell_iter().map(comfy_table::Cell::content);
        assert_eq!(Vec::from_iter(last), ["10k over 1k", "12.50×", "", "1.00×"]);
    }

    #[test]
    fn without_our_figure_no_target_is_judged() {
        assert_eq!(rows(&[series("fast", &[19.0])]), [["fast", "19.0", "19.0 to 19.0", "70.0", "", ""]]);
    }
}
