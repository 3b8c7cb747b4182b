//! One worker's connections and requests: reporting what each holds, and evicting them.

use std::cell::{Cell, RefCell};
use std::net::IpAddr;
use std::rc::{Rc, Weak};
use std::time::Duration;

use slab::Slab;
use tokio::task::{JoinHandle, spawn_local};

use super::selection::{ClientKey, HolderId, HolderKind, HolderState, Holding};
use super::{Resource, SlotClaim, buffers};
use crate::runtime::client::ClientConnection;
use crate::runtime::clock::Tick;
use crate::runtime::request::RequestState;
use crate::runtime::transfer::TransferState;

/// A connection that has only just opened, or been answered, probably has a request in transit.
const MIN_IDLE_TIME: Duration = Duration::from_millis(100);
/// How far a client may fall behind the minimum transfer rate before its connection counts as stalled.
const MAX_CONNECTION_LAG: Duration = Duration::from_secs(3);
const MIN_LONG_LIVED_TIME: Duration = Duration::from_secs(1);
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

thread_local! {
    static CONNECTIONS: RefCell<Slab<ConnectionEntry>> = const { RefCell::new(Slab::new()) };
    static REQUESTS: RefCell<Slab<Weak<RequestState>>> = const { RefCell::new(Slab::new()) };
    static LAST_SERIAL: Cell<u64> = const { Cell::new(0) };
}

pub(in crate::runtime) fn allocate_serial() -> u64 {
    LAST_SERIAL.update(|serial| serial + 1);
    LAST_SERIAL.get()
}

struct ConnectionEntry {
    serial: u64,
    /// Taken when the connection is evicted.
    task: Option<JoinHandle<()>>,
    role: ConnectionRole,
}

enum ConnectionRole {
    Handshake { client_address: Option<IpAddr>, since: Tick },
    Client(Weak<ClientConnection>),
    Upstream { is_idle: Box<dyn Fn() -> bool> },
}

/// A connection's entry in the registry, which its task owns.
#[derive(Debug)]
pub(in crate::runtime) struct ConnectionRegistration(usize);

impl ConnectionRegistration {
    /// Runs a client connection's task on this worker.
    pub(in crate::runtime) fn spawn<F: Future<Output = ()> + 'static>(
        client_address: Option<IpAddr>,
        serve: impl FnOnce(Self) -> F,
    ) {
        Self::spawn_as(ConnectionRole::Handshake { client_address, since: Tick::now() }, serve);
    }

    fn spawn_as<F: Future<Output = ()> + 'static>(role: ConnectionRole, serve: impl FnOnce(Self) -> F) {
        let entry = ConnectionEntry { serial: allocate_serial(), task: None, role };
        let index = CONNECTIONS.with_borrow_mut(|entries| entries.insert(entry));
        let task = spawn_local(serve(Self(index)));
        CONNECTIONS.with_borrow_mut(|entries| entries[index].task = Some(task));
    }

    /// Ends the handshake.
    pub(in crate::runtime) fn set_connection(&self, connection: &Rc<ClientConnection>) {
        CONNECTIONS.with_borrow_mut(|entries| {
            let entry = &mut entries[self.0];
            connection.registry_key.set((self.0, entry.serial));
            entry.role = ConnectionRole::Client(Rc::downgrade(connection));
        });
    }
}

impl Drop for ConnectionRegistration {
    fn drop(&mut self) {
        CONNECTIONS.with_borrow_mut(|entries| entries.remove(self.0));
    }
}

/// An upstream connection's entry in the registry, which lets it be closed while idle to free its descriptor.
#[derive(Debug)]
pub(crate) struct UpstreamRegistration {
    _entry: ConnectionRegistration,
}

