//! The store's tables, and eviction: first in, first out, with a second chance for a page that has been used.
//! A client that owns a large part of the cache loses its own pages before the others do.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use tokio::time::Instant;

use super::Bounds;
use super::owners::OwnerIndex;
use crate::gateway::cache::budget::{Budget, ClientId, Share};
use crate::gateway::cache::key::Digest;
use crate::gateway::cache::page::{Address, Page};

/// How many pages one eviction passes over for being used, and then for being fetched. It bounds the time under the lock.
const MAX_PASSED: usize = 256;
/// A client that owns more than this fraction of the cache is evicted first.
const LARGE_OWNER_DIVISOR: usize = 8;

#[derive(Debug)]
pub(super) struct Shelves {
    pub(super) pages: HashMap<Digest, Box<Page>>,
    by_resource: BTreeSet<(Digest, Digest)>,
    by_turn: BTreeMap<u64, Digest>,
    owners: OwnerIndex,
    /// Numbers fetches and turns.
    counter: u64,
    budget: Arc<Budget>,
    pub(super) bounds: Bounds,
    pub(super) entries: usize,
    pub(super) evicted: u64,
    pub(super) invalidated: u64,
}

impl Shelves {
    pub(super) fn new(bounds: Bounds, budget: Arc<Budget>) -> Self {
        let (pages, by_resource, by_turn, owners) = Default::default();
        Self {
            pages,
            by_resource,
            by_turn,
            owners,
            counter: 0,
            budget,
            bounds,
            entries: 0,
            evicted: 0,
            invalidated: 0,
        }
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// A key's page, made if need be, and a number for a fetch.
    pub(super) fn open(
        &mut self,
        key: Digest,
        address: Address,
        client: ClientId,
    ) -> Option<(&mut Page, u64)> {
        if !self.pages.contains_key(&key) {
            let (share, number) = (self.reserve(address.page_weight())?, self.next_number());
            self.by_resource.insert((address.resource, key));
            self.by_turn.insert(number, key);
            self.pages.insert(key, Box::new(Page::new(address, number, share)));
        }
        let number = self.next_number();
        let page = self.pages.get_mut(&key)?;
        self.owners.remove(page);
        *page.was_used_by_others.get_mut() |= page.owner.replace(client).is_some_and(|owner| owner != client);
        self.owners.insert(key, page);
        Some((page, number))
    }

    /// Changes the page that a fetch belongs to, unless it has been invalidated since.
    pub(super) fn update(&mut self, key: Digest, fetch: u64, change: impl FnOnce(&mut Page)) {
        let Some(page) = self.pages.get_mut(&key).filter(|page| page.first_fetch <= fetch) else { return };
        self.entries -= page.variants.len();
        self.owners.remove(page);
        change(page);
        self.owners.insert(key, page);
        self.entries += page.variants.len();
        if page.is_blank() {
            self.remove(key);
        }
    }

    pub(super) fn remove(&mut self, key: Digest) -> Option<Page> {
        let page = self.pages.remove(&key)?;
        self.by_resource.remove(&(page.address.resource, key));
        self.by_turn.remove(&page.turn);
        self.owners.remove(&page);
        self.entries -= page.variants.len();
        if self.pages.capacity() > 4 * self.pages.len() + 64 {
            self.pages.shrink_to(2 * self.pages.len());
        }
        Some(*page)
    }

    pub(super) fn keys_of(&self, resource: Digest) -> impl Iterator<Item = Digest> {
        self.by_resource.range((resource, 0)..=(resource, Digest::MAX)).map(|(_, key)| *key)
    }

    pub(super) fn doubt(&mut self, resource: Digest) {
        let number = self.next_number();
        for key in self.keys_of(resource).collect::<Vec<_>>() {
            self.update(key, number, |page| {
                page.variants.iter().for_each(|entry| entry.doubt());
                (page.first_fetch, page.fetches, page.flights) = (number, 0, Vec::new());
            });
        }
    }

    pub(super) fn reserve(&mut self, bytes: usize) -> Option<Share> {
        loop {
            let share = self.budget.take(bytes, self.bounds.size);
            if share.is_some() || bytes > self.bounds.size || !self.evict_one() {
                return share;
            }
        }
    }

    /// Bytes that are being filled cannot be evicted, so one client's are bounded: to half of the cache while it has
    /// free space, and to a quarter if other responses must be evicted for them. One response is always allowed.
    pub(super) fn reserve_for_fill(&mut self, bytes: usize, client: ClientId) -> Option<Share> {
        let Bounds { size, entry_size, .. } = self.bounds;
        let max_bytes = entry_size.max(if self.budget.used() + bytes <= size { size / 2 } else { size / 4 });
        if self.budget.get_filling_bytes(client) + bytes > max_bytes {
            return None;
        }
        let mut share = self.reserve(bytes)?;
        share.start_filling(client);
        Some(share)
    }

    pub(super) fn evict_one(&mut self) -> bool {
        let (now, min_owned_bytes) = (Instant::now(), self.bounds.size / LARGE_OWNER_DIVISOR);
        let find_oldest = |shelves: &Self| shelves.by_turn.first_key_value().map(|(_, key)| *key);
        // Expired pages go first, or those of clients that have left would confine an active client indefinitely.
        let find_preferred = |shelves: &Self| {
            let is_expired = |page: &Page| page.fetches == 0 && !page.has_fresh_variant(now);
            let expired = find_oldest(shelves).filter(|key| is_expired(&shelves.pages[key]));
            expired.or_else(|| shelves.owners.find_largest_owners_oldest(min_owned_bytes))
        };
        self.evict_next(find_preferred) || self.evict_next(find_oldest)
    }

    /// Evicts the first page from `find_candidate` that is not spared. One that is spared moves to the back.
    fn evict_next(&mut self, find_candidate: impl Fn(&Self) -> Option<Digest>) -> bool {
        for passed in 0..2 * MAX_PASSED.min(self.pages.len()) {
            let turn = self.next_number();
            let Some(key) = find_candidate(self) else { break };
            let Some(page) = self.pages.get_mut(&key) else { break };
            let is_spared = std::mem::take(page.was_used.get_mut()) && passed < MAX_PASSED;
            if page.fetches == 0 && !is_spared {
                self.evicted += page.variants.len() as u64;
                return self.remove(key).is_some();
            }
            self.owners.remove(page);
            self.by_turn.remove(&std::mem::replace(&mut page.turn, turn));
            page.owner.take_if(|_| std::mem::take(page.was_used_by_others.get_mut()));
            self.by_turn.insert(turn, key);
            self.owners.insert(key, page);
        }
        false
    }
}
