//! Accounts and keys.

use std::time::Duration;

use futures_util::future::join_all;
use tidegate_core::SECOND;
use tidegate_ledger::{AccountChange, Error, ImportedKey, KeyOptions, Ledger, digest};

use crate::site::*;

on_both!(
    a_change_sets_only_what_it_names,
    keys_expire_rotate_and_are_revoked,
    an_import_is_all_or_nothing,
    accounts_are_listed_by_prefix_in_pages,
    a_deleted_account_loses_its_keys_and_keeps_its_usage,
);

pub(crate) fn on_plan(plan: &str) -> AccountChange {
    AccountChange { plan: Some(plan.into()), ..AccountChange::default() }
}

pub(crate) fn imported(account: &str, secret: &str) -> ImportedKey {
    ImportedKey { account: account.into(), digest: digest(secret.as_bytes()), options: KeyOptions::default() }
}

fn knows(ledger: &Ledger, secret: &str) -> bool {
    ledger.find_key(secret.as_bytes()).is_some()
}

async fn a_change_sets_only_what_it_names(site: Site) {
    let ledger = site.open().await;
    let change = AccountChange { name: Some("Acme".into()), billing_day: Some(31), ..on_plan("free") };
    let made = ledger.put_account("acme", change).await.unwrap();
    ledger.import(Vec::new(), vec![imported("acme", "secret")]).await.unwrap();
    site.set(site.now() + SECOND);
    let changed =
        ledger.put_account("acme", AccountChange { disabled: Some(true), ..on_plan("pro") }).await.unwrap();
    assert_eq!((changed.name.as_deref(), changed.created), (Some("Acme"), made.created));
    let account = ledger.account("acme").unwrap();
    assert_eq!((account.plan(), account.billing_day(), account.is_disabled()), (Some("pro"), 31, true));
    let key = ledger.find_key(b"secret").unwrap();
    assert_eq!((key.plan(), key.payer().billing_day, key.is_disabled()), (Some("pro"), 31, true));
    assert_eq!(ledger.put_account("acme", on_plan("")).await.unwrap().plan, None);

    for (id, billing_day) in [("", None), ("a\nb", None), ("acme", Some(0)), ("acme", Some(32))] {
        let change = AccountChange { billing_day, ..AccountChange::default() };
        assert!(matches!(ledger.put_account(id, change).await, Err(Error::Invalid(_))));
    }
    assert!(matches!(ledger.get_account("other").await, Err(Error::NotFound(_))));
    assert!(matches!(ledger.create_key("other", KeyOptions::default()).await, Err(Error::NotFound(_))));
}

async fn keys_expire_rotate_and_are_revoked(site: Site) {
    let ledger = site.open().await;
    ledger.put_account("acme", on_plan("free")).await.unwrap();
    let create = async |scopes: Option<&[&str]>, expires: Option<&str>| {
        let scopes = scopes.map(|scopes| scopes.iter().map(|scope| (*scope).into()).collect());
        let expires = expires.map(|time| time.parse().unwrap());
        ledger.create_key("acme", KeyOptions { name: None, expires, scopes }).await
    };
    let old = create(Some(&["read", "list"]), Some("2027-02-01T00:00Z")).await.unwrap();
    let (full, empty) = (create(None, None).await.unwrap(), create(Some(&[]), None).await.unwrap());
    assert!(
        create(None, Some("2020-01-01T00:00Z")).await.is_err() && create(Some(&["a b"]), None).await.is_err()
    );
    assert!(old.secret.starts_with("tg_") && !format!("{old:?}").contains(&old.secret));

    let new = ledger.rotate_key(&old.key.id, Duration::from_secs(60)).await.unwrap();
    for (issued, scopes) in
        [(&old, Some("read list")), (&new, Some("read list")), (&full, None), (&empty, Some(""))]
    {
        let key = ledger.find_key(issued.secret.as_bytes()).unwrap();
        assert_eq!((key.id(), key.payer().account, key.scopes()), (&*issued.key.id, "acme", scopes));
    }
    site.set(site.now() + 60 * SECOND);
    assert_eq!((knows(&ledger, &old.secret), knows(&ledger, &new.secret)), (false, true));
    site.set(at("2027-02-01T00:00Z"));
    assert!(!knows(&ledger, &new.secret));

    assert!(ledger.revoke_key(&full.key.id).await.unwrap().revoked.is_some());
    assert!(!knows(&ledger, &full.secret) && !knows(&ledger, &full.key.id));
    assert!(matches!(ledger.rotate_key(&full.key.id, Duration::ZERO).await, Err(Error::Conflict(_))));
    assert!(matches!(ledger.revoke_key("key_0").await, Err(Error::NotFound(_))));
    let keys = ledger.keys("acme", None, 10).await.unwrap();
    assert_eq!((keys.len(), &keys[2..]), (4, &ledger.keys("acme", Some(&keys[1].id), 10).await.unwrap()[..]));

    ledger.close().await.unwrap();
    let ledger = site.open().await;
    assert_eq!((knows(&ledger, &full.secret), knows(&ledger, &empty.secret)), (false, true));
}

