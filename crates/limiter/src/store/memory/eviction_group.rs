//! Attributes each counter to the network that created it, so that a flood evicts its own counters.

use std::net::IpAddr;

/// A slot has 7 bits for its group.
const GROUP_COUNT: usize = 128;

/// A group is evicted first once it holds this many counters, and one in this many of its shard.
const DOMINANCE_THRESHOLD: usize = 16;

/// A keyed hash of the client's IPv4 /24 or IPv6 /32, from 1 to 127. 0 is for a client with no address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EvictionGroup(pub(super) u8);

impl EvictionGroup {
    #[inline]
    pub(super) fn new(address: IpAddr, seed: u64) -> Self {
        const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
        let network = match address.to_canonical() {
            IpAddr::V4(address) => u64::from(address.to_bits() >> 8),
            IpAddr::V6(address) => (address.to_bits() >> 96) as u64 | 1 << 32,
        };
        let product = (network ^ seed).wrapping_mul(MULTIPLIER);
        let hash = (product ^ product >> 32).wrapping_mul(MULTIPLIER) >> 32;
        Self(1 + ((hash * (GROUP_COUNT as u64 - 1)) >> 32) as u8)
    }
}

/// The number of counters of each group in one shard.
#[derive(Debug)]
pub(super) struct GroupSizes([u32; GROUP_COUNT]);

impl Default for GroupSizes {
    fn default() -> Self {
        Self([0; GROUP_COUNT])
    }
}

impl GroupSizes {
    pub(super) fn increment(&mut self, group: EvictionGroup) {
        self.0[usize::from(group.0)] += 1;
    }

    pub(super) fn decrement(&mut self, group: EvictionGroup) {
        self.0[usize::from(group.0)] -= 1;
    }

    /// The largest group, if it is large enough among `counter_count` counters to be evicted first.
    pub(super) fn find_dominant(&self, counter_count: usize) -> Option<EvictionGroup> {
        let (size, group) = self.0.iter().zip(0..).skip(1).max()?;
        (*size as usize >= DOMINANCE_THRESHOLD.max(counter_count / DOMINANCE_THRESHOLD))
            .then_some(EvictionGroup(group))
    }
}
