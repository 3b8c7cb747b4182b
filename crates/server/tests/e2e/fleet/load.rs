//! Traffic from many connections, and what became of it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{Tidegate, Wire, eventually};

/// Answers by status.
#[derive(Debug, Default)]
pub(super) struct Tally(BTreeMap<u16, usize>);

impl Tally {
    pub(super) fn add(&mut self, status: u16) {
        *self.0.entry(status).or_default() += 1;
    }

    fn of(&self, status: u16) -> usize {
        self.0.get(&status).copied().unwrap_or(0)
    }

    /// Fails the test if any request was neither admitted nor refused by a limit.
    #[track_caller]
    pub(super) fn admitted(&self) -> usize {
        assert!(self.0.keys().all(|status| [200, 429].contains(status)), "{self:?}");
        self.of(200)
    }
}

/// Opens `connections` over the nodes, then sends `each` requests on all of them at once, and says how many passed.
pub(super) async fn rush(nodes: &[Tidegate], connections: usize, each: usize, path: &str) -> usize {
    let wires = join_all(nodes.iter().cycle().take(connections).map(Tidegate::connect)).await;
    let tally = Mutex::new(Tally::default());
    let client = async |mut wire: Wire| {
        for _ in 0..each {
            let status = wire.get(path).await.status();
            tally.lock().unwrap().add(status);
        }
    };
    join_all(wires.into_iter().map(client)).await;
    tally.into_inner().unwrap().admitted()
}

/// Steady requests for `/` in the background, from clients that fail the test if one hangs.
pub(super) struct Load {
    tally: Arc<Mutex<Tally>>,
    is_stopping: Arc<AtomicBool>,
    clients: JoinSet<()>,
}

impl Load {
    pub(super) const CONNECTIONS: usize = 12;
    const PAUSE: Duration = Duration::from_millis(20);

    pub(super) async fn start(nodes: &[Tidegate]) -> Self {
        let mut load = Self { tally: Arc::default(), is_stopping: Arc::default(), clients: JoinSet::new() };
        for node in nodes.iter().cycle().take(Self::CONNECTIONS) {
            let (mut wire, tally, is_stopping) =
                (node.connect().await, load.tally.clone(), load.is_stopping.clone());
            load.clients.spawn(async move {
                while !is_stopping.load(Relaxed) {
                    let status = wire.get("/").await.status();
                    tally.lock().unwrap().add(status);
                    sleep(Self::PAUSE).await;
                }
            });
        }
        load
    }

    pub(super) fn admitted(&self) -> usize {
        self.tally.lock().unwrap().admitted()
    }

    fn refused(&self) -> usize {
        self.tally.lock().unwrap().of(429)
    }

    /// Waits until so many more requests have been answered.
    pub(super) async fn answers(&self, more: usize) {
        let answered = || self.admitted() + self.refused();
        let wanted = answered() + more;
        eventually("more answers", async || answered() >= wanted).await;
    }

    /// Goes on until the limit is used up, and says how many passed in all.
    pub(super) async fn finish(self) -> usize {
        eventually("a run of refusals", async || {
            let before = self.admitted();
            self.answers(5 * Self::CONNECTIONS).await;
            self.admitted() == before
        })
        .await;
        self.is_stopping.store(true, Relaxed);
        self.clients.join_all().await;
        self.tally.lock().unwrap().admitted()
    }
}
