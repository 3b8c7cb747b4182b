//! The settings that protect a pool from a surge: its concurrency, its queue and its breakers.

use std::time::Duration;

use tidegate::policy::file::{self, Slots, Text};
use tidegate::surge::{Bounds, BreakerSettings, Concurrency, Queue};
use tidegate::{Policy, PolicyError};

use crate::gateway::plan::duration;

#[derive(Debug, PartialEq)]
pub(super) struct Protection {
    pub(super) concurrency: Concurrency,
    pub(super) queue: Queue,
    pub(super) breaker: Option<BreakerSettings>,
}

impl Protection {
    pub(super) fn read(policy: &Policy, pool: &file::Pool) -> Result<Self, PolicyError> {
        let time = |set: Option<Text<Duration>>| set.map(|set| duration(policy, Some(set), *set)).transpose();
        let mut queue = Queue::default();
        if let Some(written) = &pool.queue {
            if pool.concurrency.is_none() {
                let place = written.size.map(|size| size.place).or(written.wait.map(|wait| wait.place));
                let message = "nothing waits in this `queue` until the pool has a `concurrency`; set a number or `adaptive`";
                return Err(policy.error_at(place.unwrap_or(pool.servers[0].place), message));
            }
            let size = written.size.map(|size| size.value.try_into().unwrap_or(usize::MAX));
            queue = Queue { size, wait: time(written.wait)? };
        }
        let breaker = BreakerSettings {
            max_failures: pool.max_failures.map(|count| count.0.try_into().unwrap_or(u32::MAX)),
            cooldown: time(pool.cooldown)?,
            max_retry_after: time(pool.max_retry_after)?,
        };
        let off = pool.breaker.filter(|is_on| !**is_on);
        if let Some(off) = off.filter(|_| breaker != BreakerSettings::default()) {
            let message =
                "`max_failures`, `cooldown` and `max_retry_after` need the breaker; remove them or this";
            return Err(policy.error_at(off.place, message));
        }
        let concurrency =
            pool.concurrency.as_ref().map(|written| concurrency(policy, written)).transpose()?;
        Ok(Self {
            concurrency: concurrency.unwrap_or_default(),
            queue,
            breaker: off.is_none().then_some(breaker),
        })
    }
}

fn concurrency(policy: &Policy, written: &file::PoolConcurrency) -> Result<Concurrency, PolicyError> {
    if let Slots::Fixed(limit) = written.slots {
        return Ok(Concurrency::Fixed(limit.0));
    }
    let usual = Bounds::default();
    Ok(Concurrency::Adaptive(match (written.min, written.max) {
        (Some(min), Some(max)) if min.0 > max.0 => {
            return Err(policy.error_at(min.place, "`min` cannot be more than `max`"));
        }
        (Some(min), max) => Bounds { min: min.0, max: max.map_or(usual.max.max(min.0), |max| max.0) },
        (None, Some(max)) => Bounds { min: usual.min.min(max.0), max: max.0 },
        (None, None) => usual,
    }))
}
