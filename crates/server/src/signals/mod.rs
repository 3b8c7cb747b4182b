//! Load signals: reading each one's source, and lowering the limits that follow it.

mod prometheus;
mod reported;
mod source;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join, join_all};
use parking_lot::Mutex;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::gauge::ConstGauge;
use serde::Serialize;
use tidegate::policy::file::{self, Name, Text};
use tidegate::policy::{Limit, did_you_mean};
use tidegate::{Limiter, Policy, PolicyError};
use tidegate_core::surge::{Pressure, PressureTerms};
use tidegate_core::{Micros, micros};
use tokio::sync::watch;
use tokio::time::sleep;
use tracing::{info, warn};

pub(crate) use self::reported::Reported;
use self::source::Source;
use crate::gateway::Snapshot;
use crate::metrics::family;

/// How often a level is worked out anew, since that of a stale signal falls by itself.
const APPLY_PERIOD: Duration = Duration::from_millis(250);

/// One version of the policy's signals.
#[derive(Debug)]
pub(crate) struct Signals {
    limiter: Limiter,
    all: Vec<Signal>,
}

#[derive(Debug)]
struct Signal {
    name: String,
    source: Source,
    every: Duration,
    terms: PressureTerms,
    /// A reload keeps it.
    state: Arc<Mutex<State>>,
}

