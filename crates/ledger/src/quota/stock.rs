//! What one node knows of one account's quota, and the decisions that follow. No I/O and no clock.
//!
//! A call is admitted if it fits its terms after all that other nodes held when the database was last read,
//! and if this node's block covers it. The first makes any terms safe to use with a block; the second keeps
//! that reading true, because other nodes leave the block alone.

use std::sync::Arc;
use std::time::Duration;

use smallvec::SmallVec;
use tidegate_core::{MAX_UNITS, Micros, SECOND};

use super::recall::Recall;
use super::{Denied, Span, Standing, Terms};
use crate::books::{Limits, Tally, UNBOUNDED};
use crate::clock::has_passed;

/// How long a refusal or a look trusts a reading of a shared database.
pub(super) const TRUSTED_FOR: Micros = SECOND / 2;
/// A call that is admitted on a reading this old has the database read again.
const OUTDATED_AFTER: Micros = 60 * SECOND;
/// The wait to advise when other nodes could not give back what is left.
const BLOCKS_RETURN_IN: Micros = 2 * SECOND;
/// The same if a holder has been silent through a recall. By then a dead one's blocks are back.
const DEAD_BLOCKS_RETURN_IN: Micros = 4 * SECOND;

/// One period.
#[derive(Clone)]
pub(super) struct Cell {
    pub(super) span: Span,
    /// The terms of the latest call.
    pub(super) terms: Arc<Terms>,
    billing_day: u8,
    /// Whether the database has been read for it.
    pub(super) known: bool,
    /// The database's tally, and all that this node has committed since.
    pub(super) tally: Tally,
    /// Units in other nodes' blocks.
    pub(super) elsewhere: i64,
    /// Units reserved and not yet committed.
    pub(super) reserved: i64,
    /// All units that this node has committed.
    pub(super) committed: i64,
    pub(super) block: Block,
}

#[derive(Clone, Default)]
pub(super) struct Block {
    /// Units that may be reserved without asking. Debt makes it negative.
    pub(super) spare: i64,
    /// What the database has as granted, unless a sync that may have changed it has not ended well.
    pub(super) granted: Option<i64>,
    /// More is asked for when `spare` falls below this.
    pub(super) low: i64,
    /// The smallest allowance that other nodes know it to be spent under, which says when it reaches credits.
    pub(super) allowance: i64,
    /// The smallest allowance of any call.
    pub(super) least_allowance: i64,
    /// Units that calls are waiting for.
    pub(super) needed: i64,
    /// Units reserved since the last sync.
    pub(super) demand: i64,
    /// What the latest call cost.
    pub(super) cost: i64,
}

#[derive(Clone, Default)]
pub(super) struct Stock {
    pub(super) cells: SmallVec<Cell, 1>,
    pub(super) balance: i64,
    /// Credits that other nodes' blocks may take in periods that have no cell here.
    pub(super) promised: i64,
    /// Changes when the node finds that its blocks were taken away, which voids its reservations.
    pub(super) generation: u32,
    pub(super) synced_at: Micros,
    pub(super) asked_at: Micros,
    /// Nothing is decided until the database has been read again.
    pub(super) stale: bool,
    /// Some of what other nodes hold may be spent and not rolled up.
    pub(super) vague: bool,
    /// A call does not fit beside what other nodes hold, and waits for that to be counted and recalled.
    pub(super) wants_clarity: bool,
    pub(super) recall: Recall,
    /// Another node has recalled this one's blocks.
    pub(super) owed: bool,
    /// The line that it is in for a sync.
    pub(super) line: Option<Line>,
    pub(super) syncing: bool,
    /// The last batch with usage of its own.
    pub(super) last_batch: i64,
    /// The limits of the usage committed since it was last all rolled up.
    pub(super) recent: Recent,
}

/// How soon a sync is wanted.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Line {
    /// At the writer's next tick, in one transaction with all others that can wait so long.
    Slow,
    Fast,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Recent {
    #[default]
    Nothing,
    /// Plain charges in one period, so that their sum tells what they did.
    Uniform(Span, Limits),
    Mixed,
}

/// One call.
#[derive(Clone, Copy)]
pub(super) struct Ask<'a> {
    pub(super) terms: &'a Arc<Terms>,
    pub(super) billing_day: u8,
    pub(super) cost: u64,
    pub(super) now: Micros,
    /// Whether other nodes may use the database. If not, there is no need for blocks.
    pub(super) shared: bool,
    /// Whether the node knows that its blocks are still its own.
    pub(super) leased: bool,
}

pub(super) enum Answer {
    /// Perhaps with a sync that the call does not wait for.
    Admitted(Standing, Option<Line>),
    Refused(Denied),
    /// Ask again after a sync.
    Unknown(Line),
}

