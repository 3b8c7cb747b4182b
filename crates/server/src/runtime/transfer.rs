//! How long a request has waited for its client to send or to read.

use std::cell::Cell;

use super::clock::Tick;

/// A client that is this far behind a rate of one byte per millisecond is paused or has stalled.
const MAX_LAG_MILLIS: i64 = 1_000;
/// Earlier progress excuses a pause of up to this long. Socket buffers make a steady transfer look like bursts.
const MAX_CREDIT_MILLIS: i64 = 10_000;

/// How a client is keeping up with a transfer that waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransferState {
    Steady,
    /// It has stopped recently, after earlier progress.
    Paused,
    /// It is so many milliseconds behind.
    Stalled(u64),
}

/// What a request can be waiting for its client to do.
#[derive(Clone, Copy, Debug)]
pub(super) enum ClientWait {
    Upload,
    Download,
}

#[derive(Debug, Default)]
pub(super) struct TransferProgress {
    /// For each [`ClientWait`].
    is_waiting: [Cell<bool>; 2],
    updated_at: Cell<Tick>,
    /// The time spent waiting, less a millisecond for each byte transferred since.
    recent_lag_millis: Cell<i64>,
    /// The same, but down to minus [`MAX_CREDIT_MILLIS`].
    lag_millis: Cell<i64>,
}

impl TransferProgress {
    #[inline]
    pub(super) fn set_waiting(&self, wait: ClientWait, is_waiting: bool) {
        self.update_lag();
        self.is_waiting[wait as usize].set(is_waiting);
    }

    #[inline]
    pub(super) fn record_bytes(&self, byte_count: usize) {
        self.update_lag();
        self.recent_lag_millis.update(|lag| (lag - byte_count as i64).max(0));
        self.lag_millis.update(|lag| (lag - byte_count as i64).max(-MAX_CREDIT_MILLIS));
    }

    /// `None` unless the request is waiting for its client.
    pub(super) fn get_state(&self) -> Option<TransferState> {
        self.update_lag();
        self.waits_for_client().then(|| match self.lag_millis.get() {
            lag @ MAX_LAG_MILLIS.. => TransferState::Stalled(lag as u64),
            _ if self.recent_lag_millis.get() >= MAX_LAG_MILLIS => TransferState::Paused,
            _ => TransferState::Steady,
        })
    }

    fn waits_for_client(&self) -> bool {
        self.is_waiting.iter().any(Cell::get)
    }

    #[inline]
    fn update_lag(&self) {
        let elapsed_millis = self.updated_at.replace(Tick::now()).elapsed_millis() as i64;
        if self.waits_for_client() {
            self.recent_lag_millis.update(|lag| lag + elapsed_millis);
            self.lag_millis.update(|lag| lag + elapsed_millis);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Transfers `initial_bytes` at once, and then `bytes_per_second` for `seconds`.
    async fn simulate_transfer(
        initial_bytes: usize,
        bytes_per_second: usize,
        seconds: u64,
    ) -> Option<TransferState> {
        let progress = TransferProgress::default();
        progress.set_waiting(ClientWait::Upload, true);
        progress.record_bytes(initial_bytes);
        for _ in 0..2 * seconds {
            tokio::time::sleep(Duration::from_millis(500)).await;
            progress.record_bytes(bytes_per_second / 2);
        }
        progress.get_state()
    }

    #[tokio::test(start_paused = true)]
    async fn earlier_progress_excuses_a_pause_for_a_bounded_time() {
        tokio::spawn(crate::runtime::clock::run());
        assert_eq!(TransferProgress::default().get_state(), None);
        assert_eq!(simulate_transfer(0, 1_400, 30).await, Some(TransferState::Steady));
        assert_eq!(simulate_transfer(1 << 30, 0, 9).await, Some(TransferState::Paused));
        assert!(matches!(simulate_transfer(1 << 30, 0, 12).await, Some(TransferState::Stalled(_))));
        assert!(matches!(simulate_transfer(1, 2, 2).await, Some(TransferState::Stalled(_))));
    }
}
