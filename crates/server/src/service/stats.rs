//! Counts of the service's answers, by protocol and outcome.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use parking_lot::Mutex;
use tidegate::{Attribute, SkippedLimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Check,
    Batch,
    Nginx,
    Traefik,
    Caddy,
    ExtAuthz,
    EnvoyGrpc,
    EnvoyJson,
    Other,
}

const PROTOCOLS: [&str; Protocol::Other as usize + 1] =
    ["check", "batch", "nginx", "traefik", "caddy", "ext_authz", "envoy_grpc", "envoy_json", "other"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Allowed,
    Refused,
    Forbidden,
    Unavailable,
    DryRun,
    /// The call was malformed or too large.
    Invalid,
    /// The caller may not use the service.
    Unauthorized,
}

const OUTCOMES: [&str; Outcome::Unauthorized as usize + 1] =
    ["allowed", "refused", "forbidden", "unavailable", "dry_run", "invalid", "unauthorized"];

impl Outcome {
    /// From the status that the gateway would give.
    pub(super) fn of_decision(status: StatusCode) -> Self {
        match status {
            StatusCode::OK => Self::Allowed,
            StatusCode::TOO_MANY_REQUESTS => Self::Refused,
            StatusCode::SERVICE_UNAVAILABLE => Self::Unavailable,
            _ => Self::Forbidden,
        }
    }

    pub(super) fn of_rejection(status: StatusCode) -> Self {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Unauthorized,
            _ => Self::Invalid,
        }
    }
}

/// One worker's, on cache lines of its own.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(super) struct Counts {
    answers: [[AtomicU64; OUTCOMES.len()]; PROTOCOLS.len()],
    /// By limit name, then by missing attribute. Both come from the policy, never from a caller.
    skipped_limits: Mutex<HashMap<String, Vec<(Attribute, u64)>>>,
}

impl Counts {
    pub(super) fn add(&self, protocol: Protocol, outcome: Outcome) {
        self.answers[protocol as usize][outcome as usize].fetch_add(1, Relaxed);
    }

    pub(super) fn add_skipped_limits(&self, skipped_limits: &[SkippedLimit]) {
        for SkippedLimit { limit, missing_attribute } in skipped_limits {
            let mut counts_by_limit = self.skipped_limits.lock();
            let counts = match counts_by_limit.get_mut(limit.name()) {
                Some(counts) => counts,
                None => counts_by_limit.entry(limit.name().to_owned()).or_default(),
            };
            match counts.iter_mut().find(|(attribute, _)| attribute == *missing_attribute) {
                Some((_, count)) => *count += 1,
                None => counts.push(((*missing_attribute).clone(), 1)),
            }
        }
    }
}

#[derive(Debug)]
pub(crate) struct Stats(Box<[Arc<Counts>]>);

impl Stats {
    pub(crate) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Arc::default()).collect())
    }

    pub(super) fn of(&self, worker: usize) -> Arc<Counts> {
        Arc::clone(&self.0[worker])
    }

    /// Every outcome of each protocol that has been used, with its labels.
    pub(crate) fn series(&self) -> impl Iterator<Item = ([(&'static str, &'static str); 2], u64)> {
        let rows = PROTOCOLS.into_iter().enumerate().map(|(row, protocol)| {
            std::array::from_fn::<_, { OUTCOMES.len() }, _>(|column| {
                let total: u64 = self.0.iter().map(|counts| counts.answers[row][column].load(Relaxed)).sum();
                ([("protocol", protocol), ("outcome", OUTCOMES[column])], total)
            })
        });
        rows.filter(|row| row.iter().any(|(_, total)| *total > 0)).flatten()
    }

    /// Totals over all workers, by limit name and missing attribute.
    pub(crate) fn sum_skipped_limits(&self) -> BTreeMap<(String, String), u64> {
        let mut totals = BTreeMap::new();
        for worker in &self.0 {
            for (limit, counts) in worker.skipped_limits.lock().iter() {
                for (attribute, count) in counts {
                    *totals.entry((limit.clone(), attribute.to_string())).or_default() += count;
                }
            }
        }
        totals
    }
}
