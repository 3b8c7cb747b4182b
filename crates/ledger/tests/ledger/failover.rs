//! A database that loses committed changes: a failover to a replica that lags, or a restore.

use std::sync::Arc;

use tidegate_core::SECOND;
use tidegate_ledger::{Database, Ledger, Options, Terms};
use tidegate_testbed::Postgres;

use crate::directory::{imported, on_plan};
use crate::site::*;

struct Replicated {
    site: Site,
    replica: Postgres,
}

impl Replicated {
    fn start() -> Self {
        let mut site = Site::postgres();
        Self { replica: site.server().start_replica(), site }
    }

    /// Opens a node whose URL lists both servers.
    async fn open_node(&mut self) -> Ledger {
        let url = self.replica.url().replace('@', &format!("@127.0.0.1:{},", self.site.server().port()));
        Ledger::open(Options { database: Database::Postgres(url), ..self.site.options() }).await.unwrap()
    }

    fn start_lag(&mut self) {
        self.replica.suspend_replication(self.site.server());
    }

    fn fail_over(&mut self) {
        self.site.server().kill();
        self.replica.promote();
    }
}

/// Waits for a refresh of the directory that started after this call, and for the node to record usage again.
async fn wait_until_reconnected(site: &Site, node: &Ledger) {
    site.set(site.now() + SECOND / 2);
    until("the directory is refreshed", async || node.health().directory_age.is_zero()).await;
    until("usage is recorded again", async || node.maintain().await.is_ok()).await;
}

#[tokio::test]
async fn accounts_and_keys_that_the_replica_never_had_are_removed() {
    let mut cluster = Replicated::start();
    let node = cluster.open_node().await;
    let accounts = vec![("acme".into(), on_plan("free")), ("restored".into(), on_plan("free"))];
    node.import(accounts, vec![imported("acme", "kept")]).await.unwrap();
    cluster.start_lag();
    node.import(vec![("lost".into(), on_plan("pro"))], vec![imported("acme", "lost")]).await.unwrap();
    node.put_account("acme", on_plan("pro")).await.unwrap();
    node.delete_account("restored").await.unwrap();

    cluster.fail_over();
    wait_until_reconnected(&cluster.site, &node).await;
    assert!(node.find_key(b"lost").is_none() && node.account("lost").is_none());
    assert_eq!(node.find_key(b"kept").unwrap().plan(), Some("free"));
    assert!(node.account("restored").is_some() && !node.is_deleted("restored"));
}

#[tokio::test]
async fn a_node_that_reconnects_late_sees_changes_under_reused_versions() {
    // The new primary's version is then equal to the last that the node saw, and above it.
    for later_change_count in [0, 2] {
        let mut cluster = Replicated::start();
        let early = cluster.open_node().await;
        cluster.site.server().query("CREATE ROLE late SUPERUSER LOGIN PASSWORD 'late' ");
        let hosts =
            format!("127.0.0.1:{},127.0.0.1:{}", cluster.site.server().port(), cluster.replica.port());
        let database = Database::Postgres(format!("postgres://late:late@{hosts}/postgres"));
        let late = Ledger::open(Options { database, ..cluster.site.options() }).await.unwrap();
        let accounts = vec![("acme".into(), on_plan("free"))];
        let ids = early.import(accounts, vec![imported("acme", "revoked")]).await.unwrap();
        // Its open connections to the old primary are not affected.
        until("the reader is connected", async || late.get_account("acme").await.is_ok()).await;
        cluster.site.server().query("ALTER ROLE late NOLOGIN");
        cluster.start_lag();
        late.import(Vec::new(), vec![imported("acme", "lost")]).await.unwrap();

        cluster.fail_over();
        early.revoke_key(&ids[0]).await.unwrap();
        for _ in 0..later_change_count {
            early.put_account("other", on_plan("free")).await.unwrap();
        }
        cluster.replica.query("ALTER ROLE late LOGIN");
        wait_until_reconnected(&cluster.site, &late).await;
        assert!(late.find_key(b"revoked").is_none() && late.find_key(b"lost").is_none());
    }
}

#[tokio::test]
async fn a_lease_whose_return_was_lost_does_not_strand_its_units() {
    let (mut cluster, terms) = (Replicated::start(), denying("1000/day"));
    let (first, second) = (cluster.open_node().await, cluster.open_node().await);
    spend(&first, &terms, 10).await.unwrap();
    assert_eq!(totals(&first).await, ["10+0+0=0"]);
    cluster.start_lag();
    // The idle lease is returned, and the node drops the account from memory.
    for _ in 0..3 {
        cluster.site.set(cluster.site.now() + 301 * SECOND);
        cluster.site.pass(1, &[&first, &second]).await;
    }
    assert_eq!(first.figures().meters, 0);

    cluster.fail_over();
    for node in [&first, &second] {
        wait_until_reconnected(&cluster.site, node).await;
    }
    spend(&second, &terms, 990).await.unwrap();
    assert_eq!(drain(&first, &terms).await, 0);
    assert_eq!(totals(&first).await, ["1000+0+0=0"]);
}

#[tokio::test]
async fn settling_a_lost_estimate_charges_the_actual_cost() {
    let (mut cluster, terms) = (Replicated::start(), denying("10000/day"));
    let node = cluster.open_node().await;
    let replicated = spend(&node, &terms, 2000).await.unwrap();
    cluster.start_lag();
    let lost = spend(&node, &terms, 2000).await.unwrap();

    cluster.fail_over();
    wait_until_reconnected(&cluster.site, &node).await;
    node.adjust(&replicated, |_| Some(1500)).await.unwrap();
    node.adjust(&lost, |_| Some(300)).await.unwrap();
    assert_eq!(totals(&node).await, ["1800+0+0=0"]);
    assert_eq!(remaining(&node, &terms).await, 8200);
}

#[tokio::test]
async fn a_restore_under_a_running_node_replaces_its_keys_and_usage_and_keeps_event_ids() {
    let mut site = Site::postgres();
    let (node, terms) = (site.open().await, Arc::new(Terms { thresholds: vec![100], ..terms("100/day") }));
    node.import(vec![("acme".into(), on_plan("free"))], vec![imported("acme", "kept")]).await.unwrap();
    spend(&node, &terms, 40).await.unwrap();
    let backup = site.server().dump();
    node.import(Vec::new(), vec![imported("acme", "lost")]).await.unwrap();
    spend(&node, &terms, 60).await.unwrap();
    site.pass(2, &[&node]).await;
    let event_id = site.server().query("SELECT id FROM tg_events");
    assert!(event_id.starts_with("msg_"));

    // The old tables are moved aside first, so that the restore waits for no lock of the node's.
    site.server().query(&format!("ALTER SCHEMA public RENAME TO old; CREATE SCHEMA public; {backup}"));
    wait_until_reconnected(&site, &node).await;
    assert!(node.find_key(b"kept").is_some() && node.find_key(b"lost").is_none());
    assert_eq!(drain(&node, &terms).await, 60);
    assert_eq!(totals(&node).await, ["100+0+0=0"]);
    assert_eq!(site.server().query("SELECT id FROM tg_events"), event_id);
}
