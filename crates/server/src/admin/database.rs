//! `/v1/database`: what tells one node's database from another's.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::call::Call;
use super::listing::{Reply, reply};

static NODE: LazyLock<String> = LazyLock::new(|| format!("{:032x}", fastrand::u128(..)));

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Marks {
    /// Of this process.
    pub(crate) node: String,
    /// Of the database, and of every copy of it.
    pub(crate) database: String,
    /// Whether other processes can have it open too.
    pub(crate) shared: bool,
}

pub(super) async fn marks(call: Call) -> Reply {
    let ledger = call.ledger()?;
    reply(Marks { node: NODE.clone(), database: ledger.database_id(), shared: ledger.is_shared() })
}
