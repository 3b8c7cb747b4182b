//! Chooses what to evict when a resource runs out. It has no clock, I/O or shared state.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::net::IpAddr;

use super::SlotClaim;

/// A client dominates a pool if it holds more than this fraction of the slots.
const DOMINANT_CLIENT_DIVISOR: usize = 4;

/// What holdings are summed by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum ClientKey {
    Address(IpAddr),
    /// For a pool's slots, which its queue shares by account where there is one.
    Claimant(u64),
}

/// Identifies a connection or a request in one worker's registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HolderId {
    pub(super) worker: usize,
    pub(super) kind: HolderKind,
    pub(super) index: usize,
    /// Distinguishes the successive users of `index`. It is higher for a newer holder.
    pub(super) serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HolderKind {
    Connection,
    Request,
    IdleUpstreamConnection,
}

/// How much its eviction costs a holder. The greatest value is evicted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HolderState {
    /// Evicting it also ends other requests.
    Shared,
    /// It is waiting for this node or for an upstream.
    Active,
    /// It has only just connected, and its first request is probably in transit.
    New,
    /// It has held a pool's slot for a long time, and is waiting for the upstream.
    LongLived,
    /// The same, but it is waiting for its client, which keeps the minimum transfer rate.
    ClientBound,
    /// Its client has recently stopped sending or reading.
    Paused,
    /// Its client is below the minimum transfer rate, by so many milliseconds.
    Stalled(u64),
    /// It has had no request in progress for so many milliseconds.
    Idle(u64),
}

/// An amount of one resource that one connection or request holds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    pub(super) id: HolderId,
    /// `None` if it is unknown, as for a trusted proxy's idle connection. Such a holder counts as a client of its own.
    pub(super) client: Option<ClientKey>,
    /// For the log.
    pub(super) address: Option<IpAddr>,
    pub(super) amount: usize,
    pub(super) state: HolderState,
}

/// A holding to evict, and its client's total before that.
#[derive(Clone, Copy, Debug)]
pub(super) struct Victim {
    pub(super) holding: Holding,
    pub(super) client_total: usize,
}

fn sum_by_client<'a>(holdings: impl IntoIterator<Item = &'a Holding>) -> HashMap<ClientKey, usize> {
    let mut totals = HashMap::new();
    for holding in holdings {
        if let Some(client) = holding.client {
            *totals.entry(client).or_default() += holding.amount;
        }
    }
    totals
}

/// Yields holdings one at a time, each from the client that then holds the most.
#[derive(Debug)]
struct ClientRanking {
    /// Each client's holdings, with the next to evict last.
    groups: Vec<Vec<Holding>>,
    /// Each client's total and its index in `groups`.
    largest: BinaryHeap<(usize, usize)>,
}

impl ClientRanking {
    fn new(mut holdings: Vec<Holding>) -> Self {
        holdings.sort_unstable_by_key(|holding| {
            (
                holding.client,
                holding.state != HolderState::Shared,
                holding.amount,
                holding.state,
                holding.id.serial,
            )
        });
        let groups = holdings.chunk_by(|left, right| left.client.is_some() && left.client == right.client);
        let groups: Vec<_> = groups.map(<[Holding]>::to_vec).collect();
        let totals = groups.iter().map(|group| group.iter().map(|holding| holding.amount).sum());
        Self { largest: totals.zip(0..).collect(), groups }
    }

    fn peek(&self) -> Option<Victim> {
        let &(client_total, index) = self.largest.peek()?;
        Some(Victim { holding: *self.groups[index].last()?, client_total })
    }
}

impl Iterator for ClientRanking {
    type Item = Victim;

    fn next(&mut self) -> Option<Victim> {
        let (client_total, index) = self.largest.pop()?;
        let holding = self.groups[index].pop()?;
        if !self.groups[index].is_empty() {
            self.largest.push((client_total - holding.amount, index));
        }
        Some(Victim { holding, client_total })
    }
}

/// The holdings to evict so that the rest amount to at most `target_bytes`.
pub(super) fn select_buffers(holdings: Vec<Holding>, target_bytes: usize) -> Vec<Victim> {
    let mut total: usize = holdings.iter().map(|holding| holding.amount).sum();
    let is_required = |victim: &Victim| {
        let was_over_target = total > target_bytes;
        total -= victim.holding.amount;
        was_over_target
    };
    ClientRanking::new(holdings).take_while(is_required).collect()
}

/// Chooses connections to close, one for each connection that a client asks to open.
#[derive(Debug)]
pub(super) struct ConnectionSelector {
    totals: HashMap<ClientKey, usize>,
    /// The idle and stalled holdings, with the next to evict last.
    inactive: Vec<Victim>,
    active: ClientRanking,
    /// What one request needs. A client is never reduced below this, and clients within it of each other are equal.
    request_amount: usize,
}

