//! The summary for a terminal.

use tidegate::words::printable;
use unicode_width::UnicodeWidthStr;

use super::Report;
use super::tables::{Kind, Table};
use crate::run::Step;

const ROWS: usize = 10;
const WIDTH: usize = 75;

pub(super) fn summary(report: &Report) -> String {
    let mut lines = vec![report.heading(), String::new()];
    let figures = report.figures().into_iter().map(|it| vec![it.value, it.label.to_owned(), it.remark]);
    lines.extend(aligned(&Vec::from_iter(figures), &[Kind::Count, Kind::Name, Kind::Text]));
    lines.extend(over_time(&report.main.timeline.steps));
    for table in report.tables() {
        lines.extend([String::new(), table.title.to_owned()]);
        lines.extend(rows(&table));
    }
    if let Some(policy) = &report.people.suggested_policy {
        lines.push(String::new());
        lines.extend(policy.lines().map(|line| format!("  {}", printable(line))));
    }
    lines.extend((!report.notes.is_empty()).then(String::new));
    lines.extend(report.notes.iter().map(|note| format!("note: {}", printable(note))));
    lines.join("\n")
}

fn rows(table: &Table) -> Vec<String> {
    let (headings, kinds): (Vec<_>, Vec<_>) =
        table.columns.iter().map(|(text, kind)| ((*text).to_owned(), *kind)).unzip();
    let most = if table.title == "Limits" { usize::MAX } else { ROWS };
    let shown = [headings].into_iter().chain(table.rows.iter().take(most).cloned());
    let mut lines = aligned(&Vec::from_iter(shown), &kinds);
    lines.extend((table.rows.len() > most).then(|| "  ... and more, in --html and --json".to_owned()));
    lines.extend((!table.remark.is_empty()).then(|| format!("  {}", table.remark)));
    lines
}

fn aligned(rows: &[Vec<String>], kinds: &[Kind]) -> Vec<String> {
    let width = |column: usize| rows.iter().map(|row| row[column].width()).max().unwrap_or_default();
    let widths: Vec<_> = (0..kinds.len()).map(width).collect();
    let cell = |((text, kind), width): ((&String, &Kind), &usize)| {
        let padding = " ".repeat(width - text.width());
        match kind {
            Kind::Count => format!("  {padding}{text}"),
            Kind::Name | Kind::Text => format!("  {text}{padding}"),
            Kind::Sent => String::new(),
        }
    };
    rows.iter()
        .map(|row| String::from_iter(row.iter().zip(kinds).zip(&widths).map(cell)).trim_end().to_owned())
        .collect()
}

/// Requests and refusals from first to last, on one scale.
fn over_time(steps: &[Step]) -> Vec<String> {
    let columns = |count: fn(&Step) -> u64| {
        Vec::from_iter(
            steps
                .chunks(steps.len().div_ceil(WIDTH).max(1))
                .map(|steps| steps.iter().map(count).sum::<u64>()),
        )
    };
    let (all, refused) =
        (columns(|it| it.at_once + it.delayed + it.refused + it.barred), columns(|it| it.refused));
    let most = all.iter().copied().max().unwrap_or_default().max(1);
    let bar =
        |count: &u64| [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(count * 8).div_ceil(most) as usize];
    let line = |label, counts: &[u64]| {
        format!("  {label:9}{}", String::from_iter(counts.iter().map(bar))).trim_end().to_owned()
    };
    let refusals = refused.iter().any(|count| *count > 0).then(|| line("refused", &refused));
    [String::new(), line("requests", &all)].into_iter().chain(refusals).filter(|_| steps.len() > 1).collect()
}
