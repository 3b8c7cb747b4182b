//! The rows that one roll-up touches, read in bulk, changed in memory and written in bulk.

use std::borrow::Cow;

use hashbrown::HashMap;
use tidegate_core::Micros;

use super::journal::Heading;
use super::rollup::{Kind, Numbering};
use super::thresholds::reaches;
use super::{Tally, read_balances, read_tallies, remove_blocks, write_balances};
use crate::Error;
use crate::db::{Db, values};
use crate::quota::Span;
use crate::text::clip;
use crate::webhook::{self, Crossing};

/// With its account and quota.
type Period<'a> = (&'a str, &'a str, Span);

/// A period's number, and a key, route, region and price.
type UsageKey<'a> = (usize, [Cow<'a, str>; 4]);

/// The rows that one kind of line goes to.
#[derive(Clone, Copy)]
struct Target<'a> {
    heading: &'a Heading<'a>,
    balance: usize,
    period: usize,
    usage: usize,
    block: usize,
}

/// Keys, and beside each its value before and after.
struct Rows<K, V> {
    keys: Vec<K>,
    before: Vec<V>,
    after: Vec<V>,
}

impl<K, V: Copy + Default + PartialEq> Rows<K, V> {
    fn new(keys: Vec<K>, stored: Vec<(usize, V)>) -> Self {
        let mut before = vec![V::default(); keys.len()];
        stored.into_iter().for_each(|(place, value)| before[place] = value);
        Self { keys, after: before.clone(), before }
    }

    fn changed(&self) -> impl Iterator<Item = (&K, V, V)> {
        let rows = self.keys.iter().zip(&self.before).zip(&self.after);
        rows.filter(|((_, before), after)| before != after)
            .map(|((key, before), after)| (key, *before, *after))
    }
}

pub(super) struct Sheet<'a> {
    targets: Vec<Target<'a>>,
    balances: Rows<(&'a str, &'a str), i64>,
    periods: Rows<Period<'a>, Tally>,
    /// Read only for periods with a refund. The others start from zero, since only differences are written.
    usage: Rows<UsageKey<'a>, Tally>,
    /// The usage rows of each period with a refund.
    refunded: HashMap<usize, Vec<usize>>,
    /// By period and node.
    blocks: Rows<(usize, i64), i64>,
    /// Each with its period.
    crossings: Vec<(usize, Crossing<'a>)>,
}

impl<'a> Sheet<'a> {
    pub(super) fn read(
        db: &mut Db,
        headings: &'a [Heading<'a>],
        prices: &'a [String],
        kinds: &[Kind<'a>],
        charges: &[(usize, i64)],
    ) -> Result<Self, Error> {
        let (mut balances, mut periods) = (Numbering::new(), Numbering::new());
        let (mut usage, mut blocks) = (Numbering::new(), Numbering::new());
        let mut target = |kind: &Kind<'a>| {
            let heading = &headings[kind.heading];
            let period = periods.number((kind.account, heading.quota, heading.span));
            let [key, route, region] =
                [kind.key, heading.route, heading.region].map(|label| clip(label).into());
            let usage = usage.number((period, [key, route, region, prices[kind.heading].as_str().into()]));
            let balance = balances.number((kind.account, heading.quota));
            Target { heading, balance, period, usage, block: blocks.number((period, kind.node)) }
        };
        // Rows are numbered in order of account, which is how the tables keep them.
        let mut order: Vec<_> = kinds.iter().enumerate().collect();
        order.sort_unstable_by_key(|(_, kind)| kind.account);
        let mut targets: Vec<_> = order.into_iter().map(|(number, kind)| (number, target(kind))).collect();
        targets.sort_unstable_by_key(|(number, _)| *number);
        let targets: Vec<_> = targets.into_iter().map(|(_, target)| target).collect();

        let (mut stored_balances, mut tallies) = (Vec::new(), Vec::new());
        read_balances(db, balances.values.iter().copied(), |place, found| {
            stored_balances.push((place, found))
        })?;
        read_tallies(db, periods.values.iter().copied(), |place, found| tallies.push((place, found)))?;

