//! The logs' way out of the process. The library makes the access log's lines.

mod body;
mod diagnostics;
mod output;
mod queue;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Context;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use tidegate::{Limiter, Policy};
use tracing::warn;

pub(crate) use self::body::Logged;
pub(crate) use self::diagnostics::Diagnostics;
pub(crate) use self::output::CreatedFile;
use self::output::Destination;
use self::queue::{Counts, Queue};
use crate::metrics::family;

/// The log of one version of the policy, which may be off.
#[derive(Debug, Default)]
pub(crate) struct AccessLog {
    /// From `serve --access-log`, which overrules the policy.
    forced: Option<PathBuf>,
    open: Option<(Destination, Arc<Queue>)>,
    counts: Arc<Counts>,
}

impl AccessLog {
    /// What comes before a node's first.
    pub(crate) fn forced_to(path: Option<&Path>) -> Self {
        Self { forced: path.map(Path::to_owned), ..Self::default() }
    }

    /// Opens the log of `policy`. A destination that has not changed keeps its queue.
    pub(crate) fn open_next(&self, policy: &Policy) -> anyhow::Result<(Self, CreatedFile)> {
        let mut created_file = CreatedFile::default();
        let written = policy.file().access_log.as_ref().map(|log| log.path.as_path());
        let wanted = match &self.forced {
            Some(path) => Destination::named(path, Path::to_owned),
            None => written.and_then(|path| Destination::named(path, |path| policy.resolve(path))),
        };
        let open = match (wanted, &self.open) {
            (None, _) => None,
            (Some(wanted), Some((open, _))) if wanted == *open => self.open.clone(),
            (Some(wanted), _) => {
                created_file = CreatedFile::if_missing(&wanted);
                let queue = Queue::start("access log", &wanted, &self.counts);
                let queue = queue.with_context(|| format!("cannot open the access log {wanted}"))?;
                Some((wanted, Arc::new(queue)))
            }
        };
        Ok((Self { forced: self.forced.clone(), open, counts: Arc::clone(&self.counts) }, created_file))
    }

    /// Sends the lines of `limiter` to this log.
    pub(crate) fn attach_to(&self, limiter: &Limiter) {
        self.open.iter().for_each(|(_, queue)| limiter.log_to(queue.clone()));
    }

    /// Closes a file that has been rotated and opens its path again, without waiting for the next line.
    pub(crate) fn reopen(&self) {
        self.open.iter().for_each(|(_, queue)| queue.request_reopen());
    }

    /// Waits for the lines so far, those for an earlier destination too.
    pub(crate) async fn flush(&self) {
        let counts = Arc::clone(&self.counts);
        if let Ok(left @ 1..) = tokio::task::spawn_blocking(move || counts.flush()).await {
            warn!("the access log is not being read, so its last {left} lines are lost");
        }
    }

    pub(crate) fn encode(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let outcomes = [("written", &self.counts.written), ("dropped", &self.counts.dropped)];
        let lines =
            outcomes.map(|(outcome, count)| ([("outcome", outcome)], ConstCounter::new(count.load(Relaxed))));
        family(out, "tidegate_access_log_lines", "Lines of the access log.", lines)
    }
}
