//! PostgreSQL, with a deadline on every exchange and a new connection after any failure.
//!
//! No setting, lock or prepared statement outlives its transaction, since a pooler may give the next one another session.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::try_join3;
use parking_lot::FairMutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, RowStream};

use super::postgres_url::{self, Endpoint};
use super::{Driver, EachRow, Lock, Role, Row, Value};
use crate::Error;
use crate::error::with_causes;

/// The first half of every advisory lock's key: "tide" in ASCII.
const LOCK_SPACE: i32 = 0x7469_6465;

/// At a stricter isolation level, a transaction would not see what was committed while it waited for its lock.
///
/// A node that stalls inside a transaction loses it, and the lock, before the others give up waiting.
/// A session that is still sending rows is not idle, so that case takes the socket's timeout.
/// A commit counts only once it is on the disk, whatever the server's default.
///
/// Rows are always looked up by an index. Left to itself, the planner reads a whole table for each batch of them.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL idle_in_transaction_session_timeout = '3s'; SET LOCAL lock_timeout = '30s'; SET LOCAL tcp_user_timeout = '3s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";

/// Unlike [`BEGIN`], it has no idle timeout: it blocks no other node, and the node indexes rows between statements.
const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL jit = off; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";

pub(crate) struct Server {
    /// One for each host in the URL, in order.
    endpoints: Vec<Endpoint>,
    /// Hosts and ports, for errors.
    address: String,
}

impl Server {
    pub(super) fn parse(url: &str) -> Result<Self, Error> {
        let endpoints = postgres_url::parse_endpoints(url)?;
        let address = Vec::from_iter(endpoints.iter().map(|endpoint| &*endpoint.address)).join(",");
        Ok(Self { endpoints, address })
    }

    pub(super) fn is_verified_by_default(&self) -> bool {
        self.endpoints.iter().any(|endpoint| endpoint.is_verified_by_default)
    }

    /// Each host has its own timeout, since the driver's `connect_timeout` ends with the TCP handshake.
    async fn connect(&self, timeout: Duration) -> Result<Session, Error> {
        let mut failures = Vec::new();
        for endpoint in &self.endpoints {
            match Watch(timeout, &endpoint.address).on(open_session(endpoint)).await {
                Ok(session) => return Ok(session),
                Err(error) => failures.push(endpoint.explain_failure(error.to_string())),
            }
        }
        Err(Error::Database(failures.join("; ")))
    }
}

async fn open_session(endpoint: &Endpoint) -> Result<Session, tokio_postgres::Error> {
    let Endpoint { config, tls, .. } = endpoint;
    let (client, socket) = match config.connect(tls.clone()).await {
        // As in libpq, `prefer` retries without TLS if pg_hba.conf has only a `hostnossl` entry.
        Err(error)
            if config.get_ssl_mode() == SslMode::Prefer
                && error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION) =>
        {
            config.clone().ssl_mode(SslMode::Disable).connect(tls.clone()).await.map_err(|_| error)?
        }
        result => result?,
    };
    // The client reports a broken connection too.
    Ok(Session { client, socket: tokio::spawn(async { drop(socket.await) }) })
}

struct Session {
    client: Client,
    socket: JoinHandle<()>,
}

pub(super) struct Postgres {
    session: Option<Session>,
    runtime: Runtime,
    server: Arc<Server>,
    patience: Duration,
    is_in_transaction: bool,
}

/// A deadline, and the name to blame.
#[derive(Clone, Copy)]
struct Watch<'a>(Duration, &'a str);

impl Watch<'_> {
    async fn on<T>(
        self,
        exchange: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Error> {
        let cause = match tokio::time::timeout(self.0, exchange).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => with_causes(&error),
            Err(_) => format!("no answer in {} s", self.0.as_secs()),
        };
        Err(Error::Database(format!("PostgreSQL at {}: {cause}", self.1)))
    }
}

impl Postgres {
    pub(super) fn new(server: Arc<Server>, role: Role) -> Result<Self, Error> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| Error::Database(error.to_string()))?;
        let patience = Duration::from_secs(if role == Role::Journal { 4 } else { 10 });
        Ok(Self { session: None, runtime, server, patience, is_in_transaction: false })
    }

    fn exchange<T>(
        &mut self,
        work: impl AsyncFnOnce(&Client, Watch) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let watch = Watch(self.patience, &self.server.address);
        let result = self.runtime.block_on(async {
            let session = match &self.session {
                Some(session) => session,
                None => self.session.insert(self.server.connect(self.patience).await?),
            };
            work(&session.client, watch).await
        });
        if result.is_err()
            && let Some(session) = self.session.take()
        {
            session.socket.abort();
            let _ = self.runtime.block_on(session.socket);
        }
        result
    }

    fn query(&mut self, sql: &str, parameters: &[(&dyn ToSql, Type)], each: EachRow) -> Result<u64, Error> {
        let is_in_transaction = self.is_in_transaction;
        self.exchange(async |client, watch| {
            let statement = client.query_typed_raw(sql, parameters.iter().cloned());
            if is_in_transaction {
                return read(watch.on(statement).await?, watch, each).await;
            }
            // All three are sent at once, so a transaction of its own costs no further round trip.
            let sent = try_join3(client.batch_execute(BEGIN), statement, client.simple_query_raw("COMMIT"));
            let ((), rows, commit) = watch.on(sent).await?;
            let changed = read(rows, watch, each).await?;
            watch.on(commit.try_collect::<Vec<_>>()).await.map(|_| changed)
        })
    }
}

