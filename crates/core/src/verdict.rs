//! What a limit says of a request.

use std::cmp::Reverse;

use crate::Micros;

/// Ordered from best to worst, so that the answer of several limits together is the greatest of theirs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    /// After being held for `delay`, which is 0 unless the algorithm holds requests.
    Admitted { delay: Micros },
    /// The same request passes after `retry_after`, if nobody else spends.
    NotYet { retry_after: Micros },
    /// The cost is more than the limit can ever hold.
    Never,
}

impl Admission {
    pub const AT_ONCE: Self = Self::Admitted { delay: 0 };

    #[inline]
    pub fn is_admitted(self) -> bool {
        matches!(self, Self::Admitted { .. })
    }

    #[inline]
    pub fn delay(self) -> Micros {
        if let Self::Admitted { delay } = self { delay } else { 0 }
    }

    #[inline]
    pub fn retry_after(self) -> Option<Micros> {
        if let Self::NotYet { retry_after } = self { Some(retry_after) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub admission: Admission,
    /// How many more units are admitted now. For a token bucket, those that pass without being held.
    pub remaining: u64,
    /// When the limit is whole again.
    pub whole_at: Micros,
}

impl Verdict {
    /// Whether a client should be told of this limit rather than the other: one that refuses, then the
    /// one with fewer such requests left, then the one that takes longer to recover.
    #[inline]
    pub fn binds_more_than(&self, other: &Self, cost: u64, other_cost: u64) -> bool {
        let rank = |verdict: &Self, scale: u64| {
            let left = u128::from(verdict.remaining) * u128::from(scale.max(1));
            (!verdict.admission.is_admitted(), Reverse(left), verdict.admission, verdict.whole_at)
        };
        rank(self, other_cost) > rank(other, cost)
    }
}
