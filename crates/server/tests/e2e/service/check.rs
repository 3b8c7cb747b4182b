//! `POST /v1/check` and its batch form.

use serde_json::{Value, json};
use tidegate_testbed::Redis;

use crate::support::{Tidegate, curl, h2load};

#[tokio::test]
async fn answers_as_the_gateway_would_with_the_figures_in_the_body() {
    let service = Tidegate::service("limits: {api: 2/hour, trial: {rate: 1/hour, shadow: true}}").await;
    let question = r#"{"ip": "203.0.113.7", "headers": {"content-type": "application/grpc"}}"#;
    let first = service.post("/v1/check", question).await;
    assert_eq!((first.status(), first.header("content-type")), (200, Some("application/json")));
    assert_eq!(first.header("x-ratelimit-remaining"), Some("1"));
    let limits = json!([{"name": "api", "limit": 2, "remaining": 1, "reset_ms": 1_800_000}]);
    assert_eq!(
        first.json(),
        json!({"status": 200, "allowed": true, "retry_after_ms": 0, "delay_ms": 0, "limits": limits})
    );

    service.post("/v1/check", question).await;
    let refused = service.post("/v1/check", question).await;
    let (body, wait) = (refused.json(), refused.header("retry-after").unwrap().parse::<u64>().unwrap());
    assert_eq!((refused.status(), refused.header("content-type")), (429, Some("application/problem+json")));
    assert_eq!((&body["allowed"], &body["violated-policies"]), (&json!(false), &json!(["api"])));
    assert_eq!(body["retry_after_ms"].as_u64().unwrap().div_ceil(1000), wait);

    let too_dear = service.check(json!({"ip": "203.0.113.8", "cost": 1e30})).await;
    assert_eq!((&too_dear["status"], &too_dear["retry_after_ms"]), (&json!(429), &Value::Null));
    for nothing in ["", " \n", "{}", r#"{"ip": null, "headers": null}"#] {
        assert_eq!(service.post("/v1/check", nothing).await.json()["limits"], json!([]));
    }
}

