//! SQLite, in a file that one process has to itself.

use std::cell::Cell;
use std::fmt::Display;
use std::fs::{self, OpenOptions, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::FairMutex;
use rusqlite::{Connection, ErrorCode, Statement};

use super::{Driver, EachRow, Lock, Role, Row, Value};
use crate::Error;

/// How long to wait for a process that is ending, or for another program's transaction.
const PATIENCE: Duration = Duration::from_secs(3);

pub(crate) struct File {
    path: PathBuf,
    turns: Arc<FairMutex<()>>,
    /// Locked until the last connection closes or the process dies.
    _claim: fs::File,
}

impl File {
    pub(super) fn claim(path: &Path) -> Result<Self, Error> {
        let failed = |error| failure(path, error);
        // Closing a descriptor would drop the locks that SQLite holds on the file in this process.
        if !path.exists() {
            create_private(path).map_err(failed)?;
        }
        let real = path.canonicalize().map_err(failed)?;
        if !real.is_file() {
            return Err(failure(path, "it is not a regular file"));
        }
        let claim = create_private(&real.with_added_extension("lock")).map_err(failed)?;
        let started = Instant::now();
        loop {
            match claim.try_lock() {
                Ok(()) => return Ok(Self { path: real, turns: Arc::default(), _claim: claim }),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
                Err(TryLockError::WouldBlock) if started.elapsed() < PATIENCE => {
                    std::thread::sleep(Duration::from_millis(20));
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(failure(path, "another Tidegate is using it; several nodes need PostgreSQL"));
                }
            }
        }
    }
}

fn create_private(path: &Path) -> std::io::Result<fs::File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.create(true).append(true).open(path)
}

fn failure(path: &Path, error: impl Display) -> Error {
    Error::Database(format!("database {}: {error}", path.display()))
}

pub(super) struct Sqlite {
    connection: Connection,
    file: Arc<File>,
    /// Statements that configure the connection, until they have succeeded. They fail on a full disk.
    pending_setup: Option<String>,
    has_disk_failure: Cell<bool>,
}

impl Sqlite {
    pub(super) fn connect(file: Arc<File>, role: Role) -> Result<Self, Error> {
        let connection = Connection::open(&file.path).map_err(|error| failure(&file.path, error))?;
        connection.set_prepared_statement_cache_capacity(64);
        let timeout_millis = PATIENCE.as_millis();
        let locking_mode = if role == Role::Exclusive { "EXCLUSIVE" } else { "NORMAL" };
        let synchronous = if role == Role::Journal { "NORMAL" } else { "FULL" };
        let setup = format!(
            "PRAGMA busy_timeout = {timeout_millis}; PRAGMA locking_mode = {locking_mode};
             PRAGMA journal_mode = WAL; PRAGMA cache_size = -16384; PRAGMA synchronous = {synchronous};
             PRAGMA wal_autocheckpoint = 8192; PRAGMA journal_size_limit = 67108864"
        );
        Ok(Self { connection, file, pending_setup: Some(setup), has_disk_failure: Cell::new(false) })
    }

    fn complete_setup(&mut self) -> Result<(), Error> {
        if let Some(setup) = &self.pending_setup {
            self.connection.execute_batch(setup).map_err(|error| self.record_failure(error))?;
            self.pending_setup = None;
        }
        Ok(())
    }

    fn record_failure(&self, error: rusqlite::Error) -> Error {
        let code = error.sqlite_error_code();
        self.has_disk_failure.set(matches!(code, Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure)));
        failure(&self.file.path, error)
    }

    fn step(&self, statement: &mut Statement, values: &[Value], each: EachRow) -> Result<u64, Error> {
        let failed = |error| self.record_failure(error);
        for (index, value) in (1usize..).zip(values) {
            match value {
                Value::Int(number) => statement.raw_bind_parameter(index, number),
                Value::Text(text) => statement.raw_bind_parameter(index, text),
                Value::Bytes(bytes) => statement.raw_bind_parameter(index, bytes),
            }
            .map_err(failed)?;
        }
        let mut rows = statement.raw_query();
        while let Some(row) = rows.next().map_err(failed)? {
            each(Row::Sqlite(row))?;
        }
        Ok(self.connection.changes())
    }

    fn prepare(&self, sql: &str) -> Result<rusqlite::CachedStatement<'_>, Error> {
        self.connection.prepare_cached(sql).map_err(|error| self.record_failure(error))
    }
}

impl Driver for Sqlite {
    fn dialect(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("{text}", "TEXT"),
            ("{bytes}", "BLOB"),
            ("{serial}", "INTEGER PRIMARY KEY"),
            ("{clustered}", "WITHOUT ROWID"),
            ("{for share}", ""),
            ("{directory index ids}", "''"),
        ]
    }

    fn run(&mut self, sql: &str, values: &[Value], each: EachRow) -> Result<u64, Error> {
        self.complete_setup()?;
        self.step(&mut *self.prepare(sql)?, values, each)
    }

    fn spell_rows(&self, parameters: &str) -> String {
        format!("VALUES ({parameters})")
    }

    /// Row by row: a statement that writes several first copies each page that it touches to a file.
    fn run_rows(&mut self, sql: &str, width: usize, values: &[Value], each: EachRow) -> Result<u64, Error> {
        self.complete_setup()?;
        let mut statement = self.prepare(sql)?;
        values.chunks(width).map(|row| self.step(&mut statement, row, each)).sum()
    }

    fn drop_if_broken(&mut self) {}

    fn script(&mut self, sql: &str) -> Result<(), Error> {
        self.complete_setup()?;
        self.connection.execute_batch(sql).map_err(|error| self.record_failure(error))
    }

    fn begin(&mut self, _: Lock) -> Result<(), Error> {
        self.script("BEGIN IMMEDIATE")
    }

    fn begin_snapshot(&mut self) -> Result<(), Error> {
        self.script("BEGIN DEFERRED")
    }

    fn roll_back(&mut self) {
        // It fails where the error has already ended the transaction.
        let _ = self.connection.execute_batch("ROLLBACK");
    }

    fn set_durable(&mut self, is_durable: bool) -> Result<(), Error> {
        self.script(if is_durable { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" })
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.script("PRAGMA wal_checkpoint(PASSIVE)")
    }

    fn has_disk_failure(&self) -> bool {
        self.has_disk_failure.get()
    }

    fn turns(&self) -> Option<Arc<FairMutex<()>>> {
        Some(self.file.turns.clone())
    }
}
