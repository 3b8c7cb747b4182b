use tidegate::surge::Claimant;

use super::HolderState::{Active, ClientBound, Idle, LongLived, Paused, Shared, Stalled};
use super::*;
use crate::runtime::PoolId;

/// Client 0 is an unknown client.
fn get_address(client: u8) -> Option<IpAddr> {
    (client != 0).then(|| [192, 0, 2, client].into())
}

/// Each row is a client, a count of holdings, and each one's amount and state.
fn build_holdings(rows: &[(u8, usize, usize, HolderState)]) -> Vec<Holding> {
    let holdings =
        rows.iter().flat_map(|&(client, count, amount, state)| vec![(client, amount, state); count]);
    let to_holding = |(index, (client, amount, state))| Holding {
        id: HolderId { worker: 0, kind: HolderKind::Connection, index, serial: index as u64 },
        client: get_address(client).map(ClientKey::Address),
        address: get_address(client),
        amount,
        state,
    };
    holdings.enumerate().map(to_holding).collect()
}

fn describe_victim(victim: Victim) -> (u8, HolderState) {
    let client = (0..=u8::MAX).find(|client| get_address(*client) == victim.holding.address);
    (client.unwrap(), victim.holding.state)
}

fn select_connection(rows: &[(u8, usize, usize, HolderState)], requester: u8) -> Option<(u8, HolderState)> {
    ConnectionSelector::new(build_holdings(rows), 1).select_for(get_address(requester)).map(describe_victim)
}

/// Clients from 100 up have priority 1.
fn select_slots_for(
    rows: &[(u8, usize, usize, HolderState)],
    waiters: &[u8],
    is_urgent: bool,
) -> Vec<(u8, HolderState)> {
    let to_claim = |client: u8| SlotClaim {
        pool: PoolId(0),
        claimant: Claimant { client: client.into(), priority: u32::from(client >= 100) },
    };
    let to_slot = |holding| {
        let claim = to_claim(describe_victim(Victim { holding, client_total: 0 }).0);
        (Holding { client: Some(claim.get_key()), ..holding }, claim.claimant.priority)
    };
    let slots: Vec<_> = build_holdings(rows).into_iter().map(to_slot).collect();
    let to_waiter = |client: &u8| Waiter { claim: to_claim(*client), is_at_ceiling: true, is_urgent };
    select_slots(&slots, &Vec::from_iter(waiters.iter().map(to_waiter)))
        .into_iter()
        .map(describe_victim)
        .collect()
}

#[test]
fn buffers_are_reclaimed_from_the_largest_client_and_not_the_largest_request() {
    let holdings = build_holdings(&[(1, 1, 30, Active), (2, 100, 1, Active), (0, 50, 2, Active)]);
    let victims: Vec<_> = select_buffers(holdings.clone(), 190).into_iter().map(describe_victim).collect();
    assert_eq!(victims, [(2, Active); 40]);
    assert!(select_buffers(holdings, 230).is_empty());
}

#[test]
fn a_shared_connection_is_its_clients_last_buffer_to_be_evicted() {
    let victims = select_buffers(build_holdings(&[(1, 1, 50, Shared), (1, 2, 10, Active)]), 0);
    let states: Vec<_> = victims.iter().map(|victim| victim.holding.state).collect();
    assert_eq!(states, [Active, Active, Shared]);
}

#[test]
fn a_dominant_clients_active_connections_go_before_other_clients_idle_ones() {
    let rows = [(1, 90, 1, Active), (2, 5, 1, Idle(9_000)), (3, 5, 1, Active)];
    assert_eq!(select_connection(&rows, 4), Some((1, Active)));
    assert_eq!(select_connection(&rows, 0), Some((1, Active)));
    assert_eq!(select_connection(&rows, 1), None);
}

#[test]
fn many_idle_connections_go_before_a_few_active_ones_and_the_largest_clients_first() {
    let rows = [(1, 8, 1, Active), (0, 80, 1, Idle(9_000)), (2, 2, 1, Stalled(1)), (2, 1, 1, Idle(200))];
    assert_eq!(select_connection(&rows, 4), Some((2, Idle(200))));
    assert_eq!(select_connection(&rows, 1), Some((2, Idle(200))));
}

#[test]
fn a_client_replaces_its_own_idle_connection_but_never_an_active_one() {
    assert_eq!(select_connection(&[(1, 3, 1, Active), (1, 1, 1, Idle(200))], 1), Some((1, Idle(200))));
    assert_eq!(select_connection(&[(1, 4, 1, Active)], 1), None);
}

#[test]
fn a_clients_only_active_connection_is_never_evicted() {
    assert_eq!(select_connection(&[(1, 1, 1, Active), (2, 1, 1, Shared), (0, 9, 1, Active)], 3), None);
}

#[test]
fn repeated_selections_converge_to_equal_shares() {
    let mut selector = ConnectionSelector::new(build_holdings(&[(1, 60, 1, Active), (2, 30, 1, Active)]), 1);
    let victims: Vec<_> =
        std::iter::from_fn(|| selector.select_for(get_address(3))).map(describe_victim).collect();
    assert_eq!(victims, [(1, Active); 30]);
}

#[test]
fn a_stalled_request_yields_its_slot_to_any_waiter() {
    let rows = [(1, 1, 1, Stalled(0)), (100, 3, 1, Stalled(0)), (3, 16, 1, Active)];
    assert_eq!(select_slots_for(&rows, &[1], false), [(100, Stalled(0))]);
    assert_eq!(select_slots_for(&rows, &[4; 9], true).len(), 4);
    assert!(select_slots_for(&rows, &[], true).is_empty());
}

#[test]
fn a_dominant_clients_long_lived_requests_yield_to_urgent_waiters_of_smaller_clients() {
    let rows = [(1, 6, 1, LongLived), (2, 2, 1, Active)];
    assert_eq!(select_slots_for(&rows, &[1, 1, 3], true), [(1, LongLived)]);
    assert_eq!(select_slots_for(&rows, &[3; 9], true), [(1, LongLived); 3]);
    assert!(select_slots_for(&rows, &[3], false).is_empty());
}

#[test]
fn ordinary_overload_evicts_no_long_lived_request() {
    let evenly_shared: Vec<_> = (1..=10).map(|client| (client, 2, 1, LongLived)).collect();
    assert!(select_slots_for(&evenly_shared, &[20, 21, 22], true).is_empty());
    assert!(select_slots_for(&[(1, 8, 1, LongLived), (2, 12, 1, Active)], &[3], true).is_empty());
}

#[test]
fn a_long_lived_request_never_yields_to_a_lower_priority() {
    let rows = [(100, 20, 1, LongLived)];
    assert!(select_slots_for(&rows, &[3], true).is_empty());
    assert_eq!(select_slots_for(&rows, &[3, 101], true), [(100, LongLived)]);
}

#[test]
fn a_paused_transfer_yields_only_if_its_client_has_several_and_they_fill_the_pool() {
    assert_eq!(select_slots_for(&[(1, 20, 1, Paused)], &[1], false), [(1, Paused)]);
    assert!(select_slots_for(&[(1, 2, 1, Paused), (2, 4, 1, Active)], &[3], true).is_empty());
    assert!(select_slots_for(&[(1, 1, 1, Paused), (2, 1, 1, Paused)], &[3], true).is_empty());
}

#[test]
fn several_clients_cannot_fill_a_pool_with_slow_uploads() {
    let rows: Vec<_> = (1..=4).map(|client| (client, 5, 1, ClientBound)).collect();
    assert_eq!(select_slots_for(&rows, &[9], true).len(), 1);
}
