//! The life of a client's connection, from its handshake to its close.
//!
//! Each stage is boxed, so that a connection's task holds only the memory of the stage that it is in.

use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, ready};
use std::time::Duration;

use http::header::CONNECTION;
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tidegate::{Caller, Problem};
use tokio::io::{AsyncWriteExt, copy, copy_bidirectional, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::authority::AuthorityRepair;
use super::client::{Busy, ClientConnection, ClientIo};
use super::clock::{Alarm, Tick};
use super::input::STREAM_WINDOW_BYTES;
use super::isolation::registry::ConnectionRegistration;
use super::listener::{Arrival, Seat};
use super::response::{ResponseBody, ResponseSource};
use super::workers::is_draining;
use super::{
    BufferLease, Client, Handler, ListenerSettings, RequestBody, Resource, Stream, Tunnel, proxy_protocol,
};

/// An HTTP/1 connection that is idle for this long gives its buffers back.
const SHRINK_AFTER: Duration = Duration::from_secs(1);
/// How long a closing connection waits for the client to take in the last answer.
const LINGER: Duration = Duration::from_secs(5);
/// hyper misses a close that follows pipelined bytes, so one is looked for once a request has been quiet for this long.
const WATCH_AFTER: Duration = Duration::from_secs(1);
/// HTTP/2 streams run in their own tasks, so their connection looks at them this often.
const STREAM_CHECK: Duration = Duration::from_secs(1);
/// How many streams' bodies may be unread without stopping a client's other streams.
const UNREAD_STREAM_COUNT: u32 = 4;
const MAX_CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
/// A header's entries in the request's map and in its copy for a retry.
const HEADER_OVERHEAD_BYTES: usize = 256;
/// The futures of a handler that is waiting.
const HANDLER_STATE_BYTES: usize = 8 * 1024;

pub(super) async fn serve<H: Handler>(
    Arrival { socket, peer, settings, seat }: Arrival,
    handler: Rc<H>,
    registration: ConnectionRegistration,
) {
    let Ok(socket) = seat.adopt(socket) else { return };
    let is_balancer = settings.proxy_protocol_from.iter().any(|network| network.contains(&peer));
    let (stream, peer) = if is_balancer || settings.tls.is_some() {
        let handshake =
            timeout(settings.limits.header_timeout, handshake(socket, peer, is_balancer, &settings));
        match Box::pin(handshake).await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(opened) => opened,
            Err(error) => return note_failed_handshake(&seat, peer, is_balancer, &error),
        }
    } else {
        (Stream::Plain(socket), peer)
    };
    let is_http2 = stream.negotiated_http2();
    let client = ClientConnection::new(
        stream,
        peer,
        handler.identify_client(peer, &HeaderMap::new()),
        settings.limits,
    );
    registration.set_connection(&client);
    drop(settings);
    let connection = Rc::new(Connection { client, handler, session: H::Session::default() });
    let end =
        if is_http2 { Box::pin(connection.serve_http2()).await } else { connection.serve_http1().await };
    if end == End::TooSlow {
        seat.census.too_slow.fetch_add(1, Relaxed);
    }
}

async fn handshake(
    mut socket: TcpStream,
    peer: IpAddr,
    is_balancer: bool,
    settings: &ListenerSettings,
) -> io::Result<(Stream, IpAddr)> {
    let source = if is_balancer { proxy_protocol::read_source(&mut socket).await? } else { None };
    let stream = match &settings.tls {
        Some(tls) => Stream::tls(TlsAcceptor::from(Arc::clone(tls)).accept(socket).await?),
        None => Stream::Plain(socket),
    };
    Ok((stream, source.unwrap_or(peer).to_canonical()))
}

