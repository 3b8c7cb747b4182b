//! Puts batches of lines into one order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use tidegate_core::Micros;

use super::flaws::{Flaw, Flaws};
use crate::record::{Batch, Record};

/// Time, sequence, file and line.
type Rank = (Micros, u64, usize, u64);

/// Past so many bytes the earliest lines go before their time, so that no log can use up the memory.
pub(super) const MOST_HELD: usize = 2 << 30;

#[derive(Debug, Default)]
pub(super) struct Window {
    /// Each waiting batch's next entry: its rank, the batch's place and its own.
    heads: BinaryHeap<Reverse<(Rank, usize, usize)>>,
    batches: Vec<Batch>,
    vacant: Vec<usize>,
    now: Micros,
    /// In bytes.
    held: usize,
    room: usize,
    pub(super) flaws: Flaws,
}

#[inline]
fn rank(batch: &Batch, index: usize) -> Option<Rank> {
    batch.entries.get(index).map(|entry| (entry.time, entry.sequence, batch.file, entry.line))
}

fn size(batch: &Batch) -> usize {
    size_of_val(&batch.entries[..]) + batch.text.len()
}

impl Window {
    pub(super) fn new(room: usize) -> Self {
        Self { room, ..Self::default() }
    }

    pub(super) fn add(&mut self, batch: Batch) {
        let Some(first) = rank(&batch, 0) else { return };
        let place = self.vacant.pop().unwrap_or_else(|| {
            self.batches.push(Batch::default());
            self.batches.len() - 1
        });
        self.held += size(&batch);
        self.batches[place] = batch;
        self.heads.push(Reverse((first, place, 0)));
    }

    /// Hands over every line from before `horizon`.
    pub(super) fn release<E>(
        &mut self,
        horizon: Micros,
        mut take: impl FnMut(Record) -> Result<(), E>,
    ) -> Result<(), E> {
        while let Some(&Reverse(((time, ..), place, mut index))) = self.heads.peek()
            && (time < horizon || self.held > self.room)
        {
            self.heads.pop();
            let rival = self.heads.peek().map(|Reverse((rank, ..))| *rank);
            let batch = &self.batches[place];
            // Most lines follow one from their own batch, and need not go through the heap.
            let next = loop {
                let record = batch.record(index);
                // Deciding it at a later time than its own would make up a burst.
                if record.entry.time < self.now {
                    self.flaws.add(batch.file, record.entry.line, Flaw::Late);
                } else {
                    self.now = record.entry.time;
                    take(record)?;
                }
                index += 1;
                match rank(batch, index) {
                    Some(next) if next.0 < horizon && rival.is_none_or(|rival| next < rival) => {}
                    next => break next,
                }
            };
            match next {
                Some(next) => self.heads.push(Reverse((next, place, index))),
                None => {
                    self.held -= size(&std::mem::take(&mut self.batches[place]));
                    self.vacant.push(place);
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Entry;

    #[test]
    fn a_full_window_lets_its_earliest_lines_go() {
        let (mut window, mut released) = (Window::new(2 * size_of::<Entry>()), Vec::new());
        for time in [30, 10, 20, 40, 5] {
            let mut batch = Batch { entries: vec![Entry::default()], ..Batch::default() };
            batch.entries[0].time = time;
            window.add(batch);
            let take = |record: Record| {
                released.push(record.entry.time);
                Ok::<_, ()>(())
            };
            window.release(0, take).unwrap();
        }
        assert_eq!((released, window.flaws.late), (vec![10, 20], 1));
    }
}
