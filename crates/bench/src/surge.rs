//! The gateway before an upstream of known capacity, with the feature under test and, as the control, without it.

mod traffic;
mod upstream;

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::{try_join, try_join_all};
use minijinja::context;
use minijinja::value::Serde;
use tokio::time::{Instant, sleep_until, timeout};

use self::traffic::{Call, arrivals};
use self::upstream::Upstream;
use crate::admin::Admin;
use crate::contender::{OURS, Service, TIDEGATE};
use crate::crowd::{self, Wire};
use crate::machine::{Cores, MAX_CONNECTIONS};
use crate::report::{Figure, Sample};
use crate::stage::{Running, free_ports, scratch_directory};

pub(crate) const CONTENDERS: [&str; 2] = [OURS, "control"];

pub(crate) const GOODPUT: &str = "% goodput";
pub(crate) const PAYING_FAILURES: &str = "paying failures/1,000";
pub(crate) const PAYING_SLOWDOWN: &str = "× unloaded p99";
pub(crate) const FOLLOW_DOWN: &str = "s to follow down";
pub(crate) const FOLLOW_UP: &str = "s to follow up";
pub(crate) const REFUSALS: &str = "refused";
pub(crate) const UNFAIRNESS: &str = "larger share over smaller";
pub(crate) const CALLS: &str = "upstream calls";

const GATEWAY: Service =
    Service { files: &[("tidegate.yaml", include_str!("../configs/surge.yaml"))], ..TIDEGATE };

const WORKERS: usize = 16;
const WORK: Duration = Duration::from_millis(40);
const CAPACITY: f64 = WORKERS as f64 / WORK.as_secs_f64();
const PAYING: Range<usize> = 0..1;
const FREE: Range<usize> = 1..51;
const WARM_UP: Duration = Duration::from_secs(10);
/// How long each state of affairs is watched.
const SPAN: Duration = Duration::from_secs(12);
const BETWEEN_READINGS: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Course {
    Flood,
    Follow,
    Calm,
    Fair,
    Misses,
}

pub(crate) fn measure(course: Course, contender: &str, cores: Cores) -> Result<Sample> {
    let is_on = contender == OURS;
    let (workers, work, concurrency) = match course {
        Course::Flood | Course::Follow | Course::Calm => (WORKERS, WORK, Some("adaptive")),
        // Five connections can take half of the slots only if those are fewer than ten.
        Course::Fair => (4, Duration::from_millis(5), Some("4")),
        Course::Misses => (1_000, Duration::from_secs(1), None),
    };
    crowd::runtime()?.block_on(async {
        let (directory, upstream) = (scratch_directory()?, Upstream::start(workers, work)?);
        let ports = free_ports([GATEWAY.name, "admin"].into_iter())?;
        let values = context! {
            ports => Serde(&ports),
            upstream_port => upstream.address.port(),
            max_connections => MAX_CONNECTIONS,
            concurrency => concurrency.filter(|_| is_on),
            cache => is_on && course == Course::Misses,
        };
        let gateway =
            Running::start(&GATEWAY, ports[GATEWAY.name], cores.measured, directory.path(), &values)?;
        let admin = Admin::new(ports["admin"], directory.path());
        admin.import_keys(0..FREE.end)?;
        match course {
            Course::Flood => flood(gateway.address).await,
            Course::Follow => follow(gateway.address, &upstream, is_on.then(|| Arc::new(admin))).await,
            Course::Calm => calm(gateway.address).await,
            Course::Fair => fair(gateway.address).await,
            Course::Misses => misses(gateway.address, &upstream).await,
        }
    })
}

fn served_within(calls: &[Call], span: &Range<Instant>) -> f64 {
    calls.iter().filter(|call| call.served.is_some_and(|at| span.contains(&at))).count() as f64
}

fn failures(calls: &[Call]) -> f64 {
    calls.iter().filter(|call| call.served.is_none()).count() as f64
}

/// In milliseconds, where a call that failed took for ever.
fn p99(calls: &[Call]) -> Result<f64> {
    let latency = |call: &Call| call.served.map_or(f64::INFINITY, |at| (at - call.due).as_secs_f64() * 1e3);
    let mut latencies: Vec<_> = calls.iter().map(latency).collect();
    latencies.sort_by(f64::total_cmp);
    Ok(latencies[(latencies.len() * 99).div_ceil(100).checked_sub(1).context("no calls were made")?])
}

