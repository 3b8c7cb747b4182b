//! Listening sockets, and sharing their connections among the workers.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use http::HeaderMap;
use ipnet::IpNet;
use parking_lot::Mutex;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use super::isolation::ResourceUsage;
use super::{Handler, LogGate, Resource, keep_alive};

/// One thread accepts for all, so it sees exact counts, and a lone client costs no wake-up of another.
pub(super) const ACCEPTING_WORKER: usize = 0;
/// The kernel lowers this to its own maximum.
const BACKLOG: i32 = 65_535;
#[cfg(target_os = "linux")]
const UNSENT_BYTES: u32 = 128 * 1024;

/// What a client may cost. `docs/gateway.md` explains each.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClientLimits {
    pub(crate) max_connections: usize,
    pub(crate) max_streams: u32,
    pub(crate) max_header_bytes: u32,
    pub(crate) max_body_bytes: u64,
    pub(crate) max_buffered_bytes: usize,
    pub(crate) header_timeout: Duration,
    pub(crate) stall_timeout: Duration,
    pub(crate) idle_timeout: Duration,
    /// Whether a client that closes its sending side, as `nc` does, still gets an answer that is quick. It looks
    /// the same as one that has left, so this is for a listener whose requests hold nothing and cost nothing.
    pub(crate) answers_half_closed: bool,
}

impl Default for ClientLimits {
    fn default() -> Self {
        // A busy client needs a second descriptor, for its upstream.
        let descriptors = rlimit::Resource::NOFILE.get_soft().unwrap_or(u64::MAX);
        Self {
            max_connections: (descriptors.saturating_sub(64) / 2).clamp(1, 50_000) as usize,
            max_streams: 256,
            max_header_bytes: 32 * 1024,
            max_body_bytes: u64::MAX,
            max_buffered_bytes: 512 * 1024 * 1024,
            header_timeout: Duration::from_secs(10),
            stall_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(75),
            answers_half_closed: false,
        }
    }
}

/// What a connection takes from its listener when it opens.
#[derive(Debug, Default)]
pub(crate) struct ListenerSettings {
    pub(crate) limits: ClientLimits,
    pub(crate) tls: Option<Arc<rustls::ServerConfig>>,
    /// The peers that must begin with a PROXY protocol header.
    pub(crate) proxy_protocol_from: Vec<IpNet>,
}

#[derive(Debug)]
pub(crate) struct Listener {
    address: SocketAddr,
    settings: ArcSwap<ListenerSettings>,
    /// Taken by the acceptor, so that the port closes as soon as that stops.
    socket: Mutex<Option<Socket>>,
}

impl Listener {
    pub(crate) fn bind(address: SocketAddr, settings: Arc<ListenerSettings>) -> io::Result<Arc<Self>> {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.set_nonblocking(true)?;
        // Accepted sockets inherit these, which saves system calls on each.
        keep_alive(&SockRef::from(&socket))?;
        // Otherwise megabytes queue in the kernel, and a slow but steady reader looks stalled while they drain.
        #[cfg(target_os = "linux")]
        socket.set_tcp_notsent_lowat(UNSENT_BYTES)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        let address = socket.local_addr()?.as_socket().unwrap_or(address);
        Ok(Arc::new(Self { address, settings: ArcSwap::new(settings), socket: Mutex::new(Some(socket)) }))
    }

    /// The URL of the listener, with the port that the system chose if it was asked to.
    pub(crate) fn url(&self) -> String {
        format!("{}://{}", if self.settings.load().tls.is_some() { "https" } else { "http" }, self.address)
    }

    pub(crate) fn update(&self, settings: Arc<ListenerSettings>) {
        self.settings.store(settings);
    }
}

/// Counts of the connections to a group of listeners.
#[derive(Debug)]
pub(crate) struct Census {
    pub(crate) usage: Arc<ResourceUsage>,
    /// Closed at once, because `max_connections` were open.
    pub(crate) over_limit: AtomicU64,
    /// Closed for a bad or late TLS handshake or PROXY protocol header.
    pub(crate) failed_handshakes: AtomicU64,
    /// Closed for being too slow in the middle of a message.
    pub(crate) too_slow: AtomicU64,
    pub(super) handshake_log: LogGate,
    accept_log: LogGate,
}

impl Census {
    pub(crate) fn new(workers: usize) -> Arc<Self> {
        Arc::new(Self {
            usage: Arc::new(ResourceUsage::new(workers)),
            over_limit: AtomicU64::new(0),
            failed_handshakes: AtomicU64::new(0),
            too_slow: AtomicU64::new(0),
            handshake_log: LogGate::default(),
            accept_log: LogGate::default(),
        })
    }

    pub(crate) fn open(&self) -> usize {
        self.usage.connection_count()
    }

