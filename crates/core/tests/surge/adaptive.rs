use tidegate_core::surge::{Bounds, Concurrency, QueueTerms};
use tidegate_core::{Micros, SECOND};

use crate::world::Demand::{Connections, Rate};
use crate::world::Work::{Constant, Exponential, Mix, Uniform};
use crate::world::{Crowd, MS, Work, World};

pub(crate) fn adaptive(seed: u64, workers: usize) -> World {
    World::new(seed, workers, Concurrency::Adaptive(Bounds::default()))
}

/// Others can be asked for, as in `SEEDS=20` or `SEEDS=100..200`. The limit works by statistics, so about one run in
/// a hundred misses its target.
fn seeds() -> std::ops::Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "1".to_owned());
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Each seed with each case. The `large` ones take too long for every build, and are run only when `SEEDS` is set.
pub(crate) fn runs<T: Copy>(cases: &[T], large: &[T]) -> Vec<(u64, T)> {
    let cases = [cases, if std::env::var_os("SEEDS").is_some() { large } else { &[] }].concat();
    seeds().flat_map(|seed| cases.iter().map(move |case| (seed, *case))).collect()
}

fn load(share: f64, workers: usize, work: Work) -> Crowd {
    Crowd { clients: 200, ..Crowd::new(Rate(share * work.capacity(workers), 1), work) }
}

fn add_payer(world: &mut World, work: Work) -> usize {
    world.add(Crowd { priority: 10, clients: 1, ..load(0.15, world.workers, work) })
}

#[derive(Debug)]
struct Report {
    goodput: f64,
    successes: f64,
    /// The paying client's p99, as a multiple of what it is with the upstream to itself.
    slowdown: f64,
}

impl Report {
    /// Measures the next `seconds`. The paying client is the first crowd.
    fn of(world: &mut World, seconds: u64) -> Self {
        let work = world.crowds[0].work;
        let patience = 5 * SECOND + 40 * work.mean() as Micros;
        let span = world.run(seconds);
        world.run(1 + seconds / 5);
        let mut alone = World::new(0, world.workers, Concurrency::Unlimited);
        add_payer(&mut alone, work);
        let unloaded = alone.run(seconds);
        let (successes, p99) = world.experience(0, &span);
        Self {
            goodput: world.goodput(None, &span, patience) / world.workers as f64,
            successes,
            slowdown: p99 as f64 / alone.experience(0, &unloaded).1 as f64,
        }
    }

    fn is_good(&self) -> bool {
        self.goodput >= 0.9 && self.successes >= 0.999 && self.slowdown <= 3.0
    }
}

#[test]
fn at_five_times_capacity_goodput_holds_and_a_paying_client_hardly_notices() {
    // The workers, their work, and the seconds allowed for settling.
    let cases = [
        (4, Constant(50 * MS), 8),
        (8, Constant(20 * MS), 3),
        (8, Exponential(20 * MS), 5),
        (16, Constant(2 * SECOND), 150),
    ];
    let large = [
        (4, Constant(MS), 3),
        (32, Mix(5 * MS, 200 * MS, 0.2), 8),
        (100, Exponential(100 * MS), 10),
        (1000, Constant(SECOND), 60),
    ];
    let mut bad = Vec::new();
    for (seed, (workers, work, settling)) in runs(&cases, &large) {
        for (flood, is_warm) in [(None, false), (None, true), (Some(Connections(workers.max(50) * 8)), false)]
        {
            let report = |mut world: World| {
                add_payer(&mut world, work);
                world.run(if is_warm { settling } else { 0 });
                let crowd = load(4.85, workers, work);
                world.add(Crowd { demand: flood.unwrap_or(crowd.demand), ..crowd });
                world.run(settling);
                Report::of(&mut world, if workers == 1000 { 40 } else { 3 * settling })
            };
            let with = report(adaptive(seed, workers));
            if !with.is_good() {
                bad.push(format!("{seed} {workers} {work:?} {flood:?} {is_warm} {with:?}"));
            }
            if seed == 0 && is_warm {
                let control = report(World::new(seed, workers, Concurrency::Unlimited));
                assert!(control.goodput < 0.9 && control.slowdown > 10.0, "{work:?} {control:?}");
            }
        }
    }
    assert!(bad.is_empty(), "{bad:#?}");
}