async fn flood(gateway: SocketAddr) -> Result<Sample> {
    let paying = |end| arrivals(gateway, PAYING, CAPACITY / 4.0, end);
    let unloaded = paying(Instant::now() + Duration::from_secs(2)).await?;
    ensure!(failures(&unloaded) == 0.0, "calls failed before the flood");

    let start = Instant::now() + WARM_UP;
    let span = start..start + SPAN;
    let (mut paid, free) =
        try_join(paying(span.end), arrivals(gateway, FREE, CAPACITY * 4.75, span.end)).await?;
    let served = served_within(&paid, &span) + served_within(&free, &span);
    let early: Vec<_> = paid.extract_if(.., |call| call.due < start).collect();
    Ok(vec![
        Figure::new(100.0 * served / (CAPACITY * SPAN.as_secs_f64()), GOODPUT),
        Figure::new(1000.0 * failures(&paid) / paid.len() as f64, PAYING_FAILURES),
        Figure::new(p99(&paid)?, "ms p99"),
        Figure::new(p99(&paid)? / p99(&unloaded)?, PAYING_SLOWDOWN),
        Figure::new(1000.0 * failures(&early) / early.len() as f64, "failures/1,000 in warm-up"),
    ])
}

/// The control has no limit to read, and so no `admin`.
async fn follow(gateway: SocketAddr, upstream: &Upstream, admin: Option<Arc<Admin>>) -> Result<Sample> {
    let start = Instant::now() + WARM_UP;
    let span = start..start + 2 * SPAN;
    let change = async |at: Instant, workers: usize| {
        sleep_until(at).await;
        upstream.set_workers(workers);
        let Some(admin) = &admin else { return Ok(None) };
        let mut limits = Vec::new();
        for reading in 0..SPAN.div_duration_f64(BETWEEN_READINGS) as u32 {
            sleep_until(at + BETWEEN_READINGS * reading).await;
            let admin = Arc::clone(admin);
            let read = move || admin.metric("tidegate_upstream_concurrency_limit");
            limits.push(tokio::task::spawn_blocking(read).await??);
        }
        anyhow::Ok(Some(seconds_to_follow(&limits, workers as f64)))
    };
    let changes = try_join(change(start, WORKERS / 2), change(start + SPAN, WORKERS));
    let (calls, (down, up)) = try_join(arrivals(gateway, FREE, CAPACITY * 2.0, span.end), changes).await?;
    let goodput = 100.0 * served_within(&calls, &span) / (1.5 * CAPACITY * SPAN.as_secs_f64());
    let figures = [(Some(goodput), GOODPUT), (down, FOLLOW_DOWN), (up, FOLLOW_UP)];
    Ok(figures.into_iter().filter_map(|(value, unit)| Some(Figure::new(value?, unit))).collect())
}

/// Until the limit is from one to two times the workers, and stays so for most of two seconds: a probe passes
/// through that range too.
fn seconds_to_follow(limits: &[f64], workers: f64) -> f64 {
    let fits = |limit: &f64| (workers..=2.0 * workers).contains(limit);
    let holds =
        |readings: &[f64]| fits(&readings[0]) && readings.iter().filter(|limit| fits(limit)).count() >= 6;
    limits
        .windows(8)
        .position(holds)
        .map_or(f64::INFINITY, |first| first as f64 * BETWEEN_READINGS.as_secs_f64())
}

async fn calm(gateway: SocketAddr) -> Result<Sample> {
    let calls = arrivals(gateway, FREE, CAPACITY * 0.7, Instant::now() + SPAN).await?;
    Ok(vec![
        Figure::new(p99(&calls)?, "ms p99"),
        Figure::new(failures(&calls), REFUSALS),
        Figure::new(calls.len() as f64, "requests"),
    ])
}

async fn fair(gateway: SocketAddr) -> Result<Sample> {
    let start = Instant::now() + Duration::from_secs(2);
    let busy = |client, connections| {
        traffic::busy(gateway, client, connections, start..start + Duration::from_secs(4))
    };
    let (many, few) = try_join(busy(FREE.start, 500), busy(FREE.start + 1, 5)).await?;
    Ok(vec![
        Figure::new(many.max(few) as f64 / many.min(few) as f64, UNFAIRNESS),
        Figure::new(many as f64, "answers on 500"),
        Figure::new(few as f64, "answers on 5"),
    ])
}

async fn misses(gateway: SocketAddr, upstream: &Upstream) -> Result<Sample> {
    let mut wires = try_join_all((0..1_000).map(|_| Wire::open(gateway))).await?;
    let requests: Vec<_> = FREE.map(traffic::request).collect();
    let calls = wires.iter_mut().zip(requests.iter().cycle());
    let answers = try_join_all(calls.map(|(wire, request)| traffic::is_served(wire, request)));
    ensure!(!timeout(SPAN, answers).await.context("no answer")??.contains(&false), "some requests were shed");
    Ok(vec![Figure::new(upstream.calls() as f64, CALLS)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_is_not_taken_for_the_limit_following() {
        let probing = [22.0, 11.0, 11.0, 22.0, 22.0, 22.0, 22.0, 22.0];
        assert_eq!(seconds_to_follow(&probing.repeat(2), 8.0), f64::INFINITY);
        let settled = [11.0, 11.0, 5.0, 11.0, 11.0, 11.0, 11.0, 11.0];
        assert_eq!(seconds_to_follow(&[probing, settled].concat(), 8.0), 2.0);
    }
}
