//! One thread's latest refusals. A client has only a few of the places, and a flood is sampled.

use std::net::IpAddr;

use http::HeaderValue;
use http::header::USER_AGENT;
use tidegate_core::{Micros, SECOND, micros};

use super::snippet::Snippet;
use super::view::RecentRefusal;
use super::who::{Name, Who};
use crate::{Decision, Request, mask};

const PLACES: usize = 64;
pub(super) const MOST_OF_ONE_CLIENT: usize = 5;
const MOST_A_SECOND: u32 = 200;

#[derive(Debug)]
pub(super) struct Refusals {
    kept: Box<[Refusal]>,
    second: u64,
    /// How many were kept in that second: in all, and by a byte of the client's id.
    in_all: u32,
    by_client: [u8; 256],
    serial: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Refusal {
    pub(super) id: u64,
    pub(super) time: Micros,
    /// From 1. A place that is free has 0.
    pub(super) serial: u64,
    client: Name,
    address: Option<IpAddr>,
    method: Snippet<16>,
    path: Snippet<200>,
    user_agent: Snippet<200>,
    route: Snippet<64>,
    /// A line each.
    limits: Snippet<200>,
    status: u16,
    reason: &'static str,
    retry_after: Option<Micros>,
    is_shadow: bool,
}

impl Default for Refusals {
    fn default() -> Self {
        let kept = vec![Refusal::default(); PLACES].into();
        Self { kept, second: 0, in_all: 0, by_client: [0; 256], serial: 0 }
    }
}

impl Refusals {
    #[inline]
    pub(super) fn add(&mut self, id: u64, who: &Who, request: &Request, decision: &Decision, now: Micros) {
        if self.second != now / SECOND {
            (self.second, self.in_all, self.by_client) = (now / SECOND, 0, [0; 256]);
        }
        let own = &mut self.by_client[usize::from((id >> 24) as u8)];
        if usize::from(*own) < MOST_OF_ONE_CLIENT && self.in_all < MOST_A_SECOND {
            *own += 1;
            self.in_all += 1;
            self.keep(id, who, request, decision, now);
        }
    }

    #[cold]
    fn keep(&mut self, id: u64, who: &Who, request: &Request, decision: &Decision, now: Micros) {
        let has_its_share = self.all().filter(|kept| kept.id == id).count() >= MOST_OF_ONE_CLIENT;
        let places = self.kept.iter_mut().filter(|kept| !has_its_share || kept.id == id);
        let Some(kept) = places.min_by_key(|kept| kept.serial) else { return };
        self.serial += 1;
        (kept.id, kept.time, kept.serial, kept.address) = (id, now, self.serial, decision.client());
        who.write_to(&mut kept.client);
        kept.method.set(request.method.as_bytes());
        kept.path.set(decision.policy().without_secret_params(request.path).as_bytes());
        kept.user_agent.set(request.headers.get(USER_AGENT).map_or(&[], HeaderValue::as_bytes));
        kept.route.set(decision.route_name().unwrap_or_default().as_bytes());
        kept.is_shadow = decision.is_allowed();
        kept.limits.clear();
        for name in decision.refusing(kept.is_shadow) {
            kept.limits.push(name.as_bytes());
            kept.limits.push(b"\n");
        }
        let (status, reason) = decision.grounds();
        (kept.status, kept.reason) = (status.as_u16(), reason);
        kept.retry_after = decision.retry_after().map(micros);
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Refusal> {
        self.kept.iter().filter(|kept| kept.serial > 0)
    }
}

impl Refusal {
    pub(super) fn view(&self) -> RecentRefusal {
        RecentRefusal {
            time_ms: self.time / 1000,
            client: self.client.view(),
            address: self.address,
            method: self.method.text(),
            path: mask::path(&self.path.text()),
            user_agent: mask::words(&self.user_agent.text()),
            route: Some(self.route.text()).filter(|name| !name.is_empty()),
            status: self.status,
            limits: self.limits.text().lines().map(str::to_owned).collect(),
            reason: self.reason,
            retry_after_ms: self.retry_after.map(|wait| wait.div_ceil(1000)),
            shadow: self.is_shadow,
        }
    }
}