async fn read(rows: RowStream, watch: Watch<'_>, each: EachRow<'_>) -> Result<u64, Error> {
    let mut rows = pin!(rows);
    while let Some(row) = watch.on(rows.try_next()).await? {
        each(Row::Postgres(&row))?;
    }
    Ok(rows.rows_affected().unwrap_or(0))
}

impl Driver for Postgres {
    fn dialect(&self) -> &'static [(&'static str, &'static str)] {
        &[
            ("?", "$"),
            ("{text}", "TEXT COLLATE \"C\""),
            ("{bytes}", "BYTEA"),
            ("{serial}", "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"),
            ("{clustered}", ""),
            ("{for share}", "FOR SHARE"),
            (
                "{directory index ids}",
                "concat(to_regclass('tg_accounts_version')::oid, ' ', to_regclass('tg_keys_version')::oid)",
            ),
        ]
    }

    fn run(&mut self, sql: &str, values: &[Value], each: EachRow) -> Result<u64, Error> {
        self.query(sql, &Vec::from_iter(values.iter().map(typed)), each)
    }

    fn spell_rows(&self, parameters: &str) -> String {
        format!("SELECT * FROM unnest({parameters})")
    }

    /// In one exchange, with an array for each column.
    fn run_rows(&mut self, sql: &str, width: usize, values: &[Value], each: EachRow) -> Result<u64, Error> {
        let columns: Vec<_> = (0..width).map(|first| column(&values[first..], width)).collect();
        self.query(sql, &Vec::from_iter(columns.iter().map(|(array, kind)| (&**array, kind.clone()))), each)
    }

    fn drop_if_broken(&mut self) {
        // A failure closes the connection.
        if self.session.is_some() {
            let _ = self.script("SELECT 1");
        }
    }

    fn script(&mut self, sql: &str) -> Result<(), Error> {
        self.exchange(async |client, watch| watch.on(client.batch_execute(sql)).await)
    }

    fn begin(&mut self, lock: Lock) -> Result<(), Error> {
        self.is_in_transaction = true;
        self.script(&format!("{BEGIN}; SELECT pg_advisory_xact_lock({LOCK_SPACE}, {})", lock as i32))
    }

    fn begin_snapshot(&mut self) -> Result<(), Error> {
        self.is_in_transaction = true;
        self.script(BEGIN_SNAPSHOT)
    }

    fn commit(&mut self) -> Result<(), Error> {
        self.is_in_transaction = false;
        self.script("COMMIT")
    }

    fn roll_back(&mut self) {
        self.is_in_transaction = false;
        // A failure closes the connection, which rolls back as well.
        if self.session.is_some() {
            let _ = self.script("ROLLBACK");
        }
    }

    fn set_durable(&mut self, _: bool) -> Result<(), Error> {
        Ok(())
    }

    fn flush(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn turns(&self) -> Option<Arc<FairMutex<()>>> {
        None
    }
}

/// Every `width`th value, as an array of the first one's type.
fn column<'a>(values: &[Value<'a>], width: usize) -> (Box<dyn ToSql + 'a>, Type) {
    macro_rules! array {
        ($kind:ident) => {
            Box::new(Vec::from_iter(values.iter().step_by(width).map(|value| match *value {
                Value::$kind(value) => value,
                _ => unreachable!("a column has one type"),
            })))
        };
    }
    match values[0] {
        Value::Int(_) => (array!(Int), Type::INT8_ARRAY),
        Value::Text(_) => (array!(Text), Type::TEXT_ARRAY),
        Value::Bytes(_) => (array!(Bytes), Type::BYTEA_ARRAY),
    }
}

fn typed<'a>(value: &'a Value) -> (&'a dyn ToSql, Type) {
    match value {
        Value::Int(number) => (number, Type::INT8),
        Value::Text(text) => (text, Type::TEXT),
        Value::Bytes(bytes) => (bytes, Type::BYTEA),
    }
}
