//! The page's retry code, against a gateway that is refusing.

#[path = "../../../src/publish/retry/retry.rs"]
mod snippet;

use super::page::docs;
use crate::support::{Tidegate, Upstream, run};

const POLICY: &str = "admin: {listen: 0, token: not-a-real-token-for-a-test}
limits:
  slow: {rate: 1/3s, when: {path: /slow}}
  never: {rate: 0/s, when: {path: /never}}";

async fn shown(language: &str) -> String {
    let page = docs("limits: {all: 1/s}", "page.md").await;
    page.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

async fn refusals(gateway: &Tidegate, limit: &str) -> u64 {
    let url = format!("http://{}/metrics", gateway.listener("admin", 0).await);
    let metrics = crate::support::curl(&[&url]).await;
    let is_wanted = |line: &&str| line.contains(&format!("\"{limit}\"")) && line.contains("\"refused\"");
    metrics.text().lines().find(is_wanted).map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

/// `succeeds` runs the snippet on a URL. One refusal each shows that it waited long enough, or gave up at once.
async fn gets_through_or_gives_up(succeeds: impl AsyncFn(&str) -> bool) {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, POLICY).await;
    assert!(!succeeds(&gateway.url("/never")).await);
    assert_eq!(refusals(&gateway, "never").await, 1);
    // On a loaded machine the limit may be whole again by the time that a program has started.
    let slow = gateway.url("/slow");
    crate::support::eventually("a refusal", async || {
        assert!(succeeds(&slow).await);
        refusals(&gateway, "slow").await > 0
    })
    .await;
    assert_eq!(refusals(&gateway, "slow").await, 1);
    assert!(upstream.targets().len() >= 2);
}

async fn script(language: &str, program: &[&str], call: &str) {
    let source = shown(language).await + call;
    gets_through_or_gives_up(async |url| {
        let source = source.replace("THE_URL", url);
        let arguments = [&["no_proxy=*"], program, &[&source]].concat();
        run("env", &arguments).await.status.success()
    })
    .await;
}

#[tokio::test]
async fn curl() {
    script("bash", &["bash", "-c"], "curl_with_retry THE_URL").await;
}

#[tokio::test]
async fn python() {
    script("python", &["python3", "-c"], "open_with_retry(Request('THE_URL'))").await;
}

#[tokio::test]
async fn javascript() {
    let call = "process.exit((await fetchWithRetry('THE_URL')).ok ? 0 : 1);";
    script("javascript", &["node", "--input-type=module", "-e"], call).await;
}

#[tokio::test]
async fn rust() {
    assert_eq!(shown("rust").await, include_str!("../../../src/publish/retry/retry.rs"));
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    gets_through_or_gives_up(async |url| {
        snippet::send_with_retry(|| client.get(url)).await.unwrap().status() == 200
    })
    .await;
}