#[test]
fn a_flood_at_a_fresh_gateway_is_under_control_in_three_seconds() {
    let mut bad = Vec::new();
    let (quick, slow, uneven) = (Constant(10 * MS), Constant(100 * MS), Mix(50 * MS, 0, 0.0));
    let cases = [(4, quick), (4, slow), (4, uneven), (8, slow), (8, uneven), (32, slow)];
    let large = [
        (8, quick),
        (32, quick),
        (32, uneven),
        (8, Exponential(20 * MS)),
        (4, Exponential(20 * MS)),
        (32, Exponential(20 * MS)),
    ];
    for (seed, (workers, work)) in runs(&cases, &large) {
        let crowd = load(4.85, workers, work);
        let floods = [crowd.demand, Connections(5 * workers), Connections(300)];
        for (demand, calm_seconds) in floods.into_iter().flat_map(|demand| [(demand, 0), (demand, 2)]) {
            let mut world = adaptive(seed, workers);
            add_payer(&mut world, work);
            world.run(calm_seconds);
            world.add(Crowd { demand, clients: 5, ..crowd });
            world.run(3);
            let report = Report::of(&mut world, 5);
            if !report.is_good() {
                bad.push(format!("{seed} {workers} {work:?} {demand:?} {calm_seconds} {report:?}"));
            }
        }
    }
    assert!(bad.is_empty(), "{bad:#?}");
}

#[test]
fn an_overload_that_was_there_first_and_lasts_never_becomes_the_baseline() {
    for seed in seeds() {
        let (mut world, work) = (adaptive(seed, 8), Exponential(40 * MS));
        world.preload(400, 40 * MS);
        add_payer(&mut world, work);
        world.add(Crowd::new(Connections(300), work));
        world.run(30);
        for _ in 0..5 {
            let report = Report::of(&mut world, 60);
            assert!(report.is_good() && world.limit() < 24, "{seed} {report:?} {}", world.limit());
        }
    }
}

#[test]
fn the_limit_follows_capacity_down_and_up_within_ten_seconds() {
    let by_workers = [(16, 20), (8, 20), (16, 20), (32, 20)];
    let by_speed = [(16, 20), (16, 40), (16, 20), (16, 10)];
    let [even, uneven]: [fn(Micros) -> Work; 2] = [Constant, Exponential];
    let (cases, large) = ([(uneven, by_workers)], [(even, by_workers), (even, by_speed), (uneven, by_speed)]);
    for (seed, (kind, stages)) in runs(&cases, &large) {
        let follow = |mut world: World| {
            world.add(Crowd { priority: 10, ..Crowd::new(Rate(60.0, 1), kind(20 * MS)) });
            world.add(load(5.0, 16, kind(20 * MS)));
            stages.into_iter().map(move |(workers, millis)| {
                world.workers = workers;
                world.crowds.iter_mut().for_each(|crowd| crowd.work = kind(millis * MS));
                world.run(10);
                (workers, world.limit(), Report::of(&mut world, 10))
            })
        };
        for (workers, limit, report) in follow(adaptive(seed, 16)) {
            let is_near = (workers / 4..=2 * workers).contains(&limit);
            assert!(is_near && report.is_good(), "{seed} {workers} {:?} {limit} {report:?}", kind(20));
        }
        if seed == 0 && stages == by_workers {
            assert!(
                follow(World::new(seed, 16, Concurrency::Fixed(20))).any(|(.., report)| !report.is_good())
            );
        }
    }
}

