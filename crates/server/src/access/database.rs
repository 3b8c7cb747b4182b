//! Which database a policy needs, if any, and opening it.

use std::path::Path;

use anyhow::{Context, ensure};
use tidegate::policy::file::{Place, PolicyFile};
use tidegate::{Policy, PolicyError};
use tidegate_ledger::{Database, Ledger, Options, Webhook};
use tracing::info;

use super::Access;
use super::billing_day::check_listed_accounts;

const DEFAULT_FILE: &str = "tidegate.db";

impl Access {
    /// The database that a node would open for `policy`.
    pub(crate) fn database_for(policy: &Policy) -> Result<Option<Database>, PolicyError> {
        wanted_by(policy)
    }

    /// For a webhook secret that is not in the form that Standard Webhooks libraries take, how to convert it.
    pub(crate) fn describe_webhook_secret(policy: &Policy) -> Option<&'static str> {
        let secret = policy.file().webhook.as_ref()?.secret.expose();
        (!secret.starts_with("whsec_")).then_some(
            "webhook: the secret has no `whsec_` prefix, so its bytes are the signing key\n  \
             a Standard Webhooks library needs `whsec_` followed by the secret in base64:\n  \
             echo \"whsec_$(printf %s \"$SECRET\" | base64 | tr -d '\\n')\"\n",
        )
    }
}

pub(super) fn wanted_by(policy: &Policy) -> Result<Option<Database>, PolicyError> {
    let file = policy.file();
    let Some(written) = &file.database else {
        let Some(place) = first_need(file) else { return Ok(None) };
        if file.stores.values().chain([&file.store]).any(|store| store.urls().next().is_some()) {
            let message = "nodes that share a `store` must not each keep accounts in a file of their own\n\
                set `database: postgres://...`, or `database: tidegate.db` if there is only one node";
            return Err(policy.error_at(place, message));
        }
        return Ok(Some(Database::Sqlite(policy.resolve(Path::new(DEFAULT_FILE)))));
    };
    let text = written.expose();
    let database = match text.split_once(':').map(|(scheme, rest)| (scheme.to_ascii_lowercase(), rest)) {
        Some((scheme, rest)) if matches!(&*scheme, "postgres" | "postgresql") => {
            Database::Postgres(format!("{scheme}:{rest}"))
        }
        Some((scheme, rest)) if scheme == "sqlite" && !rest.contains(":memory:") => {
            Database::Sqlite(policy.resolve(Path::new(rest.strip_prefix("//").unwrap_or(rest))))
        }
        None if !text.contains('=') => Database::Sqlite(policy.resolve(Path::new(text))),
        _ => {
            return Err(
                policy.error_at(written.place, "expected a `postgres://` URL or a SQLite file's path")
            );
        }
    };
    database.check().map_err(|error| policy.error_at(written.place, error))?;
    Ok(Some(database))
}

/// Where the policy first asks for something that only a database can keep.
fn first_need(file: &PolicyFile) -> Option<Place> {
    let keeps_keys = file.takes_keys() && file.accounts.values().all(|account| account.keys.is_empty());
    let plan = || file.plans.keys().next().map(|name| name.place).unwrap_or_default();
    file.quotas.keys().next().map(|name| name.place).or_else(|| keeps_keys.then(plan))
}

pub(super) fn webhook(policy: &Policy) -> Result<Option<Webhook>, PolicyError> {
    let Some(written) = &policy.file().webhook else { return Ok(None) };
    let mut thresholds = written.thresholds.iter().flat_map(|list| list.iter());
    if let Some(odd) = thresholds.find(|share| share.of(100) == 0 || share.of(1_000_000) % 10_000 != 0) {
        return Err(policy.error_at(odd.place, "a threshold is a whole percentage, from 1% to 100%"));
    }
    let webhook = Webhook::new(written.url.expose(), written.secret.expose());
    let webhook = webhook.map_err(|error| policy.error_at(written.url.place, error))?;
    if webhook.is_remote_http() && written.allow_http.is_none_or(|allowed| !allowed.value) {
        let message = "plain http sends account ids and usage unencrypted\n\
            use https, or set `webhook.allow_http: true` on a trusted network";
        return Err(policy.error_at(written.url.place, message));
    }
    Ok(Some(webhook))
}

pub(super) async fn open(
    policy: &Policy,
    open: Option<&(Database, Ledger)>,
) -> anyhow::Result<Option<(Database, Ledger)>> {
    let wanted = wanted_by(policy)?;
    if let Some(open) = open {
        ensure!(wanted.is_none_or(|wanted| wanted == open.0), "a change to `database` needs a restart");
        check_listed_accounts(policy, &open.1).await?;
        return Ok(Some(open.clone()));
    }
    let Some(database) = wanted else { return Ok(None) };
    let name = match &database {
        Database::Sqlite(path) => path.display().to_string(),
        Database::Postgres(_) => "PostgreSQL".to_owned(),
    };
    let region = policy.file().region.as_deref().cloned().unwrap_or_default();
    let ledger = Ledger::open(Options { region, ..Options::new(database.clone()) }).await;
    let ledger = ledger.context("cannot open the database")?;
    if let Err(error) = check_listed_accounts(policy, &ledger).await {
        // The policy's error is the one to report.
        let _ = ledger.close().await;
        return Err(error.into());
    }
    info!("accounts and usage are in {name}");
    Ok(Some((database, ledger)))
}
