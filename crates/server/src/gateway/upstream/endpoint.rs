//! One address of one server, and whether requests should go to it.

use std::net::SocketAddr;

use tidegate::surge::{Breaker, BreakerState};

#[derive(Debug)]
pub(super) struct Endpoint {
    /// The position of its server in the pool.
    pub(super) server: usize,
    pub(super) address: SocketAddr,
    pub(super) breaker: Option<Breaker>,
}

impl Endpoint {
    pub(super) fn state(&self) -> BreakerState {
        self.breaker.as_ref().map_or(BreakerState::Closed, Breaker::state)
    }
}
