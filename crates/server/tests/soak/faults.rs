//! The store, the database and the API, and what is done to them and to the nodes.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use tidegate_testbed::{Port, Postgres, Redis};
use tokio::sync::watch;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::api::{self, Health};
use crate::call::{Call, Outcome};
use crate::fleet::{Fleet, NODES, STEADY, address};
use crate::now;
use crate::support::Upstream;

/// No fault starts this near the end, so that the run ends in health.
const LAST_CALM: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    RollingRestart,
    RollingKill,
    StoreCrashes,
    StoreHangs,
    DatabaseStops,
    DatabaseCrashes,
    DatabaseHangs,
    UpstreamStops,
    UpstreamHangs,
    UpstreamFails,
    EverythingHangs,
}

const FAULTS: [Fault; 11] = [
    Fault::RollingRestart,
    Fault::RollingKill,
    Fault::StoreCrashes,
    Fault::StoreHangs,
    Fault::DatabaseStops,
    Fault::DatabaseCrashes,
    Fault::DatabaseHangs,
    Fault::UpstreamStops,
    Fault::UpstreamHangs,
    Fault::UpstreamFails,
    Fault::EverythingHangs,
];

/// A fault, from its start until every node was well again.
#[derive(Debug)]
pub(crate) struct Disturbance {
    fault: Fault,
    pub(crate) time: Range<Duration>,
}

impl Disturbance {
    pub(crate) fn touches(&self, time: &Range<Duration>) -> bool {
        self.time.start <= time.end && time.start <= self.time.end
    }

    pub(crate) fn is_store_outage(&self) -> bool {
        matches!(self.fault, Fault::StoreCrashes | Fault::StoreHangs | Fault::EverythingHangs)
    }

    /// Whether this is an excuse for a call's failure.
    pub(crate) fn explains(&self, call: &Call) -> bool {
        self.touches(&call.time)
            && match self.fault {
                Fault::RollingRestart | Fault::RollingKill => call.node != STEADY,
                _ => call.outcome != Outcome::Unreached,
            }
    }
}

pub(crate) struct Surroundings {
    store: Redis,
    database: Postgres,
    api: Option<Upstream>,
    api_port: Port,
    api_health: watch::Sender<Health>,
}

impl Surroundings {
    pub(crate) async fn start() -> Self {
        let (store, database) = block_in_place(|| (Redis::valkey(), Postgres::start()));
        let (api_port, api_health) = (Port::reserve(), watch::Sender::new(Health::Well));
        let api = Some(api::start(address(&api_port), &api_health).await);
        Self { store, database, api, api_port, api_health }
    }

    pub(crate) fn fill_in(&self, policy: &str) -> String {
        let policy = policy.replace("STORE", &self.store.url()).replace("DATABASE", &self.database.url());
        policy.replace("UPSTREAM", &format!("http://{}", address(&self.api_port)))
    }

    /// Goes through all the faults again and again, each time in another order.
    pub(crate) async fn disturb(&mut self, fleet: &Fleet, mut rng: Rng, end: Duration) -> Vec<Disturbance> {
        let (mut disturbances, mut to_come) = (Vec::new(), Vec::new());
        loop {
            sleep(Duration::from_millis(rng.u64(6000..12_000))).await;
            if now() + LAST_CALM > end {
                return disturbances;
            }
            if to_come.is_empty() {
                to_come = FAULTS.to_vec();
                rng.shuffle(&mut to_come);
            }
            let (fault, start) = (to_come.pop().unwrap(), now());
            eprintln!("== {start:.1?}: {fault:?}");
            self.cause(fault, fleet).await;
            // From shorter than any timeout to longer than a node's heartbeat lasts.
            sleep(Duration::from_millis(rng.u64(500..8000))).await;
            self.mend(fault).await;
            fleet.until_well().await;
            // What a node has yet to notice, such as a dead connection or a timeout that is running.
            sleep(Duration::from_secs(1)).await;
            fleet.until_well().await;
            eprintln!("== {:.1?}: all is well", now());
            disturbances.push(Disturbance { fault, time: start..now() });
        }
    }

    async fn cause(&mut self, fault: Fault, fleet: &Fleet) {
        match fault {
            Fault::RollingRestart | Fault::RollingKill => {
                for index in (0..NODES).filter(|&index| index != STEADY) {
                    fleet.restart(index, if fault == Fault::RollingKill { "KILL" } else { "TERM" }).await;
                }
            }
            Fault::StoreCrashes => self.store.kill(),
            Fault::StoreHangs => self.store.freeze(),
            Fault::DatabaseStops => block_in_place(|| self.database.stop()),
            Fault::DatabaseCrashes => block_in_place(|| self.database.kill()),
            Fault::DatabaseHangs => block_in_place(|| self.database.freeze()),
            Fault::UpstreamStops => self.api = None,
            Fault::UpstreamHangs => _ = self.api_health.send_replace(Health::Hanging),
            Fault::UpstreamFails => _ = self.api_health.send_replace(Health::Failing),
            Fault::EverythingHangs => {
                block_in_place(|| self.database.freeze());
                self.store.freeze();
                self.api_health.send_replace(Health::Hanging);
            }
        }
    }

    async fn mend(&mut self, fault: Fault) {
        match fault {
            Fault::StoreCrashes => block_in_place(|| self.store.restart()),
            Fault::DatabaseStops | Fault::DatabaseCrashes => block_in_place(|| self.database.restart()),
            Fault::UpstreamStops => {
                self.api = Some(api::start(address(&self.api_port), &self.api_health).await)
            }
            _ => {
                self.store.thaw();
                self.database.thaw();
                self.api_health.send_replace(Health::Well);
            }
        }
    }
}
