//! The bytes that a counter's key is made from.

use std::ops::{Deref, DerefMut};

const SHORT: usize = 128;

/// A limit's name and a client's values, each with a tag and a length so that no two lists read alike.
///
/// Every request builds one a limit from pieces of a few bytes, and a `SmallVec` takes several times as long for each.
#[derive(Clone)]
pub(crate) enum CounterName {
    Short([u8; SHORT], usize),
    Long(Vec<u8>),
}

impl CounterName {
    #[inline]
    pub(crate) fn new() -> Self {
        Self::Short([0; SHORT], 0)
    }

    pub(crate) fn from_slice(bytes: &[u8]) -> Self {
        let mut name = Self::new();
        name.push(bytes);
        name
    }

    #[inline(always)]
    pub(super) fn push(&mut self, piece: &[u8]) {
        if let Self::Short(bytes, length) = self
            && let Some(room) = bytes[*length..].get_mut(..piece.len())
        {
            room.copy_from_slice(piece);
            *length += piece.len();
        } else {
            self.push_long(piece);
        }
    }

    #[cold]
    fn push_long(&mut self, piece: &[u8]) {
        match self {
            Self::Short(..) => *self = Self::Long([&self[..], piece].concat()),
            Self::Long(bytes) => bytes.extend_from_slice(piece),
        }
    }

    pub(super) fn truncate(&mut self, most: usize) {
        match self {
            Self::Short(_, length) => *length = most.min(*length),
            Self::Long(bytes) => bytes.truncate(most),
        }
    }
}

impl Deref for CounterName {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short(bytes, length) => &bytes[..*length],
            Self::Long(bytes) => bytes,
        }
    }
}

impl DerefMut for CounterName {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Short(bytes, length) => &mut bytes[..*length],
            Self::Long(bytes) => bytes,
        }
    }
}

impl PartialEq for CounterName {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_of_any_length_holds_what_a_vector_would() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut name, mut expected) = (CounterName::new(), Vec::new());
            for _ in 0..8 {
                let piece: Vec<_> = (0..random.usize(..SHORT)).map(|_| random.u8(..)).collect();
                let kept = random.usize(..3 * SHORT);
                name.push(&piece);
                name.truncate(kept);
                expected.extend(piece);
                expected.truncate(kept);
                assert_eq!(*name, *expected);
                assert!(name == CounterName::from_slice(&expected));
            }
        }
    }
}
