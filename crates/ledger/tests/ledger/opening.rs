//! Connecting, migrating, and reading what earlier versions wrote.

use std::path::{Path, PathBuf};

use tidegate_ledger::{AccountChange, Database, Error, Labels, Ledger, Options};
use tidegate_testbed::{Port, Postgres};

use crate::directory::{imported, on_plan};
use crate::site::*;

on_both!(a_newer_database_is_refused, format_1_is_read, format_2_is_read, what_is_written_now_is_read);

async fn a_newer_database_is_refused(site: Site) {
    let ledger = site.open().await;
    ledger.run_sql("INSERT INTO tg_migrations (version) VALUES (99)".into()).await.unwrap();
    ledger.close().await.unwrap();
    assert!(matches!(Ledger::open(site.options()).await, Err(Error::TooNew { found: 99, .. })));
}

const CURRENT_FORMAT: u32 = 2;

fn get_fixture_path(site: &Site, directory: &Path, format: u32) -> PathBuf {
    directory.join(format!("format-{format}.{}", if site.server.is_some() { "sql" } else { "db" }))
}

/// Leaves something of every kind, with usage still in the journal and a block still held.
async fn write_sample(site: &Site) {
    let ledger = site.open().await;
    let account = AccountChange { name: Some("Acme".into()), billing_day: Some(31), ..on_plan("pro") };
    let keys = vec![imported("acme", "live"), imported("acme", "revoked")];
    let ids = ledger.import(vec![("acme".into(), account)], keys).await.unwrap();
    ledger.revoke_key(&ids[1]).await.unwrap();
    ledger.add_credits("acme", "calls", 5, "order-1").await.unwrap();
    let mut terms = billing("10/month", "0.002", Some(100));
    std::sync::Arc::make_mut(&mut terms).thresholds = vec![100, 200];
    let labels = Labels { key: &ids[0], route: "search" };
    spend_as(&ledger, "acme", labels, &terms, 17).await.unwrap();
    assert_eq!(totals(&ledger).await, ["10+5+2=0.004"]);
    ledger.adjust(&spend_as(&ledger, "acme", labels, &terms, 9).await.unwrap(), |_| Some(6)).await.unwrap();
    ledger.crash().await;
}

async fn check_sample(site: &Site) {
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_journal"), 2);
    let ledger = site.open().await;
    let key = ledger.find_key(b"live").unwrap();
    assert_eq!((key.payer().account, key.plan(), key.payer().billing_day), ("acme", Some("pro"), 31));
    assert!(ledger.find_key(b"revoked").is_none());
    assert!(matches!(
        ledger.import(Vec::new(), vec![imported("acme", "revoked")]).await,
        Err(Error::Conflict(_))
    ));
    assert!(ledger.add_credits("acme", "calls", 5, "order-1").await.unwrap().repeated);
    assert_eq!(totals(&ledger).await, ["10+5+8=0.016"]);
    assert_eq!(site.number("SELECT COUNT(due) FROM tg_events"), 2);
    site.pass(6, &[&ledger]).await;
    assert_eq!(drain(&ledger, &billing("10/month", "0.002", Some(100))).await, 92);
}

async fn format_1_is_read(site: Site) {
    check_fixture(site, 1).await;
}

async fn format_2_is_read(site: Site) {
    check_fixture(site, 2).await;
}