async fn an_import_is_all_or_nothing(site: Site) {
    let ledger = site.open().await;
    let keys = (0..3001).map(|number| imported(&format!("a{}", number % 7), &format!("secret {number}")));
    let accounts = (0..7).map(|number| (format!("a{number}"), on_plan("free")));
    let ids = ledger.import(accounts.collect(), keys.collect()).await.unwrap();
    for (number, id) in ids.iter().enumerate() {
        assert_eq!(ledger.find_key(format!("secret {number}").as_bytes()).unwrap().id(), id);
    }
    for (second, message) in [
        (imported("a1", "secret 5"), "key 2 is already known"),
        (imported("a1", "fresh"), "key 2 is the same as key 1"),
        (imported("nobody", "other"), "there is no account \"nobody\""),
        (imported("", "other"), "key 2: the account's id is empty"),
    ] {
        let failed =
            ledger.import(vec![("new".into(), on_plan("pro"))], vec![imported("new", "fresh"), second]);
        assert_eq!(failed.await.unwrap_err().to_string(), message);
    }
    assert_eq!((ledger.figures().accounts, ledger.figures().keys), (7, 3001));
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_keys"), 3001);
}

async fn accounts_are_listed_by_prefix_in_pages(site: Site) {
    let ledger = site.open().await;
    let ids = ["B", "a", "a%", "a_b", "ab", "aé", "b"];
    ledger.import(ids.map(|id| (id.into(), on_plan("free"))).into(), Vec::new()).await.unwrap();
    for (prefix, after, limit, expected) in [
        ("", None, 10, &ids[..]),
        ("a", None, 2, &ids[1..3]),
        ("a", Some("a%"), 10, &ids[3..6]),
        ("a_", None, 10, &ids[3..4]),
        ("c", None, 10, &[]),
    ] {
        let page = ledger.accounts(prefix, after, limit).await.unwrap();
        assert_eq!(page.iter().map(|account| &account.id).collect::<Vec<_>>(), expected);
    }
}

async fn a_deleted_account_loses_its_keys_and_keeps_its_usage(site: Site) {
    let ledger = site.open().await;
    ledger.import(vec![("acme".into(), on_plan("pro"))], vec![imported("acme", "secret")]).await.unwrap();
    spend(&ledger, &billing("1/day", "3", None), 2).await.unwrap();
    ledger.delete_account("acme").await.unwrap();
    assert!(ledger.account("acme").is_none() && ledger.accounts("", None, 10).await.unwrap().is_empty());
    assert_eq!(totals(&ledger).await, ["1+0+1=3"]);
    assert_eq!(ledger.put_account("acme", AccountChange::default()).await.unwrap().plan, None);
    assert!(!knows(&ledger, "secret"));
}

#[tokio::test]
async fn changes_made_on_several_nodes_at_once_reach_them_all() {
    let site = Site::postgres();
    let nodes = join_all((0..3).map(|_| site.open())).await;
    let changes = nodes.iter().enumerate().map(async |(place, node)| {
        for number in 0..30 {
            let id = format!("{place}-{number}");
            node.put_account(&id, on_plan("free")).await.unwrap();
            let issued = node.create_key(&id, KeyOptions::default()).await.unwrap();
            if number % 3 == 0 {
                nodes[(place + 1) % 3].revoke_key(&issued.key.id).await.unwrap();
            }
        }
    });
    join_all(changes).await;
    let is_current = |node: &Ledger| (node.figures().accounts, node.figures().keys) == (90, 60);
    until("every node has every change", async || nodes.iter().all(is_current)).await;
}

#[tokio::test]
async fn a_large_import_on_sqlite_lets_usage_through_and_is_still_all_or_nothing() {
    const KEYS: i64 = 50_000;
    let site = Site::sqlite();
    let (ledger, terms) = (site.open().await, denying("1000000/day"));
    let stored = || site.number("SELECT COUNT(*) FROM tg_keys");
    let import = || {
        let keys = (0..KEYS).map(|number| imported("new", &format!("secret {number}")));
        ledger.import(["new", "old"].map(|id| (id.into(), on_plan("pro"))).into(), keys.collect())
    };
    ledger.import(vec![("old".into(), on_plan("free"))], vec![imported("old", "secret 7")]).await.unwrap();
    assert_eq!(import().await.unwrap_err().to_string(), "key 8 is already known");
    assert_eq!((stored(), site.number("SELECT COUNT(*) FROM tg_accounts")), (1, 1));
    assert_eq!(ledger.get_account("old").await.unwrap().plan.as_deref(), Some("free"));

    ledger.run_sql("DELETE FROM tg_keys; DELETE FROM tg_account_keys".into()).await.unwrap();
    let midway = until("a call is recorded between two steps", async || {
        let had_begun = stored() > 0;
        spend(&ledger, &terms, 1).await.unwrap();
        let is_seen =
            ledger.get_account("new").await.is_ok() || !ledger.keys("new", None, 1).await.unwrap().is_empty();
        let is_midway = had_begun && stored() < KEYS;
        assert!(!(is_midway && is_seen));
        is_midway
    });
    assert_eq!(tokio::join!(import(), midway).0.unwrap().len(), KEYS as usize);
    assert!(knows(&ledger, "secret 0") && ledger.account("old").unwrap().plan() == Some("pro"));

    // As if the node had been killed before the last step.
    let unfinished =
        "UPDATE tg_directory SET version = version - 1; UPDATE tg_accounts SET version = 1 WHERE id = 'old'";
    ledger.run_sql(unfinished.into()).await.unwrap();
    ledger.crash().await;
    let ledger = site.open().await;
    assert_eq!((stored(), ledger.figures().accounts, ledger.figures().keys), (0, 1, 0));
    assert_eq!(site.number("SELECT COUNT(*) FROM tg_account_keys"), 0);
}
