//! The dashboard: its page, which is public and holds no data, and `/v1/live`, which feeds it.

mod assets;
mod history;
mod limits;
mod live;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::time::sleep;

pub(super) use self::assets::serve as asset;
use self::history::History;
pub(super) use self::live::show as live;
use crate::gateway::Gateway;

const SAMPLE_EVERY: Duration = Duration::from_secs(1);

/// What the admin thread remembers of the node.
#[derive(Debug)]
pub(super) struct Monitor {
    gateway: Arc<Gateway>,
    /// The machine's, where the system tells it.
    name: Option<String>,
    started: Instant,
    history: Mutex<History>,
}

impl Monitor {
    pub(super) fn new(gateway: &Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self {
            gateway: Arc::clone(gateway),
            name: sysinfo::System::host_name().ok(),
            started: Instant::now(),
            history: Mutex::default(),
        })
    }

    /// Runs whether or not anybody looks, so that a page opens on the last few minutes.
    pub(super) async fn sample_forever(self: Arc<Self>) {
        loop {
            sleep(SAMPLE_EVERY).await;
            let (stats, pools) = (self.gateway.snapshot().limiter.stats(), self.gateway.pool_views());
            let load = history::Load {
                in_flight: pools.iter().map(|pool| pool.in_flight).sum(),
                queued: pools.iter().map(|pool| pool.queued).sum(),
                held: stats.waiting,
            };
            let limits = stats.limits.iter().map(|limit| (limit.name.as_str(), limit.into()));
            self.history.lock().record(self.started.elapsed(), (&stats).into(), limits, load);
        }
    }
}
