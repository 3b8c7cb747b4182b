//! Space-Saving in sets of eight: a newcomer takes the place and the weight of its set's lightest client.
//!
//! A client with more than an eighth of its set's requests is never pushed out. What is reported is the
//! count since it took its place, which is exact until a set overflows and is never too high.

use super::who::{Name, Who};

const SETS: usize = 64;
const WAYS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
#[repr(align(64))]
struct Set {
    ids: [u64; WAYS],
    weights: [u32; WAYS],
    counts: [u32; WAYS],
}

#[derive(Debug)]
pub(super) struct Sketch {
    sets: Box<[Set]>,
    names: Box<[Name]>,
}

impl Default for Sketch {
    fn default() -> Self {
        Self { sets: vec![Set::default(); SETS].into(), names: vec![Name::default(); SETS * WAYS].into() }
    }
}

impl Sketch {
    pub(super) fn clear(&mut self) {
        self.sets.fill(Set::default());
    }

    #[inline]
    pub(super) fn add(&mut self, id: u64, who: &Who) {
        // The high bits of a product depend on all the bits of the hash.
        let number = (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % SETS;
        let set = &mut self.sets[number];
        let way = set.ids.iter().position(|known| *known == id).unwrap_or_else(|| {
            let lightest = (0..WAYS).min_by_key(|way| set.weights[*way]).unwrap_or_default();
            (set.ids[lightest], set.counts[lightest]) = (id, 0);
            who.write_to(&mut self.names[number * WAYS + lightest]);
            lightest
        });
        set.weights[way] = set.weights[way].saturating_add(1);
        set.counts[way] = set.counts[way].saturating_add(1);
    }

    /// Each client's id, count and name.
    pub(super) fn clients(&self) -> impl Iterator<Item = (u64, u32, Name)> {
        let all = self.sets.iter().flat_map(|set| set.ids.into_iter().zip(set.counts)).zip(&self.names);
        all.filter(|((_, count), _)| *count > 0).map(|((id, count), name)| (id, count, *name))
    }
}
