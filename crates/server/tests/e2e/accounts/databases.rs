//! Usage from several databases, and from one that is shared or away.

use serde_json::{Value, json};
use tidegate_testbed::Postgres;

use super::{Outcome, POLICY, Shop, columns, tidegate};
use crate::support::{ReservedPort, Wire, eventually};

async fn usage(addresses: &[&str], flags: &[&str]) -> Outcome {
    let addresses = addresses.iter().flat_map(|url| ["--admin", url]);
    let arguments: Vec<_> =
        ["usage", "--json"].into_iter().chain(addresses).chain(flags.iter().copied()).collect();
    tidegate(&arguments, &[("TIDEGATE_ADMIN_TOKEN", "sesame"), ("OTHER", "other")], "").await
}

fn totals(outcome: &Outcome, names: &str) -> Value {
    assert_eq!(outcome.code, 0, "{outcome:?}");
    columns(&serde_json::from_str::<Value>(&outcome.output).unwrap()["usage"], names)
}

#[tokio::test]
async fn regions_are_added_exactly_or_not_at_all() {
    let eu = Shop::open(&format!("{POLICY}region: eu")).await;
    let us = Shop::with_token("other", &format!("{POLICY}region: us")).await;
    for (shop, account, count) in [(&eu, "b", 3), (&us, "b", 4), (&us, "a", 1), (&eu, "c", 1)] {
        shop.calls(&shop.sign_up(account, "pro").await, "/", count).await;
    }
    let (both, tokens) = ([&*eu.admin, &us.admin], ["--token-env=TIDEGATE_ADMIN_TOKEN", "--token-env=OTHER"]);
    assert_eq!(
        totals(&usage(&both, &tokens).await, "account included billed amount"),
        json!([["a", 1, 0, "0"], ["b", 4, 3, "0.3"], ["c", 1, 0, "0"]])
    );
    let split = usage(&both, &[tokens[0], tokens[1], "--account=b", "--by=region"]).await;
    assert_eq!(totals(&split, "region amount"), json!([["eu", "0.1"], ["us", "0.2"]]));
    let twice = usage(&[&eu.admin, &eu.admin.replace("127.0.0.1", "localhost")], &["--account=b"]).await;
    assert_eq!(totals(&twice, "amount"), json!([["0.1"]]));

    let dead = ReservedPort::new();
    for failing in [us.admin.clone(), dead.url()] {
        let outcome = usage(&[&eu.admin, &failing], &[]).await;
        assert!(
            outcome.code == 1 && outcome.output.is_empty() && outcome.errors.contains(&failing),
            "{outcome:?}"
        );
    }
}

#[tokio::test]
async fn a_report_that_fails_midway_prints_nothing() {
    let (listener, url) = Wire::listen().await;
    let row = json!({"account": "a", "quota": "q", "period_start": "2030-01-01T00:00:00Z",
        "period_end": "2030-02-01T00:00:00Z", "included": 1, "credits": 0, "billed": 0, "amount": "0"});
    let mut second = row.clone();
    second["account"] = "b".into();
    let dying_node = async move {
        let (mut wire, _) = Wire::accept(&listener).await;
        wire.respond(&json!({"usage": [row, second], "next": "more"}).to_string()).await;
        assert!(wire.message().await.target().ends_with("after=more"));
    };
    let addresses = [&*url];
    let (outcome, ()) = tokio::join!(usage(&addresses, &[]), dying_node);
    assert_eq!((outcome.code, &*outcome.output), (1, ""));
}

#[tokio::test]
async fn a_shared_database_is_counted_once_and_its_loss_leaves_nodes_ready() {
    let mut postgres = Postgres::start();
    let policy = format!("{POLICY}database: {}", postgres.url());
    let (one, two) = (Shop::open(&policy).await, Shop::open(&policy).await);
    let renamed = Shop::open(&policy.replace("127.0.0.1", "localhost")).await;
    let while_empty = usage(&[&one.admin, &renamed.admin], &[]).await;
    assert!(while_empty.code == 0 && while_empty.errors.contains("counted once"), "{while_empty:?}");
    one.calls(&one.sign_up("acme", "pro").await, "/", 5).await;
    assert_eq!(totals(&usage(&[&two.admin, &one.admin], &[]).await, "billed amount"), json!([[3, "0.3"]]));
    for (flags, billed) in [(&[][..], 3), (&["--separate"], 6)] {
        assert_eq!(totals(&usage(&[&one.admin, &renamed.admin], flags).await, "billed"), json!([[billed]]));
    }
    assert!(one.send("GET /metrics", "").await.text().contains("tidegate_ledger_up 1\n"));

    postgres.stop();
    eventually("the loss to show", async || one.get("/readyz").await["database"] == "down").await;
    assert!(one.send("GET /metrics", "").await.text().contains("tidegate_ledger_up 0\n"));
    let answer = one.send("GET /v1/usage", "").await;
    assert!(answer.status() == 503 && !answer.text().contains(Postgres::PASSWORD), "{}", answer.text());
}
