//! A compact map that readers share without a lock. A change copies one small shard.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use hashbrown::HashTable;

const SHARDS: usize = 1024;

/// Fixed-size data and `N` strings, which lie end to end in the shard's text.
struct Record<T, const N: usize> {
    data: T,
    hash: u64,
    start: u32,
    lengths: [u16; N],
    /// Only in a set of changes: the record is to be removed.
    gone: bool,
}

struct Shard<T, const N: usize> {
    index: HashTable<u32>,
    records: Vec<Record<T, N>>,
    text: String,
}

/// What tells records apart.
pub(super) trait Identity: Copy {
    fn identity<'a>(&'a self, first_text: &'a str) -> &'a [u8];
}

impl<T: Identity, const N: usize> Shard<T, N> {
    fn new() -> Self {
        Self { index: HashTable::new(), records: Vec::new(), text: String::new() }
    }

    fn texts(&self, record: &Record<T, N>) -> [&str; N] {
        let mut end = record.start as usize;
        record.lengths.map(|length| {
            end += usize::from(length);
            &self.text[end - usize::from(length)..end]
        })
    }

    fn identity<'a>(&'a self, record: &'a Record<T, N>) -> &'a [u8] {
        record.data.identity(&self.text[record.start as usize..][..record.lengths[0].into()])
    }

    fn find(&self, hash: u64, identity: &[u8]) -> Option<u32> {
        self.index.find(hash, |at| self.identity(&self.records[*at as usize]) == identity).copied()
    }

    fn push(&mut self, hash: u64, data: T, texts: [&str; N], gone: bool) {
        let (start, lengths) = (self.text.len() as u32, texts.map(|text| text.len() as u16));
        self.text.extend(texts);
        self.records.push(Record { data, hash, start, lengths, gone });
    }

    /// Makes the records findable. Doing so as they come would miss the cache for each.
    fn indexed(mut self) -> Self {
        self.index = HashTable::with_capacity(self.records.len());
        for (at, record) in (0..).zip(&self.records) {
            self.index.insert_unique(record.hash, at, |at| self.records[*at as usize].hash);
        }
        self
    }

    /// A copy with `changes` made, and no room to spare.
    fn with(&self, changes: &Self) -> Self {
        let count = self.records.len() + changes.records.len();
        let mut next = Self {
            index: HashTable::new(),
            records: Vec::with_capacity(count),
            text: String::with_capacity(self.text.len() + changes.text.len()),
        };
        let kept =
            self.records.iter().filter(|record| changes.find(record.hash, self.identity(record)).is_none());
        let added = changes.records.iter().filter(|record| !record.gone);
        for (shard, record) in kept.map(|record| (self, record)).chain(added.map(|record| (changes, record)))
        {
            next.push(record.hash, record.data, shard.texts(record), false);
        }
        next.indexed()
    }
}

/// The table's own hashing uses the lowest and highest bits.
fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

pub(super) struct Table<T, const N: usize>(Box<[ArcSwap<Shard<T, N>>]>);

impl<T: Identity, const N: usize> Table<T, N> {
    pub(super) fn new() -> Self {
        Self((0..SHARDS).map(|_| ArcSwap::from_pointee(Shard::new())).collect())
    }

    pub(super) fn find(&self, hash: u64, identity: &[u8]) -> Option<Found<T, N>> {
        let shard = self.0[shard_of(hash)].load();
        shard.find(hash, identity).map(|at| Found { shard, at })
    }

    pub(super) fn len(&self) -> u64 {
        self.0.iter().map(|shard| shard.load().records.len() as u64).sum()
    }

    /// With `replaces_all`, records that are not in `changes` are removed. Only one thread may call this.
    pub(super) fn apply(&self, changes: Changes<T, N>, replaces_all: bool) {
        for (shard, changes) in
            self.0.iter().zip(changes.0).filter(|(_, changes)| replaces_all || !changes.records.is_empty())
        {
            let next = match replaces_all {
                true => Shard::new().with(&changes),
                false => shard.load().with(&changes.indexed()),
            };
            shard.store(Arc::new(next));
        }
    }
}

/// Records to add, replace or remove, each at most once.
pub(super) struct Changes<T, const N: usize>(Vec<Shard<T, N>>);

impl<T: Identity, const N: usize> Changes<T, N> {
    pub(super) fn new() -> Self {
        Self((0..SHARDS).map(|_| Shard::new()).collect())
    }

    pub(super) fn push(&mut self, hash: u64, data: T, texts: [&str; N], gone: bool) {
        self.0[shard_of(hash)].push(hash, data, texts, gone);
    }

    /// Visits them a shard at a time, so that looking their hashes up in a table stays in the cache.
    pub(super) fn for_each(self, mut visit: impl FnMut(T, [&str; N], bool)) {
        for shard in self.0 {
            shard.records.iter().for_each(|record| visit(record.data, shard.texts(record), record.gone));
        }
    }
}

/// A record as it was when found.
pub(super) struct Found<T, const N: usize> {
    shard: Guard<Arc<Shard<T, N>>>,
    at: u32,
}

impl<T: Identity, const N: usize> Found<T, N> {
    pub(super) fn data(&self) -> &T {
        &self.shard.records[self.at as usize].data
    }

    pub(super) fn text(&self, which: usize) -> &str {
        let record = &self.shard.records[self.at as usize];
        let start = record.lengths[..which]
            .iter()
            .fold(record.start as usize, |at, length| at + usize::from(*length));
        &self.shard.text[start..][..record.lengths[which].into()]
    }
}
