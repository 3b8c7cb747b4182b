//! One runtime's connections to a store's servers.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use hashbrown::HashMap;
use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, InfoDict, RedisError, RedisResult, Value};
use tidegate_core::Micros;
use tokio::time::sleep;

use super::directory::{Directory, Server};
use super::failure_kind::FailureKind;
use super::patience::Patience;
use super::script::{self, CallOptions};
use crate::shared::job::Job;
use crate::shared::name::Names;

/// A connection takes several round trips to make, so it gets longer than a call, and outlives the calls that wait for it.
const LEAST_TIME_TO_CONNECT: Duration = Duration::from_secs(2);

/// Servers that disagree on who has a slot would pass a call back and forth.
const MOST_REDIRECTIONS: usize = 6;

/// How soon a call that met [`Failure::Moving`] is made again.
pub(crate) const PAUSE_FOR_MOVE: Duration = Duration::from_millis(1);

/// The same after [`Failure::RedirectLoop`], which takes several calls to find.
const PAUSE_FOR_LOOP: Duration = Duration::from_millis(10);

type Connecting = Shared<BoxFuture<'static, RedisResult<MultiplexedConnection>>>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("{0}: no connection yet")]
    Connecting(String),
    /// The keys are in different slots, so this is a Cluster.
    #[error("the keys are in different slots")]
    CrossSlot,
    /// The call did not run, and the servers are well.
    #[error("the slot is being moved")]
    Moving,
    /// The call did not run. At the end of a slot's migration this is brief.
    #[error("the Cluster's servers redirect a slot to each other; run `redis-cli --cluster fix`")]
    RedirectLoop,
    #[error("{0}")]
    Down(String, FailureKind),
}

impl Failure {
    pub(crate) fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::Down(_, FailureKind::UnknownOutcome))
    }
}

pub(crate) struct Link {
    directory: Arc<Directory>,
    timeout: Duration,
    waits_for_moves: bool,
    connections: Mutex<HashMap<String, Connecting>>,
}

impl Link {
    pub(crate) fn new(directory: Arc<Directory>, timeout: Duration) -> Self {
        Self { directory, timeout, waits_for_moves: true, connections: Mutex::default() }
    }

    /// For a caller that has other slots to see to meanwhile.
    pub(crate) fn without_waiting_for_moves(self) -> Self {
        Self { waits_for_moves: false, ..self }
    }

    pub(crate) fn disconnect(&self) {
        self.connections.lock().clear();
    }

    /// Fills in the jobs' readings, and returns the server's time.
    pub(crate) async fn run(
        &self,
        jobs: &mut [Job],
        names: &Names,
        time: Option<Micros>,
    ) -> Result<Micros, Failure> {
        self.run_with(jobs, &CallOptions::new(names, time)).await
    }

    pub(crate) async fn run_with(
        &self,
        jobs: &mut [Job],
        options: &CallOptions<'_>,
    ) -> Result<Micros, Failure> {
        let with_routing_key = self.directory.needs_routing_key();
        let command = |with_source| script::command(jobs, options, with_routing_key, with_source);
        let (server, reply) = self.call(jobs[0].tag(), command).await?;
        let time = if let Value::BulkString(reply) = reply { script::read_reply(&reply, jobs) } else { None };
        time.ok_or_else(|| {
            self.drop_connection(&server, "its reply cannot be read", FailureKind::UnknownOutcome)
        })
    }

    /// The `maxmemory-policy` by which the server drops keys when it is full, if it does and may say so.
    pub(crate) async fn eviction_policy(&self) -> Option<String> {
        let (_, reply) = self.call(0, |_| redis::cmd("INFO").arg("memory").clone()).await.ok()?;
        let memory: InfoDict = redis::from_redis_value(reply).ok()?;
        let is_capped = memory.get::<u64>("maxmemory")? > 0;
        memory.get::<String>("maxmemory_policy").filter(|policy| is_capped && policy != "noeviction")
    }

