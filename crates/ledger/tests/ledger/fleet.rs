//! Several nodes on one PostgreSQL.

use futures_util::future::join_all;
use tidegate_core::SECOND;
use tidegate_ledger::{Clock, Denied, Labels, Ledger, Options};

use crate::directory::on_plan;
use crate::site::*;

#[tokio::test]
async fn two_nodes_share_a_small_quota() {
    let (site, terms) = (Site::postgres(), denying("20/day"));
    let (nodes, mut passed) = ([site.open().await, site.open().await], [0, 0]);
    for turn in 0..60 {
        passed[turn % 2] += u64::from(spend(&nodes[turn % 2], &terms, 1).await.is_ok());
    }
    assert!(passed[0] + passed[1] == 20 && passed[0].abs_diff(passed[1]) <= 4, "{passed:?}");
    assert_eq!(totals(&nodes[0]).await, ["20+0+0=0"]);

    nodes[0].add_credits("acme", "calls", 5, "a").await.unwrap();
    site.pass(1, &[]).await;
    assert_eq!(drain(&nodes[1], &terms).await, 5);
}

#[tokio::test]
async fn quiet_accounts_keep_their_blocks_and_then_leave_memory() {
    let (site, terms) = (Site::postgres(), denying("100000/month"));
    let (nodes, accounts) =
        ([site.open().await, site.open().await], Vec::from_iter((0..200).map(|n| n.to_string())));
    let call_each = async || {
        for node in &nodes {
            let calls = accounts.iter().map(|account| spend_as(node, account, Labels::default(), &terms, 1));
            assert!(join_all(calls).await.iter().all(Result::is_ok));
        }
    };
    let syncs = || nodes[0].figures().syncs + nodes[1].figures().syncs;
    call_each().await;
    let at_first = syncs();
    for _ in 0..10 {
        site.pass(3, &nodes.each_ref()).await;
        call_each().await;
    }
    assert_eq!((syncs(), nodes[0].figures().blocks), (at_first, 200));

    site.set(site.now() + 300 * SECOND);
    site.pass(2, &nodes.each_ref()).await;
    assert_eq!((site.number("SELECT COUNT(*) FROM tg_blocks"), nodes[0].figures().meters), (0, 0));
    assert_eq!(totals(&nodes[0]).await, ["22+0+0=0"; 200]);
}

#[tokio::test]
async fn what_an_idle_node_holds_goes_to_a_burst_or_to_one_large_call() {
    let (site, terms) = (Site::postgres(), denying("200/day"));
    let (idle, busy) = (site.open().await, site.open().await);
    for (account, cost) in [("burst", 1), ("large", 199)] {
        let spend = |node, cost| spend_as(node, account, Labels::default(), &terms, cost);
        spend(&idle, 1).await.unwrap();
        site.pass(2, &[&idle, &busy]).await;
        assert_eq!(site.number("SELECT COUNT(*) FROM tg_blocks"), 1);
        assert_eq!(busy.look(account.into(), &terms).await.unwrap().remaining, Some(199));
        let answers = join_all((0..199 / cost + 5).map(|_| spend(&busy, cost))).await;
        assert_eq!(answers.iter().flatten().count() as u64, 199 / cost);
        assert!(answers.iter().all(|answer| matches!(answer, Ok(_) | Err(Denied::UsedUp { .. }))));
        assert!(spend(&idle, 1).await.is_err());
    }
    assert_eq!(totals(&idle).await, ["200+0+0=0"; 2]);
}

#[tokio::test]
async fn a_recall_leaves_calls_in_flight_their_units() {
    let (site, terms) = (Site::postgres(), denying("200/day"));
    let (slow, busy) = (site.open().await, site.open().await);
    let in_flight = slow.reserve("acme".into(), &terms, 10).await.unwrap();
    assert_eq!(drain(&busy, &terms).await, 190);
    let syncs = busy.figures().syncs;
    for _ in 0..100 {
        let Err(Denied::UsedUp { retry_after, .. }) = spend(&busy, &terms, 1).await else { panic!() };
        assert_eq!(retry_after.as_secs(), 2);
    }
    assert_eq!(busy.figures().syncs, syncs);
    drop(in_flight);
    site.pass(2, &[&slow, &busy]).await;
    assert_eq!(drain(&busy, &terms).await, 10);
}

#[tokio::test]
async fn an_old_block_is_not_spent_under_terms_that_others_have_used_up() {
    let (site, billed) = (Site::postgres(), billing("100/day", "1", None));
    let (quiet, busy) = (site.open().await, site.open().await);
    spend(&quiet, &billed, 1).await.unwrap();
    spend(&busy, &billed, 150).await.unwrap();
    site.pass(2, &[&quiet, &busy]).await;
    assert_eq!(drain(&quiet, &denying("100/day")).await, 0);
}

#[tokio::test]
async fn a_refund_returns_to_the_other_nodes() {
    let (site, terms) = (Site::postgres(), denying("10/day"));
    let (one, other) = (site.open().await, site.open().await);
    one.adjust(&spend(&one, &terms, 10).await.unwrap(), |_| Some(4)).await.unwrap();
    site.pass(2, &[&one, &other]).await;
    assert_eq!(drain(&other, &terms).await, 6);
}

