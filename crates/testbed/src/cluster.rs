//! A Redis Cluster.

use std::collections::BTreeSet;
use std::fs;

use tempfile::TempDir;

use crate::secured::write_certificates_for;
use crate::{Port, Redis, wait_until};

const SLOTS: usize = 16_384;
const PRIMARIES: usize = 3;

/// Three primaries with a third of the slots each.
#[derive(Debug)]
pub struct Cluster {
    /// The primaries.
    pub nodes: [Redis; PRIMARIES],
    _buses: [Port; PRIMARIES],
}

impl Cluster {
    /// Starts the servers and waits until each can serve.
    pub fn start() -> Self {
        Self::start_with(|_, _| String::new())
    }

    /// A Cluster that accepts only TLS and redirects to 127.0.0.1. Each node's certificate is valid for its
    /// entry of `host_names`. Also returns the authorities' certificates, as PEM.
    pub fn start_with_tls(host_names: [&str; PRIMARIES]) -> (Self, String) {
        let directories = host_names.map(|host_name| {
            let directory = TempDir::new().expect("a temporary directory");
            write_certificates_for(&directory, &[host_name]).expect("certificates can be made");
            directory
        });
        let read_authority = |directory: &TempDir| fs::read_to_string(directory.path().join("ca.pem"));
        let authorities = directories.iter().map(read_authority).collect::<Result<String, _>>();
        let authorities = authorities.expect("readable certificates");
        let cluster = Self::start_with(|index, port| {
            let path = directories[index].path().display();
            fs::write(format!("{path}/all.pem"), &authorities).expect("a writable directory");
            format!(
                "port 0\ntls-port {port}\ntls-cluster yes\ntls-auth-clients no\n\
                 tls-ca-cert-file \"{path}/all.pem\"\ntls-cert-file \"{path}/server.pem\"\n\
                 tls-key-file \"{path}/server.key\""
            )
        });
        (cluster, authorities)
    }

    /// `get_config` returns more lines of `redis.conf` for a node's index and port.
    fn start_with(get_config: impl Fn(usize, u16) -> String) -> Self {
        let buses: [Port; PRIMARIES] = std::array::from_fn(|_| Port::reserve());
        let nodes: [Redis; PRIMARIES] = std::array::from_fn(|index| {
            let (port, bus_port) = (Port::reserve(), buses[index].number());
            let config = get_config(index, port.number());
            Redis::launch(
                "redis-server",
                port,
                &format!("cluster-enabled yes\ncluster-port {bus_port}\n{config}"),
            )
        });
        for (index, node) in nodes.iter().enumerate() {
            let (first, next) = (SLOTS * index / PRIMARIES, SLOTS * (index + 1) / PRIMARIES);
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
            node.run(&format!("CLUSTER ADDSLOTSRANGE {first} {}", next - 1));
            for (other, bus) in nodes.iter().zip(&buses).take(index) {
                node.run(&format!("CLUSTER MEET 127.0.0.1 {} {}", other.port(), bus.number()));
            }
        }
        let cluster = Self { nodes, _buses: buses };
        cluster.wait_until_formed();
        cluster
    }

    /// Waits until every primary can serve.
    pub fn wait_until_formed(&self) {
        wait_until("the cluster has formed", || {
            self.nodes
                .iter()
                .all(|node| node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok"))
        });
    }

    /// The first node's URL.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(Redis::url).collect()
    }

    /// Moves every slot that holds a key to the next primary, as `redis-cli --cluster reshard` does, and
    /// returns how many moved.
    pub fn reshard(&self) -> usize {
        let moves = self.moves();
        for one in &moves {
            one.begin();
            one.carry_keys();
            one.finish();
        }
        moves.len()
    }

    /// The moves that [`reshard`](Self::reshard) would make, for a test to make step by step.
    pub fn moves(&self) -> Vec<Move<'_>> {
        let moves_from = |from: usize| {
            let nodes = [0, 1, 2].map(|step| &self.nodes[(from + step) % PRIMARIES]);
            used_slots(nodes[0]).into_iter().map(move |slot| Move { slot, nodes })
        };
        (0..PRIMARIES).flat_map(moves_from).collect()
    }
}

/// One slot on its way to the next primary.
#[derive(Debug)]
pub struct Move<'a> {
    slot: u16,
    /// The source, the target and the bystander.
    nodes: [&'a Redis; PRIMARIES],
}

impl Move<'_> {
    /// From here on, the source serves only keys that it has.
    pub fn begin(&self) {
        let [source, target, _] = self.nodes;
        self.set(target, "IMPORTING", source);
        self.set(source, "MIGRATING", target);
    }

    /// Takes all the slot's keys to the target.
    pub fn carry_keys(&self) {
        let [source, target, _] = self.nodes;
        let (slot, port) = (self.slot.to_string(), target.port().to_string());
        loop {
            let keys: Vec<Vec<u8>> = source.query(&["CLUSTER", "GETKEYSINSLOT", &slot, "100"]);
            if keys.is_empty() {
                break;
            }
            let migrate = ["MIGRATE", "127.0.0.1", &port, "", "0", "30000", "KEYS"].map(Vec::from);
            source.query::<()>(&[&migrate[..], &keys].concat());
        }
    }

    /// Makes the target the slot's owner.
    pub fn finish(&self) {
        let [source, target, bystander] = self.nodes;
        for node in [target, source, bystander] {
            self.set(node, "NODE", target);
        }
    }

    fn set(&self, node: &Redis, state: &str, other: &Redis) {
        let id: String = other.query(&["CLUSTER", "MYID"]);
        node.run(&format!("CLUSTER SETSLOT {} {state} {id}", self.slot));
    }
}

fn used_slots(node: &Redis) -> BTreeSet<u16> {
    node.keys().iter().map(|key| node.query(&[&b"CLUSTER"[..], b"KEYSLOT", key])).collect()
}
