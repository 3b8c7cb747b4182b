//! `quota_mode`, `unit_multiplier` and `shadow_over_limit` on the wire.

use std::fs;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::Code;
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{call, descriptor};
use crate::support::Tidegate;

const LIMITS: &str = "
limits:
  teams: {rate: 10/8000h, by: 'attr:team'}
  trial: {rate: 1/8000h, by: 'attr:trial', shadow: true}
  odd-period: {rate: 5/11h, by: 'attr:odd'}";

#[tokio::test]
async fn quota_mode_selects_the_operation_and_is_echoed() {
    let service = Tidegate::service(LIMITS).await;
    let post = async |quota_mode: Value, cost: i64| {
        let entries = json!([{"key": "team", "value": "red"}]);
        let descriptor = json!({"entries": entries, "hitsAddend": cost.abs(), "isNegativeHits": cost < 0});
        let body = json!({"domain": "shop", "quotaMode": quota_mode, "descriptors": [descriptor]});
        service.post("/json", &body.to_string()).await
    };
    for (quota_mode, cost, expected_status, expected_remaining) in [
        ("CHECK", 10, 200, 10),
        ("CHECK_AND_CONSUME", 6, 200, 4),
        ("CHECK", 5, 429, 4),
        ("CONSUME", 6, 429, 0),
        ("CONSUME", -3, 200, 1),
    ] {
        let response = post(quota_mode.into(), cost).await;
        let remaining = response.json()["statuses"][0]["limitRemaining"].as_u64().unwrap_or(0);
        assert_eq!(
            (response.status(), remaining),
            (expected_status, expected_remaining),
            "{quota_mode} {cost}"
        );
        assert_eq!(response.json()["quotaMode"], quota_mode);
    }
    for (quota_mode, cost) in [(json!(4), 1), (json!("CHECK"), -1)] {
        let response = post(quota_mode, cost).await;
        assert!(response.status() == 400 && response.text().contains("quota_mode"), "{response:?}");
    }
}

#[tokio::test]
async fn unit_multiplier_scales_the_period_and_is_reported() {
    let service = Tidegate::service(LIMITS).await;
    let send_with_multiplier = async |unit_multiplier: u32| {
        let (mut limit, mut user) = (RateLimitOverride::default(), descriptor(&[("user", "ann")]));
        (limit.requests_per_unit, limit.unit) = (1, RateLimitUnit::Second.into());
        limit.unit_multiplier.get_or_insert_default().value = unit_multiplier;
        user.limit = Some(limit);
        service.should_rate_limit(call([user, descriptor(&[("odd", "1")])])).await
    };
    let response = send_with_multiplier(30_000_000).await.unwrap();
    let policy = response.response_headers_to_add.iter().find(|header| header.key == "ratelimit-policy");
    assert_eq!(policy.unwrap().value, "\"caller-limit\";q=1;w=30000000");
    let limits = response.statuses.iter().map(|status| {
        let limit = status.current_limit.as_ref().unwrap();
        (limit.requests_per_unit, limit.unit().as_str_name(), limit.unit_multiplier.unwrap().value)
    });
    assert_eq!(Vec::from_iter(limits), [(1, "SECOND", 30_000_000), (5, "HOUR", 11)]);
    assert_eq!(send_with_multiplier(30_000_000).await.unwrap().overall_code(), Code::OverLimit);

    for unit_multiplier in [0, u32::MAX] {
        let status = send_with_multiplier(unit_multiplier).await.unwrap_err();
        assert!(
            status.code() == tonic::Code::InvalidArgument && status.message().contains("unit_multiplier")
        );
    }
}

#[tokio::test]
async fn an_exceeded_shadow_limit_sets_shadow_over_limit() {
    let service = Tidegate::service(LIMITS).await;
    for expected in [false, true] {
        let response = service.should_rate_limit(call([descriptor(&[("trial", "1")])])).await.unwrap();
        assert_eq!(
            (response.statuses[0].code(), response.statuses[0].shadow_over_limit),
            (Code::Ok, expected)
        );
    }
}

/// Starts the service on one ratelimit file.
async fn start_with_file(text: &str) -> (Tidegate, NamedTempFile) {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    let policy = format!("service: {{listen: 0, envoy_configs: '{}'}}", file.path().display());
    (Tidegate::service(&policy).await, file)
}

#[tokio::test]
async fn a_tenant_quota_rejects_although_its_backend_has_capacity() {
    let (service, _file) = start_with_file(
        "
domain: shop
descriptors:
  - key: backend_name
    quota_mode: true
    rate_limit: {unit: year, requests_per_unit: 1000}
    descriptors: [{key: tenant, quota_mode: true, rate_limit: {unit: year, requests_per_unit: 2}}]",
    )
    .await;
    let entries = [("backend_name", "openai"), ("tenant", "acme")];
    for expected in [Code::Ok, Code::Ok, Code::OverLimit] {
        let response =
            service.should_rate_limit(call([descriptor(&entries[..1]), descriptor(&entries)])).await;
        assert_eq!(response.unwrap().overall_code(), expected);
    }
}

#[tokio::test]
async fn the_second_document_of_a_file_is_enforced() {
    let descriptors = "descriptors: [{key: user, rate_limit: {unit: year, requests_per_unit: 5}}]";
    let (service, _file) = start_with_file(&format!("domain: blog\n---\ndomain: shop\n{descriptors}")).await;
    assert_eq!(service.remaining(call([descriptor(&[("user", "ann")])])).await, [4]);
}
