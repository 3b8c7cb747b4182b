//! A report as headline figures and tables, for the terminal and the page alike.

use serde::Serialize;
use tidegate::words::{counted, number, printable};

use super::people::ClientRow;
use super::words::{between, length, share};
use super::{Refusals, Report, Trial};

#[derive(Debug, Serialize)]
pub(super) struct Figure {
    /// Also its class on the page.
    pub(super) label: &'static str,
    pub(super) value: String,
    pub(super) remark: String,
}

/// How a column's cells are set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Name,
    Count,
    Text,
    /// What a client sent. The terminal has no room for it.
    Sent,
}

#[derive(Debug, Serialize)]
pub(super) struct Table {
    pub(super) title: &'static str,
    pub(super) remark: String,
    pub(super) columns: Vec<(&'static str, Kind)>,
    pub(super) rows: Vec<Vec<String>>,
}

type Column<'a, T> = (&'static str, Kind, &'a dyn Fn(&T) -> String);

/// Columns with nothing but zeros are left out, except for refusals.
fn table<T>(title: &'static str, remark: impl Into<String>, items: &[T], columns: &[Column<T>]) -> Table {
    let says_something = |(heading, _, cell): &&Column<T>| {
        heading.starts_with("Refused")
            || items.iter().any(|item| !["", "0", "-"].contains(&cell(item).as_str()))
    };
    let columns: Vec<_> = columns.iter().filter(says_something).collect();
    Table {
        title,
        remark: printable(&remark.into()),
        columns: columns.iter().map(|(heading, kind, _)| (*heading, *kind)).collect(),
        rows: items
            .iter()
            .map(|item| columns.iter().map(|(.., cell)| printable(&cell(item))).collect())
            .collect(),
    }
}

fn when(refusals: &Refusals) -> String {
    between(refusals.first_refusal, refusals.last_refusal)
}

fn delay(millis: f64) -> String {
    if millis == 0.0 { "0".to_owned() } else { length((millis * 1000.0) as u64) }
}

fn route(name: Option<&String>, is_alone: bool) -> String {
    name.map_or(if is_alone { "(all)" } else { "(no route)" }, String::as_str).to_owned()
}

impl Report {
    pub(super) fn heading(&self) -> String {
        let during = self.from.map(|_| format!(", {} UTC", between(self.from, self.to))).unwrap_or_default();
        printable(&format!("{} under {}{during}", self.input.source, self.main.policy))
    }

    pub(super) fn figures(&self) -> Vec<Figure> {
        let (Trial { totals, limits, .. }, people) = (&self.main, &self.people);
        let of_all = |count| share(count, totals.requests);
        let unjudged = limits.iter().filter(|limit| !limit.judged).count();
        let partial = if unjudged > 0 {
            format!("; {} not judged", counted(unjudged as u64, "limit"))
        } else {
            String::new()
        };
        let delays = format!(
            "by {} on average, {} at most",
            delay(self.main.mean_delay_ms),
            delay(self.main.longest_delay_ms)
        );
        let agreement = self.agreement.unwrap_or_default();
        let all = [
            ("requests", totals.requests, format!("from {}", counted(people.clients, "client"))),
            ("allowed", totals.allowed, of_all(totals.allowed)),
            (
                "refused",
                totals.refused,
                format!(
                    "{}, from {}{partial}",
                    of_all(totals.refused),
                    counted(people.clients_refused, "client")
                ),
            ),
            ("delayed", totals.delayed, delays),
            (
                "shadowed",
                totals.shadow_refused,
                format!("{}; a shadow would have refused them", of_all(totals.shadow_refused)),
            ),
            ("unauthorized", totals.unauthorized, format!("{}, with 401", of_all(totals.unauthorized))),
            ("forbidden", totals.forbidden, format!("{}, with 403", of_all(totals.forbidden))),
            ("unreadable", self.input.unreadable, "lines, not counted as requests".to_owned()),
            ("as logged", agreement.same, "decisions are the gateway's own".to_owned()),
            ("not as logged", agreement.different, "decisions differ from the gateway's".to_owned()),
        ];
        let shown = all.into_iter().enumerate().filter(|(place, (_, count, _))| *place < 3 || *count > 0);
        let mut figures: Vec<_> =
            shown.map(|(_, (label, count, remark))| Figure { label, value: number(count), remark }).collect();
        if unjudged > 0 && unjudged == limits.len() {
            figures.splice(
                1..3,
                [Figure {
                    label: "refused",
                    value: "?".to_owned(),
                    remark: "no limit could be judged".to_owned(),
                }],
            );
        }
        figures
    }

    pub(super) fn tables(&self) -> Vec<Table> {
        let all = [self.comparison(), self.limits(), self.routes()].into_iter().chain(self.clients());
        all.chain([self.unreadable(), self.peaks()]).filter(|table| !table.rows.is_empty()).collect()
    }

    fn comparison(&self) -> Table {
        let trials: Vec<_> =
            [&self.main].into_iter().chain(&self.compared).filter(|_| !self.compared.is_empty()).collect();
        let change = |trial: &Trial, count: fn(&super::Change) -> u64| {
            trial.change.as_ref().map_or("-".to_owned(), |it| number(count(it)))
        };
        table(
            "Side by side",
            format!("Changes are counted against {}.", self.main.policy),
            &trials,
            &[
                ("Policy", Kind::Name, &|it| it.policy.clone()),
                ("Allowed", Kind::Count, &|it| number(it.totals.allowed)),
                ("Refused", Kind::Count, &|it| number(it.totals.refused)),
                ("Share", Kind::Count, &|it| share(it.totals.refused, it.totals.requests)),
                ("Delayed", Kind::Count, &|it| number(it.totals.delayed)),
                ("Longest delay", Kind::Count, &|it| delay(it.longest_delay_ms)),
                ("Newly refused", Kind::Count, &|it| change(it, |change| change.newly_refused)),
                ("Newly allowed", Kind::Count, &|it| change(it, |change| change.newly_allowed)),
            ],
        )
    }

