//! Measures Tidegate beside its peers. `docs/performance.md` gives the method.

mod admin;
mod api;
mod client;
mod contender;
mod crowd;
mod feature;
mod gateway;
mod grpc;
mod ledger;
mod library;
mod load;
mod machine;
mod replay;
mod report;
mod scale;
mod scenario;
mod slices;
mod stage;
mod surge;
mod tokens;
mod verify;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::{PossibleValue, PossibleValuesParser};

use crate::machine::Cores;
use crate::report::{Sample, Series};
use crate::scenario::{GROUPS, Measure, Scenario, Work};

/// Measures Tidegate beside its peers, and prints the ratios beside their targets.
#[derive(Debug, Parser)]
#[command(
    bin_name = "scripts/bench",
    after_help = "TIDEGATE_BIN, NGINX_BIN, ENVOY_BIN and the like name programs to use instead of those on the PATH. \
                  Limitador takes part only if LIMITADOR_SERVER_BIN is set."
)]
struct Options {
    /// The scenarios, or groups of them, to run; all by default.
    #[arg(value_name = "SCENARIO", value_parser = scenario_names())]
    scenarios: Vec<String>,
    /// Measurements of each contender, of which the median counts. By default 3, or 1 for the longest scenarios.
    #[arg(short, long, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: Option<u8>,
    /// The length of one measurement, where a scenario has no course of its own. By default 1 to 5.
    #[arg(short, long, value_parser = clap::value_parser!(u64).range(1..=50))]
    seconds: Option<u64>,
    /// Run only these, as in `tidegate,nginx`.
    #[arg(short, long, value_delimiter = ',', value_parser = contender_names())]
    contenders: Vec<String>,
    /// One library measurement, which gets a process of its own so that its memory can be told apart.
    #[arg(long, hide = true)]
    library_trial: Option<String>,
}

fn scenario_names() -> PossibleValuesParser {
    let names = GROUPS.iter().flat_map(|&(group, scenarios)| {
        let each = scenarios.iter().map(|scenario| PossibleValue::new(scenario.name).help(scenario.title));
        [PossibleValue::new(group).help(format!("GROUP: the next {}", scenarios.len()))]
            .into_iter()
            .chain(each)
    });
    names.into()
}

fn contender_names() -> PossibleValuesParser {
    let names = scenario::all().flat_map(|(_, scenario)| scenario.work.contenders());
    names.collect::<std::collections::BTreeSet<_>>().into()
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(trial) = &options.library_trial {
        return library::run_trial(trial);
    }
    let chosen = |names: &[String], name: &str| names.is_empty() || names.iter().any(|chosen| chosen == name);
    let cores = Cores::claim()?;
    println!("{}", machine::describe()?);

    let mut failed = Vec::new();
    for (group, scenario) in scenario::all() {
        if !chosen(&options.scenarios, group) && !chosen(&options.scenarios, scenario.name) {
            continue;
        }
        let mut contenders = scenario.work.contenders();
        contenders.retain(|name| chosen(&options.contenders, name));
        let rounds = options.rounds.unwrap_or(scenario.rounds);
        let seconds = scenario.seconds.map(|default| options.seconds.unwrap_or(default));
        let length = seconds.map(|seconds| format!(" of {seconds} s")).unwrap_or_default();
        println!("\n{}: {} (rounds: {rounds}{length})", scenario.name, scenario.title);
        match run(scenario, &contenders, rounds, Duration::from_secs(seconds.unwrap_or(0)), cores) {
            Ok(series) if series.is_empty() => println!("None of the chosen contenders takes part."),
            Ok(series) => println!("{}", report::table(&series, scenario.targets)),
            Err(error) => {
                eprintln!("error: {error:#}");
                failed.push(scenario.name);
            }
        }
    }
    ensure!(failed.is_empty(), "no figures for {}", failed.join(", "));
    Ok(())
}

fn run(
    scenario: &Scenario,
    contenders: &[&'static str],
    rounds: u8,
    duration: Duration,
    cores: Cores,
) -> Result<Vec<Series>> {
    match &scenario.work {
        Work::Gateway(setup) => {
            let mut present = Vec::new();
            for name in contenders {
                match setup.contender(name)?.absent_program() {
                    Some(variable) => println!("{name} is left out, since {variable} is not set."),
                    None => present.push(*name),
                }
            }
            for name in &present {
                verify::limits_hold(setup, setup.contender(name)?, cores).context(*name)?;
            }
            if matches!(setup.measure, Measure::CpuInSlices) {
                return slices::compare(setup, &present, rounds, duration, cores);
            }
            alternate(&present, rounds, |name| {
                gateway::measure(setup, setup.contender(name)?, duration, cores)
            })
        }
        Work::Variants(each) => {
            let setup = |name: &str| each.iter().find(|(other, _)| *other == name).context("no such variant");
            for name in contenders {
                let (_, setup) = setup(name)?;
                verify::limits_hold(setup, &setup.contenders[0], cores).context(*name)?;
            }
            alternate(contenders, rounds, |name| {
                let (_, setup) = setup(name)?;
                gateway::measure(setup, &setup.contenders[0], duration, cores)
            })
        }
        Work::Library { keys } => {
            alternate(contenders, rounds, |name| library::measure(name, *keys, duration, cores))
        }
        Work::Surge(course) => alternate(contenders, rounds, |name| surge::measure(*course, name, cores)),
        Work::Replay(job) => {
            let logs = replay::Logs::write(*job)?;
            alternate(contenders, rounds, |name| logs.measure(name, cores))
        }
    }
}

/// Each round starts one contender later than the last, so that drift favours none.
fn alternate(
    contenders: &[&'static str],
    rounds: u8,
    measure: impl Fn(&str) -> Result<Sample>,
) -> Result<Vec<Series>> {
    let mut series: Vec<_> =
        contenders.iter().map(|&contender| Series { contender, samples: Vec::new() }).collect();
    for round in 0..usize::from(rounds) {
        for turn in 0..contenders.len() {
            let Series { contender, samples } = &mut series[(round + turn) % contenders.len()];
            let sample = measure(contender).context(*contender)?;
            eprintln!("  round {}, {contender}: {:.1} {}", round + 1, sample[0].value, sample[0].unit);
            samples.push(sample);
        }
    }
    Ok(series)
}
