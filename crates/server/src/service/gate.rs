//! Who may call the service. A caller can spend anyone's limits.

use std::net::IpAddr;

use http::header::{AUTHORIZATION, HOST, ORIGIN};
use http::{HeaderMap, HeaderName, StatusCode};
use ipnet::IpNet;
use subtle::ConstantTimeEq;
use tidegate::policy::file::{self, Secret};

use super::Endpoint;
use super::body::Rejection;
use crate::access::bears;
use crate::runtime::LogGate;

/// For a proxy, whose call also carries its client's own `Authorization`.
const TOKEN: HeaderName = HeaderName::from_static("x-tidegate-token");

#[derive(Debug)]
pub(super) struct Gate {
    token: Option<Secret>,
    networks: Vec<IpNet>,
    /// How a `Host` that names the service's own port ends.
    port: String,
    rebinding_log: LogGate,
}

impl Gate {
    pub(super) fn new(section: &file::Service) -> Self {
        Self {
            token: section.token.as_ref().map(|token| token.value.clone()),
            networks: section.allow.values().copied().collect(),
            port: format!(":{}", super::address(section).port()),
            rebinding_log: LogGate::default(),
        }
    }

    /// Takes the token out of the headers, so that it is never mistaken for a client's credential.
    pub(super) fn admit(
        &self,
        endpoint: Endpoint,
        peer: IpAddr,
        headers: &mut HeaderMap,
    ) -> Result<(), Rejection> {
        if !self.networks.is_empty() && !self.networks.iter().any(|network| network.contains(&peer)) {
            return Err(Rejection::new(
                StatusCode::FORBIDDEN,
                "The caller's address is not in `service.allow`.",
            ));
        }
        match &self.token {
            _ if endpoint.is_public() => Ok(()),
            Some(token) if take_token(headers, token.expose().as_bytes()) => Ok(()),
            Some(_) => Err(Rejection::new(
                StatusCode::UNAUTHORIZED,
                "Send `service.token` as `Authorization: Bearer TOKEN` or `X-Tidegate-Token: TOKEN`.",
            )),
            None if peer.is_loopback()
                && matches!(endpoint, Endpoint::ForwardAuth(_))
                && self.is_rebound(headers) =>
            {
                if let Some(repeats) = self.rebinding_log.pass() {
                    tracing::warn!(
                        repeats,
                        "refused forward auth that a web page could have sent; if it is your proxy's, set service.token"
                    );
                }
                Err(Rejection::new(
                    StatusCode::FORBIDDEN,
                    "A web page could make this call. Reach the service by its address, or set `service.token`.",
                ))
            }
            // Here it is the client's header. Forward auth tells a page from a proxy by itself.
            None if matches!(endpoint, Endpoint::ForwardAuth(_)) => Ok(()),
            // A browser names the page behind every POST, whatever its content type and wherever its name resolves.
            None if headers.contains_key(ORIGIN) => Err(Rejection::new(
                StatusCode::FORBIDDEN,
                "Web pages may not call this service; leave out the Origin header.",
            )),
            None => Ok(()),
        }
    }

    /// A page whose domain has come to resolve to loopback can forge every header of a proxy's but `Host`, which
    /// has that domain and this port. A proxy's has the service's address, or the port that its own client called.
    fn is_rebound(&self, headers: &HeaderMap) -> bool {
        let name = headers.get(HOST).and_then(|host| host.to_str().ok()?.strip_suffix(&self.port));
        let is_address = |name: &str| name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        // No public domain ends so.
        let is_private = |name: &str| {
            [".localhost", ".localdomain", ".local", ".internal"].iter().any(|end| name.ends_with(end))
        };
        name.is_some_and(|name| name.contains('.') && !is_private(name) && !is_address(name))
    }
}

fn take_token(headers: &mut HeaderMap, token: &[u8]) -> bool {
    if let Some(sent) = headers.remove(TOKEN) {
        return sent.as_bytes().ct_eq(token).into();
    }
    headers.remove(AUTHORIZATION).is_some_and(|sent| bears(&sent, token))
}
