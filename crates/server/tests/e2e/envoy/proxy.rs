//! The real Envoy, on the files in `examples/envoy-ratelimit`.

use std::fs;

use http::Response;

use super::{EXAMPLE, call, descriptor};
use crate::support::{FrontProxy, Tidegate, Upstream, eventually, full, h2load};

/// The shipped policy, with another `listen` and one `edit`. Every answer of the API says that it cost 600 tokens.
async fn start(listen: &str, edit: (&str, &str)) -> (FrontProxy, Tidegate, Upstream) {
    let api = Upstream::with(async |_| {
        Response::builder().header("x-tokens-used", 600).body(full("hello")).unwrap()
    })
    .await;
    let policy = fs::read_to_string(format!("{EXAMPLE}/tidegate.yaml"))
        .unwrap()
        .replace("127.0.0.1:8081", listen)
        .replace("[ratelimit]", &format!("['{EXAMPLE}/ratelimit']"))
        .replace(edit.0, edit.1);
    let service = Tidegate::service(&policy).await;
    (FrontProxy::start_from(EXAMPLE.as_ref(), "envoy", service.address, api.address).await, service, api)
}

#[tokio::test]
async fn clients_get_our_headers_and_problems_and_exactly_their_allowance() {
    let (envoy, _service, _api) =
        start("0\n  token: the-service-token", ("100/min", "100/720h, algorithm: sliding-log")).await;
    for remaining in ["2", "1", "0"] {
        let answer = envoy.send("/exports", &["-HX-Forwarded-For: 192.0.2.1"]).await;
        assert_eq!((answer.status(), answer.text()), (200, "hello"));
        assert_eq!(answer.header("x-ratelimit-remaining"), Some(remaining));
        let policy = "\"shop/generic_key:exports/remote_address\";q=3;w=86400";
        assert_eq!(answer.header("ratelimit-policy"), Some(policy));
    }
    let before: u32 = envoy.send("/", &[]).await.header("x-ratelimit-remaining").unwrap().parse().unwrap();

    let refusal = envoy.send("/exports", &[]).await;
    assert_eq!((refusal.status(), refusal.header("content-type")), (429, Some("application/problem+json")));
    assert!((1..=86_400).contains(&refusal.header("retry-after").unwrap().parse().unwrap()));
    assert_eq!(refusal.header("x-ratelimit-remaining"), Some("0"));
    assert!(refusal.text().contains(r#""violated-policies":["shop/generic_key:exports/remote_address"]"#));

    assert_eq!(
        h2load(&["-n", "200", "-c", "4", "-m", "5", &envoy.url("/")]).await,
        [before, 0, 200 - before, 0]
    );
}

#[tokio::test]
async fn a_cost_reported_after_the_response_is_charged_into_debt() {
    let (envoy, service, _api) = start("0", ("1000/hour", "1000/8000h, algorithm: anchored-window")).await;
    let team = |cost, is_negative_hits| {
        let hits_addend =
            Some(with_fields!(envoy_types::pb::google::protobuf::UInt64Value::default(), value = cost));
        call([with_fields!(
            descriptor(&[("team", "red")]),
            hits_addend = hits_addend,
            is_negative_hits = is_negative_hits
        )])
    };
    for left in [400, 0] {
        assert_eq!(envoy.send("/chat", &["-HX-Team: red"]).await.status(), 200);
        eventually("the charge", async || service.remaining(team(0, false)).await == [left]).await;
    }
    assert_eq!(envoy.send("/chat", &["-HX-Team: red"]).await.status(), 429);
    assert_eq!(envoy.send("/chat", &["-HX-Team: blue"]).await.status(), 200);
    assert_eq!(service.remaining(team(250, true)).await, [50], "the debt was 200");
}
