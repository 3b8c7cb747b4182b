//! Numbers filed under path patterns, a segment at a time.

use std::borrow::Cow;

use super::Candidates;
use super::globs::ByGlob;
use crate::policy::pattern::{PathPattern, Segment};

#[derive(Debug, Default)]
pub(crate) struct ByPath {
    next: ByGlob<ByPath>,
    ending: Vec<u32>,
    /// The patterns that go on with `**`, by what follows that, from its last segment backwards.
    tails: Option<Box<ByPath>>,
}

impl ByPath {
    pub(crate) fn insert(&mut self, pattern: &PathPattern, number: u32) {
        let mut node = pattern.head.iter().fold(self, Self::child);
        if let Some(tail) = &pattern.tail {
            node = tail.iter().rev().fold(&mut **node.tails.get_or_insert_default(), Self::child);
        }
        node.ending.push(number);
    }

    fn child(&mut self, segment: &Segment) -> &mut Self {
        self.next.entry(&segment.glob, true)
    }

    /// Adds the number of every pattern that matches, and perhaps of some that do not.
    pub(crate) fn collect(&self, segments: &[Cow<[u8]>], found: &mut Candidates) {
        if let Some(tails) = &self.tails {
            tails.collect_backwards(segments, found);
        }
        match segments.split_first() {
            Some((first, rest)) => self.next.visit(first, true, |child| child.collect(rest, found)),
            None => found.extend_from_slice_copy(&self.ending),
        }
    }

    fn collect_backwards(&self, segments: &[Cow<[u8]>], found: &mut Candidates) {
        found.extend_from_slice_copy(&self.ending);
        if let Some((last, rest)) = segments.split_last() {
            self.next.visit(last, true, |child| child.collect_backwards(rest, found));
        }
    }
}
