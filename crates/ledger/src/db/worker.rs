//! A thread with a connection, that runs what it is sent and a chore at intervals.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::Db;
use crate::Error;

enum Message {
    Run(Box<dyn FnOnce(&mut Db) + Send>),
    /// The sender is dropped once the connection is closed.
    Stop(oneshot::Sender<()>),
}

/// The thread ends with the last clone.
#[derive(Clone)]
pub(crate) struct Worker(mpsc::Sender<Message>);

impl Worker {
    pub(crate) fn start(
        name: &'static str,
        mut db: Db,
        interval: Duration,
        mut chore: impl FnMut(&mut Db) -> Result<(), Error> + Send + 'static,
    ) -> Result<Self, Error> {
        let (sender, messages) = mpsc::channel();
        spawn(name, move || {
            let (mut due, mut failing) = (Instant::now(), false);
            let stopped = loop {
                if Instant::now() >= due {
                    let error = chore(&mut db).err();
                    if let (Some(error), false) = (&error, failing) {
                        tracing::warn!(thread = name, %error, "the ledger cannot use its database");
                    }
                    (due, failing) = (Instant::now() + interval, error.is_some());
                }
                match messages.recv_timeout(due.saturating_duration_since(Instant::now())) {
                    Ok(Message::Run(job)) => job(&mut db),
                    Ok(Message::Stop(stopped)) => break Some(stopped),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => break None,
                }
            };
            drop((db, stopped));
        })?;
        Ok(Self(sender))
    }

    pub(crate) async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Db) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (sender, answer) = oneshot::channel();
        let job = move |db: &mut Db| {
            // Work that nobody waits for any more would only lengthen the queue in an outage.
            if !sender.is_closed() {
                db.driver.drop_if_broken();
                let _ = sender.send(job(db));
            }
        };
        self.0.send(Message::Run(Box::new(job))).map_err(|_| Error::Closed)?;
        answer.await.map_err(|_| Error::Closed)?
    }

    pub(crate) async fn stop(&self) {
        let (sender, stopped) = oneshot::channel();
        // Either fails if the thread has ended, which is what was wanted.
        let _ = self.0.send(Message::Stop(sender));
        let _ = stopped.await;
    }
}

pub(crate) fn spawn(name: &str, body: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(body);
    thread.map(drop).map_err(|error| Error::Database(format!("cannot start a thread: {error}")))
}
