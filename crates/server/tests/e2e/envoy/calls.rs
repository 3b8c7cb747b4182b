//! `ShouldRateLimit` itself.

use bytes::Bytes;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::RateLimitOverride;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::rate_limit::Unit;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_response::{
    Code, DescriptorStatus, RateLimit,
};
use envoy_types::pb::envoy::r#type::v3::RateLimitUnit;
use envoy_types::pb::google::protobuf::{Duration, UInt64Value};
use prost::Message;
use tokio::net::TcpStream;

use super::{METHOD, call, descriptor};
use crate::support::{ReservedPort, Tidegate, curl};

const POLICY: &str = "
limits:
  users: {rate: 10/10h, by: 'attr:user'}
  large: {rate: 9000000000/year, algorithm: token-bucket, by: 'attr:org'}";

fn ann(cost: Option<u64>) -> RateLimitDescriptor {
    with_fields!(
        descriptor(&[("user", "ann")]),
        hits_addend = cost.map(|value| with_fields!(UInt64Value::default(), value = value))
    )
}

#[tokio::test]
async fn each_descriptor_gets_a_status_and_a_refusal_gets_our_headers_and_body() {
    let service = Tidegate::service(POLICY).await;
    let three = call([ann(None), descriptor(&[("colour", "red")]), descriptor(&[("org", "acme")])]);
    let answer = service.should_rate_limit(three).await.unwrap();
    let ok = with_fields!(DescriptorStatus::default(), code = Code::Ok.into());
    let users = with_fields!(
        ok.clone(),
        current_limit = Some(with_fields!(
            RateLimit::default(),
            name = "users".into(),
            requests_per_unit = 720,
            unit = Unit::Month.into()
        )),
        limit_remaining = 9,
        duration_until_reset = Some(with_fields!(Duration::default(), seconds = 3600, nanos = 0))
    );
    let large = with_fields!(
        ok.clone(),
        limit_remaining = u32::MAX,
        duration_until_reset = Some(with_fields!(Duration::default(), seconds = 1, nanos = 0))
    );
    assert_eq!((answer.overall_code(), &answer.statuses[..]), (Code::Ok, &[users, ok, large][..]));
    let header = |name| answer.response_headers_to_add.iter().find(|header| header.key == name).unwrap();
    assert_eq!(header("ratelimit").value, "\"users\";a=9;w=3600");
    assert_eq!((answer.response_headers_to_add.len(), answer.raw_body.len()), (5, 0));

    let answer = service.should_rate_limit(call([ann(Some(10))])).await.unwrap();
    let header =
        |name| &answer.response_headers_to_add.iter().find(|header| header.key == name).unwrap().value;
    assert_eq!((answer.overall_code(), answer.statuses[0].code()), (Code::OverLimit, Code::OverLimit));
    let wait = answer.statuses[0].duration_until_reset.unwrap();
    assert!((3500..=3600).contains(&wait.seconds) && wait.nanos == 0);
    assert_eq!(*header("retry-after"), wait.seconds.to_string());
    assert!(answer.response_headers_to_add.iter().all(|header| header.key != "content-type"));
    let problem: serde_json::Value = serde_json::from_slice(&answer.raw_body).unwrap();
    assert_eq!(problem["violated-policies"], serde_json::json!(["users"]));
}

#[tokio::test]
async fn costs_refunds_and_the_callers_limit_are_read_from_the_call() {
    let service = Tidegate::service(POLICY).await;
    let costing = |hits_addend, descriptor| with_fields!(call([descriptor]), hits_addend = hits_addend);
    let own_limit =
        with_fields!(RateLimitOverride::default(), requests_per_unit = 50, unit = RateLimitUnit::Year.into());
    for (call, remaining) in [
        (costing(0, ann(None)), 9),
        (costing(3, ann(None)), 6),
        (costing(3, ann(Some(0))), 6),
        (costing(3, ann(Some(2))), 4),
        (costing(3, with_fields!(ann(None), is_negative_hits = true)), 7),
        (costing(0, with_fields!(ann(Some(u64::MAX)), is_negative_hits = true)), 10),
        (costing(20, with_fields!(ann(None), limit = Some(own_limit))), 30),
    ] {
        assert_eq!(service.remaining(call.clone()).await, [remaining], "{call:?}");
    }
}

