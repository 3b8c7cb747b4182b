//! A database, a virtual clock, and short ways to spend and to look.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tempfile::TempDir;
use tidegate_core::{Micros, Rate, SECOND};
use tidegate_ledger::{
    Clock, Database, Denied, Labels, Ledger, Options, Overage, Receipt, Terms, UsageQuery, UsageRow,
};
use tidegate_testbed::Postgres;

pub(crate) struct Site {
    pub(crate) server: Option<Postgres>,
    folder: TempDir,
    time: Arc<AtomicU64>,
}

impl Site {
    pub(crate) fn sqlite() -> Self {
        Self { server: None, folder: TempDir::new().unwrap(), time: Arc::new(at("2027-01-10T12:00Z").into()) }
    }

    pub(crate) fn postgres() -> Self {
        Self { server: Some(Postgres::start()), ..Self::sqlite() }
    }

    pub(crate) fn server(&mut self) -> &mut Postgres {
        self.server.as_mut().unwrap()
    }

    pub(crate) fn file(&self) -> PathBuf {
        self.folder.path().join("tidegate.db")
    }

    pub(crate) fn options(&self) -> Options {
        let database = match &self.server {
            Some(server) => Database::Postgres(server.url()),
            None => Database::Sqlite(self.file()),
        };
        let time = self.time.clone();
        Options { database, region: "eu".into(), clock: Clock::from_fn(move || time.load(Relaxed)) }
    }

    pub(crate) async fn open(&self) -> Ledger {
        Ledger::open(self.options()).await.unwrap()
    }

    /// One number, read behind the ledger's back.
    pub(crate) fn number(&self, sql: &str) -> i64 {
        match &self.server {
            Some(server) => server.query(sql).parse().unwrap(),
            None => {
                rusqlite::Connection::open(self.file()).unwrap().query_row(sql, [], |row| row.get(0)).unwrap()
            }
        }
    }

    pub(crate) fn now(&self) -> Micros {
        self.time.load(Relaxed)
    }

    pub(crate) fn set(&self, time: Micros) {
        self.time.store(time, Relaxed);
    }

    /// Lets time pass by half seconds, with the nodes doing their chores.
    pub(crate) async fn pass(&self, seconds: u64, nodes: &[&Ledger]) {
        for _ in 0..seconds * 2 {
            self.time.fetch_add(SECOND / 2, Relaxed);
            for node in nodes {
                until("the chores are done", async || node.maintain().await.is_ok()).await;
            }
        }
    }
}

pub(crate) fn at(time: &str) -> Micros {
    time.parse::<Timestamp>().unwrap().as_microsecond() as Micros
}

pub(crate) async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) fn terms(rate: &str) -> Terms {
    let rate: Rate = rate.parse().unwrap();
    Terms::new("calls", Some(rate.count()), rate.period())
}

pub(crate) fn denying(rate: &str) -> Arc<Terms> {
    terms(rate).into()
}

pub(crate) fn billing(rate: &str, price: &str, cap: Option<u64>) -> Arc<Terms> {
    Terms { then: Overage::Bill { price: price.parse().unwrap(), cap }, ..terms(rate) }.into()
}

pub(crate) async fn spend(ledger: &Ledger, terms: &Arc<Terms>, cost: u64) -> Result<Receipt, Denied> {
    spend_as(ledger, "acme", Labels::default(), terms, cost).await
}

pub(crate) async fn spend_as(
    ledger: &Ledger,
    account: &str,
    labels: Labels<'_>,
    terms: &Arc<Terms>,
    cost: u64,
) -> Result<Receipt, Denied> {
    let reservation = ledger.reserve(account.into(), terms, cost).await?;
    ledger.record([reservation], labels).await.map_err(|_| Denied::Unavailable)
}

/// Spends one unit at a time until refused, and says how many passed.
pub(crate) async fn drain(ledger: &Ledger, terms: &Arc<Terms>) -> u64 {
    for passed in 0..100_000 {
        match spend(ledger, terms, 1).await {
            Ok(_) => {}
            Err(Denied::UsedUp { .. } | Denied::NeverFits { .. }) => return passed,
            Err(other) => panic!("{other}"),
        }
    }
    panic!("nothing was refused");
}

pub(crate) async fn remaining(ledger: &Ledger, terms: &Arc<Terms>) -> u64 {
    ledger.look("acme".into(), terms).await.unwrap().remaining.unwrap()
}

pub(crate) fn summary(row: &UsageRow) -> String {
    format!("{}+{}+{}={}", row.included, row.credits, row.billed, row.amount)
}

/// Each period of each account as `included+credits+billed=amount`.
pub(crate) async fn totals(ledger: &Ledger) -> Vec<String> {
    ledger.usage(UsageQuery::default()).await.unwrap().rows.iter().map(summary).collect()
}
