//! An HTTP server with a fixed number of workers and an unbounded backlog before them.
//!
//! Work is a wait, so the capacity is exact whatever the machine. It is done even if its client has left.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::Instant;

pub(super) const BODY: &[u8] = b"done";
const ANSWER: &[u8] =
    b"HTTP/1.1 200 OK\r\ncache-control: public, max-age=60\r\ncontent-length: 4\r\n\r\ndone";

#[derive(Clone, Debug)]
pub(super) struct Upstream {
    pub address: SocketAddr,
    workers: Arc<Mutex<Workers>>,
}

#[derive(Debug)]
struct Workers {
    free_at: BinaryHeap<Reverse<Instant>>,
    mean_work: Duration,
    random: fastrand::Rng,
    calls: usize,
}

impl Workers {
    /// Gives a request to the worker that is free first, and says when it is done.
    fn book(&mut self, now: Instant) -> Instant {
        let start = self.free_at.pop().map_or(now, |Reverse(free)| free.max(now));
        let done = start + self.mean_work.mul_f64(0.5 + self.random.f64());
        self.free_at.push(Reverse(done));
        self.calls += 1;
        done
    }
}

impl Upstream {
    /// It serves while the runtime that this is called in runs.
    pub(super) fn start(workers: usize, mean_work: Duration) -> Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(4096)?;
        let free_at = vec![Reverse(Instant::now()); workers].into();
        let workers = Workers { free_at, mean_work, random: fastrand::Rng::with_seed(1), calls: 0 };
        let upstream = Self { address: listener.local_addr()?, workers: Arc::new(workers.into()) };
        let serving = upstream.clone();
        tokio::spawn(async move {
            loop {
                let (stream, _) = listener.accept().await.expect("the upstream can accept");
                tokio::spawn(serving.clone().serve(stream));
            }
        });
        Ok(upstream)
    }

    async fn serve(self, mut stream: TcpStream) -> Result<()> {
        let mut request = Vec::with_capacity(1024);
        while stream.read_buf(&mut request).await? > 0 {
            if request.ends_with(b"\r\n\r\n") {
                request.clear();
                let done = self.workers().book(Instant::now());
                // Nothing more comes before the answer but the connection's end, which frees the descriptor.
                if tokio::time::timeout_at(done, stream.read_u8()).await.is_ok() {
                    break;
                }
                stream.write_all(ANSWER).await?;
            }
        }
        Ok(())
    }

    fn workers(&self) -> MutexGuard<'_, Workers> {
        self.workers.lock().expect("nothing panics under the lock")
    }

    pub(super) fn set_workers(&self, count: usize) {
        let free_at = &mut self.workers().free_at;
        let mut workers = std::mem::take(free_at).into_vec();
        workers.resize(count, Reverse(Instant::now()));
        *free_at = workers.into();
    }

    pub(super) fn calls(&self) -> usize {
        self.workers().calls
    }
}
