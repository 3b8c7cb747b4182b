//! The report as one HTML page, and its chart as an image. The templates escape every value.

use minijinja::value::Serde;
use minijinja::{Environment, context};
use tidegate::words::printable;

use super::Report;

fn render(template: &str, values: minijinja::Value) -> anyhow::Result<String> {
    let mut templates = Environment::new();
    templates.set_auto_escape_callback(|_| minijinja::AutoEscape::Html);
    templates.add_template("page", include_str!("page.html"))?;
    templates.add_template("style", include_str!("page.css"))?;
    templates.add_template("chart", include_str!("chart.svg"))?;
    Ok(templates.get_template(template)?.render(values)? + "\n")
}

pub(super) fn html(report: &Report) -> anyhow::Result<String> {
    let charts = [report.traffic_chart()].into_iter().chain(report.limits_chart());
    let charts: Vec<_> = charts.filter(|_| report.main.totals.requests > 0).collect();
    let values = context! {
        heading => report.heading(),
        notes => Serde(Vec::from_iter(report.notes.iter().map(|note| Vec::from_iter(note.split('`').map(printable))))),
        figures => Serde(report.figures()),
        charts => Serde(charts),
        tables => Serde(report.tables()),
        suggested => report.people.suggested_policy.clone().unwrap_or_default(),
    };
    render("page", values)
}

pub(super) fn svg(report: &Report) -> anyhow::Result<String> {
    render("chart", context! { chart => Serde(report.traffic_chart()), is_alone => true })
}
