//! Each algorithm's definition, worked out from the whole history with no stored state.

use tidegate_core::{Algorithm, Micros, Rule};

#[derive(Clone)]
pub(crate) struct Model {
    algorithm: Algorithm,
    count: i128,
    period: i128,
    /// The time and cost of every admitted request.
    pub(crate) history: Vec<(i128, i128)>,
}

impl Model {
    pub(crate) fn new(rule: &Rule) -> Self {
        let rate = rule.rate();
        Self {
            algorithm: rule.algorithm(),
            count: rate.count().into(),
            period: rate.period().length().into(),
            history: vec![],
        }
    }

    /// The delay before the request passes, or `None` if it is refused.
    pub(crate) fn admits(&self, now: Micros, cost: u64) -> Option<Micros> {
        let (count, period, now, cost) = (self.count, self.period, i128::from(now), i128::from(cost));
        if count == 0 {
            return None;
        }
        let at_once = |fits: bool| fits.then_some(0);
        let in_micros = |scaled: i128| (scaled.max(0) as u128).div_ceil(count as u128) as Micros;
        match self.algorithm {
            Algorithm::TokenBucket { burst, wait } => {
                // What is out of the bucket is the worst excess of spending over refill in any stretch up to now.
                let excess =
                    |&(since, _): &(i128, i128)| self.spent(since..=now) * period - (now - since) * count;
                let missing = self.history.iter().map(excess).max().unwrap_or(0).max(0);
                let burst = burst.map_or(count, i128::from);
                let shortfall = missing + (cost - burst) * period;
                (cost <= burst && shortfall <= wait.as_micros() as i128 * count)
                    .then(|| if cost == 0 { 0 } else { in_micros(shortfall) })
            }
            Algorithm::LeakyBucket { queue } => {
                // Times here are multiplied by the count, so that a unit leaves every `period`.
                let (mut free, mut waiting) = (0, 0);
                for &(at, units) in &self.history {
                    let first = free.max(at * count);
                    free = first + units * period;
                    waiting += units - ((now * count - first).div_euclid(period) + 1).clamp(0, units);
                }
                let queue = queue.map_or(count, i128::from);
                let idle = free <= now * count;
                (waiting + cost <= queue || (idle && cost == 1))
                    .then(|| if cost == 0 { 0 } else { in_micros(free - now * count) })
            }
            Algorithm::FixedWindow => at_once(self.spent(now - now % period..=now) + cost <= count),
            Algorithm::AnchoredWindow => {
                let start = self
                    .history
                    .iter()
                    .fold(-period, |start, &(at, _)| if at < start + period { start } else { at });
                at_once(if now < start + period { self.spent(start..=now) } else { 0 } + cost <= count)
            }
            Algorithm::SlidingWindow => {
                let start = now - now % period;
                let previous = self.spent(start - period..=start - 1) * (period - (now - start));
                at_once(previous + (self.spent(start..=now) + cost) * period <= count * period)
            }
            Algorithm::SlidingLog => at_once(self.spent(now - period + 1..=now) + cost <= count),
        }
    }

    pub(crate) fn record(&mut self, now: Micros, cost: u64) {
        self.history.extend((cost > 0).then_some((now.into(), cost.into())));
    }

    fn spent(&self, during: std::ops::RangeInclusive<i128>) -> i128 {
        self.history.iter().filter(|(at, _)| during.contains(at)).map(|(_, cost)| cost).sum()
    }
}
