//! What a node reports about its ledger.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Ledger;

/// A directory older than this may be missing revocations that matter.
const STALE_AFTER: Duration = Duration::from_secs(10);

/// Whether the ledger can do its work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    /// Why usage cannot be recorded, while that is so.
    pub recording_error: Option<String>,
    /// The time since accounts and keys were last known to be current.
    pub directory_age: Duration,
}

impl Health {
    /// What is wrong, in words.
    pub fn problem(&self) -> Option<String> {
        if let Some(error) = &self.recording_error {
            return Some(format!("usage cannot be recorded: {error}"));
        }
        let seconds = self.directory_age.as_secs();
        (self.directory_age >= STALE_AFTER)
            .then(|| format!("accounts and keys were last refreshed {seconds} s ago"))
    }
}

/// Counters since the ledger was opened, and gauges.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Figures {
    /// Appends to the journal.
    pub commits: u64,
    /// Charges and adjustments in those appends.
    pub records: u64,
    /// Times that the database failed the recording thread, retries included.
    pub failures: u64,
    /// Transactions that read standings and took or returned blocks.
    pub syncs: u64,
    /// Gauge: charges that wait for a commit or a retry.
    pub pending: u64,
    /// Gauge: blocks that this node holds. Always 0 on SQLite.
    pub blocks: u64,
    /// Gauge: pairs of account and quota in memory.
    pub meters: u64,
    /// Gauge: accounts in the directory.
    pub accounts: u64,
    /// Gauge: keys in the directory that are not revoked.
    pub keys: u64,
    /// Gauge: events that the whole fleet has yet to deliver.
    pub webhooks_pending: u64,
    pub webhooks_delivered: u64,
    pub webhook_failures: u64,
}

impl Ledger {
    pub fn health(&self) -> Health {
        Health { recording_error: self.0.quotas.outage(), directory_age: self.0.directory.age() }
    }

    pub fn figures(&self) -> Figures {
        let (accounts, keys) = self.0.directory.counts();
        let courier = &self.0.courier;
        Figures {
            accounts,
            keys,
            webhooks_pending: courier.pending.load(Relaxed),
            webhooks_delivered: courier.delivered.load(Relaxed),
            webhook_failures: courier.failures.load(Relaxed),
            ..self.0.quotas.figures()
        }
    }
}