#[test]
fn ten_minutes_at_seventy_percent_refuse_nothing() {
    let cases: [(usize, &[Work]); 6] = [
        (4, &[Constant(2 * SECOND)]),
        (4, &[Exponential(2 * SECOND)]),
        (4, &[Mix(MS, 2 * SECOND, 0.01)]),
        (4, &[Mix(MS, 2 * SECOND, 0.5)]),
        (16, &[Mix(5 * MS, 500 * MS, 0.1)]),
        (8, &[Mix(5 * MS, 200 * MS, 0.02), Mix(5 * MS, 200 * MS, 0.9)]),
    ];
    let large: [(usize, &[Work]); 6] = [
        (4, &[Exponential(5 * MS)]),
        (16, &[Constant(10 * MS), Constant(2 * SECOND), Exponential(100 * MS)]),
        (64, &[Mix(MS, 2 * SECOND, 0.02), Mix(MS, 2 * SECOND, 0.6), Exponential(50 * MS)]),
        (100, &[Exponential(200 * MS)]),
        (1000, &[Constant(2 * SECOND)]),
        (1000, &[Exponential(2 * SECOND), Mix(MS, 2 * SECOND, 0.3)]),
    ];
    let mut bad = Vec::new();
    for (seed, (workers, mixes)) in runs(&cases, &large) {
        for burst in [1, 2 * workers.min(50) as u32] {
            let mut world = adaptive(seed, workers);
            let crowd = |work: Work| Crowd {
                demand: Rate(0.7 * work.capacity(workers), burst),
                ..load(0.7, workers, work)
            };
            world.add(crowd(mixes[0]));
            for work in mixes.iter().cycle().take(12) {
                world.crowds[0] = crowd(*work);
                world.run(50);
            }
            if world.shed() > 0 {
                bad.push(format!(
                    "{seed} {workers} {mixes:?} {burst} {:?}",
                    world.turnstile.occupancy().shed
                ));
            }
        }
    }
    assert!(bad.is_empty(), "{bad:#?}");
}

#[test]
fn healthy_traffic_at_a_fresh_gateway_is_not_delayed() {
    let even = Mix(40 * MS, 0, 0.0);
    let cases = [(16, even, 0.7), (16, even, 0.25), (16, Constant(40 * MS), 0.7), (32, even, 0.7)];
    for (seed, (workers, work, share)) in runs(&cases, &[(4, even, 0.7)]) {
        let [with, control] = [adaptive(seed, workers), World::new(seed, workers, Concurrency::Unlimited)]
            .map(|mut world| {
                world.add(load(share, workers, work));
                let span = world.run(12);
                world.run(1);
                world.experience(0, &span).1 as f64
            });
        assert!(with <= 1.2 * control, "{seed} {workers} {work:?} {share}: p99 {with} against {control}");
    }
}

#[test]
fn a_backlog_whose_latency_never_changes_is_found() {
    for seed in seeds() {
        // Too few connections to reach the first limit, and work so quick that the climb is over at once.
        let mut world = adaptive(seed, 4);
        world.add(Crowd::new(Connections(15), Constant(MS)));
        world.run(4);
        assert!(world.limit() < 8, "{seed} {}", world.limit());
    }
}

#[test]
fn a_queue_of_the_limits_own_making_refuses_nothing() {
    // With these seeds a probe measures too low a baseline, or follows a climb that was chance and cuts far too deep.
    let cases = [
        (1006, 32, Exponential(50 * MS), 1, 0.3),
        (1008, 32, Exponential(50 * MS), 64, 0.3),
        (2014, 32, Exponential(50 * MS), 64, 0.3),
        (1004, 16, Mix(5 * MS, 500 * MS, 0.1), 32, 0.0),
        (2027, 1000, Exponential(2 * SECOND), 100, 0.0),
    ];
    let sheds = cases.map(|(seed, workers, work, burst, resets)| {
        let mut world = adaptive(seed, workers);
        world.resets = resets;
        world.add(Crowd { demand: Rate(0.7 * work.capacity(workers), burst), ..load(0.7, workers, work) });
        world.run(100);
        world.shed()
    });
    assert_eq!(sheds, [0; 5]);
}

#[test]
fn a_flood_is_refused_within_seconds() {
    for (seed, share) in runs(&[5.0, 1.5], &[]) {
        let mut world = adaptive(seed, 16);
        world.add(load(share, 16, Mix(40 * MS, 0, 0.0)));
        world.run(if share == 5.0 { 4 } else { 8 });
        assert!(world.shed() > 0, "{seed} {share}");
    }
}

#[test]
fn a_lasting_but_harmless_rise_in_latency_becomes_the_baseline() {
    for seed in seeds() {
        let (mut world, mut control) = (adaptive(seed, 200), World::new(seed, 200, Concurrency::Fixed(20)));
        for world in [&mut world, &mut control] {
            world.add(Crowd::new(Rate(400.0, 4), Constant(10 * MS)));
            world.run(30);
            world.crowds[0].work = Constant(300 * MS);
            world.run(30);
        }
        let span = world.run(60);
        world.run(1);
        assert_eq!((world.shed(), world.experience(0, &span)), (0, (1.0, 300 * MS)), "{seed}");
        assert!(control.shed() > 1000);
    }
}

