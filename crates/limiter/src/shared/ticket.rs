//! Changing a charge on a shared store after its request has been answered.

use std::sync::Arc;

use futures_util::future::join;

use super::fallback::Fallback;
use super::name::Name;
use super::{Item, Job, Mode, SharedStore, Step};
use crate::policy::file::OnStoreFailure;
use crate::store::{Charge, Correction};

/// Finds a counter again.
#[derive(Debug)]
pub(crate) struct Ticket {
    store: Arc<SharedStore>,
    name: Name,
    /// Set if the charge was made without the store.
    fallback: Option<Fallback>,
    falls_back: bool,
}

impl Item<'_> {
    /// `None` for one of this node's own counters.
    pub(crate) fn ticket(&self) -> Option<Ticket> {
        let shared = self.shared.as_ref()?;
        Some(Ticket {
            store: shared.store.clone(),
            name: self.step()?.name,
            fallback: self.fallback,
            falls_back: shared.sharing.on_failure == OnStoreFailure::Local,
        })
    }
}

impl Ticket {
    /// A look at the counter afterwards, and among how many nodes its remainder is divided.
    pub(crate) async fn correct(self, correction: Correction) -> Option<(Charge, u64)> {
        let Self { store, name, fallback, falls_back } = self;
        let read_copy = |node_count| {
            let mut look = [correction.look()];
            store.copies.look(&mut look, store.now());
            (look[0], node_count)
        };
        if let Some((fallback, receipt)) = fallback.zip(correction.receipt) {
            store.refund_fallback(name, &correction, &receipt, fallback);
            return Some(read_copy(fallback.node_count));
        }
        let job = |mode, charge| Job { mode, steps: vec![Step { name, charge }] };
        let change = job(correction.receipt.map_or(Mode::Look, Mode::Refund), correction.charge());
        let (changed, look) = join(store.ask(change), store.ask(job(Mode::Look, correction.look()))).await;
        if let Err(error) = changed {
            let node_count = store.membership.nodes();
            match &correction.receipt {
                // `submit` has deferred the store's refund.
                Some(receipt) => store.copies.refund(correction.key, &correction.operation, receipt),
                None => store.record_debt(name, &correction, node_count, error),
            }
            return falls_back.then(|| read_copy(node_count));
        }
        look.ok().map(|look| (look.steps[0].charge, 1))
    }
}
