//! One blocking interface to both databases, so that every statement is written once.
//!
//! Statements number their parameters `?1`, `?2`. The few words that differ stand in braces.

mod certificate;
mod copy;
mod migrate;
mod postgres;
mod postgres_url;
mod sqlite;
mod tls;
mod value;
mod worker;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::HashMap;
pub(crate) use migrate::migrate;
pub(crate) use value::{Row, Value, values};
pub(crate) use worker::{Worker, spawn};

use crate::Error;

/// How often SQLite's log is forced to the disk, which bounds what a power cut costs.
pub(crate) const FLUSH_EVERY: Duration = Duration::from_secs(1);

/// The most rows that a driver is given at once.
const CHUNK: usize = 4096;

/// Where the ledger is kept.
#[derive(Clone, PartialEq, Eq)]
pub enum Database {
    /// A file, made if it is missing. One process at a time may use it.
    Sqlite(PathBuf),
    /// A `postgres://` URL.
    Postgres(String),
}

impl Database {
    /// Checks a URL and the certificates that it names, without connecting.
    pub fn check(&self) -> Result<(), Error> {
        match self {
            Self::Sqlite(_) => Ok(()),
            Self::Postgres(url) => postgres::Server::parse(url).map(drop),
        }
    }

    /// Whether a host is remote and the URL has no TLS parameter, so that `sslmode=verify-full` applies.
    pub fn is_verified_by_default(&self) -> bool {
        matches!(self, Self::Postgres(url) if postgres::Server::parse(url).is_ok_and(|server| server.is_verified_by_default()))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Sqlite(path) => f.debug_tuple("Sqlite").field(path).finish(),
            Self::Postgres(_) => f.debug_tuple("Postgres").finish_non_exhaustive(),
        }
    }
}

/// What a connection is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Requests wait for it, so it gives up soon and SQLite does not wait for the disk.
    Journal,
    Admin,
    /// Reads an SQLite file without its shared-memory file, which cannot be created on a full disk.
    /// No other connection works while it is open.
    Exclusive,
}

/// Transactions under one lock run one after another across the fleet.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    Schema = 1,
    Directory = 2,
    Books = 3,
    Outbox = 4,
}

pub(crate) enum Source {
    Sqlite(Arc<sqlite::File>),
    Postgres(Arc<postgres::Server>),
}

impl Source {
    pub(crate) fn open(database: &Database) -> Result<Self, Error> {
        Ok(match database {
            Database::Sqlite(path) => Self::Sqlite(Arc::new(sqlite::File::claim(path)?)),
            Database::Postgres(url) => Self::Postgres(Arc::new(postgres::Server::parse(url)?)),
        })
    }

    pub(crate) fn connect(&self, role: Role) -> Result<Db, Error> {
        let driver: Box<dyn Driver> = match self {
            Self::Sqlite(file) => Box::new(sqlite::Sqlite::connect(file.clone(), role)?),
            Self::Postgres(server) => Box::new(postgres::Postgres::new(server.clone(), role)?),
        };
        Ok(Db { driver, spelt: HashMap::new() })
    }
}

type EachRow<'a> = &'a mut dyn FnMut(Row) -> Result<(), Error>;

trait Driver: Send {
    /// Pairs of what statements say and what this database wants.
    fn dialect(&self) -> &'static [(&'static str, &'static str)];
    /// Runs one statement, and returns how many rows it changed if it is of a kind that does.
    fn run(&mut self, sql: &str, values: &[Value], each: EachRow) -> Result<u64, Error>;
    /// How a statement says `VALUES {rows}`, given the parameters for one row.
    fn spell_rows(&self, parameters: &str) -> String;
    /// Runs such a statement for rows of `width` values, which lie end to end.
    fn run_rows(&mut self, sql: &str, width: usize, values: &[Value], each: EachRow) -> Result<u64, Error>;
    fn script(&mut self, sql: &str) -> Result<(), Error>;
    /// Lets go of a connection that has broken while idle, so that the next statement makes a new one.
    fn drop_if_broken(&mut self);
    fn begin(&mut self, lock: Lock) -> Result<(), Error>;
    /// Starts a read-only transaction whose statements all see one state of the database.
    fn begin_snapshot(&mut self) -> Result<(), Error>;
    fn commit(&mut self) -> Result<(), Error> {
        self.script("COMMIT")
    }
    /// Abandons the transaction, if there is one.
    fn roll_back(&mut self);
    /// Says whether commits wait for the disk, where they do not always.
    fn set_durable(&mut self, is_durable: bool) -> Result<(), Error>;
    /// Makes commits safe from a power cut, where they are not already.
    fn flush(&mut self) -> Result<(), Error>;
    /// Whether the last failure was a local file's, such as a full disk, and may end without a restart.
    fn has_disk_failure(&self) -> bool {
        false
    }
    /// For a database that no other process uses, the lock that this one's writers take turns by.
    fn turns(&self) -> Option<Arc<parking_lot::FairMutex<()>>>;
}

pub(crate) struct Db {
    driver: Box<dyn Driver>,
    /// Statements in the dialect, by their address and length.
    spelt: HashMap<(usize, usize), String>,
}

