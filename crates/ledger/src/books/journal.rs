//! The journal's rows: each is the usage of one batch of requests, as lines in postcard's format.

use std::borrow::Cow;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::Limits;
use crate::Error;
use crate::db::{Db, values};
use crate::quota::Span;

/// What many lines have in common. The order of fields, here and in [`Line`], is the stored format.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Heading<'a> {
    pub(crate) quota: &'a str,
    pub(crate) span: Span,
    pub(crate) limits: Limits,
    /// A decimal's digits and its scale.
    pub(crate) price: (i128, u32),
    pub(crate) thresholds: Cow<'a, [u32]>,
    pub(crate) route: &'a str,
    pub(crate) region: &'a str,
}

impl Heading<'_> {
    /// As `tg_usage` has it.
    pub(super) fn price_text(&self) -> Result<String, Error> {
        let price = Decimal::try_from_i128_with_scale(self.price.0, self.price.1).map_err(Error::damaged)?;
        Ok(price.normalize().to_string())
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Line<'a> {
    /// `None` repeats the line before.
    #[serde(borrow)]
    pub(crate) heading: Option<Heading<'a>>,
    pub(crate) account: &'a str,
    pub(crate) key: &'a str,
    /// Negative for a refund.
    pub(crate) units: i64,
}

impl Line<'_> {
    pub(crate) fn write(&self, bytes: &mut Vec<u8>) {
        postcard::to_extend(self, bytes).expect("serializing into a Vec cannot fail");
    }
}

pub(super) fn lines(mut bytes: &[u8]) -> impl Iterator<Item = Result<Line<'_>, Error>> {
    std::iter::from_fn(move || {
        let next = (!bytes.is_empty()).then(|| postcard::take_from_bytes(std::mem::take(&mut bytes)))?;
        Some(next.map_err(Error::damaged).and_then(|(line, rest): (Line, _)| {
            bytes = rest;
            let is_sound = |Limits { included, cap }: Limits| included >= 0 && cap >= 0;
            match line.heading.as_ref().is_none_or(|heading| is_sound(heading.limits)) {
                true => Ok(line),
                false => Err(Error::damaged("a journal line has a negative allowance or cap")),
            }
        }))
    })
}

/// Appends a batch, unless the node has been fenced off since it learnt its epoch.
pub(crate) const APPEND: &str = "INSERT INTO tg_journal (node, batch, lines)
    SELECT id, ?3, ?4 FROM tg_nodes WHERE id = ?1 AND epoch = ?2 {for share}";

/// The number of a node's last batch that has been rolled up.
pub(crate) fn progress(db: &mut Db, node: i64) -> Result<i64, Error> {
    db.number("SELECT batch FROM tg_progress WHERE node = ?1", &values![node])
}
