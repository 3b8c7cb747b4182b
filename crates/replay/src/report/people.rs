//! The part of a report that is about clients.

use std::cmp::Reverse;

use indexmap::IndexMap;
use serde::Serialize;
use tidegate::words::counted;

use super::abuse::Norm;
use super::suggest::{self, Suggestion};
use super::{Refusals, mask};
use crate::policy::Loaded;
use crate::run::{Client, Detail, Peaks, Run, Who};

const LISTED: usize = 100;

#[derive(Debug, Serialize)]
pub(super) struct People {
    pub(super) clients: u64,
    pub(super) clients_refused: u64,
    /// With those that only a shadow would have refused, or that were only delayed.
    pub(super) most_refused: Vec<ClientRow>,
    /// Those whose refusals differ most under the second policy.
    pub(super) most_changed: Vec<ClientRow>,
    pub(super) abusive: Vec<ClientRow>,
    pub(super) suggestions: Vec<Suggestion>,
    pub(super) suggested_policy: Option<String>,
}

#[derive(Debug, Serialize)]
pub(super) struct ClientRow {
    pub(super) client: String,
    pub(super) requests: u64,
    pub(super) peak_per_minute: u32,
    pub(super) refused: u64,
    pub(super) delayed: u64,
    pub(super) shadow_refused: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) refused_by_other: Option<u64>,
    pub(super) limits: IndexMap<String, u64>,
    #[serde(flatten)]
    pub(super) refusals: Refusals,
    /// Of one of its requests: the first that was refused, if any was.
    pub(super) path: String,
    pub(super) user_agent: String,
    /// Why it looks abusive.
    pub(super) reasons: Vec<String>,
}

/// Such as `account acme`, `203.0.113.7` or `2001:db8::/64`.
pub(super) fn label(run: &Run, who: Who, name: &[u8], are_names_secret: bool) -> String {
    match (who, run.clients.named_by) {
        (Who::Named(_), Some(slot)) => {
            format!("{} {}", run.fields.name(slot), mask::name(name, are_names_secret))
        }
        (Who::Network(address), _) => match run.clients.network(address) {
            single if single.prefix_len() == single.max_prefix_len() => address.to_string(),
            network => network.to_string(),
        },
        _ => "(no address)".to_owned(),
    }
}

impl People {
    pub(super) fn new(run: &Run, loaded: &Loaded, are_names_secret: bool, notes: &mut Vec<String>) -> Self {
        let (known, judge) = (&run.clients.known, &run.trials[0].0);
        let with = |wanted: &dyn Fn(&Client) -> bool| {
            let mut peaks: Peaks = run.clients.forgotten.clone();
            known.values().filter(|client| wanted(client)).for_each(|client| peaks.add(client));
            peaks
        };
        let all = with(&|_| true);
        let norm = Norm::of(&all.overall);

        let row = |who: Who, client: &Client, detail: &Detail| {
            let mut by_limit = detail.by_limit.clone();
            by_limit.sort_by_key(|(limit, count)| (Reverse(*count), *limit));
            ClientRow {
                client: label(run, who, &detail.name, are_names_secret),
                requests: client.requests,
                peak_per_minute: client.minute.most,
                refused: detail.refused,
                delayed: detail.delayed,
                shadow_refused: detail.shadow_refused,
                refused_by_other: (run.trials.len() == 2).then_some(detail.refused_otherwise),
                limits: by_limit
                    .iter()
                    .map(|(limit, count)| (judge.names(&[*limit]).concat(), *count))
                    .collect(),
                refusals: detail.refusals.into(),
                path: mask::path(&detail.target, &loaded.policy),
                user_agent: mask::words(&detail.user_agent),
                reasons: norm.reasons(client),
            }
        };
        let top = |rank: &dyn Fn(&Client, &Detail) -> [u64; 3]| {
            let detailed =
                known.iter().filter_map(|(who, client)| Some((*who, client, client.detail.as_deref()?)));
            let mut ranked: Vec<_> =
                detailed.filter(|(_, client, detail)| rank(client, detail) != [0; 3]).collect();
            ranked.sort_by_cached_key(|(who, client, detail)| {
                (Reverse(rank(client, detail)), &detail.name, *who)
            });
            Vec::from_iter(
                ranked.into_iter().take(LISTED).map(|(who, client, detail)| row(who, client, detail)),
            )
        };

        let is_proxy = |who: &Who| matches!(who, Who::Network(address) if loaded.policy.trusts(*address));
        let from_proxies: u64 =
            known.iter().filter(|(who, _)| is_proxy(who)).map(|(_, client)| client.requests).sum();
        notes.extend((from_proxies > 0).then(|| {
            let requests = counted(from_proxies, "request");
            format!("{requests} came from a trusted proxy with no client's address logged, and were counted under the proxy's.")
        }));
        notes.extend((run.clients.forgotten.overall.clients() > 0).then(|| {
            "There were too many clients to remember, so a quiet one that came back counts as two. Decisions are exact."
                .to_owned()
        }));

        let is_compared = u64::from(run.trials.len() == 2);
        let ordinary = with(&|client| norm.reasons(client).is_empty());
        let suggestions = match known.keys().all(|who| *who == Who::Unknown) {
            true => Vec::new(),
            false => suggest::suggestions(&ordinary, loaded),
        };
        let by = run.clients.named_by.map_or("ip", |slot| run.fields.name(slot));
        Self {
            clients: all.overall.clients(),
            clients_refused: all.refused_clients,
            most_refused: top(&|_, it| [it.refused, it.shadow_refused, it.delayed]),
            most_changed: top(&|_, it| [is_compared * it.refused.abs_diff(it.refused_otherwise), 0, 0]),
            abusive: top(&|client, _| [u64::from(!norm.reasons(client).is_empty()) * client.requests, 0, 0]),
            suggested_policy: (!suggestions.is_empty()).then(|| suggest::yaml(&suggestions, loaded, by)),
            suggestions,
        }
    }
}
