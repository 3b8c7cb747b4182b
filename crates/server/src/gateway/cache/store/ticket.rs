//! One fetch's right to store its answer. An invalidation revokes it, so an older answer never lands after one.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderMap;
use tokio::sync::watch;
use tokio::time::sleep;

use super::Store;
use crate::gateway::cache::budget::{ClientId, Share};
use crate::gateway::cache::entry::Entry;
use crate::gateway::cache::key::Digest;
use crate::gateway::cache::page::{Landing, Page};

/// How long a fetch goes on with nobody waiting. A client that gave up often asks again at once.
const GRACE: Duration = Duration::from_secs(2);

/// If it is dropped before it lands, those who wait choose another leader.
#[derive(Debug)]
pub(crate) struct Ticket {
    pub(crate) store: Arc<Store>,
    pub(super) key: Digest,
    pub(in crate::gateway::cache) client: ClientId,
    pub(crate) fetch: u64,
    pub(crate) has_credentials: bool,
    /// Whether others may wait for it.
    pub(crate) leads: bool,
    pub(super) landing: watch::Sender<Option<Landing>>,
}

/// Keeps a fetch from being given up.
pub(crate) type Interest = watch::Receiver<Option<Landing>>;

impl Ticket {
    pub(crate) fn interest(&self) -> Interest {
        self.landing.subscribe()
    }

    /// `None` if the cache has no capacity, or this client already has as much being filled as it may.
    pub(in crate::gateway::cache) fn reserve_for_fill(&self, bytes: usize) -> Option<Share> {
        self.store.shelves.write().reserve_for_fill(bytes, self.client)
    }

    /// Completes as soon as nobody wants the answer.
    pub(crate) fn unwanted(&self) -> impl Future<Output = ()> + use<> {
        let landing = self.landing.clone();
        async move { landing.closed().await }
    }

    /// Completes once nobody has wanted the answer for a while.
    pub(crate) fn deserted(&self) -> impl Future<Output = ()> + use<> {
        let landing = self.landing.clone();
        async move {
            loop {
                landing.closed().await;
                sleep(GRACE).await;
                if landing.is_closed() {
                    return;
                }
            }
        }
    }

    pub(crate) fn store(&self, mut entry: Entry, request: &HeaderMap) {
        entry.client = Some(self.client);
        let (entry, max_variants) = (Arc::new(entry), self.store.bounds().variants);
        let (is_reusable, is_public) = (entry.about.terms.is_reusable(), entry.about.terms.is_public);
        let landing = if is_reusable { Landing::Shared(Arc::clone(&entry)) } else { Landing::Unshared };
        self.land(landing, |page| {
            page.set_unshared(self.has_credentials, !is_reusable);
            if !is_public {
                page.set_unshared(true, true);
            }
            page.insert(entry, request, max_variants);
        });
    }

    /// Sends those who wait to the upstream themselves, and later requests too.
    pub(crate) fn release(&self) {
        self.land(Landing::Unshared, |page| page.set_unshared(self.has_credentials, true));
    }

    /// Has those who wait choose another leader.
    pub(crate) fn pass_on(&self) {
        self.land(Landing::Unshared, |_| {});
    }

    /// Later requests go on sharing their attempts, so that an upstream which recovers is not met by a herd.
    pub(crate) fn fail(&self) {
        self.land(Landing::Failed, |_| {});
    }

    /// Drops a stored response that the upstream no longer stands by.
    pub(crate) fn discard(&self, outdated: &Arc<Entry>) {
        self.update(|page| page.variants.retain(|entry| !Arc::ptr_eq(entry, outdated)));
    }

    fn land(&self, landing: Landing, change: impl FnOnce(&mut Page)) {
        self.update(|page| {
            page.flights.retain(|flight| flight.fetch != self.fetch);
            change(page);
        });
        // Whoever waits came before any invalidation, so the answer is right for them even if it was not stored.
        self.landing.send_replace(Some(landing));
    }

    fn update(&self, change: impl FnOnce(&mut Page)) {
        self.store.shelves.write().update(self.key, self.fetch, change);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.update(|page| {
            page.flights.retain(|flight| flight.fetch != self.fetch);
            page.flights.shrink_to_fit();
            page.fetches -= 1;
        });
    }
}
