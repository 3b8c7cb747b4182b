//! Whether a server is worth sending to.
//!
//! A server that cannot be reached is down for everyone. Errors prove less, since a client can provoke them and one
//! URL can be broken alone. So after errors the breaker makes two decisions:
//!
//! | Method | Declines | The caller then |
//! |---|---|---|
//! | [`Breaker::admit_preferred`] | Requests with the client or template that all the errors had in common, or all requests if there is none | Tries another server |
//! | [`Breaker::admit`] | Of those, only requests that have themselves been failing | Rejects the request |

use super::MILLISECOND;
use super::failure_table::{FailureTable, RejectionRule};
use crate::{Micros, SECOND};

const UNREACHABLE_IN_A_ROW: u32 = 3;
const ERRORS_IN_A_ROW: u32 = 10;
/// The failures of one target from one client after which an open breaker rejects that request.
const MIN_TARGET_FAILURES: u32 = 2;
const LONGEST_DEFAULT_COOLDOWN: Micros = 5 * SECOND;
/// How many requests try a server at once after a cooldown, and how many must succeed.
const PROBES: u32 = 3;
/// After the probes, the requests allowed at once double this often until the ramp ends.
const DOUBLING: Micros = 250 * MILLISECOND;
const RAMP: Micros = 3 * SECOND;
/// How long a run of errors that ended in a success is remembered.
const FLAKY_MEMORY: Micros = 10 * SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BreakerTerms {
    /// The failures in a row that open it. The default is 3 failures to connect, or 10 errors.
    pub max_failures: Option<u32>,
    /// How long it stays open. The default is a second, doubling to 5 while probes fail.
    pub cooldown: Option<Micros>,
}

/// Who sent a request, and to what.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub client: u64,
    pub target: u64,
    /// Equal for targets that differ only in identifiers, such as `/items/1` and `/items/2`.
    pub template: u64,
}

/// What a request showed of its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Good,
    /// A server error, a timeout or a broken response.
    Error,
    Unreachable,
    /// An error with a `Retry-After` of this duration, which applies to this client and target.
    Resting(Micros),
    /// It rate-limits the caller, for all requests, for this duration.
    RateLimited(Micros),
    /// Nothing, as when the client left.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakerState {
    Closed,
    Ramping,
    Probing,
    Open,
}

impl BreakerState {
    pub const ALL: [Self; 4] = [Self::Closed, Self::Ramping, Self::Probing, Self::Open];

    pub fn name(self) -> &'static str {
        ["closed", "ramping", "probing", "open"][self as usize]
    }
}

/// Leave to send one request. The default is that of a closed breaker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pass {
    /// The batch of trial requests that it counts in, if any.
    batch: Option<u64>,
}

impl Pass {
    /// Whether it holds a place that [`Breaker::note`] must give back.
    pub fn is_trial(self) -> bool {
        self.batch.is_some()
    }
}

/// What a run of failures has in common.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Scope {
    client: Option<u64>,
    template: Option<u64>,
}

impl Scope {
    const EVERYONE: Self = Self { client: None, template: None };

    fn of(origin: Origin) -> Self {
        Self { client: Some(origin.client), template: Some(origin.template) }
    }

    fn with(self, other: Self) -> Self {
        Self {
            client: self.client.filter(|_| self.client == other.client),
            template: self.template.filter(|_| self.template == other.template),
        }
    }

    fn covers(self, origin: Origin) -> bool {
        self.with(Self::of(origin)) == self
    }
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Closed,
    Open {
        until: Micros,
    },
    Probing {
        successes: u32,
    },
    Ramping {
        since: Micros,
        successes: u32,
    },
}

#[derive(Clone, Copy, Debug, Default)]
struct Outage {
    /// When a trial request first got a connection.
    reconnected_at: Option<Micros>,
}

#[derive(Debug, Default)]
pub struct Breaker {
    pub terms: BreakerTerms,
    phase: Phase,
    /// The present run of failures.
    failures: u32,
    failing_since: Micros,
    /// The connection failures since the last result of another kind.
    unreachable_count: u32,
    /// Set if it last opened because the server was unreachable or rate-limited, which affects every request.
    outage: Option<Outage>,
    failure_table: FailureTable,
    scope: Scope,
    /// The longest recent run that a success ended, and when.
    flaky: (u32, Micros),
    /// Cooldowns since it was last closed, and whether any was for everyone.
    cooldowns: u32,
    was_down: bool,
    batch: u64,
    trials: u32,
    last_trial: Micros,
}

