//! Requests that are admitted above the limit while the upstream answers nothing.
//!
//! The upstream may be healthy, and all recent requests may be ones that always fail or time out. Those would then
//! hold the few remaining slots, and no healthy request could get the answer that restores the limit.

use std::collections::HashMap;

use crate::{Micros, SECOND};

const MAX_PER_CLIENT: u8 = 8;
const MAX_PER_SECOND: u32 = 64;
const MAX_CLIENTS: usize = 4096;

#[derive(Debug, Default)]
pub(super) struct Exemptions {
    counts_by_client: HashMap<u64, u8>,
    window_end: Micros,
    window_count: u32,
    next_queued_exemption: Micros,
}

impl Exemptions {
    /// Each client's first requests are exempt.
    pub(super) fn acquire_for_client(&mut self, now: Micros, client: u64) -> bool {
        if now >= self.window_end {
            (self.window_end, self.window_count) = (now + SECOND, 0);
        }
        if self.counts_by_client.len() >= MAX_CLIENTS {
            self.counts_by_client.clear();
        }
        let count = self.counts_by_client.entry(client).or_default();
        let is_exempt = *count < MAX_PER_CLIENT && self.window_count < MAX_PER_SECOND;
        *count += u8::from(is_exempt);
        self.window_count += u32::from(is_exempt);
        is_exempt
    }

    /// One queued request of any client is exempt each second.
    pub(super) fn acquire_for_queued(&mut self, now: Micros) -> bool {
        let is_exempt = now >= self.next_queued_exemption;
        if is_exempt {
            self.next_queued_exemption = now + SECOND;
        }
        is_exempt
    }
}
