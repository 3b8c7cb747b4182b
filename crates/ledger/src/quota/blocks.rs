//! How large a block is, and when it goes back.

use tidegate_core::{Micros, SECOND};

use super::Span;
use super::recall::Recall;
use super::stock::{Cell, Recent, Stock, TRUSTED_FOR};
use crate::books::{Tally, UNBOUNDED};
use crate::clock::has_passed;

/// A block that nobody recalls is returned once its account has been quiet for this long.
const KEPT_FOR: Micros = 300 * SECOND;
/// A block is meant to last this long at the recent rate.
const HORIZON: Micros = 20 * SECOND;
/// An account that nobody has asked about for this long leaves memory, unless it has a block.
const FORGET: Micros = 60 * SECOND;
/// Beyond what calls are waiting for, a block takes at most one part in this many of what is free.
const SHARE: i64 = 8;
/// However seldom calls come, a block is for this many of them, within [`QUIET_SHARE`].
const QUIET_CALLS: i64 = 64;
const QUIET_SHARE: i64 = 32;

/// A row of `tg_blocks`, with the included units that its period has used if it is another node's.
pub(super) struct Held {
    pub(super) span: Span,
    pub(super) is_own: bool,
    pub(super) granted: i64,
    pub(super) spent: i64,
    pub(super) allowance: i64,
    pub(super) included: i64,
    pub(super) is_recalled: bool,
}

/// A copy of a stock that a sync works on, while calls go on using the original.
pub(super) struct Draft {
    pub(super) stock: Stock,
    /// One for each cell.
    pub(super) grants: Vec<Grant>,
    pub(super) held: Vec<Held>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Grant {
    /// The spare units that demand calls for.
    wish: i64,
    /// The spare units that are worth a transaction.
    least: i64,
    /// The units added to the block.
    extra: i64,
    /// The block's row.
    pub(super) granted: i64,
    pub(super) spent: i64,
}

impl Cell {
    /// Whether the database holds back more than calls in flight have. A refund leaves it so, too.
    fn has_units_to_return(&self) -> bool {
        self.block.spare != 0 || self.block.granted != Some(self.committed + self.reserved)
    }

    /// Enough for the horizon at the recent rate, without trusting a short burst too far.
    fn wish(&self, elapsed: Micros) -> Grant {
        let block = &self.block;
        if block.needed == 0 && block.demand == 0 {
            return Grant::default();
        }
        let at_rate = i128::from(block.demand) * i128::from(HORIZON) / i128::from(elapsed.max(HORIZON / 16));
        let wish = (at_rate + i128::from(block.needed) * 8).min(UNBOUNDED.into()) as i64;
        Grant { wish, least: block.cost.saturating_mul(QUIET_CALLS), ..Grant::default() }
    }
}

impl Stock {
    /// Starts a sync. What the node is about to return, it stops using first.
    pub(super) fn draft(&mut self, now: Micros) -> Draft {
        let elapsed = now.abs_diff(self.synced_at);
        if self.cells.iter().any(|cell| cell.block.spare < 0) {
            self.recent = Recent::Mixed;
        }
        // With nobody looking, the holders may have answered long ago and taken new blocks.
        if elapsed >= TRUSTED_FOR && matches!(self.recall, Recall::Awaited { .. }) {
            self.recall = Recall::None;
        }
        let returns_all = self.owed || has_passed(KEPT_FOR, self.asked_at, now);
        let grants = self.cells.iter_mut().map(|cell| {
            (cell.block.granted, cell.block.low) = (None, 0);
            if returns_all || !cell.span.holds(now) {
                cell.block.spare = 0;
                return Grant { wish: cell.block.needed, ..Grant::default() };
            }
            cell.block.spare = cell.block.spare.max(0);
            cell.wish(elapsed)
        });
        let grants = grants.collect();
        let stock = self.clone();
        (self.line, self.syncing, self.wants_clarity, self.owed) = (None, true, false, false);
        self.cells.iter_mut().for_each(|cell| (cell.block.needed, cell.block.demand) = (0, 0));
        Draft { stock, grants, held: Vec::new() }
    }