#[tokio::test]
async fn a_cost_far_above_its_estimate_recalls_what_other_nodes_hold() {
    let (site, terms) = (Site::postgres(), denying("100000/day"));
    let (holder, spender) = (site.open().await, site.open().await);
    spend(&holder, &terms, 100).await.unwrap();
    spender.adjust(&spend(&spender, &terms, 100).await.unwrap(), |_| Some(150_000)).await.unwrap();
    site.pass(2, &[&spender, &holder]).await;
    assert!(matches!(spend(&holder, &terms, 100).await, Err(Denied::UsedUp { .. })));
}

#[tokio::test]
async fn a_block_is_not_trusted_after_a_plan_that_its_holder_never_served() {
    let (site, free, pro) = (Site::postgres(), denying("200/day"), denying("9000/day"));
    let (holder, spender) = (site.open().await, site.open().await);
    let move_to = async |plan| {
        spender.put_account("acme", on_plan(plan)).await.unwrap();
        until("the plan", async || holder.account("acme").is_some_and(|it| it.plan() == Some(plan))).await;
    };
    move_to("free").await;
    spend(&holder, &free, 1).await.unwrap();
    move_to("pro").await;
    spend(&spender, &pro, 260).await.unwrap();
    move_to("free").await;
    assert!(matches!(spend(&holder, &free, 1).await, Err(Denied::UsedUp { .. })));
}

#[tokio::test]
async fn nobody_pays_for_allowance_that_sat_in_another_block() {
    let (site, terms) = (Site::postgres(), billing("100/day", "1", None));
    let (holder, spender) = (site.open().await, site.open().await);
    holder.add_credits("acme", "calls", 10, "a").await.unwrap();
    let held = holder.reserve("acme".into(), &terms, 90).await.unwrap();
    spend(&spender, &terms, 100).await.unwrap();
    drop(held);
    assert_eq!(totals(&holder).await, ["100+0+0=0"]);
}

#[tokio::test]
async fn credits_in_a_block_of_the_last_period_are_not_spent_twice() {
    let (site, terms) = (Site::postgres(), denying("5/hour"));
    let (slow, quick) = (site.open().await, site.open().await);
    slow.add_credits("acme", "calls", 10, "a").await.unwrap();
    site.set(at("2027-01-10T12:59:59Z"));
    let held = slow.reserve("acme".into(), &terms, 12).await.unwrap();
    site.pass(3, &[&slow, &quick]).await;
    assert_eq!(drain(&quick, &terms).await, 5 + 3);
    slow.record([held], Labels::default()).await.unwrap();
    assert_eq!(totals(&quick).await, ["5+7+0=0", "5+3+0=0"]);
}

#[tokio::test]
async fn closing_returns_blocks_at_once() {
    let (site, terms) = (Site::postgres(), denying("200/day"));
    let (leaving, staying) = (site.open().await, site.open().await);
    drop(leaving.record([leaving.reserve("acme".into(), &terms, 3).await.unwrap()], Labels::default()));
    leaving.close().await.unwrap();
    assert_eq!(drain(&staying, &terms).await, 197);
    assert_eq!(spend(&leaving, &terms, 1).await.unwrap_err(), Denied::Unavailable);
}

#[tokio::test]
async fn a_paused_node_loses_its_block_and_cannot_spend_it_afterwards() {
    let (site, terms) = (Site::postgres(), denying("100/day"));
    // A node whose clock stands still sends no beats, and does not know that its lease is over.
    let stopped = site.now();
    let paused =
        Ledger::open(Options { clock: Clock::from_fn(move || stopped), ..site.options() }).await.unwrap();
    let live = site.open().await;
    spend(&paused, &terms, 10).await.unwrap();
    let mut held = Vec::new();
    for _ in 0..2 {
        held.push(paused.reserve("acme".into(), &terms, 20).await.unwrap());
    }
    site.pass(7, &[&live]).await;
    assert_eq!(drain(&live, &terms).await, 90);

    assert!(paused.record(held.pop(), Labels::default()).await.is_err());
    until("it has joined again", async || paused.look("acme".into(), &terms).await.is_ok()).await;
    assert!(paused.record(held.pop(), Labels::default()).await.is_err());
    assert_eq!(drain(&paused, &terms).await, 0);
    assert_eq!(drain(&paused, &denying("105/day")).await, 5);
    assert_eq!(totals(&live).await, ["105+0+0=0"]);
}

#[tokio::test]
async fn busy_nodes_spend_exactly_the_quota_and_seldom_ask() {
    let (site, terms) = (Site::postgres(), billing("8000/day", "0.01", Some(1500)));
    let nodes = [site.open().await, site.open().await, site.open().await];
    nodes[0].add_credits("acme", "calls", 500, "a").await.unwrap();
    let clients = nodes.iter().cycle().take(96).map(|node| drain(node, &terms));
    let passed: u64 = join_all(clients).await.into_iter().sum();
    let syncs: u64 = nodes.iter().map(|node| node.figures().syncs).sum();
    assert!(passed > 9900 && syncs < 1000, "{passed} passed in {syncs} syncs");
    site.pass(2, &nodes.each_ref()).await;
    assert_eq!(passed + drain(&nodes[2], &terms).await, 10_000);
    assert_eq!(totals(&nodes[1]).await, ["8000+500+1500=15"]);
}
