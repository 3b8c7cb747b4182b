//! The access log's lines. One is begun by a decision, and written when the last holder lets go of it.

mod describe;
mod line;
mod order;
mod redact;

use std::fmt::Debug;
use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use tidegate_core::{Micros, micros};

use self::describe::Describer;
use self::line::Line;
use self::order::Turn;
use super::met::Met;
use super::plan::Plan;
use super::{Decision, Limiter};
use crate::policy::CostSource;
use crate::store::Charge;
use crate::{Clock, Request};

/// Where the lines of [`Limiter::log_to`] go.
pub trait LogSink: Debug + Send + Sync {
    /// Takes one JSON object with its newline. It is called on a request's thread, so it must not wait.
    fn write(&self, line: &[u8]);
}

#[derive(Debug)]
pub(super) struct Log {
    sink: Arc<dyn LogSink>,
    describer: Describer,
    /// Each `from` of the policy's costs, and its name.
    sources: Vec<(CostSource, String)>,
    clock: Clock,
}

/// A request's line in the log. It is written once this and the request's [`Decision`] are both dropped.
#[derive(Clone, Debug)]
pub struct LogEntry(Arc<Pending>);

#[derive(Debug)]
struct Pending {
    log: Arc<Log>,
    /// The turns that a change to its counters has to take.
    stripes: u64,
    time: Micros,
    sequence: u64,
    progress: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    line: Line,
    status: Option<StatusCode>,
    counted_status: Option<StatusCode>,
    bytes: Option<u64>,
    settled: Option<Micros>,
    released: Option<Micros>,
    /// In the order of the log's sources.
    figures: Vec<Option<u64>>,
    is_interrupted: bool,
}

impl Limiter {
    /// Writes a line for each decision from now on, masked as the policy's `access_log` says. It can be
    /// done once, and does not carry over to [`with_policy`](Self::with_policy).
    pub fn log_to(&self, sink: Arc<dyn LogSink>) {
        let tiers = self.policy().limits().iter().flat_map(|limit| &limit.tiers);
        let sources: indexmap::IndexSet<_> = tiers.filter_map(|tier| tier.terms()?.cost_source()).collect();
        self.0.log.get_or_init(|| {
            Arc::new(Log {
                sink,
                describer: Describer::new(self.policy(), self.0.memory.hasher()),
                sources: sources.into_iter().map(|source| (source.clone(), source.to_string())).collect(),
                clock: self.0.memory.clock().clone(),
            })
        });
    }

    /// A line for a request that is answered without a decision. `None` if there is no log.
    #[doc(hidden)]
    pub fn log_undecided(&self, request: &Request) -> Option<LogEntry> {
        let log = self.0.log.get()?;
        let mut line = log.describer.describe(self.policy(), request);
        line.put("waived", true);
        Some(log.begin(line, &Turn::take(0, &log.clock)))
    }
}

impl Log {
    fn begin(self: &Arc<Self>, line: Line, turn: &Turn) -> LogEntry {
        let progress = Progress { line, figures: vec![None; self.sources.len()], ..Progress::default() };
        LogEntry(Arc::new(Pending {
            log: self.clone(),
            stripes: turn.stripes,
            time: turn.now,
            sequence: order::next_sequence(),
            progress: progress.into(),
        }))
    }

    /// Begins the decision's line, and moves its plan to the time of its turn. It is to be charged in that turn.
    #[inline(never)]
    pub(super) fn take_turn(
        self: &Arc<Self>,
        request: &Request,
        decision: &mut Decision,
        plan: &mut Plan,
    ) -> Turn {
        let mut line = self.describer.describe(decision.policy(), request);
        line.put_some("waived", plan.is_waived.then_some(true));
        let turn = Turn::take(order::stripes_of(&plan.charges), &self.clock);
        plan.now = turn.now;
        for (met, charge) in decision.met.iter().zip(&mut plan.charges) {
            let moved = Met::charge(met, met.terms(decision.policy()), met.cost, request.delay, turn.now);
            *charge = Charge { key: charge.key, ..moved };
        }
        decision.entry = Some(self.begin(line, &turn));
        turn
    }

