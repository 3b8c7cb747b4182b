//! The ledger against what clients received, while nodes are killed and the database comes and goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use http::Response;
use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate_testbed::Postgres;
use tokio::process::Command;
use tokio::task::{JoinSet, block_in_place};

use super::{ADMIN, ANN, BOB, Shop, call, send};
use crate::support::{BINARY, Tidegate, Upstream, Wire, eventually, full, run, soon};

const CONNECTIONS: u64 = 6;
const ESTIMATE: u64 = 3;
const WORDS: u64 = 7;
const ALLOWANCE: u64 = 1500;

/// Ann never runs out, and her calls have a cost that is settled afterwards too. Bob has an allowance.
fn policy(database: &str) -> String {
    format!(
        "database: {database}
routes: [{{name: edit, method: PUT, scopes: [write]}}, {{name: open, path: /open, auth: optional}}]
quotas:
  calls: {{included: 10000000/month, overrides: [{{when: {{account: bob}}, included: {ALLOWANCE}/month}}]}}
  words: {{included: unlimited, when: {{account: ann}}, cost: {{estimate: {ESTIMATE}, from: 'json:words'}}}}"
    )
}

async fn api() -> Upstream {
    Upstream::with(async |_| Response::new(full(json!({"words": WORDS}).to_string()))).await
}

/// After an outage the admin API has a connection of its own to make again.
async fn until_usage_is_readable(shop: &Shop) {
    let is_readable = async || call(shop.admin, "GET /v1/usage", &[ADMIN], "").await.status() == 200;
    eventually("usage to be readable", is_readable).await;
}

/// What one account's clients saw.
#[derive(Debug, Default)]
struct Seen {
    served: AtomicU64,
    refused: AtomicU64,
    unavailable: AtomicU64,
    /// Calls that were sent and had no whole answer. Only these may be billed or not.
    cut_off: AtomicU64,
}

impl Seen {
    /// Waits for `count` more of one kind.
    async fn more(&self, count: u64, kind: fn(&Self) -> &AtomicU64) {
        let wanted = kind(self).load(SeqCst) + count;
        eventually("more answers", async || kind(self).load(SeqCst) >= wanted).await;
    }

    fn include(&self, other: &Self) {
        self.served.fetch_add(other.served.load(SeqCst), SeqCst);
        self.cut_off.fetch_add(other.cut_off.load(SeqCst), SeqCst);
    }

    #[track_caller]
    fn assert_billed(&self, units: u64, each: u64) {
        let (served, cut_off) = (self.served.load(SeqCst), self.cut_off.load(SeqCst));
        assert!((served * each..=(served + cut_off) * each).contains(&units), "{units} units for {self:?}");
    }
}

/// Clients that call without a pause. Each ends when its node does.
#[derive(Default)]
struct Load {
    clients: JoinSet<()>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    fn add(&mut self, shop: &Shop, key: &'static str, seen: &Arc<Seen>) {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let (name, value) = key.split_once(": ").unwrap();
        for _ in 0..CONNECTIONS {
            let (client, url) = (client.clone(), shop.node.url("/"));
            let (seen, is_over) = (Arc::clone(seen), Arc::clone(&self.is_over));
            self.clients.spawn(async move {
                while !is_over.load(SeqCst) {
                    let call = async {
                        let response = client.get(&url).header(name, value).send().await?;
                        let status = response.status().as_u16();
                        response.bytes().await.map(|_| status)
                    };
                    let (kind, pause) = match call.await {
                        Ok(200) => (&seen.served, 0),
                        Ok(429) => (&seen.refused, 5),
                        Ok(503) => (&seen.unavailable, 5),
                        Ok(status) => panic!("a client got {status}"),
                        Err(error) if error.is_connect() => return,
                        Err(_) => (&seen.cut_off, 50),
                    };
                    kind.fetch_add(1, SeqCst);
                    if pause > 0 {
                        tokio::time::sleep(Duration::from_millis(pause)).await;
                    }
                }
            });
        }
    }

    async fn finish(self) {
        self.is_over.store(true, SeqCst);
        soon("the clients to end", self.clients.join_all()).await;
    }
}

