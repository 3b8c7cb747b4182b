//! Distinguishes a single server from a proxy that routes each script by its first key.

use std::hash::{BuildHasher, RandomState};

use futures_util::future::try_join_all;
use redis::Value;

use super::{Failure, Link};
use crate::shared::name::{Names, TAGS};

/// Two equal shards pass for one server with a probability of 2^-24.
const PROBE_COUNT: u64 = 24;

const WRITE_MARKER: &str = "return redis.call('SET', KEYS[2], '', 'PX', 10000) and 1";
const READ_MARKER: &str = "return redis.call('MGET', KEYS[2])[1] and 1 or 0";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topology {
    /// One call may have keys of any tags.
    Single,
    /// One call has keys of one tag.
    Cluster,
    /// As on a Cluster, and the first key is the tag's routing key, since the proxy may hash whole keys.
    Proxy,
}

impl Link {
    /// For a store that has accepted a script with keys of two tags, and so is no Cluster. To take a single
    /// server for a proxy costs only batching.
    pub(crate) async fn detect_proxy(&self, names: &Names) -> Result<Topology, Failure> {
        // Envoy and twemproxy reject a script with no key, even while they have only one shard.
        let run_keyless = || self.call(0, |_| redis::cmd("EVAL").arg("return 1").arg(0).clone());
        if run_keyless().await.is_err() && run_keyless().await.is_err() {
            return Ok(Topology::Proxy);
        }
        let mut marker = String::new();
        names.spell(&names.name(0, &RandomState::new().hash_one(0).to_le_bytes()), &mut marker);
        let run_routed = |script: &'static str, tag: u64| {
            let mut command = redis::cmd("EVAL");
            command.arg(script).arg(2).arg(names.format_routing_key(tag as u16)).arg(&marker);
            self.call(0, move |_| command.clone())
        };
        run_routed(WRITE_MARKER, 0).await?;
        let probes = (1..=PROBE_COUNT).map(|index| run_routed(READ_MARKER, index * (TAGS - 1) / PROBE_COUNT));
        let is_marker_everywhere =
            try_join_all(probes).await?.iter().all(|(_, reply)| *reply == Value::Int(1));
        Ok(if is_marker_everywhere { Topology::Single } else { Topology::Proxy })
    }
}