impl Breaker {
    pub fn state(&self, now: Micros) -> BreakerState {
        match self.phase {
            Phase::Open { until } if now < until => BreakerState::Open,
            Phase::Open { .. } | Phase::Probing { .. } => BreakerState::Probing,
            Phase::Ramping { since, .. } if now < since + RAMP => BreakerState::Ramping,
            Phase::Ramping { .. } | Phase::Closed => BreakerState::Closed,
        }
    }

    /// While this holds every request gets the default pass, and successes need not be noted.
    pub fn is_quiet(&self) -> bool {
        matches!(self.phase, Phase::Closed) && self.failures == 0 && self.failure_table.is_idle()
    }

    /// The time since the first error that no success has followed, or 0.
    pub fn failure_duration(&self, now: Micros) -> Micros {
        self.failure_table.get_failure_duration(now)
    }

    /// How much longer [`admit`](Self::admit) rejects `origin` without a trial, if it does.
    pub fn open_for(&self, now: Micros, origin: Origin) -> Option<Micros> {
        let cooldown =
            self.get_remaining_cooldown(now, origin).filter(|_| self.is_known_to_fail(now, origin));
        cooldown.max(self.failure_table.get_retry_delay(now, origin))
    }

    /// For a request that has no other server to go to. Returns a pass, or the delay before a retry.
    pub fn admit(&mut self, now: Micros, origin: Origin) -> Result<Pass, Micros> {
        let result = self.admit_preferred(now, origin);
        if result.is_ok()
            || self.is_known_to_fail(now, origin)
            || self.failure_table.get_retry_delay(now, origin).is_some()
        {
            return result;
        }
        self.failure_table.record_attempt(now, origin);
        Ok(Pass::default())
    }

    /// For a request that can go to another server. It also declines requests that are only likely to fail.
    pub fn admit_preferred(&mut self, now: Micros, origin: Origin) -> Result<Pass, Micros> {
        let retry_delay = self.failure_table.get_retry_delay(now, origin);
        if let Some(delay) = self.get_remaining_cooldown(now, origin).max(retry_delay) {
            return Err(delay);
        }
        match (self.phase, self.state(now)) {
            (Phase::Open { .. }, BreakerState::Probing) => self.phase = Phase::Probing { successes: 0 },
            (Phase::Ramping { .. }, BreakerState::Closed) => self.close(),
            _ => {}
        }
        let allowed = match self.phase {
            Phase::Closed => return Ok(Pass::default()),
            _ if !self.was_down && !self.scope.covers(origin) => return Ok(Pass::default()),
            Phase::Ramping { since, successes } => {
                (PROBES + successes).min(PROBES << (1 + now.saturating_sub(since) / DOUBLING))
            }
            Phase::Open { .. } | Phase::Probing { .. } => PROBES,
        };
        // Trials that hang must not keep others from being made.
        if now.saturating_sub(self.last_trial) >= self.cooldown().max(SECOND) {
            self.new_batch();
        }
        if self.trials >= allowed {
            return Err(DOUBLING);
        }
        (self.trials, self.last_trial) = (self.trials + 1, now);
        Ok(Pass { batch: Some(self.batch) })
    }

    /// Records that a request has a connection. An outage then ends in bounded time, even if every trial hangs.
    pub fn record_connection(&mut self, now: Micros, pass: Pass) {
        if pass.batch == Some(self.batch)
            && let Some(outage) = &mut self.outage
        {
            outage.reconnected_at.get_or_insert(now);
        }
    }

    pub fn note(&mut self, now: Micros, pass: Pass, origin: Origin, health: Health) {
        if pass.batch == Some(self.batch) {
            self.trials -= 1;
        }
        self.unreachable_count = match health {
            Health::Unknown => return,
            Health::Unreachable => self.unreachable_count.saturating_add(1),
            _ => 0,
        };
        match health {
            Health::Good => {
                self.failure_table.record_success(now, origin);
                self.note_success(now, pass);
            }
            Health::Error => {
                self.failure_table.record_failure(now, origin, None);
                self.note_failure(now, pass, Scope::of(origin));
            }
            Health::Resting(delay) => {
                self.failure_table.record_failure(now, origin, Some(delay));
                self.note_failure(now, pass, Scope::of(origin));
                if matches!(self.phase, Phase::Closed) {
                    self.open(now + delay.min(self.cooldown()));
                }
            }
            Health::Unreachable => self.record_unreachable(now, pass),
            Health::RateLimited(delay) => {
                let remaining = self.outage.and(self.get_remaining_cooldown(now, origin)).unwrap_or(0);
                self.start_outage(now.saturating_add(delay.max(remaining)));
            }
            Health::Unknown => {}
        }
    }

