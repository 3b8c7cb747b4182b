//! Standing in for envoyproxy/ratelimit: its files, `/json` and `/healthcheck`.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{call, descriptor};
use crate::support::{BINARY, Tidegate, curl, run};

fn file(domain: &str, count: u32) -> String {
    let limit = format!("{{name: yearly, unit: year, requests_per_unit: {count}}}");
    format!("domain: {domain}\ndescriptors:\n  - {{key: user, rate_limit: {limit}}}\n")
}

async fn start() -> (Tidegate, TempDir) {
    let configs = TempDir::new().unwrap();
    fs::write(configs.path().join("shop.yaml"), file("shop", 3)).unwrap();
    let policy = format!("service: {{listen: 0, envoy_configs: '{}'}}", configs.path().display());
    (Tidegate::service(&policy).await, configs)
}

#[tokio::test]
async fn json_takes_and_gives_proto3_json() {
    let (service, _configs) = start().await;
    let post = async |body: Value| {
        let answer = curl(&["-d", &body.to_string(), &service.url("/json")]).await;
        (answer.status(), serde_json::from_slice::<Value>(&answer.body).unwrap())
    };
    let entries = json!([{"key": "user", "value": "ann"}]);

    let (status, answer) = post(json!({"domain": "shop", "descriptors": [{"entries": entries}, {}]})).await;
    let first = &answer["statuses"][0];
    assert_eq!((status, &answer["overallCode"], &first["limitRemaining"]), (200, &json!("OK"), &json!(2)));
    assert_eq!(first["currentLimit"], json!({"name": "yearly", "requestsPerUnit": 3, "unit": "YEAR"}));
    assert!(first["durationUntilReset"].as_str().unwrap().strip_suffix('s').unwrap().parse::<u32>().is_ok());
    assert_eq!(answer["statuses"][1], json!({"code": "OK"}));

    let spend =
        json!({"domain": "shop", "hits_addend": 9, "descriptors": [{"entries": entries, "hitsAddend": "2"}]});
    assert_eq!(post(spend.clone()).await.0, 200);
    let (status, answer) = post(spend).await;
    assert_eq!((status, &answer["overallCode"]), (429, &json!("OVER_LIMIT")));
    assert_eq!(answer["statuses"][0].get("limitRemaining"), None);

    for (body, words) in [
        (json!({"domian": "shop"}), "domian"),
        (json!({"domain": "shop"}), "at least one descriptor"),
        (json!({"descriptors": [{"entries": entries}]}), "needs a domain"),
        (json!("shop"), "RateLimitRequest"),
    ] {
        let (status, problem) = post(body).await;
        assert!(status == 400 && problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
    let health = service.get("/healthcheck").await;
    assert_eq!((health.status(), health.text()), (200, "OK"));
}

#[tokio::test]
async fn check_lists_the_limits_of_the_shipped_example() {
    let output = run(BINARY, &["check", "-c", &format!("{}/tidegate.yaml", super::EXAMPLE)]).await;
    let report = String::from_utf8(output.stdout).unwrap();
    for words in [
        "shop/generic_key:exports/remote_address: 3 per 24 hours",
        "each attr:remote_address, when domain is shop and attr:generic_key is exports",
        "refused requests are charged too",
        "3 limits, 0 routes, 0 warnings",
    ] {
        assert!(report.contains(words), "{words}\n{report}");
    }
}

#[tokio::test]
async fn files_are_reloaded_as_they_change_arrive_and_are_mended() {
    let (service, configs) = start().await;
    let ann = || call([descriptor(&[("user", "ann")])]);
    let in_blog = || with_fields!(ann(), domain = "blog".into());
    assert_eq!(service.remaining(ann()).await, [2]);

    fs::write(configs.path().join("shop.yaml"), file("shop", 10)).unwrap();
    service.logs("reloaded the policy").await;
    assert_eq!(service.remaining(ann()).await, [8]);

    fs::write(configs.path().join("blog.yaml"), file("blog", 5).replace("year,", "aeon,")).unwrap();
    assert!(service.logs("kept the running policy").await.contains("blog.yaml, line 3"));
    assert_eq!((service.remaining(ann()).await, service.remaining(in_blog()).await), (vec![7], vec![0]));

    fs::write(configs.path().join("blog.yaml"), file("blog", 5)).unwrap();
    service.logs_times("reloaded the policy", 2).await;
    assert_eq!(service.remaining(in_blog()).await, [4]);
}
