//! The real Envoy, with the example's configuration changed as deployments change it.

use std::fs;

use http::Response;
use tempfile::TempDir;

use super::{EXAMPLE, call, descriptor};
use crate::support::{FrontProxy, Tidegate, Upstream, eventually, full};

const RATELIMIT_FILE: &str = "
domain: shop
descriptors:
  - {key: team, rate_limit: {unit: year, requests_per_unit: 1000}}
  - key: generic_key
    descriptors: [{key: remote_address, rate_limit: {unit: year, requests_per_unit: 2}}]";
const NEXT_PAGE_LINK: &str = "</exports?page=2>; rel=next";

/// Starts Envoy with `replacements` applied to `envoy.yaml`. Every upstream response reports a cost of 300.
async fn start_deployment(replacements: &[(&str, &str)]) -> (FrontProxy, Tidegate, Upstream, TempDir) {
    let upstream = Upstream::with(async |_| {
        let response = Response::builder().header("content-type", "application/json");
        response.header("link", NEXT_PAGE_LINK).header("x-tokens-used", 300).body(full("{}")).unwrap()
    })
    .await;
    let directory = TempDir::new().unwrap();
    let mut config = fs::read_to_string(format!("{EXAMPLE}/envoy.yaml")).unwrap();
    for (original, replacement) in replacements {
        assert!(config.contains(original), "{original}");
        config = config.replace(original, replacement);
    }
    fs::write(directory.path().join("envoy.yaml"), config).unwrap();
    let ratelimit_path = directory.path().join("shop.yaml");
    fs::write(&ratelimit_path, RATELIMIT_FILE).unwrap();
    let service =
        Tidegate::service(&format!("service: {{listen: 0, envoy_configs: '{}'}}", ratelimit_path.display()))
            .await;
    let envoy = FrontProxy::start_from(directory.path(), "envoy", service.address, upstream.address).await;
    (envoy, service, upstream, directory)
}

#[tokio::test]
async fn a_cost_reported_after_the_response_exhausts_a_file_limit() {
    let (envoy, service, _upstream, _directory) = start_deployment(&[]).await;
    let mut team = descriptor(&[("team", "red")]);
    team.hits_addend = Some(Default::default());
    for expected_remaining in [700, 400, 100, 0] {
        assert_eq!(envoy.send("/chat", &["-HX-Team: red"]).await.status(), 200);
        let is_charged = async || service.remaining(call([team.clone()])).await == [expected_remaining];
        eventually("the reported cost", is_charged).await;
    }
    assert_eq!(envoy.send("/chat", &["-HX-Team: red"]).await.status(), 429);
}

#[tokio::test]
async fn an_unenforced_rejection_keeps_the_upstreams_response() {
    let setting = "filter_enforced: {runtime_key: enforced, default_value: {numerator: 0}}";
    let (envoy, _service, _upstream, _directory) =
        start_deployment(&[("timeout: 1s", setting), ("failure_mode_deny: true", "timeout: 5s")]).await;
    for expected_remaining in ["1", "0", "0"] {
        let response = envoy.send("/exports", &[]).await;
        assert_eq!((response.status(), response.text()), (200, "{}"));
        assert_eq!(response.header("content-type"), Some("application/json"));
        assert_eq!(response.header("link"), Some(NEXT_PAGE_LINK));
        assert_eq!(response.header("x-ratelimit-remaining"), Some(expected_remaining));
    }
}

/// Envoy sends the cluster's name as `:authority`. It Huffman-codes the longer names, and indexes all after one call.
#[tokio::test]
async fn a_cluster_name_that_is_not_a_valid_authority_is_served() {
    for name in ["outbound|8081||ratelimit.default.svc.cluster.local", "a||b", "default/ratelimit:grpc:0"] {
        let replacement = format!("name: '{name}'");
        let (envoy, _service, _upstream, _directory) =
            start_deployment(&[("name: tidegate", &replacement)]).await;
        for expected_status in [200, 200, 429] {
            assert_eq!(envoy.send("/exports", &[]).await.status(), expected_status, "{name}");
        }
    }
}