    fn get_remaining_cooldown(&self, now: Micros, origin: Origin) -> Option<Micros> {
        match self.phase {
            Phase::Open { until } if now < until && self.scope.covers(origin) => Some(until - now),
            _ => None,
        }
    }

    fn is_in_outage(&self, now: Micros) -> bool {
        self.outage.is_some_and(|outage| outage.reconnected_at.is_none_or(|time| now < time + RAMP))
    }

    fn is_known_to_fail(&self, now: Micros, origin: Origin) -> bool {
        let min_failures = MIN_TARGET_FAILURES.min(self.terms.max_failures.unwrap_or(u32::MAX));
        let rule = RejectionRule { min_failures, cooldown: self.cooldown() };
        self.is_in_outage(now) || self.failure_table.is_rejected(now, origin, rule)
    }

    fn record_unreachable(&mut self, now: Micros, pass: Pass) {
        if self.unreachable_count < self.terms.max_failures.unwrap_or(UNREACHABLE_IN_A_ROW) {
            self.note_failure(now, pass, Scope::EVERYONE);
        } else if pass.batch == Some(self.batch)
            || !self.is_in_outage(now)
            || matches!(self.phase, Phase::Ramping { .. })
        {
            self.start_outage(now + self.cooldown());
            self.cooldowns = self.cooldowns.saturating_add(1);
        }
    }

    fn start_outage(&mut self, until: Micros) {
        self.scope = Scope::EVERYONE;
        self.open(until);
        self.outage = Some(Outage::default());
    }

    fn note_success(&mut self, now: Micros, pass: Pass) {
        match self.phase {
            // The request was sent before the outage began.
            Phase::Open { .. } if self.outage.is_some() => return,
            Phase::Probing { .. } if !pass.is_trial() && self.is_in_outage(now) => return,
            // It was working for some all along.
            Phase::Open { .. } | Phase::Probing { .. } if !pass.is_trial() => self.close(),
            Phase::Open { .. } => self.phase = Phase::Probing { successes: 1 },
            Phase::Probing { successes } if successes + 1 < PROBES => {
                self.phase = Phase::Probing { successes: successes + 1 };
            }
            Phase::Probing { .. } => self.phase = Phase::Ramping { since: now, successes: PROBES },
            Phase::Ramping { since, successes } => {
                self.phase = Phase::Ramping { since, successes: successes + 1 };
            }
            Phase::Closed => {}
        }
        if pass.is_trial() {
            self.failures = 0;
        } else if self.failures > 0 {
            self.flaky = (std::mem::take(&mut self.failures).max(self.recent_run(now)), now);
        }
    }

    fn note_failure(&mut self, now: Micros, pass: Pass, scope: Scope) {
        if let Phase::Open { .. } = self.phase {
            self.scope = self.scope.with(scope);
            self.was_down |= self.scope == Scope::EVERYONE;
            return;
        }
        let is_probing = matches!(self.phase, Phase::Probing { .. });
        if is_probing && !pass.is_trial() && self.was_down {
            return;
        }
        // A failed probe starts afresh, or one client's errors could prolong an outage for all.
        if self.failures == 0 || (is_probing && pass.is_trial()) {
            (self.scope, self.failing_since) = (scope, now);
        }
        (self.scope, self.failures) = (self.scope.with(scope), self.failures.saturating_add(1));
        let enough = match self.terms.max_failures {
            Some(set) => set,
            None if now.saturating_sub(self.failing_since) >= SECOND => ERRORS_IN_A_ROW,
            // A server that fails some of the time has short runs by chance.
            None => ERRORS_IN_A_ROW.max(self.recent_run(now).saturating_mul(4)),
        };
        if is_probing || self.failures >= enough {
            self.open(now + self.cooldown());
            self.cooldowns = self.cooldowns.saturating_add(1);
        }
    }

    fn recent_run(&self, now: Micros) -> u32 {
        if now.saturating_sub(self.flaky.1) < FLAKY_MEMORY { self.flaky.0 } else { 0 }
    }

    fn cooldown(&self) -> Micros {
        self.terms.cooldown.unwrap_or((SECOND << self.cooldowns.min(8)).min(LONGEST_DEFAULT_COOLDOWN))
    }

    fn open(&mut self, until: Micros) {
        (self.phase, self.outage) = (Phase::Open { until }, None);
        self.was_down |= self.scope == Scope::EVERYONE;
        self.new_batch();
    }

    fn close(&mut self) {
        (self.phase, self.cooldowns, self.was_down, self.outage) = (Phase::Closed, 0, false, None);
    }

    fn new_batch(&mut self) {
        (self.batch, self.trials) = (self.batch + 1, 0);
    }
}
