//! Counts the newer requests that are still unanswered when a request ends.

const WORD_COUNT: usize = 64;
const WORD_BITS: u64 = u64::BITS as u64;
/// A whole number of words is kept free, so that the oldest and the newest request never share one.
const TRACKED_COUNT: u64 = (WORD_COUNT as u64 - 1) * WORD_BITS;

/// A ring with one bit for each of the latest requests, which is set while that request is unanswered.
#[derive(Clone, Copy, Debug)]
pub(super) struct SendOrder {
    words: [u64; WORD_COUNT],
    pub(super) sent_count: u64,
}

impl Default for SendOrder {
    fn default() -> Self {
        Self { words: [0; WORD_COUNT], sent_count: 0 }
    }
}

impl SendOrder {
    /// Returns the request's sequence number.
    pub(super) fn insert(&mut self) -> u64 {
        let (sequence, bit) = (self.sent_count, self.sent_count % WORD_BITS);
        let word = &mut self.words[sequence as usize / WORD_BITS as usize % WORD_COUNT];
        *word = if bit == 0 { 1 } else { *word | 1 << bit };
        self.sent_count += 1;
        sequence
    }

    /// Returns the number of newer requests that are unanswered. Any that have left the ring count as unanswered.
    pub(super) fn remove(&mut self, sequence: u64) -> usize {
        if sequence >= self.sent_count {
            return 0;
        }
        let first = sequence.max(self.sent_count.saturating_sub(TRACKED_COUNT));
        let get_index = |word: u64| word as usize % WORD_COUNT;
        let (first_word, first_bit) = (first / WORD_BITS, first % WORD_BITS);
        if first == sequence {
            self.words[get_index(first_word)] &= !(1 << first_bit);
        }
        let later_words = first_word + 1..=(self.sent_count - 1) / WORD_BITS;
        let tracked_count = (self.words[get_index(first_word)] >> first_bit).count_ones()
            + later_words.map(|word| self.words[get_index(word)].count_ones()).sum::<u32>();
        tracked_count as usize + first.saturating_sub(sequence + 1) as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_count_is_exact_within_the_ring_and_an_upper_bound_beyond_it() {
        let (mut order, mut unanswered) = (SendOrder::default(), Vec::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            unanswered.push(order.insert());
            if unanswered.len() > 1000 {
                let index = rng.usize(..unanswered.len());
                let sequence = unanswered.remove(index);
                let (actual, expected) = (order.remove(sequence), unanswered.len() - index);
                let is_tracked = order.sent_count - sequence <= TRACKED_COUNT;
                assert!(actual == expected || (!is_tracked && actual > expected), "{sequence}");
            }
        }
    }
}