fn note_failed_handshake(seat: &Seat, peer: IpAddr, is_balancer: bool, error: &io::Error) {
    // A health check that only connects is no failure.
    if matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset) {
        return;
    }
    seat.census.failed_handshakes.fetch_add(1, Relaxed);
    // Strangers fail handshakes all day. A trusted balancer that does is probably set up wrongly.
    match is_balancer.then(|| seat.census.handshake_log.pass()).flatten() {
        Some(repeats) => warn!(repeats, "closed a connection from {peer}: {error}"),
        None => debug!("closed a connection from {peer}: {error}"),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Closed,
    TooSlow,
}

/// Why hyper is done with an HTTP/1 connection.
enum Pause {
    Idle,
    Finished(hyper::Result<()>),
    Left,
    TooSlow,
}

struct Connection<H: Handler> {
    client: Rc<ClientConnection>,
    handler: Rc<H>,
    session: H::Session,
}

impl<H: Handler> Connection<H> {
    /// Registers a request, accounted to the client that sent it.
    fn start_request(&self, request: &Request<Incoming>) -> Client {
        let (connection, head_bytes) = (&self.client, estimate_head_bytes(request));
        if !connection.is_from_trusted_proxy {
            return Client::new(connection, connection.client_address.get(), head_bytes);
        }
        let client_address = self.handler.identify_client(connection.peer, request.headers());
        if !connection.is_http2.get() {
            connection.client_address.set(client_address);
        }
        Client::new(connection, client_address, head_bytes)
    }

    fn respond(
        self: Rc<Self>,
        request: Request<Incoming>,
        client: Client,
    ) -> impl Future<Output = Result<Response<ResponseBody<H::Body>>, Infallible>> {
        let busy = Busy::new(&self.client);
        let is_http1 = request.version() < Version::HTTP_2;
        let has_no_chunks = request.version() == Version::HTTP_10;
        // hyper leaves out the body of an answer to HEAD only in HTTP/1.
        let omits_body = !is_http1 && request.method() == Method::HEAD;
        let (mut handler_memory, head_bytes) = (BufferLease::new(&client), client.request().head_bytes);
        handler_memory.set(head_bytes);
        let request = RequestBody::wrap(request, &client);
        async move {
            client.input.clear_if_drained();
            let mut response = {
                // Made in its box, since hyper and tokio copy this future several times and a handler's has kilobytes.
                let handling =
                    Box::write(Box::new_uninit(), self.handler.handle(request, &client, &self.session));
                let mut handling = Box::into_pin(handling);
                let outcome = poll_fn(|cx| match handling.as_mut().poll(cx) {
                    Poll::Ready(response) => Poll::Ready(response.map(ResponseSource::Handler)),
                    Poll::Pending => {
                        handler_memory.set(head_bytes + if is_http1 { 0 } else { HANDLER_STATE_BYTES });
                        client
                            .request()
                            .poll_eviction(cx)
                            .map(|resource| build_eviction_response(&client, resource))
                    }
                });
                outcome.await
            };
            drop(handler_memory);
            client.request().start_response();
            let is_last =
                is_draining() || client.activity.body_abandoned.get() || client.request().is_evicted();
            if is_last && is_http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            let response = response.map(|source| ResponseBody::new(source, &client, busy, omits_body));
            // Such a body ends with its connection, so only a reset can show that it was cut short.
            if has_no_chunks && response.body().size_hint().exact().is_none() {
                client.reset_on_close(true);
            }
            Ok(response)
        }
    }

    async fn serve_http1(self: &Rc<Self>) -> End {
        let client = &self.client;
        let mut alarm = Alarm::default();
        let outcome = loop {
            match Box::pin(self.exchange_http1(&mut alarm)).await {
                Pause::Finished(outcome) => break outcome,
                Pause::Left => return End::Closed,
                Pause::TooSlow => return End::TooSlow,
                Pause::Idle => {}
            }
            let since = client.activity.silent_since().unwrap_or_else(Tick::now);
            let has_spoken = poll_fn(|cx| match client.poll_readable(cx) {
                Poll::Ready(()) => Poll::Ready(true),
                Poll::Pending => alarm.poll_at(cx, client.idle_deadline(since)).map(|()| false),
            });
            if !has_spoken.await {
                break Ok(());
            }
        };
        match (outcome, client.tunnel.take()) {
            (Ok(()), Some(tunnel)) => Box::pin(relay(client, *tunnel)).await,
            (Ok(()), None) => close(client, client.activity.body_abandoned.get()).await,
            (Err(error), _) if error.is_parse_version_h2() => return Box::pin(self.serve_http2()).await,
            (Err(error), _) if error.is_parse() => close(client, true).await,
            // With no goodbye, so that a response that was cut short does not look complete.
            (Err(_), _) => {}
        }
        End::Closed
    }