    /// Sends a command to the server of `tag`, and again only where a server has said that it did not run.
    /// `command` is told whether that server lacks the script.
    pub(crate) async fn call(
        &self,
        tag: u16,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<(Arc<Server>, Value), Failure> {
        let mut patience = Patience::new(self.timeout);
        loop {
            let outcome = self.follow(tag, &command).await;
            let pause = match outcome {
                Err(Failure::Moving) => PAUSE_FOR_MOVE,
                Err(Failure::RedirectLoop) => PAUSE_FOR_LOOP,
                _ => return outcome,
            };
            if !self.waits_for_moves || patience.wait(sleep(pause)).await.is_none() {
                return outcome;
            }
        }
    }

    /// Each try has the whole timeout, so that waiting for a move cannot make a server seem silent.
    async fn follow(
        &self,
        tag: u16,
        command: &impl Fn(bool) -> Cmd,
    ) -> Result<(Arc<Server>, Value), Failure> {
        let mut patience = Patience::new(self.timeout);
        let (mut server, mut asking, mut with_source) = (self.directory.server_for(tag), false, false);
        for _ in 0..=MOST_REDIRECTIONS {
            let error = match self.send(&server, command(with_source), asking, &mut patience).await? {
                Ok(reply) => return Ok((server, reply)),
                Err(error) => error,
            };
            let named = error.redirect_node().and_then(|(address, _)| address.rsplit_once(':'));
            let named = named
                .and_then(|(host, port)| Some(self.directory.named_by(&server, host, port.parse().ok()?)));
            match (error.code(), named) {
                (Some("NOSCRIPT"), _) if !with_source => with_source = true,
                (Some("ASK"), Some(next)) => (server, asking) = (next, true),
                (Some("MOVED"), Some(next)) => {
                    self.directory.moved(tag, &next);
                    (server, asking) = (next, false);
                }
                (Some("TRYAGAIN"), _) => return Err(Failure::Moving),
                (Some("CROSSSLOT"), _) => return Err(Failure::CrossSlot),
                _ => return Err(self.handle_error(&server, &error, FailureKind::UnknownOutcome)),
            }
        }
        Err(Failure::RedirectLoop)
    }

    /// Asks a sentinel which server is the primary, if the store has sentinels.
    pub(crate) async fn find_primary(&self) -> Result<(), Failure> {
        let Some(master) = &self.directory.master else { return Ok(()) };
        let (sentinel, mut command) = (self.directory.first(), redis::cmd("SENTINEL"));
        command.arg("GET-MASTER-ADDR-BY-NAME").arg(master);
        let reply = self.send(&sentinel, command, false, &mut Patience::new(self.timeout)).await?;
        match reply.and_then(|reply| Ok(redis::from_redis_value::<Option<(String, u16)>>(reply)?)) {
            Ok(Some((host, port))) => {
                self.directory.set_primary(self.directory.named_by(&sentinel, &host, port))
            }
            Ok(None) => {
                let reason = format!("the sentinel watches no `{master}`");
                return Err(self.drop_connection(&sentinel, reason, FailureKind::Configuration));
            }
            Err(error) => return Err(self.handle_error(&sentinel, &error, FailureKind::Handshake)),
        }
        Ok(())
    }

    async fn send(
        &self,
        server: &Server,
        command: Cmd,
        asking: bool,
        patience: &mut Patience,
    ) -> Result<RedisResult<Value>, Failure> {
        let mut is_first_try = true;
        loop {
            let connecting = patience.wait(self.connection(server)).await;
            let connected = connecting.ok_or_else(|| Failure::Connecting(server.label.clone()))?;
            let mut reply = pin!(exchange(
                connected.map_err(|error| self.handle_error(server, &error, FailureKind::Handshake))?,
                &command,
                asking
            ));
            let late = || {
                self.drop_connection(
                    server,
                    format!("no answer in {:?}", self.timeout),
                    FailureKind::UnknownOutcome,
                )
            };
            match futures_util::poll!(&mut reply) {
                // To fail with no wait at all, the connection must have closed before anything was sent on it.
                std::task::Poll::Ready(Err(error)) if is_first_try && error.is_connection_dropped() => {
                    self.drop_connection(server, error, FailureKind::Handshake);
                    is_first_try = false;
                }
                std::task::Poll::Ready(reply) => return Ok(reply),
                std::task::Poll::Pending => return patience.wait(reply).await.ok_or_else(late),
            }
        }
    }

    fn connection(&self, server: &Server) -> Connecting {
        let connect = || {
            let attempt = tokio::spawn(server.clone().connect(LEAST_TIME_TO_CONNECT.max(8 * self.timeout)));
            attempt.map(|joined| joined.map_err(std::io::Error::from)?).boxed().shared()
        };
        self.connections.lock().entry_ref(&server.label).or_insert_with(connect).clone()
    }

    fn handle_error(&self, server: &Server, error: &RedisError, default: FailureKind) -> Failure {
        self.drop_connection(server, error, FailureKind::from_error(error, default))
    }

    /// After any failure the next call connects afresh, and so looks the name up again: a primary that has
    /// become a replica keeps its sockets open.
    fn drop_connection(&self, server: &Server, reason: impl std::fmt::Display, kind: FailureKind) -> Failure {
        self.connections.lock().remove(&server.label);
        // A server repeats a command that it does not know, and that may be `AUTH` with the password.
        let reason = reason.to_string();
        let reason = reason.split(", with args beginning with").next().unwrap_or_default();
        Failure::Down(format!("{}: {reason}", server.label), kind)
    }
}

async fn exchange(
    mut connection: MultiplexedConnection,
    command: &Cmd,
    asking: bool,
) -> Result<Value, RedisError> {
    let reply = if asking {
        let mut pipeline = redis::pipe();
        pipeline.cmd("ASKING").add_command(command.clone());
        connection.send_packed_commands(&pipeline, 0, 2).await?.pop().unwrap_or(Value::Nil)
    } else {
        connection.send_packed_command(command).await?
    };
    reply.extract_error()
}