    fn limits(&self) -> Table {
        let figure = |limit: &super::LimitRow, count: fn(&super::LimitFigures) -> u64| {
            limit.figures.as_ref().map_or("-".to_owned(), |figures| number(count(figures)))
        };
        table(
            "Limits",
            "A request that two limits refuse is counted under both.",
            &self.main.limits,
            &[
                ("Limit", Kind::Name, &|it| it.name.clone()),
                ("Allowed", Kind::Count, &|it| figure(it, |of| of.allowed)),
                ("Delayed", Kind::Count, &|it| figure(it, |of| of.delayed)),
                ("Refused", Kind::Count, &|it| figure(it, |of| of.refused)),
                ("In shadow", Kind::Count, &|it| figure(it, |of| of.shadow_refused)),
                ("When", Kind::Text, &|it| match &it.figures {
                    Some(figures) => when(&figures.refusals),
                    None => format!("not judged: the logs lack {}", it.lacks.join(", ")),
                }),
            ],
        )
    }

    fn routes(&self) -> Table {
        let routes = &self.main.routes;
        let routes = if routes.iter().any(|row| row.route.is_some()) { &routes[..] } else { &[] };
        table(
            "Routes",
            "",
            routes,
            &[
                ("Route", Kind::Name, &|it| route(it.route.as_ref(), false)),
                ("Requests", Kind::Count, &|it| number(it.totals.requests)),
                ("Delayed", Kind::Count, &|it| number(it.totals.delayed)),
                ("Refused", Kind::Count, &|it| number(it.totals.refused)),
                ("Share", Kind::Count, &|it| share(it.totals.refused, it.totals.requests)),
                ("401 or 403", Kind::Count, &|it| number(it.totals.unauthorized + it.totals.forbidden)),
            ],
        )
    }

    fn clients(&self) -> [Table; 3] {
        let client: Column<ClientRow> = ("Client", Kind::Name, &|it| it.client.clone());
        let requests: Column<ClientRow> = ("Requests", Kind::Count, &|it| number(it.requests));
        let refused: Column<ClientRow> = ("Refused", Kind::Count, &|it| number(it.refused));
        let path: Column<ClientRow> = ("A path", Kind::Sent, &|it| it.path.clone());
        let agent: Column<ClientRow> = ("User agent", Kind::Sent, &|it| it.user_agent.clone());
        let other = self.compared.first().map(|other| format!("The other policy is {}.", other.policy));
        [
            table(
                "Clients that fare differently",
                other.unwrap_or_default(),
                &self.people.most_changed,
                &[
                    client,
                    requests,
                    refused,
                    ("Refused by the other", Kind::Count, &|it| {
                        number(it.refused_by_other.unwrap_or_default())
                    }),
                ],
            ),
            table(
                "Clients refused or delayed",
                "",
                &self.people.most_refused,
                &[
                    client,
                    requests,
                    refused,
                    ("Delayed", Kind::Count, &|it| number(it.delayed)),
                    ("In shadow", Kind::Count, &|it| number(it.shadow_refused)),
                    ("By", Kind::Text, &|it| Vec::from_iter(it.limits.keys().map(String::as_str)).join(", ")),
                    ("When", Kind::Text, &|it| when(&it.refusals)),
                    path,
                    agent,
                ],
            ),
            table(
                "Clients that look abusive",
                "",
                &self.people.abusive,
                &[client, requests, refused, ("Why", Kind::Text, &|it| it.reasons.join("; ")), path, agent],
            ),
        ]
    }

    fn unreadable(&self) -> Table {
        table(
            "Unreadable lines",
            format!("{} in all.", number(self.input.unreadable)),
            &self.input.unreadable_lines,
            &[
                ("Line", Kind::Name, &|it| format!("{}:{}", it.file, it.line)),
                ("Why", Kind::Text, &|it| it.reason.clone()),
            ],
        )
    }

    fn peaks(&self) -> Table {
        let suggestions = &self.people.suggestions;
        let remark = "Each client's busiest minute, without those that look abusive. The rate is twice the 99th percentile, rounded up.";
        table(
            "Suggested limits",
            remark,
            suggestions,
            &[
                ("Route", Kind::Name, &|it| {
                    route(it.route.as_ref(), self.main.routes.iter().all(|row| row.route.is_none()))
                }),
                ("Clients", Kind::Count, &|it| number(it.clients)),
                ("Median", Kind::Count, &|it| number(it.peak_per_minute.p50)),
                ("90th", Kind::Count, &|it| number(it.peak_per_minute.p90)),
                ("99th", Kind::Count, &|it| number(it.peak_per_minute.p99)),
                ("Most", Kind::Count, &|it| number(it.peak_per_minute.max)),
                ("Most in 1s", Kind::Count, &|it| number(it.peak_per_second.max)),
                ("Rate", Kind::Count, &|it| it.rate.clone()),
            ],
        )
    }
}
