//! `paid-api.yaml` and `three-nodes.yaml`, and the way from one to the other.

use std::fs;

use futures_util::future::join_all;
use serde_json::Value;
use tidegate_testbed::{Postgres, Redis};
use tokio::net::TcpListener;

use super::{API, call, invoice, manage, passes, policy, serve, sign_up, tidegate};
use crate::support::{Tidegate, Upstream, Wire, eventually, soon};

const ALLOWANCES: [(&str, &str); 2] = [("1000/hour", "10/8000h"), ("100000/month", "12/8000h")];

/// The node, and where its webhooks arrive.
async fn one_node(api: &Upstream) -> (Tidegate, TcpListener) {
    let (billing, url) = Wire::listen().await;
    let edits = [(API, &*api.url), ("http://127.0.0.1:4000", &url), ALLOWANCES[0], ALLOWANCES[1]];
    (serve(&policy("paid-api.yaml", &edits)).await, billing)
}

fn fleet_policy(api: &Upstream, store: &Redis, database: &Postgres) -> String {
    let edits = [
        (API, &*api.url),
        ("${STORE_URL:-redis://127.0.0.1:6379}", &format!("{}\n  timeout: 30s", store.url())),
        ("${DATABASE_URL:-postgres://tidegate@127.0.0.1/tidegate}", &database.url()),
        ("10/s", "10/10h"),
        ALLOWANCES[0],
        ALLOWANCES[1],
    ];
    policy("three-nodes.yaml", &edits)
}

#[tokio::test]
async fn a_plan_is_sold_from_its_key_to_its_invoice() {
    let api = Upstream::start().await;
    let (node, billing) = one_node(&api).await;
    let (key, nodes) = (sign_up(&node, "acme", "free").await, [node]);
    let node = &nodes[0];
    assert_eq!((node.get("/health").await.status(), node.get("/").await.status()), (200, 401));
    assert_eq!(call(node, "POST /", &key).await.status(), 403);
    assert_eq!(passes(&nodes, 3, "GET /search/x", &key).await, 2);
    assert_eq!(call(node, "GET /", &key).await.json()["purchase_url"], "https://example.com/credits");

    manage(node, "credits add acme calls 3 --idempotency-key order-1").await;
    assert_eq!(passes(&nodes, 5, "GET /", &key).await, 3);
    manage(node, "accounts set acme --plan pro").await;
    assert_eq!(passes(&nodes, 9, "POST /", &key).await, 9);
    assert_eq!(invoice(node, "acme").await, ["12,3,7,0.014"]);

    let (_, event) = Wire::accept(&billing).await;
    let body: Value = event.json();
    assert!(body["type"] == "quota.threshold" && body["data"]["account"] == "acme", "{body}");
    assert!(event.header("webhook-signature").unwrap().starts_with("v1,"));
}

#[tokio::test]
async fn three_nodes_take_over_from_one_and_share_limits_and_usage() {
    let (api, store, database) = (Upstream::start().await, Redis::valkey(), Postgres::start());
    let (mut old, _billing) = one_node(&api).await;
    let (acme, globex) = (sign_up(&old, "acme", "pro").await, sign_up(&old, "globex", "free").await);
    let gone = sign_up(&old, "gone", "free").await;
    manage(&old, "accounts delete gone").await;
    manage(&old, "credits add globex calls 100 --idempotency-key order-1").await;
    // More than one statement's worth of rows.
    let sheet = old.folder.path().join("keys.csv");
    let rows = (0..4200).map(|number| format!("bulk-{number},imported-key-{number},free\n"));
    fs::write(&sheet, format!("account,key,plan\n{}", String::from_iter(rows))).unwrap();
    manage(&old, &format!("keys import {}", sheet.display())).await;
    let listings = async |node: &Tidegate| {
        let lines =
            ["accounts list --prefix g --csv", "keys list acme --csv", "credits history globex --csv"];
        join_all(lines.map(|line| manage(node, line))).await
    };
    let before = listings(&old).await;
    for _ in 0..14 {
        assert_eq!(call(&old, "GET /", &acme).await.status(), 200);
    }
    // Its last calls are then still in the journal.
    old.signal("KILL").await;
    old.exit_code().await;

    let policy = fleet_policy(&api, &store, &database);
    fs::write(old.folder.path().join("fleet.yaml"), &policy).unwrap();
    let copy = async |file: &str| {
        let mut command = tidegate(&format!("database copy {file} -c fleet.yaml"));
        let output = soon("the copy", command.current_dir(&old.folder).output()).await.unwrap();
        (output.status.success(), String::from_utf8(output.stderr).unwrap())
    };
    for (file, succeeds, words) in [
        ("missing.db", false, "there is no file"),
        ("keys.csv", false, "not a database"),
        ("tidegate.db", true, "copied"),
        ("tidegate.db", false, "has accounts or usage already"),
    ] {
        let outcome = copy(file).await;
        assert!(outcome.0 == succeeds && outcome.1.contains(words), "{file}: {outcome:?}");
    }

    let nodes = join_all([(); 3].map(|()| serve(&policy))).await;
    assert!(copy("tidegate.db").await.1.contains("a node has joined"));
    assert_eq!(listings(&nodes[0]).await, before);
    assert_eq!(call(&nodes[0], "GET /", &gone).await.status(), 401);
    assert_eq!(passes(&nodes, 3, "GET /", "X-API-Key: imported-key-4199").await, 3);
    assert_eq!(passes(&nodes, 6, "GET /", &acme).await, 6);
    assert_eq!(invoice(&nodes[1], "acme").await, ["12,0,8,0.016"]);

    manage(&nodes[2], "credits add globex calls 100 --idempotency-key order-1").await;
    assert_eq!(passes(&nodes, 30, "GET /", &globex).await, 20, "one burst for all three");
    assert_eq!(invoice(&nodes[0], "globex").await, ["10,10,0,0"]);
    assert!(manage(&nodes[1], "credits show globex --csv").await.ends_with(",90"));

    manage(&nodes[0], "accounts disable acme").await;
    eventually("the others to hear", async || call(&nodes[2], "GET /", &acme).await.status() == 401).await;
}