#[derive(Debug)]
struct State {
    started: Instant,
    pressure: Pressure,
    value: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct SignalView {
    name: String,
    source: &'static str,
    target: f64,
    /// The last reading, unless it is stale.
    value: Option<f64>,
    /// From 0, for full rates, to 1, for their floors.
    pressure: f64,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ReportError {
    #[error("The policy has no such signal; {0}")]
    Unknown(String),
    #[error("This signal is read from {0}, so it takes no value here.")]
    HasSource(&'static str),
    #[error("A value is a number, 0 or more.")]
    NotALoad,
}

/// Finds the mistakes in a policy's signals.
pub(crate) fn check(policy: &Policy) -> Result<(), PolicyError> {
    let written = &policy.file().signals;
    let names: Vec<_> = written.keys().map(|name| name.as_str()).collect();
    let mut followed = policy.limits().iter().filter_map(Limit::adaptation).map(|it| &it.signal);
    if let Some(name) = followed.find(|name| !written.contains_key(*name)) {
        let message = format!("this is not in `signals`; {}", did_you_mean(name.as_str(), &names));
        return Err(policy.error_at(name.place, message));
    }
    written.iter().try_for_each(|(name, signal)| Signal::new(policy, name, signal, None).map(drop))
}

impl Signals {
    pub(crate) fn new(limiter: &Limiter, previous: Option<&Self>) -> Result<Self, PolicyError> {
        let policy = limiter.policy();
        let all = policy.file().signals.iter().map(|(name, written)| {
            Signal::new(policy, name, written, previous.and_then(|previous| previous.named(name.as_str())))
        });
        Ok(Self { all: all.collect::<Result<_, _>>()?, limiter: limiter.clone() })
    }

    fn named(&self, name: &str) -> Option<&Signal> {
        self.all.iter().find(|signal| signal.name == name)
    }

    /// Takes a reading of a signal that has no source of its own.
    pub(crate) fn report(&self, name: &str, value: f64) -> Result<SignalView, ReportError> {
        let names = || Vec::from_iter(self.all.iter().map(|signal| signal.name.as_str()));
        let signal = self.named(name).ok_or_else(|| ReportError::Unknown(did_you_mean(name, &names())))?;
        match signal.source {
            Source::Admin if value.is_finite() && value >= 0.0 => Ok(self.note(signal, value)),
            Source::Admin => Err(ReportError::NotALoad),
            _ => Err(ReportError::HasSource(signal.source.kind())),
        }
    }

    fn note(&self, signal: &Signal, value: f64) -> SignalView {
        let mut state = signal.state.lock();
        let now = state.now();
        (state.value, state.pressure.terms) = (Some(value), signal.terms);
        state.pressure.note(now, value);
        drop(state);
        self.apply(signal)
    }

    fn apply(&self, signal: &Signal) -> SignalView {
        let (view, before) = (signal.view(), self.limiter.pressure(&signal.name));
        self.limiter.set_pressure(&signal.name, view.pressure);
        match (before.map(|level| level > 0.0), self.limiter.pressure(&signal.name).map(|level| level > 0.0))
        {
            (Some(false), Some(true)) => {
                warn!("the signal {} is over its target, so limits are lowered", view.name)
            }
            (Some(true), Some(false)) => {
                info!("the limits that follow the signal {} are whole again", view.name)
            }
            _ => {}
        }
        view
    }

    pub(crate) fn view(&self) -> Vec<SignalView> {
        self.all.iter().map(Signal::view).collect()
    }

    pub(crate) fn encode(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let views = self.view();
        let each = |read: fn(&SignalView) -> Option<f64>| {
            views
                .iter()
                .filter_map(move |view| Some(([("signal", &*view.name)], ConstGauge::new(read(view)?))))
        };
        family(
            out,
            "tidegate_signal_value",
            "Each load signal's reading, unless it is stale.",
            each(|it| it.value),
        )?;
        let help = "How far each signal lowers its limits, from 0 to 1.";
        family(out, "tidegate_signal_pressure", help, each(|it| Some(it.pressure)))
    }

    async fn read_forever(&self, signal: &Signal, snapshot: &Snapshot) {
        let (mut reader, mut is_failing) = (signal.source.reader(), false);
        loop {
            let reading = reader.read(snapshot).await;
            match &reading {
                Ok(Some(value)) => drop(self.note(signal, *value)),
                Err(error) if !is_failing => warn!("cannot read the signal {}: {error:#}", signal.name),
                _ => {}
            }
            is_failing = reading.is_err();
            sleep(signal.every).await;
        }
    }
}

/// Reads the signals of whichever policy is in force, for as long as there is one.
pub(crate) async fn follow(mut updates: watch::Receiver<Arc<Snapshot>>) {
    loop {
        let snapshot = Arc::clone(&updates.borrow_and_update());
        let signals = &snapshot.signals;
        let read = join_all(signals.all.iter().map(|signal| signals.read_forever(signal, &snapshot)));
        let apply = async {
            while !signals.all.is_empty() {
                signals.all.iter().for_each(|signal| drop(signals.apply(signal)));
                sleep(APPLY_PERIOD).await;
            }
            std::future::pending::<()>().await;
        };
        tokio::select! {
            _ = join(read, apply) => {}
            changed = updates.changed() => if changed.is_err() { return },
        }
    }
}

impl Signal {
    fn new(
        policy: &Policy,
        name: &Text<Name>,
        written: &file::Signal,
        previous: Option<&Self>,
    ) -> Result<Self, PolicyError> {
        if written.target.0 == 0.0 {
            return Err(policy.error_at(written.target.place, "a target is above 0"));
        }
        if let Some(every) = written.every.filter(|every| every.as_millis() < 100) {
            return Err(policy.error_at(every.place, "a source is read at most every 100ms"));
        }
        let every = written.every.map_or(Duration::from_secs(1), |every| *every);
        if let Some(stale) = written.stale_after.filter(|stale| **stale <= every) {
            return Err(
                policy.error_at(stale.place, "this must be longer than `every`, which is 1s unless set")
            );
        }
        let stale_after = written.stale_after.map_or(Duration::from_secs(30).max(3 * every), |stale| *stale);
        let terms = PressureTerms {
            stale_after: micros(stale_after),
            ..PressureTerms::with_target(written.target.0)
        };
        let fresh = || State { started: Instant::now(), pressure: Pressure::new(terms), value: None };
        Ok(Self {
            name: name.as_str().to_owned(),
            source: Source::read(policy, name.place, written)?,
            state: previous.map_or_else(|| Arc::new(fresh().into()), |previous| Arc::clone(&previous.state)),
            every,
            terms,
        })
    }

    fn view(&self) -> SignalView {
        let state = self.state.lock();
        SignalView {
            name: self.name.clone(),
            source: self.source.kind(),
            target: self.terms.target,
            value: state.value.filter(|_| !state.pressure.is_stale(state.now())),
            pressure: state.pressure.level(state.now()),
        }
    }
}

impl State {
    fn now(&self) -> Micros {
        micros(self.started.elapsed())
    }
}
