//! Reloading the policy: `prepare_reload` changes no live state, and `commit_reload` cannot fail.

use anyhow::ensure;
use tidegate::Policy;
use tracing::{error, info, warn};

use super::watch::Watch;
use super::{Node, ensure_servable, stranded, worker_count};
use crate::gateway::{PendingSnapshot, Snapshot};
use crate::{audit, service};

impl Node {
    pub(super) async fn reload(&mut self) {
        let Some(mut watch) = self.watch.take() else {
            return info!("there is no policy file to reload");
        };
        let running = self.gateway.snapshot();
        match self.prepare_reload(&mut watch, &running).await {
            Ok(pending) => {
                watch.follow(&[pending.snapshot.limiter.policy()]);
                self.commit_reload(pending, &running);
                info!("reloaded the policy");
            }
            Err(error) => {
                self.gateway.note_failed_reload();
                error!("kept the running policy, because the new one cannot be used: {error:#}");
            }
        }
        self.watch = Some(watch);
    }

    async fn prepare_reload(&self, watch: &mut Watch, running: &Snapshot) -> anyhow::Result<PendingSnapshot> {
        watch.mark_read();
        let policy = Policy::from_file(watch.policy_path()).inspect_err(|error| {
            // The invalid file may not be watched yet, and a change to it must trigger another attempt.
            error.file().into_iter().for_each(|path| watch.follow_also(path.to_owned()));
        })?;
        // If the new policy fails because a file is missing, the file's creation triggers another attempt.
        watch.follow(&[&policy, running.limiter.policy()]);
        audit::validate(&policy)?;
        ensure_servable(&policy)?;
        // The open port must not get the access rules of another address, which may be none.
        let service_address = policy.file().service.as_ref().map(|section| *service::address(section));
        ensure!(
            self.service.as_ref().is_none_or(|(open_address, _)| service_address == Some(*open_address)),
            "moving or removing `service` needs a restart"
        );
        PendingSnapshot::prepare(policy, self.workers.count(), Some(running), &running.access_log).await
    }

    fn commit_reload(&self, pending: PendingSnapshot, running: &Snapshot) {
        let snapshot = pending.commit();
        let policy = snapshot.limiter.policy();
        self.update_listeners(&snapshot);
        if worker_count(policy) != self.workers.count() {
            warn!("a change to `workers` needs a restart; {} are still running", self.workers.count());
        }
        if policy.file().store.max_counters != running.limiter.policy().file().store.max_counters {
            warn!("a change to `store.max_counters` needs a restart");
        }
        self.admin.note_reload(policy);
        self.advisor.review(&snapshot.limiter);
        stranded::look_for(&snapshot, Some(running));
        self.gateway.replace(snapshot);
    }
}
