//! What each client did, in memory that does not grow with the length of the logs.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};
use std::net::IpAddr;

use foldhash::HashMap;
use foldhash::quality::RandomState;
use ipnet::IpNet;
use smallvec::SmallVec;
use tidegate::Limiter;
use tidegate_core::{Micros, SECOND};

use super::judge::{Outcome, Verdict};
use super::tally::{Span, grown};
use crate::field::{self, Slot};
use crate::record::{Entry, Record};

/// Beyond so many clients, the quiet ones that have left are summed up and forgotten.
const KEPT: usize = 28_000;
const KEPT_THOUGH_GONE: usize = 2_000;
const MOST: usize = 400_000;
const MINUTE: Micros = 60 * SECOND;

/// A client with this many requests may be listed, so one of them is kept to show.
const WORTH_SHOWING: u64 = 20;
const LONGEST_KEPT: usize = 400;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Who {
    Network(IpAddr),
    /// The hash of [`Detail::name`].
    Named(u64),
    Unknown,
}

impl Hash for Who {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Network(IpAddr::V4(address)) => state.write_u32(address.to_bits()),
            Self::Network(IpAddr::V6(address)) => state.write_u128(address.to_bits()),
            Self::Named(hash) => state.write_u64(*hash),
            Self::Unknown => {}
        }
    }
}

/// The most requests in any one second, or minute, of the clock.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Peak {
    window: u32,
    count: u32,
    pub(crate) most: u32,
}