    async fn exchange_http1(self: &Rc<Self>, alarm: &mut Alarm) -> Pause {
        let client = &self.client;
        let mut http = http1::Builder::new()
            .header_read_timeout(None)
            .half_close(client.limits.answers_half_closed)
            .max_header_size(client.limits.max_header_bytes as usize)
            .serve_connection(
                TokioIo::new(ClientIo::lent(client)),
                service_fn(|request| {
                    let client = self.start_request(&request);
                    Rc::clone(self).respond(request, client)
                }),
            );
        let pause = poll_fn(|cx| {
            if let Poll::Ready(outcome) = Pin::new(&mut http).poll(cx) {
                return Poll::Ready(Pause::Finished(outcome));
            }
            if let Some(since) = client.activity.silent_since() {
                let due = client.idle_deadline(since).min(since.after(SHRINK_AFTER));
                return alarm.poll_at(cx, due).map(|()| Pause::Idle);
            }
            let is_quiet = client.activity.last_transfer.get().after(WATCH_AFTER) <= Tick::now();
            if is_quiet && client.has_left(cx) {
                return Poll::Ready(Pause::Left);
            }
            // A request's body can end in another task, without this one being polled.
            let next_check = Tick::now().after(if is_quiet { LINGER } else { WATCH_AFTER });
            let deadline = client.head_deadline().min(client.write_deadline());
            alarm.poll_at(cx, deadline.min(next_check)).map(|()| Pause::TooSlow)
        })
        .await;
        client.read_again(&http.into_parts().read_buf);
        pause
    }

    async fn serve_http2(self: &Rc<Self>) -> End {
        let ClientConnection { limits, activity, .. } = &*self.client;
        self.client.is_http2.set(true);
        // One client of a trusted proxy must not be able to use up the window that it shares with the others.
        let stream_count = if self.client.is_from_trusted_proxy { limits.max_streams } else { 0 };
        let window_bytes = STREAM_WINDOW_BYTES.saturating_mul(stream_count.max(UNREAD_STREAM_COUNT));
        let (this, executor) = (Rc::clone(self), StreamExecutor::default());
        let mut http = pin!(
            http2::Builder::new(executor.clone())
                .max_concurrent_streams(limits.max_streams)
                .max_header_list_size(limits.max_header_bytes)
                .initial_stream_window_size(STREAM_WINDOW_BYTES)
                .initial_connection_window_size(window_bytes.min(MAX_CONNECTION_WINDOW_BYTES))
                .serve_connection(
                    TokioIo::new(AuthorityRepair::new(ClientIo::new(&self.client), H::REPAIRS_AUTHORITY)),
                    service_fn(move |request| {
                        let client = this.start_request(&request);
                        executor.next_request.set(Some(client.clone()));
                        Rc::clone(&this).respond(request, client)
                    }),
                )
        );
        let mut alarm = Alarm::default();
        let mut said_goodbye = None;
        poll_fn(|cx| {
            loop {
                if http.as_mut().poll(cx).is_ready() {
                    return Poll::Ready(End::Closed);
                }
                let (deadline, end) = match (activity.idle_since(), said_goodbye) {
                    (_, None) if is_draining() => (Tick::now(), End::Closed),
                    (Some(since), None) => (self.client.idle_deadline(since), End::Closed),
                    (Some(since), Some(goodbye)) => (since.max(goodbye).after(LINGER), End::Closed),
                    (None, _) if activity.bodies_waiting.get() == 0 || self.client.is_from_trusted_proxy => {
                        (self.client.write_deadline(), End::TooSlow)
                    }
                    (None, _) => (activity.body_moved.get().after(limits.stall_timeout), End::TooSlow),
                };
                let next_check =
                    if end == End::TooSlow { Tick::now().after(STREAM_CHECK) } else { Tick::NEVER };
                ready!(alarm.poll_at(cx, deadline.min(next_check)));
                if end == End::TooSlow || said_goodbye.is_some() {
                    return Poll::Ready(end);
                }
                said_goodbye = Some(Tick::now());
                http.as_mut().graceful_shutdown();
            }
        })
        .await
    }
}

