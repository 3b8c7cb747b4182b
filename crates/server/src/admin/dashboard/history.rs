//! The last five minutes of traffic, in a ring whose size does not depend on the policy.

use std::array;
use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tidegate::{LimitStats, Stats};

pub(super) const SAMPLES: usize = 300;
const LIMITS_PER_SAMPLE: usize = 200;
/// How long a limit that somebody looked at goes before busier ones.
const WATCHED_FOR: Duration = Duration::from_secs(10);
/// What is left of a limit's busyness after each sample.
const FADING: f32 = 0.95;

pub(super) const OUTCOMES: [&str; 4] = ["allowed", "delayed", "refused", "shadow_refused"];

/// Requests, in the order of [`OUTCOMES`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Counts(pub(super) [u64; 4]);

impl From<&LimitStats> for Counts {
    fn from(limit: &LimitStats) -> Self {
        Self([limit.allowed, limit.held, limit.refused, limit.shadow_refused])
    }
}

impl From<&Stats> for Counts {
    fn from(stats: &Stats) -> Self {
        let shadow_refused = stats.limits.iter().map(|limit| limit.shadow_refused).sum();
        Self([stats.allowed, stats.held, stats.refused + stats.forbidden + stats.unavailable, shadow_refused])
    }
}

impl Counts {
    fn since(self, earlier: Self) -> Self {
        Self(array::from_fn(|outcome| self.0[outcome].saturating_sub(earlier.0[outcome])))
    }

    /// A limit that refuses is of more interest than one that only counts.
    fn weight(self) -> u64 {
        let [allowed, delayed, refused, shadow_refused] = self.0;
        allowed + 10 * (delayed + refused + shadow_refused)
    }
}

/// Requests at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    pub(super) in_flight: usize,
    pub(super) queued: usize,
    pub(super) held: usize,
}

#[derive(Debug)]
pub(super) struct Sample {
    /// Since the node started.
    pub(super) end: Duration,
    pub(super) length: Duration,
    pub(super) all: Counts,
    pub(super) load: Load,
    /// Sorted by the limit's serial number.
    limits: Vec<(u64, Counts)>,
    /// Whether a limit that is not listed had no traffic.
    is_complete: bool,
}

#[derive(Debug)]
struct Track {
    serial: u64,
    total: Counts,
    busyness: f32,
    watched_until: Duration,
    last_seen: Duration,
}

#[derive(Debug, Default)]
pub(super) struct History {
    samples: VecDeque<Sample>,
    total: Counts,
    tracks: HashMap<String, Track>,
    serials: u64,
}

