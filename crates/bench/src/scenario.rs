//! What is measured, and the targets.

mod features;
mod scale;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::contender::{self, Contender, GATEWAYS};
use crate::feature::Feature;
use crate::{library, replay, surge};

#[derive(Debug)]
pub(crate) struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub work: Work,
    pub targets: &'static [Target],
    /// This and `seconds` hold unless the command line says otherwise.
    pub rounds: u8,
    /// `None` if the work sets its own length.
    pub seconds: Option<u64>,
}

#[derive(Debug)]
pub(crate) enum Work {
    Gateway(Setup),
    /// Named setups of one contender each.
    Variants(&'static [(&'static str, Setup)]),
    Library {
        keys: usize,
    },
    Surge(surge::Course),
    Replay(replay::Job),
}

impl Work {
    pub(crate) fn contenders(&self) -> Vec<&'static str> {
        match self {
            Self::Gateway(setup) => setup.contenders.iter().map(|contender| contender.name).collect(),
            Self::Variants(each) => each.iter().map(|(name, _)| *name).collect(),
            Self::Library { .. } => library::CONTENDERS.into(),
            Self::Surge(_) => surge::CONTENDERS.into(),
            Self::Replay(job) => job.contenders().into(),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Target {
    /// The least that this peer's figure over Tidegate's should be.
    Ratio(&'static str, f64),
    /// The most that Tidegate's figure in this unit should be.
    AtMost(f64, &'static str),
    /// The least that it should be.
    AtLeast(f64, &'static str),
    /// The most that this variant of Tidegate should come to over the plain one, round by round, without its database.
    Variant(&'static str, f64),
    /// The most that Tidegate's own process should cost, over this contender.
    OwnCost(&'static str, f64),
    /// Shows each figure of the second variant over that of the first.
    Growth(&'static str, &'static str),
}

/// Servers and their load. The templates in `configs/` see these fields.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Setup {
    #[serde(skip)]
    pub contenders: &'static [Contender],
    #[serde(skip)]
    pub measure: Measure,
    pub protocol: Protocol,
    pub connections: usize,
    pub keep_alive: bool,
    pub clients: usize,
    /// Bytes in the upstream's answer.
    pub body: usize,
    /// Bytes of further headers in a request, and of its body.
    pub header_bytes: usize,
    pub upload: usize,
    /// A second worker shares the load's core.
    pub workers: usize,
    /// For Tidegate's limits, in place of the token buckets that every contender has.
    pub algorithm: Option<&'static str>,
    pub max_counters: Option<usize>,
    /// If there are routes, each has a limit per address of its own in place of the common one.
    pub routes: usize,
    #[serde(skip)]
    pub limits: &'static [Limit],
    /// Whether Tidegate may lease the limits.
    pub tolerance: bool,
    /// The limit that admits one request a minute. The others never run out.
    pub tight: Option<Limit>,
    /// The contender's, once it is on a stage.
    pub feature: Feature,
    /// Whether the feature is set so tightly that it must refuse.
    pub tight_feature: bool,
}

impl Setup {
    /// The refill in a minute, and the burst. A slow refill and a deep bucket refuse nobody, yet every
    /// client's counter has to be kept.
    pub(crate) fn bucket(&self, limit: Limit) -> (u64, u64) {
        if self.tight == Some(limit) { (1, 1) } else { (60, 10_000_000) }
    }

    pub(crate) fn contender(&self, name: &str) -> Result<&'static Contender> {
        self.contenders.iter().find(|contender| contender.name == name).context("no such contender")
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Measure {
    Cpu,
    /// For differences smaller than the drift between rounds.
    CpuInSlices,
    /// With every call accounted for in the ledger.
    MeteredCpu,
    ManyKeys(usize),
    ManyCounters(usize),
    StartAndCpu,
    Reloads,
    Latency {
        per_second: u32,
    },
    LatencyAtHalfLoad,
    IdleMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Protocol {
    Http1,
    /// HTTP/1.1 over TLS 1.3.
    Tls,
    /// In the clear, by prior knowledge.
    Http2,
}

/// The three limits that every request meets, by what they count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(crate) enum Limit {
    Address,
    Key,
    Global,
}

pub(crate) const PROXY: Setup = Setup {
    contenders: GATEWAYS,
    measure: Measure::Cpu,
    protocol: Protocol::Http1,
    connections: 64,
    keep_alive: true,
    clients: 10_000,
    body: 2,
    header_bytes: 0,
    upload: 0,
    workers: 1,
    algorithm: None,
    max_counters: None,
    routes: 0,
    limits: &[Limit::Address, Limit::Key, Limit::Global],
    tolerance: false,
    tight: None,
    feature: Feature::None,
    tight_feature: false,
};

const FLOOD: Setup = Setup { clients: 1, tight: Some(Limit::Address), ..PROXY };
const SHARED: Setup = Setup { contenders: contender::WITH_AND_WITHOUT_STORE, ..PROXY };
const SERVICE: Setup = Setup { body: 0, ..PROXY };
const GRPC: Setup =
    Setup { contenders: contender::GRPC, protocol: Protocol::Http2, connections: 4, ..SERVICE };

impl Scenario {
    const fn new(name: &'static str, title: &'static str, work: Work) -> Self {
        Self { name, title, work, targets: &[], rounds: 3, seconds: Some(5) }
    }

    const fn lasting(self, rounds: u8, seconds: Option<u64>) -> Self {
        Self { rounds, seconds, ..self }
    }

    const fn aiming(self, targets: &'static [Target]) -> Self {
        Self { targets, ..self }
    }
}

const fn gateway(name: &'static str, title: &'static str, setup: Setup) -> Scenario {
    Scenario::new(name, title, Work::Gateway(setup))
}

const fn library(name: &'static str, title: &'static str, keys: usize) -> Scenario {
    Scenario::new(name, title, Work::Library { keys })
}

pub(crate) const GROUPS: &[(&str, &[Scenario])] = &[
    ("limits", LIMITS),
    ("ledger", features::LEDGER),
    ("surge", features::SURGE),
    ("cache", features::CACHE),
    ("overhead", features::OVERHEAD),
    ("replay", features::REPLAY),
    ("scale", scale::SCALE),
];

/// Every scenario, with its group's name.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, &'static Scenario)> {
    GROUPS.iter().flat_map(|&(group, scenarios)| scenarios.iter().map(move |scenario| (group, scenario)))
}

const LIMITS: &[Scenario] = &[
    gateway("proxy", "three limits, 10,000 clients", PROXY).aiming(&[
        Target::Ratio("nginx", 1.0),
        Target::Ratio("haproxy", 1.0),
        Target::Ratio("envoy", 3.0),
    ]),
    gateway("refuse", "a flood from one client", FLOOD)
        .aiming(&[Target::Ratio("nginx", 1.0), Target::Ratio("haproxy", 1.0)]),
    gateway(
        "latency",
        "p99 at 5,000 requests a second",
        Setup { measure: Measure::Latency { per_second: 5_000 }, ..PROXY },
    ),
    gateway("body-64k", "answers of 64 KiB", Setup { body: 64 << 10, ..PROXY }),
    // Few connections, since the answers under way at the end are paid for and not counted.
    gateway("body-10m", "answers of 10 MiB", Setup { body: 10 << 20, connections: 4, ..PROXY }),
    gateway("tls", "TLS 1.3 from the clients", Setup { protocol: Protocol::Tls, ..PROXY }),
    // h2load cannot vary a header.
    gateway(
        "http2",
        "HTTP/2 from one client",
        Setup { protocol: Protocol::Http2, connections: 4, clients: 1, ..PROXY },
    ),
    gateway("connect", "a new connection for each request", Setup { keep_alive: false, ..PROXY }),
    gateway("routes", "1,000 routes, each with its own limit", Setup { routes: 1_000, ..PROXY }),
    gateway(
        "idle",
        "memory for 10,000 idle connections",
        Setup { measure: Measure::IdleMemory, connections: 10_000, clients: 1, ..PROXY },
    ),
    gateway(
        "shared",
        "three exact limits on Valkey",
        Setup { contenders: contender::SHARED_GATEWAYS, ..PROXY },
    )
    .aiming(&[Target::Ratio("limitador", 6.0), Target::OwnCost("memory", 1.3)]),
    gateway("shared-tolerant", "the same with a tolerance of 5%", Setup { tolerance: true, ..SHARED }),
    gateway(
        "shared-flood",
        "a flood from one client, on Valkey",
        Setup { contenders: SHARED.contenders, ..FLOOD },
    ),
    gateway(
        "shared-1k",
        "p99 on Valkey at 1,000 requests a second",
        Setup { measure: Measure::Latency { per_second: 1_000 }, ..SHARED },
    ),
    gateway(
        "shared-20k",
        "p99 on Valkey at 20,000 requests a second",
        Setup { measure: Measure::Latency { per_second: 20_000 }, ..SHARED },
    ),
    gateway("grpc", "Envoy's protocol, three limits in memory", GRPC)
        .aiming(&[Target::Ratio("limitador", 4.0)]),
    gateway(
        "grpc-shared",
        "Envoy's protocol, three limits on Valkey",
        Setup { contenders: contender::SHARED_GRPC, ..GRPC },
    )
    .aiming(&[Target::Ratio("limitador", 5.0)]),
    gateway(
        "grpc-latency",
        "p99 of Envoy's protocol at half of peak load",
        Setup { measure: Measure::LatencyAtHalfLoad, ..GRPC },
    )
    .aiming(&[Target::AtMost(2000.0, "µs p99")]),
    gateway(
        "grpc-descriptors",
        "a ratelimit file of 10,000 descriptors",
        Setup { contenders: contender::OUR_GRPC, routes: 10_000, ..GRPC },
    ),
    gateway("check", "the check API, three limits", Setup { contenders: contender::CHECK, ..SERVICE })
        .aiming(&[Target::Ratio("limitador", 2.3)]),
    gateway(
        "check-one",
        "the check API, one limit",
        Setup { contenders: contender::SINGLE_CHECK, limits: &[Limit::Address], ..SERVICE },
    )
    .aiming(&[Target::Ratio("throttlecrab", 1.05)]),
    gateway(
        "check-batch",
        "the check API, 100 decisions a call",
        Setup { contenders: contender::BATCH_CHECK, ..SERVICE },
    ),
    gateway(
        "forward-auth",
        "nginx's form of forward auth",
        Setup { contenders: contender::FORWARD_AUTH, ..SERVICE },
    ),
    library("library-1", "the keyed limiter, 1 key", 1),
    library("library-10k", "the keyed limiter, 10,000 keys", 10_000)
        .aiming(&[Target::Ratio("governor", 2.0)]),
    library("library-1m", "the keyed limiter, 1,000,000 keys", 1_000_000)
        .aiming(&[Target::Ratio("governor", 2.0), Target::AtMost(64.0, library::BYTES_A_KEY)]),
];
