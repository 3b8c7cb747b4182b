//! The breaker before a store: one failure opens it, and only the monitor's probe closes it.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::redis::{Failure, FailureKind};

const UNKNOWN: u8 = 0;
const UP: u8 = 1;
const DOWN: u8 = 2;

#[derive(Default)]
pub(super) struct Health {
    store: String,
    state: AtomicU8,
    changed: Notify,
    outages: AtomicU64,
    /// On a Cluster the rest may be well while this tag's server is not, so it is the one to probe.
    pub(super) failed_tag: AtomicU16,
    /// Whether a probe has ever succeeded in full.
    has_connected: AtomicBool,
    /// Until then, the first failure that only a change of configuration can end.
    configuration_error: Mutex<Option<String>>,
    /// In microseconds.
    pub(super) round_trip: AtomicU64,
}

impl Health {
    pub(super) fn new(store: &str) -> Self {
        Self { store: store.to_owned(), ..Self::default() }
    }

    #[inline]
    pub(super) fn is_up(&self) -> bool {
        self.state.load(std::sync::atomic::Ordering::Acquire) == UP
    }

    pub(super) fn outages(&self) -> u64 {
        self.outages.load(Relaxed)
    }

    /// The first requests wait for the first probe, so that a node that has just started is exact. It is
    /// several calls, and ends at the first that takes `timeout`.
    #[inline]
    pub(super) async fn first_contact(&self, timeout: Duration) {
        if self.state.load(Relaxed) == UNKNOWN {
            Box::pin(async {
                let changed = self.changed.notified();
                if self.state.load(Relaxed) == UNKNOWN {
                    tokio::time::timeout(timeout.saturating_mul(4), changed).await.ok();
                }
            })
            .await;
        }
    }

    pub(super) fn has_connected(&self) -> bool {
        self.has_connected.load(Relaxed)
    }

    pub(super) fn record_connected(&self) {
        self.has_connected.store(true, Relaxed);
    }

    /// Why the store has never worked, if the reason is its credentials, permissions or certificates.
    pub(super) fn get_configuration_error(&self) -> Option<String> {
        self.configuration_error.lock().clone().filter(|_| !self.has_connected())
    }

    pub(super) fn record_configuration_error(&self, message: &str) {
        if !self.has_connected() {
            self.configuration_error.lock().get_or_insert_with(|| {
                tracing::error!(
                    "this node is not ready until it can use the store `{}`: {message}",
                    self.store
                );
                message.to_owned()
            });
        }
    }

    pub(super) fn fail(&self, failure: &Failure) {
        if let Failure::Down(message, FailureKind::Configuration) = failure {
            self.record_configuration_error(message);
        }
        if self.set(DOWN) != DOWN {
            self.outages.fetch_add(1, Relaxed);
            tracing::warn!(
                "the store `{}` is down, so its limits follow on_store_failure: {failure}",
                self.store
            );
        }
    }

    pub(super) fn recover(&self) {
        match self.set(UP) {
            UNKNOWN => tracing::info!("the store `{}` is connected", self.store),
            DOWN => tracing::info!("the store `{}` is up, and its limits are shared again", self.store),
            _ => {}
        }
    }

    fn set(&self, state: u8) -> u8 {
        let before = self.state.swap(state, std::sync::atomic::Ordering::AcqRel);
        self.changed.notify_waiters();
        before
    }
}