#[tokio::test]
async fn a_call_beyond_the_limits_gets_a_clear_status_and_spends_nothing() {
    use tonic::Code::{InvalidArgument, ResourceExhausted};

    let service = Tidegate::service(POLICY).await;
    let no_unit = Some(with_fields!(RateLimitOverride::default(), requests_per_unit = 5, unit = 0));
    for (call, code, words) in [
        (with_fields!(call([ann(None)]), domain = String::new()), InvalidArgument, "needs a domain"),
        (call([]), InvalidArgument, "at least one descriptor"),
        (call([ann(None), with_fields!(ann(None), limit = no_unit)]), InvalidArgument, "needs a unit"),
        (call(vec![ann(None); 65]), ResourceExhausted, "64 descriptors"),
        (call([descriptor(&[("user", "ann"); 65])]), ResourceExhausted, "64 entries"),
        (call([ann(None), descriptor(&[("a", &"x".repeat(1 << 20))])]), ResourceExhausted, "1024 KiB"),
    ] {
        let status = service.should_rate_limit(call).await.unwrap_err();
        assert!(status.code() == code && status.message().contains(words), "{words}: {status}");
    }
    let largest = call(vec![descriptor(&[("user", "ann"); 64]); 64]);
    assert_eq!(service.remaining(largest).await, [9; 64]);
}

/// The call's `grpc-status`, for bytes that no generated client would send.
async fn send_raw(service: &Tidegate, body: Vec<u8>) -> String {
    let (mut client, connection) =
        h2::client::handshake(TcpStream::connect(service.address).await.unwrap()).await.unwrap();
    tokio::spawn(connection);
    let head =
        http::Request::post(service.url(&format!("/{METHOD}"))).header("content-type", "application/grpc");
    let (response, mut stream) = client.send_request(head.body(()).unwrap(), false).unwrap();
    for piece in body.chunks(7) {
        stream.send_data(Bytes::copy_from_slice(piece), false).unwrap();
    }
    stream.send_data(Bytes::new(), true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    while body.data().await.is_some() {}
    let fields = body.trailers().await.unwrap().unwrap_or(head.headers);
    fields["grpc-status"].to_str().unwrap().to_owned()
}

#[tokio::test]
async fn framing_is_checked_and_odd_bytes_in_a_value_still_count() {
    let service = Tidegate::service(POLICY).await;
    let framed =
        |flag, message: &[u8]| [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let good = call([ann(None)]).encode_to_vec();
    let not_utf8: Vec<_> = good.iter().map(|byte| if *byte == b'n' { 0xff } else { *byte }).collect();
    let with_unknown_fields = [&good[..], &[0x78, 1, 0x7d, 0, 0, 0, 0, 0x7a, 1, 0]].concat();
    for (body, status) in [
        (framed(1, &good), "12"),
        (Vec::new(), "3"),
        (framed(0, &good).repeat(2), "3"),
        (framed(0, &good[..good.len() - 1]), "3"),
        (framed(0, &[0xff; 12]), "3"),
        (framed(0, &not_utf8), "0"),
        (framed(0, &with_unknown_fields), "0"),
    ] {
        assert_eq!(send_raw(&service, body.clone()).await, status, "{body:?}");
    }
    assert_eq!(
        service.remaining(call([ann(None), descriptor(&[("user", "a\u{fffd}\u{fffd}")])])).await,
        [8, 8]
    );
    assert_eq!(curl(&["-d", "{}", &service.url(&format!("/{METHOD}"))]).await.status(), 415);
}

#[tokio::test]
async fn a_store_that_must_answer_and_is_down_makes_the_call_unavailable() {
    let dead = ReservedPort::new();
    let store = format!("store: {{url: 'redis://{}', on_store_failure: deny}}", dead.address);
    let service = Tidegate::service(&format!("{store}{POLICY}")).await;
    let status = service.should_rate_limit(call([ann(None)])).await.unwrap_err();
    assert_eq!(status.code(), tonic::Code::Unavailable);
    let json = r#"{"domain": "shop", "descriptors": [{"entries": [{"key": "user", "value": "ann"}]}]}"#;
    assert_eq!(curl(&["-d", json, &service.url("/json")]).await.status(), 503);
    assert_eq!(service.remaining(call([descriptor(&[("colour", "red")])])).await, [0]);
}