impl UpstreamRegistration {
    /// Runs an upstream connection's task on this worker. The task is aborted if the connection is evicted.
    pub(crate) fn spawn<F: Future<Output = ()> + 'static>(
        is_idle: impl Fn() -> bool + 'static,
        serve: impl FnOnce(Self) -> F,
    ) {
        let role = ConnectionRole::Upstream { is_idle: Box::new(is_idle) };
        ConnectionRegistration::spawn_as(role, |entry| serve(Self { _entry: entry }));
    }
}

#[inline]
pub(in crate::runtime) fn register_request(request: &Weak<RequestState>) -> usize {
    REQUESTS.with_borrow_mut(|requests| requests.insert(Weak::clone(request)))
}

#[inline]
pub(in crate::runtime) fn unregister_request(index: usize) {
    REQUESTS.with_borrow_mut(|requests| requests.remove(index));
}

fn list_requests() -> Vec<Rc<RequestState>> {
    REQUESTS.with_borrow(|requests| requests.iter().filter_map(|(_, request)| request.upgrade()).collect())
}

fn get_idle_state(since: Tick) -> Option<HolderState> {
    since.after(MIN_IDLE_TIME).has_passed().then(|| HolderState::Idle(since.elapsed_millis()))
}

impl ConnectionEntry {
    fn get_client_connection(&self) -> Option<Rc<ClientConnection>> {
        if let ConnectionRole::Client(connection) = &self.role { connection.upgrade() } else { None }
    }

    /// `None` if it cannot be evicted.
    fn to_holding(&self, worker: usize, index: usize) -> Option<Holding> {
        self.task.as_ref()?;
        let (kind, address, state) = match &self.role {
            ConnectionRole::Handshake { client_address, since } => {
                (HolderKind::Connection, *client_address, get_idle_state(*since).unwrap_or(HolderState::New))
            }
            ConnectionRole::Client(connection) => {
                let connection = connection.upgrade()?;
                (HolderKind::Connection, connection.get_client_address(), get_connection_state(&connection))
            }
            ConnectionRole::Upstream { is_idle } => {
                (HolderKind::IdleUpstreamConnection, None, is_idle().then_some(HolderState::Idle(0))?)
            }
        };
        let id = HolderId { worker, kind, index, serial: self.serial };
        Some(Holding { id, client: address.map(ClientKey::Address), address, amount: 1, state })
    }
}

fn get_connection_state(connection: &ClientConnection) -> HolderState {
    let activity = &connection.activity;
    let is_stalled = |since: &Tick| since.after(MAX_CONNECTION_LAG).has_passed();
    match activity.idle_since() {
        Some(since) if !activity.has_made_request.get() => get_idle_state(since).unwrap_or(HolderState::New),
        Some(since) => get_idle_state(since).unwrap_or(HolderState::Active),
        None if connection.carries_several_clients() => HolderState::Shared,
        None if let Some(since) = activity.behind_since().filter(is_stalled) => {
            HolderState::Stalled(since.elapsed_millis())
        }
        None if connection.is_http2.get() => HolderState::Shared,
        None => HolderState::Active,
    }
}

fn to_request_holding(request: &RequestState, worker: usize, amount: usize, state: HolderState) -> Holding {
    let id =
        HolderId { worker, kind: HolderKind::Request, index: request.registry_index, serial: request.serial };
    let address = request.client_address;
    Holding { id, client: address.map(ClientKey::Address), address, amount, state }
}

/// Client connections and, for [`Resource::Descriptors`], upstream connections.
pub(super) fn collect_connections(worker: usize, resource: Resource) -> Vec<Holding> {
    let mut holdings: Vec<_> = CONNECTIONS.with_borrow(|entries| {
        entries.iter().filter_map(|(index, entry)| entry.to_holding(worker, index)).collect()
    });
    if resource == Resource::Connections {
        holdings.retain(|holding| holding.id.kind == HolderKind::Connection);
        return holdings;
    }
    let requests = list_requests();
    let connected =
        requests.iter().filter(|request| request.has_upstream_connection() && !request.is_evicted());
    holdings.extend(connected.map(|request| to_request_holding(request, worker, 1, HolderState::Active)));
    holdings
}

