//! The admin listener: health checks, metrics, the dashboard and the operators' API.
//!
//! It has a thread of its own, so that it answers while the workers are busy and while they drain.

mod accounts;
mod api;
mod billing_day;
mod cache;
mod call;
mod counters;
mod credits;
mod dashboard;
mod database;
mod import;
mod keys;
mod ledger_metrics;
mod listing;
mod metrics;
mod month;
mod offer;
mod routes;
mod signals;
mod standing;
mod token;
mod usage;
mod usage_row;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::Context;
use tidegate::Policy;
use tracing::{info, warn};

use self::api::Api;
pub(crate) use self::api::json_response;
pub(crate) use self::counters::{Counter, CounterList};
pub(crate) use self::database::Marks;
pub(crate) use self::import::digest_of;
pub(crate) use self::month::Month;
use self::token::Tokens;
pub(crate) use self::token::{TOKEN_VARIABLE, configured_token, new_token};
pub(crate) use self::usage_row::{Usage, csv_line};
use crate::gateway::Gateway;
use crate::runtime::{Census, ClientLimits, Listener, ListenerSettings, Workers};

pub(crate) const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 9090);

/// Few enough to leave the gateway its descriptors.
const MAX_CONNECTIONS: usize = 256;

/// Where `policy` wants the admin listener, if it wants one.
pub(crate) fn address(policy: &Policy) -> Option<SocketAddr> {
    policy.file().admin.as_ref().map(|admin| admin.listen.map_or(DEFAULT_ADDRESS, |address| *address))
}

/// Serves until it is dropped.
#[derive(Debug)]
pub(crate) struct Admin {
    /// The address as the policy gave it, and what serves it.
    running: Option<(SocketAddr, Arc<Api>, Workers)>,
}

impl Admin {
    /// Opens the listener, if the gateway's policy has an `admin` section.
    pub(crate) fn start(gateway: &Arc<Gateway>) -> anyhow::Result<Self> {
        let snapshot = gateway.snapshot();
        let policy = snapshot.limiter.policy();
        let Some(address) = address(policy) else { return Ok(Self { running: None }) };

        let limits = ClientLimits {
            max_connections: MAX_CONNECTIONS,
            answers_half_closed: true,
            ..ClientLimits::default()
        };
        let listener =
            Listener::bind(address, Arc::new(ListenerSettings { limits, ..ListenerSettings::default() }));
        let listener = listener.with_context(|| format!("cannot open the admin listener on {address}"))?;
        let api = Arc::new(Api::new(gateway, Tokens::new()?));
        api.tokens.announce(policy);
        info!("admin listening on {}", listener.url());

        let (thread, shared) = (Workers::start("admin", 1)?, Arc::clone(&api));
        thread.serve(&[listener], &Census::new(1), move |_| {
            tokio::task::spawn_local(Arc::clone(&shared.monitor).sample_forever());
            Arc::clone(&shared)
        });
        Ok(Self { running: Some((address, api, thread)) })
    }

    /// Says what a reloaded policy means for this listener. The token needs no step: each call reads it afresh.
    pub(crate) fn note_reload(&self, policy: &Policy) {
        if address(policy) != self.running.as_ref().map(|(address, ..)| *address) {
            warn!("opening, moving or closing the admin listener needs a restart");
        }
        if let Some((_, api, _)) = &self.running {
            api.tokens.announce(policy);
        }
    }
}