        let refunds = charges.iter().filter(|(_, units)| *units < 0);
        let mut refunded: HashMap<_, _> =
            refunds.map(|(kind, _)| (targets[*kind].period, Vec::new())).collect();
        let stored_usage = read_usage(db, refunded.keys().map(|at| (*at, periods.values[*at])), &mut usage)?;
        for (row, (period, _)) in usage.values.iter().enumerate() {
            refunded.entry(*period).and_modify(|rows| rows.push(row));
        }
        Ok(Self {
            targets,
            balances: Rows::new(balances.values, stored_balances),
            periods: Rows::new(periods.values, tallies),
            usage: Rows::new(usage.values, stored_usage),
            refunded,
            blocks: Rows::new(blocks.values, Vec::new()),
            crossings: Vec::new(),
        })
    }

    pub(super) fn charge(&mut self, kind: usize, units: i64) {
        let Target { heading, balance, period, usage, block } = self.targets[kind];
        // No refund takes more than its labels were charged.
        let units = units.max(-self.usage.after[usage].total());
        let tally = &mut self.periods.after[period];
        let before = tally.total();
        let change = tally.charge(units, heading.limits, &mut self.balances.after[balance]);
        let (used, allowance) = (tally.total(), heading.limits.included);
        self.blocks.after[block] += change.total();
        self.usage.after[usage].add(change);
        if units < 0 {
            self.even_out(usage, period);
        }
        for &percent in heading.thresholds.iter() {
            if !reaches(before, percent, allowance) && reaches(used, percent, allowance) {
                let (account, quota, span) = self.periods.keys[period];
                self.crossings.push((period, Crossing { account, quota, span, percent, allowance, used }));
            }
        }
    }

    /// A refund may undo paid units that stand under other labels. Those labels take the refunded row's
    /// cheaper units in exchange, so that every row keeps its total and none is negative.
    fn even_out(&mut self, row: usize, period: usize) {
        let rows = &mut self.usage.after;
        for &other in &self.refunded[&period] {
            let Ok([short, other]) = rows.get_disjoint_mut([row, other]) else { continue };
            let (short, other) = (short.sources(), other.sources());
            for (lacking, spare) in [(2, 0), (2, 1), (1, 0), (1, 2), (0, 1), (0, 2)] {
                let units = (-*short[lacking]).min(*short[spare]).min(*other[lacking]).max(0);
                *short[lacking] += units;
                *other[lacking] -= units;
                *short[spare] -= units;
                *other[spare] += units;
            }
        }
    }

    pub(super) fn write(self, db: &mut Db, now: Micros) -> Result<(), Error> {
        write_balances(
            db,
            self.balances.changed().map(|(&(account, quota), _, after)| (account, quota, after)),
        )?;

        let sql =
            "INSERT INTO tg_periods (account, quota, starts, ends, included, credits, billed) VALUES {rows}
            ON CONFLICT (account, quota, starts, ends)
            DO UPDATE SET included = excluded.included, credits = excluded.credits, billed = excluded.billed";
        let rows = self.periods.changed().map(|(&(account, quota, span), _, after)| {
            values![account, quota, span.start, span.end, after.included, after.credits, after.billed]
        });
        db.bulk(sql, rows)?;

        let sql = "INSERT INTO tg_usage AS u
            (account, quota, starts, ends, key_id, route, region, price, included, credits, billed) VALUES {rows}
            ON CONFLICT (account, quota, starts, ends, key_id, route, region, price)
            DO UPDATE SET included = u.included + excluded.included, credits = u.credits + excluded.credits,
                billed = u.billed + excluded.billed";
        let rows = self.usage.changed().map(|((period, labels), before, after)| {
            let (account, quota, Span { start, end }) = self.periods.keys[*period];
            let [key, route, region, price] = labels.each_ref().map(|label| &**label);
            let (included, credits) = (after.included - before.included, after.credits - before.credits);
            let billed = after.billed - before.billed;
            values![account, quota, start, end, key, route, region, price, included, credits, billed]
        });
        db.bulk(sql, rows)?;

        if db.is_shared() {
            let spent = self
                .blocks
                .changed()
                .map(|(&(period, node), _, units)| (self.periods.keys[period], node, units));
            spend_from_blocks(db, &Vec::from_iter(spent))?;
        }
        // An event is raised only once, so it is not spent on an estimate that has since been given back.
        let standing = self.crossings.into_iter().filter_map(|(period, crossing)| {
            let used = crossing.used.min(self.periods.after[period].total());
            reaches(used, crossing.percent, crossing.allowance).then_some(Crossing { used, ..crossing })
        });
        webhook::raise(db, &Vec::from_iter(standing), now)
    }
}

/// Takes units out of nodes' blocks, and removes the blocks that this empties.
fn spend_from_blocks(db: &mut Db, spent: &[(Period, i64, i64)]) -> Result<(), Error> {
    let sql = "WITH v (place, account, quota, starts, ends, node, units) AS (VALUES {rows}),
        changed AS (UPDATE tg_blocks AS b SET spent = b.spent + v.units FROM v WHERE b.account = v.account
            AND b.quota = v.quota AND b.starts = v.starts AND b.ends = v.ends AND b.node = v.node
            RETURNING v.place, b.granted, b.spent)
        SELECT place FROM changed WHERE granted <= spent";
    let rows = (0i64..).zip(spent).map(|(place, &((account, quota, span), node, units))| {
        values![place, account, quota, span.start, span.end, node, units]
    });
    let mut emptied = Vec::new();
    db.bulk_query(sql, rows, |row| row.int(0).map(|place| emptied.push(spent[place as usize])))?;
    remove_blocks(
        db,
        emptied.into_iter().map(|((account, quota, span), node, _)| (account, quota, span, node)),
    )
}

fn read_usage<'a>(
    db: &mut Db,
    periods: impl Iterator<Item = (usize, Period<'a>)>,
    usage: &mut Numbering<UsageKey>,
) -> Result<Vec<(usize, Tally)>, Error> {
    let sql = "WITH v (place, account, quota, starts, ends) AS (VALUES {rows})
        SELECT v.place, u.key_id, u.route, u.region, u.price, u.included, u.credits, u.billed
        FROM v CROSS JOIN tg_usage u
        WHERE u.account = v.account AND u.quota = v.quota AND u.starts = v.starts AND u.ends = v.ends";
    let rows =
        periods.map(|(at, (account, quota, span))| values![at as u64, account, quota, span.start, span.end]);
    let mut stored = Vec::new();
    db.bulk_query(sql, rows, |row| {
        let labels =
            [row.text(1)?, row.text(2)?, row.text(3)?, row.text(4)?].map(|text| text.to_owned().into());
        stored.push((usage.number((row.int(0)? as usize, labels)), Tally::read(row, 5)?));
        Ok(())
    })?;
    Ok(stored)
}
