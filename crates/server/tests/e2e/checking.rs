//! `tidegate check` and `tidegate explain`.

use std::fs;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::support::BINARY;

fn command(folder: &TempDir, policy: &str, arguments: &[&str]) -> Command {
    fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    let mut command = Command::new(BINARY);
    command.current_dir(folder).args(arguments).args(["-c", "policy.yaml"]);
    command
}

/// The exit status, standard output and standard error.
async fn outcome(policy: &str, arguments: &[&str]) -> (i32, String, String) {
    let folder = TempDir::new().unwrap();
    let mut command = tokio::process::Command::from(command(&folder, policy, arguments));
    let output = crate::support::soon("the exit", command.kill_on_drop(true).output()).await.unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, error)
}

#[track_caller]
fn assert_says(text: &str, phrases: &[&str]) {
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in:\n{text}"));
}

#[tokio::test]
async fn check_names_what_the_services_protocols_cannot_enforce() {
    let policy = "
service: {}
limits:
  plain: 1/s
  queue: {rate: 1/s, algorithm: leaky-bucket}
  team: {rate: 1/s, by: 'attr:team', when: {path: /a}}";
    let (status, out, error) = outcome(policy, &["check"]).await;
    assert_eq!((status, &*error), (0, ""));
    let limits: Vec<_> = out.split("\n\n").collect();
    assert!(!limits[0].contains("Envoy") && !limits[0].contains("forward auth"), "{out}");
    assert_says(limits[1], &["forward auth and Envoy's rate limit calls cannot hold a request"]);
    assert_says(limits[2], &["forward auth has no attr:team", "Envoy's rate limit calls have no path"]);
}

