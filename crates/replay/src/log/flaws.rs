//! The lines that could not be used. Their text is never kept, since it may hold a credential.

use std::collections::BTreeSet;

use super::lines::LONGEST_LINE;
use crate::field::{self, Fields, Slot};

const LISTED: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Flaw {
    Unknown,
    Lacks(Slot),
    CutBefore(Slot),
    Joined,
    TooLong,
    Late,
    Damaged,
}

impl Flaw {
    pub(crate) fn describe(self, fields: &Fields) -> String {
        match self {
            Self::Unknown => "not a request in a known format".to_owned(),
            Self::Lacks(field::TIME) => "no readable time; one with no offset needs --timezone".to_owned(),
            Self::Lacks(slot) => format!("no readable `{}`, which the policy needs", fields.name(slot)),
            Self::CutBefore(slot) => {
                format!("cut short with no `{}`, which the policy needs", fields.name(slot))
            }
            Self::Joined => "cut short and joined to the next line".to_owned(),
            Self::TooLong => format!("longer than {} MiB", LONGEST_LINE >> 20),
            Self::Late => "further out of order than --window allows".to_owned(),
            Self::Damaged => "the compressed file is damaged or cut short; the rest of it is lost".to_owned(),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Flaws {
    pub(crate) count: u64,
    /// The first, by file and line.
    pub(crate) listed: BTreeSet<(usize, u64, Flaw)>,
    pub(crate) damaged_files: Vec<usize>,
    pub(crate) late: u64,
}

impl Flaws {
    #[cold]
    pub(super) fn add(&mut self, file: usize, line: u64, flaw: Flaw) {
        self.count += 1;
        self.late += u64::from(flaw == Flaw::Late);
        self.damaged_files.extend((flaw == Flaw::Damaged).then_some(file));
        self.listed.insert((file, line, flaw));
        if self.listed.len() > LISTED {
            self.listed.pop_last();
        }
    }

    pub(super) fn join(&mut self, other: Self) {
        self.count += other.count;
        self.late += other.late;
        self.damaged_files.extend(other.damaged_files);
        self.listed = self.listed.union(&other.listed).copied().take(LISTED).collect();
    }
}