#[test]
fn ten_minutes_of_timeouts_reach_the_floor_and_recovery_is_prompt() {
    for (seed, timeout) in seeds().flat_map(|seed| [(seed, 1), (seed, 5), (seed, 60)]) {
        let mut world = adaptive(seed, 50);
        world.timeout = Some(timeout * SECOND);
        world.add(load(0.7, 50, Exponential(100 * MS)));
        world.run(20);
        world.is_silent = true;
        world.run(600);
        assert_eq!(world.limit(), Bounds::default().min);
        world.is_silent = false;
        // The requests that hold the last slots are lost, and must time out first.
        world.run(timeout + 5);
        let (shed, span) = (world.shed(), world.run(20));
        world.run(2);
        assert!(world.shed() == shed && world.experience(0, &span).0 > 0.999, "{seed} {timeout}");
    }
}

#[test]
fn an_upstream_that_fails_its_excess_is_found_by_its_errors() {
    for seed in seeds() {
        let [with, control] =
            [adaptive(seed, 20), World::new(seed, 20, Concurrency::Unlimited)].map(|mut world| {
                world.has_no_backlog = true;
                add_payer(&mut world, Constant(20 * MS));
                world.add(load(4.85, 20, Constant(20 * MS)));
                world.run(10);
                Report::of(&mut world, 20)
            });
        assert!(
            with.goodput > 0.85 && with.successes > 0.9 && control.successes < 0.3,
            "{with:?} {control:?}"
        );
    }
}

#[test]
fn errors_that_load_does_not_cause_refuse_nothing() {
    for seed in seeds() {
        let mut world = adaptive(seed, 32);
        world.resets = 0.3;
        world.add(load(0.7, 32, Exponential(50 * MS)));
        world.run(300);
        assert_eq!(world.shed(), 0, "{seed}");
    }
}

#[test]
fn long_polls_refuse_nothing() {
    for seed in seeds() {
        let mut world = adaptive(seed, 1000);
        world.add(Crowd::new(Rate(300.0, 1), Exponential(20 * MS)));
        world.add(Crowd { clients: 500, ..Crowd::new(Rate(15.0, 1), Constant(30 * SECOND)) });
        let span = world.run(300);
        assert!(
            world.shed() == 0 && world.experience(0, &span).1 < 300 * MS,
            "{:?}",
            world.experience(0, &span)
        );
    }
}

#[test]
fn milder_overloads_short_queues_and_impatient_clients_are_handled_alike() {
    let mut bad = Vec::new();
    let queues = [(None, None), (Some(50), Some(200 * MS))];
    for (seed, (size, wait)) in runs(&queues, &[(Some(1000), Some(2 * SECOND))]) {
        for (share, patience) in [(1.2, None), (1.5, None), (2.0, None), (5.0, None), (5.0, Some(4 * SECOND))]
        {
            for work in [Constant(20 * MS), Exponential(20 * MS)] {
                let mut world = World::new(seed, 10, Concurrency::Unlimited);
                world.turnstile.configure(
                    0,
                    Concurrency::Adaptive(Bounds::default()),
                    QueueTerms { size, wait },
                );
                add_payer(&mut world, work);
                world.run(3);
                world.add(Crowd { patience, ..load(share - 0.15, 10, work) });
                world.run(if share < 5.0 { 10 } else { 3 });
                let report = Report::of(&mut world, 20);
                if !report.is_good() {
                    bad.push(format!("{seed} {size:?} {share} {patience:?} {work:?} {report:?}"));
                }
            }
        }
    }
    assert!(bad.is_empty(), "{bad:#?}");
}

/// The upstream of the `surge-*` benchmarks has 16 workers, which take 20 to 60 ms for a request.
const BENCHMARK_WORK: Work = Uniform(20 * MS, 60 * MS);

fn build_benchmark_load(share: f64) -> Crowd {
    Crowd { clients: 50, ..load(share, 16, BENCHMARK_WORK) }
}