    /// A place on the worker that has the fewest connections.
    fn seat(self: &Arc<Self>) -> Seat {
        let counts = &self.usage.connections_by_worker;
        let worker = (0..counts.len()).min_by_key(|&worker| counts[worker].load(Relaxed)).unwrap_or(0);
        counts[worker].fetch_add(1, Relaxed);
        Seat { census: Arc::clone(self), worker }
    }
}

/// One open connection's entry in the [`Census`].
#[derive(Debug)]
pub(super) struct Seat {
    pub(super) census: Arc<Census>,
    worker: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.census.usage.connections_by_worker[self.worker].fetch_sub(1, Relaxed);
    }
}

impl Seat {
    /// Moves a socket's events from the thread that accepted it to this seat's worker, on which this is called.
    pub(super) fn adopt(&self, socket: TcpStream) -> io::Result<TcpStream> {
        if self.worker == ACCEPTING_WORKER { Ok(socket) } else { TcpStream::from_std(socket.into_std()?) }
    }
}

/// A connection on its way to a worker.
#[derive(Debug)]
pub(super) struct Arrival {
    pub(super) socket: TcpStream,
    pub(super) peer: IpAddr,
    pub(super) settings: Arc<ListenerSettings>,
    pub(super) seat: Seat,
}

#[derive(Debug)]
pub(super) struct Acceptor<H> {
    pub(super) handler: Rc<H>,
    pub(super) listener: Arc<Listener>,
    pub(super) census: Arc<Census>,
    pub(super) doors: Vec<mpsc::UnboundedSender<Arrival>>,
}

impl<H: Handler> Acceptor<H> {
    pub(super) async fn run(self, mut draining: watch::Receiver<bool>) {
        let Some(socket) = self.listener.socket.lock().take() else { return };
        let socket = match TcpListener::from_std(socket.into()) {
            Ok(socket) => socket,
            Err(error) => return error!("cannot accept connections on {}: {error}", self.listener.address),
        };
        tokio::select! {
            () = self.accept_forever(&socket) => {}
            _ = draining.wait_for(|&draining| draining) => {}
        }
        self.empty_backlog(socket).ok();
    }

    /// Closing the socket would reset the connections that the kernel has already accepted.
    fn empty_backlog(&self, socket: TcpListener) -> io::Result<()> {
        let socket = socket.into_std()?;
        let max_connections = self.listener.settings.load().limits.max_connections;
        for _ in 0..max_connections.saturating_sub(self.census.open()).min(BACKLOG as usize) {
            let (accepted, peer) = socket.accept()?;
            accepted.set_nonblocking(true)?;
            self.dispatch((TcpStream::from_std(accepted)?, peer));
        }
        Ok(())
    }

    async fn accept_forever(&self, socket: &TcpListener) {
        let usage = &self.census.usage;
        loop {
            match socket.accept().await {
                Ok(accepted) => {
                    if self.reclaim_for(accepted.1.ip().to_canonical()).await {
                        self.dispatch(accepted);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                // Out of descriptors or memory: new clients wait in the backlog until some are free.
                Err(error) => {
                    if let Some(repeats) = self.census.accept_log.pass() {
                        warn!(repeats, "cannot accept a connection on {}: {error}", self.listener.address);
                    }
                    if !usage.evict_for(Resource::Descriptors, None).await {
                        tokio::time::sleep(Duration::from_millis(50)).await;
                    }
                }
            }
        }
    }

    /// Evicts a connection if that is necessary to serve one from `peer`. Returns whether it can be served.
    async fn reclaim_for(&self, peer: IpAddr) -> bool {
        let usage = &self.census.usage;
        let max_connections = self.listener.settings.load().limits.max_connections;
        let (resource, limit) = if usage.connection_count() >= max_connections {
            (Resource::Connections, "`clients.max_connections`")
        } else if !usage.has_free_descriptor() {
            (Resource::Descriptors, "the limit on file descriptors")
        } else {
            return true;
        };
        let client_address = self.handler.identify_client(peer, &HeaderMap::new());
        if usage.evict_for(resource, client_address).await {
            return true;
        }
        self.census.over_limit.fetch_add(1, Relaxed);
        if let Some(repeats) = self.census.accept_log.pass() {
            warn!(
                repeats,
                "rejected a connection from {peer}: reached {limit}, and no other client holds more"
            );
        }
        false
    }

    fn dispatch(&self, (socket, peer): (TcpStream, SocketAddr)) {
        let (settings, seat) = (self.listener.settings.load_full(), self.census.seat());
        self.census.usage.set_max_buffered_bytes(settings.limits.max_buffered_bytes);
        let door = &self.doors[seat.worker];
        door.send(Arrival { socket, peer: peer.ip().to_canonical(), settings, seat }).ok();
    }
}