impl Stock {
    pub(super) fn decide(&mut self, ask: Ask) -> Answer {
        let Ask { now, shared, .. } = ask;
        let (at, limits) = (self.cell_for(ask), ask.terms.limits());
        let cost = if ask.cost > MAX_UNITS { i64::MAX } else { ask.cost as i64 };
        self.asked_at = now;
        if self.stale || !self.cells[at].known || !ask.leased {
            return self.wait(at, if cost == i64::MAX { 0 } else { cost }, ask);
        }
        let free = self.free(at, limits);
        if shared
            && (cost == 0 || cost > free)
            && let Some(line) = self.doubt(at, limits, cost, now)
        {
            return Answer::Unknown(line);
        }
        if cost > free {
            return Answer::Refused(self.refusal(at, limits, cost, now));
        }
        let block = &mut self.cells[at].block;
        if shared && cost > 0 {
            if cost > block.spare || limits.included < block.allowance {
                return self.wait(at, cost, ask);
            }
            (block.cost, block.demand) = (cost, block.demand.saturating_add(cost));
        }
        block.spare = block.spare.saturating_sub(cost);
        let remaining = if shared { self.within_reach(at, limits) } else { free } - cost;
        self.cells[at].reserved += cost;
        let renewal = if shared && cost > 0 { self.renewal(at, now) } else { None };
        Answer::Admitted(self.standing(at, limits, remaining), renewal)
    }

    /// The sync that a look, or a call that does not fit, must wait for before it is answered.
    fn doubt(&mut self, at: usize, limits: Limits, cost: i64, now: Micros) -> Option<Line> {
        let is_outdated = has_passed(TRUSTED_FOR, self.synced_at, now);
        if cost == 0 {
            return is_outdated.then_some(Line::Fast);
        }
        let would_fit = cost <= self.within_reach(at, limits);
        if would_fit && matches!(self.recall, Recall::Awaited { .. }) {
            return Some(Line::Slow);
        }
        let is_doubtful = self.vague || would_fit && !self.recall.has_just_ended(now);
        self.wants_clarity |= is_doubtful || is_outdated && self.promised + self.cells[at].elsewhere > 0;
        (is_doubtful || is_outdated).then_some(Line::Fast)
    }

    fn renewal(&self, at: usize, now: Micros) -> Option<Line> {
        let block = &self.cells[at].block;
        let is_due = block.spare < block.low || has_passed(OUTDATED_AFTER, self.synced_at, now);
        // A block that ran low within a second may not last until the next tick.
        let line = if has_passed(SECOND, self.synced_at, now) { Line::Slow } else { Line::Fast };
        (is_due && !self.syncing).then_some(line)
    }

    /// Returns false if it is in that line, or a faster one, already.
    pub(super) fn join(&mut self, line: Line) -> bool {
        let is_faster = Some(line) > self.line;
        if is_faster {
            self.line = Some(line);
        }
        is_faster
    }

    pub(super) fn awaits_sync(&self) -> bool {
        self.line.is_some() || self.syncing
    }

    fn wait(&mut self, at: usize, cost: i64, ask: Ask) -> Answer {
        let block = &mut self.cells[at].block;
        if cost > 0 {
            (block.cost, block.needed) = (cost, (block.needed + cost).min(UNBOUNDED));
            block.least_allowance = block.least_allowance.min(ask.terms.limits().included);
        }
        Answer::Unknown(Line::Fast)
    }

    fn cell_for(&mut self, Ask { terms, billing_day, now, shared, .. }: Ask) -> usize {
        let fits = |cell: &Cell| {
            cell.span.holds(now)
                && cell.billing_day == billing_day
                && (Arc::ptr_eq(&cell.terms, terms) || cell.terms.has_periods_of(terms))
        };
        let at = self.cells.iter().position(fits).unwrap_or_else(|| {
            let span = terms.span(now, billing_day);
            self.cells.iter().position(|cell| cell.span == span).unwrap_or_else(|| {
                self.cells.push(Cell::new(span, terms.clone(), billing_day));
                self.cells.len() - 1
            })
        });
        let cell = &mut self.cells[at];
        cell.billing_day = billing_day;
        if !Arc::ptr_eq(&cell.terms, terms) {
            // Other nodes may since have spent more than the new terms allow.
            let (old, new) = (cell.terms.limits(), terms.limits());
            let is_tighter = new.included < old.included || new.cap < old.cap;
            self.stale |= shared && is_tighter && has_passed(SECOND, self.synced_at, now);
            cell.terms = terms.clone();
        }
        at
    }

    pub(super) fn cell(&mut self, span: Span) -> Option<&mut Cell> {
        self.cells.iter_mut().find(|cell| cell.span == span)
    }

