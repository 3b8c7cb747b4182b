//! Drives a fuzz target: briefly as a test, and with libFuzzer under `scripts/fuzz`.

#![allow(unexpected_cfgs, reason = "scripts/fuzz sets `fuzzing_libfuzzer`")]

use std::panic::AssertUnwindSafe;

/// Gives `target` the seeds, and then inputs made from them. It reports a fault by panicking.
pub fn fuzz(seeds: &[impl AsRef<[u8]>], target: impl Fn(&[u8])) {
    explore(&Vec::from_iter(seeds.iter().map(AsRef::as_ref)), target);
}

/// The same for a parser of text.
pub fn fuzz_text(seeds: &[&str], target: impl Fn(&str)) {
    fuzz(seeds, |input| target(&String::from_utf8_lossy(input)));
}

#[cfg(fuzzing_libfuzzer)]
fn explore(seeds: &[&[u8]], target: impl Fn(&[u8])) {
    let corpus = std::env::var("FUZZ_CORPUS").expect("scripts/fuzz names a folder");
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the folder is writable");
    }
    let target = AssertUnwindSafe(target);
    bolero::check!().with_shrink_time(std::time::Duration::ZERO).for_each(|input: &[u8]| (*target)(input));
}

/// The same inputs on every run: each is a seed with a stretch replaced by a piece of another, or by any byte.
#[cfg(not(fuzzing_libfuzzer))]
fn explore(seeds: &[&[u8]], target: impl Fn(&[u8])) {
    const CHANGES_TO_EACH: usize = 40;

    let mut random = fastrand::Rng::with_seed(1);
    let mut inputs = Vec::from_iter(seeds.iter().map(|seed| seed.to_vec()));
    for seed in seeds.iter().cycle().take(CHANGES_TO_EACH * seeds.len()) {
        let (other, byte) = (seeds[random.usize(..seeds.len())], [random.u8(..)]);
        let [gone, taken] = [seed.len(), other.len()].map(|length| {
            let start = random.usize(..=length);
            start..length.min(start + random.usize(..8))
        });
        let piece = if random.bool() { &other[taken] } else { &byte };
        inputs.push([&seed[..gone.start], piece, &seed[gone.end..]].concat());
    }
    for input in inputs {
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| target(&input)));
        assert!(outcome.is_ok(), "the input was b\"{}\"", input.escape_ascii());
    }
}
