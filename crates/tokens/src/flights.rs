//! One call for everybody who wants the same answer.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::watch;

type Table<K, V> = Arc<Mutex<HashMap<K, watch::Receiver<Option<V>>>>>;

/// Calls run as tasks of their own, so a client that hangs up cancels nothing.
pub(crate) struct Flights<K, V>(Table<K, V>);

pub(crate) struct Flight<V> {
    result: watch::Receiver<Option<V>>,
    /// Somebody else began it.
    pub(crate) is_joined: bool,
}

impl<K: Copy + Eq + Hash + Send + 'static, V: Clone + Send + Sync + 'static> Flights<K, V> {
    pub(crate) fn new() -> Self {
        Self(Table::default())
    }

    /// Joins the call for `key`. If there is none, `begin` is told how many others are under way, and may decline.
    pub(crate) fn join<F: Future<Output = V> + Send + 'static>(
        &self,
        key: K,
        begin: impl FnOnce(usize) -> Option<F>,
    ) -> Option<Flight<V>> {
        let mut table = self.0.lock();
        if let Some(result) = table.get(&key) {
            return Some(Flight { result: result.clone(), is_joined: true });
        }
        let runtime = Handle::try_current().ok()?;
        let call = begin(table.len())?;
        let (sender, result) = watch::channel(None);
        table.insert(key, result.clone());
        drop(table);
        let listing = Listing(Arc::clone(&self.0), key);
        runtime.spawn(async move {
            let value = call.await;
            drop(listing);
            sender.send_replace(Some(value));
        });
        Some(Flight { result, is_joined: false })
    }
}

impl<V: Clone> Flight<V> {
    /// `None` if the call's runtime shut down.
    pub(crate) async fn result(mut self) -> Option<V> {
        self.result.wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// Takes a call off the table, however its task ends.
struct Listing<K: Eq + Hash, V>(Table<K, V>, K);

impl<K: Eq + Hash, V> Drop for Listing<K, V> {
    fn drop(&mut self) {
        self.0.lock().remove(&self.1);
    }
}
