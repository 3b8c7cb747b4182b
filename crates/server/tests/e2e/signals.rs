//! Load signals, from each source, lowering the limits that follow them.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use http::Response;

use crate::support::{Tidegate, Upstream, eventually, full};

const LIMIT: &str = "limits: {api: {rate: 100000/s, adaptive: load}}";

async fn limit_in_force(gateway: &Tidegate) -> u64 {
    gateway.get("/").await.header("x-ratelimit-limit").unwrap().parse().unwrap()
}

async fn falls(gateway: &Tidegate) -> u64 {
    eventually("the limit to fall", async || limit_in_force(gateway).await < 70_000).await;
    limit_in_force(gateway).await
}

#[tokio::test]
async fn a_header_lowers_the_rate_and_lets_it_back_gradually() {
    let load = Arc::new(AtomicU32::new(50));
    let reported = Arc::clone(&load);
    let upstream = Upstream::with(move |_| {
        let load = format!("{}%", reported.load(Relaxed));
        async move { Response::builder().header("x-load", load).body(full("")).unwrap() }
    });
    let (upstream, signal) = (upstream.await, "signals: {load: {header: x-load, target: 80%, every: 100ms}}");
    let gateway = Tidegate::before(&upstream.url, &format!("{LIMIT}\n{signal}")).await;
    assert_eq!((limit_in_force(&gateway).await, gateway.get("/").await.header("x-load")), (100_000, None));

    load.store(160, Relaxed);
    falls(&gateway).await;
    gateway.reload(&format!("{LIMIT}\n{signal}\nregion: eu\nupstream: {}", upstream.url)).await;
    let lowered = limit_in_force(&gateway).await;
    assert!(lowered < 70_000, "a reload keeps the level");
    load.store(0, Relaxed);
    eventually("the limit to rise", async || limit_in_force(&gateway).await > lowered).await;
    assert!(limit_in_force(&gateway).await < 100_000);
}

#[tokio::test]
async fn a_counter_is_read_as_a_rate_and_lapses_when_its_page_goes() {
    let started = Instant::now();
    let metrics = Upstream::with(move |_| async move {
        let seconds = started.elapsed().as_secs_f64();
        let series = format!("cpu_total{{mode=\"user\"}} {}\ncpu_total{{mode=\"idle\"}} 0\n", 1.5 * seconds);
        Response::new(full(format!("# TYPE cpu_total counter\n{series}cpu_total_other 0\n")))
    });
    let (metrics, upstream) = (metrics.await, Upstream::start().await);
    let url = metrics.url.replace("://", "://ops:hunter2@");
    let source = format!(r#"prometheus: '{url}', metric: 'cpu_total{{mode="user"}}'"#);
    let signal = format!("signals: {{load: {{{source}, target: 1, every: 100ms, stale_after: 1s}}}}");
    let gateway = Tidegate::before(&upstream.url, &format!("{LIMIT}\n{signal}")).await;
    falls(&gateway).await;

    drop(metrics);
    gateway.logs("cannot read the signal load").await;
    let lowered = limit_in_force(&gateway).await;
    eventually("the signal to lapse", async || limit_in_force(&gateway).await > lowered).await;
    assert!(gateway.log_lines("hunter2").is_empty());
}

#[tokio::test]
async fn this_machine_s_processors_are_a_source() {
    let signal = "signals: {load: {host: cpu, target: 0.0001%, every: 250ms}}";
    let upstream = Upstream::start().await;
    falls(&Tidegate::before(&upstream.url, &format!("{LIMIT}\n{signal}")).await).await;
}
