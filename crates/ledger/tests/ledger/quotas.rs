//! Admission and attribution on one node.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tidegate_core::{MAX_UNITS, SECOND};
use tidegate_ledger::{Denied, Error, GroupBy, Labels, Terms, UsageQuery};

use crate::site::*;

on_both!(
    a_free_account_buys_credits_and_is_then_billed,
    refusals_say_when_to_come_back_and_cost_no_query,
    reservations_hold_units_until_they_are_dropped,
    credits_are_added_once_and_carry_over,
    each_unit_keeps_the_price_and_source_it_was_spent_at,
    routes_with_different_terms_share_one_count,
    estimates_are_adjusted_in_their_own_period,
    a_refund_leaves_what_a_right_estimate_would_have,
    concurrent_requests_share_commits,
    odd_names_and_huge_numbers_break_nothing,
);

async fn a_free_account_buys_credits_and_is_then_billed(site: Site) {
    let (ledger, free) = (site.open().await, denying("1000/hour"));
    assert_eq!(drain(&ledger, &free).await, 1000);
    ledger.add_credits("acme", "calls", 500, "order-17").await.unwrap();
    assert_eq!(remaining(&ledger, &free).await, 500);
    assert_eq!(drain(&ledger, &free).await, 500);
    assert_eq!(drain(&ledger, &billing("100/month", "0.002", Some(33))).await, 133);
    assert_eq!(totals(&ledger).await, ["100+0+33=0.066", "1000+500+0=0"]);
}

async fn refusals_say_when_to_come_back_and_cost_no_query(site: Site) {
    let (ledger, terms) = (site.open().await, denying("10/10s"));
    site.set(site.now() + 3 * SECOND);
    assert!(matches!(spend(&ledger, &terms, 11).await, Err(Denied::NeverFits { .. })));
    spend(&ledger, &terms, 10).await.unwrap();
    let syncs = ledger.figures().syncs;
    for _ in 0..1000 {
        let Err(Denied::UsedUp { standing, retry_after }) = spend(&ledger, &terms, 1).await else { panic!() };
        assert_eq!((standing.remaining, standing.used, retry_after), (Some(0), 10, Duration::from_secs(7)));
    }
    assert!(ledger.figures().syncs <= syncs + 1);
    spend(&ledger, &terms, 0).await.unwrap();
    assert_eq!(drain(&ledger, &denying("12/10s")).await, 2);
    site.set(site.now() + 7 * SECOND);
    assert_eq!(drain(&ledger, &terms).await, 10);
}

async fn reservations_hold_units_until_they_are_dropped(site: Site) {
    let (ledger, calls) = (site.open().await, denying("10/day"));
    let tokens = Arc::new(Terms::new("tokens", None, calls.period));
    let held = ledger.reserve("acme".into(), &calls, 7).await.unwrap();
    assert_eq!(held.standing().remaining, Some(3));
    assert!(matches!(spend(&ledger, &calls, 4).await, Err(Denied::UsedUp { .. })));
    drop(held);
    assert!(totals(&ledger).await.is_empty());

    let call = ledger.reserve("acme".into(), &calls, 10).await.unwrap();
    let words = ledger.reserve("acme".into(), &tokens, 1 << 40).await.unwrap();
    assert_eq!(words.standing().remaining, None);
    drop(ledger.record([call, words], Labels::default()));
    assert_eq!(totals(&ledger).await, ["10+0+0=0", "1099511627776+0+0=0"]);
}

