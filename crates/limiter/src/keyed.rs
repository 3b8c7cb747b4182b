//! A limiter per key, with no policy file or runtime.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use tidegate_core::{
    Admission, Algorithm, Gauge, Meter, Micros, Operation, ParseError, Rate, Rule, RuleError, Verdict,
};

use crate::line::{Lines, Slot};
use crate::store::{Charge, Charges, DEFAULT_MAX_COUNTERS, Key, MemoryStore};
use crate::zoned::ZonedRule;
use crate::{Clock, MemoryStats};

/// Limits how often each key may act. Clones share their counters, and idle keys are forgotten by themselves.
///
/// ```
/// let limiter = tidegate::RateLimiter::new("100/min")?;
/// let outcome = limiter.check("alice");
/// assert!(outcome.is_allowed() && outcome.remaining() == 99);
/// # Ok::<(), tidegate::BuildError>(())
/// ```
#[derive(Clone, Debug)]
pub struct RateLimiter {
    rules: Arc<[ZonedRule]>,
    store: Arc<MemoryStore>,
    lines: Arc<Lines>,
}

impl RateLimiter {
    /// One limit with its default algorithm: a token bucket, or a fixed window for a day or more.
    pub fn new(rate: &str) -> Result<Self, BuildError> {
        Self::builder().limit(rate).build()
    }

    pub fn builder() -> RateLimiterBuilder {
        RateLimiterBuilder { rules: Vec::new(), zone: None, clock: None, max_counters: DEFAULT_MAX_COUNTERS }
    }

    /// Spends one unit of every limit, or none if any refuses.
    #[inline]
    pub fn check<K: Hash + ?Sized>(&self, key: &K) -> Outcome {
        self.check_n(key, 1)
    }

    /// Spends `cost` units of every limit, or none if any refuses. A cost of 0 looks without spending.
    #[inline]
    pub fn check_n<K: Hash + ?Sized>(&self, key: &K, cost: u64) -> Outcome {
        self.decide(self.digest(key), cost)
    }

    /// Waits until one unit can be spent, and spends it. See [`wait_n`](Self::wait_n).
    pub async fn wait<K: Hash + ?Sized>(&self, key: &K) -> Result<Outcome, NeverFits> {
        self.wait_n(key, 1).await
    }

    /// Waits until `cost` units can be spent, and spends them. Those who wait on one key go in the order
    /// they came, and one whose future is dropped gives up its place. On the system's clock this needs
    /// a tokio runtime with timers.
    pub async fn wait_n<K: Hash + ?Sized>(&self, key: &K, cost: u64) -> Result<Outcome, NeverFits> {
        if self.rules.iter().any(|zoned| cost.max(1) > zoned.rule.size()) {
            return Err(NeverFits);
        }
        let key = self.digest(key);
        let mut place = self.lines.enter().join(key, Slot::default(), None);
        place.turn().await;
        loop {
            let outcome = self.decide(key, cost);
            let pause = outcome.retry_after().unwrap_or(outcome.delay());
            self.store.clock().sleep_until(outcome.now + tidegate_core::micros(pause)).await;
            if outcome.is_allowed() {
                return Ok(outcome);
            }
        }
    }

    /// Forgets what a key has used.
    pub fn reset<K: Hash + ?Sized>(&self, key: &K) {
        let key = self.digest(key);
        (0..self.rules.len()).for_each(|index| self.store.reset(key_of_rule(key, index)));
    }

    pub fn stats(&self) -> MemoryStats {
        self.store.stats()
    }

    #[inline]
    fn digest<K: Hash + ?Sized>(&self, key: &K) -> Key {
        let mut hasher = self.store.hasher();
        key.hash(&mut hasher);
        Key(hasher.finish())
    }

    #[inline]
    fn decide(&self, key: Key, cost: u64) -> Outcome {
        let now = self.store.clock().now();
        let [only] = &*self.rules else { return self.decide_several(key, cost, now) };
        let operation = only.plan(cost, now);
        match operation.gauge {
            // Spelling the gauge out lets the compiler leave the other algorithms out of the default one's path.
            Gauge::Meter(Meter::Drain(drain)) => self.decide_one(
                &only.rule,
                key,
                &Operation { gauge: Gauge::Meter(Meter::Drain(drain)), ..operation },
                now,
            ),
            _ => self.decide_several(key, cost, now),
        }
    }

    #[inline(always)]
    fn decide_one(&self, rule: &Rule, key: Key, operation: &Operation, now: Micros) -> Outcome {
        let reading = self.store.apply_one(key, operation, now);
        Outcome {
            verdict: rule.verdict(operation, &reading, reading.fits),
            limit: rule.size(),
            now: reading.now,
        }
    }

