//! Rendezvous hashing: each client ranks the addresses in an order of its own, and uses the first that is up.
//!
//! No rank depends on which other addresses exist, so losing one moves only its own clients, and they return
//! with it. Routers of different releases must agree, so the hash and its input never change.

use std::iter::successors;
use std::net::{IpAddr, SocketAddr};

use siphasher::sip::SipHasher13;

/// The positions of `endpoints`, each a server's origin and one of its addresses, with the client's first
/// choice first. The origin counts before the address, so that a name keeps its clients when it moves.
pub(super) fn ranking<'a>(
    client: u64,
    endpoints: impl Iterator<Item = (&'a str, SocketAddr)> + Clone,
) -> impl Iterator<Item = usize> + Clone {
    let weights = endpoints.enumerate().map(move |(index, (origin, address))| {
        let ip = match address.ip() {
            IpAddr::V4(v4) => v4.to_ipv6_mapped(),
            IpAddr::V6(v6) => v6,
        };
        let hasher = SipHasher13::new_with_keys(client, 0);
        (hasher.hash(origin.as_bytes()), hasher.hash(&ip.octets()), index)
    });
    // Nearly every request takes its first choice, so nothing is sorted.
    let first = weights.clone().max();
    successors(first, move |last| weights.clone().filter(|weight| weight < last).max())
        .map(|(.., index)| index)
}

#[cfg(test)]
mod tests {
    use http::HeaderMap;
    use tidegate::{Attribute, Policy, Request};

    use super::*;

    const NODES: [(&str, u8); 4] = [("http://a", 1), ("http://b", 2), ("http://c", 3), ("http://d", 4)];

    fn order(client: u64, nodes: &[(&'static str, u8)]) -> Vec<u8> {
        let endpoints =
            nodes.iter().map(|(origin, host)| (*origin, SocketAddr::from(([10, 0, 0, *host], 80))));
        ranking(client, endpoints).map(|index| nodes[index].1).collect()
    }

    #[test]
    fn clients_spread_evenly_over_names_and_over_a_names_addresses() {
        for nodes in [NODES, NODES.map(|(_, host)| ("http://all", host))] {
            for host in 1..=4 {
                let share = (0..4000).filter(|client| order(*client, &nodes)[0] == host).count();
                assert!((900..1100).contains(&share), "{share}");
            }
        }
    }

    #[test]
    fn a_ranking_depends_on_neither_the_other_servers_nor_a_names_one_address() {
        for client in 0..1000 {
            let mut before = order(client, &NODES);
            assert_eq!(order(client, &NODES.map(|(origin, host)| (origin, host + 10)))[0], before[0] + 10);
            before.retain(|host| *host != 2);
            assert_eq!(order(client, &[NODES[3], NODES[0], NODES[2]]), before);
        }
    }

    /// If this fails, a rolling upgrade would send one client to two nodes.
    #[test]
    fn the_choice_is_the_same_in_every_release() {
        let (policy, headers) = (Policy::from_yaml("limits: {}").unwrap(), HeaderMap::new());
        let choices = |target, peer: &str| {
            let request = Request::of("GET", target, &headers).peer(peer.parse::<IpAddr>().unwrap());
            let client = policy.client_hash(&[Attribute::Query("key".into()).into()], &request).unwrap();
            [order(client, &NODES), order(client, &NODES.map(|(_, host)| ("http://all", host)))].concat()
        };
        let got =
            [choices("/?key=acme", "192.0.2.1"), choices("/", "192.0.2.1"), choices("/", "2001:db8::1")];
        assert_eq!(got, [[1, 2, 4, 3, 1, 2, 4, 3], [4, 1, 2, 3, 2, 4, 3, 1], [4, 1, 3, 2, 3, 1, 2, 4]]);
    }
}