    /// Ends a sync whose transaction has committed.
    pub(super) fn adopt(&mut self, draft: &Draft, generation: u32, now: Micros) {
        let read = &draft.stock;
        (self.balance, self.promised, self.vague, self.recent) =
            (read.balance, read.promised, read.vague, read.recent);
        (self.generation, self.synced_at, self.stale, self.syncing) = (generation, now, false, false);
        self.recall = read.recall;
        // Only the syncing thread removes cells, so they are still in the same places.
        for ((cell, read), grant) in self.cells.iter_mut().zip(&read.cells).zip(&draft.grants) {
            (cell.known, cell.tally, cell.elsewhere) = (true, read.tally, read.elsewhere);
            let block = &mut cell.block;
            block.allowance = read.block.least_allowance;
            block.least_allowance = block.least_allowance.min(read.block.least_allowance);
            block.granted = Some(grant.granted);
            block.spare += grant.extra;
            block.low = block.spare / 4;
        }
    }

    /// Whether a block should be returned.
    pub(super) fn is_due(&self, now: Micros) -> bool {
        let is_quiet = has_passed(KEPT_FOR, self.asked_at, now);
        self.cells.iter().any(|cell| cell.has_units_to_return() && (is_quiet || !cell.span.holds(now)))
    }

    /// Drops the periods that are over, and says whether all the rest can go too.
    pub(super) fn tidy(&mut self, rolled: i64, shared: bool, now: Micros) -> bool {
        if self.last_batch > rolled || self.line.is_some() {
            return false;
        }
        let is_settled = |cell: &Cell| cell.reserved == 0 && !(shared && cell.has_units_to_return());
        let (before, is_over) = (self.cells.len(), |cell: &Cell| !cell.span.holds(now) && is_settled(cell));
        self.cells.retain(|cell| !is_over(cell));
        // What other nodes held in those periods is no longer counted anywhere.
        self.stale |= shared && self.cells.len() < before;
        has_passed(FORGET, self.asked_at, now) && self.cells.iter().all(is_settled)
    }
}

impl Draft {
    /// Whether the database's totals are of no use until the journal is rolled up.
    pub(super) fn needs_roll_up(&self, rolled: i64, shared: bool) -> bool {
        let stock = &self.stock;
        stock.wants_clarity
            || stock.last_batch > rolled && !(shared && matches!(stock.recent, Recent::Uniform(..)))
    }

    /// With the database's numbers in place, adds this node's usage in the journal and others' blocks.
    pub(super) fn reconcile(&mut self, rolled: i64, just_rolled_up: bool) {
        let Self { stock, held, grants } = self;
        if stock.last_batch <= rolled {
            stock.recent = Recent::Nothing;
        }
        for (cell, grant) in stock.cells.iter_mut().zip(grants) {
            let own = held.iter().find(|held| held.is_own && held.span == cell.span);
            grant.spent = cell.committed;
            if let (Recent::Uniform(span, limits), Some(own)) = (stock.recent, own)
                && span == cell.span
            {
                grant.spent = own.spent;
                cell.tally.charge(cell.committed - own.spent, limits, &mut stock.balance);
            }
            cell.elsewhere = 0;
        }
        held.retain(|held| !held.is_own && held.granted > held.spent);
        held.sort_unstable_by_key(|held| (held.span.start, held.span.end));
        (stock.promised, stock.vague) = (0, !held.is_empty() && !just_rolled_up);
        for period in held.chunk_by(|a, b| a.span == b.span) {
            let units = period.iter().fold(0, |sum, held| (sum + held.granted - held.spent).min(UNBOUNDED));
            let allowance = period.iter().fold(UNBOUNDED, |least, held| least.min(held.allowance));
            if let Some(cell) = stock.cell(period[0].span) {
                cell.elsewhere = units;
                cell.block.least_allowance = cell.block.least_allowance.min(allowance);
            } else {
                let left =
                    Tally { included: period[0].included, ..Tally::default() }.included_left(allowance);
                stock.promised = (stock.promised + (units - left).max(0)).min(UNBOUNDED);
            }
        }
    }

    /// Sizes each block: what calls wait for if it is there, and a share of the rest.
    pub(super) fn grant(&mut self) {
        for (at, grant) in self.grants.iter_mut().enumerate() {
            let free = self.stock.free(at, self.stock.cells[at].terms.limits());
            let cell = &self.stock.cells[at];
            let needed = cell.block.needed.min(free);
            let within = |units: i64, share| units.min(needed + (free - needed) / share);
            let spare = within(grant.wish, SHARE).max(within(grant.least, QUIET_SHARE)).max(cell.block.spare);
            grant.extra = spare - cell.block.spare;
            grant.granted = cell.committed + cell.reserved + spare;
        }
    }
}
