//! A table of reservations that evicts from the owner that holds the most, so one client cannot displace the others.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;

use super::Id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::service) struct Owner {
    /// The address of the program that sent the check.
    pub(in crate::service) caller: IpAddr,
    /// A hash of the client that the check describes.
    pub(in crate::service) client: u64,
}

#[derive(Debug)]
pub(super) struct Table<V> {
    /// Ordered by expiry.
    entries: BTreeMap<Id, (Owner, V)>,
    callers: HashMap<IpAddr, CallerIndex>,
}

/// The reservations of one caller, by client.
#[derive(Debug, Default)]
struct CallerIndex {
    ids: BTreeSet<(u64, Id)>,
    ranks: BTreeMap<u64, Rank>,
    /// The last client is the next to lose a reservation.
    eviction_order: BTreeSet<(Rank, u64)>,
}

/// Orders clients by their number of reservations, then by the lifetime and the age of their latest one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    reservation_count: usize,
    lifetime_ms: u64,
    inserted_ms: Reverse<u64>,
}

impl CallerIndex {
    fn update_rank(&mut self, client: u64, update: impl FnOnce(Rank) -> Rank) {
        let previous = self.ranks.remove(&client).unwrap_or_default();
        self.eviction_order.remove(&(previous, client));
        let rank = update(previous);
        if rank.reservation_count > 0 {
            self.ranks.insert(client, rank);
            self.eviction_order.insert((rank, client));
        }
    }
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), callers: HashMap::new() }
    }
}

impl<V> Table<V> {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn get(&self, id: Id) -> Option<&(Owner, V)> {
        self.entries.get(&id)
    }

    /// Inserting an `id` again, with the same `owner`, only replaces its value.
    pub(super) fn insert(&mut self, id: Id, owner: Owner, value: V, now_ms: u64) {
        if self.entries.insert(id, (owner, value)).is_some() {
            return;
        }
        let caller = self.callers.entry(owner.caller).or_default();
        caller.ids.insert((owner.client, id));
        caller.update_rank(owner.client, |rank| Rank {
            reservation_count: rank.reservation_count + 1,
            lifetime_ms: id.expires_ms.saturating_sub(now_ms),
            inserted_ms: Reverse(now_ms),
        });
    }

    pub(super) fn remove(&mut self, id: Id) -> Option<V> {
        let (owner, value) = self.entries.remove(&id)?;
        let caller = self.callers.get_mut(&owner.caller).expect("every entry is indexed under its caller");
        caller.ids.remove(&(owner.client, id));
        caller
            .update_rank(owner.client, |rank| Rank { reservation_count: rank.reservation_count - 1, ..rank });
        if caller.ids.is_empty() {
            self.callers.remove(&owner.caller);
        }
        Some(value)
    }

    /// Removes one entry that expires at or before `time_ms`.
    pub(super) fn pop_expired(&mut self, time_ms: u64) -> Option<V> {
        let id = *self.entries.keys().next().filter(|id| id.expires_ms <= time_ms)?;
        self.remove(id)
    }

    /// If there are more than `capacity` entries, removes one: the nearest to expiry of the highest-ranked client
    /// of the caller that holds the most.
    pub(super) fn evict_above(&mut self, capacity: usize) -> Option<V> {
        if self.entries.len() <= capacity {
            return None;
        }
        let caller = self.callers.values().max_by_key(|caller| caller.ids.len())?;
        let (_, client) = *caller.eviction_order.last()?;
        let (_, id) = *caller.ids.range((client, Id { expires_ms: 0, node: 0, secret: 0 })..).next()?;
        self.remove(id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Inserts `(caller, client, lifetime_ms)` rows 1 ms apart with a capacity of 3. Returns the evicted row indexes.
    fn insert_rows(rows: &[(u8, u64, u64)]) -> Vec<u64> {
        let (mut table, mut evicted) = (Table::default(), Vec::new());
        for (index, &(caller, client, lifetime_ms)) in (0..).zip(rows) {
            let id = Id { expires_ms: index + lifetime_ms, node: 1, secret: index };
            table.insert(id, Owner { caller: [10, 0, 0, caller].into(), client }, index, index);
            evicted.extend(table.evict_above(3));
        }
        assert_eq!(std::iter::from_fn(|| table.pop_expired(u64::MAX)).count(), 3);
        assert!(table.callers.is_empty());
        evicted
    }

    #[test]
    fn evicts_from_the_client_with_the_most_reservations() {
        assert_eq!(insert_rows(&[(1, 7, 10), (1, 8, 10), (1, 8, 10), (1, 8, 10), (1, 9, 10)]), [1, 2]);
    }

    #[test]
    fn evicts_from_the_caller_with_the_most_reservations() {
        assert_eq!(insert_rows(&[(1, 7, 99), (2, 1, 10), (2, 2, 10), (2, 3, 10), (2, 4, 10)]), [1, 2]);
    }

    #[test]
    fn evicts_the_longest_lifetime_and_then_the_oldest_among_equal_clients() {
        assert_eq!(insert_rows(&[(1, 1, 10), (1, 2, 99), (1, 3, 10), (1, 4, 10), (1, 5, 10)]), [1, 0]);
    }
}
