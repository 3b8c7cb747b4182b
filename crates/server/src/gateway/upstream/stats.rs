//! What a pool's traffic has been, counted without any worker waiting for another.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;

use super::Failure;

/// The latency histogram's upper bounds, in microseconds.
pub(crate) const LATENCY_BOUNDS: [u64; 14] = [
    1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 2_500_000, 5_000_000,
    10_000_000, 30_000_000,
];

/// It has one writer, so adding needs no locked instruction.
#[derive(Debug, Default)]
struct Counter(AtomicU64);

impl Counter {
    fn add(&self, amount: u64) {
        self.0.store(self.0.load(Relaxed).wrapping_add(amount), Relaxed);
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
struct WorkerStats {
    responses: [Counter; 5],
    latency_micros: Counter,
    latencies: [Counter; LATENCY_BOUNDS.len() + 1],
    errors: [Counter; Failure::KINDS.len()],
    breaker_refusals: Counter,
}

#[derive(Debug)]
pub(crate) struct PoolStats(Box<[WorkerStats]>);

impl PoolStats {
    pub(super) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| WorkerStats::default()).collect())
    }

    pub(crate) fn note_response(&self, worker: usize, status: StatusCode, latency: Duration) {
        let (stats, micros) = (&self.0[worker], latency.as_micros() as u64);
        stats.responses[usize::from(status.as_u16() / 100).min(5) - 1].add(1);
        stats.latencies[LATENCY_BOUNDS.iter().take_while(|&&bound| bound < micros).count()].add(1);
        stats.latency_micros.add(micros);
    }

    pub(super) fn note_error(&self, worker: usize, kind: usize) {
        self.0[worker].errors[kind].add(1);
    }

    pub(super) fn note_breaker_refusal(&self, worker: usize) {
        self.0[worker].breaker_refusals.add(1);
    }

    pub(super) fn breaker_refusals(&self) -> u64 {
        self.sum(|stats| &stats.breaker_refusals)
    }

    /// Class 0 is 1xx.
    pub(crate) fn responses(&self, class: usize) -> u64 {
        self.sum(|stats| &stats.responses[class])
    }

    /// By position in [`Failure::KINDS`].
    pub(crate) fn errors(&self, kind: usize) -> u64 {
        self.sum(|stats| &stats.errors[kind])
    }

    pub(crate) fn latencies(&self, bucket: usize) -> u64 {
        self.sum(|stats| &stats.latencies[bucket])
    }

    pub(crate) fn latency_micros(&self) -> u64 {
        self.sum(|stats| &stats.latency_micros)
    }

    fn sum(&self, counter: impl Fn(&WorkerStats) -> &Counter) -> u64 {
        self.0.iter().map(|stats| counter(stats).0.load(Relaxed)).sum()
    }
}
