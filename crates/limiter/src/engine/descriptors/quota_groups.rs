//! Descriptors with `quota_mode`. A group of them is over if any member is, and a call is rejected if every group is.

use std::cmp::Reverse;

use crate::engine::decision::Decision;
use crate::engine::met::Met;

/// Descriptors with equal keys are in one group.
#[derive(PartialEq, Eq)]
pub(super) enum GroupKey<'a> {
    /// The entries that Envoy AI Gateway routes by.
    Model {
        backend_name: &'a str,
        model_name_override: &'a str,
    },
    Entries(&'a [(&'a str, &'a str)]),
}

impl<'a> GroupKey<'a> {
    pub(super) fn from_entries(entries: &'a [(&'a str, &'a str)]) -> Self {
        let find_value = |name| entries.iter().rfind(|(key, _)| *key == name).map_or("", |(_, value)| *value);
        match (find_value("backend_name"), find_value("model_name_override")) {
            ("", "") => Self::Entries(entries),
            (backend_name, model_name_override) => Self::Model { backend_name, model_name_override },
        }
    }
}

impl Met {
    /// The groups that the counter belongs to, as a bit set.
    #[inline]
    pub(in crate::engine) fn quota_groups(&self) -> u64 {
        self.quota_groups
    }
}

impl Decision {
    /// The call's result is that of its best group, so the members of that group stop being shadows.
    pub(in crate::engine) fn choose_alternative(&mut self) {
        let all_groups = self.met.iter().fold(0, |groups, met| groups | met.quota_groups);
        if all_groups == 0 {
            return;
        }
        let find_worst_verdict = |group: &u64| {
            let members = self.met.iter().filter(|met| met.quota_groups & group != 0);
            members.map(|met| (met.verdict.admission, Reverse(met.verdict.remaining))).max()
        };
        let groups = (0..u64::BITS).map(|index| 1 << index).filter(|group| all_groups & group != 0);
        let best_group = groups.min_by_key(find_worst_verdict).unwrap_or_default();
        self.met
            .iter_mut()
            .filter(|met| met.quota_groups & best_group != 0)
            .for_each(|met| met.shadow = false);
    }
}
