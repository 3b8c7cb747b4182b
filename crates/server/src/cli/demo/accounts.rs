//! The demo's customers, put into its database before the gateway opens it.

use std::path::Path;

use tidegate_ledger::{AccountChange, Database, Error, KeyOptions, Ledger, Options};

/// Each customer's API key.
pub(super) struct Keys {
    /// Pays for what it uses.
    pub(super) acme: String,
    /// Is on the free plan, and has bought credits.
    pub(super) globex: String,
    /// Is on the free plan, and soon has nothing left.
    pub(super) initech: String,
}

pub(super) async fn create(database: &Path) -> Result<Keys, Error> {
    let ledger = Ledger::open(Options::new(Database::Sqlite(database.to_owned()))).await?;
    let sign_up = async |id: &str, name: &str, plan: &str| {
        let (name, plan) = (Some(name.to_owned()), Some(plan.to_owned()));
        ledger.put_account(id, AccountChange { name, plan, ..AccountChange::default() }).await?;
        let options = KeyOptions { name: Some("production".to_owned()), ..KeyOptions::default() };
        ledger.create_key(id, options).await.map(|issued| issued.secret)
    };
    let keys = Keys {
        acme: sign_up("acme", "Acme Rockets", "pro").await?,
        globex: sign_up("globex", "Globex Research", "free").await?,
        initech: sign_up("initech", "Initech Printers", "free").await?,
    };
    ledger.add_credits("globex", "calls", 100_000, "order-1").await?;
    ledger.close().await?;
    Ok(keys)
}
