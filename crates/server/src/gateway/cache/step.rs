//! The step from an admitted request to its response, which comes from the cache or from the upstream.

use std::rc::Rc;

use bytes::Bytes;
use http::header::{CONTENT_LOCATION, HOST, LOCATION};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use tidegate::Policy;

use super::read::{CACHE_STATUS, Host, Read};
use super::resource::{Readings, host_name};
use super::stats::{Outcome, Tally};
use super::{Cache, FillSource};
use crate::gateway::reply::Reply;
use crate::gateway::upload::Upload;
use crate::gateway::upstream::{Failure, LocalPool, Sender};
use crate::runtime::Tunnel;

/// What the cache needs to know of a request, besides its head.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Arrival {
    pub(crate) route: Option<usize>,
    pub(crate) is_tls: bool,
    pub(crate) has_body: bool,
    /// Whether the caller was identified, by whatever means.
    pub(crate) is_identified: bool,
}

/// The cache's part in one request.
#[derive(Debug)]
pub(crate) struct Visit<'a>(Part<'a>);

#[derive(Debug)]
enum Part<'a> {
    None,
    Read(Read<'a>),
    /// On a cached route, but only the upstream can answer it.
    Bypass(&'a Tally),
    /// On any route. It has the host that the client asked for.
    Write(&'a Cache, Host),
}

impl Cache {
    /// `head` must be as the client sent it: its credentials may be removed on the way upstream.
    pub(in crate::gateway) fn visit(&self, policy: &Policy, head: &Parts, arrival: Arrival) -> Visit<'_> {
        let host = || {
            let authority = head.uri.authority().map(|authority| authority.as_str().as_bytes());
            Host::from(authority.or(head.headers.get(HOST).map(HeaderValue::as_bytes)).unwrap_or_default())
        };
        if !head.method.is_safe() {
            return Visit(Part::Write(self, host()));
        }
        let Some(route) = arrival.route.and_then(|route| self.routes[route].as_deref()) else {
            return Visit(Part::None);
        };
        if !matches!(head.method, Method::GET | Method::HEAD)
            || arrival.has_body
            || head.headers.keys().any(|name| needs_upstream(name.as_str()))
            || !policy.is_route_certain(&tidegate::Request::new(head))
        {
            return Visit(Part::Bypass(&route.tally));
        }
        let has_credentials = arrival.is_identified || self.credentials.are_in(head);
        Visit(Part::Read(Read {
            store: &self.store,
            route,
            host: host(),
            is_tls: arrival.is_tls,
            has_credentials,
        }))
    }
}

impl Visit<'_> {
    /// Whether a hit would count against no limit or quota.
    pub(crate) fn may_be_free(&self) -> bool {
        matches!(&self.0, Part::Read(read) if !read.route.counts_hits)
    }

    /// The answer, if the cache can give it at once. `head` is ready for the upstream.
    pub(crate) fn hit(&self, pool: &Rc<LocalPool>, head: &Parts, sender: Sender) -> Option<Response<Reply>> {
        let Part::Read(read) = &self.0 else { return None };
        read.hit(pool, head, sender).map(|response| account_to_client(response, sender))
    }
}

/// The cache fetches and stores on behalf of all clients, but this response is for one.
fn account_to_client(mut response: Response<Reply>, sender: Sender) -> Response<Reply> {
    sender.client.into_iter().for_each(|client| response.body_mut().account_to(client));
    response
}

fn needs_upstream(header: &str) -> bool {
    matches!(header, "range" | "if-match" | "if-unmodified-since" | "upgrade")
        || matches!(header, "x-http-method-override" | "x-http-method" | "x-method-override")
}

/// `head` is ready for the upstream.
pub(in crate::gateway) async fn answer(
    visit: &Visit<'_>,
    pool: &Rc<LocalPool>,
    head: &mut Parts,
    upload: Upload,
    sender: Sender<'_>,
) -> Result<Response<Reply>, Failure> {
    let write = match &visit.0 {
        Part::Read(read) => {
            let response = match read.hit(pool, head, sender) {
                Some(response) => response,
                None => Box::pin(read.miss(pool, head, sender)).await?,
            };
            return Ok(account_to_client(response, sender));
        }
        Part::Write(cache, host) => Some((*cache, host)),
        Part::None | Part::Bypass(_) => None,
    };
    let sending = Sending { head, write };
    let mut answer = forward(pool, sending.head, upload, sender).await;
    sending.conclude(&answer);
    if let Part::Bypass(tally) = visit.0 {
        tally.add(Outcome::Bypass);
        if let Ok(response) = &mut answer {
            let status = HeaderValue::from_static("tidegate; fwd=bypass");
            response.headers_mut().try_append(&CACHE_STATUS, status).ok();
        }
    }
    answer
}

/// A request on its way upstream. If it is a write whose outcome is never learnt, it may still have been made.
struct Sending<'a> {
    head: &'a mut Parts,
    write: Option<(&'a Cache, &'a Host)>,
}

impl Sending<'_> {
    fn conclude(mut self, answer: &Result<Response<Reply>, Failure>) {
        let response = match answer {
            Ok(response) if response.status().is_server_error() => return,
            Err(Failure::ResponseTimeout | Failure::Broken(_)) => return,
            Ok(response) if !response.status().is_client_error() => Some(response),
            _ => None,
        };
        let write = self.write.take().filter(|(cache, _)| !cache.store.is_empty());
        let Some(((cache, host), response)) = write.zip(response) else { return };
        let (host, path) = (host_name(host), self.head.uri.path());
        let references = [LOCATION, CONTENT_LOCATION].map(|name| response.headers().get(name)?.to_str().ok());
        let referred = references.into_iter().flatten().flat_map(|it| cache.aliases.paths(it, &host, path));
        for readings in referred.map(|path| Readings::of(&path)).chain([Readings::of(path)]) {
            readings.on(&host).for_each(|resource| cache.store.invalidate(resource));
        }
    }
}

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        if let Some((cache, host)) = self.write.filter(|(cache, _)| !cache.store.is_empty()) {
            let (readings, host) = (Readings::of(self.head.uri.path()), host_name(host));
            readings.on(&host).for_each(|resource| cache.store.doubt(resource));
        }
    }
}

/// Sends a request upstream, and relays whatever comes.
pub(super) async fn forward(
    pool: &Rc<LocalPool>,
    head: &mut Parts,
    upload: Upload,
    sender: Sender<'_>,
) -> Result<Response<Reply>, Failure> {
    let (mut response, source) = pool.send(head, &upload, sender).await?;
    let Some(client) = sender.client.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) else {
        return Ok(response.map(|body| Reply::relayed(body, Rc::clone(pool), source, upload)));
    };
    let upgrade = hyper::upgrade::on(&mut response);
    let response = Box::new(response.map(|_| Reply::own(Bytes::new())));
    let far_end = upgrade.await.map_err(|error| Failure::Broken(error.into()))?;
    client.upgrade(Tunnel { far_end, idle_timeout: pool.settings().stream_timeout, held: Box::new(source) });
    Ok(*response)
}
