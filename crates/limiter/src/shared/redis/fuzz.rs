//! Whatever a store answers, the arithmetic on its readings holds.

use std::time::Duration;

use tidegate_core::{Algorithm, Rule};
use tidegate_testbed::fuzz;

use super::script::read_reply;
use crate::shared::job::{Job, Mode, Step};
use crate::shared::name::Name;
use crate::store::{Charge, Key};

#[test]
fn store_replies() {
    let algorithms = [
        Algorithm::TokenBucket { burst: None, wait: Duration::from_secs(1) },
        Algorithm::LeakyBucket { queue: None },
        Algorithm::FixedWindow,
        Algorithm::AnchoredWindow,
        Algorithm::SlidingWindow,
        Algorithm::SlidingLog,
    ];
    let rules = algorithms.map(|algorithm| Rule::new("7/min".parse().unwrap(), algorithm).unwrap());
    let reply = |mark: u8, [level, extra, until]: [f64; 3], last: u8| {
        let record = [1.7e15, level, extra, until].map(f64::to_le_bytes).concat();
        [&1.7e15_f64.to_le_bytes()[..], &[mark], &record, &[last]].concat()
    };
    let seeds = [
        reply(0, [2.0, 3.0, 1.8e15], 1),
        reply(1, [2.0, 3.0, 1.8e15], 1),
        // A window that ended before it was read, and one that ends years away.
        reply(0, [0.0, 3.0, 0.0], 0),
        reply(0, [9e15, 3e15, 1.8e15], 0),
    ];
    fuzz(&seeds, |reply| {
        for rule in &rules {
            let step = Step { name: Name::default(), charge: Charge::new(Key(0), rule.plan(2, None), false) };
            let mut jobs = [Job { mode: Mode::Charge, steps: vec![step] }];
            if read_reply(reply, &mut jobs).is_some() {
                let Charge { operation, reading, .. } = jobs[0].steps[0].charge;
                rule.verdict_overdrawn(&operation, &reading);
                let verdict = rule.verdict(&operation, &reading, reading.fits);
                assert_eq!(verdict.admission.is_admitted(), reading.fits);
            }
        }
    });
}
