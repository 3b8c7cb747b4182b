//! The Grafana dashboard and the alert rules use only what a node exports.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_testbed::Redis;

use super::{ACCOUNTS, ACME, get};
use crate::support::{Tidegate, Upstream, curl, run};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/monitoring");
/// Prometheus adds these itself.
const TARGET_LABELS: [&str; 2] = ["instance", "job"];

/// Each metric's labels, with every value that they have.
type Scrape = BTreeMap<String, BTreeMap<String, BTreeSet<String>>>;

/// Each query, with the legend or the annotations that name its labels.
fn queries() -> Vec<(String, String)> {
    let read = |name| fs::read_to_string(format!("{FOLDER}/{name}")).unwrap();
    let dashboard: Value = serde_json::from_str(&read("grafana.json")).unwrap();
    let alerts: Value = serde_saphyr::from_str(&read("alerts.yml")).unwrap();
    let within = |list: &Value, key: &str, text: &str| -> Vec<_> {
        let items = list.as_array().unwrap().iter().flat_map(|item| item[key].as_array().unwrap());
        items.map(|item| (item["expr"].as_str().unwrap().to_owned(), item[text].to_string())).collect()
    };
    [
        within(&dashboard["panels"], "targets", "legendFormat"),
        within(&alerts["groups"], "rules", "annotations"),
    ]
    .concat()
}

/// The text between each `open` and the next `close`.
fn enclosed<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| rest.split(close).next())
}

/// A metric's name, and the labels in the braces after it.
fn selector(text: &str) -> (&str, Vec<(&str, &str)>) {
    let (name, rest) =
        text.split_at(text.find(|c: char| c != '_' && !c.is_alphanumeric()).unwrap_or(text.len()));
    let labels = rest.strip_prefix('{').map_or("", |rest| rest.split('}').next().unwrap());
    let pairs = labels.split(',').filter_map(|pair| pair.split_once('='));
    (
        name,
        pairs
            .map(|(label, value)| (label.trim_matches([' ', '!']), value.trim_matches(['~', '"'])))
            .collect(),
    )
}

fn check(scrape: &Scrape, query: &str, legend: &str) -> Result<(), String> {
    let mut known = BTreeSet::from(TARGET_LABELS);
    for (at, _) in query.match_indices("tidegate_") {
        let (name, matchers) = selector(&query[at..]);
        let labels = scrape.get(name).ok_or(format!("no metric {name}"))?;
        known.extend(labels.keys().map(String::as_str));
        for (label, values) in matchers.into_iter().filter(|(label, _)| !TARGET_LABELS.contains(label)) {
            let exists = |value| labels.get(label).is_some_and(|known| known.contains(value));
            values.split('|').all(exists).then_some(()).ok_or(format!("no {name} with {label}={values}"))?;
        }
    }
    let grouped = enclosed(query, "by (", ")").flat_map(|list| list.split(','));
    let shown = enclosed(legend, "{{", "}}").map(|name| name.trim().trim_start_matches("$labels."));
    let unknown = grouped.chain(shown).map(str::trim).find(|label| !known.contains(label));
    unknown.map_or(Ok(()), |label| Err(format!("no label {label}")))
}

#[tokio::test]
async fn every_metric_and_label_is_in_a_real_scrape() {
    let (redis, upstream) = (Redis::start(), Upstream::start().await);
    let policy = format!(
        "admin: {{listen: 0}}\nservice: {{listen: 0}}\nstore: {}\ndatabase: usage.db\naccess_log: a.log
upstreams: {{api: {{servers: ['{}'], concurrency: adaptive}}}}
routes: [{{name: all, path: /**, cache: true}}]
signals: {{load: {{target: 1}}}}
limits: {{api: {{rate: 9/s, adaptive: load}}}}
quotas: {{calls: {{included: 9/day}}}}{ACCOUNTS}",
        redis.url(),
        upstream.url
    );
    let tidegate = Tidegate::before("api", &policy).await;
    assert_eq!(get(&mut tidegate.connect().await, "/", &[&format!("X-Api-Key: {ACME}")]).await.status(), 200);
    curl(&["-d", "{}", &format!("http://{}/v1/check", tidegate.listener("service", 0).await)]).await;
    let page = curl(&[&format!("http://{}/metrics", tidegate.listener("admin", 0).await)]).await;

    let mut scrape = Scrape::new();
    for (name, labels) in page.text().lines().filter(|line| !line.starts_with('#')).map(selector) {
        let known = scrape.entry(name.to_owned()).or_default();
        for (label, value) in labels {
            known.entry(label.to_owned()).or_default().insert(value.to_owned());
        }
    }
    assert!(queries().len() > 30);
    for (query, legend) in queries() {
        assert_eq!(check(&scrape, &query, &legend), Ok(()), "{query}");
    }
    for wrong in
        ["tidegate_requests", "tidegate_requests_total{outcome=\"no\"}", "sum by (no) (tidegate_draining)"]
    {
        assert!(check(&scrape, wrong, "").is_err(), "{wrong}");
    }
}

#[tokio::test]
async fn promtool_accepts_the_rules_and_the_dashboards_queries() {
    let rule =
        |(query, _): (String, _)| json!({"record": "a", "expr": query.replace("$__rate_interval", "5m")});
    let rules = queries().into_iter().map(rule).enumerate();
    let groups: Vec<_> =
        rules.map(|(name, rule)| json!({"name": name.to_string(), "rules": [rule]})).collect();
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("queries.yml");
    fs::write(&path, json!({"groups": groups}).to_string()).unwrap();
    let output =
        run("promtool", &["check", "rules", &format!("{FOLDER}/alerts.yml"), path.to_str().unwrap()]).await;
    assert!(output.status.success(), "{output:?}");
}