/// Runs each HTTP/2 stream in a task that its request can abort. hyper calls it right after the service.
#[derive(Clone, Default)]
struct StreamExecutor {
    next_request: Rc<Cell<Option<Client>>>,
}

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for StreamExecutor {
    fn execute(&self, stream: F) {
        let task = tokio::task::spawn_local(stream);
        if let Some(client) = self.next_request.take() {
            client.request().stream_task.set(Some(task));
        }
    }
}

fn estimate_head_bytes(request: &Request<Incoming>) -> usize {
    let target_bytes = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    let fields = request.headers().iter();
    fields.fold(target_bytes, |total, (name, value)| {
        total + name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES
    })
}

#[cold]
fn build_eviction_response<B>(client: &Client, resource: Resource) -> Response<ResponseSource<B>> {
    let problem = match resource {
        Resource::PoolSlots if client.request().transfer.get_state().is_some() => Problem::new(
            StatusCode::REQUEST_TIMEOUT,
            "The request's body arrived too slowly while other requests were waiting for the upstream server.",
        ),
        Resource::PoolSlots => Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The upstream server is at its concurrency limit, and this client holds the most. Send fewer requests at once.",
        ),
        Resource::BufferedBytes => Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The server's buffer memory is full, and this client holds the most. Send fewer requests at once.",
        ),
        Resource::Connections | Resource::Descriptors => Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The server is at its connection limit, and this client holds the most. Send fewer requests at once.",
        ),
    };
    let response = problem.retry_after(Duration::from_secs(1)).response(Caller::default());
    response.map(|body| ResponseSource::Runtime(Some(body)))
}

async fn relay(client: &Rc<ClientConnection>, Tunnel { far_end, idle_timeout, held }: Tunnel) {
    // A quiet tunnel is not an idle connection.
    let _busy = Busy::new(client);
    let (mut near_end, mut far_end) = (ClientIo::unbuffered(client), TokioIo::new(far_end));
    let (mut alarm, mut held, mut ends_at) = (Alarm::default(), Some(held), Tick::NEVER);
    let is_over = poll_fn(|cx| {
        // A server may never close its own side, and a WebSocket has no use for half a connection.
        if client.activity.has_ended.get() && held.take().is_some() {
            ends_at = Tick::now().after(LINGER);
        }
        alarm.poll_at(cx, client.activity.last_transfer.get().after(idle_timeout).min(ends_at))
    });
    tokio::select! {
        biased;
        _ = copy_bidirectional(&mut near_end, &mut far_end) => {}
        () = is_over => {}
    }
}

/// Closing a socket that has unread bytes resets it, which can destroy the answer before the client reads it.
async fn close(client: &Rc<ClientConnection>, is_still_sending: bool) {
    client.reset_on_close(false);
    if !is_still_sending && !client.is_tls {
        return;
    }
    let mut io = ClientIo::unbuffered(client);
    let goodbye = async {
        if io.shutdown().await.is_ok() && is_still_sending {
            copy(&mut io, &mut sink()).await.ok();
        }
    };
    Box::pin(timeout(LINGER, goodbye)).await.ok();
}