async fn credits_are_added_once_and_carry_over(site: Site) {
    let (ledger, terms) = (site.open().await, denying("5/hour"));
    let first = ledger.add_credits("acme", "calls", 10, "a").await.unwrap();
    let again = ledger.add_credits("acme", "calls", 10, "a").await.unwrap();
    assert_eq!((first.repeated, again.repeated, again.balance), (false, true, 10));
    for (quota, amount) in [("calls", 11), ("tokens", 10)] {
        assert!(matches!(ledger.add_credits("acme", quota, amount, "a").await, Err(Error::Conflict(_))));
    }
    for amount in [0, MAX_UNITS, u64::MAX] {
        assert!(matches!(ledger.add_credits("acme", "calls", amount, "b").await, Err(Error::Invalid(_))));
    }
    assert_eq!(ledger.credit_history("acme", None, 10).await.unwrap(), [first.credit]);

    spend(&ledger, &terms, 8).await.unwrap();
    // A call that spans the hour keeps its credits.
    let slow = ledger.reserve("acme".into(), &terms, 3).await.unwrap();
    site.set(site.now() + 3600 * SECOND);
    assert_eq!(drain(&ledger, &terms).await, 5 + 4);
    ledger.record([slow], Labels::default()).await.unwrap();
    assert_eq!(totals(&ledger).await, ["5+6+0=0", "5+4+0=0"]);
    assert_eq!(ledger.balances("acme").await.unwrap()[0].balance, 0);
}

async fn each_unit_keeps_the_price_and_source_it_was_spent_at(site: Site) {
    let ledger = site.open().await;
    spend(&ledger, &billing("10/month", "0.1", None), 13).await.unwrap();
    spend(&ledger, &billing("10/month", "0.000000007", None), 2).await.unwrap();
    assert_eq!(remaining(&ledger, &denying("20/month")).await, 10);
    ledger.add_credits("acme", "calls", 4, "a").await.unwrap();
    assert_eq!(drain(&ledger, &denying("20/month")).await, 14);
    assert_eq!(totals(&ledger).await, ["20+4+5=0.300000014"]);
}

async fn routes_with_different_terms_share_one_count(site: Site) {
    let (ledger, small, large) = (site.open().await, denying("20/day"), billing("50/day", "1", Some(5)));
    for used in (0..20).step_by(2) {
        assert_eq!(remaining(&ledger, &small).await, 20 - used);
        spend(&ledger, &large, 1).await.unwrap();
        spend(&ledger, &small, 1).await.unwrap();
    }
    assert_eq!((drain(&ledger, &small).await, drain(&ledger, &large).await), (0, 35));
    assert_eq!(totals(&ledger).await, ["50+0+5=5"]);
}

async fn estimates_are_adjusted_in_their_own_period(site: Site) {
    let (ledger, terms) = (site.open().await, denying("100/hour"));
    ledger.add_credits("acme", "calls", 10, "a").await.unwrap();
    let (low, wasted) =
        (spend(&ledger, &terms, 20).await.unwrap(), spend(&ledger, &terms, 30).await.unwrap());
    ledger.adjust(&wasted, |_| Some(0)).await.unwrap();
    assert_eq!(remaining(&ledger, &terms).await, 90);
    site.set(site.now() + 3600 * SECOND);
    site.pass(1, &[&ledger]).await;
    assert_eq!(remaining(&ledger, &terms).await, 110);
    ledger.adjust(&low, |_| Some(150)).await.unwrap();
    assert_eq!(remaining(&ledger, &terms).await, 100);

    let capped = billing("100/hour", "2", Some(5));
    ledger.adjust(&spend(&ledger, &capped, 0).await.unwrap(), |_| Some(120)).await.unwrap();
    assert_eq!(drain(&ledger, &capped).await, 0);
    assert_eq!(totals(&ledger).await, ["140+10+0=0", "115+0+5=10"]);
}

