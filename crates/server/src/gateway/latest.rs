//! A worker's own copy of the policy in force.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::watch;

use super::{Gateway, Snapshot};

/// What a worker has made of the newest snapshot. It is in an `Rc`, so that workers contend for no `Arc`'s count.
#[derive(Debug)]
pub(crate) struct Latest<T> {
    updates: RefCell<watch::Receiver<Arc<Snapshot>>>,
    made: RefCell<Rc<T>>,
}

impl<T> Latest<T> {
    pub(crate) fn new(gateway: &Gateway, make: impl FnOnce(Arc<Snapshot>) -> T) -> Self {
        let mut updates = gateway.subscribe();
        let snapshot = Arc::clone(&updates.borrow_and_update());
        Self { updates: updates.into(), made: Rc::new(make(snapshot)).into() }
    }

    /// Looking for a reload is one plain load of a word that is almost never written.
    #[inline]
    pub(crate) fn get(&self, renew: impl FnOnce(Arc<Snapshot>, &T) -> T) -> Rc<T> {
        let (mut updates, mut made) = (self.updates.borrow_mut(), self.made.borrow_mut());
        if updates.has_changed().unwrap_or(false) {
            let snapshot = Arc::clone(&updates.borrow_and_update());
            *made = Rc::new(renew(snapshot, &made));
        }
        Rc::clone(&made)
    }

    pub(crate) fn subscribe(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.updates.borrow().clone()
    }
}
