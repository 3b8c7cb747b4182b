//! Health checks and reflection, with the tools that operators use.

use serde_json::Value;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::{METHOD, call, descriptor};
use crate::support::{Tidegate, run, soon};

const GUARDED: &str =
    "service: {listen: 0, token: the-token}\nlimits: {users: {rate: 5/hour, by: 'attr:user'}}";

#[tokio::test]
async fn grpcurl_lists_describes_and_calls_with_no_proto_files() {
    let service = Tidegate::service(GUARDED).await;
    let address = service.address.to_string();
    let grpcurl = async |options: &[&str], words: &[&str]| {
        let arguments =
            [&["-plaintext", "-H", "authorization: Bearer the-token"], options, &[&address], words];
        let output = run("grpcurl", &arguments.concat()).await;
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let services = "envoy.service.ratelimit.v3.RateLimitService\ngrpc.health.v1.Health\n";
    assert_eq!(grpcurl(&[], &["list"]).await, services);
    assert!(
        grpcurl(&[], &["describe"]).await.contains("returns ( stream .grpc.health.v1.HealthCheckResponse )")
    );
    assert!(grpcurl(&[], &["describe", &METHOD.replace('/', ".")]).await.contains("RateLimitRequest"));
    let described =
        grpcurl(&[], &["describe", "envoy.extensions.common.ratelimit.v3.RateLimitDescriptor"]).await;
    assert!(described.contains("bool is_negative_hits = 4;"), "{described}");

    let question = r#"{"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "a"}], "hitsAddend": 2}]}"#;
    let answer: Value = serde_json::from_str(&grpcurl(&["-d", question], &[METHOD]).await).unwrap();
    assert_eq!(answer["statuses"][0]["limitRemaining"], 3);
    assert_eq!(answer["statuses"][0]["currentLimit"]["unit"], "HOUR");
    assert!(grpcurl(&[], &["grpc.health.v1.Health/Check"]).await.contains("\"SERVING\""));
    assert!(!run("grpcurl", &["-plaintext", &address, "list"]).await.status.success());
}

#[tokio::test]
async fn both_versions_of_reflection_list_the_services() {
    let service = Tidegate::service("limits: {all: 1/hour}").await;
    let question = tempfile::NamedTempFile::new().unwrap();
    // One message of two bytes: an empty `list_services`, which is field 7.
    std::fs::write(&question, b"\0\0\0\0\x02\x3a\0").unwrap();
    let data = format!("@{}", question.path().display());
    for version in ["v1", "v1alpha"] {
        let url = service.url(&format!("/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo"));
        let options = ["-si", "--http2-prior-knowledge", "-HContent-Type: application/grpc", "--data-binary"];
        let output = run("curl", &[&options[..], &[&data, &url]].concat()).await;
        let answer = String::from_utf8_lossy(&output.stdout);
        for part in ["envoy.service.ratelimit.v3.RateLimitService", "grpc.health.v1.Health", "grpc-status: 0"]
        {
            assert!(answer.contains(part), "{version}: {answer}");
        }
    }
}

#[tokio::test]
async fn health_needs_no_token_and_a_watcher_is_told_of_a_drain() {
    let mut service = Tidegate::service(GUARDED).await;
    let mut health = HealthClient::new(service.channel().await);
    let about = |service: &str| HealthCheckRequest { service: service.into() };
    for name in ["", "ratelimit", "envoy.service.ratelimit.v3.RateLimitService"] {
        assert_eq!(health.check(about(name)).await.unwrap().into_inner().status(), ServingStatus::Serving);
    }
    assert_eq!(health.check(about("other")).await.unwrap_err().code(), tonic::Code::NotFound);
    assert_eq!(service.get("/healthcheck").await.status(), 200);
    let refused = service.should_rate_limit(call([descriptor(&[("user", "ann")])])).await.unwrap_err();
    assert_eq!(refused.code(), tonic::Code::Unauthenticated);

    let mut unknown = health.watch(about("other")).await.unwrap().into_inner();
    assert_eq!(unknown.message().await.unwrap().unwrap().status(), ServingStatus::ServiceUnknown);
    let mut watch = health.watch(about("")).await.unwrap().into_inner();
    assert_eq!(watch.message().await.unwrap().unwrap().status(), ServingStatus::Serving);
    service.signal("TERM").await;
    assert_eq!(
        soon("the drain", watch.message()).await.unwrap().unwrap().status(),
        ServingStatus::NotServing
    );
    assert_eq!(watch.message().await.unwrap_err().code(), tonic::Code::Unavailable);
    assert_eq!(service.exit_code().await, Some(0));
    assert_eq!(service.log_lines("cutting off"), [""; 0]);
}