async fn a_refund_leaves_what_a_right_estimate_would_have(site: Site) {
    let (ledger, terms) = (site.open().await, billing("100/day", "0.5", None));
    ledger.add_credits("acme", "calls", 20, "a").await.unwrap();
    let first = spend_as(&ledger, "acme", Labels { key: "a", route: "" }, &terms, 100).await.unwrap();
    spend_as(&ledger, "acme", Labels { key: "b", route: "" }, &terms, 50).await.unwrap();
    assert_eq!(totals(&ledger).await, ["100+20+30=15"]);
    ledger.adjust(&first, |_| Some(55)).await.unwrap();
    let query = UsageQuery { group_by: GroupBy { key: true, ..GroupBy::default() }, ..UsageQuery::default() };
    let rows = ledger.usage(query).await.unwrap().rows;
    assert_eq!(rows.iter().map(summary).collect::<Vec<_>>(), ["55+0+0=0", "45+5+0=0"]);
    assert_eq!(ledger.balances("acme").await.unwrap()[0].balance, 15);
}

async fn concurrent_requests_share_commits(site: Site) {
    let (ledger, terms) = (site.open().await, denying("3000/day"));
    let client = || {
        let (ledger, terms) = (ledger.clone(), terms.clone());
        tokio::spawn(async move { drain(&ledger, &terms).await })
    };
    let passed: u64 = join_all((0..64).map(|_| client())).await.into_iter().map(Result::unwrap).sum();
    assert_eq!((passed, ledger.figures().records), (3000, 3000));
    assert!(ledger.figures().commits < 1000, "{:?}", ledger.figures());

    site.pass(2, &[&ledger]).await;
    let rows =
        ["journal", "blocks", "usage"].map(|table| site.number(&format!("SELECT COUNT(*) FROM tg_{table}")));
    assert_eq!(rows, [0, 0, 1]);
    site.set(site.now() + 60 * SECOND);
    ledger.maintain().await.unwrap();
    assert_eq!(ledger.figures().meters, 0);
    assert_eq!(drain(&ledger, &terms).await, 0);
}

async fn odd_names_and_huge_numbers_break_nothing(site: Site) {
    let (ledger, terms) = (site.open().await, billing("1/day", "1", None));
    for account in ["", "a\0b", &"x".repeat(257)] {
        assert_eq!(ledger.look(account.into(), &terms).await, Err(Denied::BadName));
    }
    assert!(matches!(spend(&ledger, &terms, u64::MAX).await, Err(Denied::NeverFits { .. })));
    let labels = Labels { key: "a\0b", route: &"é".repeat(5000) };
    let mut receipts = Vec::new();
    for _ in 0..400 {
        receipts.push(spend_as(&ledger, "'); --?1 {rows}", labels, &terms, 1).await.unwrap());
    }
    for adjusted in join_all(receipts.iter().map(|receipt| ledger.adjust(receipt, |_| Some(u64::MAX)))).await
    {
        adjusted.unwrap();
    }
    assert_eq!(totals(&ledger).await, [format!("1+0+{0}={0}", (1u64 << 60) - 1)]);
    spend(&ledger, &terms, 1).await.unwrap();
}

#[tokio::test]
async fn a_known_key_and_its_reservation_are_ready_at_once_and_allocate_nothing() {
    let (site, terms) = (Site::sqlite(), denying("100/month"));
    let ledger = site.open().await;
    ledger.put_account("acme", Default::default()).await.unwrap();
    let secret = ledger.create_key("acme", Default::default()).await.unwrap().secret;
    spend(&ledger, &terms, 1).await.unwrap();
    let call = || {
        let key = ledger.find_key(secret.as_bytes()).unwrap();
        drop(ledger.reserve(key.payer(), &terms, 1).now_or_never().unwrap().unwrap());
    };
    call();
    assert_eq!(allocation_counter::measure(call).count_total, 0);
}

#[tokio::test]
async fn workers_with_runtimes_of_their_own_spend_exactly_the_allowance() {
    let (site, terms) = (Site::sqlite(), denying("2000/month"));
    let ledger = site.open().await;
    let worker = || {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(join_all((0..8).map(|_| drain(&ledger, &terms)))).into_iter().sum::<u64>()
    };
    let passed =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(worker)).map(|one| one.join().unwrap()));
    assert_eq!(passed.iter().sum::<u64>(), 2000);
    assert_eq!(totals(&ledger).await, ["2000+0+0=0"]);
}