/// Ann and Bob, each with what their clients saw.
#[derive(Default)]
struct Customers {
    ann: Arc<Seen>,
    bob: Arc<Seen>,
}

impl Customers {
    /// Also returns what Ann sees of this node, which is yet to be included in her total.
    fn call(&self, shop: &Shop) -> (Load, Arc<Seen>) {
        let (mut load, anns) = (Load::default(), Arc::default());
        load.add(shop, ANN, &anns);
        load.add(shop, BOB, &self.bob);
        (load, anns)
    }

    /// Lets Bob spend what he has left on this node, and compares the books.
    async fn audit(&self, shop: &Shop) {
        let mut load = Load::default();
        load.add(shop, BOB, &self.bob);
        shop.comes_to_have_used("bob", "calls", ALLOWANCE).await;
        self.bob.more(20, |seen| &seen.refused).await;
        load.finish().await;
        assert_eq!(shop.used("bob", "calls").await, ALLOWANCE);
        self.bob.assert_billed(ALLOWANCE, 1);
        self.ann.assert_billed(shop.used("ann", "calls").await, 1);
        self.ann.assert_billed(shop.used("ann", "words").await, WORDS);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_sqlite_every_answered_call_is_stored_once_through_repeated_kills() {
    let (api, policy, customers) = (api().await, policy("tidegate.db"), Customers::default());
    let mut folder = TempDir::new().unwrap();
    for signal in ["KILL", "KILL", "KILL", "TERM", "KILL", "KILL", "KILL", "KILL"] {
        let shop = Shop::open_in(folder, &api.url, &policy).await;
        // Checked each time, so that a loss cannot hide among the doubtful calls of later rounds.
        let before = [shop.used("ann", "calls").await, shop.used("ann", "words").await];
        let (load, round) = customers.call(&shop);
        round.more(30, |seen| &seen.served).await;
        folder = shop.stop(signal).await;
        load.finish().await;

        let shop = Shop::open_in(folder, &api.url, &policy).await;
        round.assert_billed(shop.used("ann", "calls").await - before[0], 1);
        round.assert_billed(shop.used("ann", "words").await - before[1], WORDS);
        customers.ann.include(&round);
        folder = shop.stop("KILL").await;
    }
    customers.audit(&Shop::open_in(folder, &api.url, &policy).await).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn on_postgres_two_nodes_lose_and_double_nothing_through_kills_and_restarts() {
    let (api, mut database) = (api().await, block_in_place(Postgres::start));
    let (policy, customers) = (policy(&database.url()), Customers::default());
    let steady = Shop::open(&api.url, &policy).await;
    let mut steady_load = Load::default();
    steady_load.add(&steady, ANN, &customers.ann);
    for round in 0..4 {
        let doomed = Shop::open(&api.url, &policy).await;
        let (mut load, own) = customers.call(&doomed);
        // Only now, so that Bob has units left for a node to die with.
        load.add(&steady, BOB, &customers.bob);
        own.more(20, |seen| &seen.served).await;
        if round % 2 == 1 {
            block_in_place(|| if round == 1 { database.stop() } else { database.kill() });
            own.more(10, |seen| &seen.unavailable).await;
            block_in_place(|| database.restart());
            own.more(20, |seen| &seen.served).await;
        }
        doomed.stop("KILL").await;
        load.finish().await;
        customers.ann.include(&own);
    }
    steady_load.finish().await;
    until_usage_is_readable(&steady).await;
    customers.audit(&steady).await;
    assert_eq!(steady.node.log_lines(Postgres::PASSWORD), [""; 0]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn while_the_database_is_away_nothing_is_served_that_cannot_be_recorded() {
    let ((server, url), mut database) = (Wire::listen().await, block_in_place(Postgres::start));
    let shop = Shop::open(&url, &policy(&database.url())).await;
    let start =
        async |key| (send(shop.node.address, "GET /", &[key], "").await, Wire::accept(&server).await.0);
    let (mut streaming, mut stream) = start(ANN).await;
    stream.send("HTTP/1.1 200 OK\r\nContent-Length: 12\r\n\r\n{\"words\"").await;
    assert_eq!(streaming.head().await.status(), 200);
    let (mut waiting, mut upstream) = start(BOB).await;
    let anns = json!({"headers": {"x-api-key": "secret-of-ann"}});
    let reservation = shop.ask("/v1/check", anns.clone()).await.json()["reservation"].clone();
    let settle =
        async || shop.ask("/v1/settle", json!({"reservation": reservation, "cost": 50})).await.status();

    block_in_place(|| database.stop());
    upstream.send("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n").await;
    let answer = waiting.message().await;
    assert_eq!((answer.status(), answer.header("retry-after")), (503, Some("1")));
    stream.send(": 7}").await;
    assert_eq!(streaming.rest().await, "{\"words\"", "the answer must not look complete");
    assert_eq!(shop.statuses("GET /", &[BOB]).await, [503; 3]);
    assert_eq!((shop.ask("/v1/check", anns).await.status(), settle().await), (503, 503));
    assert_eq!(shop.ask("/v1/check", json!({"path": "/open"})).await.status(), 200);

    block_in_place(|| database.restart());
    eventually("the settlement to be taken", async || settle().await == 200).await;
    until_usage_is_readable(&shop).await;
    assert_eq!(shop.used("bob", "calls").await, 0);
    assert_eq!((shop.used("ann", "calls").await, shop.used("ann", "words").await), (2, ESTIMATE + 50));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_key_a_plan_change_and_a_revocation_reach_the_other_node_within_two_seconds() {
    let (api, database) = (api().await, block_in_place(Postgres::start));
    let policy = policy(&database.url());
    let (here, there) = (Shop::open(&api.url, &policy).await, Shop::open(&api.url, &policy).await);
    // A stalled machine can make any one change late, so the quickest of a few is judged.
    let mut quickest = [Duration::MAX; 3];
    for attempt in 0..5 {
        let account = format!("acme-{attempt}");
        let (id, key) = here.enrol(&account, "free").await;
        let time_until = async |status| {
            let start = Instant::now();
            eventually("the change", async || there.statuses("PUT /", &[&key]).await == [status]).await;
            start.elapsed()
        };
        let issued = time_until(403).await;
        here.manage(&format!("PUT /v1/accounts/{account}"), json!({"plan": "pro"})).await;
        let changed = time_until(200).await;
        here.manage(&format!("DELETE /v1/keys/{id}"), Value::Null).await;
        for (best, time) in quickest.iter_mut().zip([issued, changed, time_until(401).await]) {
            *best = time.min(*best);
        }
        if quickest.iter().all(|time| *time < Duration::from_secs(2)) {
            return;
        }
    }
    panic!("the changes took at least {quickest:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_file_that_cannot_grow_gives_503_and_loses_nothing() {
    let (api, policy) = (api().await, policy("tidegate.db"));
    let shop = Shop::open(&api.url, &policy).await;
    let (base, folder) = (shop.base.clone(), shop.stop("TERM").await);
    let script = ["-c", "echo $$ > pid; exec \"$0\" serve -c policy.yaml", BINARY];
    let node = Tidegate::launch(folder, Command::new("sh").args(script)).await;
    let pid = std::fs::read_to_string(node.folder.path().join("pid")).unwrap();
    let (service, admin) = (node.listener("service", 0).await, node.listener("admin", 0).await);
    let (shop, customers) = (Shop { node, service, admin, base }, Customers::default());
    let (load, anns) = customers.call(&shop);
    anns.more(20, |seen| &seen.served).await;
    let limit_files = async |size: &str| {
        assert!(run("prlimit", &["--pid", pid.trim(), &format!("--fsize={size}:")]).await.status.success());
    };
    limit_files("0").await;
    anns.more(20, |seen| &seen.unavailable).await;
    assert_eq!(shop.statuses("GET /open", &[]).await, [200]);
    limit_files("unlimited").await;
    anns.more(20, |seen| &seen.served).await;
    load.finish().await;
    anns.assert_billed(shop.used("ann", "calls").await, 1);
    customers.bob.assert_billed(shop.used("bob", "calls").await, 1);
}
