//! How many nodes share a store, and whether they agree on its `secret`.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use tidegate_core::{Gauge, Hold, MAX_UNITS, Operation, SECOND};

use super::name::{Name, Names};
use super::{Job, Mode, Step};
use crate::store::{Charge, Key};

/// Each node holds one unit of a counter and renews it, so the level is the number of live nodes.
const PRESENCE: Operation =
    Operation { gauge: Gauge::Hold(Hold { lifetime: 3 * SECOND, grain: 0 }), capacity: MAX_UNITS, cost: 1 };

/// Enough for a presence to expire.
const HEARTBEATS_OF_DOUBT: u8 = 8;

pub(super) struct Membership {
    /// The count of all nodes. No `secret` keys its name, so nodes that disagree on that still meet.
    all: Step,
    /// The count of those with this node's secret.
    alike: Step,
    nodes: AtomicU64,
    agrees: AtomicBool,
    state: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    /// The refunds that end this node's presence.
    receipts: Vec<Job>,
    /// The latest counts. The highest stands, since a restarted store has not yet heard from everyone.
    recent: [u64; 4],
    /// A renewal that goes unanswered leaves a presence that cannot be ended, and in an outage every node's
    /// does. For this many more heartbeats, each node may be counted twice.
    doubt: u8,
    /// After an outage the other nodes may not have renewed yet. For this many more heartbeats, the count stays.
    heartbeats_at_old_count: u8,
    is_renewing: bool,
    has_agreed: bool,
    has_left: bool,
}

impl Membership {
    pub(super) fn new(prefix: &str, names: &Names, nodes: u64) -> Self {
        Self {
            all: presence(Names::new(prefix, "").name(0, b"nodes")),
            alike: presence(names.name(0, b"nodes with this secret")),
            nodes: nodes.into(),
            agrees: true.into(),
            state: Mutex::new(Roll { recent: [nodes; 4], ..Roll::default() }),
        }
    }

    #[inline]
    pub(super) fn nodes(&self) -> u64 {
        self.nodes.load(Relaxed)
    }

    pub(super) fn agrees(&self) -> bool {
        self.agrees.load(Relaxed)
    }

    pub(super) fn has_left(&self) -> bool {
        self.state.lock().has_left
    }

    pub(super) fn record_outage(&self) {
        self.state.lock().heartbeats_at_old_count = HEARTBEATS_OF_DOUBT;
    }

    pub(super) fn leave(&self) -> Vec<Job> {
        let mut roll = self.state.lock();
        roll.has_left = true;
        std::mem::take(&mut roll.receipts)
    }

    /// The jobs that renew this node's presence. Once they are answered, give them to [`renewed`](Self::renewed).
    pub(super) fn renewal(&self) -> Vec<Job> {
        let mut roll = self.state.lock();
        if std::mem::replace(&mut roll.is_renewing, true) {
            roll.doubt = HEARTBEATS_OF_DOUBT;
        }
        // Taken, since a refund whose answer is lost must not be sent again.
        let mut jobs = std::mem::take(&mut roll.receipts);
        jobs.push(Job { mode: Mode::Charge, steps: vec![self.all, self.alike] });
        jobs
    }

    pub(super) fn renewed(&self, store: &str, renewal: &[Job]) {
        let Some(present) = renewal.last() else { return };
        let [all, alike] = [0, 1].map(|index| present.steps[index].charge.reading.level + 1);
        let mut roll = self.state.lock();
        let refund = |step: &Step| Job {
            mode: Mode::Refund(PRESENCE.receipt(&step.charge.reading)),
            steps: vec![*step],
        };
        roll.receipts = present.steps.iter().map(refund).collect();
        roll.recent.rotate_right(1);
        roll.recent[0] = if roll.heartbeats_at_old_count > 0 { self.nodes() } else { 1 };
        roll.heartbeats_at_old_count = roll.heartbeats_at_old_count.saturating_sub(1);
        self.count(&mut roll, all);
        (roll.is_renewing, roll.doubt) = (false, roll.doubt.saturating_sub(1));

        // Only a newcomer is held back: otherwise one node with a wrong secret would take the fleet out of service.
        roll.has_agreed |= alike >= all;
        let agrees = roll.has_agreed || 2 * alike > all;
        if self.agrees.swap(agrees, Relaxed) && !agrees {
            tracing::error!(
                "other nodes of the store `{store}` have a different `secret`, so they share no counter with this one"
            );
        }
    }

    /// A look at the count between renewals. Once it is answered, give it to [`counted`](Self::counted).
    pub(super) fn census(&self) -> Job {
        Job { mode: Mode::Look, steps: vec![self.all] }
    }

    pub(super) fn counted(&self, census: &Job) {
        self.count(&mut self.state.lock(), census.steps[0].charge.reading.level);
    }

    fn count(&self, roll: &mut Roll, level: u64) {
        let nodes = if roll.doubt > 0 { self.nodes().clamp(level.div_ceil(2), level) } else { level };
        roll.recent[0] = roll.recent[0].max(nodes);
        self.nodes.store(roll.recent.into_iter().fold(1, u64::max), Relaxed);
    }
}

pub(super) fn presence(name: Name) -> Step {
    Step { name, charge: Charge::new(Key(0), PRESENCE, false) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn membership(nodes: u64) -> Membership {
        Membership::new("test", &Names::new("test", ""), nodes)
    }

    /// The node's count once a renewal finds this many presences, its own among them.
    fn beat(membership: &Membership, presences: u64) -> u64 {
        let mut jobs = membership.renewal();
        jobs.iter_mut()
            .flat_map(|job| &mut job.steps)
            .for_each(|step| step.charge.reading.level = presences - 1);
        membership.renewed("test", &jobs);
        membership.nodes()
    }

    #[test]
    fn the_highest_of_the_last_four_counts_stands() {
        let node = membership(5);
        assert_eq!([2, 3, 2, 2, 2, 2].map(|presences| beat(&node, presences)), [5, 5, 5, 3, 3, 2]);
    }

    #[test]
    fn a_store_that_keeps_failing_does_not_lower_the_node_count() {
        let node = membership(3);
        for _ in 0..20 {
            node.record_outage();
            assert_eq!([beat(&node, 1), beat(&node, 1)], [3, 3]);
        }
        assert_eq!((0..12).map(|_| beat(&node, 2)).min(), Some(2));
    }

    #[test]
    fn a_census_finds_newcomers_between_renewals() {
        let node = membership(1);
        beat(&node, 1);
        let mut census = node.census();
        census.steps[0].charge.reading.level = 3;
        node.counted(&census);
        assert_eq!((node.nodes(), beat(&node, 2)), (3, 3));
    }

    #[test]
    fn presences_that_an_outage_left_behind_are_not_taken_for_nodes() {
        let node = membership(1);
        beat(&node, 3);
        drop(node.renewal());
        assert_eq!(
            [4, 6, 6, 6, 6, 6, 3, 3, 4].map(|presences| beat(&node, presences)),
            [3, 3, 3, 3, 3, 3, 3, 3, 4]
        );
    }
}
