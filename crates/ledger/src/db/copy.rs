//! Moves a ledger from one node's SQLite file to a fleet's database.

use std::path::Path;

use super::{CHUNK, Database, Db, Lock, Role, Row, Source, Value, migrate, spell, values};
use crate::Error;

/// The others describe the database itself, or the nodes that are running on it.
const TABLES: &str = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name GLOB 'tg_*'
    AND name NOT IN ('tg_migrations', 'tg_nodes', 'tg_blocks', 'tg_progress', 'tg_estimates', 'tg_versions')";

impl Database {
    /// Fills this database, which must be empty and unused, with all that a stopped node's SQLite file holds.
    /// It copies everything or nothing, and returns the number of rows.
    pub fn copy_from(&self, file: &Path) -> Result<u64, Error> {
        if !file.is_file() {
            return Err(Error::NotFound(format!("there is no file {}", file.display())));
        }
        let mut from = Source::open(&Self::Sqlite(file.to_owned()))?.connect(Role::Admin)?;
        let names = |db: &mut Db| db.all(TABLES, &[], |row| Ok(row.text(0)?.to_owned()));
        if names(&mut from)?.is_empty() {
            return Err(Error::Invalid(format!("{} is not Tidegate's database", file.display())));
        }
        let mut to = Source::open(self)?.connect(Role::Admin)?;
        migrate(&mut from)?;
        migrate(&mut to)?;
        // A node takes this lock as it starts, so none sees half of the copy.
        to.transaction(Lock::Schema, |to| {
            if to.number("SELECT COUNT(*) FROM tg_nodes", &[])? > 0 {
                let message = "a node has joined the new database; stop it, or copy into another database";
                return Err(Error::Conflict(message.into()));
            }
            // Keys' ids depend on the salt, so the file's takes the place of the new one.
            to.execute("DELETE FROM tg_directory", &[])?;
            let tables = names(&mut from)?;
            tables.iter().map(|name| Table::read(&mut from, name)?.copy(&mut from, to)).sum()
        })
    }
}

struct Table<'a> {
    name: &'a str,
    /// Each one's name and declared type.
    columns: Vec<(String, String)>,
    /// The column that each database numbers by itself. Only its order is kept.
    serial: Option<String>,
}

impl<'a> Table<'a> {
    fn read(db: &mut Db, name: &'a str) -> Result<Self, Error> {
        let mut columns = db.all("SELECT name, type FROM pragma_table_info(?1)", &values![name], |row| {
            Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned()))
        })?;
        let serial = columns.iter().position(|(_, kind)| kind == "INTEGER").map(|at| columns.remove(at).0);
        Ok(Self { name, columns, serial })
    }

    fn copy(&self, from: &mut Db, to: &mut Db) -> Result<u64, Error> {
        let name = self.name;
        to.driver.run(&format!("SELECT 1 FROM {name} LIMIT 1"), &[], &mut |_| {
            Err(Error::Conflict(
                "the new database has accounts or usage already; copy into an empty one".into(),
            ))
        })?;
        let columns = Vec::from_iter(self.columns.iter().map(|(column, _)| column.as_str()));
        let mut select = format!("SELECT {} FROM {name}", columns.join(","));
        if columns.contains(&"version") {
            // Later rows belong to an import that never finished.
            select += " WHERE version <= (SELECT version FROM tg_directory)";
        }
        select.extend(self.serial.iter().map(|serial| format!(" ORDER BY {serial}")));

        let parameters = Vec::from_iter((1..=columns.len()).map(|number| format!("?{number}")));
        let rows = to.driver.spell_rows(&parameters.join(", "));
        let sql = spell(&format!("INSERT INTO {name} ({}) {rows}", columns.join(",")), to.driver.dialect());
        let (mut waiting, mut copied) = (Vec::new(), 0);
        let mut insert = |cells: &mut Vec<Cell>| {
            let values = Vec::from_iter(cells.iter().map(Cell::value));
            copied += to.driver.run_rows(&sql, columns.len(), &values, &mut |_| Ok(()))?;
            cells.clear();
            Ok(())
        };
        from.driver.run(&select, &[], &mut |row| {
            for (at, (_, kind)) in self.columns.iter().enumerate() {
                waiting.push(Cell::read(row, at, kind)?);
            }
            if waiting.len() == CHUNK * columns.len() { insert(&mut waiting) } else { Ok(()) }
        })?;
        if !waiting.is_empty() {
            insert(&mut waiting)?;
        }
        Ok(copied)
    }
}

/// A value that outlives its row.
enum Cell {
    Int(Option<i64>),
    Text(Option<String>),
    Bytes(Vec<u8>),
}

impl Cell {
    fn read(row: Row, column: usize, kind: &str) -> Result<Self, Error> {
        Ok(match kind {
            "TEXT" => Self::Text(row.maybe_text(column)?.map(str::to_owned)),
            "BLOB" => Self::Bytes(row.bytes(column)?.to_vec()),
            _ => Self::Int(row.maybe_int(column)?),
        })
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Int(number) => (*number).into(),
            Self::Text(text) => text.into(),
            Self::Bytes(bytes) => bytes.as_slice().into(),
        }
    }
}
