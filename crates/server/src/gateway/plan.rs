//! Reading and checking the gateway's part of a policy.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate::policy::did_you_mean;
use tidegate::policy::file::{self, List, Text};
use tidegate::{Policy, PolicyError};

use super::cache;
use super::upstream::PoolSettings;
use crate::publish::Pages;
use crate::runtime::{ClientLimits, ListenerSettings};
use crate::{access, service, tls};

/// The files that the gateway reads for `policy`.
pub(crate) fn files(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let file = policy.file();
    let served = file.listen.iter().flat_map(|listener| &listener.tls).flat_map(|tls| [&tls.cert, &tls.key]);
    let upstream =
        file.upstreams.values().flat_map(|pool| &pool.tls).flat_map(|tls| [&tls.ca, &tls.cert, &tls.key]);
    served
        .chain(upstream.flatten())
        .map(|path| policy.resolve(path))
        .chain(service::files(policy))
        .chain(access::files(policy))
}

#[derive(Debug)]
pub(super) struct Plan {
    pub(super) listeners: Vec<(SocketAddr, Arc<ListenerSettings>)>,
    pub(super) service: Option<service::Settings>,
    pub(super) drain_timeout: Duration,
    pub(super) pools: Vec<PoolSettings>,
    pub(super) routing: Routing,
    pub(super) pages: Pages,
    pub(super) cache: cache::Settings,
}

/// Which pool takes each route's requests, by index.
#[derive(Debug)]
pub(super) struct Routing {
    by_route: Vec<Option<usize>>,
    otherwise: Option<usize>,
}

impl Routing {
    pub(super) fn pool(&self, route: Option<usize>) -> Option<usize> {
        route.and_then(|route| self.by_route[route]).or(self.otherwise)
    }
}

impl Plan {
    pub(super) fn read(policy: &Policy) -> Result<Self, PolicyError> {
        let file = policy.file();
        let limits = client_limits(policy)?;
        let listeners =
            file.listen.iter().map(|written| listener(policy, written, limits)).collect::<Result<_, _>>()?;

        let named = file.upstreams.iter().map(|(name, pool)| PoolSettings::read(policy, Some(name), pool));
        let mut pools = named.collect::<Result<Vec<_>, _>>()?;
        let mut find = |upstream: &Option<Text<String>>| {
            upstream.as_ref().map(|upstream| find_pool(policy, &mut pools, upstream)).transpose()
        };
        let otherwise = find(&file.upstream)?;
        let by_route = file.routes.iter().map(|route| find(&route.upstream)).collect::<Result<_, _>>()?;

        let drain_timeout = file.clients.drain_timeout.map_or(Duration::from_secs(25), |timeout| *timeout);
        let service = service::Settings::read(policy, limits)?;
        let (routing, cache) = (Routing { by_route, otherwise }, cache::Settings::read(policy)?);
        Ok(Self { pages: Pages::read(policy)?, listeners, service, drain_timeout, pools, routing, cache })
    }
}

/// A URL stands for a pool of one server with the default settings.
fn find_pool(
    policy: &Policy,
    pools: &mut Vec<PoolSettings>,
    upstream: &Text<String>,
) -> Result<usize, PolicyError> {
    let named = &policy.file().upstreams;
    if let Some(index) = named.get_index_of(upstream.as_str()) {
        return Ok(index);
    }
    if !upstream.contains([':', '/']) {
        let names: Vec<_> = named.keys().map(String::as_str).collect();
        let message =
            format!("this is neither a URL nor a pool in `upstreams`; {}", did_you_mean(upstream, &names));
        return Err(policy.error_at(upstream.place, message));
    }
    let mut section = file::Pool::default();
    section.servers = List(vec![upstream.clone()]);
    let pool = PoolSettings::read(policy, None, &section)?;
    Ok(pools.iter().position(|known| *known == pool).unwrap_or_else(|| {
        pools.push(pool);
        pools.len() - 1
    }))
}

fn listener(
    policy: &Policy,
    written: &file::Listener,
    limits: ClientLimits,
) -> Result<(SocketAddr, Arc<ListenerSettings>), PolicyError> {
    let file = policy.file();
    let file::Listener { address, tls, proxy_protocol, .. } = written;
    let balancers: Vec<_> =
        file.identity.trusted_proxies.values().copied().filter(|_| **proxy_protocol).collect();
    if **proxy_protocol && balancers.is_empty() {
        let message = "name the load balancers that may use the PROXY protocol in `identity.trusted_proxies`";
        return Err(policy.error_at(proxy_protocol.place, message));
    }
    let tls = tls.as_ref().map(|tls| tls::server_config(policy, tls)).transpose()?;
    Ok((**address, Arc::new(ListenerSettings { limits, tls, proxy_protocol_from: balancers })))
}

fn client_limits(policy: &Policy) -> Result<ClientLimits, PolicyError> {
    let (clients, default) = (&policy.file().clients, ClientLimits::default());
    let max_header_bytes = match clients.max_header_bytes {
        None => default.max_header_bytes,
        Some(size) if (1024..=256 * 1024).contains(&size.0) => size.0 as u32,
        Some(size) => return Err(policy.error_at(size.place, "this must be from 1KiB to 256KiB")),
    };
    let max_buffered_bytes = match clients.max_buffered_bytes {
        None => default.max_buffered_bytes,
        Some(size) if size.0 >= 1024 * 1024 => size.0.try_into().unwrap_or(usize::MAX),
        Some(size) => return Err(policy.error_at(size.place, "`max_buffered_bytes` must be at least 1MiB")),
    };
    Ok(ClientLimits {
        max_buffered_bytes,
        max_connections: clients.max_connections.map_or(default.max_connections, |count| count.0),
        max_streams: clients
            .max_streams
            .map_or(default.max_streams, |count| count.0.try_into().unwrap_or(u32::MAX)),
        max_header_bytes,
        max_body_bytes: clients.max_body_bytes.map_or(default.max_body_bytes, |size| size.0),
        header_timeout: duration(policy, clients.header_timeout, default.header_timeout)?,
        stall_timeout: duration(policy, clients.stall_timeout, default.stall_timeout)?,
        idle_timeout: duration(policy, clients.idle_timeout, default.idle_timeout)?,
        ..default
    })
}

/// Zero is refused, because elsewhere it often means "never" and here it would mean "at once".
pub(super) fn duration(
    policy: &Policy,
    set: Option<Text<Duration>>,
    default: Duration,
) -> Result<Duration, PolicyError> {
    match set {
        Some(set) if set.is_zero() => Err(policy.error_at(set.place, "this must be longer than zero")),
        Some(set) => Ok(*set),
        None => Ok(default),
    }
}
