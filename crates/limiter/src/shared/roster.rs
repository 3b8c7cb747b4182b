//! This node's rank among the nodes of a store. In an outage, the lowest ranks get a limit too small to divide.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::SharedStore;
use super::redis::{Failure, Link};

const SCRIPT: &str = include_str!("redis/roster.lua");
const NO_RANK: u64 = u64::MAX;

pub(super) struct Roster {
    node_id: u64,
    rank: AtomicU64,
}

impl Default for Roster {
    fn default() -> Self {
        Self { node_id: RandomState::new().hash_one(0), rank: NO_RANK.into() }
    }
}

impl Roster {
    /// From 0, in the order of joining. `None` if the store has never answered.
    pub(super) fn rank(&self) -> Option<u64> {
        Some(self.rank.load(Relaxed)).filter(|rank| *rank != NO_RANK)
    }
}

impl SharedStore {
    /// Renews this node's entry in the roster, or removes it unless `is_member`.
    pub(super) async fn update_roster(&self, link: &Link, is_member: bool) -> Result<(), Failure> {
        let mut key = String::new();
        self.names.spell(&self.names.name(0, b"roster"), &mut key);
        let mut command = ::redis::cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(key).arg(&self.roster.node_id.to_le_bytes()[..]).arg(is_member);
        let (_, reply) = link.call(0, |_| command.clone()).await?;
        self.roster.rank.store(::redis::from_redis_value(reply).unwrap_or(NO_RANK), Relaxed);
        Ok(())
    }
}