impl Db {
    /// Whether other nodes may be using the database.
    pub(crate) fn is_shared(&self) -> bool {
        self.driver.turns().is_none()
    }

    /// Whether the last failure was a local file's, such as a full disk, and may end without a restart.
    pub(crate) fn has_disk_failure(&self) -> bool {
        self.driver.has_disk_failure()
    }

    pub(crate) fn execute(&mut self, sql: &'static str, values: &[Value]) -> Result<u64, Error> {
        self.run(sql, values, &mut |_| Ok(()))
    }

    /// Runs one writing statement as a transaction of its own, under no [`Lock`].
    pub(crate) fn execute_alone(&mut self, sql: &'static str, values: &[Value]) -> Result<u64, Error> {
        self.write_alone(|db| db.execute(sql, values))
    }

    /// Runs writing statements that need no common transaction and no [`Lock`].
    pub(crate) fn write_alone<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let turns = self.driver.turns();
        let _turn = turns.as_ref().map(|turns| turns.lock());
        body(self)
    }

    pub(crate) fn for_each(
        &mut self,
        sql: &'static str,
        values: &[Value],
        mut each: impl FnMut(Row) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.run(sql, values, &mut each).map(drop)
    }

    pub(crate) fn all<T>(
        &mut self,
        sql: &'static str,
        values: &[Value],
        read: impl Fn(Row) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let mut rows = Vec::new();
        self.for_each(sql, values, |row| read(row).map(|row| rows.push(row)))?;
        Ok(rows)
    }

    /// The one number that a query gives, or 0 if it gives none.
    pub(crate) fn number(&mut self, sql: &'static str, values: &[Value]) -> Result<i64, Error> {
        Ok(self.all(sql, values, |row| row.int(0))?.pop().unwrap_or(0))
    }

    /// Runs a statement in which `VALUES {rows}` stands for any number of rows. SQLite is quickest if
    /// they are in the order of the table's key.
    pub(crate) fn bulk_query<'a, const N: usize>(
        &mut self,
        sql: &'static str,
        rows: impl IntoIterator<Item = [Value<'a>; N]>,
        mut each: impl FnMut(Row) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let (mut rows, mut chunk, mut changed) = (rows.into_iter().fuse(), Vec::new(), 0);
        let (driver, sql) = self.spelt(sql, N);
        loop {
            chunk.clear();
            chunk.extend(rows.by_ref().take(CHUNK));
            if chunk.is_empty() {
                return Ok(changed);
            }
            changed += driver.run_rows(sql, N, chunk.as_flattened(), &mut each)?;
        }
    }

    pub(crate) fn bulk<'a, const N: usize>(
        &mut self,
        sql: &'static str,
        rows: impl IntoIterator<Item = [Value<'a>; N]>,
    ) -> Result<u64, Error> {
        self.bulk_query(sql, rows, |_| Ok(()))
    }

    pub(crate) fn script(&mut self, sql: &str) -> Result<(), Error> {
        let sql = spell(sql, self.driver.dialect());
        self.driver.script(&sql)
    }

    pub(crate) fn transaction<T>(
        &mut self,
        lock: Lock,
        body: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let turns = self.driver.turns();
        let _turn = turns.as_ref().map(|turns| turns.lock());
        let result = self.driver.begin(lock).and_then(|()| body(self));
        self.end_transaction(result)
    }

    /// Runs queries that all see one state of the database.
    pub(crate) fn read_snapshot<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let result = self.driver.begin_snapshot().and_then(|()| body(self));
        self.end_transaction(result)
    }

    fn end_transaction<T>(&mut self, result: Result<T, Error>) -> Result<T, Error> {
        let result = result.and_then(|value| self.driver.commit().map(|()| value));
        result.inspect_err(|_| self.driver.roll_back())
    }

    /// For the journal's connection, whose commits do not otherwise wait for the disk.
    pub(crate) fn durably<T>(
        &mut self,
        body: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.driver.set_durable(true)?;
        let result = body(self);
        self.driver.set_durable(false).and(result)
    }

    pub(crate) fn flush(&mut self) -> Result<(), Error> {
        self.driver.flush()
    }

    fn run(&mut self, sql: &'static str, values: &[Value], each: EachRow) -> Result<u64, Error> {
        let (driver, sql) = self.spelt(sql, values.len());
        driver.run(sql, values, each)
    }

    fn spelt(&mut self, sql: &'static str, width: usize) -> (&mut dyn Driver, &str) {
        let spelt = self.spelt.entry((sql.as_ptr().addr(), sql.len())).or_insert_with(|| {
            let parameters: Vec<_> = (1..=width).map(|number| format!("?{number}")).collect();
            let rows = self.driver.spell_rows(&parameters.join(", "));
            spell(&sql.replace("VALUES {rows}", &rows), self.driver.dialect())
        });
        (&mut *self.driver, spelt)
    }
}

fn spell(sql: &str, dialect: &[(&str, &str)]) -> String {
    dialect.iter().fold(sql.to_owned(), |sql, (word, spelling)| sql.replace(word, spelling))
}
