//! File descriptors that are opened on behalf of a client, such as for its upstream connections.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Resource, ResourceUsage, with_usage};
use crate::runtime::Client;

/// These have the same numbers on every Unix.
const ENFILE: i32 = 23;
const EMFILE: i32 = 24;
/// Descriptors that clients cannot use: for the store, the database, logs, DNS and the admin listener.
const MIN_RESERVED_DESCRIPTORS: usize = 64;
/// Other connections compete for a descriptor that an eviction frees, so one eviction may not be enough.
const MAX_OPEN_ATTEMPTS: usize = 8;

pub(super) fn get_client_descriptor_limit() -> usize {
    let limit = rlimit::Resource::NOFILE.get_soft().map_or(usize::MAX, |limit| limit as usize);
    limit - (limit / 32).max(MIN_RESERVED_DESCRIPTORS).min(limit / 2)
}

/// Whether this node, and not its peer, caused `error` by having no free descriptor.
pub(crate) fn is_descriptor_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(ENFILE | EMFILE))
}

/// Counts one descriptor until it is dropped.
#[derive(Debug)]
pub(crate) struct DescriptorGuard(Option<Arc<ResourceUsage>>);

impl DescriptorGuard {
    /// Counts a descriptor that is already open.
    pub(in crate::runtime) fn new() -> Self {
        let usage = with_usage(Arc::clone);
        usage.iter().for_each(|usage| _ = usage.extra_descriptors.fetch_add(1, Relaxed));
        Self(usage)
    }

    /// Runs `open` for `client`. If descriptors or local ports have run out, it first evicts a client that holds more.
    pub(crate) async fn open<T>(
        client: Option<&Client>,
        open: impl AsyncFn() -> io::Result<T>,
    ) -> io::Result<(T, Self)> {
        let address = client.and_then(|client| client.request().client_address);
        if with_usage(|usage| usage.has_free_descriptor()) == Some(false)
            && !reclaim_descriptor(address).await
        {
            return Err(io::Error::from_raw_os_error(EMFILE));
        }
        let (guard, mut attempt_count) = (Self::new(), 1);
        loop {
            let error = match open().await {
                Ok(opened) => return Ok((opened, guard)),
                Err(error) => error,
            };
            let is_shortage =
                is_descriptor_shortage(&error) || error.kind() == io::ErrorKind::AddrNotAvailable;
            if !is_shortage || attempt_count == MAX_OPEN_ATTEMPTS || !reclaim_descriptor(address).await {
                return Err(error);
            }
            attempt_count += 1;
        }
    }
}

impl Drop for DescriptorGuard {
    fn drop(&mut self) {
        self.0.iter().for_each(|usage| _ = usage.extra_descriptors.fetch_sub(1, Relaxed));
    }
}

async fn reclaim_descriptor(client: Option<IpAddr>) -> bool {
    let Some(usage) = with_usage(Arc::clone) else { return false };
    usage.evict_for(Resource::Descriptors, client).await
}
