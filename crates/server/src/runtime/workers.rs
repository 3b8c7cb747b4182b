//! The threads that serve connections.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::thread;

use futures_util::future::join_all;
use http::HeaderMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::spawn_local;

use super::isolation::registry::ConnectionRegistration;
use super::isolation::{self, reclaimer};
use super::listener::{ACCEPTING_WORKER, Acceptor, Arrival};
use super::{Census, Handler, Listener, block_on, clock, connection};

type Job = Box<dyn FnOnce() + Send>;

thread_local! {
    static DRAINING: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_draining() -> bool {
    DRAINING.get()
}

/// Completes once this worker is draining.
pub(crate) async fn draining() {
    let mut alarm = clock::Alarm::default();
    poll_fn(|cx| if is_draining() { Poll::Ready(()) } else { alarm.poll_at(cx, clock::Tick::NEVER) }).await;
}

/// Single-threaded runtimes. A connection stays on the one that it is given to. They stop when this is dropped.
#[derive(Debug)]
pub(crate) struct Workers {
    senders: Vec<mpsc::UnboundedSender<Job>>,
    queues: WorkerQueues,
    draining: watch::Sender<bool>,
}

impl Workers {
    pub(crate) fn start(name: &str, count: usize) -> io::Result<Self> {
        let start_one = |index| {
            let (queue, mut jobs) = mpsc::unbounded_channel::<Job>();
            let (report, outcome) = std::sync::mpsc::channel();
            thread::Builder::new().name(format!("{name}-{index}")).spawn(move || {
                let work = async {
                    report.send(Ok(())).ok();
                    while let Some(job) = jobs.recv().await {
                        job();
                    }
                };
                if let Err(error) = block_on(work) {
                    report.send(Err(error)).ok();
                }
            })?;
            outcome.recv().map_err(io::Error::other)?.map(|()| queue)
        };
        let senders: Vec<_> = (0..count).map(start_one).collect::<io::Result<_>>()?;
        Ok(Self {
            queues: WorkerQueues(senders.iter().map(mpsc::UnboundedSender::downgrade).collect()),
            senders,
            draining: watch::Sender::new(false),
        })
    }

    pub(crate) fn count(&self) -> usize {
        self.senders.len()
    }

    /// Serves `listeners` with one handler per worker, made on that worker from its index. The listeners share one
    /// `max_connections`, counted in `census`.
    pub(crate) fn serve<H: Handler>(
        &self,
        listeners: &[Arc<Listener>],
        census: &Arc<Census>,
        make_handler: impl Fn(usize) -> H + Clone + Send + 'static,
    ) {
        let (doors, inboxes): (Vec<_>, Vec<_>) =
            self.senders.iter().map(|_| mpsc::unbounded_channel::<Arrival>()).unzip();
        // `stopped_accepting` waits for the receivers of `draining`, so one must exist before this returns.
        let mut accepting = Some((listeners.to_vec(), doors, self.draining.subscribe(), self.queues.clone()));
        for (index, mut inbox) in inboxes.into_iter().enumerate() {
            let (make_handler, census) = (make_handler.clone(), Arc::clone(census));
            let accepting = accepting.take_if(|_| index == ACCEPTING_WORKER);
            self.queues.spawn(index, async move || {
                isolation::attach_worker(&census.usage);
                let handler = Rc::new(make_handler(index));
                if let Some((listeners, doors, draining, queues)) = accepting {
                    spawn_local(reclaimer::run(Arc::clone(&census.usage), queues));
                    for listener in listeners {
                        let (handler, census) = (Rc::clone(&handler), Arc::clone(&census));
                        spawn_local(
                            Acceptor { handler, listener, census, doors: doors.clone() }
                                .run(draining.clone()),
                        );
                    }
                }
                while let Some(arrival) = inbox.recv().await {
                    let client_address = handler.identify_client(arrival.peer, &HeaderMap::new());
                    ConnectionRegistration::spawn(client_address, |registration| {
                        connection::serve(arrival, Rc::clone(&handler), registration)
                    });
                }
            });
        }
    }

    /// Stops accepting, and has every connection close once it has no request in flight.
    pub(crate) fn drain(&self) {
        self.draining.send_replace(true);
        for index in 0..self.count() {
            self.queues.spawn(index, async || {
                DRAINING.set(true);
                clock::wake_all();
            });
        }
    }

    /// Completes when a drain has closed the listeners, after which the number of connections only falls.
    pub(crate) async fn stopped_accepting(&self) {
        self.draining.closed().await;
    }
}

/// Runs closures on the workers, without keeping them alive.
#[derive(Clone, Debug)]
pub(super) struct WorkerQueues(Vec<mpsc::WeakUnboundedSender<Job>>);

impl WorkerQueues {
    fn send(&self, worker: usize, job: Job) {
        if let Some(queue) = self.0[worker].upgrade() {
            queue.send(job).ok();
        }
    }

    fn spawn<F: Future + 'static>(&self, worker: usize, make_task: impl FnOnce() -> F + Send + 'static) {
        self.send(worker, Box::new(|| drop(spawn_local(make_task()))));
    }

    /// `None` if the worker has stopped.
    pub(super) async fn run_on<T: Send + 'static>(
        &self,
        worker: usize,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, result) = oneshot::channel();
        self.send(worker, Box::new(|| _ = reply.send(job())));
        result.await.ok()
    }

    /// Calls `job` on each worker with that worker's index.
    pub(super) async fn run_on_each<T: Send + 'static>(
        &self,
        job: impl Fn(usize) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let results = join_all((0..self.0.len()).map(|worker| {
            let job = job.clone();
            self.run_on(worker, move || job(worker))
        }));
        results.await.into_iter().flatten().collect()
    }
}
