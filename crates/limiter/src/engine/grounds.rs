//! Why a request was refused, for operators.

use http::StatusCode;
use tidegate_core::Admission;

use super::Decision;
use super::decision::Denial;
use crate::policy::Bar;

impl Decision {
    pub(super) fn route_name(&self) -> Option<&str> {
        self.route().map(|route| self.policy().routes()[route].name())
    }

    /// The names of the limits that refused, or of the shadows that would have.
    pub(super) fn refusing(&self, shadows: bool) -> impl Iterator<Item = &str> {
        let refusing = self.met.chunk_by(|a, b| a.limit == b.limit).filter(move |counters| {
            counters.iter().any(|met| met.shadow == shadows && !met.verdict.admission.is_admitted())
        });
        refusing.map(|counters| self.policy().limits[counters[0].limit as usize].name())
    }

    /// The status and the reason of its refusal or, if it is allowed, of its shadows'.
    pub(super) fn grounds(&self) -> (StatusCode, &'static str) {
        let reason = match self.denial.as_deref() {
            Some(Denial::Network) => return (StatusCode::FORBIDDEN, "The client's network is not accepted."),
            Some(Denial::Unavailable(detail)) => return (StatusCode::SERVICE_UNAVAILABLE, detail),
            Some(Denial::Unmeterable(status, detail)) => return (*status, detail),
            Some(Denial::Barred(bar)) => return (bar.status(), reason_for(bar)),
            Some(Denial::Missing(_)) => "The request lacks a value that the limit counts by.",
            None => {
                let judging = self.met.iter().filter(|met| met.shadow == self.is_allowed());
                match judging.max_by_key(|met| met.verdict.admission) {
                    Some(met) if met.blocked_until > 0 => "The client is blocked.",
                    Some(met) if met.verdict.admission == Admission::Never => "The request can never fit.",
                    Some(met) if met.is_slot => "Too many of the client's requests are in flight.",
                    Some(met) if self.policy().limits[met.limit as usize].is_quota() => {
                        "The quota is used up."
                    }
                    Some(met) if met.steps_down > 0 => "The limit is lowered under load, and used up.",
                    _ => "The limit is used up.",
                }
            }
        };
        (StatusCode::TOO_MANY_REQUESTS, reason)
    }
}

fn reason_for(bar: &Bar) -> &'static str {
    match bar {
        Bar::NoCredential => "The request has no credential.",
        Bar::WrongCredential(reason) => reason,
        Bar::NoAccount => "The credential names no account.",
        Bar::Scopes(_) => "The credential lacks a scope that the route demands.",
        Bar::Plans(_) => "The client's plan may not use the route.",
    }
}
