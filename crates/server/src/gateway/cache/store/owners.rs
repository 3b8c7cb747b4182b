//! The pages that each client has brought into the cache, so that the client with the most is evicted first.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::gateway::cache::budget::ClientId;
use crate::gateway::cache::key::Digest;
use crate::gateway::cache::page::Page;

/// Remove a page before changing its owner, its turn or its variants, and insert it again afterwards.
#[derive(Debug, Default)]
pub(super) struct OwnerIndex {
    bytes_by_owner: HashMap<ClientId, usize>,
    owners_by_bytes: BTreeSet<(usize, ClientId)>,
    keys_by_owner_and_turn: BTreeMap<(ClientId, u64), Digest>,
}

impl OwnerIndex {
    pub(super) fn insert(&mut self, key: Digest, page: &Page) {
        let Some(owner) = page.owner else { return };
        self.keys_by_owner_and_turn.insert((owner, page.turn), key);
        self.update_total(owner, |total| total + page.get_total_bytes());
    }

    pub(super) fn remove(&mut self, page: &Page) {
        let Some(owner) = page.owner else { return };
        self.keys_by_owner_and_turn.remove(&(owner, page.turn));
        self.update_total(owner, |total| total - page.get_total_bytes());
    }

    /// The page that is next for eviction among those of the largest owner, if that has more than `min_bytes`.
    pub(super) fn find_largest_owners_oldest(&self, min_bytes: usize) -> Option<Digest> {
        let &(_, owner) = self.owners_by_bytes.last().filter(|(total, _)| *total > min_bytes)?;
        self.keys_by_owner_and_turn.range((owner, 0)..).next().map(|(_, key)| *key)
    }

    fn update_total(&mut self, owner: ClientId, update: impl FnOnce(usize) -> usize) {
        let previous = self.bytes_by_owner.remove(&owner).unwrap_or(0);
        self.owners_by_bytes.remove(&(previous, owner));
        let total = update(previous);
        if total > 0 {
            self.bytes_by_owner.insert(owner, total);
            self.owners_by_bytes.insert((total, owner));
        }
    }
}
