//! An adaptive limit in front of an upstream with no capacity limit must not delay or reject requests.

use tidegate_core::surge::Outcome;
use tidegate_core::{Micros, SECOND};

use crate::adaptive::{adaptive, runs};
use crate::world::Demand::{Connections, Periodic, Rate};
use crate::world::Work::{Constant, Exponential, LogNormal, Mix, Uniform};
use crate::world::{Crowd, Demand, MS, Work};

const MAX_QUEUE_DELAY: Micros = SECOND;
const FAST: Work = Constant(10 * MS);
const VARIED_WORK: [Work; 9] = [
    Uniform(500 * MS, 7 * SECOND),
    Uniform(50 * MS, SECOND),
    Uniform(SECOND, 3 * SECOND),
    Uniform(2 * SECOND, 30 * SECOND),
    Exponential(200 * MS),
    Exponential(3 * SECOND),
    LogNormal(2 * SECOND, 0.7),
    LogNormal(300 * MS, 1.5),
    Mix(100 * MS, 5 * SECOND, 0.5),
];

/// Starts each crowd after its delay in seconds, and describes the failure if a request is throttled.
fn find_throttling(seed: u64, stages: &[(u64, Crowd)]) -> Option<String> {
    let mut world = adaptive(seed, usize::MAX);
    for (delay_seconds, crowd) in stages {
        world.run(*delay_seconds);
        world.add(*crowd);
    }
    world.run(60);
    let (shed_count, delay) = (world.shed(), world.max_queue_delay());
    let inputs: Vec<_> = stages.iter().map(|(delay, crowd)| (delay, crowd.demand, crowd.work)).collect();
    (shed_count > 0 || delay >= MAX_QUEUE_DELAY)
        .then(|| format!("seed {seed} {inputs:?}: {shed_count} shed, {} ms in the queue", delay / MS))
}

/// Runs each of `works` at each demand: alone, and starting with, after and before a stream of fast requests.
fn assert_not_throttled(works: &[Work], demands: &[Demand], large_demands: &[Demand]) {
    let mut failures = Vec::new();
    for (seed, demand) in runs(demands, large_demands) {
        for work in works {
            let slow = Crowd::new(demand, *work);
            let [sparse, dense] = [Periodic(5.0), Rate(100.0, 1)].map(|demand| Crowd::new(demand, FAST));
            let schedules: [&[_]; 6] = [
                &[(0, slow)],
                &[(0, slow), (0, sparse)],
                &[(0, slow), (0, dense)],
                &[(0, sparse), (10, slow)],
                &[(0, dense), (10, slow)],
                &[(0, slow), (10, sparse)],
            ];
            failures.extend(schedules.into_iter().filter_map(|stages| find_throttling(seed, stages)));
        }
    }
    assert!(failures.is_empty(), "{} failures: {failures:#?}", failures.len());
}

#[test]
fn independent_arrivals_with_varied_latency_are_not_throttled() {
    let large = [Periodic(10.0), Rate(40.0, 1), Periodic(150.0), Rate(600.0, 1)];
    assert_not_throttled(&VARIED_WORK, &[Rate(5.0, 1), Periodic(40.0), Rate(100.0, 20)], &large);
}

#[test]
fn a_fixed_set_of_connections_with_varied_latency_is_not_throttled() {
    assert_not_throttled(&VARIED_WORK, &[Connections(50)], &[Connections(10), Connections(150)]);
}

#[test]
fn independent_arrivals_with_high_constant_latency_are_not_throttled() {
    let works = [Constant(SECOND), Constant(5 * SECOND), Uniform(4 * SECOND, 6 * SECOND)];
    assert_not_throttled(&works, &[Periodic(40.0), Rate(40.0, 1)], &[Rate(5.0, 1), Rate(300.0, 1)]);
}

#[test]
fn a_change_from_fast_to_slow_requests_is_not_throttled() {
    let mut failures = Vec::new();
    for (seed, demand) in runs(&[Rate(40.0, 1)], &[Periodic(40.0), Rate(200.0, 1), Connections(20)]) {
        for work in VARIED_WORK {
            let mut world = adaptive(seed, usize::MAX);
            world.add(Crowd::new(demand, FAST));
            world.run(10);
            world.crowds[0].work = work;
            world.run(60);
            if world.shed() > 0 || world.max_queue_delay() >= MAX_QUEUE_DELAY {
                failures.push(format!("{seed} {demand:?} {work:?}: {}", world.max_queue_delay()));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn requests_that_always_fail_do_not_throttle_the_others() {
    let mut failures = Vec::new();
    for (seed, (failure_latency, clients)) in
        runs(&[(MS, 2), (SECOND, 2), (SECOND, 500), (20 * SECOND, 2), (20 * SECOND, 500)], &[])
    {
        let starts = [(0, 0), (30, 0), (0, 30)];
        for (healthy_work, (healthy_start, failing_start)) in
            [FAST, VARIED_WORK[0]].into_iter().flat_map(|work| starts.map(|start| (work, start)))
        {
            let failing = Crowd::new(Rate(20.0, 1), Constant(failure_latency));
            let failing = Crowd { outcome: Outcome::Overloaded, clients, ..failing };
            let mut crowds = [Crowd::new(Rate(2.0, 1), healthy_work), failing];
            let healthy = usize::from(healthy_start > 0);
            crowds.swap(0, healthy);
            let mut world = adaptive(seed, usize::MAX);
            world.add(crowds[0]);
            world.run(healthy_start + failing_start);
            world.add(crowds[1]);
            let span = world.run(120);
            world.run(10);
            let (success_share, p99) = world.experience(healthy, &span);
            if success_share < 1.0 || p99 as f64 > 2.0 * healthy_work.mean() + MAX_QUEUE_DELAY as f64 {
                failures.push(format!(
                    "{seed} {failure_latency} {clients} {healthy_work:?} {healthy_start} {failing_start}: {success_share} {p99}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
