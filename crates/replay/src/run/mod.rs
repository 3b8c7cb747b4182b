//! Deciding each request under each policy, and keeping count.

mod asker;
mod clients;
mod judge;
mod open;
mod tally;

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use serde::Serialize;
use tidegate::policy::Limit;
use tidegate_core::SECOND;

pub(crate) use self::asker::{Asker, text};
pub(crate) use self::clients::{Client, Clients, Detail, Peaks, Spread, Who};
pub(crate) use self::judge::{Judge, Outcome, Verdict};
pub(crate) use self::tally::{Span, Step, Tally, Timeline, Totals};
use crate::field::{self, Fields, Set};
use crate::policy::{Loaded, Supply};
use crate::record::Record;

#[inline]
fn at_once<T>(future: impl Future<Output = T>) -> T {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("only a shared store makes the engine wait, and the policy names none"),
    }
}

/// How many of the decisions that a log records were made again.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Agreement {
    pub(crate) same: u64,
    pub(crate) different: u64,
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) fields: Arc<Fields>,
    /// The policy that the report is about, then those that it is compared with.
    pub(crate) trials: Vec<(Judge, Tally)>,
    pub(crate) clients: Clients,
    pub(crate) span: Span,
    /// Whether any time is finer than a second.
    pub(crate) has_fractions: bool,
    pub(crate) agreement: Option<Agreement>,
    /// What a line must tell, to count.
    pub(crate) required: Set,
}

impl Run {
    pub(crate) fn new(policies: &[Loaded], fields: &Arc<Fields>, supply: &Supply) -> anyhow::Result<Self> {
        let (mut trials, mut required) = (Vec::new(), Set::default());
        let tells = |slot| supply.logs.iter().any(|(_, told)| told.has(slot));
        for policy in policies {
            let fitted = policy.fit(supply)?;
            required |= fitted.required;
            let mut judge = Judge::new(fitted, fields, tells(field::SCOPES))?;
            judge.honours_waivers = tells(field::DECISION) || tells(field::WAIVED);
            trials.push((judge, Tally::default()));
        }
        let policy = trials[0].0.limiter.policy();
        let counted_by = policy.limits().iter().flat_map(Limit::by);
        let counted_by = Set::of(counted_by.filter_map(|attribute| fields.slot(&field::name_of(attribute))));
        let names = counted_by & supply.common() & (Set::of(field::IDENTITY) - Set::of([field::PLAN]));

        Ok(Self {
            fields: fields.clone(),
            clients: Clients::new(names.first(), trials[0].0.limiter.clone()),
            span: Span::default(),
            has_fractions: false,
            agreement: tells(field::DECISION).then(Agreement::default),
            trials,
            required,
        })
    }

    /// Says what the first policy made of it.
    #[inline]
    pub(crate) fn add(&mut self, record: &Record) -> Outcome {
        let time = record.entry.time;
        let ((judge, tally), others) = self.trials.split_first_mut().expect("a run has a policy");
        let outcome = judge.decide(record);
        tally.add(time, &outcome);
        let mut is_refused_otherwise = None;
        for (judge, tally) in others {
            let other = judge.decide(record);
            tally.add(time, &other);
            tally.newly_refused += u64::from(outcome.verdict.passes() && !other.verdict.passes());
            tally.newly_allowed += u64::from(!outcome.verdict.passes() && other.verdict.passes());
            is_refused_otherwise.get_or_insert(other.verdict == Verdict::Refused);
        }
        self.clients.add(record, &outcome, is_refused_otherwise.unwrap_or_default());
        self.span.reach(time);
        self.has_fractions |= !time.is_multiple_of(SECOND);
        if let Some(agreement) = &mut self.agreement
            && let Some(logged) = record.value(field::DECISION)
        {
            let is_same = logged == outcome.verdict.name().as_bytes();
            *if is_same { &mut agreement.same } else { &mut agreement.different } += 1;
        }
        outcome
    }
}
