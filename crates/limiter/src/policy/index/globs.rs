//! Things filed under globs, and found by a text that the globs might match.

use hashbrown::HashMap;

use crate::policy::pattern::{Glob, Part};
use crate::request::folded;

/// A glob is filed under its [literal part](Glob::literal_part), so there is one lookup for each length of those.
#[derive(Debug, Default)]
pub(super) struct ByGlob<T>(Vec<(Part, ByText<T>)>);

type ByText<T> = HashMap<Box<[u8]>, T>;

impl<T: Default> ByGlob<T> {
    pub(super) fn entry(&mut self, glob: &Glob, ignore_case: bool) -> &mut T {
        let (part, text) = glob.literal_part();
        super::entry_in(&mut self.0, &part).entry(Box::from(&*folded(text, ignore_case))).or_default()
    }

    #[inline]
    pub(super) fn visit(&self, text: &[u8], ignore_case: bool, mut visit: impl FnMut(&T)) {
        if self.0.is_empty() {
            return;
        }
        let text = folded(text, ignore_case);
        self.0.iter().filter_map(|(part, table)| table.get(part.of(&text)?)).for_each(&mut visit);
    }
}
