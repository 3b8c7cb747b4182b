//! Requests whose responses are still to come, with costs to settle or slots to give back.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, StatusCode};
use tidegate::policy::CostSource;
use tidegate::{Costs, Decision, Policy};
use tidegate_core::{LONGEST_WAIT, Micros, micros};

use super::at_once;
use crate::field::{self, Fields, Slot};
use crate::policy::figure_field;
use crate::record::{Record, whole_number};

#[derive(Debug)]
struct Response {
    decision: Decision,
    status: Option<StatusCode>,
    costs: Costs,
    /// The headers that hold figures, and when it ends, until its head has come.
    head: Option<(HeaderMap, Micros)>,
}

#[derive(Debug)]
pub(super) struct Open {
    /// By when something next happens to them, and then in the order that they came.
    responses: BTreeMap<(Micros, u64), Box<Response>>,
    count: u64,
    /// Each limit whose cost is a figure, the figure's field, and its header if it is one.
    figures: Vec<(String, Slot, Option<HeaderName>)>,
}

impl Open {
    pub(super) fn new(policy: &Policy, fields: &Fields) -> Self {
        let figures = policy.limits().iter().flat_map(|limit| {
            limit.tiers().iter().filter_map(|tier| {
                let source = tier.terms()?.cost_source()?;
                let header = if let CostSource::Header(name) = source { Some(name.clone()) } else { None };
                Some((limit.name().to_owned(), fields.slot(&figure_field(source))?, header))
            })
        });
        Self { responses: BTreeMap::new(), count: 0, figures: figures.collect() }
    }

    pub(super) fn add(&mut self, decision: Decision, record: &Record) {
        let is_interrupted = record.value(field::INTERRUPTED).is_some_and(|value| value == b"true");
        let (mut costs, mut headers) = (Costs::default().interrupted(is_interrupted), HeaderMap::new());
        let number = |slot| record.value(slot).and_then(whole_number);
        let released = number(field::RELEASED);
        for (limit, slot, header) in &self.figures {
            let figure = match *slot {
                // The bytes that were settled can differ from the bytes that were sent.
                field::BYTES if released.is_some() => number(field::COUNTED_BYTES),
                field::BYTES => Some(record.entry.bytes),
                slot => figure(record, slot),
            };
            let Some(figure) = figure else { continue };
            costs = costs.with(limit, figure);
            headers.extend(header.clone().map(|name| (name, figure.into())));
        }
        // The logged times include whatever delay there was then, and not this one.
        let after = |logged: Micros| {
            let own = logged.saturating_sub(number(field::DELAY).unwrap_or_default()).min(LONGEST_WAIT);
            record.entry.time + micros(decision.delay()) + own
        };
        let (end, head) =
            (after(released.unwrap_or(record.entry.duration)), number(field::SETTLED).map(after));
        let counted = number(field::COUNTED_STATUS).and_then(|code| code.try_into().ok());
        let status = StatusCode::from_u16(counted.unwrap_or(record.entry.status)).ok();
        let response = Response { decision, status, costs, head: head.map(|_| (headers, end)) };
        self.count += 1;
        self.responses.insert((head.unwrap_or(end), self.count), response.into());
    }

    /// When the next head or end is due.
    #[inline]
    pub(super) fn next(&self) -> Option<Micros> {
        self.responses.first_key_value().map(|((time, _), _)| *time)
    }

    pub(super) fn settle_next(&mut self) {
        let Some(((_, number), mut response)) = self.responses.pop_first() else { return };
        let Response { decision, status, costs, head } = &mut *response;
        let Some((headers, end)) = head.take() else { return at_once(decision.settle(*status, costs)) };
        if let Some(reader) = status.map(|status| decision.reader(status, &headers)) {
            at_once(decision.settle_head(&reader));
        }
        self.responses.insert((end, number), response);
    }
}

fn figure(record: &Record, slot: Slot) -> Option<u64> {
    let figure: f64 = str::from_utf8(record.value(slot)?).ok()?.trim().parse().ok()?;
    (figure >= 0.0).then_some(figure.ceil() as u64)
}
