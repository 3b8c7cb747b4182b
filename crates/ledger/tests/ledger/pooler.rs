//! PostgreSQL behind a pooler that gives each transaction whichever session is free.

use futures_util::future::join_all;
use tidegate_ledger::{Database, Ledger, Options};
use tidegate_testbed::Pooler;

use crate::site::*;

async fn open(site: &Site, pooler: &Pooler) -> Ledger {
    Ledger::open(Options { database: Database::Postgres(pooler.url()), ..site.options() }).await.unwrap()
}

#[tokio::test]
async fn the_poolers_other_clients_find_their_session_as_it_was() {
    const STATE: &str = "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        UNION ALL SELECT statement FROM pg_prepared_statements";
    let mut site = Site::postgres();
    let pooler = Pooler::start(site.server(), 1);
    let (before, ledger) = (pooler.query(STATE), open(&site, &pooler).await);
    spend(&ledger, &denying("5/day"), 2).await.unwrap();
    assert_eq!(totals(&ledger).await, ["2+0+0=0"]);
    assert_eq!(pooler.query(STATE), before);
}

#[tokio::test]
async fn nodes_keep_exact_books_whatever_the_sessions_isolation_level() {
    let (mut site, terms) = (Site::postgres(), denying("200/day"));
    site.server().query("ALTER ROLE tidegate SET default_transaction_isolation = 'repeatable read'");
    let pooler = Pooler::start(site.server(), 4);
    let nodes = join_all([(); 3].map(|()| open(&site, &pooler))).await;
    let mut passed: u64 = join_all(nodes.iter().map(|node| drain(node, &terms))).await.iter().sum();
    site.pass(2, &Vec::from_iter(&nodes)).await;
    passed += drain(&nodes[0], &terms).await;
    assert_eq!((passed, totals(&nodes[1]).await), (200, vec!["200+0+0=0".to_owned()]));
}
