//! Reading and checking the service's part of a policy.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use tidegate::policy::file::{self, Text};
use tidegate::{Policy, PolicyError, SkippedLimitIndex};

use super::gate::Gate;
use crate::runtime::{ClientLimits, ListenerSettings};
use crate::tls;

const DEFAULT_ADDRESS: (Ipv4Addr, u16) = (Ipv4Addr::LOCALHOST, 8081);
/// Envoy sends all the calls of one of its workers down one connection.
const STREAMS: u32 = 4096;
/// A proxy passes on all its client's headers, and adds its own.
const HEADER_BYTES: u32 = 128 * 1024;

pub(crate) fn address(section: &file::Service) -> Text<SocketAddr> {
    section.listen.unwrap_or(SocketAddr::from(DEFAULT_ADDRESS).into())
}

/// The certificate files that the service reads for `policy`.
pub(crate) fn files(policy: &Policy) -> impl Iterator<Item = PathBuf> {
    let tls = policy.file().service.iter().flat_map(|service| &service.tls);
    tls.flat_map(|tls| [&tls.cert, &tls.key].into_iter().chain(&tls.client_ca))
        .map(|path| policy.resolve(path))
}

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) address: SocketAddr,
    pub(crate) listener: Arc<ListenerSettings>,
    pub(super) gate: Gate,
    pub(super) skipped_limit_index: SkippedLimitIndex,
}

impl Settings {
    /// `limits` are the gateway's. The service shares its timeouts and its count of connections.
    pub(crate) fn read(policy: &Policy, limits: ClientLimits) -> Result<Option<Self>, PolicyError> {
        let Some(section) = &policy.file().service else { return Ok(None) };
        let is_guarded = section.token.is_some()
            || section.tls.as_ref().is_some_and(|tls| tls.client_ca.is_some())
            || !section.allow.is_empty();
        let Text { value: address, place } = address(section);
        if !is_guarded && !address.ip().to_canonical().is_loopback() {
            let message = "whoever can reach this address could spend anyone's limits; \
                add `token`, `allow` or `tls.client_ca` to `service`, or listen on 127.0.0.1";
            return Err(policy.error_at(place, message));
        }
        let listener = ListenerSettings {
            limits: ClientLimits {
                max_streams: STREAMS,
                max_header_bytes: HEADER_BYTES,
                max_body_bytes: u64::MAX,
                ..limits
            },
            tls: section.tls.as_ref().map(|tls| tls::service_config(policy, tls)).transpose()?,
            proxy_protocol_from: Vec::new(),
        };
        Ok(Some(Self {
            address,
            listener: Arc::new(listener),
            gate: Gate::new(section),
            skipped_limit_index: SkippedLimitIndex::new(policy),
        }))
    }
}