#[tokio::test]
async fn every_field_reaches_the_policy() {
    let service = Tidegate::service(
        "identity: {trusted_proxies: [10.0.0.0/8]}
limits:
  address: {rate: 9/hour, when: {ip: 203.0.113.7}}
  line: {rate: 9/hour, by: global, when: {method: PUT, path: /a/*, 'query:q': x, host: api.test}}
  header: {rate: 9/hour, by: 'header:x-key', if_missing: skip}
  attribute: {rate: 9/hour, by: 'attr:user', if_missing: skip}
  verified: {rate: 9/hour, by: global, when: {authenticated: true}}",
    )
    .await;
    let cases = [
        (r#"{"ip": "::ffff:203.0.113.7"}"#, "address 8"),
        (r#"{"ip": "10.0.0.1", "headers": {"X-Forwarded-For": ["1.1.1.1", "203.0.113.7"]}}"#, "address 7"),
        (r#"{"ip": "192.0.2.1", "headers": {"x-forwarded-for": "203.0.113.7"}}"#, ""),
        (r#"{"method": "PUT", "path": "\/a\/b?q=x", "host": "api.test:80", "cost": 2.0}"#, "line 7"),
        (r#"{"headers": {"X-Key": " é "}, "cost": 3}"#, "header 6"),
        (r#"{"headers": {"x-key": ["é"], "other": null}, "cost": 0}"#, "header 6"),
        (r#"{"attributes": {"user": 123456789012345678901, "authenticated": true}}"#, "attribute 8"),
        (r#"{"attributes": {"\u0075ser": "123456789012345678901"}}"#, "attribute 7"),
        (r#"{"attributes": {"user": 123456789012345678902}}"#, "attribute 8"),
        (r#"{"attributes": {"user": null}}"#, ""),
        (r#"{"ip": "203.0.113.7:4711"}"#, "address 6"),
        (r#"{"ip": "", "method": "", "path": "", "host": ""}"#, ""),
        (r#"{"headers": {"x-key": 7, ":path": "/"}}"#, "header 8"),
        (r#"{"method": "PUT", "path": "/a/b?q=x", "headers": {":authority": "api.test"}}"#, "line 6"),
    ];
    for (question, expected) in cases {
        let answer = service.post("/v1/check", question).await.json();
        let limits = answer["limits"].as_array().expect(question).iter();
        let met: Vec<_> = limits
            .map(|limit| format!("{} {}", limit["name"].as_str().unwrap(), limit["remaining"]))
            .collect();
        assert_eq!(met.join(", "), expected, "{question}");
    }
}

#[tokio::test]
async fn a_bad_call_is_told_why_and_spends_nothing() {
    let service = Tidegate::service("limits: {all: {rate: 1/hour, by: global}}").await;
    let many = |count| Value::from_iter((0..count).map(|index| (format!("n{index}"), "v")));
    let cases = [
        (r#"{"atributes": null}"#.to_owned(), "`attributes`"),
        (r#"{"ip": "203.0.113"}"#.into(), "`ip` must be"),
        (r#"{"ip": "203.0.113.7:80, 10.0.0.1"}"#.into(), "`ip` must be"),
        (r#"{"cost": -1}"#.into(), "`cost` must be"),
        (r#"{"cost": 1.5}"#.into(), "`cost` must be"),
        (r#"{"cost": "1"}"#.into(), "`cost` must be"),
        (r#"{"path": "https://api.test/"}"#.into(), "`path` must be"),
        (r#"{"method": "G T"}"#.into(), "`method` must be"),
        (r#"{"dry_run": "yes"}"#.into(), "`dry_run` must be"),
        (r#"{"headers": "secret"}"#.into(), "`headers` must be"),
        (r#"{"headers": {"x-key": "secret\n"}}"#.into(), "`x-key` must be"),
        (r#"{"attributes": {"user": ["secret"]}}"#.into(), "`user` must be"),
        (r#"{"attributes": {"user": "\ud800"}}"#.into(), "`user` must be"),
        ("[]".into(), "must be a JSON object"),
        ("{} {}".into(), "not JSON"),
        (format!(r#"{{"cost": {}"#, "[".repeat(50_000)), "not JSON"),
        (json!({"headers": many(129)}).to_string(), "at most 128"),
        (json!({"attributes": many(65)}).to_string(), "at most 64"),
    ];
    let batches = [
        ("{}".to_owned(), "needs `checks`"),
        (r#"{"checks": [{}, {"cost": -1}]}"#.into(), "in checks[1], `cost`"),
        (json!({"checks": vec![json!({}); 1001]}).to_string(), "at most 1000"),
    ];
    for (path, cases) in [
        ("/v1/check", &cases[..]),
        ("/v1/check/batch", &batches),
        ("/v1/check?dry_run=true", &[("{}".into(), "not in the URL")]),
        ("/v1/check/batch?dry_run", &[(r#"{"checks": [{}]}"#.into(), "not in the URL")]),
        ("/json", &[(r#"{"descriptors": "a \"secret\""}"#.into(), "string, expected a list")]),
    ] {
        for (body, reason) in cases {
            let answer = service.post(path, body).await;
            assert_eq!(answer.status(), 400, "{reason}");
            assert!(answer.text().contains(reason) && !answer.text().contains("secret"), "{}", answer.text());
        }
    }
    let announced = "POST /v1/check/batch HTTP/1.1\r\nHost: a\r\nContent-Length: 1048577\r\n\r\n";
    assert_eq!(service.connect().await.exchange(announced).await.status(), 413);
    let unannounced =
        ["-H", "Transfer-Encoding: chunked", "-d", &" ".repeat(65_537), &service.url("/v1/check")];
    assert_eq!(curl(&unannounced).await.status(), 413);
    let read = service.get("/v1/check").await;
    assert_eq!((read.status(), read.header("allow")), (405, Some("POST")));
    assert_eq!(service.post("/v1/checks", "").await.status(), 404);
    assert_eq!(service.check(json!({"headers": many(128), "attributes": many(64)})).await["allowed"], true);
}

#[tokio::test]
async fn a_batch_is_decided_in_order_and_in_one_call_to_the_store() {
    let redis = Redis::start();
    for store in ["memory".to_owned(), format!("{{url: '{}', timeout: 20s}}", redis.url())] {
        let service = Tidegate::service(&format!(
            "store: {store}\nlimits: {{all: {{rate: 500/720h, algorithm: sliding-log, by: global}}}}"
        ))
        .await;
        assert_eq!(service.check(json!({"dry_run": true})).await["limits"][0]["remaining"], 500);
        let mut checks = vec![json!({"cost": 400}), json!({"cost": 101}), json!({"dry_run": true})];
        checks.resize(1000, json!({}));
        let calls = redis.calls("evalsha");
        let answer = service.post("/v1/check/batch", &json!({"checks": checks}).to_string()).await.json();
        // The node's own heartbeat is a call too.
        assert!(redis.calls("evalsha") - calls < 10);
        let results = answer["results"].as_array().unwrap();
        let statuses: Vec<_> = results.iter().map(|result| result["status"].as_u64().unwrap()).collect();
        assert_eq!(statuses, [vec![200, 429], vec![200; 101], vec![429; 897]].concat());
        assert_eq!(results[3]["headers"]["x-ratelimit-remaining"], "99");
        assert!(results[1]["headers"]["retry-after"].is_string());
    }
}

#[tokio::test]
async fn a_leaky_bucket_tells_the_caller_its_delay() {
    let service =
        Tidegate::service("limits: {slow: {rate: 1/hour, algorithm: leaky-bucket, queue: 2, by: global}}")
            .await;
    for (hours, is_dry_run) in [(0, false), (1, true), (1, false), (2, false)] {
        let delay = service.check(json!({"dry_run": is_dry_run})).await["delay_ms"].as_u64().unwrap();
        assert_eq!(delay.div_ceil(3_600_000), hours);
    }
    assert_eq!(service.check(json!({})).await["status"], 429);
}

#[tokio::test]
async fn counts_exactly_over_http2_and_keeps_its_counts_across_a_reload() {
    let policy = |rate| {
        format!(
            "listen: []\nservice: {{listen: 0}}\nlimits: {{all: {{rate: {rate}/720h, algorithm: sliding-log, by: global}}}}"
        )
    };
    let mut service = Tidegate::service(&policy(700)).await;
    let load = ["-n2000", "-c2", "-m1000", "-H", ":method: POST", &service.url("/v1/check")];
    assert_eq!(h2load(&load).await, [700, 0, 1300, 0]);
    service.reload(&policy(701)).await;
    assert_eq!(h2load(&load).await, [1, 0, 1999, 0]);

    let mut wire = service.connect().await;
    wire.send("POST /v1/check HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        .await;
    assert_eq!(wire.head().await.status(), 100);
    service.signal("TERM").await;
    service.logs("draining").await;
    assert_eq!(wire.exchange("{}").await.status(), 429);
    drop(wire);
    assert_eq!(service.exit_code().await, Some(0));
}

#[tokio::test]
async fn a_path_with_no_method_is_a_get() {
    let service = Tidegate::service("identity: {api_key: {}}\nroutes: [{method: GET, auth: required}]").await;
    for (question, status) in
        [(json!({"path": "/a"}), 401), (json!({"path": "/a", "method": "PUT"}), 200), (json!({}), 200)]
    {
        assert_eq!(service.check(question).await["status"], status);
    }
}

#[tokio::test]
async fn only_a_dry_run_parameter_is_rejected_in_the_query() {
    let service = Tidegate::service("limits: {all: {rate: 100/hour, by: global}}").await;
    for (path, body) in [("/v1/check", "{}"), ("/v1/check/batch", r#"{"checks": [{}]}"#)] {
        for (query, expected_status) in [
            ("app=laundry", 200),
            ("foundry=1&note=dry_run", 200),
            ("dryer", 200),
            ("app=a&dryRun=true", 400),
            ("DRY-RUN", 400),
            ("%64ry_run=1", 400),
        ] {
            assert_eq!(
                service.post(&format!("{path}?{query}"), body).await.status(),
                expected_status,
                "{query}"
            );
        }
    }
}
