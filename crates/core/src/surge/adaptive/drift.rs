//! Detects a growing backlog that is not served in order, such as one that cached routes bypass.
//!
//! When slower requests are added to the traffic, the mean latency rises but the faster answers keep their rate. A
//! backlog instead moves the answers to ever higher latencies, so their rate at the earlier latency falls. One such
//! shift can be a slower dependency. Several in a row are a backlog.

use super::round::Measure;
use crate::Micros;
use crate::surge::MILLISECOND;

/// Two buckets for each doubling of latency, from 1 microsecond to over an hour.
const BUCKET_COUNT: usize = 64;
const BUCKETS_PER_DOUBLING: usize = 2;
const MIN_WINDOW_DURATION: Micros = 100 * MILLISECOND;
/// The answers near the median latency that complete a window.
const MIN_BAND_COUNT: u32 = 16;
/// Seconds of latency gained each second. Arrivals at n times the capacity give 1 - 1/n.
const MIN_SLOPE: f64 = 0.05;
const MIN_SHIFT_COUNT: u32 = 3;

/// A histogram of latencies.
#[derive(Clone, Copy, Debug)]
struct Window {
    start: Micros,
    counts: [u32; BUCKET_COUNT],
    latency_sums: [Micros; BUCKET_COUNT],
}

impl Window {
    fn new(start: Micros) -> Self {
        Self { start, counts: [0; BUCKET_COUNT], latency_sums: [0; BUCKET_COUNT] }
    }

    /// The bucket of the median weighted by latency, which fast routes hardly affect.
    fn find_median_bucket(&self) -> usize {
        let mut remainder = self.latency_sums.iter().sum::<Micros>() / 2;
        let is_median = |sum: &Micros| remainder.checked_sub(*sum).map(|rest| remainder = rest).is_none();
        self.latency_sums.iter().position(is_median).unwrap_or(0)
    }

    /// The answers in `bucket` and in the doubling below it.
    fn count_band(&self, bucket: usize) -> u32 {
        self.counts[bucket.saturating_sub(BUCKETS_PER_DOUBLING)..=bucket].iter().sum()
    }
}

/// The window that later ones are compared with.
#[derive(Clone, Copy, Debug)]
struct Reference {
    end: Micros,
    bucket: usize,
    latency: f64,
    /// Answers per microsecond in the band of `bucket`.
    band_rate: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Drift {
    window: Window,
    next_check: Micros,
    reference: Option<Reference>,
    shift_count: u32,
}

impl Drift {
    pub(super) fn new(now: Micros) -> Self {
        Self { window: Window::new(now), next_check: now, reference: None, shift_count: 0 }
    }

    /// Returns the upstream's state when it detects a backlog.
    pub(super) fn record_answer(&mut self, now: Micros, latency: Micros) -> Option<Measure> {
        let bucket = (latency.saturating_mul(latency).max(1).ilog2()) as usize;
        self.window.counts[bucket] = self.window.counts[bucket].saturating_add(1);
        self.window.latency_sums[bucket] += latency;
        let elapsed = now.saturating_sub(self.window.start);
        if elapsed < MIN_WINDOW_DURATION || now < self.next_check {
            return None;
        }
        self.next_check = now + MIN_WINDOW_DURATION / 4;
        let bucket = self.window.find_median_bucket();
        let latency = self.window.latency_sums[bucket] as f64 / f64::from(self.window.counts[bucket].max(1));
        // Answers arrive in bursts if requests do, so a rate needs a window that is long relative to the latency.
        if self.window.count_band(bucket) < MIN_BAND_COUNT || (elapsed as f64) < latency / 4.0 {
            return None;
        }
        let window = std::mem::replace(&mut self.window, Window::new(now));
        let get_band_rate = |bucket| f64::from(window.count_band(bucket)) / elapsed as f64;
        let current = Reference { end: now, bucket, latency, band_rate: get_band_rate(bucket) };
        let reference = *self.reference.get_or_insert(current);
        let min_gain = MIN_SLOPE * now.saturating_sub(reference.end) as f64;
        if bucket < reference.bucket + BUCKETS_PER_DOUBLING {
            if bucket < reference.bucket || min_gain > 2.0 * reference.latency {
                (self.reference, self.shift_count) = (Some(current), 0);
            }
            return None;
        }
        // A backlog keeps the throughput, so the answers that left the earlier band are in the current one.
        let has_shifted = get_band_rate(reference.bucket) < reference.band_rate / 6.0
            && (0.4..2.5).contains(&(current.band_rate / reference.band_rate));
        (self.reference, self.shift_count) =
            (Some(current), if has_shifted { self.shift_count + 1 } else { 0 });
        (self.shift_count >= MIN_SHIFT_COUNT).then(|| {
            let latency_sum = window.latency_sums.iter().sum::<Micros>() as f64;
            let answer_count = f64::from(window.counts.iter().sum::<u32>());
            let concurrency = latency_sum / elapsed as f64;
            let (latency, throughput) = (latency_sum / answer_count, answer_count / elapsed as f64);
            Measure { concurrency, useful: concurrency, latency, throughput, ..Measure::default() }
        })
    }
}
