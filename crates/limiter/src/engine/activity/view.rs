//! The threads' sketches and refusals, put together for an operator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use hashbrown::HashMap;
use serde::Serialize;
use tidegate_core::Micros;

use super::refusals::{MOST_OF_ONE_CLIENT, Refusal};
use super::who::Name;
use super::{MINUTE, Watcher};

const CLIENTS_SHOWN: usize = 20;
const REFUSALS_SHOWN: usize = 50;

/// From [`Limiter::activity`](crate::Limiter::activity). Its text is whatever clients sent, less credentials.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Activity {
    /// How far back the counts go: at most two minutes.
    pub window_ms: u64,
    pub heaviest: Vec<ActiveClient>,
    pub most_refused: Vec<ActiveClient>,
    /// The newest first, and at most five of one client.
    pub refusals: Vec<RecentRefusal>,
}

/// Counts are exact among a hundred or so clients. Among more they may be too low, never too high.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ActiveClient {
    pub client: ClientName,
    pub requests: u64,
    /// With 401, 403, 429 or, for want of a store, 503.
    pub refused: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ClientName {
    /// `account`, `user`, `api_key` (its id), `app`, `ip`, an `attr:` such as `attr:user`, or `unknown`.
    pub kind: &'static str,
    pub name: String,
    /// The attributes to give [`Limiter::counters`](crate::Limiter::counters). Empty if the name is not whole.
    pub lookup: BTreeMap<&'static str, String>,
}

#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RecentRefusal {
    /// Since the Unix epoch.
    pub time_ms: u64,
    pub client: ClientName,
    pub address: Option<IpAddr>,
    pub method: String,
    pub path: String,
    pub user_agent: String,
    pub route: Option<String>,
    /// For a shadow, the status that it would have given.
    pub status: u16,
    pub limits: Vec<String>,
    /// A sentence.
    pub reason: &'static str,
    pub retry_after_ms: Option<u64>,
    /// The request was let through, and `limits` would have refused it.
    pub shadow: bool,
}

struct Sum {
    name: Name,
    requests: u64,
    refused: u64,
}

impl Watcher {
    pub(super) fn view(&self, now: Micros) -> Activity {
        let first = (now / MINUTE).saturating_sub(1);
        let (mut sums, mut refusals) = (HashMap::<u64, Sum>::new(), Vec::<Refusal>::new());
        for stripe in &self.stripes {
            // Only copies are made while its thread may be waiting.
            let mut counts = Vec::new();
            if let Some(stripe) = stripe.0.lock().as_deref() {
                for minute in stripe.minutes.iter().filter(|minute| minute.number >= first) {
                    counts.extend(minute.requests.clients().map(|client| (client, false)));
                    counts.extend(minute.refused.clients().map(|client| (client, true)));
                }
                refusals.extend(stripe.refusals.all());
            }
            for ((id, count, name), is_refused) in counts {
                let sum = sums.entry(id).or_insert(Sum { name, requests: 0, refused: 0 });
                *if is_refused { &mut sum.refused } else { &mut sum.requests } += u64::from(count);
            }
        }
        sums.values_mut().for_each(|sum| sum.requests = sum.requests.max(sum.refused));

        refusals.sort_by_key(|refusal| Reverse((refusal.time, refusal.serial)));
        let mut shown = HashMap::<u64, usize>::new();
        refusals.retain(|refusal| {
            let count = shown.entry(refusal.id).or_default();
            *count += 1;
            *count <= MOST_OF_ONE_CLIENT
        });
        Activity {
            window_ms: now.saturating_sub(self.since.max(first * MINUTE)) / 1000,
            heaviest: ranked(&sums, |sum| sum.requests),
            most_refused: ranked(&sums, |sum| sum.refused),
            refusals: refusals.iter().take(REFUSALS_SHOWN).map(Refusal::view).collect(),
        }
    }
}

fn ranked(sums: &HashMap<u64, Sum>, figure: fn(&Sum) -> u64) -> Vec<ActiveClient> {
    let mut all: Vec<_> = sums.iter().filter(|(_, sum)| figure(sum) > 0).collect();
    all.sort_unstable_by_key(|(id, sum)| (Reverse(figure(sum)), **id));
    let view =
        |sum: &Sum| ActiveClient { client: sum.name.view(), requests: sum.requests, refused: sum.refused };
    all.into_iter().take(CLIENTS_SHOWN).map(|(_, sum)| view(sum)).collect()
}
