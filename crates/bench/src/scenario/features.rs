//! The scenarios for what Tidegate does beyond rate limits.

use super::Target::{AtLeast, AtMost, Ratio, Variant};
use super::{FLOOD, Measure, PROXY, SERVICE, Scenario, Setup, Target, Work, gateway};
use crate::contender;
use crate::replay::{Format, Job};
use crate::surge::{self, Course};

const fn metered(name: &'static str, title: &'static str, setup: Setup) -> Scenario {
    const TARGETS: &[Target] = &[Variant("sqlite", 1.25), Variant("postgres", 1.25), Variant("jwt", 1.25)];
    gateway(name, title, Setup { measure: Measure::MeteredCpu, ..setup }).lasting(3, Some(2)).aiming(TARGETS)
}

const METERED_PROXY: Setup = Setup { contenders: contender::METERED_PROXY, ..PROXY };
const METERED_CHECK: Setup = Setup { contenders: contender::METERED_CHECK, ..SERVICE };

pub(super) const LEDGER: &[Scenario] = &[
    metered("quota", "a credential and a durable quota, 10,000 accounts", METERED_PROXY),
    metered("quota-hot", "the same with one account", Setup { clients: 1, ..METERED_PROXY }),
    metered("quota-check", "the check API with a durable quota, 10,000 accounts", METERED_CHECK),
    metered("quota-check-hot", "the same with one account", Setup { clients: 1, ..METERED_CHECK }),
];

const fn surge(name: &'static str, title: &'static str, course: Course) -> Scenario {
    Scenario::new(name, title, Work::Surge(course)).lasting(1, None)
}

pub(super) const SURGE: &[Scenario] = &[
    surge("surge-flood", "five times the capacity, with a paying client", Course::Flood).aiming(&[
        AtLeast(90.0, surge::GOODPUT),
        AtMost(1.0, surge::PAYING_FAILURES),
        AtMost(3.0, surge::PAYING_SLOWDOWN),
    ]),
    surge("surge-follow", "the capacity halves, then doubles", Course::Follow)
        .aiming(&[AtMost(10.0, surge::FOLLOW_DOWN), AtMost(10.0, surge::FOLLOW_UP)]),
    surge("surge-calm", "70% of the capacity", Course::Calm).aiming(&[AtMost(0.0, surge::REFUSALS)]),
    surge("surge-fair", "equal clients with 500 and 5 connections", Course::Fair)
        .aiming(&[AtMost(1.1, surge::UNFAIRNESS)]),
];

const fn sliced(name: &'static str, title: &'static str, seconds: u64, setup: Setup) -> Scenario {
    gateway(name, title, Setup { measure: Measure::CpuInSlices, ..setup }).lasting(3, Some(seconds))
}

const CACHED: Setup = Setup { contenders: contender::CACHES, ..PROXY };

pub(super) const CACHE: &[Scenario] = &[
    surge("cache-misses", "1,000 simultaneous misses", Course::Misses).aiming(&[AtMost(1.0, surge::CALLS)]),
    sliced("cache-hit", "hits of 2 bytes", 1, CACHED).aiming(&[Ratio("nginx", 1.0)]),
    sliced("cache-hit-64k", "hits of 64 KiB", 1, Setup { body: 64 << 10, ..CACHED })
        .aiming(&[Ratio("nginx", 1.0)]),
];

pub(super) const OVERHEAD: &[Scenario] = &[
    sliced(
        "uncongested",
        "a pool's concurrency, a concurrent limit, a settled cost",
        2,
        Setup { contenders: contender::GUARDED, ..PROXY },
    )
    .aiming(&[Variant("fixed", 1.05), Variant("adaptive", 1.05)]),
    sliced(
        "observe",
        "the client sketch, the access log",
        3,
        Setup { contenders: contender::OBSERVED, ..PROXY },
    )
    .aiming(&[Variant("sketch", 1.02)]),
    sliced("observe-refuse", "the same in a flood", 3, Setup { contenders: contender::OBSERVED, ..FLOOD })
        .aiming(&[Variant("sketch", 1.02)]),
];

const fn replay(name: &'static str, title: &'static str, format: Format, three_limits: bool) -> Scenario {
    Scenario::new(name, title, Work::Replay(Job::Speed { format, three_limits }))
        .lasting(3, None)
        .aiming(&[Ratio("goaccess", 20.0)])
}

pub(super) const REPLAY: &[Scenario] = &[
    replay("replay-one", "a combined log, one limit", Format::Combined, false),
    replay("replay-three", "a combined log, three limits", Format::Combined, true),
    replay("replay-gzip", "a gzipped combined log, one limit", Format::Gzip, false),
    replay("replay-json", "JSON lines, one limit", Format::Json, false),
    Scenario::new("replay-memory", "one day against ten days of the same traffic", Work::Replay(Job::Memory))
        .lasting(3, None)
        .aiming(&[Variant("ten-days", 1.1)]),
];
