//! The files in `deploy`, run as nearly as they can be with no service manager, container engine or cluster.

mod completions;
mod image;
mod kubernetes;
mod systemd;

use std::fs;

use crate::documents::in_repository;

/// What a node may need after its drain, to close its store, database and access log.
const CLOSING_SECONDS: u64 = 10;

fn deployed(name: &str) -> String {
    fs::read_to_string(in_repository("deploy").join(name)).unwrap()
}

/// Points a file at the test's own ports and folders. All that is to be replaced must be there.
fn replaced(text: &str, changes: &[(&str, &str)]) -> String {
    changes.iter().fold(text.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "no `{old}` in {text}");
        text.replace(old, new)
    })
}

/// `deploy/policy.yaml`, on free ports of loopback.
fn single_node_policy(upstream: &str) -> String {
    let free = "127.0.0.1:0";
    let changes = [("0.0.0.0:8080", free), ("127.0.0.1:9090", free), ("http://127.0.0.1:3000", upstream)];
    replaced(&deployed("policy.yaml"), &changes)
}

fn seconds_to_stop(policy: &str) -> u64 {
    let drain = policy.lines().find_map(|line| line.trim().strip_prefix("drain_timeout: ")).unwrap();
    drain.strip_suffix('s').unwrap().parse::<u64>().unwrap() + CLOSING_SECONDS
}
