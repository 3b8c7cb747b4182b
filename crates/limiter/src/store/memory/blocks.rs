//! The counters whose clients are refused for a time, whatever they have left.

use hashbrown::HashMap;
use tidegate_core::Micros;

use crate::store::Key;

/// How many blocks an eviction compares.
const SAMPLE: usize = 16;

/// When each ends. A shard that has none, as nearly all do, pays one comparison for them.
#[derive(Debug, Default)]
pub(super) struct Blocks(Option<Box<HashMap<Key, Micros>>>);

impl Blocks {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |ends| ends.len())
    }

    /// 0 if there is none in force.
    #[inline(always)]
    pub(super) fn end(&self, key: Key, now: Micros) -> Micros {
        self.0.as_ref().and_then(|ends| ends.get(&key).copied()).filter(|end| *end > now).unwrap_or(0)
    }

    /// An end that has come lifts the block.
    pub(super) fn set(&mut self, key: Key, end: Micros, now: Micros) {
        if end <= now {
            self.0.as_mut().and_then(|ends| ends.remove(&key));
            return;
        }
        let ends = self.0.get_or_insert_default();
        if ends.len() == ends.capacity() {
            ends.retain(|_, end| *end > now);
            ends.reserve(ends.len() / 8 + 1);
        }
        ends.insert(key, end);
    }

    pub(super) fn sweep(&mut self, now: Micros) {
        self.0.take_if(|ends| {
            ends.retain(|_, end| *end > now);
            ends.shrink_to(4 * ends.len());
            ends.is_empty()
        });
    }

    /// Removes the one that ends first among a few, and returns its end.
    pub(super) fn evict(&mut self) -> Option<Micros> {
        let ends = self.0.as_mut()?;
        let key = *ends.iter().take(SAMPLE).min_by_key(|(_, end)| **end)?.0;
        ends.remove(&key)
    }
}