    /// The units that nobody has spent, reserved or taken into another node's block.
    pub(super) fn free(&self, at: usize, limits: Limits) -> i64 {
        self.left(at, limits, self.promised, |cell| cell.elsewhere + cell.reserved)
    }

    /// What would be free if other nodes gave back all that they hold.
    fn within_reach(&self, at: usize, limits: Limits) -> i64 {
        self.left(at, limits, 0, |cell| cell.reserved)
    }

    /// Whether other nodes hold more than is left, as after a real cost far above its estimate.
    pub(super) fn is_overpromised(&self) -> bool {
        let mut cells = self.cells.iter().enumerate();
        cells.any(|(at, cell)| cell.elsewhere > self.within_reach(at, cell.terms.limits()))
    }

    /// The room in one period, after what is `taken` from each and the credits that are `promised` besides.
    fn left(&self, at: usize, limits: Limits, promised: i64, taken: impl Fn(&Cell) -> i64) -> i64 {
        let others = self.cells.iter().enumerate().filter(|(other, _)| *other != at);
        let promised =
            others.fold(promised, |sum, (_, cell)| sum.saturating_add(cell.claim_on_credits(taken(cell))));
        let cell = &self.cells[at];
        (cell.tally.room(limits, (self.balance - promised).max(0)) - taken(cell)).max(0)
    }

    fn refusal(&self, at: usize, limits: Limits, cost: i64, now: Micros) -> Denied {
        let (cell, standing) = (&self.cells[at], self.standing(at, limits, self.free(at, limits)));
        if cost > Tally::default().room(limits, self.balance) {
            return Denied::NeverFits { standing };
        }
        let mut wait = cell.span.end - now;
        if cost <= cell.tally.room(limits, self.balance) - cell.reserved {
            let is_silent = matches!(self.recall, Recall::Ended { is_ignored: true, .. });
            wait = wait.min(if is_silent { DEAD_BLOCKS_RETURN_IN } else { BLOCKS_RETURN_IN });
        }
        Denied::UsedUp { standing, retry_after: Duration::from_micros(wait) }
    }

    fn standing(&self, at: usize, limits: Limits, free: i64) -> Standing {
        let cell = &self.cells[at];
        Standing {
            included: cell.terms.included,
            remaining: limits.are_bounded().then_some(free as u64),
            used: (cell.tally.total() + cell.reserved) as u64,
            credits: self.balance as u64,
            period_start: cell.span.start,
            period_end: cell.span.end,
        }
    }

    /// Gives reserved units back.
    pub(super) fn release(&mut self, span: Span, units: i64, generation: u32) {
        if self.generation == generation
            && let Some(cell) = self.cell(span)
        {
            cell.reserved -= units;
            cell.block.spare = cell.block.spare.saturating_add(units);
        }
    }

    /// Notes that a batch has usage of this stock. Returns true if all that came before is rolled up.
    pub(super) fn enter(&mut self, batch: i64, rolled: i64) -> bool {
        let is_first = std::mem::replace(&mut self.last_batch, batch) <= rolled;
        if is_first {
            self.recent = Recent::Nothing;
        }
        is_first
    }

    /// Counts units that are now in the journal. `reserved` is the generation of their reservation, if any.
    ///
    /// Returns true for an adjustment that no block stands for, which other nodes see only after a sync.
    pub(super) fn commit(&mut self, span: Span, limits: Limits, units: i64, reserved: Option<u32>) -> bool {
        let (reserved, uniform) = (reserved == Some(self.generation), Recent::Uniform(span, limits));
        let is_uniform = reserved && (self.recent == Recent::Nothing || self.recent == uniform);
        self.recent = if is_uniform { uniform } else { Recent::Mixed };
        let Some(cell) = self.cells.iter_mut().find(|cell| cell.span == span && cell.known) else {
            self.stale = true;
            return false;
        };
        cell.committed += cell.tally.charge(units, limits, &mut self.balance).total();
        match reserved {
            true => cell.reserved -= units,
            // A refund goes back to the account, not into the block.
            false => cell.block.spare = cell.block.spare.saturating_sub(units.max(0)),
        }
        !reserved && cell.block.spare <= 0
    }
}

impl Cell {
    fn new(span: Span, terms: Arc<Terms>, billing_day: u8) -> Self {
        let block =
            Block { granted: Some(0), allowance: UNBOUNDED, least_allowance: UNBOUNDED, ..Block::default() };
        let tally = Tally::default();
        Self { span, terms, billing_day, known: false, tally, elsewhere: 0, reserved: 0, committed: 0, block }
    }

    /// How many of `units` more in this period would come from credits.
    fn claim_on_credits(&self, units: i64) -> i64 {
        let allowance = self.block.least_allowance.min(self.terms.limits().included);
        (units - self.tally.included_left(allowance)).max(0)
    }
}
