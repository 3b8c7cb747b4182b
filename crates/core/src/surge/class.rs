//! The waiting requests of one priority, whose clients get equal amounts of the upstream's time.
//!
//! This is start-time fair queueing. A client's *tag* is the upstream time that it has had, and the lowest goes next.
//! A turn is charged at an estimate, which is corrected when the request ends.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::Micros;

/// How many requests' worth a client may fall behind and still catch up, beyond those now running, so that one with
/// few connections loses nothing in the moments when none of them is waiting.
const CREDIT: u64 = 8;
/// A client that has sent its next request promptly after so many answers in a row is expected to again.
const HABIT: u32 = 4;
/// Idle clients are remembered, with their debts, until there are this many more than there are busy ones.
const SPARE_CLIENTS: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
struct Client {
    tag: Micros,
    /// Orders equal tags: the number of the request with which it began to wait.
    since: u64,
    waiting: usize,
    running: usize,
    usual_cost: Micros,
    /// It has had no turn since it began to wait, and owed nothing then.
    is_fresh: bool,
    /// Until when its next request would be prompt, and how many in a row have been.
    due_back: Micros,
    prompt_returns: u32,
}

#[derive(Debug)]
pub(super) struct Class<T> {
    /// By client and number, so that each client's are in order of arrival.
    requests: BTreeMap<(u64, u64), T>,
    clients: HashMap<u64, Client>,
    by_tag: BTreeSet<(Micros, u64, u64)>,
    by_waiting: BTreeSet<(usize, u64)>,
    fresh: usize,
    running: u64,
    /// The highest tag that has had a turn, and the one that the last newcomer got.
    floor: Micros,
    last_newcomer: Micros,
    sweep_at: usize,
}

impl<T> Default for Class<T> {
    fn default() -> Self {
        Self {
            requests: BTreeMap::new(),
            clients: HashMap::new(),
            by_tag: BTreeSet::new(),
            by_waiting: BTreeSet::new(),
            fresh: 0,
            running: 0,
            floor: 0,
            last_newcomer: 0,
            sweep_at: SPARE_CLIENTS,
        }
    }
}

impl<T> Class<T> {
    pub(super) fn len(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn waiting_clients(&self) -> usize {
        self.by_tag.len()
    }

    pub(super) fn contains(&self, client: u64, number: u64) -> bool {
        self.requests.contains_key(&(client, number))
    }

    pub(super) fn waiting_of(&self, client: u64) -> usize {
        self.clients.get(&client).map_or(0, |client| client.waiting)
    }

    /// About how many of these would go before one more of `client`'s.
    pub(super) fn ahead_of(&self, client: u64) -> usize {
        self.len().min(self.waiting_of(client) * self.waiting_clients() + self.fresh)
    }

    /// The client with the most waiting: how many, its name, and the number of its last.
    pub(super) fn heaviest(&self) -> Option<(usize, u64, u64)> {
        let &(waiting, client) = self.by_waiting.last()?;
        let (&(_, number), _) = self.requests.range(..=(client, u64::MAX)).next_back()?;
        Some((waiting, client, number))
    }

    pub(super) fn push(&mut self, now: Micros, name: u64, number: u64, request: T, mean_cost: Micros) {
        if self.clients.len() >= self.sweep_at {
            self.forget_idle();
        }
        self.requests.insert((name, number), request);
        let known = self.clients.get(&name).copied();
        let mut client = known.unwrap_or(Client { usual_cost: mean_cost, ..Client::default() });
        let is_prompt = now < client.due_back;
        client.prompt_returns = if is_prompt { HABIT.min(client.prompt_returns + 1) } else { 0 };
        if client.waiting == 0 {
            (client.since, client.is_fresh) = (number, client.tag <= self.floor);
            if client.running > 0 || is_prompt {
                client.tag = client.tag.max(self.floor.saturating_sub((CREDIT + self.running) * mean_cost));
            } else if client.is_fresh {
                // If newcomers all started level, a stream of them would keep everyone else waiting for ever.
                let next = self.last_newcomer + mean_cost.div_ceil(self.waiting_clients() as u64 + 1);
                self.last_newcomer = next.clamp(self.floor, self.floor + mean_cost);
                client.tag = self.last_newcomer;
            }
        }
        self.update(name, |old| *old = Client { waiting: client.waiting + 1, ..client });
    }

    pub(super) fn remove(&mut self, name: u64, number: u64) -> Option<T> {
        let request = self.requests.remove(&(name, number))?;
        self.update(name, |client| client.waiting -= 1);
        Some(request)
    }

    /// The next request, its client, and what that was charged.
    pub(super) fn pop(&mut self) -> Option<(T, u64, Micros)> {
        let &(tag, _, name) = self.by_tag.first()?;
        let (&key, _) = self.requests.range((name, 0)..).next()?;
        (self.floor, self.running) = (self.floor.max(tag), self.running + 1);
        let charged = self.update(name, |client| {
            (client.waiting, client.running, client.is_fresh) =
                (client.waiting - 1, client.running + 1, false);
            client.tag += client.usual_cost;
            client.usual_cost
        });
        Some((self.requests.remove(&key)?, name, charged))
    }

    pub(super) fn settle(&mut self, name: u64, charged: Micros, cost: Micros, due_back: Micros) {
        self.running -= 1;
        self.update(name, |client| {
            (client.running, client.due_back) = (client.running - 1, due_back);
            client.tag = (client.tag + cost).saturating_sub(charged);
            client.usual_cost = (3 * client.usual_cost + cost).div_ceil(4);
        });
    }

    /// Whether a client with nothing waiting is about to ask again, and would go next even after `turns` more.
    pub(super) fn expects(&self, name: u64, turns: u64) -> bool {
        self.clients.get(&name).zip(self.by_tag.first()).is_some_and(|(client, &(next, ..))| {
            client.waiting == 0
                && client.prompt_returns >= HABIT
                && client.tag + turns * client.usual_cost < next
        })
    }

    pub(super) fn forget_idle(&mut self) {
        self.clients.retain(|_, client| client.waiting + client.running > 0);
        self.sweep_at = 2 * self.clients.len() + SPARE_CLIENTS;
    }

    /// Changes a client, and keeps the indexes in step.
    fn update<R>(&mut self, name: u64, change: impl FnOnce(&mut Client) -> R) -> R {
        let client = self.clients.entry(name).or_default();
        if client.waiting > 0 {
            self.by_tag.remove(&(client.tag, client.since, name));
            self.by_waiting.remove(&(client.waiting, name));
            self.fresh -= usize::from(client.is_fresh);
        }
        let result = change(client);
        if client.waiting > 0 {
            self.by_tag.insert((client.tag, client.since, name));
            self.by_waiting.insert((client.waiting, name));
            self.fresh += usize::from(client.is_fresh);
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_that_have_come_and_gone_take_bounded_memory() {
        let mut class = Class::default();
        for client in 0..5 * SPARE_CLIENTS as u64 {
            class.push(0, client, client, (), 10);
            let ((), name, charged) = class.pop().unwrap();
            class.settle(name, charged, 1_000_000, 0);
            assert!(class.clients.len() <= SPARE_CLIENTS);
        }
    }
}
