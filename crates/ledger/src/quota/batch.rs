//! The usage of many requests, on its way to one commit.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::{Labels, Meter, Span, Terms};
use crate::books::journal::{Heading, Line};

/// Units for one quota of one account.
#[derive(Clone)]
pub(super) struct Charge {
    pub(super) meter: Arc<Meter>,
    pub(super) terms: Arc<Terms>,
    pub(super) span: Span,
    pub(super) units: i64,
    /// The generation of the reservation. An adjustment has none.
    pub(super) reserved: Option<u32>,
    /// For an adjustment, the estimate that `units` is relative to.
    pub(super) base: Option<RecordedEstimate>,
}

#[derive(Clone, Copy)]
pub(super) struct RecordedEstimate {
    pub(super) batch_number: i64,
    pub(super) units: i64,
}

impl Charge {
    pub(super) fn release(&self) {
        if let Some(generation) = self.reserved {
            self.meter.stock.lock().release(self.span, self.units, generation);
        }
    }
}

#[derive(Default)]
pub(super) struct Batch {
    /// Each with where its key starts, its route starts and its route ends in `labels`.
    charges: Vec<(Charge, [usize; 3])>,
    labels: String,
    /// Its number in the journal, or 0 if it has not been appended.
    pub(super) number: i64,
}

impl Batch {
    /// An empty batch that will probably not need to grow.
    pub(super) fn sized_like(other: &Self) -> Self {
        let charges = Vec::with_capacity(other.charges.len() * 5 / 4);
        Self { charges, labels: String::with_capacity(other.labels.len() * 5 / 4), number: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.charges.len()
    }

    pub(super) fn push(&mut self, charges: impl IntoIterator<Item = Charge>, labels: Labels) -> Range<usize> {
        let (first, start) = (self.len(), self.labels.len());
        self.labels.extend([labels.key, labels.route]);
        let marks = [start, start + labels.key.len(), self.labels.len()];
        self.charges.extend(charges.into_iter().map(|charge| (charge, marks)));
        first..self.len()
    }

    pub(super) fn copy_from(&mut self, other: &Self, range: Range<usize>) {
        for (charge, labels) in other.part(range) {
            self.push([charge.clone()], labels);
        }
    }

    pub(super) fn part(&self, range: Range<usize>) -> impl DoubleEndedIterator<Item = (&Charge, Labels<'_>)> {
        self.charges[range].iter().map(|(charge, [key, route, end])| {
            (charge, Labels { key: &self.labels[*key..*route], route: &self.labels[*route..*end] })
        })
    }

    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = (&Charge, Labels<'_>)> {
        self.part(0..self.len())
    }

    /// Makes each adjustment charge the whole cost if the database has lost the batch with its estimate.
    pub(super) fn restore_lost_estimates(&mut self, lost_batches: &[Range<i64>]) {
        let is_lost =
            |base: &mut RecordedEstimate| lost_batches.iter().any(|it| it.contains(&base.batch_number));
        for (charge, _) in &mut self.charges {
            charge.units += charge.base.take_if(is_lost).map_or(0, |base| base.units);
        }
    }

    /// Writes the journal's lines.
    pub(super) fn encode(&self, region: &str, bytes: &mut Vec<u8>) {
        encode(self.all(), 1, region, bytes);
    }

    /// Writes the lines that cancel those.
    pub(super) fn encode_reversal(&self, region: &str, bytes: &mut Vec<u8>) {
        encode(self.all().rev(), -1, region, bytes);
    }
}

fn encode<'a>(
    charges: impl Iterator<Item = (&'a Charge, Labels<'a>)>,
    sign: i64,
    region: &str,
    bytes: &mut Vec<u8>,
) {
    let share_heading = |a: (&Charge, Labels), b: (&Charge, Labels)| {
        Arc::ptr_eq(&a.0.terms, &b.0.terms) && a.0.span == b.0.span && a.1.route == b.1.route
    };
    let mut charges = charges.filter(|(charge, _)| charge.units != 0).peekable();
    let mut previous = None;
    while let Some(this @ (charge, labels)) = charges.next() {
        let mut units = charge.units;
        while let Some((same, _)) = charges.next_if(|next| {
            Arc::ptr_eq(&charge.meter, &next.0.meter)
                && share_heading(this, *next)
                && labels.key == next.1.key
                && (charge.units > 0) == (next.0.units > 0)
        }) {
            units = units.saturating_add(same.units).max(-i64::MAX);
        }
        let terms = &charge.terms;
        let heading =
            previous.replace(this).is_none_or(|previous| !share_heading(previous, this)).then(|| Heading {
                quota: &terms.quota,
                span: charge.span,
                limits: terms.limits(),
                price: (terms.price().mantissa(), terms.price().scale()),
                thresholds: Cow::Borrowed(&terms.thresholds),
                route: labels.route,
                region,
            });
        Line { heading, account: charge.meter.account(), key: labels.key, units: units * sign }.write(bytes);
    }
}
