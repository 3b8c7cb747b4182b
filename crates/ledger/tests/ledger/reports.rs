//! Usage queries.

use jiff::Timestamp;
use tidegate_ledger::{GroupBy, Labels, Ledger, Options, UsageCursor, UsageQuery};

use crate::site::*;

on_both!(usage_is_grouped_and_filtered, pages_hold_every_period_once);

async fn usage_is_grouped_and_filtered(site: Site) {
    let terms = billing("2/day", "0.25", None);
    for (region, key, route, cost) in [("eu", "k1", "a", 1), ("eu", "k2", "a", 2), ("us", "k1", "b", 4)] {
        let ledger = Ledger::open(Options { region: region.into(), ..site.options() }).await.unwrap();
        spend_as(&ledger, "acme", Labels { key, route }, &terms, cost).await.unwrap();
        ledger.close().await.unwrap();
    }
    let ledger = site.open().await;
    site.set(at("2027-01-11T00:00Z"));
    spend_as(&ledger, "acme", Labels::default(), &terms, 1).await.unwrap();
    spend_as(&ledger, "acme2", Labels::default(), &terms, 2).await.unwrap();

    let report = async |query| {
        let rows = ledger.usage(query).await.unwrap().rows.into_iter();
        let rows =
            rows.map(|row| [Some(summary(&row)), row.key, row.route, row.region].into_iter().flatten());
        rows.map(|words| words.collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    let (all, midnight) = (UsageQuery::default, "2027-01-11T00:00Z".parse::<Timestamp>().ok());
    let first_day =
        |key, route, region| UsageQuery { to: midnight, group_by: GroupBy { key, route, region }, ..all() };
    assert_eq!(report(first_day(true, false, false)).await, ["1+0+4=1 k1", "1+0+1=0.25 k2"]);
    assert_eq!(report(first_day(false, true, true)).await, ["2+0+1=0.25 a eu", "0+0+4=1 b us"]);
    assert_eq!(report(UsageQuery { account: Some("acme".into()), ..all() }).await, ["2+0+5=1.25", "1+0+0=0"]);
    assert_eq!(report(UsageQuery { from: midnight, ..all() }).await, ["1+0+0=0", "2+0+0=0"]);
    assert_eq!(report(UsageQuery { ends_after: midnight, ..all() }).await, ["1+0+0=0", "2+0+0=0"]);
    assert!(report(UsageQuery { quota: Some("tokens".into()), ..all() }).await.is_empty());
}

async fn pages_hold_every_period_once(site: Site) {
    let (ledger, terms) = (site.open().await, denying("1000/day"));
    let accounts: Vec<_> = (1..=700).map(|number| format!("account {number:03}")).collect();
    let calls = (1..)
        .zip(&accounts)
        .map(|(cost, account)| spend_as(&ledger, account, Labels::default(), &terms, cost));
    assert!(futures_util::future::join_all(calls).await.iter().all(Result::is_ok));
    let (mut after, mut seen) = (None, Vec::new());
    loop {
        let page = ledger.usage(UsageQuery { after, limit: 100, ..UsageQuery::default() }).await.unwrap();
        seen.extend(page.rows.into_iter().map(|row| (row.included, row.account)));
        let Some(next) = page.next else { break };
        after = Some(next.to_string().parse().unwrap());
    }
    assert_eq!(seen, (1..).zip(accounts).collect::<Vec<_>>());
    assert!("not a cursor".parse::<UsageCursor>().is_err());
}
