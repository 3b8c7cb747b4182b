//! One worker's HTTP/1.1 connections to one address.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use http::Request;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;

use super::peer::Sent;
use super::socket::Http1Socket;
use crate::gateway::upload::Attempt;
use crate::runtime::UpstreamRegistration;
use crate::runtime::clock::{Alarm, Tick};

/// The most that a response's status line and headers may come to.
const MAX_HEADER_BYTES: usize = 256 * 1024;
/// hyper fills 64 bytes for each of these in every response, so a higher limit costs all requests.
const MAX_HEADERS: usize = 256;
/// A close that comes sooner is no timeout. This also bounds how often caution makes a new connection.
const SHORTEST_TIMEOUT: Duration = Duration::from_millis(10);
/// A restart can look like a timeout too, so one is not believed for ever.
const TIMEOUT_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Debug)]
pub(super) struct Http1 {
    sender: RefCell<SendRequest<Attempt>>,
    state: Cell<State>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Taken,
    Sent,
    Idle { since: Instant, until: Tick },
}

impl Http1 {
    #[expect(clippy::result_large_err, reason = "the error is hyper's, and returns the unsent request")]
    pub(super) fn send(&self, request: Request<Attempt>) -> impl Future<Output = Sent> + use<> {
        self.state.set(State::Sent);
        self.sender.borrow_mut().try_send_request(request)
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Http1Connections(Rc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// The longest unused first.
    idle: RefCell<VecDeque<Rc<Http1>>>,
    /// After how long the server last closed an idle connection, and until when that is believed.
    servers_timeout: Cell<Option<(Duration, Tick)>>,
}

impl Shared {
    fn may_close_soon(&self, connection: &Http1) -> bool {
        let (State::Idle { since, .. }, Some((timeout, until))) =
            (connection.state.get(), self.servers_timeout.get())
        else {
            return false;
        };
        Tick::now() < until && since.elapsed() > timeout / 2
    }

    fn note_closed_by_server(&self, connection: &Http1) {
        if let State::Idle { since, .. } = connection.state.get()
            && since.elapsed() >= SHORTEST_TIMEOUT
        {
            self.servers_timeout.set(Some((since.elapsed(), Tick::now().after(TIMEOUT_LIFETIME))));
        }
    }
}

/// Removes a connection from the idle list when its task ends or is aborted.
struct PoolMembership {
    connection: Rc<Http1>,
    shared: Rc<Shared>,
}

impl Drop for PoolMembership {
    fn drop(&mut self) {
        let mut idle = self.shared.idle.borrow_mut();
        if let Some(index) = idle.iter().position(|other| Rc::ptr_eq(other, &self.connection)) {
            idle.remove(index);
        }
    }
}

impl Http1Connections {
    /// The one used last, so that those not needed grow old and close. The caller must send on it at once.
    ///
    /// A request that crosses the server's close is lost, so one that cannot be repeated keeps clear of that moment.
    pub(super) fn take(&self, can_repeat: bool) -> Option<Rc<Http1>> {
        let connection =
            self.0.idle.borrow_mut().pop_back_if(|last| can_repeat || !self.0.may_close_soon(last))?;
        connection.state.set(State::Taken);
        Some(connection)
    }

    /// The connection's own task puts it among the idle ones whenever an exchange has ended cleanly.
    pub(super) async fn open(&self, socket: Http1Socket, idle_timeout: Duration) -> hyper::Result<Rc<Http1>> {
        let io = TokioIo::new(socket);
        let (sender, http) = http1::Builder::new()
            .max_header_size(MAX_HEADER_BYTES)
            .max_headers(MAX_HEADERS)
            // RFC 9112 has a proxy remove such spaces, not refuse the response.
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(io)
            .await?;
        let opened = Rc::new(Http1 { sender: RefCell::new(sender), state: Cell::new(State::Taken) });
        let (connection, shared) = (Rc::clone(&opened), Rc::clone(&self.0));
        let (mut http, mut alarm) = (http.with_upgrades(), Alarm::default());
        let observed = Rc::downgrade(&opened);
        let is_idle =
            move || observed.upgrade().is_some_and(|http| matches!(http.state.get(), State::Idle { .. }));
        let membership = PoolMembership { connection, shared };
        UpstreamRegistration::spawn(is_idle, async move |_registration| {
            let PoolMembership { connection, shared } = &membership;
            poll_fn(|cx| {
                if Pin::new(&mut http).poll(cx).is_ready() {
                    shared.note_closed_by_server(connection);
                    return Poll::Ready(());
                }
                if connection.state.get() == State::Sent && connection.sender.borrow().is_ready() {
                    connection
                        .state
                        .set(State::Idle { since: Instant::now(), until: Tick::now().after(idle_timeout) });
                    shared.idle.borrow_mut().push_back(Rc::clone(connection));
                }
                match connection.state.get() {
                    State::Idle { until, .. } => alarm.poll_at(cx, until),
                    // Taking and sending happen in one step, so whoever took it has given up.
                    State::Taken => Poll::Ready(()),
                    State::Sent => Poll::Pending,
                }
            })
            .await;
        });
        Ok(opened)
    }
}