    /// `request` has the entries of all the call's descriptors.
    pub(super) fn write_ruling(self: &Arc<Self>, domain: &str, request: &Request, decision: &Decision) {
        let mut line = self.describer.describe(decision.policy(), request);
        line.put("domain", domain);
        self.begin(line, &Turn::take(0, &self.clock)).decided(decision);
    }
}

impl LogEntry {
    /// Gives the status of the response.
    pub fn answered(&self, status: StatusCode) {
        self.0.progress.lock().status = Some(status);
    }

    /// Gives the size of the response's body.
    pub fn sent(&self, bytes: u64) {
        self.0.progress.lock().bytes = Some(bytes);
    }

    pub(super) fn decided(&self, decision: &Decision) {
        let progress = &mut *self.0.progress.lock();
        let refusal = (!decision.is_allowed()).then(|| decision.grounds());
        progress.status = refusal.map(|(status, _)| status);
        let (line, delay) = (&mut progress.line, micros(decision.delay()));
        let word = match progress.status {
            None if delay == 0 => "allowed",
            None => "delayed",
            Some(StatusCode::UNAUTHORIZED) => "unauthorized",
            Some(StatusCode::FORBIDDEN) => "forbidden",
            Some(StatusCode::SERVICE_UNAVAILABLE) => "unavailable",
            Some(_) => "refused",
        };
        line.put("decision", word);
        line.put_some("reason", refusal.map(|(_, reason)| reason));
        line.put_some("delay_us", Some(delay).filter(|delay| *delay > 0));
        for (key, shadows) in [("refused_by", false), ("shadow_refused_by", true)] {
            line.put_some(
                key,
                Some(Vec::from_iter(decision.refusing(shadows))).filter(|all| !all.is_empty()),
            );
        }
    }

    /// The turn in which to settle what the response's head decides or, at its end, the rest.
    pub(super) fn settling(&self, status: Option<StatusCode>, is_end: bool) -> Turn {
        let turn = Turn::take(self.0.stripes, &self.0.log.clock);
        let Progress { counted_status, settled, released, .. } = &mut *self.0.progress.lock();
        if released.is_none() {
            *counted_status = counted_status.or(status);
            if is_end { released } else { settled }.get_or_insert(turn.now);
        }
        turn
    }

    pub(super) fn note_figure(&self, source: &CostSource, figure: Option<u64>, is_interrupted: bool) {
        if let Some(index) = self.0.log.sources.iter().position(|(known, _)| known == source) {
            let mut progress = self.0.progress.lock();
            (progress.figures[index], progress.is_interrupted) = (figure, is_interrupted);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let Progress { mut line, status, counted_status, bytes, settled, released, figures, is_interrupted } =
            std::mem::take(self.progress.get_mut());
        let (since, status) = (|time: Micros| time.saturating_sub(self.time), status.or(counted_status));
        line.put("time_us", self.time);
        line.put("seq", self.sequence);
        line.put_some("status", status.map(|status| status.as_u16()));
        line.put_some(
            "counted_status",
            counted_status.filter(|it| Some(*it) != status).map(|it| it.as_u16()),
        );
        line.put_some("bytes", bytes);
        line.put_object("figures", self.log.sources.iter().map(|(_, name)| name.as_str()).zip(figures));
        line.put_some("interrupted", is_interrupted.then_some(true));
        line.put_some("settled_us", settled.map(since));
        line.put_some("released_us", released.map(since));
        line.put("duration_us", since(self.log.clock.now()));
        self.log.sink.write(&line.finish());
    }
}

impl Decision {
    /// For telling the log of the response. `None` unless [`Limiter::log_to`] was called.
    #[inline]
    pub fn log_entry(&self) -> Option<LogEntry> {
        self.entry.clone()
    }
}