impl ConnectionSelector {
    pub(super) fn new(holdings: Vec<Holding>, request_amount: usize) -> Self {
        let totals = sum_by_client(&holdings);
        let (inactive, active): (Vec<_>, Vec<_>) = holdings
            .into_iter()
            .partition(|holding| matches!(holding.state, HolderState::Idle(_) | HolderState::Stalled(_)));
        let to_victim = |holding: Holding| {
            let client_total = match (holding.id.kind, holding.client) {
                // It serves nobody, so it goes before any client's connection.
                (HolderKind::IdleUpstreamConnection, _) => usize::MAX,
                (_, client) => client.map_or(holding.amount, |client| totals[&client]),
            };
            Victim { holding, client_total }
        };
        let mut inactive: Vec<_> = inactive.into_iter().map(to_victim).collect();
        inactive.sort_unstable_by_key(|victim| {
            (victim.client_total, victim.holding.state, Reverse(victim.holding.id.serial))
        });
        Self { totals, inactive, active: ClientRanking::new(active), request_amount }
    }

    /// `None` if `requester` should be refused, because it holds as much as any client that could be evicted.
    pub(super) fn select_for(&mut self, requester: Option<IpAddr>) -> Option<Victim> {
        let requester = requester.map(ClientKey::Address);
        let requester_total = requester.and_then(|client| self.totals.get(&client)).copied().unwrap_or(0);
        let largest_active = self.active.peek().filter(|victim| {
            victim.client_total - victim.holding.amount >= requester_total + self.request_amount
        });
        // The inactive holdings compete as one client. So thousands of idle connections go before one client's
        // ten requests, but a client with thousands of requests cannot displace ten idle connections.
        let inactive_total = self.inactive.last().map(|victim| victim.client_total.max(self.inactive.len()));
        let rival_total = largest_active.map_or(requester_total, |victim| victim.client_total);
        let victim = if inactive_total.is_some_and(|total| total >= rival_total) {
            self.inactive.pop()
        } else {
            largest_active.and_then(|_| self.active.next())
        }?;
        if let Some(total) = victim.holding.client.and_then(|client| self.totals.get_mut(&client)) {
            *total -= victim.holding.amount;
        }
        requester.into_iter().for_each(|client| *self.totals.entry(client).or_default() += 1);
        Some(victim)
    }
}

/// A request that waits for a pool's slot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiter {
    pub(super) claim: SlotClaim,
    /// Whether the pool is at a configured limit. Below that, an adaptive limit may yet rise, and does not count
    /// requests whose response has begun.
    pub(super) is_at_ceiling: bool,
    /// Whether it has been shed, or soon will be.
    pub(super) is_urgent: bool,
}

/// The slots of one pool to free for `waiters`, at most one each. Each slot comes with its request's priority.
///
/// A stalled request always yields its slot. Any other yields only to a waiter of at least its priority, only if
/// requests that are not merely active fill most of the pool, and never its client's only slot.
pub(super) fn select_slots(slots: &[(Holding, u32)], waiters: &[Waiter]) -> Vec<Victim> {
    let holdings = || slots.iter().map(|(holding, _)| holding);
    let stalled = holdings().filter(|holding| matches!(holding.state, HolderState::Stalled(_)));
    let mut victims: Vec<_> = ClientRanking::new(stalled.copied().collect()).take(waiters.len()).collect();
    if 2 * holdings().filter(|holding| holding.state != HolderState::Active).count() <= slots.len() {
        return victims;
    }

    let mut totals = sum_by_client(holdings());
    let mut waiters: Vec<_> = waiters.iter().filter(|waiter| waiter.is_at_ceiling).collect();
    waiters.sort_unstable_by_key(|waiter| {
        (
            Reverse(waiter.claim.claimant.priority),
            totals.get(&waiter.claim.get_key()).copied(),
            !waiter.is_urgent,
        )
    });
    let unserved = &waiters[victims.len().min(waiters.len())..];
    // Each priority has its own candidates, so one call serves only the highest.
    let Some(max_priority) = unserved.first().map(|waiter| waiter.claim.claimant.priority) else {
        return victims;
    };
    let candidates = slots.iter().filter(|(holding, priority)| {
        matches!(holding.state, HolderState::LongLived | HolderState::ClientBound | HolderState::Paused)
            && *priority <= max_priority
    });
    let mut ranking = ClientRanking::new(candidates.map(|(holding, _)| *holding).collect());
    for waiter in unserved.iter().take_while(|waiter| waiter.claim.claimant.priority == max_priority) {
        let waiter_total = totals.entry(waiter.claim.get_key()).or_default();
        let yields = |Victim { holding, client_total }: Victim| match holding.state {
            HolderState::Paused => client_total > 1,
            _ if !waiter.is_urgent || client_total <= *waiter_total + 1 => false,
            HolderState::ClientBound => true,
            _ => client_total > slots.len() / DOMINANT_CLIENT_DIVISOR,
        };
        if ranking.peek().is_some_and(yields) {
            *waiter_total += 1;
            victims.extend(ranking.next());
        }
    }
    victims
}

#[cfg(test)]
mod tests;
