//! What a limiter says of one request.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use smallvec::SmallVec;
use tidegate_core::{Admission, Micros};

use super::met::{AllMet, Met, Quotas, Standing, tightest};
use super::open::Open;
use super::{Limiter, LogEntry};
use crate::line::Place;
use crate::policy::{Bar, Terms};
use crate::request::Facts;
use crate::response::{Figures, Violation, barred};
use crate::{Attribute, Caller, Policy, Problem};

/// A refusal is a value, not an error. A decision that holds its request gives the place back when dropped.
/// One that [is open](Self::is_open) has to be kept until the response ends.
#[derive(Debug)]
#[must_use = "the caller has to act on a refusal"]
pub struct Decision {
    pub(super) limiter: Limiter,
    route: Option<u32>,
    client: Option<IpAddr>,
    caller: Caller,
    admission: Admission,
    pub(super) denial: Option<Box<Denial>>,
    pub(super) met: AllMet,
    /// A place in a line, and the time before which other limits forbid leaving it.
    pub(super) hold: Option<Box<(Place, Micros)>>,
    pub(super) open: Option<Box<Open>>,
    pub(super) entry: Option<LogEntry>,
}

/// A refusal that is not a counter's.
#[derive(Debug)]
pub(super) enum Denial {
    Network,
    Missing(Attribute),
    Barred(Bar),
    Unavailable(&'static str),
    /// A quota cannot determine the request's cost. It has the response's status and detail.
    Unmeterable(StatusCode, &'static str),
}

impl Decision {
    #[inline]
    pub(super) fn new(limiter: Limiter, facts: &Facts, caller: Caller) -> Self {
        Self {
            limiter,
            route: facts.routes.first().map(|taken| taken.route as u32),
            client: facts.client(),
            caller,
            admission: Admission::AT_ONCE,
            denial: None,
            met: SmallVec::new(),
            hold: None,
            open: None,
            entry: None,
        }
    }

    pub(super) fn deny(&mut self, denial: Denial) {
        (self.denial, self.admission) = (Some(Box::new(denial)), Admission::Never);
    }

    pub(super) fn policy(&self) -> &Policy {
        self.limiter.policy()
    }

    /// Once each entry of `met` has its verdict.
    #[inline]
    pub(super) fn conclude(&mut self) {
        let enforced = self.met.iter().filter(|met| !met.shadow);
        self.admission = enforced.clone().fold(self.admission, |worst, met| worst.max(met.verdict.admission));
        if let Admission::NotYet { retry_after } = &mut self.admission {
            *retry_after = enforced.fold(*retry_after, |longest, met| longest.max(met.fits_again_in));
        }
    }

    /// Joins a ledger's answers to the limits'. What it reserved for a refused request goes back.
    pub(super) fn add_quotas(&mut self, quotas: Quotas, were_reserved: bool) {
        let first = self.met.len();
        self.met.extend(quotas);
        self.conclude();
        if were_reserved && !self.is_allowed() {
            for met in self.met[first..].iter_mut().filter(|met| met.verdict.admission.is_admitted()) {
                met.verdict.remaining = met.verdict.remaining.saturating_add(met.cost);
            }
        }
    }

    /// For an allowed request whose last `count` entries are a ledger's.
    pub(super) fn open_quotas(&mut self, count: usize) {
        // Serials count down from the top here, so that none is a limit's.
        for (serial, met) in (0..=u32::MAX).rev().zip(self.met.iter_mut().rev().take(count)) {
            met.serial = serial;
            if met.terms(self.limiter.policy()).reads_response() {
                self.open.get_or_insert_default().add_quota(serial);
            }
        }
    }

    /// Why the request got 401 or 403, if it was for its credential.
    pub fn bar(&self) -> Option<&Bar> {
        if let Some(Denial::Barred(bar)) = self.denial.as_deref() { Some(bar) } else { None }
    }

    /// An allowed request goes on after [`ready`](Self::ready).
    #[inline]
    pub fn is_allowed(&self) -> bool {
        self.admission.is_admitted()
    }

    /// Whether a leaky bucket or a token bucket's `wait` is holding the request.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.hold.is_some()
    }

    /// How long the request is held, if nobody ahead of it leaves.
    pub fn delay(&self) -> Duration {
        Duration::from_micros(self.admission.delay())
    }

    /// Waits for a held request's turn. On the system's clock this needs a tokio runtime with timers.
    ///
    /// Overdue requests keep their spacing, so a test that jumps a virtual clock past several turns frees only the first.
    pub async fn ready(&mut self) {
        let Some((place, earliest)) = self.hold.as_deref_mut() else { return };
        place.turn().await;
        let earliest = *earliest;
        self.hold = None;
        self.limiter.0.memory.clock().sleep_until(earliest).await;
    }

    /// After how long the same request passes, if nobody else spends. `None` if it was allowed or can never fit.
    pub fn retry_after(&self) -> Option<Duration> {
        self.admission.retry_after().map(Duration::from_micros)
    }

    /// The position of the request's route in the policy.
    pub fn route(&self) -> Option<usize> {
        self.route.map(|route| route as usize)
    }

    /// The client's address, read through trusted proxies.
    pub fn client(&self) -> Option<IpAddr> {
        self.client
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// The limits that the request met, shadows too.
    pub fn limits(&self) -> impl Iterator<Item = Standing<'_>> {
        self.counted().map(|met| met.standing(self.limiter.policy()))
    }

    /// One entry a limit: the tighter, where a repeated header gave it two counters.
    fn counted(&self) -> impl Iterator<Item = &Met> {
        self.met
            .chunk_by(|a, b| a.limit == b.limit)
            .filter_map(|counters| tightest(counters.iter()))
            .filter(|met| met.has_end())
    }

    /// Adds the rate headers to the answer to an allowed request.
    #[inline]
    pub fn write_headers(&self, headers: &mut HeaderMap) {
        self.write_headers_among(&[], headers);
    }

    #[inline]
    pub(super) fn write_headers_among(&self, asked: &[Terms], headers: &mut HeaderMap) {
        let policy = self.limiter.policy();
        let told = self.met.iter().filter(|met| !met.shadow && met.has_end());
        let is_public = |met: &&Met| !met.terms_among(policy, asked).labels.is_private;
        let Some(mut met) = most_telling(told.clone()) else { return };
        if !is_public(&met) {
            // A public limit with room would contradict a private one's refusal.
            let agrees =
                |it: &&Met| it.verdict.admission.is_admitted() == met.verdict.admission.is_admitted();
            let Some(public) = most_telling(told.filter(is_public)).filter(agrees) else { return };
            met = public;
        }
        let figures = Figures {
            remaining: met.verdict.remaining,
            cost: met.cost,
            whole_at: met.verdict.whole_at,
            window: self.admission.retry_after().unwrap_or(met.verdict.whole_at.saturating_sub(met.now)),
        };
        policy.style.write(&met.terms_among(policy, asked).labels, &figures, headers);
        if self.is_allowed() {
            self.caller.expose(&policy.style, headers);
        }
    }

    /// The whole answer to a refused request, in the form that its caller can read.
    #[inline]
    pub fn refusal(&self) -> Option<Response<Bytes>> {
        (!self.is_allowed()).then(|| self.refuse(&self.caller, &[]))
    }

    /// The same as plain HTTP, for a proxy that goes by the status: a gRPC client's own refusal is a 200.
    pub fn http_refusal(&self) -> Option<Response<Bytes>> {
        (!self.is_allowed()).then(|| self.refuse(&self.caller.without_grpc(), &[]))
    }

    pub(super) fn refuse(&self, caller: &Caller, asked: &[Terms]) -> Response<Bytes> {
        let violation = match (self.denial.as_deref(), self.retry_after()) {
            (Some(Denial::Network), _) => {
                let detail = "Requests from your network are not accepted.";
                return Problem::new(StatusCode::FORBIDDEN, detail).response(caller);
            }
            (Some(Denial::Barred(bar)), _) => {
                let mut response = barred(bar, self.policy().file(), caller);
                self.write_headers_among(asked, response.headers_mut());
                return response;
            }
            (Some(Denial::Unavailable(detail)), _) => {
                let problem = Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail);
                return problem.retry_after(Duration::from_secs(1)).response(caller);
            }
            (Some(Denial::Unmeterable(status, detail)), _) => {
                return Problem::new(*status, detail).response(caller);
            }
            (Some(Denial::Missing(attribute)), _) => Violation::Missing(attribute),
            (None, Some(wait)) => Violation::UsedUp(wait),
            (None, None) => Violation::NeverFits,
        };
        let violated = self.counted().filter(|met| !met.shadow && !met.verdict.admission.is_admitted());
        let labels: SmallVec<_, 4> =
            violated.map(|met| &met.terms_among(self.policy(), asked).labels).collect();
        let mut response = Problem::too_many_requests(violation, &labels).response(caller);
        self.write_headers_among(asked, response.headers_mut());
        response
    }
}

/// A few free slots would always seem the tightest, and hide the rate that a client has to pace itself by.
#[inline]
fn most_telling<'a>(all: impl Iterator<Item = &'a Met> + Clone) -> Option<&'a Met> {
    let pacing = all.clone().filter(|met| !(met.is_slot && met.verdict.admission.is_admitted()));
    tightest(pacing).or_else(|| tightest(all))
}
