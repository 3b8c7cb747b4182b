//! Why a client looks abusive.

use tidegate::words::number;

use crate::run::{Client, Spread};

/// Fewer answers of a kind say nothing of a client.
const TELLING: u32 = 20;

/// Below one a second, nobody is heavy.
const LEAST_HEAVY: u32 = 60;

/// What ordinary clients do.
#[derive(Debug)]
pub(super) struct Norm {
    median: u32,
    heavy: u32,
}

impl Norm {
    /// From all clients' peaks in a minute.
    pub(super) fn of(peaks: &Spread) -> Self {
        let median = peaks.percentile(50);
        // A whole class of busy clients is not abuse, but among a few the ninetieth would be the abuser itself.
        let busy = if peaks.clients() >= 10 { peaks.percentile(90) } else { median };
        Self { median, heavy: LEAST_HEAVY.max(median.saturating_mul(10)).max(busy.saturating_mul(3)) }
    }

    pub(super) fn reasons(&self, client: &Client) -> Vec<String> {
        let peak = client.minute.most;
        let heavy = (peak >= self.heavy).then(|| {
            format!(
                "sent {} in a minute, where the median client's peak is {}",
                number(peak),
                number(self.median)
            )
        });
        let answers = [
            (client.denied, "401 or 403, as in guessing credentials"),
            (client.not_found, "404, as in scanning for paths"),
            (client.throttled, "429, and it did not back off"),
        ];
        let telling = answers
            .into_iter()
            .filter(|(count, _)| *count >= TELLING && 2 * u64::from(*count) >= client.requests);
        let all = number(client.requests);
        heavy
            .into_iter()
            .chain(telling.map(|(count, sign)| format!("{} of {all} got {sign}", number(count))))
            .collect()
    }
}
