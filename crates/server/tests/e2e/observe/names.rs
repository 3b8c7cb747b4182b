//! Non-ASCII names in each place that shows a name.

use super::{ACME, get, lines};
use crate::support::{BINARY, Tidegate, Upstream, Wire, eventually, run};

const POLICY: &str = "
access_log: a.log
admin: {listen: 0, token: secret-of-the-admin}
consumers: {docs: /limits}
plans: {équipe: }
accounts:
  société: {plan: équipe, keys: ['sha256:b7c790254768af6010a4c4831fc45453016591e728bcac56a5e948246cbc7b30']}
routes: [{name: commandes-été, path: /orders, cache: true}]
limits: {注文: {rate: 1/hour, when: {route: commandes-été}}}
quotas: {crédits: 9/day}";

#[tokio::test]
async fn non_ascii_names_work_in_headers_metrics_logs_pages_and_csv() {
    let upstream = Upstream::start().await;
    let tidegate = Tidegate::before(&upstream.url, POLICY).await;
    let (mut client, key_header) = (tidegate.connect().await, format!("x-api-key: {ACME}"));
    let allowed = get(&mut client, "/orders", &[&key_header]).await;
    assert_eq!(allowed.header("ratelimit-policy"), Some(r#""%E6%B3%A8%E6%96%87";q=1;w=3600"#));
    assert_eq!(upstream.last_request().header("x-tidegate-plan"), Some("%C3%A9quipe"));
    let rejected = get(&mut client, "/orders", &[&key_header]).await;
    assert!(rejected.text().contains(r#""violated-policies":["注文"]"#), "{rejected:?}");

    let log_lines = lines(&tidegate, "a.log", 2).await;
    assert!(log_lines.iter().all(|line| line["route"] == "commandes-été"), "{log_lines:?}");
    assert_eq!(tidegate.metric_with("tidegate_limit_requests_total", &[r#"limit="注文""#]).await, 2);
    assert_eq!(tidegate.metric_with("tidegate_cache_requests_total", &[r#"route="commandes-été""#]).await, 1);
    let page = tidegate.get("/limits").await;
    assert!(["commandes-été", "注文", "crédits", "équipe"].iter().all(|name| page.text().contains(name)));

    let mut admin = Wire::connect(tidegate.listener("admin", 0).await).await;
    eventually("the usage row", async || {
        let token_header = "authorization: Bearer secret-of-the-admin";
        let csv = get(&mut admin, "/v1/usage?by=route&format=csv", &[token_header]).await;
        ["société", "crédits", "commandes-été"].iter().all(|name| csv.text().contains(name))
    })
    .await;

    let [policy_path, log_path] =
        ["policy.yaml", "a.log"].map(|name| tidegate.folder.path().join(name).display().to_string());
    let report = run(BINARY, &["replay", "-c", &policy_path, &log_path]).await;
    let report = String::from_utf8(report.stdout).unwrap();
    assert!(report.contains("commandes-été") && report.contains("注文"), "{report}");
}