    #[inline(never)]
    fn decide_several(&self, key: Key, cost: u64, now: Micros) -> Outcome {
        let plan = |(index, zoned): (usize, &ZonedRule)| {
            Charge::new(key_of_rule(key, index), zoned.plan(cost, now), false)
        };
        let mut charges: Charges = self.rules.iter().enumerate().map(plan).collect();
        let charged = self.store.apply(&mut charges, now);

        let mut overall = Admission::Admitted { delay: 0 };
        let mut tightest = Outcome {
            verdict: Verdict { admission: overall, remaining: u64::MAX, whole_at: now },
            limit: 0,
            now,
        };
        for (ZonedRule { rule, .. }, charge) in self.rules.iter().zip(&charges) {
            let verdict = rule.verdict(&charge.operation, &charge.reading, charged);
            overall = overall.max(verdict.admission);
            if verdict.binds_more_than(&tightest.verdict, 1, 1) {
                tightest = Outcome { verdict, limit: rule.size(), now };
            }
        }
        tightest.verdict.admission = overall;
        tightest
    }
}

/// Changes only the low bits, so that all of a key's counters are in one shard.
fn key_of_rule(key: Key, index: usize) -> Key {
    Key(key.0 ^ u64::from((index as u32).wrapping_mul(0x9e37_79b9)))
}

/// What a [`RateLimiter`] decided. Its numbers are those of the limit with the least left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "the caller has to act on a refusal"]
pub struct Outcome {
    verdict: Verdict,
    limit: u64,
    now: Micros,
}

impl Outcome {
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.verdict.admission.is_admitted()
    }

    /// How long an allowed caller should pause first. Zero except under a leaky bucket or a token bucket's `wait`.
    pub fn delay(&self) -> Duration {
        Duration::from_micros(self.verdict.admission.delay())
    }

    /// After how long the same call passes, if nobody else spends. `None` if it was allowed or can never fit.
    pub fn retry_after(&self) -> Option<Duration> {
        self.verdict.admission.retry_after().map(Duration::from_micros)
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Exactly this many more units pass now.
    #[inline]
    pub fn remaining(&self) -> u64 {
        self.verdict.remaining
    }

    /// After how long the limit is whole again.
    pub fn reset_after(&self) -> Duration {
        Duration::from_micros(self.verdict.whole_at.saturating_sub(self.now))
    }
}

/// No wait would help: the cost is more than a limit can ever hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the cost is more than the limit can ever hold")]
pub struct NeverFits;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    #[error(transparent)]
    Rate(#[from] ParseError),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error("`{0}` is not an IANA time zone, such as `Europe/Berlin`")]
    TimeZone(String),
    #[error("a limiter needs at least one limit")]
    NoLimit,
}

/// ```
/// use tidegate::{Algorithm, RateLimiter};
///
/// let limiter = RateLimiter::builder()
///     .limit_with("10/s", Algorithm::TokenBucket { burst: Some(20), wait: Default::default() })
///     .limit("10k/day")
///     .timezone("Asia/Singapore")
///     .build()?;
/// assert_eq!(limiter.check_n(&42, 5).remaining(), 15);
/// # Ok::<(), tidegate::BuildError>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct RateLimiterBuilder {
    rules: Vec<Result<Rule, BuildError>>,
    zone: Option<String>,
    clock: Option<Clock>,
    max_counters: usize,
}

impl RateLimiterBuilder {
    /// Adds a limit with its default algorithm.
    pub fn limit(self, rate: &str) -> Self {
        self.add(rate, Algorithm::default_for)
    }

    pub fn limit_with(self, rate: &str, algorithm: Algorithm) -> Self {
        self.add(rate, |_| algorithm)
    }

    /// Adds a limit that was made from numbers, not text.
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(Ok(rule));
        self
    }

    fn add(mut self, rate: &str, algorithm: impl FnOnce(Rate) -> Algorithm) -> Self {
        self.rules.push(
            rate.parse().map_err(BuildError::from).and_then(|rate| Ok(Rule::new(rate, algorithm(rate))?)),
        );
        self
    }

    /// The IANA zone whose midnight starts a fixed window's day, week, month or year. The default is UTC.
    pub fn timezone(self, name: &str) -> Self {
        Self { zone: Some(name.to_owned()), ..self }
    }

    pub fn clock(self, clock: impl Into<Clock>) -> Self {
        Self { clock: Some(clock.into()), ..self }
    }

    /// Past this many counters, 4,000,000 by default, the least used are dropped.
    pub fn max_counters(self, max_counters: usize) -> Self {
        Self { max_counters: max_counters.max(1), ..self }
    }

    pub fn build(self) -> Result<RateLimiter, BuildError> {
        let zone = match self.zone {
            Some(name) => TimeZone::get(&name).map_err(|_| BuildError::TimeZone(name))?,
            None => TimeZone::UTC,
        };
        if self.rules.is_empty() {
            return Err(BuildError::NoLimit);
        }
        let rules = self
            .rules
            .into_iter()
            .map(|rule| Ok(ZonedRule::new(rule?, &zone)))
            .collect::<Result<_, BuildError>>()?;
        let store = MemoryStore::new(self.max_counters, self.clock.unwrap_or_default());
        Ok(RateLimiter { rules, lines: Lines::new(store.clone()), store })
    }
}