async fn check_fixture(site: Site, format: u32) {
    let fixture =
        get_fixture_path(&site, &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures"), format);
    match &site.server {
        Some(server) => drop(server.query(&std::fs::read_to_string(fixture).unwrap())),
        None => drop(std::fs::copy(fixture, site.file()).unwrap()),
    }
    check_sample(&site).await;
}

/// With `LEDGER_FIXTURES` set to a folder, this also writes the fixtures for a new format there.
async fn what_is_written_now_is_read(site: Site) {
    write_sample(&site).await;
    if let Some(folder) = std::env::var_os("LEDGER_FIXTURES") {
        let fixture = get_fixture_path(&site, Path::new(&folder), CURRENT_FORMAT);
        match &site.server {
            Some(server) => std::fs::write(fixture, server.dump()).unwrap(),
            None => drop(std::fs::copy(site.file(), fixture).unwrap()),
        }
    }
    check_sample(&site).await;
}

#[tokio::test]
async fn a_file_that_is_in_use_or_is_no_database_is_refused() {
    let site = Site::sqlite();
    let first = site.open().await;
    assert!(
        Ledger::open(site.options()).await.unwrap_err().to_string().contains("another Tidegate is using it")
    );
    first.close().await.unwrap();

    let text = "notes that somebody wants to keep\n".repeat(100);
    std::fs::write(site.file(), &text).unwrap();
    assert!(Ledger::open(site.options()).await.unwrap_err().to_string().contains("not a database"));
    assert_eq!(std::fs::read_to_string(site.file()).unwrap(), text);
}

async fn connect(url: String) -> Result<(), String> {
    let options = Options::new(Database::Postgres(url));
    assert!(!format!("{options:?}").contains("postgres://"));
    Ledger::open(options).await.map(drop).map_err(|error| error.to_string())
}

#[tokio::test]
async fn errors_show_no_password() {
    let port = Port::reserve();
    let address = format!("127.0.0.1:{}", port.number());
    let error = connect(format!("postgres://u:hunter2@{address}/db")).await.unwrap_err();
    assert!(error.contains(&address) && !error.contains("hunter2"), "{error}");
    for password in ["a@hunter2", "a/hunter2", "a?hunter2=1"] {
        let error = Database::Postgres(format!("postgres://u:{password}@{address}/db")).check().unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn a_standby_is_passed_over_and_commits_wait_for_the_disk() {
    let (standby, primary) = (Postgres::start(), Postgres::start());
    standby.query("ALTER ROLE tidegate SET default_transaction_read_only = on");
    primary.query("ALTER ROLE tidegate SET synchronous_commit = off");
    let url = primary.url().replace('@', &format!("@127.0.0.1:{},", standby.port()));
    let ledger = Ledger::open(Options::new(Database::Postgres(url))).await.unwrap();
    primary.query(
        "CREATE TABLE seen (setting TEXT);
        CREATE RULE note AS ON INSERT TO tg_journal DO ALSO INSERT INTO seen VALUES (current_setting('synchronous_commit'))",
    );
    spend(&ledger, &denying("5/day"), 1).await.unwrap();
    assert_eq!(primary.query("SELECT DISTINCT setting FROM seen"), "on");
}

#[tokio::test]
async fn a_host_that_accepts_and_says_nothing_does_not_hide_the_next() {
    let (silent, primary) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Postgres::start());
    let url = primary.url().replace('@', &format!("@{},", silent.local_addr().unwrap()));
    Ledger::open(Options::new(Database::Postgres(url))).await.unwrap();
    assert_eq!(primary.query("SELECT COUNT(*) FROM tg_directory"), "1");
}

#[tokio::test]
async fn sslmode_is_obeyed() {
    let (secured, plain) = (Postgres::secured(), Postgres::start());
    let (ca, other_ca) = (secured.ca().display().to_string(), plain.ca().display().to_string());
    let (url, port) = (secured.url(), secured.port());
    let misnamed =
        url.replace(&format!("127.0.0.1:{port}"), &format!("other.invalid:{port}")) + "?hostaddr=127.0.0.1";
    for (url, failure) in [
        (url.clone(), None),
        (format!("{url}?sslmode=require"), None),
        (format!("{url}?sslmode=verify-full&sslrootcert={ca}"), None),
        (format!("{misnamed}&sslmode=verify-ca&sslrootcert={ca}"), None),
        (format!("{misnamed}&sslmode=verify-full&sslrootcert={ca}"), Some("not valid for name")),
        (format!("{url}?sslmode=require&sslrootcert={other_ca}"), Some("invalid peer certificate")),
        (format!("{url}?sslmode=disable"), Some("no encryption")),
        (format!("{url}?sslmode=always"), Some("sslmode must be")),
        (url.replace(Postgres::PASSWORD, "wrong"), Some("password authentication failed")),
        (format!("{}?sslmode=require", plain.url()), Some("does not support TLS")),
    ] {
        match (connect(url.clone()).await, failure) {
            (Ok(()), None) => {}
            (Err(error), Some(words)) if error.contains(words) => {}
            (result, _) => panic!("{url}: {result:?}"),
        }
    }
}

#[tokio::test]
async fn the_ledger_can_be_used_from_a_spawned_task() {
    let site = Site::sqlite();
    let task = tokio::spawn(async move {
        write_sample(&site).await;
        let ledger = site.open().await;
        let issued = ledger.create_key("acme", Default::default()).await.unwrap();
        let key = ledger.find_key(issued.secret.as_bytes()).unwrap();
        let standing = ledger.look(key.payer(), &denying("30/month")).await.unwrap();
        assert_eq!((standing.remaining, ledger.balances("acme").await.unwrap()[0].balance), (Some(20), 0));
        ledger.close().await
    });
    task.await.unwrap().unwrap();
}
