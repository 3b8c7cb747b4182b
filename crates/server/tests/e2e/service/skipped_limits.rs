//! Limits that do not apply to a check because it lacks an attribute.

use serde_json::{Value, json};

use crate::support::Tidegate;

const METRIC: &str = "tidegate_service_skipped_limits_total";
const POLICY: &str = "
admin: {listen: 0}
networks: {exempt: 192.0.2.9}
limits:
  per-user: {rate: 100/min, by: 'attr:user'}
  per-key: {rate: 100/min, by: [ip, 'header:x-key'], if_missing: skip, when: {path: /keys}}
  exports: {rate: 100/min, by: global, when: {'attr:action': export, method: POST}}
  trial: {rate: 100/min, by: 'attr:team', shadow: true}";

#[tokio::test]
async fn the_response_names_each_skipped_limit_and_its_missing_attribute() {
    let service = Tidegate::service(POLICY).await;
    let skipped = |name, attribute| json!([{"name": name, "missing": attribute}]);
    let cases = [
        (json!({"attributes": {"usr": "ann"}}), skipped("per-user", "attr:user")),
        (json!({"attributes": {"user": null}}), skipped("per-user", "attr:user")),
        (json!({"attributes": {"user": ""}, "dry_run": true}), skipped("per-user", "attr:user")),
        (json!({"attributes": {"user": "ann"}}), Value::Null),
        (json!({"ip": "192.0.2.1"}), Value::Null),
        (json!({"ip": "192.0.2.1", "path": "/keys"}), skipped("per-key", "header:x-key")),
        (json!({"attributes": {"user": "ann"}, "path": "/keys"}), skipped("per-key", "ip")),
        (json!({"ip": "192.0.2.9", "path": "/keys"}), Value::Null),
        (
            json!({"method": "POST", "attributes": {"user": 1, "acton": "export"}}),
            skipped("exports", "attr:action"),
        ),
        (json!({"method": "POST", "attributes": {"user": 1, "action": "read"}}), Value::Null),
    ];
    for (check, expected) in &cases {
        assert_eq!(service.check(check.clone()).await["skipped"], *expected, "{check}");
    }
    let batch = json!({"checks": Vec::from_iter(cases.iter().map(|(check, _)| check))});
    let response = service.post("/v1/check/batch", &batch.to_string()).await.json();
    for (index, (check, expected)) in cases.iter().enumerate() {
        assert_eq!(response["results"][index]["skipped"], *expected, "{check}");
    }
}

#[tokio::test]
async fn the_metric_has_only_labels_from_the_policy_and_survives_a_reload() {
    let service = Tidegate::service(POLICY).await;
    for index in 0..3 {
        service.check(json!({"attributes": {format!("caller-chosen-{index}"): "ann"}})).await;
    }
    service.check(json!({"dry_run": true})).await;
    service.reload(&format!("listen: []\nservice: {{listen: 0}}{}", POLICY.replace("100/", "200/"))).await;
    service.check(json!({})).await;
    assert_eq!(service.metric_with(METRIC, &[r#"{limit="per-user",attribute="attr:user"}"#]).await, 4);
    assert_eq!(service.metric(METRIC).await, 4);
}
