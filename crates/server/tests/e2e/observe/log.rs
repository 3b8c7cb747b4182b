//! What a line says, and what it never does.

use serde_json::{Value, json};

use super::{ACCOUNTS, ACME, get, lines};
use crate::support::{Tidegate, Upstream, curl};

fn assert_has(line: &Value, wanted: Value) {
    wanted
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(key, value)| assert_eq!(&line[key], value, "{key} of {line}"));
}

#[tokio::test]
async fn a_line_tells_the_decision_and_the_trace_which_passes_through() {
    let upstream = Upstream::start().await;
    let policy = format!("access_log: a.log\nlimits: {{api: {{rate: 1/hour, by: account}}}}{ACCOUNTS}");
    let tidegate = Tidegate::before(&upstream.url, &policy).await;
    let (trace, state) = ("4bf92f3577b34da6a3ce929d0e0e4736", "a=1, b=two");
    let parent = format!("00-{trace}-00f067aa0ba902b7-01");
    let headers =
        [&*format!("X-Api-Key: {ACME}"), &format!("traceparent: {parent}"), &format!("tracestate: {state}")];
    let mut wire = tidegate.connect().await;
    get(&mut wire, "/a?page=2", &headers).await;
    let refusal = get(&mut wire, "/b", &[headers[0], "traceparent: 00-nonsense", "User-Agent: a\"b\\"]).await;

    let sent = upstream.last_request();
    assert_eq!((sent.header("traceparent"), sent.header("tracestate")), (Some(&*parent), Some(state)));
    let lines = lines(&tidegate, "a.log", 2).await;
    assert_has(
        &lines[0],
        json!({"client": "127.0.0.1", "target": "/a?page=2", "account": "acme", "plan": "pro"}),
    );
    assert_has(&lines[0], json!({"decision": "allowed", "status": 200, "trace_id": trace}));
    assert_has(
        &lines[1],
        json!({"decision": "refused", "refused_by": ["api"], "status": 429, "trace_id": null}),
    );
    assert_has(&lines[1], json!({"bytes": refusal.body.len(), "user_agent": "a\"b\\"}));
}

#[tokio::test]
async fn credentials_and_addresses_stay_out() {
    let upstream = Upstream::start().await;
    let policy = "
access_log: {path: a.log, mask_addresses: true, mask: [Voucher]}
identity: {trusted_proxies: [127.0.0.1], api_key: {query: k}}
routes: [{name: reset, path: '/reset/{token}', auth: optional}, {name: rest, path: /**, auth: optional}]
limits:
  a: {rate: 9/s, by: ['header:authorization', 'cookie:id', 'query:k', 'header:x-forwarded-for', 'header:referer']}";
    let tidegate = Tidegate::before(&upstream.url, &format!("{policy}{ACCOUNTS}")).await;
    let names = [
        "k",
        "%6b",
        "Access_Token",
        "api-key",
        "%74oken",
        "user[pass]",
        "X-Amz-Signature",
        "code",
        "voucher",
    ];
    let mut targets = Vec::from(names.map(|name| format!("/?page=2&{name}=hunter2")));
    targets.extend(
        [
            "/?next=%2Fa%3Ftoken%3Dhunter2",
            "/?a=1;secret=hunter2",
            "/?tg_hunter2",
            "/?db=redis://me:hunter2@db",
            "/reset/hunter2",
            "/cart;jsessionid=hunter2",
            "/hooks/sk_live_hunter2",
        ]
        .map(str::to_owned),
    );
    let headers = [
        "Authorization: Basic hunter2",
        "Cookie: id=hunter2",
        "X-Forwarded-For: 203.0.113.77",
        "Referer: https://a.test/?token=hunter2",
        "User-Agent: app (token=hunter2)",
    ];
    let mut wire = tidegate.connect().await;
    for target in &targets {
        get(&mut wire, target, &headers).await;
    }
    let lines = lines(&tidegate, "a.log", targets.len()).await;
    for line in lines.iter().map(Value::to_string) {
        assert!(!line.contains("hunter2") && !line.contains("113.77"), "{line}");
    }
    assert_has(
        &lines[0],
        json!({"client": "203.0.113.0", "target": "/?page=2&k=***", "credential": "wrong"}),
    );
    assert_eq!(lines[0]["digests"]["cookie:id"].as_str().unwrap().len(), 16);
    assert_eq!(lines[0]["digests"], lines[1]["digests"]);
}

#[tokio::test]
async fn a_search_in_any_script_is_answered_and_logged() {
    let upstream = Upstream::start().await;
    let tidegate = Tidegate::before(&upstream.url, "access_log: a.log\nlimits: {api: 9/s}").await;
    let target = "/search?q=%E6%97%A5%E6%9C%AC%E8%AA%9E+books";
    assert_eq!(get(&mut tidegate.connect().await, target, &[]).await.status(), 200);
    assert_has(&lines(&tidegate, "a.log", 1).await[0], json!({"target": target}));
}

#[tokio::test]
async fn each_decision_of_the_service_has_a_line() {
    let tidegate = Tidegate::service("access_log: a.log\nlimits: {api: 2/hour}").await;
    let post = async |path, body: Value| {
        curl(&["-H", "Content-Type: application/json", "-d", &body.to_string(), &tidegate.url(path)]).await
    };
    post("/v1/check", json!({"ip": "203.0.113.7", "path": "/a", "cost": 2})).await;
    lines(&tidegate, "a.log", 1).await;
    let original = ["X-Original-URI: /b", "X-Original-Method: PUT", "X-Real-IP: 203.0.113.7"];
    get(&mut tidegate.connect().await, "/v1/auth/nginx", &original).await;
    let entries = json!([{"key": "remote_address", "value": "203.0.113.7"}]);
    post("/json", json!({"domain": "shop", "descriptors": [{"entries": entries}]})).await;

    let lines = lines(&tidegate, "a.log", 3).await;
    assert_has(&lines[0], json!({"target": "/a", "caller_cost": 2, "decision": "allowed", "status": null}));
    assert_has(&lines[1], json!({"method": "PUT", "target": "/b", "no_response": true, "status": 429}));
    assert_has(&lines[2], json!({"domain": "shop", "client": "203.0.113.7", "refused_by": ["api"]}));
}
