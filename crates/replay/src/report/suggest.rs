//! Limits that ordinary clients would have kept within.

use serde::Serialize;
use serde_json::json;
use tidegate::policy::Route;
use tidegate::policy::file::List;

use crate::policy::{Loaded, Node};
use crate::run::{Peaks, Spread};

pub(super) const HEADING: &str = "# Limits suggested by Tidegate";

#[derive(Debug, Serialize)]
pub(crate) struct Distribution {
    pub(super) p50: u32,
    pub(super) p90: u32,
    pub(super) p99: u32,
    pub(super) max: u32,
}

impl Distribution {
    fn of(peaks: &Spread) -> Self {
        let [p50, p90, p99, max] = [50, 90, 99, 100].map(|percent| peaks.percentile(percent));
        Self { p50, p90, p99, max }
    }
}

#[derive(Debug, Serialize)]
pub(crate) struct Suggestion {
    /// `None` for the requests that take no route.
    pub(super) route: Option<String>,
    pub(super) clients: u64,
    pub(super) peak_per_second: Distribution,
    pub(super) peak_per_minute: Distribution,
    pub(super) rate: String,
}

/// A bucket of twice a client's busiest minute never refuses it, even if two such minutes meet at their edge.
fn rate_for(peak: u32) -> String {
    let least = (2 * u64::from(peak)).max(10);
    let unit = 10_u64.pow(least.ilog10()) / 2;
    format!("{}/min", least.next_multiple_of(unit))
}

pub(super) fn suggestions(peaks: &Peaks, loaded: &Loaded) -> Vec<Suggestion> {
    let mut routes: Vec<_> =
        peaks.routes.iter().enumerate().filter(|(_, [second, _])| second.clients() > 0).collect();
    routes.sort_by_key(|(place, _)| *place == 0);
    let suggest = |(place, [second, minute]): (usize, &[Spread; 2])| Suggestion {
        route: place.checked_sub(1).map(|route| loaded.policy.routes()[route].name().to_owned()),
        clients: minute.clients(),
        peak_per_second: Distribution::of(second),
        peak_per_minute: Distribution::of(minute),
        rate: rate_for(minute.percentile(99)),
    };
    routes.into_iter().map(suggest).collect()
}

/// A policy of its own, with the routes and the ways of telling clients apart that its limits rest on.
pub(super) fn yaml(suggestions: &[Suggestion], loaded: &Loaded, by: &str) -> String {
    let (file, routes) = (loaded.policy.file(), loaded.policy.routes());
    let mut identity = loaded.document.identity.clone();
    identity.retain(|key, _| match key.as_str() {
        "api_key" | "jwt" | "introspection" => by != "ip",
        key => ["trusted_proxies", "address_header", "ipv4_prefix", "ipv6_prefix"].contains(&key),
    });
    if by != "ip" && !["jwt", "introspection"].iter().any(|key| identity.contains_key(*key)) {
        identity.entry("api_key".to_owned()).or_insert(Node::Map([].into()));
    }
    let mut lines = vec![HEADING.to_owned()];
    lines.extend((!identity.is_empty()).then(|| "identity:".to_owned()));
    lines.extend(identity.iter().map(|(key, value)| format!("  {key}: {}", json!(value))));

    lines.extend((!routes.is_empty()).then(|| "routes:".to_owned()));
    for (route, written) in routes.iter().zip(&file.routes) {
        let keys = [("host", &written.host), ("path", &written.path), ("method", &written.method)];
        let keys = keys
            .into_iter()
            .filter_map(|(key, values)| Some(format!(", {key}: {}", quoted(values.as_ref()?))));
        lines.push(format!("  - {{name: {}{}}}", json!(route.name()), String::from_iter(keys)));
    }

    lines.push("limits:".to_owned());
    let all_routes = json!(Vec::from_iter(routes.iter().map(Route::name)));
    for Suggestion { route, rate, .. } in suggestions {
        let (name, scope) = match route {
            Some(route) => (format!("{route:.90}-route"), format!(", when: {{route: {}}}", json!(route))),
            None if routes.is_empty() => ("per-client".to_owned(), String::new()),
            None => ("other-requests".to_owned(), format!(", unless: {{route: {all_routes}}}")),
        };
        lines.push(format!("  {}: {{rate: {rate}, by: {by}{scope}}}", json!(name)));
    }
    lines.join("\n") + "\n"
}

fn quoted(values: &List<String>) -> String {
    let values: Vec<_> = values.values().map(|value| value.replace("${", "$${")).collect();
    if let [only] = &values[..] { json!(only) } else { json!(values) }.to_string()
}
