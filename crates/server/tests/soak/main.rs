//! The soak: three nodes under mixed traffic while everything around them fails and returns. `scripts/soak` runs it.

#![allow(clippy::unwrap_used)]

mod api;
mod books;
mod bounds;
mod call;
mod client;
mod faults;
mod fleet;
mod greedy;
mod report;
mod resources;
#[allow(dead_code, unused_imports, reason = "the end-to-end tests use the rest")]
#[path = "../e2e/support/mod.rs"]
mod support;
mod traffic;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;

use self::books::Books;
use self::faults::Surroundings;
use self::fleet::Fleet;
use self::resources::Resources;

/// Run three nodes under mixed traffic and faults, and check what they promise
#[derive(Debug, Parser)]
#[command(name = "scripts/soak", bin_name = "scripts/soak")]
struct Options {
    /// How long the traffic lasts. Every fault has had a turn after about 4
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(1..=1440))]
    minutes: u64,

    /// Calls a second, if the machine keeps up
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(150..=1000))]
    rate: u32,

    /// Chooses the traffic and the order of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The binary to soak
    #[arg(long, env = "TIDEGATE_BIN", default_value = support::BINARY, hide_default_value = true)]
    binary: PathBuf,
}

/// The time since the run began.
fn now() -> Duration {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    let mut rng = Rng::with_seed(options.seed);
    let mut surroundings = Surroundings::start().await;
    let fleet = Fleet::start(options.binary.canonicalize().expect("no such binary"), &surroundings).await;
    let books = Books::open(&fleet).await;
    let mut resources = Resources::before_traffic(&fleet).await;

    let end = now() + Duration::from_secs(60 * options.minutes);
    let traffic = tokio::spawn(traffic::send(fleet.doors(), books.keys(), options.rate, rng.fork(), end));
    let (disturbances, reloads, purchases, (), ()) = tokio::join!(
        surroundings.disturb(&fleet, rng.fork(), end),
        fleet.keep_reloading(rng.fork(), end),
        books.keep_buying_credits(&fleet, end),
        resources.watch(&fleet, end),
        greedy::run_each_in_turn(&fleet, end),
    );
    let calls = traffic.await.unwrap();

    let mut checks = call::checks(&calls, &disturbances);
    checks.extend(bounds::checks(&calls, &disturbances));
    checks.extend(resources.checks(&fleet).await);
    checks.extend(greedy::check_evictions(&fleet).await);
    checks.extend(books.checks(&fleet, &calls, purchases).await);
    checks.push(fleet.stop().await);
    let (minutes, seed, faults) = (options.minutes, options.seed, disturbances.len());
    println!("{minutes} minutes, seed {seed}: {} calls, {faults} faults, {reloads} reloads\n", calls.len());
    report::print(&calls, &checks);
    if checks.iter().all(|check| check.holds) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
