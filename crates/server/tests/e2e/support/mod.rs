//! What the tests are made of. Everything here waits for a condition, and fails the test if it takes too long.

mod certificates;
pub(crate) mod greedy;
mod nginx;
mod programs;
mod proxies;
mod tidegate;
mod upstream;
mod wire;

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpSocket;
use tokio::time::{sleep, timeout};

pub(crate) use self::certificates::Authority;
pub(crate) use self::nginx::Nginx;
pub(crate) use self::programs::{browse, chromium, curl, h2load, run, try_curl};
pub(crate) use self::proxies::{EXAMPLES, FrontProxy};
pub(crate) use self::tidegate::{BINARY, Tidegate};
pub(crate) use self::upstream::{Upstream, channel_body, full};
pub(crate) use self::wire::{Message, Wire};

/// Long enough for a loaded machine. No passing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(40);

pub(crate) async fn soon<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(crate) async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    })
    .await;
}

/// A port that refuses connections and that no other test is given. A server may still be started on it.
pub(crate) struct ReservedPort {
    pub(crate) address: SocketAddr,
    _socket: TcpSocket,
}

impl ReservedPort {
    pub(crate) fn new() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Self { address: socket.local_addr().unwrap(), _socket: socket }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }
}
