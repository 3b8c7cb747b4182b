//! Addresses that cannot be used together.

use std::net::{IpAddr, SocketAddr};

use tidegate::policy::file::Text;
use tidegate::{Policy, PolicyError};

use crate::gateway::ServerUrl;
use crate::{admin, service};

pub(super) fn validate(policy: &Policy) -> Result<(), PolicyError> {
    validate_listeners(policy)?;
    validate_upstreams(policy)
}

fn validate_listeners(policy: &Policy) -> Result<(), PolicyError> {
    let file = policy.file();
    let mut taken = Vec::from_iter(admin::address(policy).map(|address| ("the admin listener", address)));
    let service = file.service.iter().map(|section| ("the decision service", service::address(section)));
    let gateway = file.listen.iter().map(|listener| ("another listener", listener.address));
    for (owner, Text { value: address, place }) in service.chain(gateway) {
        let overlaps = |other: SocketAddr| takes_in(address, other) || takes_in(other, address);
        if let Some((owner, other)) = taken.iter().find(|(_, other)| address.port() != 0 && overlaps(*other))
        {
            let mend = match other.is_ipv4() == address.is_ipv4() {
                true => "give one of them another port",
                false => "`[::]` takes IPv4 clients too, so keep that one alone",
            };
            return Err(policy.error_at(place, format!("{owner} has this address, as {other}\n{mend}")));
        }
        taken.push((owner, address));
    }
    Ok(())
}

/// Each request would go round until it had used up its client's limit.
fn validate_upstreams(policy: &Policy) -> Result<(), PolicyError> {
    let file = policy.file();
    let routed = file.routes.iter().flat_map(|route| &route.upstream);
    let pooled = file.upstreams.values().flat_map(|pool| pool.servers.iter());
    for url in file.upstream.iter().chain(routed).chain(pooled) {
        let Some(server) = ServerUrl::parse(url).ok().and_then(|url| url.known_address()) else { continue };
        let is_own = |own: SocketAddr| own == server || (server.ip().is_loopback() && takes_in(own, server));
        if file.listen.iter().any(|listener| is_own(*listener.address)) {
            let message =
                "this upstream is the gateway itself; name your API's address, or listen on another port";
            return Err(policy.error_at(url.place, message));
        }
    }
    Ok(())
}

/// Whether a socket that listens on `wide` gets the connections made to `narrow`.
fn takes_in(wide: SocketAddr, narrow: SocketAddr) -> bool {
    let is_within = match wide.ip() {
        ip if !ip.is_unspecified() => ip == narrow.ip(),
        IpAddr::V4(_) => narrow.is_ipv4(),
        IpAddr::V6(_) => true,
    };
    is_within && wide.port() == narrow.port()
}
