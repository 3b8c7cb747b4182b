//! Crashes, outages and a full disk.

use tidegate_core::SECOND;
use tidegate_ledger::{Denied, Labels, Ledger};
use tidegate_testbed::Postgres;

use crate::site::*;

on_both!(a_restarted_node_spends_to_the_last_unit);

async fn recovered(ledger: &Ledger) {
    until("usage is recorded again", async || ledger.maintain().await.is_ok()).await;
}

async fn a_restarted_node_spends_to_the_last_unit(site: Site) {
    let (ledger, terms) = (site.open().await, denying("100/day"));
    spend(&ledger, &terms, 30).await.unwrap();
    let in_flight = ledger.reserve("acme".into(), &terms, 50).await.unwrap();
    ledger.crash().await;
    assert!(ledger.record([in_flight], Labels::default()).await.is_err());
    let ledger = site.open().await;
    if site.server.is_some() {
        // The dead node cannot answer a recall.
        let Err(Denied::UsedUp { retry_after, .. }) = spend(&ledger, &terms, 21).await else { panic!() };
        assert_eq!(retry_after.as_secs(), 4);
        site.pass(6, &[&ledger]).await;
    }
    assert_eq!(drain(&ledger, &terms).await, 70);
    assert_eq!(totals(&ledger).await, ["100+0+0=0"]);
}

#[tokio::test]
async fn an_outage_fails_those_who_wait_and_keeps_the_rest() {
    let (mut site, terms) = (Site::postgres(), denying("1000/day"));
    let ledger = site.open().await;
    let mut spent = 0;
    for begin in [Postgres::stop, Postgres::kill, Postgres::freeze] {
        let reserve = async |cost| [ledger.reserve("acme".into(), &terms, cost).await.unwrap()];
        let (told, left, left_late, slow) =
            (reserve(1).await, reserve(2).await, reserve(4).await, reserve(8).await);
        begin(site.server());
        drop(ledger.record(left, Labels::default()));
        let unread = ledger.record(left_late, Labels::default());
        assert!(ledger.record(told, Labels::default()).await.is_err());
        drop(unread);
        assert_eq!(spend(&ledger, &terms, 1).await.unwrap_err(), Denied::Unavailable);
        let problem = ledger.health().problem().unwrap();
        assert!(problem.contains("127.0.0.1") && !problem.contains(Postgres::PASSWORD), "{problem}");

        site.server().restart();
        recovered(&ledger).await;
        ledger.record(slow, Labels::default()).await.unwrap();
        spent += 2 + 4 + 8;
        assert_eq!(remaining(&ledger, &terms).await, 1000 - spent);
    }
    until("the reader is back", async || ledger.balances("acme").await.is_ok()).await;
    assert_eq!(totals(&ledger).await, ["42+0+0=0"]);
}

#[tokio::test]
async fn a_commit_that_was_reported_as_failed_is_cancelled_if_it_happened() {
    let (mut site, terms) = (Site::postgres(), billing("1/day", "1", Some(100)));
    let ledger = site.open().await;
    spend(&ledger, &terms, 2).await.unwrap();
    // The second append outlasts the node's patience, and then commits.
    site.server().query(
        "CREATE TABLE witness (batch BIGINT);
         CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN INSERT INTO witness VALUES (NEW.batch); PERFORM pg_sleep(5); RETURN NEW; END';
         CREATE TRIGGER dawdle BEFORE INSERT ON tg_journal FOR EACH ROW WHEN (NEW.batch = 2)
            EXECUTE FUNCTION dawdle()",
    );
    let told = ledger.reserve("acme".into(), &terms, 10).await.unwrap();
    let left = ledger.reserve("acme".into(), &terms, 20).await.unwrap();
    ledger.maintain().await.unwrap();
    let (told, left) = (ledger.record([told], Labels::default()), ledger.record([left], Labels::default()));
    assert!(told.await.is_err());
    drop(left);
    recovered(&ledger).await;
    assert_eq!(site.number("SELECT COUNT(*) FROM witness"), 1);
    assert_eq!(totals(&ledger).await, ["1+0+21=21"]);
    assert_eq!(drain(&ledger, &terms).await, 79);
}

#[tokio::test]
async fn a_directory_that_cannot_be_refreshed_still_answers_and_says_so() {
    let mut site = Site::postgres();
    let ledger = site.open().await;
    ledger.put_account("acme", Default::default()).await.unwrap();
    site.server().stop();
    assert!(ledger.put_account("other", Default::default()).await.is_err());
    site.set(site.now() + 11 * SECOND);
    assert!(ledger.account("acme").is_some() && ledger.health().directory_age.as_secs() == 11);
    site.server().restart();
    until("all is well", async || ledger.health().problem().is_none()).await;
}

#[tokio::test]
async fn a_full_disk_loses_nothing() {
    let (site, terms) = (Site::sqlite(), denying("1000000/day"));
    let ledger = site.open().await;
    // SQLite then fails to grow the file with the error that a full disk gives.
    ledger.run_sql("PRAGMA max_page_count = 1".into()).await.unwrap();
    let left = ledger.reserve("acme".into(), &terms, 5000).await.unwrap();
    let mut served = 0;
    while spend(&ledger, &terms, 1).await.is_ok() {
        served += 1;
        assert!(served < 10_000, "the disk never filled");
    }
    assert!(ledger.figures().failures > 0);
    drop(ledger.record([left], Labels::default()));
    ledger.run_sql("PRAGMA max_page_count = 1000000".into()).await.unwrap();
    recovered(&ledger).await;
    assert_eq!(totals(&ledger).await, [format!("{}+0+0=0", served + 5000)]);
    assert_eq!(remaining(&ledger, &terms).await, 1_000_000 - served - 5000);
}
