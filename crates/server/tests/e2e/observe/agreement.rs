//! Replay makes the decisions that the gateway made.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Request, Response};
use hyper::body::Incoming;
use serde_json::{Value, json};

use super::{ACCOUNTS, ACME, BOLT, get, lines};
use crate::support::{BINARY, Tidegate, Upstream, curl, full, run};

const CLIENTS: u64 = 16;
const REQUESTS_EACH: u64 = 150;

/// Periods are short, so that counters refill during the run and many decisions are close.
const POLICY: &str = "
access_log: access.log
identity: {trusted_proxies: [127.0.0.1], api_key: {header: x-api-key, query: k}}
networks: {deny: [203.0.113.3]}
routes:
  - {name: write, path: /write, scopes: [write]}
  - {name: dear, path: /bucket/dear, cost: 2, auth: optional}
  - {name: rest, path: /**, auth: optional}
limits:
  bucket:
    rate: 5/s
    burst: 2
    by: account
    when: {path: /bucket/**}
    overrides: [{when: {plan: pro}, rate: 20/s, burst: 4}]
  fixed: {rate: 2/s, algorithm: fixed-window, by: 'header:x-tenant', when: {path: /fixed}}
  anchored: {rate: 2/s, algorithm: anchored-window, by: 'query:session', when: {path: /anchored}}
  sliding: {rate: 3/s, algorithm: sliding-window, by: api_key, when: {path: /sliding, 'query:page': ['0', '1']}}
  failures: {rate: 2/s, algorithm: sliding-log, by: global, count: {status: [401]}, when: {path: /login}}
  leaky: {rate: 10/s, algorithm: leaky-bucket, queue: 1, by: global, when: {path: /leaky}}
  tokens: {rate: 100/s, by: global, cost: {estimate: 20, from: 'json:used'}, when: {path: /tokens}}
  units: {rate: 100/s, by: global, cost: {estimate: 20, from: 'header:x-used'}, when: {path: /units}}
  bytes: {rate: 50/s, by: global, cost: {estimate: 20, from: response-bytes}, when: {path: /bytes}}
  slots: {concurrent: 1, by: global, when: {path: /slots}}
  blocks: {rate: 2/s, block: 1s, by: ip, when: {path: /blocks}}
  trial: {rate: 10/s, by: [ip, user_agent], shadow: true}
";
const PATHS: [&str; 13] = [
    "slots",
    "leaky",
    "write",
    "bucket/dear",
    "bucket/cheap",
    "fixed",
    "anchored",
    "sliding",
    "login",
    "tokens",
    "units",
    "bytes",
    "blocks",
];

async fn client(tidegate: &Tidegate, seed: u64) -> Vec<u16> {
    let (mut wire, mut random, mut statuses) =
        (tidegate.connect().await, fastrand::Rng::with_seed(seed), vec![]);
    for turn in 0..REQUESTS_EACH as usize {
        // At first they all go to one path at once, so that its limit is used up however slow the machine is.
        let path = PATHS.get(turn / 4).unwrap_or(&PATHS[random.usize(..PATHS.len())]);
        let mut target =
            format!("/{path}?session=s{}&page={}&used={}", random.u8(..2), random.u8(..3), random.u8(..40));
        let mut headers = vec![
            format!("X-Forwarded-For: 203.0.113.{}", random.choice([1, 1, 1, 1, 2, 2, 2, 3]).unwrap()),
            format!("X-Tenant: {}", random.choice(["blue", "-", "sk_live_1"]).unwrap()),
            "User-Agent: test".to_owned(),
        ];
        match random.u8(..8) {
            0..3 => headers.push(format!("X-Api-Key: {ACME}")),
            3..5 => target += &format!("&k={BOLT}"),
            5 if *path == "write" => headers.push("X-Api-Key: wrong".to_owned()),
            _ => {}
        }
        statuses.push(
            get(&mut wire, &target, &Vec::from_iter(headers.iter().map(String::as_str))).await.status(),
        );
    }
    statuses
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replay_agrees_with_the_gateway_on_each_decision() {
    let upstream = Upstream::with(|request: Request<Incoming>| async move {
        let used = request.uri().query().unwrap().split("used=").nth(1).unwrap().split('&').next().unwrap();
        let used: u64 = used.parse().unwrap();
        tokio::time::sleep(Duration::from_millis(used / 2)).await;
        let status = if request.uri().path() == "/login" && used > 10 { 401 } else { 200 };
        let body = full(Bytes::from(json!({"used": used}).to_string()));
        Response::builder().status(status).header("x-used", used).body(body).unwrap()
    })
    .await;
    let tidegate = Tidegate::before(&upstream.url, &format!("{POLICY}{ACCOUNTS}")).await;
    let statuses = join_all((0..CLIENTS).map(|seed| client(&tidegate, seed))).await.concat();
    let logged = lines(&tidegate, "access.log", statuses.len()).await;
    let refused = logged.iter().filter(|line| line["decision"] == "refused").count();
    assert_eq!(refused, statuses.iter().filter(|status| **status == 429).count());

    let all = |key| {
        BTreeSet::from_iter(logged.iter().filter_map(|line| line[key].as_str().or(line[key][0].as_str())))
    };
    assert_eq!(all("decision"), ["allowed", "delayed", "forbidden", "refused", "unauthorized"].into());
    assert_eq!((all("refused_by").len(), all("shadow_refused_by").len()), (11, 1), "{:?}", all("refused_by"));
    assert!(all("reason").contains("The client is blocked."));

    let (policy, log) = (tidegate.policy_path(), tidegate.folder.path().join("access.log"));
    let replay = async |more: &[&str]| {
        let arguments = [&["replay", "--json", "-c", policy.to_str().unwrap(), log.to_str().unwrap()], more];
        let output = run(BINARY, &arguments.concat()).await;
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let values = serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>();
        values.map(Result::unwrap).collect::<Vec<_>>()
    };
    let replayed = replay(&["--decisions"]).await;
    assert_eq!(replayed.len(), logged.len());
    let names = |list: &Value| list.as_array().cloned().unwrap_or_default();
    for again in &replayed {
        let live = &logged[again["line"].as_u64().unwrap() as usize - 1];
        assert_eq!(live["decision"], again["decision"], "{live}\n{again}");
        assert_eq!(names(&live["refused_by"]), names(&again["refused_by"]), "{live}\n{again}");
        if live["reason"].is_null() {
            assert_eq!(
                names(&live["shadow_refused_by"]),
                names(&again["shadow_refused_by"]),
                "{live}\n{again}"
            );
        }
    }
    assert_eq!(replay(&[]).await[0]["agreement"], json!({"same": logged.len(), "different": 0}));
}

#[tokio::test]
async fn replay_and_explain_know_which_method_a_request_stands_for() {
    let upstream = Upstream::start().await;
    let policy = "access_log: access.log\nlimits: {it: {rate: 1/hour, when: {method: [GET, DELETE]}}}";
    let tidegate = Tidegate::before(&upstream.url, policy).await;
    let (url, header) = (tidegate.url("/"), "X-HTTP-Method-Override: DELETE");
    assert_eq!(curl(&["-XPOST", "-H", header, &url]).await.status(), 200);
    assert_eq!(curl(&["-XPOST", "-H", header, &url]).await.status(), 429);
    lines(&tidegate, "access.log", 2).await;

    let (policy, log) = (tidegate.policy_path(), tidegate.folder.path().join("access.log"));
    let (policy, log) = (policy.to_str().unwrap(), log.to_str().unwrap());
    let replayed = run(BINARY, &["replay", "--json", "-c", policy, log]).await.stdout;
    assert_eq!(
        serde_json::from_slice::<Value>(&replayed).unwrap()["agreement"],
        json!({"same": 2, "different": 0})
    );
    let explained = run(BINARY, &["explain", "-c", policy, "-XPOST", "-H", header, "/"]).await.stdout;
    let explained = String::from_utf8(explained).unwrap();
    assert!(
        explained.contains("may take this for DELETE") && !explained.contains("only when"),
        "{explained}"
    );
}
