//! Reading one metric from a page in Prometheus's text format.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use prometheus_parse::{Sample, Scrape, Value};
use reqwest::{Client, Url, redirect};
use tidegate::policy::file::{Secret, Text};
use tidegate::{Policy, PolicyError};

const TIMEOUT: Duration = Duration::from_secs(5);
const LARGEST_PAGE: usize = 32 << 20;

pub(super) struct Target {
    url: Url,
    /// The name and the labels that a series must have.
    wanted: Sample,
}

impl Target {
    pub(super) fn new(
        policy: &Policy,
        url: &Text<Secret>,
        metric: &Text<String>,
    ) -> Result<Self, PolicyError> {
        let parsed = Url::parse(url.expose()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url_mend = "expected a URL such as `http://127.0.0.1:3000/metrics`";
        let is_selector = !metric.contains(['(', '[', '~', '!']);
        let wanted = samples([format!("{} 0", metric.trim())]).pop().filter(|_| is_selector);
        let metric_mend =
            r#"expected a metric's name, perhaps with exact labels such as `{mode="user"}`; not a query"#;
        Ok(Self {
            url: parsed.ok_or_else(|| policy.error_at(url.place, url_mend))?,
            wanted: wanted.ok_or_else(|| policy.error_at(metric.place, metric_mend))?,
        })
    }

    /// The mean of the series that match, and whether they are counters.
    fn find(&self, page: &str) -> Option<(f64, bool)> {
        let Sample { metric, labels, .. } = &self.wanted;
        let lines = page.lines().filter(|line| line.contains(metric.as_str())).map(str::to_owned);
        let is_wanted = |sample: &Sample| {
            sample.metric == *metric
                && labels.iter().all(|(name, value)| sample.labels.get(name) == Some(value))
        };
        let values = samples(lines).into_iter().filter(is_wanted).filter_map(|sample| match sample.value {
            Value::Counter(value) => Some((value, true)),
            Value::Gauge(value) => Some((value, false)),
            Value::Untyped(value) => Some((value, metric.ends_with("_total"))),
            _ => None,
        });
        let values: Vec<_> = values.filter(|(value, _)| value.is_finite()).collect();
        let sum: f64 = values.iter().map(|(value, _)| value).sum();
        values.first().map(|(_, is_counter)| (sum / values.len() as f64, *is_counter))
    }
}

fn samples(lines: impl IntoIterator<Item = String>) -> Vec<Sample> {
    Scrape::parse(lines.into_iter().map(Ok)).map(|scrape| scrape.samples).unwrap_or_default()
}

/// The URL may hold a password.
impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Target").field("metric", &self.wanted.metric).finish_non_exhaustive()
    }
}

pub(super) struct Scraper<'a> {
    target: &'a Target,
    client: Option<Client>,
    last_count: Option<(f64, Instant)>,
}

impl<'a> Scraper<'a> {
    pub(super) fn new(target: &'a Target) -> Self {
        Self { target, client: None, last_count: None }
    }

    pub(super) async fn read(&mut self) -> anyhow::Result<Option<f64>> {
        let page = self.fetch().await?;
        let found = self.target.find(&String::from_utf8_lossy(&page));
        let (value, is_counter) = found.context("no gauge or counter on the page matches `metric`")?;
        if !is_counter {
            return Ok(Some(value));
        }
        // A count that has fallen is that of a restarted server.
        let before = self.last_count.replace((value, Instant::now())).filter(|(before, _)| *before <= value);
        Ok(before.map(|(before, then)| (value - before) / then.elapsed().as_secs_f64()))
    }

    async fn fetch(&mut self) -> anyhow::Result<Vec<u8>> {
        let client = match &self.client {
            Some(client) => client,
            None => {
                // Like the upstream itself, its metrics are reached with no proxy.
                let builder = tidegate_outbound::client_for(&self.target.url).no_proxy();
                self.client.insert(builder.redirect(redirect::Policy::default()).timeout(TIMEOUT).build()?)
            }
        };
        let sent =
            client.get(self.target.url.clone()).header("accept", "text/plain;version=0.0.4").send().await;
        let mut response =
            sent.and_then(reqwest::Response::error_for_status).map_err(reqwest::Error::without_url)?;
        let mut page = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            page.extend_from_slice(&chunk);
            ensure!(page.len() <= LARGEST_PAGE, "the page is larger than {} MiB", LARGEST_PAGE >> 20);
        }
        Ok(page)
    }
}
