//! The ledger's part of `/metrics`. A node with no database has none.

use std::fmt;

use prometheus_client::encoding::DescriptorEncoder;
use tidegate_ledger::Ledger;

use crate::metrics::{counter, gauge};

pub(super) fn encode(out: &mut DescriptorEncoder, ledger: &Ledger) -> fmt::Result {
    let (figures, health) = (ledger.figures(), ledger.health());
    let gauges = [
        ("up", "1 while usage is recorded and keys are current.", u64::from(health.problem().is_none())),
        ("directory_age_seconds", "Since accounts and keys were refreshed.", health.directory_age.as_secs()),
        ("accounts", "Accounts in the database.", figures.accounts),
        ("keys", "Keys in the database that are not revoked.", figures.keys),
        ("pending_records", "Charges that wait for a commit or a retry.", figures.pending),
        ("blocks", "Blocks of allowance that this node holds.", figures.blocks),
        ("meters", "Pairs of account and quota in memory.", figures.meters),
        ("pending_webhooks", "Events that the fleet has yet to deliver.", figures.webhooks_pending),
    ];
    let counters = [
        ("commits", "Appends to the journal.", figures.commits),
        ("records", "Charges and adjustments in those appends.", figures.records),
        ("failures", "Times that the database failed to record, retries included.", figures.failures),
        ("syncs", "Transactions that read standings and took or returned blocks.", figures.syncs),
        ("webhooks", "Events that this node delivered.", figures.webhooks_delivered),
        ("webhook_failures", "Attempts to deliver one that failed.", figures.webhook_failures),
    ];
    for (name, help, value) in gauges {
        gauge(out, &format!("tidegate_ledger_{name}"), help, value as i64)?;
    }
    counters
        .iter()
        .try_for_each(|(name, help, value)| counter(out, &format!("tidegate_ledger_{name}"), help, *value))
}
