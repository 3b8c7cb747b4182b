//! What a contender does on top of its three limits, and the proof that it does.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::client::{Client, Connection};
use crate::contender::Contender;
use crate::crowd::Crowd;
use crate::machine::Cores;
use crate::scenario::Setup;
use crate::stage::Stage;
use crate::{tokens, verify};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Feature {
    None,
    /// API keys and a quota.
    Sqlite,
    /// The same on PostgreSQL.
    Postgres,
    /// JWTs and a quota, on SQLite.
    Jwt,
    Cache,
    FixedPool,
    AdaptivePool,
    Concurrent,
    Settled,
    /// An admin listener, which switches on the sketch of clients and the dashboard's counters.
    Sketch,
    AccessLog,
}

impl Feature {
    pub(crate) fn is_metered(self) -> bool {
        matches!(self, Self::Sqlite | Self::Postgres | Self::Jwt)
    }
}

/// A feature that never gets in the way would otherwise look the same as one that is not there.
pub(crate) fn prove(setup: &Setup, contender: &'static Contender, cores: Cores) -> Result<()> {
    let start = || Stage::start(&Setup { tight_feature: true, tight: None, ..*setup }, contender, cores);
    let first = Client::default();
    match contender.feature {
        Feature::Sqlite | Feature::Postgres | Feature::Jwt => {
            let stage = start()?;
            let request = contender.api.request(&[first], &stage.setup);
            let (_, genuine) = first.credential(&stage.setup);
            let forged = request.replace(&genuine, &tokens::altered(&genuine));
            let (status, _) = Connection::open(stage.address)?.exchange(forged.as_bytes())?;
            ensure!(status == 401, "a wrong credential got {status}");
        }
        Feature::FixedPool | Feature::AdaptivePool | Feature::Concurrent => {
            let tally = Crowd::of(&start()?)?.run(Duration::from_millis(100), 1_000)?;
            ensure!(tally.refused > 0, "no request was refused for want of a slot");
        }
        Feature::Settled => {
            let stage = start()?;
            verify::answer(&stage, first, true)?;
            verify::answer(&stage, first, false).context("the real cost was not charged")?;
        }
        // These are checked with their measurements.
        Feature::None | Feature::Cache | Feature::Sketch | Feature::AccessLog => {}
    }
    Ok(())
}
