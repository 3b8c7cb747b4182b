//! Groups of alternative counters. A request needs room in every counter of at least one group.

/// Each item is a counter's groups, as a bit set, and whether the counter has room. Returns true if there are no groups.
#[inline]
pub(crate) fn has_available_group(counters: impl Iterator<Item = (u64, bool)>) -> bool {
    let (all_groups, exhausted_groups) = counters.fold((0, 0), |(all, exhausted), (groups, has_room)| {
        (all | groups, if has_room { exhausted } else { exhausted | groups })
    });
    all_groups == 0 || all_groups != exhausted_groups
}
