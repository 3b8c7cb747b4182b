use std::collections::VecDeque;

use tidegate_core::SECOND;
use tidegate_core::surge::{Pressure, PressureTerms};

const TARGET: f64 = 0.7;

/// Each second's level and load. The signal is noisy, smoothed, two seconds old, and read `every` so many seconds.
fn closed_loop(every: u64, demand: impl Fn(u64) -> f64) -> Vec<(f64, f64)> {
    let (mut pressure, mut rng) =
        (Pressure::new(PressureTerms::with_target(TARGET)), fastrand::Rng::with_seed(1));
    let (mut smoothed, mut on_the_way) = (0.0_f64, VecDeque::from([0.0; 2]));
    let step = |second| {
        let level = pressure.level(second * SECOND);
        let load = (0.05 + demand(second) * (1.0 - level)).min(1.0);
        smoothed = smoothed.midpoint(load);
        on_the_way.push_back(smoothed * (0.96 + 0.08 * rng.f64()));
        let reading = on_the_way.pop_front().unwrap();
        if second % every == 0 {
            pressure.note(second * SECOND, reading);
        }
        (level, load)
    };
    (0..600).map(step).collect()
}

#[test]
fn it_brings_load_to_the_target_rests_there_and_lets_go_gradually() {
    for (every, surge) in [(1, 1.0), (1, 3.0), (5, 3.0), (10, 1.5)] {
        let run = closed_loop(every, |second| if (60..400).contains(&second) { surge } else { 0.4 });
        assert!(run[..60].iter().all(|(level, _)| *level == 0.0));
        let relieved = run[60..].iter().position(|(_, load)| *load <= 1.05 * TARGET).unwrap() as u64;
        assert!(relieved <= 10 + 5 * every, "{every} {surge} {relieved}");
        assert!(
            run[180..400].iter().all(|(_, load)| (0.8..1.05).contains(&(load / TARGET))),
            "{every} {surge}"
        );
        let travel: f64 = run[180..400].windows(2).map(|pair| (pair[1].0 - pair[0].0).abs()).sum();
        assert!(travel < 0.05, "{every} {surge} {travel}");
        assert!(run.windows(2).all(|pair| pair[0].0 - pair[1].0 <= every as f64 / 29.0));
        assert_eq!(run[500].0, 0.0);
    }
}

#[test]
fn a_stale_signal_lapses_and_nonsense_is_no_signal() {
    let mut pressure = Pressure::new(PressureTerms::with_target(TARGET));
    (0..=10).for_each(|second| pressure.note(second * SECOND, 5.0));
    [f64::NAN, f64::INFINITY].into_iter().for_each(|load| pressure.note(24 * SECOND, load));
    let levels = [10, 25, 40, 55].map(|second| pressure.level(second * SECOND));
    assert!(
        levels[0] > 0.95 && levels[1] == levels[0] && (0.4..0.6).contains(&levels[2]) && levels[3] == 0.0
    );
    assert!(!pressure.is_stale(25 * SECOND) && pressure.is_stale(26 * SECOND));
}
