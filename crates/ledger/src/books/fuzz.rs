//! A damaged journal is an error, and never a panic or a negative bill.

use std::cell::RefCell;

use tidegate_testbed::fuzz;

use super::journal::{Heading, Line};
use super::{Limits, roll_up};
use crate::db::{Database, Lock, Role, Source, migrate, values};
use crate::quota::Span;

fn journal_row(included: i64, charges: [i64; 3]) -> Vec<u8> {
    let mut heading = Some(Heading {
        quota: "calls",
        span: Span { start: 0, end: 3_600_000_000 },
        limits: Limits { included, cap: 5 },
        price: (2, 3),
        thresholds: vec![80].into(),
        route: "search",
        region: "eu",
    });
    let mut row = Vec::new();
    for (key, units) in ["a", "b", "a"].into_iter().zip(charges) {
        Line { heading: heading.take(), account: "acme", key, units }.write(&mut row);
    }
    row
}

#[test]
fn journal_rows() {
    let folder = tempfile::TempDir::new().unwrap();
    let source = Source::open(&Database::Sqlite(folder.path().join("ledger.db"))).unwrap();
    let db = RefCell::new(source.connect(Role::Journal).unwrap());
    migrate(&mut db.borrow_mut()).unwrap();
    fuzz(
        &[
            journal_row(10, [9, 9, -4]),
            journal_row(10, [i64::MAX, 1, i64::MIN]),
            journal_row(i64::MIN, [1; 3]),
        ],
        |row| {
            let undone = db.borrow_mut().transaction(Lock::Books, |db| {
                db.execute("INSERT INTO tg_journal (node, batch, lines) VALUES (1, 1, ?1)", &values![row])
                    .unwrap();
                roll_up(db, 1)?;
                let negative =
                    "SELECT count(*) FROM tg_usage WHERE included < 0 OR credits < 0 OR billed < 0";
                assert_eq!(db.number(negative, &[]).unwrap(), 0);
                Err::<(), _>(crate::Error::Closed)
            });
            assert!(undone.is_err(), "each input meets an empty ledger");
        },
    );
}
