//! Serving HTTP on single-threaded workers: accepting, TLS, HTTP/1 and HTTP/2, limits on clients, and draining.
//!
//! Nothing here knows what a request means. That is a [`Handler`]'s job.

mod authority;
mod body;
mod client;
pub(crate) mod clock;
mod connection;
mod input;
mod isolation;
mod listener;
mod log;
mod proxy_protocol;
mod request;
mod response;
mod stream;
mod transfer;
mod workers;

use std::io;
use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use tokio::runtime::{Builder, LocalOptions};

pub(crate) use self::body::{BodyFault, RequestBody};
pub(crate) use self::client::Tunnel;
pub(crate) use self::isolation::{
    BufferLease, DescriptorGuard, PoolId, Resource, SlotClaim, SlotGuard, SlotWaiter, UpstreamRegistration,
    is_descriptor_shortage, is_under_pressure, poll_read_within_budget,
};
pub(crate) use self::listener::{Census, ClientLimits, Listener, ListenerSettings};
pub(crate) use self::log::LogGate;
pub(crate) use self::request::Client;
pub(crate) use self::response::MAX_QUEUED_BYTES;
pub(crate) use self::stream::{Stream, keep_alive};
pub(crate) use self::workers::{Workers, draining, is_draining};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Four times tokio's default. Ready connections are then served in waves, which wakes their peers less often.
const POLLS_BETWEEN_EVENTS: u32 = 256;

/// Answers requests. Each worker has its own, so it need not be `Send`.
pub(crate) trait Handler: 'static {
    type Body: http_body::Body<Data = Bytes, Error: Into<BoxError>> + Unpin + 'static;
    /// What the handler keeps for the life of one connection.
    type Session: Default + 'static;
    /// Whether an HTTP/2 request with an invalid `:authority` is served instead of reset.
    const REPAIRS_AUTHORITY: bool = false;

    /// The future is dropped if the client is seen to leave.
    fn handle(
        &self,
        request: Request<RequestBody>,
        client: &Client,
        session: &Self::Session,
    ) -> impl Future<Output = Response<Self::Body>>;

    /// The client that resources are accounted to. It is `None` for a trusted proxy whose `headers` name no client,
    /// so with no headers this tells whether `peer` is a trusted proxy.
    fn identify_client(&self, peer: IpAddr, _headers: &HeaderMap) -> Option<IpAddr> {
        Some(peer)
    }
}

/// Runs `future` on this thread, in a runtime where `spawn_local` and the coarse [`clock`] work.
pub(crate) fn block_on<F: Future>(future: F) -> io::Result<F::Output> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .event_interval(POLLS_BETWEEN_EVENTS)
        .build_local(LocalOptions::default())?;
    runtime.spawn_local(clock::run());
    runtime.spawn_local(return_freed_memory());
    let output = runtime.block_on(future);
    // A DNS lookup cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    Ok(output)
}

/// The allocator gives memory back only in passing, so a thread that falls idle after a surge would keep it all.
async fn return_freed_memory() {
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        mimalloc::collect(true);
    }
}

/// Runs hyper's HTTP/2 tasks on the current worker.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}