impl History {
    /// Takes totals since the start. Those of a limit start anew if a reload removes it.
    pub(super) fn record<'a>(
        &mut self,
        now: Duration,
        total: Counts,
        limits: impl Iterator<Item = (&'a str, Counts)>,
        load: Load,
    ) {
        let (mut active, mut shadow_refused) = (Vec::new(), 0);
        for (name, total) in limits {
            let track = self.track(name);
            let is_anew = total.0.iter().zip(track.total.0).any(|(now, before)| *now < before);
            let counts = if is_anew { total } else { total.since(track.total) };
            (track.total, track.last_seen) = (total, now);
            track.busyness = track.busyness * FADING + counts.weight() as f32;
            shadow_refused += counts.0[3];
            if counts != Counts::default() {
                active.push((track.watched_until > now, track.serial, counts));
            }
        }
        self.tracks.retain(|_, track| track.last_seen == now);

        let is_complete = active.len() <= LIMITS_PER_SAMPLE;
        active.sort_by_key(|(is_watched, _, counts)| Reverse((*is_watched, counts.weight())));
        let kept = active.iter().take(LIMITS_PER_SAMPLE);
        let mut limits: Vec<_> = kept.map(|(_, serial, counts)| (*serial, *counts)).collect();
        limits.sort_unstable_by_key(|(serial, _)| *serial);

        let mut all = total.since(std::mem::replace(&mut self.total, total));
        // Their total is a sum over the limits, which falls when one is removed.
        all.0[3] = shadow_refused;
        let length = now.saturating_sub(self.samples.back().map_or(Duration::ZERO, |last| last.end));
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample { end: now, length, all, load, limits, is_complete });
    }

    fn track(&mut self, name: &str) -> &mut Track {
        if !self.tracks.contains_key(name) {
            self.serials += 1;
            let (serial, total, never) = (self.serials, Counts::default(), Duration::ZERO);
            let track = Track { serial, total, busyness: 0.0, watched_until: never, last_seen: never };
            self.tracks.insert(name.to_owned(), track);
        }
        self.tracks.get_mut(name).expect("it was just put there")
    }

    /// Oldest first.
    pub(super) fn last(&self, count: usize) -> impl Iterator<Item = &Sample> + Clone {
        self.samples.range(self.samples.len().saturating_sub(count)..)
    }

    pub(super) fn busyness(&self, limit: &str) -> f32 {
        self.tracks.get(limit).map_or(0.0, |track| track.busyness)
    }

    /// Keeps a limit in the next samples, however many others are busier.
    pub(super) fn watch(&mut self, limit: &str, now: Duration) {
        self.track(limit).watched_until = now + WATCHED_FOR;
    }

    /// Reads a limit's counts from a sample. They are `None` if busier limits left it no room.
    pub(super) fn reader(&self, limit: &str) -> impl Fn(&Sample) -> Option<Counts> + use<> {
        let serial = self.tracks.get(limit).map_or(0, |track| track.serial);
        move |sample| match sample.limits.binary_search_by_key(&serial, |(serial, _)| *serial) {
            Ok(place) => Some(sample.limits[place].1),
            Err(_) => sample.is_complete.then(Counts::default),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(history: &mut History, second: u64, limits: &[(&str, u64)]) {
        let limits = limits.iter().map(|(name, count)| (*name, Counts([*count, 0, 0, *count])));
        history.record(Duration::from_secs(second), Counts([second, 0, 0, 0]), limits, Load::default());
    }

    fn allowed(history: &History, limit: &str) -> Vec<Option<u64>> {
        history.last(SAMPLES).map(history.reader(limit)).map(|counts| Some(counts?.0[0])).collect()
    }

    #[test]
    fn reloads_that_move_remove_and_restart_limits_lose_and_invent_nothing() {
        let mut history = History::default();
        record(&mut history, 1, &[("kept", 5), ("gone", 100), ("restarted", 50)]);
        record(&mut history, 2, &[("new", 1), ("restarted", 3), ("kept", 7)]);
        record(&mut history, 5, &[("kept", 7)]);
        assert_eq!(allowed(&history, "kept"), [Some(5), Some(2), Some(0)]);
        let all: Vec<_> = history.last(3).map(|sample| (sample.length.as_secs(), sample.all.0)).collect();
        assert_eq!(all, [(1, [1, 0, 0, 155]), (1, [1, 0, 0, 6]), (3, [3, 0, 0, 0])]);
        assert_eq!(history.tracks.len(), 1);
    }

    #[test]
    fn the_ring_is_bounded_and_says_what_it_left_out() {
        let (mut history, names) = (History::default(), Vec::from_iter((1..=250).map(|n| n.to_string())));
        for second in 1..=SAMPLES as u64 + 20 {
            history.watch("1", Duration::from_secs(second));
            let limits = names.iter().zip(1..).map(|(name, rate)| (name.as_str(), rate * second));
            record(&mut history, second, &Vec::from_iter(limits));
        }
        assert!(history.samples.iter().all(|sample| sample.limits.len() == LIMITS_PER_SAMPLE));
        assert_eq!(allowed(&history, "250"), [Some(250); SAMPLES]);
        assert_eq!(allowed(&history, "1"), [Some(1); SAMPLES]);
        assert_eq!(allowed(&history, "2"), [None; SAMPLES]);
    }
}