impl Peak {
    #[inline]
    fn add(&mut self, window: u64) {
        self.count = if self.window == window as u32 { self.count.saturating_add(1) } else { 1 };
        (self.window, self.most) = (window as u32, self.most.max(self.count));
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct OnRoute {
    route: u32,
    second: Peak,
    minute: Peak,
}

#[derive(Debug, Default)]
pub(crate) struct Client {
    pub(crate) requests: u64,
    pub(crate) minute: Peak,
    /// Logged answers: 401 or 403, 404, and 429.
    pub(crate) denied: u32,
    pub(crate) not_found: u32,
    pub(crate) throttled: u32,
    /// Inline for most clients, since following a pointer here costs more than the rest of the counting.
    routes: SmallVec<OnRoute, 4>,
    pub(crate) detail: Option<Box<Detail>>,
}

/// Kept only for clients that may be listed.
#[derive(Clone, Debug, Default)]
pub(crate) struct Detail {
    pub(crate) name: Vec<u8>,
    pub(crate) user_agent: Vec<u8>,
    pub(crate) target: Vec<u8>,
    pub(crate) refused: u64,
    pub(crate) delayed: u64,
    pub(crate) shadow_refused: u64,
    /// By the second policy, if there is one.
    pub(crate) refused_otherwise: u64,
    pub(crate) refusals: Span,
    pub(crate) by_limit: SmallVec<(u32, u64), 2>,
}

impl Detail {
    fn show(&mut self, record: &Record) {
        let kept = |slot| {
            record.value(slot).map_or(Vec::new(), |value| value[..value.len().min(LONGEST_KEPT)].to_vec())
        };
        (self.user_agent, self.target) = (kept(field::USER_AGENT), kept(field::TARGET));
    }

    fn add(&mut self, record: &Record, outcome: &Outcome) {
        let is_refused = outcome.verdict == Verdict::Refused;
        if self.target.is_empty() || (is_refused && self.refused == 0) {
            self.show(record);
        }
        self.refused += u64::from(is_refused);
        self.delayed += u64::from(outcome.verdict == Verdict::Delayed);
        self.shadow_refused += u64::from(!outcome.shadow_refused_by.is_empty());
        for limit in outcome.refused_by.iter().chain(&outcome.shadow_refused_by) {
            self.refusals.reach(record.entry.time);
            match self.by_limit.iter_mut().find(|(known, _)| known == limit) {
                Some((_, count)) => *count += 1,
                None => self.by_limit.push((*limit, 1)),
            }
        }
    }
}

impl Client {
    pub(crate) fn refused(&self) -> u64 {
        self.detail.as_ref().map_or(0, |detail| detail.refused)
    }

    /// How much of a report might be about it.
    fn interest(&self) -> u64 {
        let judged =
            self.detail.as_ref().map_or(0, |it| it.refused + it.shadow_refused + it.refused_otherwise);
        judged
            + [self.denied, self.not_found, self.throttled, self.minute.most]
                .map(u64::from)
                .iter()
                .sum::<u64>()
    }
}

/// How many clients had each peak.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spread(BTreeMap<u32, u64>);

impl Spread {
    pub(crate) fn add(&mut self, peak: u32) {
        *self.0.entry(peak).or_default() += 1;
    }

    pub(crate) fn clients(&self) -> u64 {
        self.0.values().sum()
    }

    /// The least peak that this many clients in a hundred kept within.
    pub(crate) fn percentile(&self, percent: u64) -> u32 {
        let (wanted, mut so_far) = ((self.clients() * percent).div_ceil(100), 0);
        let mut peaks = self.0.iter().skip_while(|(_, clients)| {
            so_far += **clients;
            so_far < wanted
        });
        peaks.next().map_or(0, |(peak, _)| *peak)
    }
}

/// The peaks of some clients.
#[derive(Clone, Debug, Default)]
pub(crate) struct Peaks {
    /// A second's and a minute's for each route, after those of requests that take none.
    pub(crate) routes: Vec<[Spread; 2]>,
    /// A minute's, over all routes.
    pub(crate) overall: Spread,
    pub(crate) refused_clients: u64,
}

impl Peaks {
    pub(crate) fn add(&mut self, client: &Client) {
        self.overall.add(client.minute.most);
        self.refused_clients += u64::from(client.refused() > 0);
        for on in &client.routes {
            let [second, minute] = grown(&mut self.routes, on.route as usize);
            second.add(on.second.most);
            minute.add(on.minute.most);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Clients {
    pub(crate) known: HashMap<Who, Client>,
    pub(crate) forgotten: Peaks,
    /// The verified attribute that tells clients apart, where a request has it.
    pub(crate) named_by: Option<Slot>,
    /// Its policy says which addresses are one client.
    limiter: Limiter,
    hasher: RandomState,
    room: usize,
}

impl Clients {
    pub(super) fn new(named_by: Option<Slot>, limiter: Limiter) -> Self {
        let (known, forgotten, hasher) = Default::default();
        Self { known, forgotten, named_by, limiter, hasher, room: KEPT }
    }

    #[inline]
    pub(crate) fn network(&self, address: IpAddr) -> IpNet {
        self.limiter.policy().client_network(address)
    }

    /// A request's client, and its name if it has one.
    #[inline]
    pub(crate) fn identify<'a>(&self, record: &Record<'a>, outcome: &Outcome) -> (Who, Option<&'a [u8]>) {
        let name = self.named_by.and_then(|slot| record.value(slot));
        let who = match (name, outcome.client) {
            (Some(name), _) => Who::Named(self.hasher.hash_one(name)),
            (None, Some(address)) => Who::Network(self.network(address).addr()),
            (None, None) => Who::Unknown,
        };
        (who, name)
    }

    /// Reading many clients in a row lets the processor wait for their cache misses together.
    fn fetch(&self, coming: &[Entry]) {
        let clients = coming.iter().filter_map(|entry| self.known.get(&Who::Network(entry.peer?)));
        let ends = clients.map(|client| {
            let [first, last] =
                [client.routes.first(), client.routes.last()].map(|on| on.map_or(0, |on| on.route));
            client.requests ^ u64::from(client.minute.most ^ first ^ last)
        });
        std::hint::black_box(ends.fold(0, |all, one| all ^ one));
    }

    #[inline]
    pub(super) fn add(&mut self, record: &Record, outcome: &Outcome, is_refused_otherwise: bool) {
        let (time, (who, name)) = (record.entry.time, self.identify(record, outcome));
        if !record.coming.is_empty() {
            self.fetch(record.coming);
        }
        if self.known.len() >= self.room {
            self.forget_some((time / MINUTE) as u32);
        }
        let client = self.known.entry(who).or_default();
        client.requests += 1;
        client.minute.add(time / MINUTE);
        match record.entry.status {
            401 | 403 => client.denied = client.denied.saturating_add(1),
            404 => client.not_found = client.not_found.saturating_add(1),
            429 => client.throttled = client.throttled.saturating_add(1),
            _ => {}
        }
        let route = outcome.route.map_or(0, |route| route as u32 + 1);
        let place = client.routes.iter().position(|on| on.route == route).unwrap_or_else(|| {
            client.routes.push(OnRoute { route, ..OnRoute::default() });
            client.routes.len() - 1
        });
        client.routes[place].second.add(time / SECOND);
        client.routes[place].minute.add(time / MINUTE);

        let is_plain = outcome.verdict == Verdict::Allowed && outcome.shadow_refused_by.is_empty();
        if !is_plain || is_refused_otherwise || client.requests == WORTH_SHOWING {
            let named = || Detail {
                name: name.unwrap_or_default().iter().copied().take(LONGEST_KEPT).collect(),
                ..Detail::default()
            };
            let detail = client.detail.get_or_insert_with(|| named().into());
            detail.add(record, outcome);
            detail.refused_otherwise += u64::from(is_refused_otherwise);
        }
    }

    /// Those who have been away for an hour go, or if that is not enough, whoever is of least interest.
    #[cold]
    fn forget_some(&mut self, minute: u32) {
        self.keep(KEPT_THOUGH_GONE, |client| minute.saturating_sub(client.minute.window) > 60);
        if self.known.len() > MOST / 2 {
            self.keep(MOST / 2, |_| true);
        }
        self.room = KEPT.max(2 * self.known.len());
    }

    fn keep(&mut self, count: usize, may_go: impl Fn(&Client) -> bool) {
        let candidates = self.known.iter().filter(|(_, client)| may_go(client));
        let mut ranked: Vec<_> = candidates.map(|(who, client)| (client.interest(), *who)).collect();
        ranked.sort_unstable();
        ranked.truncate(ranked.len().saturating_sub(count));
        ranked
            .iter()
            .filter_map(|(_, who)| self.known.remove(who))
            .for_each(|client| self.forgotten.add(&client));
        // Otherwise the marks that removals leave would make the table double.
        self.known = std::mem::take(&mut self.known).into_iter().collect();
    }
}