pub(super) fn collect_buffers(worker: usize) -> Vec<Holding> {
    let mut holdings: Vec<_> = CONNECTIONS.with_borrow(|entries| {
        let to_holding = |(index, entry): (usize, &ConnectionEntry)| {
            let connection = entry.get_client_connection()?;
            let amount = Some(connection.input.unattributed_bytes()).filter(|amount| *amount > 0)?;
            Some(Holding { amount, state: HolderState::Shared, ..entry.to_holding(worker, index)? })
        };
        entries.iter().filter_map(to_holding).collect()
    });
    for request in list_requests().iter().filter(|request| !request.is_being_released()) {
        // Evicting it a second time closes its connection.
        let state = if request.is_evicted() { HolderState::Shared } else { HolderState::Active };
        holdings.push(to_request_holding(request, worker, request.get_attributed_bytes(), state));
    }
    holdings.retain(|holding| holding.amount > 0);
    holdings
}

/// A request's slot in a pool.
#[derive(Debug)]
pub(super) struct SlotHolding {
    pub(super) claim: SlotClaim,
    pub(super) has_response: bool,
    pub(super) holding: Holding,
}

pub(super) fn collect_slots(worker: usize) -> Vec<SlotHolding> {
    let to_slot = |request: &Rc<RequestState>| {
        let (claim, since) = request.pool_slot.get().filter(|_| !request.is_evicted())?;
        let state = match request.transfer.get_state() {
            Some(TransferState::Stalled(lag)) => HolderState::Stalled(lag),
            Some(TransferState::Paused) => HolderState::Paused,
            _ if !since.after(MIN_LONG_LIVED_TIME).has_passed() => HolderState::Active,
            Some(TransferState::Steady) => HolderState::ClientBound,
            None => HolderState::LongLived,
        };
        let holding =
            Holding { client: Some(claim.get_key()), ..to_request_holding(request, worker, 1, state) };
        Some(SlotHolding { claim, has_response: request.has_response(), holding })
    };
    list_requests().iter().filter_map(to_slot).collect()
}

/// What an eviction has done.
#[derive(Debug)]
pub(super) enum Eviction {
    /// The holder has gone, or is no longer idle.
    Skipped,
    /// With the task that is ending, if the resource is free only once it has ended.
    Started(Option<JoinHandle<()>>),
}

pub(super) fn evict(holding: &Holding, resource: Resource) -> Eviction {
    let HolderId { worker, kind, index, serial } = holding.id;
    if kind == HolderKind::Request {
        let request = REQUESTS.with_borrow(|requests| requests.get(index)?.upgrade());
        let request = request.filter(|request| request.serial == serial);
        return request.map_or(Eviction::Skipped, |request| Eviction::Started(request.evict(resource)));
    }
    let current = CONNECTIONS.with_borrow(|entries| entries.get(index)?.to_holding(worker, index));
    let is_idle = |holding: &Holding| matches!(holding.state, HolderState::Idle(_));
    match current {
        Some(current) if current.id == holding.id && (is_idle(&current) || !is_idle(holding)) => {
            Eviction::Started(abort_connection((index, serial)))
        }
        _ => Eviction::Skipped,
    }
}

/// Returns the connection's task, unless it has already ended or been aborted.
pub(in crate::runtime) fn abort_connection((index, serial): (usize, u64)) -> Option<JoinHandle<()>> {
    let task = CONNECTIONS.with_borrow_mut(|entries| {
        entries.get_mut(index).filter(|entry| entry.serial == serial)?.task.take()
    })?;
    task.abort();
    Some(task)
}

/// Enforces `stall_timeout` on each HTTP/2 stream, which the other streams of its connection would otherwise hide.
pub(super) async fn sweep_periodically() {
    loop {
        tokio::time::sleep(SWEEP_INTERVAL).await;
        buffers::publish_total();
        list_requests().iter().for_each(|request| request.reset_stream_if_timed_out());
    }
}
