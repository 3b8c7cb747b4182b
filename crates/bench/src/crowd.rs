//! A load that, unlike wrk's, can last a fraction of a second and waits for every answer, so that its count is exact.

use std::cell::Cell;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;

use crate::client;
use crate::load::Tally;
use crate::stage::Stage;

/// How long past its planned end a load may take.
const GRACE: Duration = Duration::from_secs(600);

pub(crate) fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// A kept-alive HTTP/1.1 connection.
#[derive(Debug)]
pub(crate) struct Wire {
    stream: TcpStream,
    buffer: Vec<u8>,
}

impl Wire {
    pub(crate) async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await.context("cannot connect")?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, buffer: Vec::with_capacity(2048) })
    }

    /// The status and body of the answer.
    pub(crate) async fn exchange(&mut self, request: &str) -> Result<(u16, &[u8])> {
        self.stream.write_all(request.as_bytes()).await?;
        self.buffer.clear();
        let mut head = None;
        loop {
            ensure!(self.stream.read_buf(&mut self.buffer).await? > 0, "closed before the answer's end");
            if head.is_none() {
                head = client::parse_head(&self.buffer)?;
            }
            if let Some(head) = head.as_ref().filter(|head| self.buffer.len() >= head.size + head.body_size) {
                return Ok((head.status, &self.buffer[head.size..]));
            }
        }
    }
}

/// Connections that send a list of requests round and round, each as soon as its last is answered.
#[derive(Debug)]
pub(crate) struct Crowd {
    wires: Vec<Wire>,
    requests: Vec<String>,
    sent: Cell<usize>,
    runtime: Runtime,
}

impl Crowd {
    pub(crate) fn of(stage: &Stage) -> Result<Self> {
        Self::sending(stage, client::requests(stage))
    }

    pub(crate) fn sending(stage: &Stage, requests: Vec<String>) -> Result<Self> {
        let runtime = runtime()?;
        let wires = runtime
            .block_on(try_join_all((0..stage.setup.connections).map(|_| Wire::open(stage.address))))?;
        Ok(Self { wires, requests, sent: Cell::new(0), runtime })
    }

    /// Goes on until the time has passed and at least so many requests are sent.
    pub(crate) fn run(&mut self, duration: Duration, at_least: usize) -> Result<Tally> {
        let Self { wires, requests, sent, runtime } = self;
        let (end, first) = (Instant::now() + duration, sent.get());
        let (refused, bytes) = (Cell::new(0), Cell::new(0));
        let drive = async |wire: &mut Wire| {
            while sent.get() - first < at_least || Instant::now() < end {
                let number = sent.replace(sent.get() + 1);
                let (status, body) = wire.exchange(&requests[number % requests.len()]).await?;
                refused.update(|refused| refused + u64::from(status != 200));
                bytes.update(|bytes| bytes + body.len() as u64);
            }
            anyhow::Ok(())
        };
        let all = try_join_all(wires.iter_mut().map(&drive));
        runtime
            .block_on(async { tokio::time::timeout(duration + GRACE, all).await })
            .context("no answer")??;
        Ok(Tally {
            answered: (sent.get() - first) as u64,
            refused: refused.get(),
            failed: 0,
            bytes: bytes.get(),
        })
    }
}
