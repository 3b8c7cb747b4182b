//! A circuit breaker that threads share.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use jiff::fmt::rfc2822::DateTimeParser;
use parking_lot::Mutex;
use tidegate_core::surge::{self, BreakerTerms, Origin, Pass};
use tidegate_core::{Micros, SECOND, micros};

use super::{BreakerState, Health, Target};
use crate::Clock;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BreakerSettings {
    /// The failures in a row that open it. The default is 3 failures to connect, or 10 errors.
    pub max_failures: Option<u32>,
    /// How long it stays open. The default is a second, doubling to 5 while probes fail.
    pub cooldown: Option<Duration>,
    /// If set, `Retry-After` is obeyed up to this duration: that of a 429 for all requests, and that of a 503 for
    /// the same client and target.
    pub max_retry_after: Option<Duration>,
}

/// Guards one server. While that is healthy, a request takes no lock and reads no clock.
#[derive(Debug)]
pub struct Breaker {
    clock: Clock,
    max_retry_after: Option<Duration>,
    is_quiet: AtomicBool,
    openings: AtomicU64,
    machine: Mutex<surge::Breaker>,
}

impl Breaker {
    pub fn new(settings: BreakerSettings) -> Self {
        Self::with_clock(settings, Clock::default())
    }

    pub fn with_clock(settings: BreakerSettings, clock: impl Into<Clock>) -> Self {
        let mut machine = surge::Breaker::default();
        machine.terms =
            BreakerTerms { max_failures: settings.max_failures, cooldown: settings.cooldown.map(micros) };
        Self {
            clock: clock.into(),
            max_retry_after: settings.max_retry_after,
            is_quiet: true.into(),
            openings: 0.into(),
            machine: machine.into(),
        }
    }

    pub fn state(&self) -> BreakerState {
        self.machine.lock().state(self.clock.now())
    }

    /// How often it has opened.
    pub fn openings(&self) -> u64 {
        self.openings.load(Relaxed)
    }

    /// The time since the first error that no success has followed, or zero.
    pub fn failure_duration(&self) -> Duration {
        Duration::from_micros(self.machine.lock().failure_duration(self.clock.now()))
    }

    /// How much longer it rejects this client's requests for `target`, if it does.
    pub fn open_for<'t>(&self, client: u64, target: impl Into<Target<'t>>) -> Option<Duration> {
        if self.is_quiet.load(Relaxed) {
            return None;
        }
        let origin = target.into().to_origin(client);
        self.change(|machine, now| machine.open_for(now, origin)).map(Duration::from_micros)
    }

    /// Returns permission to send a request, or the delay before a retry. Unless the server is unreachable or
    /// rate-limits the caller, it rejects only requests that have been failing for this `client`.
    pub fn admit<'t>(&self, client: u64, target: impl Into<Target<'t>>) -> Result<Attempt<'_>, Duration> {
        self.start_attempt(client, target.into(), surge::Breaker::admit)
    }

    /// Like [`admit`](Self::admit), but also declines requests that are only likely to fail. With several servers,
    /// call this for each of them first, and `admit` if they all decline.
    pub fn admit_preferred<'t>(
        &self,
        client: u64,
        target: impl Into<Target<'t>>,
    ) -> Result<Attempt<'_>, Duration> {
        self.start_attempt(client, target.into(), surge::Breaker::admit_preferred)
    }

    fn start_attempt(
        &self,
        client: u64,
        target: Target,
        admit: fn(&mut surge::Breaker, Micros, Origin) -> Result<Pass, Micros>,
    ) -> Result<Attempt<'_>, Duration> {
        let pass = if self.is_quiet.load(Relaxed) {
            Pass::default()
        } else {
            let origin = target.to_origin(client);
            self.change(|machine, now| admit(machine, now, origin)).map_err(Duration::from_micros)?
        };
        Ok(Attempt { breaker: self, client, pass })
    }

    /// What a response says of the server.
    pub fn health_of(&self, status: StatusCode, headers: &HeaderMap) -> Health {
        let rest = || Some(self.asked_rest(headers)?.min(micros(self.max_retry_after?)));
        match status.as_u16() {
            429 => rest().map_or(Health::Good, Health::RateLimited),
            503 => rest().map_or(Health::Error, Health::Resting),
            500 | 502 | 504 => Health::Error,
            _ => Health::Good,
        }
    }

    fn asked_rest(&self, headers: &HeaderMap) -> Option<Micros> {
        let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
        let rest = match text.parse::<u64>() {
            Ok(seconds) => seconds.saturating_mul(SECOND),
            Err(_) => {
                let date = DateTimeParser::new().parse_timestamp(text).ok()?;
                Micros::try_from(date.as_microsecond()).ok()?.saturating_sub(self.clock.now())
            }
        };
        (rest > 0).then_some(rest)
    }

    fn change<R>(&self, change: impl FnOnce(&mut surge::Breaker, Micros) -> R) -> R {
        let mut machine = self.machine.lock();
        let result = change(&mut machine, self.clock.now());
        self.is_quiet.store(machine.is_quiet(), Relaxed);
        result
    }
}

/// One request that a breaker has let through. If it is dropped unfinished, it counts for nothing.
#[derive(Debug)]
pub struct Attempt<'a> {
    breaker: &'a Breaker,
    client: u64,
    pass: Pass,
}

impl Attempt<'_> {
    /// Records that the request has a connection to the server, which shows that the server is reachable.
    pub fn record_connection(&self) {
        if self.pass.is_trial() {
            self.breaker.change(|machine, now| machine.record_connection(now, self.pass));
        }
    }

    /// Returns the breaker's states before and after, if this changed it. `target` is the one that was admitted.
    pub fn finish<'t>(self, target: impl Into<Target<'t>>, health: Health) -> Option<[BreakerState; 2]> {
        let client = self.client;
        self.record_result(|| target.into().to_origin(client), health)
    }

    pub(super) fn record_result(
        mut self,
        get_origin: impl FnOnce() -> Origin,
        health: Health,
    ) -> Option<[BreakerState; 2]> {
        let pass = std::mem::take(&mut self.pass);
        if health == Health::Good && !pass.is_trial() && self.breaker.is_quiet.load(Relaxed) {
            return None;
        }
        let origin = get_origin();
        let [before, after] = self.breaker.change(|machine, now| {
            let before = machine.state(now);
            machine.note(now, pass, origin, health);
            [before, machine.state(now)]
        });
        if before != after && after == BreakerState::Open {
            self.breaker.openings.fetch_add(1, Relaxed);
        }
        (before != after).then_some([before, after])
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.pass.is_trial() {
            self.breaker
                .change(|machine, now| machine.note(now, self.pass, Origin::default(), Health::Unknown));
        }
    }
}
