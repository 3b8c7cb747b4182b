//! The limit while no capacity is known: well above recent demand, and quick to follow more.
//!
//! It keeps most of a sudden flood in the fair queue during the few response times that it takes to recognise one.

use crate::surge::MILLISECOND;
use crate::surge::load::Load;
use crate::{Micros, SECOND};

const LEAST: f64 = 16.0;
/// With no answer for so long, the requests in flight are slow ones, and the limit doubles.
const SILENCE: Micros = 200 * MILLISECOND;
/// It doubles at least this often unless latency is climbing, since a slow service's answers raise it too slowly.
const LONGEST_STEP: Micros = 600 * MILLISECOND;
const PARALLELISM_HEADROOM: f64 = 3.0;
/// About how long a limit that is not needed lasts.
const MEMORY: Micros = 30 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Ramp {
    limit: f64,
    changed: Micros,
    /// When requests began to wait or it last doubled, and what it was then.
    step: (Micros, f64),
    /// Whether it has grown for `SILENCE` since the last answer. It then quadruples.
    is_silent: bool,
}

impl Ramp {
    pub(super) fn starting(now: Micros, limit: f64) -> Self {
        let limit = limit.max(LEAST);
        Self { limit, changed: now, step: (now, limit), is_silent: false }
    }

    pub(super) fn limit(&self) -> usize {
        self.limit as usize
    }

    /// One more for each answer doubles the limit in a response time.
    pub(super) fn note_answer(&mut self, load: Load) {
        self.is_silent = false;
        let wanted = LEAST + 2.0 * load.total();
        let unused = (self.limit - wanted).max(0.0);
        let lapsed = (load.now.saturating_sub(self.changed) as f64 / MEMORY as f64).min(1.0);
        (self.limit, self.changed) = ((self.limit + 1.0).min(wanted + unused * (1.0 - lapsed)), load.now);
    }

    /// While requests wait, raises the limit to a multiple of the number that are known to run in parallel.
    pub(super) fn follow_parallelism(&mut self, load: Load, parallelism: f64) {
        if load.queued > 0 {
            self.limit = self.limit.max((PARALLELISM_HEADROOM * parallelism).min(LEAST + 2.0 * load.total()));
        }
    }

    pub(super) fn note_time(&mut self, load: Load, is_climbing: bool) {
        let since = |time: Micros| load.now.saturating_sub(time);
        if load.unanswered == 0 {
            self.changed = load.now;
        }
        if load.queued > 0 && since(self.changed) >= SILENCE {
            let factor = if self.is_silent { 4.0 } else { 2.0 };
            let limit = (factor * self.limit).min(2.0 * load.total());
            *self = Self { is_silent: true, ..Self::starting(load.now, limit) };
        } else if load.queued == 0 || is_climbing {
            self.step = (load.now, self.limit);
        } else {
            // Answers raise the limit this little only if requests take seconds.
            let is_slow = self.limit - self.step.1 <= self.step.1 / 12.0;
            let (duration, factor) = if is_slow { (SILENCE, 3.0) } else { (LONGEST_STEP, 2.0) };
            if since(self.step.0) >= duration {
                let limit = (factor * self.step.1).min(2.0 * load.total());
                *self = Self::starting(load.now, self.limit.max(limit));
            }
        }
    }
}