#[tokio::test]
async fn check_states_each_worst_case() {
    let policy = "
limits:
  bucket: {rate: 10/s, burst: 25, wait: 2s, overrides: [{when: {ip: 10.0.0.0/8}, rate: 1000/s}]}
  window: {rate: 100/min, algorithm: fixed-window, by: 'header:x-team', if_missing: skip, shadow: true}
  queue: {rate: 20/s, algorithm: leaky-bucket, queue: 100, by: global, when: {path: /old/**}}
  closed: 0/s";
    let (status, out, error) = outcome(policy, &["check"]).await;
    assert_eq!((status, &*error), (0, ""));
    assert_says(
        &out,
        &[
            "at most 35 requests in any second, each held for up to 2s",
            "at most 2,000 requests in any second",
            "if enforced, at most 200 requests in any minute",
            "no header:x-team escapes this limit",
            "everyone together, when path is /old/**",
            "at most 20 requests in any second, each held for up to 5s",
            "refuses every request",
        ],
    );
}

#[tokio::test]
async fn check_and_serve_reject_a_by_that_nothing_supplies() {
    let start = "listen: 127.0.0.1:0\nupstream: http://127.0.0.1:3000\nlimits:\n";
    for by in ["user", "account", "claim:sub", "country", "client_region", "route", "region", "attr:team"] {
        let policy = format!("{start}  api: {{rate: 1/s, by: [ip, '{by}']}}");
        let (checked, served) = (outcome(&policy, &["check"]).await, outcome(&policy, &["serve"]).await);
        assert_eq!((checked.0, &checked), (1, &served));
        assert_says(&checked.2, &["line 4", &format!("counts by `{by}`")]);
    }
    let supplied =
        "region: eu\nroutes: [{path: /a}]\nlimits: {api: {rate: 1/s, by: [region, route, 'attr:team']}}";
    assert_eq!(outcome(supplied, &["check"]).await.0, 0);
    assert_eq!(outcome("upstream: nowhere", &["check"]).await.0, 1);
    assert_eq!(outcome("listen: 9090\nadmin: {}", &["check"]).await.0, 1);
}

#[tokio::test]
async fn check_finds_the_hidden_routes_among_thousands() {
    let routes: String =
        (0..3000).map(|n| format!("  - {{name: r{n}, path: '/api/{{v}}/{n}/**'}}\n")).collect();
    let last = "  - {path: [/API/v1/77/a, /api/v2/77]}\n  - {path: [/api/v1/77/a, /api/v1/x]}\n";
    let (_, out, error) = outcome(&format!("routes:\n{routes}{last}"), &["check"]).await;
    assert_says(&out, &["1 warning"]);
    assert_says(&error, &["`route-3001` is never taken, because `r77`"]);
}

#[tokio::test]
async fn check_warns_of_what_can_never_take_effect() {
    let policy = "routes:
  - {name: api, path: /api/**, cost: 50}
  - {name: users, path: '/api/users/{id}'}
  - {name: login, path: /login}
limits:
  small: 10/s
  elsewhere: {rate: 10/s, when: {route: login}}
  spared: {rate: 10/s, unless: {path: /api/**}}
  pro: {rate: 100/s, when: {plan: pro}}
  dear: {rate: 100/s, cost: 101}";
    let (status, out, error) = outcome(policy, &["check"]).await;
    assert_eq!(status, 0);
    assert_says(&out, &["4 warnings"]);
    assert_says(
        &error,
        &[
            "line 2: route `api` costs 50, which never fits in `small`",
            "line 3: route `users` is never taken",
            "line 9: this never matches",
            "line 10: a cost of 101 never fits",
        ],
    );
}

#[tokio::test]
async fn a_thousand_limits_take_a_line_each_and_survive_a_closed_pipe() {
    let policy =
        (0..1000).fold("limits:\n".to_owned(), |policy, number| format!("{policy}  l{number}: 5/s\n"));
    assert_eq!(outcome(&policy, &["check"]).await.1.lines().count(), 1001);
    let (folder, (reader, writer)) = (TempDir::new().unwrap(), std::io::pipe().unwrap());
    drop(reader);
    let output =
        command(&folder, &policy, &["check"]).stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[tokio::test]
async fn explain_follows_a_request() {
    let policy = "
upstream: http://127.0.0.1:3000
upstreams: {edits: {servers: [http://127.0.0.1:3001]}}
identity: {trusted_proxies: 10.0.0.1}
routes: [{name: edit, host: api.example.com, path: '/users/{id}', method: PUT, cost: 3, upstream: edits}]
limits:
  writes: {rate: 10/s, by: [ip, 'header:x-api-key'], when: {route: edit}}
  search: {rate: 10/s, when: {path: /search}}";
    let headers = ["-H", "X-Forwarded-For: 198.51.100.7", "-H", "X-Api-Key: hunter2"];
    let request = ["explain", "-X", "put", "--ip", "10.0.0.1", "https://api.example.com/users/7"];
    let (status, out, _) = outcome(policy, &[&request[..], &headers].concat()).await;
    assert!(status == 0 && !out.contains("hunter2"), "{out}");
    assert_says(
        &out,
        &[
            "route:    edit",
            "upstream: edits (http://127.0.0.1:3001)",
            "spends 3, counted against ip 198.51.100.7",
            "search: only when path is /search",
        ],
    );
    let bare = outcome(policy, &["explain", "//Search/?q=1"]).await.1;
    assert_says(
        &bare,
        &["route:    none", "upstream: http://127.0.0.1:3000", "applies because path is /search"],
    );
    assert_eq!(outcome(policy, &["explain", "-H", "no colon", "/"]).await.0, 2);
    assert_eq!(outcome("limit: {}", &["explain", "/"]).await.0, 1);
}

#[tokio::test]
async fn check_and_explain_say_how_a_limit_is_shared_and_reach_no_store() {
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://:hunter2@{}", store.local_addr().unwrap());
    let policy = format!(
        "store: {url}\nstores: {{world: {{url: '{url}', on_store_failure: allow}}}}\nlimits:
          node: {{rate: 9/s, store: local}}
          own: {{rate: 100/min, grace: 10%, on_store_failure: deny}}
          all: {{rate: 1000/s, by: global, tolerance: 5%, store: world}}"
    );
    for arguments in [&["check"][..], &["explain", "/"]] {
        let (status, out, error) = outcome(&policy, arguments).await;
        assert_eq!((status, &*error, out.contains("hunter2")), (0, "", false));
        assert_says(
            &out,
            &[
                "110 with grace",
                "counted on each node alone",
                "exactly; while the store `default` is down, every request gets 503",
                "within 5%; while the store `world` is down, every request passes",
            ],
        );
    }
    store.set_nonblocking(true).unwrap();
    assert_eq!(store.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
}

#[tokio::test]
async fn check_rejects_a_hash_that_tells_no_clients_apart() {
    for (hash, complaint) in
        [("global", "tells clients apart"), ("user", "supplies `user`"), ("param:id", "path parameter")]
    {
        let policy =
            format!("upstreams: {{nodes: {{servers: 'http://127.0.0.1:1', balance: {{hash: '{hash}'}}}}}}");
        let (status, _, error) = outcome(&policy, &["check"]).await;
        assert_eq!(status, 1);
        assert_says(&error, &[complaint]);
    }
}

#[tokio::test]
async fn check_rejects_what_could_not_be_served() {
    for (policy, cause) in [
        ("listen: ['0.0.0.0:8080', '[::]:8080']", "takes IPv4 clients too"),
        ("listen: ['127.0.0.1:8080', '0.0.0.0:8080']", "another listener has this address"),
        ("listen: 8081\nservice: {}", "the decision service has this address"),
        ("admin:\nservice: {listen: 9090}", "the admin listener has this address"),
        ("listen: 9090\nadmin:", "the admin listener has this address"),
        ("listen: 8080\nupstream: http://localhost:8080/v1", "the gateway itself"),
        ("listen: ':8080'\nupstreams: {api: {servers: 'http://127.0.0.1:8080'}}", "the gateway itself"),
        ("workers: 10000", "the most is 1024"),
    ] {
        let (status, _, error) = outcome(policy, &["check"]).await;
        assert!(status == 1 && error.contains(cause), "{policy}\n{error}");
    }
    let apart = "listen: ['0.0.0.0:8080', '[::1]:8080']\nupstream: http://192.0.2.1:8080";
    assert_eq!(outcome(apart, &["check"]).await.0, 0);
}

#[tokio::test]
async fn explain_leaves_out_an_upstreams_path() {
    for policy in [
        "upstream: http://api.test/bot1:hunter2",
        "upstream: a\nupstreams: {a: {servers: 'http://api.test/hunter2'}}",
    ] {
        let (_, out, _) = outcome(policy, &["explain", "/"]).await;
        assert!(out.contains("http://api.test/...") && !out.contains("hunter2"), "{out}");
    }
}

#[tokio::test]
async fn what_the_access_log_takes_for_a_credential_is_hidden_here_too() {
    for attribute in ["attr:api_key", "query:sig", "header:x-signature", "header:x-jwt", "form:pwd"] {
        let policy = format!("limits: {{a: {{rate: 1/s, unless: {{'{attribute}': hunter2}}}}}}");
        let (_, out, _) = outcome(&policy, &["check"]).await;
        assert_says(&out, &[&format!("unless {attribute} is (hidden)")]);
        let (status, _, error) = outcome(&policy.replace("1/s", "1/x"), &["check"]).await;
        assert!(status == 1 && error.contains("1/x") && !error.contains("hunter2"), "{error}");
    }
    let (_, out, _) =
        outcome("limits: {a: {rate: 1/s, by: 'query:sig'}}", &["explain", "/?sig=hunter2"]).await;
    assert_says(&out, &["counted against query:sig (hidden)"]);
}

#[tokio::test]
async fn explain_finds_a_listed_key_wherever_the_gateway_does() {
    let digest = tidegate::policy::file::Digest(tidegate_ledger::digest(b"tg_sesame")).to_string();
    let id = &digest["sha256:".len()..][..12];
    let policy = format!(
        "identity: {{api_key: {{query: k}}}}\naccounts: {{acme: {{keys: '{digest}'}}}}
limits: {{own: {{rate: 1/s, when: {{api_key: '{id}'}}}}}}"
    );
    for request in [
        &["/?k=tg_sesame"][..],
        &["/", "-H", "Authorization: Bearer tg_sesame"],
        &["/", "-H", "X-Api-Key: tg_sesame"],
    ] {
        let (_, out, _) = outcome(&policy, &[&["explain"], request].concat()).await;
        assert_says(&out, &["caller:   account acme", "Meets 1 limit"]);
    }
}

#[tokio::test]
async fn check_takes_a_policy_with_every_section_and_opens_nothing() {
    let policy = r#"
listen: 127.0.0.1:8080
upstream: api
service: {listen: 127.0.0.1:8081}
admin: {listen: 127.0.0.1:9090, token: secret-of-the-admin}
store: redis://127.0.0.1:1
database: postgres://ann:secret-of-the-database@127.0.0.1:1/tidegate
region: eu
workers: 2
identity:
  trusted_proxies: [10.0.0.0/8]
  api_key: {header: x-api-key}
  jwt: {jwks: "https://127.0.0.1:1/jwks.json", issuer: "https://id.example.com", audience: api}
plans:
  free: {priority: 1, scopes: [read]}
  pro: {priority: 10, scopes: [read, write]}
upstreams:
  api:
    servers: [http://127.0.0.1:3000]
    concurrency: 100
    queue: {size: 1000, wait: 2s}
routes:
  - {name: edit-user, path: "/users/{id}", method: [PUT, DELETE], scopes: [write]}
  - {name: search, path: /search/**, auth: required, cost: 5}
  - {name: catalog, path: /catalog/**, auth: optional, cache: true}
  - {name: login, path: /login, auth: optional}
limits:
  anonymous: {rate: 100/min, by: ip, unless: {authenticated: true}}
  failed-logins: {rate: 5/15min, algorithm: sliding-log, by: "form:username", count: {status: [401]}, when: {route: login}}
  tokens: {rate: 90000/min, by: account, cost: {estimate: 2000, from: "json:usage.total_tokens"}, when: {path: /chat}}
  legacy: {rate: 20/s, algorithm: leaky-bucket, queue: 100, by: global, when: {path: /legacy/**}}
  exports: {concurrent: 3, by: account, when: {path: /exports/**}}
  everyone: {rate: 50000/s, by: global, tolerance: 5%}
  trial: {rate: 30/min, by: [ip, user_agent], shadow: true}
  calls:
    rate: 10/s
    burst: 20
    by: account
    overrides:
      - {when: {account: acme}, rate: unlimited}
      - {when: {plan: pro}, rate: 500/s, burst: 1000}
      - {when: {region: ap}, rate: 20/s}
quotas:
  calls-included:
    included: 1000/hour
    then: deny
    purchase_url: https://example.com/credits
    overrides:
      - {when: {plan: pro}, included: 100000/month, then: bill, price: "0.002", cap: 1000000}
"#;
    let (status, out, error) = outcome(policy, &["check"]).await;
    assert_eq!((status, &*error), (0, ""));
    assert_says(&out, &["failed-logins", "exports", "calls-included"]);
    assert!(!out.contains("secret-of"), "{out}");
}

#[tokio::test]
async fn check_rejects_accounts_that_could_not_work_and_repeats_no_secret() {
    for (policy, phrase) in [
        ("store: redis://127.0.0.1:1\nquotas: {calls: 1/day}", "set `database: postgres://...`"),
        ("database: mysql://ann:secret-of-ann@127.0.0.1/db", "expected a `postgres://` URL"),
        ("database: postgres://ann:secret-of-ann@127.0.0.1:port/db", "not of the form"),
        ("accounts: {ann: {keys: [secret-of-ann]}}", "not the key"),
        ("accounts: {ann: {billing_day: 32}}", "from 1 to 31"),
        ("routes: [{path: /a, auth: required}]", "nobody could use this route"),
        (
            "webhook: {url: 'https://127.0.0.1:port/secret-of-the-path', secret: secret-of-the-hook}",
            "http://",
        ),
        (
            "webhook: {url: 'http://127.0.0.1/', secret: secret-of-the-hook, thresholds: [0.5%]}",
            "whole percentage",
        ),
    ] {
        let (status, _, error) = outcome(&format!("{policy}\nlimits: {{all: 1/s}}"), &["check"]).await;
        assert!(status == 1 && error.contains(phrase) && !error.contains("secret-of"), "{policy}\n{error}");
    }
}

#[tokio::test]
async fn check_warns_of_a_route_for_head_below_one_for_get() {
    let policy = "routes:
  - {name: probe, path: /a, method: HEAD}
  - {name: read, path: [/a, /b], method: GET}
  - {name: late, path: /b, method: HEAD}";
    let (_, out, error) = outcome(policy, &["check"]).await;
    assert_says(&out, &["1 warning"]);
    assert_says(&error, &["route `late` is never taken, because `read` matches first"]);
}

#[tokio::test]
async fn check_warns_of_a_field_that_is_demanded_where_no_body_is_seen() {
    let policy = "service: {listen: 127.0.0.1:8081}
limits:
  logins: {rate: 5/min, by: 'form:username', if_missing: deny}
  lenient: {rate: 5/min, by: 'form:username'}";
    let (_, out, error) = outcome(policy, &["check"]).await;
    assert_says(&out, &["1 warning"]);
    assert_says(&error, &["line 3: forward auth sees no body, so `logins` refuses"]);
    let with_gateway = format!("{policy}\nlisten: 127.0.0.1:8080\nupstream: http://127.0.0.1:3000");
    assert_says(&outcome(&with_gateway, &["check"]).await.1, &["0 warnings"]);
}

#[tokio::test]
async fn check_warns_of_a_database_elsewhere_whose_certificate_goes_unchecked_by_default() {
    for (place, warns) in [
        ("db.test/a", true),
        ("127.0.0.1,db.test/a", true),
        ("db.test/a?sslmode=prefer", false),
        ("localhost/a", false),
        ("[::1]:5432/a", false),
        ("%2Frun%2Fpostgresql/a", false),
    ] {
        let (status, _, error) =
            outcome(&format!("database: 'postgres://ann:hunter2@{place}'"), &["check"]).await;
        assert_eq!((status, error.contains("sslmode=verify-full")), (0, warns), "{place}: {error}");
        assert!(!error.contains("hunter2"), "{error}");
    }
}
