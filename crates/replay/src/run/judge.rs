//! One policy in the production engine, on the requests' own time.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use foldhash::HashMap;
use smallvec::SmallVec;
use tidegate::policy::{Bar, Limit, Terms};
use tidegate::{Decision, Limiter, VirtualClock};
use tidegate_core::{Micros, micros};

use super::asker::Asker;
use super::at_once;
use super::open::Open;
use crate::field::{self, Fields};
use crate::policy::{Fitted, Judged};
use crate::record::Record;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Allowed,
    Delayed,
    Refused,
    Unauthorized,
    Forbidden,
}

impl Verdict {
    /// As in Tidegate's own log.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Allowed => "allowed",
            Self::Delayed => "delayed",
            Self::Refused => "refused",
            Self::Unauthorized => "unauthorized",
            Self::Forbidden => "forbidden",
        }
    }

    pub(crate) fn passes(self) -> bool {
        matches!(self, Self::Allowed | Self::Delayed)
    }

    #[inline]
    fn of(decision: &Decision) -> Self {
        match decision.bar() {
            _ if decision.is_allowed() && decision.delay().is_zero() => Self::Allowed,
            _ if decision.is_allowed() => Self::Delayed,
            Some(Bar::Scopes(_) | Bar::Plans(_)) => Self::Forbidden,
            Some(_) => Self::Unauthorized,
            // Only the lists under `networks` refuse a request that has met no limit.
            None if decision.limits().next().is_none() => Self::Forbidden,
            None => Self::Refused,
        }
    }
}

/// Limits are given by their places in [`Judge::limits`].
#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) verdict: Verdict,
    pub(crate) delay: Micros,
    pub(crate) route: Option<usize>,
    pub(crate) client: Option<IpAddr>,
    pub(crate) refused_by: SmallVec<u32, 4>,
    pub(crate) shadow_refused_by: SmallVec<u32, 4>,
}

#[derive(Debug)]
pub(crate) struct Judge {
    pub(crate) name: String,
    pub(crate) limiter: Limiter,
    /// The policy's, and then any of the engine's own that have refused.
    pub(crate) limits: Vec<Judged>,
    pub(crate) notes: Vec<String>,
    places: HashMap<String, u32>,
    has_shadows: bool,
    /// Only Tidegate's own log has any, and looking for them takes time.
    pub(crate) honours_waivers: bool,
    asker: Asker,
    open: Open,
    clock: VirtualClock,
    now: Micros,
}

impl Judge {
    pub(crate) fn new(fitted: Fitted, fields: &Fields, has_scopes: bool) -> anyhow::Result<Self> {
        let Fitted { name, policy, limits, notes, .. } = fitted;
        let tiers = policy.limits().iter().flat_map(Limit::tiers);
        let clock = VirtualClock::starting_at(SystemTime::UNIX_EPOCH);
        Ok(Self {
            has_shadows: tiers.filter_map(|tier| tier.terms()).any(Terms::is_shadow),
            honours_waivers: false,
            places: limits.iter().map(|limit| limit.name.clone()).zip(0..).collect(),
            asker: Asker::new(&policy, fields, has_scopes),
            open: Open::new(&policy, fields),
            limiter: Limiter::with_clock(policy, &clock)?,
            name,
            limits,
            notes,
            clock,
            now: 0,
        })
    }

    #[inline]
    fn move_to(&mut self, time: Micros) {
        if time > self.now {
            self.now = time;
            self.clock.set(SystemTime::UNIX_EPOCH + Duration::from_micros(time));
        }
    }

    #[inline]
    pub(crate) fn decide(&mut self, record: &Record) -> Outcome {
        while let Some(due) = self.open.next().filter(|due| *due <= record.entry.time) {
            self.move_to(due);
            self.open.settle_next();
        }
        self.move_to(record.entry.time);
        let is_waived =
            self.honours_waivers && record.value(field::WAIVED).is_some_and(|value| value == b"true");
        let decision = self.asker.ask(record, |request| {
            if !is_waived {
                return at_once(self.limiter.decide(request));
            }
            let mut planned = self.limiter.plan(request);
            planned.waive();
            at_once(planned.charge())
        });
        let verdict = Verdict::of(&decision);
        let mut outcome = Outcome {
            verdict,
            delay: if verdict == Verdict::Delayed { micros(decision.delay()) } else { 0 },
            route: decision.route(),
            client: decision.client(),
            refused_by: SmallVec::new(),
            shadow_refused_by: SmallVec::new(),
        };
        let is_refused = outcome.verdict == Verdict::Refused;
        if is_refused || (self.has_shadows && outcome.verdict.passes()) {
            let list = if is_refused { &mut outcome.refused_by } else { &mut outcome.shadow_refused_by };
            let refusing = decision.limits().filter(|limit| limit.refuses && limit.shadow != is_refused);
            list.extend(refusing.map(|limit| self.place_of(limit.name)));
        }
        if decision.is_open() {
            self.open.add(decision, record);
        }
        outcome
    }

    fn place_of(&mut self, name: &str) -> u32 {
        self.places.get(name).copied().unwrap_or_else(|| {
            let place = self.limits.len() as u32;
            self.limits.push(Judged { name: name.to_owned(), lacks: Vec::new(), is_judged: true });
            self.places.insert(name.to_owned(), place);
            place
        })
    }

    pub(crate) fn names(&self, places: &[u32]) -> Vec<&str> {
        places.iter().map(|place| self.limits[*place as usize].name.as_str()).collect()
    }
}
