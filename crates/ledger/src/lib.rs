//! Accounts, keys, quotas and usage, on SQLite or PostgreSQL.
//!
//! ```
//! # use std::sync::Arc;
//! use tidegate_ledger::{Database, Labels, Ledger, Options, Terms};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("tidegate.db");
//! let ledger = Ledger::open(Options::new(Database::Sqlite(path))).await?;
//! let terms = Arc::new(Terms::new("calls", Some(1000), "hour".parse()?));
//!
//! let reservation = ledger.reserve("acme".into(), &terms, 1).await?;
//! assert_eq!(reservation.standing().remaining, Some(999));
//! // Serve the call, and complete its response only after this:
//! ledger.record([reservation], Labels { key: "", route: "search" }).await?;
//! # Ok(ledger.close().await?)
//! # }
//! ```

mod books;
mod census;
mod clock;
mod db;
mod directory;
mod error;
mod figures;
mod quota;
mod text;
mod webhook;

use std::fmt;
use std::sync::Arc;

pub use books::{Balance, Credit, Credited, GroupBy, UsageCursor, UsagePage, UsageQuery, UsageRow};
pub use clock::Clock;
pub use db::Database;
pub use directory::{
    Account, AccountChange, AccountRef, Digest, ImportedKey, IssuedKey, Key, KeyOptions, KeyRef, digest,
};
pub use error::{Error, Unavailable};
pub use figures::{Figures, Health};
pub use quota::{Denied, Labels, Overage, Payer, Receipt, Recorded, Reservation, Standing, Terms};
pub use rust_decimal::Decimal;
pub use text::{MAX_NAME, is_storable};
pub use webhook::Webhook;

use db::{Source, Worker};
use directory::Directory;
use quota::Quotas;
use webhook::Courier;

/// What a ledger is opened with.
#[derive(Clone, Debug)]
pub struct Options {
    pub database: Database,
    /// Labels all usage that this node records.
    pub region: String,
    pub clock: Clock,
}

impl Options {
    pub fn new(database: Database) -> Self {
        Self { database, region: String::new(), clock: Clock::default() }
    }
}

/// One node's handle on the database. Clones share everything.
///
/// The database is used on threads of the ledger's own, so its futures never block a runtime.
#[derive(Clone)]
pub struct Ledger(Arc<Parts>);

struct Parts {
    clock: Clock,
    directory: Arc<Directory>,
    quotas: Arc<Quotas>,
    courier: Arc<Courier>,
    /// Changes and refreshes the directory.
    registrar: Worker,
    /// Answers queries and keeps the outbox.
    reader: Worker,
}

impl Ledger {
    /// Connects, migrates, loads the directory and joins the fleet.
    pub async fn open(options: Options) -> Result<Self, Error> {
        let Options { database, region, clock } = options;
        let (sender, opened) = tokio::sync::oneshot::channel();
        db::spawn("ledger-open", move || drop(sender.send(Parts::open(&database, region, clock))))?;
        opened.await.map_err(|_| Error::Closed)?.map(|parts| Self(Arc::new(parts)))
    }

    /// Commits what is pending, returns this node's blocks and lets go of the database.
    ///
    /// It fails if the database is away. Usage that was waiting for it is then written to the log.
    pub async fn close(&self) -> Result<(), Error> {
        self.stop(quota::Ending::Orderly).await
    }

    /// Stops as a killed process would, with nothing flushed or returned. For tests.
    #[doc(hidden)]
    pub async fn crash(&self) {
        let _ = self.stop(quota::Ending::Abrupt).await;
    }

    async fn stop(&self, ending: quota::Ending) -> Result<(), Error> {
        self.0.courier.stop();
        let result = self.0.quotas.stop(ending).await;
        self.0.registrar.stop().await;
        self.0.reader.stop().await;
        result
    }
}

impl Parts {
    fn open(database: &Database, region: String, clock: Clock) -> Result<Self, Error> {
        let source = Source::open(database)?;
        let load_directory =
            |db: &mut db::Db| db::migrate(db).and_then(|()| Directory::load(db, clock.clone()));
        let mut db = source.connect(db::Role::Admin)?;
        let directory = Arc::new(match load_directory(&mut db) {
            // Keys can be checked from memory, and the other connections retry until the disk has space.
            Err(_) if db.has_disk_failure() => {
                db = source.connect(db::Role::Admin)?;
                load_directory(&mut source.connect(db::Role::Exclusive)?)?
            }
            result => result?,
        });
        let courier = Arc::new(Courier::default());
        let reader = Worker::start("ledger-reader", source.connect(db::Role::Admin)?, db::FLUSH_EVERY, {
            let courier = courier.clone();
            move |db| db.flush().and_then(|()| courier.count_pending(db))
        })?;
        let quotas = Quotas::start(source.connect(db::Role::Journal)?, region, clock.clone())?;
        let registrar = Worker::start("ledger-keys", db, directory::REFRESH_EVERY, {
            let (directory, quotas) = (directory.clone(), quotas.clone());
            move |db| directory.refresh(db).map(|()| quotas.distrust_accounts(&directory.take_changed()))
        });
        let registrar = registrar.inspect_err(|_| drop(quotas.stop(quota::Ending::Orderly)))?;
        Ok(Self { clock, directory, quotas, courier, registrar, reader })
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.courier.stop();
        // The request is made at once; nobody is left to wait for the answer.
        drop(self.quotas.stop(quota::Ending::Orderly));
    }
}

impl fmt::Debug for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Ledger").finish_non_exhaustive()
    }
}
