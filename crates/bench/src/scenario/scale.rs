//! Tidegate beside itself, on other algorithms and shapes, and at ten times the size.

use super::Target::Growth;
use super::{Measure, PROXY, SERVICE, Scenario, Setup, Work};
use crate::contender;

const ALONE: Setup = Setup { contenders: contender::ALONE, ..PROXY };

const fn variants(name: &'static str, title: &'static str, each: &'static [(&str, Setup)]) -> Scenario {
    Scenario::new(name, title, Work::Variants(each)).lasting(1, Some(2))
}

const fn algorithms(setup: Setup) -> [(&'static str, Setup); 6] {
    const fn with(name: &'static str, setup: Setup) -> (&'static str, Setup) {
        (name, Setup { algorithm: Some(name), ..setup })
    }
    [
        with("token-bucket", setup),
        with("leaky-bucket", setup),
        with("fixed-window", setup),
        with("anchored-window", setup),
        with("sliding-window", setup),
        with("sliding-log", setup),
    ]
}

/// An anchored window keeps a counter for the whole run, however little its client has used.
const fn counters(count: usize) -> Setup {
    Setup {
        contenders: contender::OBSERVED_BATCH,
        measure: Measure::ManyCounters(count),
        algorithm: Some("anchored-window"),
        max_counters: Some(20_000_000),
        connections: 4,
        ..SERVICE
    }
}

const fn routes(routes: usize, measure: Measure) -> Setup {
    Setup { routes, measure, ..ALONE }
}

const fn headers(header_bytes: usize) -> Setup {
    Setup { header_bytes, clients: 100, ..ALONE }
}

/// Few connections, since the uploads under way at the end are paid for and not counted.
const fn upload(upload: usize) -> Setup {
    Setup { upload, clients: 1, connections: 4, ..ALONE }
}

const fn accounts(count: usize) -> Setup {
    Setup { contenders: contender::WITH_KEYS, measure: Measure::ManyKeys(count), clients: 1, ..PROXY }
}

pub(super) const SCALE: &[Scenario] = &[
    variants("algorithms", "three limits of each algorithm, in memory", &algorithms(ALONE)),
    variants(
        "algorithms-shared",
        "the same on Valkey",
        &algorithms(Setup { contenders: contender::WITH_STORE, ..PROXY }),
    ),
    variants(
        "counters-10m",
        "one hot key, a million keys and ten million",
        &[("hot", counters(1)), ("1m", counters(1_000_000)), ("10m", counters(10_000_000))],
    )
    .lasting(1, None)
    .aiming(&[Growth("1m", "10m")]),
    variants(
        "routes-10k",
        "1,000 and 10,000 routes, each with its own limit",
        &[("1k", routes(1_000, Measure::StartAndCpu)), ("10k", routes(10_000, Measure::StartAndCpu))],
    )
    .aiming(&[Growth("1k", "10k")]),
    variants(
        "reload",
        "reloads of those policies at 2,000 requests a second",
        &[("1k", routes(1_000, Measure::Reloads)), ("10k", routes(10_000, Measure::Reloads))],
    )
    .lasting(1, Some(4))
    .aiming(&[Growth("1k", "10k")]),
    variants(
        "headers",
        "request headers of 3 and 30 kB",
        &[("3k", headers(3_000)), ("30k", headers(30_000))],
    )
    .aiming(&[Growth("3k", "30k")]),
    variants("uploads", "uploads of 1 and 10 MiB", &[("1m", upload(1 << 20)), ("10m", upload(10 << 20))])
        .aiming(&[Growth("1m", "10m")]),
    variants("workers", "one worker and two", &[("one", ALONE), ("two", Setup { workers: 2, ..ALONE })])
        .lasting(3, Some(2))
        .aiming(&[Growth("one", "two")]),
    variants(
        "keys-1m",
        "100,000 and a million keys on as many accounts",
        &[("100k", accounts(100_000)), ("1m", accounts(1_000_000))],
    )
    .lasting(1, None)
    .aiming(&[Growth("100k", "1m")]),
];
