//! A request's way into a pool: the queue, and then the choice of an address whose breaker lets it through.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::request::Parts;
use tidegate::surge::{Attempt, Breaker, Concurrency, Entry, Permit, Unavailable};

use super::affinity::ranking;
use super::peer::Peer;
use super::{Failure, LocalPool, Sender};
use crate::gateway::upload::Upload;
use crate::runtime::{PoolId, SlotClaim, SlotWaiter};

/// A worker's peers, in the order of the pool's addresses.
pub(super) type Peers = Rc<[Rc<Peer>]>;

/// An address, and its breaker's leave if it has one.
pub(super) type Choice<'a> = (&'a Rc<Peer>, Option<Attempt<'a>>);

impl LocalPool {
    pub(super) async fn enter(
        &self,
        head: &Parts,
        upload: &Upload,
        sender: Sender<'_>,
    ) -> Result<Permit, Failure> {
        match self.pool.gate.enter(sender.claimant) {
            Entry::Admitted(permit) => Ok(permit),
            Entry::Refused(unavailable) => {
                SlotWaiter::record_shed(self.build_slot_claim(sender), self.is_at_ceiling());
                Err(Failure::Unavailable(unavailable))
            }
            Entry::Queued(place) => {
                // The slots may all be held by requests that hang, and there is nothing to wait for.
                let open_for =
                    |peer: &Rc<Peer>| peer.endpoint.breaker.as_ref()?.open_for(sender.claimant.client, head);
                if let Some(wait) = self.peers().iter().map(open_for).min().flatten() {
                    return Err(self.count_refusal(wait));
                }
                let _waiter =
                    SlotWaiter::new(self.build_slot_claim(sender), self.is_at_ceiling(), place.max_wait());
                let turn = Box::pin(upload.while_wanted(sender.client, head.version, place.turn())).await;
                turn.map_err(Failure::Client)?.map_err(Failure::Unavailable)
            }
        }
    }

    pub(super) fn build_slot_claim(&self, sender: Sender) -> SlotClaim {
        // A pool keeps its counters and its queue together across reloads.
        SlotClaim { pool: PoolId(Arc::as_ptr(&self.pool.stats).addr()), claimant: sender.claimant }
    }

    /// Whether the pool's configured limit is what keeps requests waiting, as opposed to an adaptive limit below it.
    fn is_at_ceiling(&self) -> bool {
        match self.settings().protection.concurrency {
            Concurrency::Adaptive(bounds) => self.pool.gate.occupancy().in_flight >= bounds.max,
            _ => true,
        }
    }

    /// Whether any request is waiting for a slot.
    pub(crate) fn has_backlog(&self) -> bool {
        self.pool.gate.occupancy().queued > 0
    }

    pub(super) fn peers(&self) -> Peers {
        let (mut endpoints, mut peers) = (self.endpoints.borrow_mut(), self.peers.borrow_mut());
        if endpoints.has_changed().unwrap_or(false) {
            let known = |endpoint| peers.iter().find(|peer| Arc::ptr_eq(&peer.endpoint, endpoint)).cloned();
            let current = endpoints.borrow_and_update().clone();
            *peers = current
                .iter()
                .map(|endpoint| known(endpoint).unwrap_or_else(|| Peer::new(endpoint)))
                .collect();
        }
        Rc::clone(&peers)
    }

    /// The client's own address if it has a hash, or else the next in turn. If every breaker declines, the address
    /// that has been failing for the shortest time and does not reject the request. The error is the shortest
    /// retry delay of any breaker that was asked.
    pub(super) fn choose<'a>(
        &self,
        peers: &'a Peers,
        sender: Sender,
        head: &Parts,
        tried: &[&Rc<Peer>],
    ) -> Result<Choice<'a>, Option<Duration>> {
        let client = sender.claimant.client;
        let mut declined = Vec::new();
        let admit = |index: usize| {
            let peer =
                Some(&peers[index]).filter(|peer| !tried.iter().any(|tried| Rc::ptr_eq(tried, peer)))?;
            let admit_preferred = |breaker: &'a Breaker| {
                breaker.admit_preferred(client, head).map_err(|_| declined.push((index, breaker)))
            };
            Some((index, peer.endpoint.breaker.as_ref().map(admit_preferred).transpose().ok()?))
        };
        let preferred = if let Some(client) = sender.client_hash {
            let servers = &self.settings().servers;
            let named =
                peers.iter().map(|peer| (&*servers[peer.endpoint.server].url.origin, peer.endpoint.address));
            ranking(client, named).find_map(admit)
        } else {
            let first = self.next.get().min(peers.len());
            (first..peers.len()).chain(0..first).find_map(admit)
        };
        let mut min_delay = None;
        let choice = preferred.or_else(|| {
            // In whole seconds, so that addresses which began to fail together keep their order.
            declined.sort_by_cached_key(|(_, breaker)| breaker.failure_duration().as_secs());
            declined.into_iter().find_map(|(index, breaker)| {
                let attempt = (breaker.admit(client, head))
                    .map_err(|delay| min_delay = Some(delay.min(min_delay.unwrap_or(delay))));
                Some((index, Some(attempt.ok()?)))
            })
        });
        let (index, attempt) = choice.ok_or(min_delay)?;
        self.next.set(index + 1);
        Ok((&peers[index], attempt))
    }

    pub(super) fn count_refusal(&self, wait: Duration) -> Failure {
        self.pool.stats.note_breaker_refusal(self.worker);
        Failure::Unavailable(Unavailable::BreakerOpen(wait))
    }
}
