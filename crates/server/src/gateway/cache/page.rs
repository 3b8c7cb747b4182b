//! All that the cache knows under one key: the variants, the fetches under way, and who should not wait for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::watch;
use tokio::time::Instant;

use super::budget::{ClientId, Share};
use super::entry::{Entry, Freshness};
use super::key::{Digest, has_unknown_header, variant};

/// After an answer that could not be shared, requests go to the upstream side by side for this long.
const UNSHARED_FOR: Duration = Duration::from_secs(60);

/// Where a page came from, for invalidations and purges.
#[derive(Debug)]
pub(super) struct Address {
    pub(super) route: u64,
    pub(super) host: String,
    pub(super) target: String,
    pub(super) resource: Digest,
}

/// What a lookup needs to know of a request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Query<'a> {
    pub(super) key: Digest,
    pub(super) headers: &'a HeaderMap,
    pub(super) client: ClientId,
    pub(super) has_credentials: bool,
    pub(super) refresh_age: Option<Duration>,
}

/// A request's standing in its pool's queue.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Rank {
    pub(super) priority: u32,
    /// Whether it might wait longer behind a lower plan's fetch than for one of its own.
    pub(super) overtakes: bool,
}

/// What those who wait for a fetch are told.
#[derive(Clone, Debug)]
pub(crate) enum Landing {
    Shared(Arc<Entry>),
    Unshared,
    Failed,
}

/// A fetch that others may wait for.
#[derive(Debug)]
pub(super) struct Flight {
    pub(super) fetch: u64,
    pub(super) variant: Digest,
    pub(super) priority: u32,
    pub(super) landing: watch::Sender<Option<Landing>>,
}

#[derive(Debug)]
pub(crate) struct Page {
    pub(super) address: Address,
    /// The newest is first.
    pub(super) variants: Vec<Arc<Entry>>,
    pub(super) flights: Vec<Flight>,
    /// Fetches with a lower number began before an invalidation, and have no part in this page.
    pub(super) first_fetch: u64,
    pub(super) fetches: usize,
    /// Its place in the line for eviction.
    pub(super) turn: u64,
    pub(super) was_used: AtomicBool,
    /// The client that last caused a fetch, until eviction finds that another client uses the page.
    pub(super) owner: Option<ClientId>,
    pub(super) was_used_by_others: AtomicBool,
    /// The fetch number of the newest variant that no unknown header selects. It is evicted last, so that a client
    /// cannot evict the other clients' response by varying a header.
    common_fetch: Option<u64>,
    /// For callers without credentials, and with.
    unshared_until: [Option<Instant>; 2],
    _share: Share,
}

impl Address {
    /// With the page's places in the store's tables, at their emptiest.
    pub(super) fn page_weight(&self) -> usize {
        size_of::<Page>() + 512 + self.host.len() + self.target.len()
    }
}

impl Page {
    pub(super) fn new(address: Address, number: u64, share: Share) -> Self {
        Self {
            address,
            variants: Vec::new(),
            flights: Vec::new(),
            first_fetch: number,
            fetches: 0,
            turn: number,
            was_used: AtomicBool::new(false),
            owner: None,
            was_used_by_others: AtomicBool::new(false),
            common_fetch: None,
            unshared_until: [None; 2],
            _share: share,
        }
    }

    pub(super) fn select(&self, query: &Query) -> Option<&Arc<Entry>> {
        // Variants nearly always vary on the same headers, which are then read once.
        self.variants.chunk_by(|a, b| a.about.terms.vary == b.about.terms.vary).find_map(|alike| {
            let wanted = variant(&alike[0].about.terms.vary, query.headers);
            alike
                .iter()
                .find(|entry| entry.about.variant == wanted && entry.is_open_to(query.has_credentials))
        })
    }

    /// The variant that a request would get, as far as the last response tells.
    pub(super) fn likely_variant(&self, request: &HeaderMap) -> Digest {
        self.variants.first().map_or(0, |newest| variant(&newest.about.terms.vary, request))
    }

    /// Puts `entry` in place of those that its request selects, unless a later fetch has been quicker.
    pub(super) fn insert(&mut self, entry: Arc<Entry>, request: &HeaderMap, max_variants: usize) {
        if !self.variants.iter().any(|other| other.fetch > entry.fetch && other.is_selected_by(request)) {
            self.variants.retain(|other| !other.is_selected_by(request));
            if !(entry.about.terms.vary.includes_unknown_headers && has_unknown_header(request)) {
                self.common_fetch = Some(entry.fetch);
            }
            self.variants.insert(0, entry);
            while self.variants.len() > max_variants {
                self.variants.remove(self.select_variant_to_evict().unwrap_or(max_variants));
            }
        }
    }

    /// The index of the oldest variant of the client that has brought in the most.
    fn select_variant_to_evict(&self) -> Option<usize> {
        let mut counts_by_client: HashMap<_, usize> = HashMap::new();
        self.variants.iter().for_each(|entry| *counts_by_client.entry(entry.client).or_default() += 1);
        let candidates =
            self.variants.iter().enumerate().filter(|(_, entry)| Some(entry.fetch) != self.common_fetch);
        candidates
            .max_by_key(|(index, entry)| (counts_by_client[&entry.client], *index))
            .map(|(index, _)| index)
    }

    pub(super) fn is_unshared(&self, has_credentials: bool, now: Instant) -> bool {
        self.unshared_until[usize::from(has_credentials)].is_some_and(|until| now < until)
    }

    pub(super) fn set_unshared(&mut self, has_credentials: bool, is_unshared: bool) {
        self.unshared_until[usize::from(has_credentials)] =
            is_unshared.then(|| Instant::now() + UNSHARED_FOR);
    }

    pub(super) fn get_total_bytes(&self) -> usize {
        let variants = self.variants.iter().map(|entry| entry.about.weight() + entry.body.len());
        self.address.page_weight() + variants.sum::<usize>()
    }

    pub(super) fn has_fresh_variant(&self, now: Instant) -> bool {
        self.variants.iter().any(|entry| entry.freshness(now, None) == Freshness::Fresh)
    }

    pub(super) fn is_blank(&self) -> bool {
        self.fetches == 0 && self.variants.is_empty() && self.unshared_until == [None; 2]
    }
}