#[test]
fn the_flood_benchmark_meets_its_target() {
    for seed in seeds() {
        let mut world = adaptive(seed, 16);
        world.add(Crowd { priority: 10, clients: 1, ..build_benchmark_load(0.25) });
        world.run(2);
        world.add(Crowd { patience: Some(6 * SECOND), ..build_benchmark_load(4.75) });
        world.run(10);
        let report = Report::of(&mut world, 12);
        assert!(report.is_good(), "{seed} {report:?}");
    }
}

#[test]
fn the_follow_benchmark_meets_its_target() {
    for seed in seeds() {
        let mut world = adaptive(seed, 16);
        world.add(Crowd { patience: Some(6 * SECOND), ..build_benchmark_load(2.0) });
        world.run(10);
        for workers in [8, 16] {
            world.workers = workers;
            let limits = [(); 12].map(|()| {
                world.run(1);
                world.limit()
            });
            let is_in_range = |limit: &usize| (workers..=2 * workers).contains(limit);
            let has_followed = limits[..10].windows(2).any(|pair| pair.iter().all(is_in_range));
            assert!(
                has_followed && limits.iter().filter(|limit| is_in_range(limit)).count() >= 7,
                "{seed} {workers} {limits:?}"
            );
        }
    }
}

#[test]
fn the_calm_benchmark_meets_its_target() {
    for seed in seeds() {
        let mut world = adaptive(seed, 16);
        world.add(build_benchmark_load(0.7));
        world.run(12);
        assert!(world.shed() == 0 && world.max_queue_delay() < 100 * MS, "{seed}");
    }
}

#[test]
fn a_flood_is_controlled_although_some_requests_bypass_the_backlog() {
    let mut failures = Vec::new();
    let flood = build_benchmark_load(4.85);
    let cases = [(2.0, flood.demand), (30.0, flood.demand), (2.0, Connections(300)), (2.0, Connections(100))];
    let cases = [0, 3].map(|warm_seconds| cases.map(|(rate, demand)| (rate, demand, warm_seconds)));
    for (seed, (bypass_rate, demand, warm_seconds)) in runs(cases.as_flattened(), &[]) {
        let mut world = adaptive(seed, 16);
        add_payer(&mut world, BENCHMARK_WORK);
        world.add(Crowd { bypasses_workers: true, ..Crowd::new(Rate(bypass_rate, 1), Constant(MS)) });
        world.run(warm_seconds);
        world.add(Crowd { demand, ..flood });
        world.run(10);
        let report = Report::of(&mut world, 10);
        if !report.is_good() {
            failures.push(format!("{seed} {bypass_rate} {demand:?} {warm_seconds} {report:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_flood_is_controlled_at_an_upstream_that_slows_down_instead_of_queueing() {
    let mut failures = Vec::new();
    for (seed, work) in runs(&[Constant(40 * MS), Uniform(30 * MS, 50 * MS), BENCHMARK_WORK], &[]) {
        let demands =
            [load(4.85, 16, work).demand, load(1.5, 16, work).demand, Connections(80), Connections(300)];
        for (demand, warm_seconds) in demands.into_iter().flat_map(|demand| [(demand, 0), (demand, 3)]) {
            let mut world = adaptive(seed, 16);
            world.shares_workers = true;
            add_payer(&mut world, work);
            world.run(warm_seconds);
            world.add(Crowd { demand, ..load(1.0, 16, work) });
            world.run(10);
            let report = Report::of(&mut world, 10);
            if !report.is_good() {
                failures.push(format!("{seed} {work:?} {demand:?} {warm_seconds} {report:?}"));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_slow_upstream_that_fails_its_excess_or_times_out_is_protected() {
    for (seed, has_no_backlog) in runs(&[true, false], &[]) {
        let (mut world, work) = (adaptive(seed, 20), Uniform(500 * MS, 1500 * MS));
        (world.has_no_backlog, world.timeout) = (has_no_backlog, Some(4 * SECOND));
        add_payer(&mut world, work);
        world.run(20);
        world.add(load(2.85, 20, work));
        world.run(60);
        let report = Report::of(&mut world, 120);
        assert!(report.goodput > 0.65 && report.successes > 0.85, "{seed} {has_no_backlog} {report:?}");
    }
}
