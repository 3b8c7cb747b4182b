//! The pages, under one lock. A hit holds it for reading, for one lookup in a table.

mod owners;
mod shelves;
mod ticket;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLock;
use tokio::sync::watch;
use tokio::time::Instant;

use self::shelves::Shelves;
pub(super) use self::ticket::{Interest, Ticket};
use super::budget::{Budget, Share};
use super::entry::{Entry, Freshness};
use super::key::Digest;
use super::page::{Address, Flight, Page, Query, Rank};

/// Beyond this many variants of one URL being fetched at once, requests go alone.
const MAX_FLIGHTS: usize = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    pub(super) size: usize,
    pub(super) entry_size: usize,
    pub(super) variants: usize,
}

#[derive(Debug)]
pub(crate) struct Store {
    shelves: RwLock<Shelves>,
    budget: Arc<Budget>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Census {
    pub(super) entries: usize,
    pub(super) bytes: usize,
    pub(super) evicted: u64,
    pub(super) invalidated: u64,
}

/// Why a request turns to the upstream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Errand {
    /// It has no answer, and would rather wait for another's fetch than make its own.
    Miss,
    /// It has waited enough.
    Alone,
    /// It has been answered with a stale response.
    Refresh,
}

#[derive(Debug)]
pub(super) enum Boarding {
    /// An answer has arrived since the lookup.
    Ready(Arc<Entry>),
    Wait(Interest),
    /// With the stored response to revalidate.
    Fetch(Ticket, Option<Arc<Entry>>),
    /// There is no memory even to note the fetch.
    Full,
}

impl Store {
    pub(super) fn new(bounds: Bounds) -> Arc<Self> {
        let budget = Arc::default();
        Arc::new(Self { shelves: RwLock::new(Shelves::new(bounds, Arc::clone(&budget))), budget })
    }

    pub(super) fn find(&self, query: &Query) -> Option<Arc<Entry>> {
        let shelves = self.shelves.read();
        let page = shelves.pages.get(&query.key)?;
        let entry = page.select(query)?;
        if !page.was_used.load(Relaxed) {
            page.was_used.store(true, Relaxed);
        }
        if page.owner != Some(query.client) && !page.was_used_by_others.load(Relaxed) {
            page.was_used_by_others.store(true, Relaxed);
        }
        Some(Arc::clone(entry))
    }

    /// Joins the fetch that is under way for this request, or else registers a new one.
    pub(super) fn board(
        self: &Arc<Self>,
        query: &Query,
        address: Address,
        errand: Errand,
        rank: Rank,
    ) -> Boarding {
        let (now, mut shelves) = (Instant::now(), self.shelves.write());
        let Some((page, fetch)) = shelves.open(query.key, address, query.client) else {
            return Boarding::Full;
        };
        let stored = page.select(query).cloned();
        if let Some(entry) =
            stored.as_ref().filter(|it| it.freshness(now, query.refresh_age) == Freshness::Fresh)
        {
            return Boarding::Ready(Arc::clone(entry));
        }
        let may_share = match errand {
            Errand::Miss => {
                !page.is_unshared(query.has_credentials, now)
                    && stored.as_ref().is_none_or(|entry| entry.about.terms.is_reusable())
            }
            Errand::Alone => false,
            Errand::Refresh => true,
        };
        let variant = page.likely_variant(query.headers);
        let will_do = |flight: &&Flight| {
            flight.variant == variant && (!rank.overtakes || flight.priority >= rank.priority)
        };
        if may_share && let Some(flight) = page.flights.iter().rfind(will_do) {
            return Boarding::Wait(flight.landing.subscribe());
        }
        let landing = watch::Sender::new(None);
        let leads = may_share && page.flights.len() < MAX_FLIGHTS;
        if leads {
            page.flights.push(Flight { fetch, variant, priority: rank.priority, landing: landing.clone() });
        }
        page.fetches += 1;
        let (store, Query { key, client, has_credentials, .. }) = (Arc::clone(self), *query);
        Boarding::Fetch(Ticket { store, key, client, fetch, has_credentials, leads, landing }, stored)
    }

    /// Evicts as much as it takes.
    pub(super) fn reserve(&self, bytes: usize) -> Option<Share> {
        self.shelves.write().reserve(bytes)
    }

    pub(super) fn bounds(&self) -> Bounds {
        self.shelves.read().bounds
    }

    pub(super) fn resize(&self, bounds: Bounds) {
        let mut shelves = self.shelves.write();
        shelves.bounds = bounds;
        while self.budget.used() > bounds.size && shelves.evict_one() {}
    }

    /// Whether nothing is stored or being fetched.
    pub(super) fn is_empty(&self) -> bool {
        self.budget.used() == 0
    }

    /// Drops a resource's responses, and those that are on their way.
    pub(super) fn invalidate(&self, resource: Digest) {
        if self.shelves.read().keys_of(resource).next().is_none() {
            return;
        }
        let mut shelves = self.shelves.write();
        let keys: Vec<_> = shelves.keys_of(resource).collect();
        let removed: Vec<_> = keys.into_iter().filter_map(|key| shelves.remove(key)).collect();
        shelves.invalidated += count_entries(&removed) as u64;
    }

    /// The same, except that what is stored may still be revalidated, or stand in for an error.
    pub(super) fn doubt(&self, resource: Digest) {
        self.shelves.write().doubt(resource);
    }

    /// Returns how many responses were stored.
    pub(super) fn remove_where(&self, is_unwanted: impl Fn(&Address) -> bool) -> usize {
        let keys: Vec<_> = (self.shelves.read().pages.iter())
            .filter(|(_, page)| is_unwanted(&page.address))
            .map(|(key, _)| *key)
            .collect();
        // In batches, so that hits go on meanwhile.
        let remove = |batch: &[Digest]| -> Vec<_> {
            let mut shelves = self.shelves.write();
            batch.iter().filter_map(|key| shelves.remove(*key)).collect()
        };
        keys.chunks(256).map(|batch| count_entries(&remove(batch))).sum()
    }

    pub(super) fn census(&self) -> Census {
        let shelves = self.shelves.read();
        let Shelves { entries, evicted, invalidated, .. } = *shelves;
        Census { entries, bytes: self.budget.used(), evicted, invalidated }
    }
}

fn count_entries(pages: &[Page]) -> usize {
    pages.iter().map(|page| page.variants.len()).sum()
}
