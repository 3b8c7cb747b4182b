//! Who is calling: the heaviest and the most refused clients, and the latest refusals.
//!
//! Each thread writes to a stripe of its own, whose lock only a reader contends for. Text is copied into
//! fixed buffers as it came, and is masked and formatted when it is read.

mod refusals;
mod sketch;
mod snippet;
mod view;
mod who;

use std::hash::BuildHasher;
use std::net::IpAddr;

use hashbrown::DefaultHashBuilder;
use parking_lot::Mutex;
use tidegate_core::{Micros, SECOND};

use self::refusals::Refusals;
use self::sketch::Sketch;
pub use self::view::{ActiveClient, Activity, ClientName, RecentRefusal};
use self::who::Who;
use super::stats::thread_number;
use super::{Decision, Limiter};
use crate::policy::Limit;
use crate::{Attribute, Policy, Request};

const STRIPES: usize = 64;
const MINUTE: Micros = 60 * SECOND;

#[derive(Debug)]
pub(super) struct Watcher {
    stripes: Box<[Padded]>,
    hasher: DefaultHashBuilder,
    since: Micros,
}

/// Empty until a thread uses it.
#[derive(Debug, Default)]
#[repr(align(64))]
struct Padded(Mutex<Option<Box<Stripe>>>);

#[derive(Debug, Default)]
struct Stripe {
    /// The even minute's and the odd one's.
    minutes: [Minute; 2],
    refusals: Refusals,
}

#[derive(Debug, Default)]
struct Minute {
    number: u64,
    requests: Sketch,
    refused: Sketch,
}

/// The verified attributes that a policy's limits count by, as bits in the order of [`who::VERIFIED`].
#[derive(Clone, Copy, Debug)]
pub(super) struct CountedBy(u8);

impl CountedBy {
    pub(super) fn of(policy: &Policy) -> Self {
        let limits = policy.limits().iter().filter(|limit| !limit.is_quota());
        let is_counted =
            |wanted: &Attribute| limits.clone().flat_map(Limit::by).any(|by| by.value == *wanted);
        Self(who::VERIFIED.iter().rev().fold(0, |bits, one| bits << 1 | u8::from(is_counted(one))))
    }
}

impl Limiter {
    /// Starts keeping what [`activity`](Self::activity) shows. It carries over to [`with_policy`](Self::with_policy).
    #[doc(hidden)]
    pub fn watch_activity(&self) {
        self.0.watcher.get_or_init(|| Watcher {
            stripes: (0..STRIPES).map(|_| Padded::default()).collect(),
            hasher: DefaultHashBuilder::default(),
            since: self.now(),
        });
    }

    /// The clients of this minute and the one before. It is empty unless [`watch_activity`](Self::watch_activity) was called.
    #[doc(hidden)]
    pub fn activity(&self) -> Activity {
        self.0.watcher.get().map(|watcher| watcher.view(self.now())).unwrap_or_default()
    }

    #[inline]
    pub(super) fn note_activity(&self, request: &Request, decision: &Decision, now: Micros) {
        if let Some(watcher) = self.0.watcher.get() {
            watcher.note(request, decision, now);
        }
    }
}

impl Watcher {
    fn note(&self, request: &Request, decision: &Decision, now: Micros) {
        let who = Who::of(request, decision);
        let id = match who.key() {
            (_, _, Some(IpAddr::V4(address))) => self.hasher.hash_one(address.to_bits()),
            key => self.hasher.hash_one(key),
        };
        let mut stripe = self.stripes[thread_number() % STRIPES].0.lock();
        let Stripe { minutes, refusals } = &mut **stripe.get_or_insert_default();
        let number = now / MINUTE;
        let minute = &mut minutes[(number % 2) as usize];
        if minute.number != number {
            minute.number = number;
            minute.requests.clear();
            minute.refused.clear();
        }
        minute.requests.add(id, &who);
        if !decision.is_allowed() {
            minute.refused.add(id, &who);
        } else if decision.met.iter().all(|met| met.verdict.admission.is_admitted()) {
            return;
        }
        refusals.add(id, &who, request, decision, now);
    }
}
