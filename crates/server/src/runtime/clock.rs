//! A coarse clock for timeouts, one per thread.
//!
//! Almost no timeout ever fires, so setting one should cost almost nothing. Here it is a store into a table that the
//! thread scans ten times a second: no clock is read and no timer wheel is touched. A timeout is never early, and
//! at most two ticks late.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use slab::Slab;
use tokio::time::{MissedTickBehavior, interval};

const TICK_MILLIS: u64 = 100;

thread_local! {
    static NOW: Cell<Tick> = const { Cell::new(Tick(0)) };
    static ALARMS: RefCell<Slab<(Tick, Waker)>> = const { RefCell::new(Slab::new()) };
}

/// A time on this thread's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(u64);

impl Tick {
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn now() -> Self {
        NOW.get()
    }

    /// When `duration` has surely passed, given that `self` may have been a tick old when it was read.
    pub(crate) fn after(self, duration: Duration) -> Self {
        let millis = u64::try_from(duration.as_millis()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(millis).saturating_add(TICK_MILLIS))
    }

    /// So many milliseconds later, but not in the future.
    pub(super) fn catch_up(self, millis: usize) -> Self {
        Self(self.0 + millis as u64).min(Self::now())
    }

    /// Zero for a time in the future.
    pub(super) fn elapsed_millis(self) -> u64 {
        Self::now().0.saturating_sub(self.0)
    }

    pub(crate) fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

pub(super) async fn run() {
    let mut ticks = interval(Duration::from_millis(TICK_MILLIS));
    // A thread that was frozen has not given its peers their time.
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks.tick().await;
    loop {
        ticks.tick().await;
        NOW.set(Tick(Tick::now().0 + TICK_MILLIS));
        wake_due(Tick::now());
    }
}

/// Makes every task that has an alarm work out its deadline again.
pub(super) fn wake_all() {
    wake_due(Tick::NEVER);
}

fn wake_due(now: Tick) {
    ALARMS.with_borrow_mut(|alarms| {
        for (_, (due, waker)) in alarms.iter_mut().filter(|(_, (due, _))| *due <= now) {
            *due = Tick::NEVER;
            waker.wake_by_ref();
        }
    });
}

/// Wakes a task at a deadline that is free to move.
#[derive(Debug, Default)]
pub(crate) struct Alarm {
    slot: Option<usize>,
    this_thread: PhantomData<*const ()>,
}

impl Alarm {
    pub(crate) fn poll_at(&mut self, cx: &Context, due: Tick) -> Poll<()> {
        if due.has_passed() {
            return Poll::Ready(());
        }
        ALARMS.with_borrow_mut(|alarms| match self.slot {
            Some(slot) => {
                let alarm = &mut alarms[slot];
                alarm.0 = due;
                alarm.1.clone_from(cx.waker());
            }
            None => self.slot = Some(alarms.insert((due, cx.waker().clone()))),
        });
        Poll::Pending
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        if let Some(slot) = self.slot {
            ALARMS.with_borrow_mut(|alarms| alarms.remove(slot));
        }
    }
}

/// Times the gaps in a stream, counting only while its reader is waiting.
#[derive(Debug, Default)]
pub(crate) struct Silence {
    since: Option<Tick>,
    alarm: Alarm,
}

impl Silence {
    /// Ready once nothing has come for `limit`. `other_activity` is the last sign of life from elsewhere.
    pub(crate) fn poll(&mut self, cx: &Context, limit: Duration, other_activity: Tick) -> Poll<()> {
        let since = *self.since.get_or_insert_with(Tick::now);
        self.alarm.poll_at(cx, since.max(other_activity).after(limit))
    }

    pub(crate) fn end(&mut self) {
        self.since = None;
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_alarm_is_never_early_and_at_most_two_ticks_late() {
        tokio::spawn(run());
        for (offset, millis) in [(0, 1), (99, 100), (1, 250), (37, 60_000)] {
            sleep(Duration::from_millis(offset)).await;
            let (started, wanted) = (Instant::now(), Duration::from_millis(millis));
            let (mut alarm, due) = (Alarm::default(), Tick::now().after(wanted));
            poll_fn(|cx| alarm.poll_at(cx, due)).await;
            let late = started.elapsed().checked_sub(wanted).expect("it was early");
            assert!(late <= Duration::from_millis(2 * TICK_MILLIS), "{late:?} late");
        }
        assert!(ALARMS.with_borrow(Slab::is_empty));
    }
}
