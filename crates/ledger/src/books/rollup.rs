//! Turns the journal into totals. Units get their source only here, in the order that they were recorded,
//! so it does not matter whose block they came from.

use std::hash::Hash;

use hashbrown::HashMap;
use tidegate_core::Micros;

use super::journal::{self, Heading};
use super::sheet::Sheet;
use super::thresholds::release_held_events;
use crate::Error;
use crate::db::{Db, values};

/// Journal rows in memory at once.
const PASS: usize = 16_384;

struct Entry {
    id: i64,
    node: i64,
    batch: i64,
    lines: Vec<u8>,
}

/// Numbers values in the order that they are first seen.
pub(super) struct Numbering<T> {
    numbers: HashMap<T, usize>,
    pub(super) values: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub(super) fn new() -> Self {
        Self { numbers: HashMap::new(), values: Vec::new() }
    }

    pub(super) fn number(&mut self, value: T) -> usize {
        *self.numbers.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            self.values.len() - 1
        })
    }
}

/// Lines that differ only in their units.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kind<'a> {
    pub(super) node: i64,
    pub(super) heading: usize,
    pub(super) account: &'a str,
    pub(super) key: &'a str,
}

/// Rolls up all that is committed, inside a transaction that holds the books' lock. Returns how many kinds of
/// line there were, which is what the work grows with.
pub(crate) fn roll_up(db: &mut Db, now: Micros) -> Result<usize, Error> {
    let mut kinds = 0;
    loop {
        let sql = "SELECT id, node, batch, lines FROM tg_journal ORDER BY id LIMIT ?1";
        let entries = db.all(sql, &values![PASS as u64], |row| {
            Ok(Entry {
                id: row.int(0)?,
                node: row.int(1)?,
                batch: row.int(2)?,
                lines: row.bytes(3)?.to_vec(),
            })
        })?;
        if !entries.is_empty() {
            kinds += post(db, &entries, now)?;
            remove(db, &entries, now)?;
        }
        if entries.len() < PASS {
            return release_held_events(db).map(|()| kinds);
        }
    }
}

fn post(db: &mut Db, entries: &[Entry], now: Micros) -> Result<usize, Error> {
    let (mut headings, mut kinds, mut charges) = (Numbering::<Heading>::new(), Numbering::new(), Vec::new());
    for entry in entries {
        let mut current = None;
        for line in journal::lines(&entry.lines) {
            let line = line?;
            current = line.heading.map(|heading| headings.number(heading)).or(current);
            let heading = current.ok_or_else(|| Error::damaged("a journal line has no heading"))?;
            let kind = kinds.number(Kind { node: entry.node, heading, account: line.account, key: line.key });
            charges.push((kind, line.units));
        }
    }
    let prices = headings.values.iter().map(Heading::price_text).collect::<Result<Vec<_>, _>>()?;
    let mut sheet = Sheet::read(db, &headings.values, &prices, &kinds.values, &charges)?;
    charges.into_iter().for_each(|(kind, units)| sheet.charge(kind, units));
    sheet.write(db, now)?;
    Ok(kinds.values.len())
}

fn remove(db: &mut Db, entries: &[Entry], now: Micros) -> Result<(), Error> {
    // A gap may be a row that commits later, so only unbroken runs are deleted.
    for run in entries.chunk_by(|a, b| a.id + 1 == b.id) {
        db.execute(
            "DELETE FROM tg_journal WHERE id BETWEEN ?1 AND ?2",
            &values![run[0].id, run[run.len() - 1].id],
        )?;
    }
    let last: HashMap<_, _> = entries.iter().map(|entry| (entry.node, entry.batch)).collect();
    let sql = "INSERT INTO tg_progress (node, batch, updated) VALUES {rows}
        ON CONFLICT (node) DO UPDATE SET batch = excluded.batch, updated = excluded.updated";
    db.bulk(sql, last.into_iter().map(|(node, batch)| values![node, batch, now])).map(drop)
}
