//! Noticing that the policy, or a file that it names, has changed and is complete.
//!
//! Polling by path sees every way of replacing a file alike: a write in place, a rename, a swapped symlink, and
//! all of them on a network mount.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tidegate::Policy;
use tokio::time::{Instant, sleep};
use tracing::warn;

use super::writers::Writers;
use crate::gateway;

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// How long files must stay as they are before they are read.
const SETTLE_TIME: Duration = Duration::from_millis(250);
/// After how long the log says that a writer is holding up a reload.
const WARN_AFTER: Duration = Duration::from_secs(2);

/// Differs if the file does. `None` is a missing file.
type Stamp = Option<(u64, u64, u64, [i64; 4])>;

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some((
        file.dev(),
        file.ino(),
        file.len(),
        [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()],
    ))
}

/// A change that comes while the node is out of descriptors waits for some, since reading it would fail.
fn can_open_files() -> bool {
    std::io::pipe().is_ok()
}

#[derive(Debug)]
pub(super) struct Watch {
    policy_path: PathBuf,
    /// Each file as it was just before it was last read.
    read: BTreeMap<PathBuf, Stamp>,
    writers: Writers,
}

impl Watch {
    /// Make this before reading the policy, so that no change can fall between the two.
    pub(super) fn new(policy_path: &Path) -> Self {
        let read = BTreeMap::from([(policy_path.to_owned(), stamp(policy_path))]);
        Self { policy_path: policy_path.to_owned(), read, writers: Writers::default() }
    }

    pub(super) fn policy_path(&self) -> &Path {
        &self.policy_path
    }

    /// Watches the files that `policies` name, and no others but the policy itself.
    pub(super) fn follow(&mut self, policies: &[&Policy]) {
        let mut paths = vec![self.policy_path.clone()];
        for policy in policies {
            paths.extend(policy.files().into_iter().chain(gateway::files(policy)));
        }
        self.read.retain(|path, _| paths.contains(path));
        paths.into_iter().for_each(|path| self.follow_also(path));
    }

    pub(super) fn follow_also(&mut self, path: PathBuf) {
        self.writers.follow(&path);
        self.read.entry(path).or_insert_with_key(|path| stamp(path));
    }

    pub(super) fn mark_read(&mut self) {
        if can_open_files() {
            self.read = self.stamps();
        }
    }

    fn stamps(&self) -> BTreeMap<PathBuf, Stamp> {
        self.read.keys().map(|path| (path.clone(), stamp(path))).collect()
    }

    /// Half a policy can be a valid one with no permissions, so a file that is still being written is not read.
    pub(super) async fn changed(&mut self) {
        let (mut seen, mut seen_since, mut has_warned) = (self.read.clone(), Instant::now(), false);
        loop {
            sleep(POLL_PERIOD).await;
            let stamps = self.stamps();
            if stamps != seen {
                stamps.keys().for_each(|path| self.writers.follow(path));
                (seen, seen_since) = (stamps, Instant::now());
            }
            self.writers.read_events();
            let mut changed = seen.iter().filter(|(path, stamp)| self.read.get(*path) != Some(stamp));
            match changed.find(|(path, _)| self.writers.have_open(path)) {
                Some((path, _)) if !has_warned && seen_since.elapsed() >= WARN_AFTER => {
                    warn!("{} is still open for writing; close it, or send SIGHUP to reload", path.display());
                    has_warned = true;
                }
                None if seen != self.read && seen_since.elapsed() >= SETTLE_TIME && can_open_files() => {
                    return;
                }
                _ => {}
            }
        }
    }
}
