//! Fifty nodes in three regions lease one limit from one store, on virtual time.
//!
//! For the first half of a run, answers are lost, nodes crash and a region is cut off. Then it all heals.

#![cfg(test)]

mod world;

use std::collections::BTreeMap;

use tidegate_core::{Algorithm, Micros, Rule, SECOND};

use crate::world::{Admitted, HEALED, NODES, Source, World};

const LIMIT: u64 = 10_000;
const TOLERANCE: u64 = LIMIT / 20;
const ALGORITHMS: [Algorithm; 3] = [Algorithm::TOKEN_BUCKET, Algorithm::FixedWindow, Algorithm::SlidingLog];

fn run(algorithm: Algorithm, seed: u64, skew_of_demand: i32) -> Vec<Admitted> {
    let rule = Rule::new(format!("{LIMIT}/s").parse().unwrap(), algorithm).unwrap();
    World::new(rule, "5%".parse().unwrap(), seed).run(2 * LIMIT, skew_of_demand, HEALED + 4 * SECOND)
}

/// The most that was ever used at once by the algorithm's own measure, if the limit is `limit` a second.
fn peak_use(algorithm: Algorithm, limit: u64, mut times: Vec<Micros>) -> u64 {
    times.sort_unstable();
    let mut level = 0u64;
    let used = times.iter().enumerate().map(|(index, &now)| match algorithm {
        Algorithm::FixedWindow => (index + 1 - times.partition_point(|at| *at < now - now % SECOND)) as u64,
        Algorithm::SlidingLog => (index + 1 - times.partition_point(|at| *at + SECOND <= now)) as u64,
        _ => {
            level = level.saturating_sub((now - times[index.saturating_sub(1)]) * limit) + SECOND;
            level.div_ceil(SECOND)
        }
    });
    used.max().unwrap_or(0)
}

#[test]
fn the_bound_holds_under_faults_and_the_limit_is_usable_after_them() {
    for (seed, algorithm) in (0..6).zip(ALGORITHMS.into_iter().cycle()) {
        // Demand is even in half the runs. In the rest one node gets about two thirds of it.
        let admitted = run(algorithm, seed, if seed % 2 == 0 { 1 } else { 10 });
        let context = format!("{algorithm:?}, seed {seed}");

        let (mut shared, mut by_outage) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for Admitted { at, source } in &admitted {
            match source {
                Source::Store | Source::Lease => shared.push(*at),
                Source::Share { outage } => by_outage.entry(outage).or_default().push(*at),
            }
        }
        let peak = peak_use(algorithm, LIMIT, shared);
        assert!(peak <= LIMIT + TOLERANCE / 2, "{context}: {peak} at once");
        assert!(by_outage.len() > 20, "{context}: the faults did not bite");
        for times in by_outage.into_values() {
            let peak = peak_use(algorithm, LIMIT / NODES, times);
            assert!(peak <= LIMIT / NODES, "{context}: a cut-off node used {peak}");
        }

        let settled: Vec<_> =
            admitted.iter().filter(|one| (HEALED + SECOND..HEALED + 4 * SECOND).contains(&one.at)).collect();
        let per_second = settled.len() as u64 / 3;
        assert!(per_second.abs_diff(LIMIT) <= TOLERANCE, "{context}: {per_second} a second after healing");
        assert!(settled.iter().any(|one| one.source == Source::Lease), "{context}: nothing was leased");
    }
}
